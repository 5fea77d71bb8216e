"""The methods that the array API standard adds to `Tensor`. Its functions are in `array_api/`."""

from __future__ import annotations

from importlib import import_module
from typing import Any

from flowjit.core import device as devices
from flowjit.core.composite import require_choice
from flowjit.core.device import DeviceLike
from flowjit.core.registry import public
from flowjit.core.tensor import Tensor

API_VERSIONS = "2021.12", "2022.12", "2023.12", "2024.12", "2025.12"


@public("method", name="__array_namespace__")
def _array_namespace(self: Tensor, /, *, api_version: str | None = None) -> Any:
    """`flowjit.array_api`. Its newest revision serves the earlier ones too."""
    require_choice("__array_namespace__: api_version", api_version, None, *API_VERSIONS)
    return import_module("flowjit.array_api")


@public("method")
def to_device(self: Tensor, device: DeviceLike, /, *, stream: None = None) -> Tensor:
    """`to(device)`, by its name in the array API standard."""
    require_choice("to_device: stream", stream, None)
    return self.to(devices.place("to_device", device, self._layout.device))
