"""Helpers for the constructors of layers."""

from __future__ import annotations

from typing import Any

from flowjit.core import arguments
from flowjit.core.device import DeviceLike
from flowjit.ir.dtypes import DType
from flowjit.nn.modules.module import Module
from flowjit.ops.creation import empty
from flowjit.ops.parameter import Parameter


def empty_parameter(size: Any, device: DeviceLike, dtype: DType | None, wanted: bool = True) -> Any:
    """A parameter for `reset_parameters` to fill; or None, if it is not wanted."""
    return Parameter(empty(size, device=device, dtype=dtype)) if wanted else None


def require_counts(module: Module, **given: Any) -> None:
    for name, value in given.items():
        arguments.at_least(type(module).__name__, name, value, 0)
