"""What QGRE decides, in plain Python: no tensors, files, clocks or global randomness."""
