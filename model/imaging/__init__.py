"""Image loading, region cropping and resizing. Does not import PyTorch."""
