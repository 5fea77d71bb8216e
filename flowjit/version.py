"""As in `torch.version`."""

from importlib.util import find_spec

__all__ = ["cuda", "hip"]

cuda = "13.0" if find_spec("numba_cuda") else None  # That of the `cuda` extra, if it is installed.
hip = None
