"""Data loading, synthesis, losses, recipes, the trainer and evaluation."""
