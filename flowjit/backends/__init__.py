"""PyTorch's flags for its back ends. Those for TF32 have an effect, and the others are hints."""

from flowjit._pickling import publish as _publish
from flowjit.backends import cuda, cudnn, mkl, mkldnn, mps

__all__ = ["cuda", "cudnn", "mkl", "mkldnn", "mps"]

_publish(__name__)
