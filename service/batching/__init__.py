"""Dynamic batching of requests, and the interface of the backends that run the batches."""
