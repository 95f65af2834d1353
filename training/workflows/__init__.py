"""The complete jobs behind the subcommands: fitting, fine-tuning, calibration, publishing and export."""
