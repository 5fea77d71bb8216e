"""PyTorch's flags for its back ends. Those for TF32 have an effect, and the others are hints."""

from flowjit.backends import cuda as cuda
from flowjit.backends import cudnn as cudnn

__all__ = ["cuda", "cudnn"]
