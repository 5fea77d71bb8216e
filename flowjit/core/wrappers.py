"""The forms that wrap an op's function: its in-place method, its operators and NumPy's keywords."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeAlias, cast

import numpy as np

from flowjit.core import arguments
from flowjit.core.autograd_graph import check_write, requires_grad
from flowjit.core.basic_ops import assign
from flowjit.core.decorators import F
from flowjit.core.grad_mode import mode
from flowjit.core.host import from_data
from flowjit.core.modes import active_modes
from flowjit.core.op import Op, clone
from flowjit.core.tensor import Tensor
from flowjit.core.write_checks import check_cast, check_same_shape, check_writable

Operator: TypeAlias = Callable[[Tensor, Any], Tensor]


def in_place_form(method: Callable[..., Tensor], function: F) -> F:
    """Gives `method` the signature of `function`, and a name and a docstring to match."""
    name, formed = function.__name__, cast(Any, method)
    formed.__name__ = formed.__qualname__ = f"{name}_"
    formed.__doc__, formed.__wrapped__ = f"`{name}`, in place.", function
    return cast(F, formed)


def in_place(function: F) -> F:
    """The method that overwrites its tensor with the result of `function`."""
    op = f"{function.__name__}_"

    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if "out" in kwargs:
            raise TypeError(f"{op}: the keyword 'out' is not supported")
        given = [self, *args, *kwargs.values()]
        check_writable(op, self._layout)
        if mode.enabled and any(map(requires_grad, given)):
            check_write(op, self)
            # Backward may need the old values.
            given = [
                clone(x) if isinstance(x, Tensor) and x._storage is self._storage else x
                for x in given
            ]
        count = 1 + len(args)
        result = function(*given[:count], **dict(zip(kwargs, given[count:], strict=True)))
        check_cast(op, result.dtype, self.dtype)
        check_same_shape(op, result.shape, self.shape)
        return assign("copy_", self, result)

    return in_place_form(method, function)


def operators(
    function: Callable[[Any, Any], Tensor], op: Op | None = None
) -> tuple[Operator, Operator]:
    """`__op__` and `__rop__`. A plan of `op` must do what `function` would."""
    name = function.__name__
    plans, stubs = ({}, {}) if op is None else (op.plans, op.stubs)

    def accepted(other: object) -> Any:
        if isinstance(other, complex):
            raise arguments.wrong_type(name, "other", "real", other)
        if isinstance(other, np.ndarray):
            return from_data(name, other)
        # Raise for a foreign tensor. It would return NotImplemented too, making `==` False.
        refused = hasattr(other, "__dlpack__")
        return arguments.operand(name, "other", other) if refused else arguments.as_operand(other)

    def forward(self: Tensor, other: Any) -> Any:
        plan = (stubs if active_modes else plans).get(
            ((), self._layout, other._layout if isinstance(other, Tensor) else type(other))
        )
        if plan is not None:
            return plan(self, other)
        other = accepted(other)
        return NotImplemented if other is None else function(self, other)

    def reflected(self: Tensor, other: Any) -> Any:
        plan = (stubs if active_modes else plans).get(((), type(other), self._layout))
        if plan is not None:
            return plan(other, self)
        other = accepted(other)
        return NotImplemented if other is None else function(other, self)

    return forward, reflected


def with_numpy_names(function: F) -> F:
    """Lets `function` take NumPy's names for its arguments too, as PyTorch's functions do."""

    @wraps(function)
    def renaming(*args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            return function(*args)
        renamed = {arguments.NUMPY_NAMES.get(name, name): value for name, value in kwargs.items()}
        if len(renamed) != len(kwargs):
            raise TypeError(f"{function.__name__}: two of {list(kwargs)} name the same argument")
        return function(*args, **renamed)

    vars(renaming)["extra_keywords"] = ("axis", "keepdims")  # For the type stubs.
    return cast(F, renaming)
