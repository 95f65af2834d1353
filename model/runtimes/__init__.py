"""Inference runtimes: they run the trained networks on a device, with NumPy inputs and outputs."""
