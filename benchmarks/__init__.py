"""Times tpgsr beside its peers, in one run and on the same crops: `python -m benchmarks DATA…`."""
