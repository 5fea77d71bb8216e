"""The methods that the array API standard adds to `Tensor`. Its functions are in `array_api/`."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from flowjit.core import device as devices
from flowjit.core.composite import require_choice
from flowjit.core.device import DeviceLike
from flowjit.core.registry import public
from flowjit.core.tensor import Tensor


@public("method", name="__array_namespace__")
def _array_namespace(self: Tensor, /, *, api_version: str | None = None) -> Any:
    """`flowjit.array_api`. Its newest revision serves the earlier ones too."""
    namespace = import_module("flowjit.array_api")  # It is written in the ops, so it loads later.
    require_choice("__array_namespace__: api_version", api_version, None, *namespace._VERSIONS)
    return namespace


@public("method")
def to_device(self: Tensor, device: DeviceLike, /, *, stream: None = None) -> Tensor:
    """`to(device)`, by its name in the array API standard."""
    require_choice("to_device: stream", stream, None)
    return self.to(devices.place("to_device", device, self._layout.device))
