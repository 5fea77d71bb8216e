"""The modules that `flowjit run` gives in place of PyTorch's."""
