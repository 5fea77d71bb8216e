"""Checks of a tensor's values, which an exported program makes each time that it runs."""

from math import inf

from flowjit.core.batching import physical
from flowjit.core.composite import require_float
from flowjit.core.errors import InvalidError
from flowjit.core.modes import active_modes, is_exporting
from flowjit.core.op import Op
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import NO_GRADIENT
from flowjit.ir import build
from flowjit.ir.graph import Graph

_check = Op(
    "check",
    lambda condition, error, message: Graph(checks=(build.check(condition, error, message),)),
    listed_as="all",
    vjp=NO_GRADIENT,
)


def holds(condition: Tensor, message: str, error: str = "InvalidError") -> bool:
    """Whether the bools are all true. If not, the caller raises, and can show the bad values.

    While exporting they are not known. It then returns True, and the program raises `message`.
    """
    if not (active_modes and is_exporting()):
        return bool((physical(condition) if condition._layout.levels else condition).all())
    _check.run((error, message), condition)
    return True


def require_within(name: str, tensor: Tensor, highest: float = inf) -> None:
    """Raises unless it holds finite floats from 0 to `highest`, which is 1 or infinity."""
    require_float(name, tensor)
    message = f"{name} must be " + ("finite and not negative" if highest == inf else "from 0 to 1")
    if not holds((tensor >= 0) & (tensor < inf if highest == inf else tensor <= highest), message):
        low, high = tensor.amin().item(), tensor.amax().item()
        raise InvalidError(f"{message}, but goes from {low} to {high}")
