"""A rehearsal of the GPU's benchmarks: tiny sizes, the emulator, and PyTorch on the CPU.

It shows that they run and that the two libraries agree. Its times mean nothing.
"""

import os
from functools import cache
from typing import TypeVar

T = TypeVar("T")

VARIABLE = "FLOWJIT_GPU_REHEARSAL"


def is_on() -> bool:
    return os.environ.get(VARIABLE) == "1"


def sized(real: T, tiny: T) -> T:
    return tiny if is_on() else real


@cache
def _use_emulator() -> None:
    import pytest

    from tests.cuda.conftest import use_emulator

    use_emulator(pytest.MonkeyPatch())


def device_for(library: str, device: str) -> str:
    """Where the library runs what is meant for `device`. Call it before the first op."""
    if device == "cpu" or not is_on():
        return device
    if library != "flowjit":
        return "cpu"
    _use_emulator()
    return device
