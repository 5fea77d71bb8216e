"""The exception types. Each derives from the one that PyTorch raises, and from NumPy's."""

import re

# The types of the errors that ops raise for bad arguments.
OP_ERRORS = (RuntimeError, IndexError, ValueError, TypeError, OverflowError)


class InvalidError(RuntimeError, ValueError):
    """Shapes or values that do not fit the op."""


class EmptyDimensionError(IndexError, ValueError):
    """A reduction without an identity was asked for over no elements."""


class DimensionError(IndexError, ValueError):
    """A `dim` argument is out of range."""


class PositionError(IndexError, RuntimeError):
    """An element of an index tensor is out of range, or the tensor does not fit."""


class WrongTensorError(TypeError, RuntimeError):
    """A tensor stands for a number, but is not a single one of that kind."""


class DivisionByZeroError(RuntimeError, ZeroDivisionError):
    """An integer was divided by zero."""


class OutOfMemoryError(RuntimeError, MemoryError):
    """A tensor cannot be allocated."""


class LinAlgError(RuntimeError, ValueError):
    """A matrix is singular, or cannot be factorised."""


class DefinitionError(TypeError):
    """A mistake in a function under `@flowjit.op`."""


def set_op_name(error: Exception, op: str) -> None:
    """Starts the message with the op that the user called, in place of an op that it called."""
    if len(error.args) == 1 and not str(error).startswith((f"{op}:", f"{op}(")):
        message = re.sub(r"^[\w.]+: ", "", str(error))
        error.args = (f"{op}: {message}",)


def no_values(op: str) -> RuntimeError:
    return RuntimeError(
        f"{op}: a tensor has no values: it is from a dump, or from the part of a compiled call "
        "that came after an op that could not run"
    )
