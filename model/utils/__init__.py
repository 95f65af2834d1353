"""Operating system helpers that the service and the training package share."""
