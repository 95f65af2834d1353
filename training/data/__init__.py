"""Labeled datasets, the sampler of real crops, and the stream of training batches."""
