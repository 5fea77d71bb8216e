"""Helpers for the constructors and the `repr` of layers."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from flowjit.core import arguments
from flowjit.core.device import DeviceLike
from flowjit.ir.dtypes import DType
from flowjit.nn.modules.module import Module
from flowjit.ops.creation import empty
from flowjit.ops.parameter import Parameter


def empty_parameter(size: Any, device: DeviceLike, dtype: DType | None, wanted: bool = True) -> Any:
    return Parameter(empty(size, device=device, dtype=dtype)) if wanted else None


def require_counts(module: Module, **given: Any) -> None:
    for name, value in given.items():
        arguments.at_least(type(module).__name__, name, value, 0)


def non_defaults(module: Module, **defaults: Any) -> str:
    """For `extra_repr`: ", name=value" for each setting that differs from its default."""
    values = {name: getattr(module, name, default) for name, default in defaults.items()}
    return "".join(f", {name}={x}" for name, x in values.items() if x != defaults[name])


def _ntuple(n: int, name: str = "parse") -> Callable[[Any], tuple[Any, ...]]:
    """Makes a function that repeats one value `n` times. Programs import these by name."""
    return lambda x: tuple(x) if isinstance(x, Iterable) else (x,) * n


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def _reverse_repeat_tuple(t: Any, n: int) -> tuple[Any, ...]:
    return tuple(x for x in reversed(t) for _ in range(n))


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    """Strips `prefix`, such as "module.", from the keys that have it."""
    for key in [key for key in state_dict if key.startswith(prefix)]:
        state_dict[key.removeprefix(prefix)] = state_dict.pop(key)
