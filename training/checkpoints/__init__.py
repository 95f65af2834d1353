"""Creates checkpoints from the weights of other checkpoints and of external files."""
