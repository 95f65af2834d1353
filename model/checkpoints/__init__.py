"""The checkpoint format and the model store. Only `serialization` imports PyTorch."""
