"""Image transforms that both real and synthetic samples use."""
