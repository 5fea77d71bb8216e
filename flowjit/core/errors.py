"""The exception types. Each derives from the one that PyTorch raises, and from NumPy's."""

import re
from collections.abc import Sequence

# The types of the errors that ops raise for bad arguments.
OP_ERRORS = (RuntimeError, IndexError, ValueError, TypeError, OverflowError)


class InvalidError(RuntimeError, ValueError):
    """An argument has a shape or value that the op does not accept."""


class EmptyDimensionError(IndexError, ValueError):
    """A reduction that has no identity, such as `max`, was applied to an empty dimension."""


class DimensionError(IndexError, ValueError):
    """A `dim` argument is out of range."""


class PositionError(IndexError, RuntimeError):
    """An index tensor has an element out of bounds, or the wrong shape or dtype."""


class WrongTensorError(TypeError, RuntimeError):
    """A tensor was passed where a number is needed, but has the wrong shape or dtype."""


class DivisionByZeroError(RuntimeError, ZeroDivisionError):
    """An integer was divided by zero."""


class OutOfMemoryError(RuntimeError, MemoryError):
    """A tensor cannot be allocated."""


class LinAlgError(RuntimeError, ValueError):
    """A matrix is singular, or cannot be factorised."""


class DefinitionError(TypeError):
    """A mistake in a function under `@flowjit.op`."""


# The types that a failed check in the IR can name. Exported files hold these names.
CHECK_ERRORS: dict[str, type[Exception]] = {
    x.__name__: x
    for x in (IndexError, PositionError, InvalidError, DivisionByZeroError, LinAlgError)
}


def check_error(error: str, message: str, shown: Sequence[int]) -> Exception:
    """The message may come from a file, so it is not given to `str.format`."""
    for k, value in enumerate(shown):
        message = message.replace(f"{{{k}}}", str(value))
    return CHECK_ERRORS[error](message)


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
