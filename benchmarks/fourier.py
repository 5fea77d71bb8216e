"""Fourier transforms of batches of real rows, against PyTorch's and SciPy's."""

from collections.abc import Iterator
from importlib import import_module
from typing import Any

from benchmarks.cases import Case, floats
from flowjit.runtime.system import usable_cores

_POWERS_OF_TWO, _AWKWARD = (256, 1024, 4096, 16384, 65536), (400, 1000, 4410, 1009)


def _rfft(lib: Any, x: Any) -> Any:
    return lib.view_as_real(lib.fft.rfft(x))


def _in_scipy(x: Any) -> Any:
    spectra = import_module("scipy.fft").rfft(x, workers=usable_cores())
    return spectra.view(x.dtype).reshape(*spectra.shape, 2)


def cases() -> Iterator[Case]:
    for total in (2**18, 2**22):
        for n in (*_POWERS_OF_TWO, *_AWKWARD):
            yield Case(f"rfft {total // n}x{n}", floats((total // n, n)), _rfft, (_in_scipy,))
