"""The PyTorch modules of TPGSR."""
