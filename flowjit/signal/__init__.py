"""Signal processing, as in `torch.signal`."""

from flowjit.signal import windows

__all__ = ["windows"]
