"""Times flowjit beside PyTorch and NumPy. Run `python -m benchmarks --help`."""
