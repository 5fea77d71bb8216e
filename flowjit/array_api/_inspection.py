"""What the namespace tells its clients about its devices and dtypes."""

from __future__ import annotations

from typing import Any

import flowjit as flow
from flowjit.array_api._dtypes import DEFAULTS, isdtype
from flowjit.core.device import DeviceLike, place
from flowjit.ir.dtypes import HALVES, I64, KNOWN, DType
from flowjit.runtime.array import MAX_DIMENSIONS


class Info:
    """The inspection functions. Every device has the same dtypes."""

    def capabilities(self) -> dict[str, bool | int]:
        """The optional features, all of which are there, and the most dimensions of an array."""
        return {
            "boolean indexing": True,
            "data-dependent shapes": True,
            "max dimensions": MAX_DIMENSIONS,
        }

    def default_device(self) -> flow.device:
        """Where a new array is made: see `flowjit.set_default_device`."""
        return flow.device(place("default_device", flow.get_default_device()))

    def default_dtypes(self, *, device: DeviceLike = None) -> dict[str, DType]:
        """float64, complex128 and int64, whatever `flowjit.get_default_dtype()` is."""
        place("default_dtypes", device)
        return {
            "real floating": DEFAULTS[float],
            "complex floating": DEFAULTS[complex],
            "integral": DEFAULTS[int],
            "indexing": I64,
        }

    def devices(self) -> tuple[flow.device, ...]:
        """The CPU, and then each GPU."""
        gpus = (flow.device("cuda", k) for k in range(flow.cuda.device_count()))
        return flow.device("cpu"), *gpus

    def dtypes(self, *, device: DeviceLike = None, kind: Any = None) -> dict[str, DType]:
        """The standard's dtypes by name, or only those for which `isdtype(dtype, kind)` holds."""
        place("dtypes", device)
        return {x.name: x for x in KNOWN if x not in HALVES and (kind is None or isdtype(x, kind))}


def __array_namespace_info__() -> Info:
    """It has `capabilities`, `default_device`, `default_dtypes`, `devices` and `dtypes` to call."""
    return Info()
