"""Helpers for the constructors and the `repr` of layers."""

from __future__ import annotations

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
