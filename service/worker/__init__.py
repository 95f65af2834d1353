"""Runs batches in a pool of model processes, and hot-reloads the model."""
