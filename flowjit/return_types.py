"""The named tuples and other objects that functions return, as in `torch.return_types`."""

from flowjit._pickling import publish as _publish
from flowjit.core.node import RemovableHandle as RemovableHandle
from flowjit.core.return_types import *  # noqa: F403
from flowjit.tools.kernel_row import KernelRow as KernelRow

__all__ = [name for name in dir() if name[0] != "_" and name not in ("NamedTuple", "Tensor")]
_publish(__name__)
