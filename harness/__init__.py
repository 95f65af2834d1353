"""Starts the service as real processes and generates load on it, for the tests and the benchmarks."""
