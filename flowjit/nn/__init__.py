"""Neural networks, as in `torch.nn`."""

from flowjit.nn import functional

__all__ = ["functional"]
