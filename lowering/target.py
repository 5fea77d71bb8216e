"""Describes the processors that code is generated for: their features and their tuning."""

from dataclasses import dataclass, field
from functools import cache
from typing import Any

import llvmlite.binding as llvm

from flowjit.ir.cached_property import cached_property
from flowjit.ir.dtypes import DType

_V2 = ("sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "cx16")
_V3 = (*_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
# From worse to better: the architecture, LLVM's name for the processor, and its features.
_LEVELS = {
    "cpu:x86-64-v2": ("x86_64", "x86-64-v2", _V2),
    "cpu:x86-64-v3": ("x86_64", "x86-64-v3", _V3),
    "cpu:x86-64-v4": ("x86_64", "x86-64-v4", _V4),
    "cpu:aarch64": ("aarch64", "generic", ("neon",)),
}

# Tuning that differs from the defaults in `Target`, by the start of LLVM's name for the processor.
_TUNING: dict[str, dict[str, Any]] = {
    # On a Zen, software prefetch costs up to 40%. Non-temporal stores save a third of the time once
    # a thread writes more than half of an L3.
    "znver": {"prefetch_bytes": 0, "nontemporal_bytes": 2**24},
    # A Zen 5 reads neighbouring rows 5 to 30% faster than rows that lie far apart.
    "znver5": {"interleaves_rows": False},
}

_CAPABILITIES = (80, 86, 87, 89, 90, 100, 120)

LEVEL_NAMES = tuple(_LEVELS)
CPU_NAMES = ("cpu", *LEVEL_NAMES)
NAMES = (*CPU_NAMES, *(f"cuda:sm_{number}" for number in _CAPABILITIES))


@dataclass(frozen=True)
class Target:
    """`triple`, `processor` and `features` are for LLVM. Schedules read the other members."""

    name: str
    triple: str
    processor: str
    features: str
    # How far ahead to prefetch along long rows, or 0. The hardware's prefetchers stop at each page,
    # and on Intel's servers they fall short of the bandwidth.
    prefetch_bytes: int = 1024
    # The output per thread from which stores are non-temporal, or None for never. One core of
    # Intel's servers gains nothing from them.
    nontemporal_bytes: int | None = None
    # Whether a reduction across rows in memory should read several distant rows side by side.
    interleaves_rows: bool = True
    # For a GPU: enough threads to fill the largest, and the most blocks to launch. Neither affects
    # the code, and fixing them keeps sums the same from one model to the next.
    resident_threads: int = field(default=132 * 2048, compare=False)
    max_blocks: int = field(default=2**20, compare=False)

    @cached_property
    def enabled(self) -> frozenset[str]:
        return frozenset(word[1:] for word in self.features.split(",") if word.startswith("+"))

    @property
    def is_gpu(self) -> bool:
        return self.triple.startswith("nvptx")

    @property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @cached_property
    def vector_bytes(self) -> int:
        return 64 if self.enabled.issuperset(_V4) else 32 if "avx2" in self.enabled else 16

    @property
    def vector_registers(self) -> int:
        return 16 if self.is_x86 and self.vector_bytes < 64 else 32

    @property
    def converts_float16(self) -> bool:
        return "f16c" in self.enabled or not self.is_x86

    @property
    def fuses_multiply_add(self) -> bool:
        return "fma" in self.enabled or not self.is_x86

    def lanes(self, dtype: DType) -> int:
        return self.vector_bytes // dtype.itemsize

    def has_masks(self, itemsize: int) -> bool:
        """Whether one instruction can load or store some lanes of a vector of such elements."""
        return self.vector_bytes == 64 or (self.vector_bytes == 32 and itemsize >= 4)


def cpu_target(name: str, triple: str, processor: str, features: str) -> Target:
    tuning: dict[str, Any] = {}
    for prefix, fields in _TUNING.items():
        if processor.startswith(prefix):
            tuning |= fields
    return Target(name, triple, processor, features, **tuning)


@cache
def find_target(name: str) -> Target:
    """The target called `name`. Plain "cpu" is this machine's processor."""
    if name not in NAMES:
        raise ValueError(f"unknown target {name!r}; choose from {', '.join(NAMES)}")
    if name.startswith("cuda:"):
        return Target(name, "nvptx64-nvidia-cuda", name.removeprefix("cuda:"), "")
    triple = llvm.get_process_triple()
    if name == "cpu":
        return cpu_target(
            name, triple, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
        )
    architecture, processor, features = _LEVELS[name]
    triple = f"{architecture}-{triple.partition('-')[2]}"
    return cpu_target(name, triple, processor, ",".join(f"+{feature}" for feature in features))


def missing_features(target: Target) -> list[str]:
    host = find_target("cpu")
    if target.triple != host.triple:
        return [f"the {target.triple.partition('-')[0]} architecture"]
    return sorted(target.enabled - host.enabled)


def gpu_target(major: int, minor: int) -> Target:
    """The newest target that a device of this compute capability runs."""
    runs = [number for number in _CAPABILITIES if number // 10 == major and number % 10 <= minor]
    if not runs:
        known = ", ".join(str(number / 10) for number in _CAPABILITIES)
        raise RuntimeError(
            f"this GPU has compute capability {major}.{minor}; flowjit supports {known}"
        )
    return find_target(f"cuda:sm_{runs[-1]}")
