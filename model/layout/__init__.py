"""Layout analysis: locates the lines of text in a photo or in a loose crop. These modules do not import torch."""
