"""As in `torch.utils`."""

from flowjit.utils import data

__all__ = ["data"]
