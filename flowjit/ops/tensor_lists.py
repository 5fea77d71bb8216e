"""PyTorch's `_foreach_` functions, as loops over lists. `flow.compile` fuses such a loop."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from flowjit.core.arguments import describe
from flowjit.core.composite import Tensors, composite
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ops.reduce.norm import vector_norm

_SAME_AS_METHODS = """
abs acos add asin atan ceil clamp_max clamp_min cos cosh div erf erfc exp expm1 floor frac lerp
lgamma log log10 log1p log2 mul neg pow reciprocal round rsqrt sigmoid sign sin sinh sqrt sub tan
tanh trunc
"""


def _for_each(argument: Any, count: int) -> Sequence[Any]:
    if isinstance(argument, Tensor) and argument.ndim:
        raise InvalidError(f"a tensor in place of a list must be 0-d, not {describe(argument)}")
    return argument if isinstance(argument, tuple | list) else [argument] * count


def _list(name: str, each: Callable[..., Tensor]) -> None:
    def function(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
        if not tensors:
            raise InvalidError("tensors must not be empty")
        lists = [_for_each(x, len(tensors)) for x in args]
        if any(len(x) != len(tensors) for x in lists):
            raise InvalidError(f"the lists differ in length: {[*map(len, (tensors, *lists))]}")
        return tuple(each(*given, **kwargs) for given in zip(tensors, *lists, strict=True))

    function.__doc__ = f"`{name}` of each tensor. An argument that is a list has an item for each."
    composite("function", name=f"_foreach_{name}")(function)


def _method(name: str) -> Callable[..., Tensor]:
    return lambda x, *args, **kwargs: getattr(x, name)(*args, **kwargs)


def _scaled(name: str) -> Callable[..., Tensor]:
    return lambda x, left, right, value=1: getattr(x, name)(left, right, value=value)


for _end in ("", "_"):
    for _name in _SAME_AS_METHODS.split():
        _list(_name + _end, _method(_name + _end))
    for _name in ("addcdiv", "addcmul"):
        _list(_name + _end, _scaled(_name + _end))
    _list(f"maximum{_end}", _method(f"clamp_min{_end}"))
    _list(f"minimum{_end}", _method(f"clamp_max{_end}"))
for _name in ("copy_", "max", "zero_"):
    _list(_name, _method(_name))
_list("norm", lambda x, ord=2, dtype=None: vector_norm(x, ord, dtype=dtype))
