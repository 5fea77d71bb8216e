"""The exceptions that flowjit raises. Each is a subclass of the built-in one that PyTorch uses."""

from pickle import UnpicklingError

from flowjit._pickling import publish as _publish
from flowjit.core.errors import (
    DefinitionError,
    DimensionError,
    DivisionByZeroError,
    EmptyDimensionError,
    InvalidError,
    LinAlgError,
    PositionError,
    WrongTensorError,
)
from flowjit.runtime.array import LayoutError
from flowjit.runtime.cache.lookup import NotCompiledError
from flowjit.runtime.cuda.driver import CudaError

__all__ = [
    "CheckpointError", "CudaError", "DefinitionError", "DimensionError", "DivisionByZeroError",
    "EmptyDimensionError", "InvalidError", "LayoutError", "LinAlgError", "NotCompiledError",
    "PositionError", "WrongTensorError",
]  # fmt: skip


class CheckpointError(RuntimeError, UnpicklingError):
    """A checkpoint is damaged, or in a format that flowjit does not read."""


_publish(__name__)
