"""Describes the processors that code is generated for."""

from dataclasses import dataclass
from functools import cache, cached_property

import llvmlite.binding as llvm

_V2 = ("sse3", "ssse3", "sse4.1", "sse4.2", "popcnt", "cx16")
_V3 = (*_V2, "avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe")
_V4 = (*_V3, "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl")
_LEVELS = {"x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4}

NAMES = ("cpu", *(f"cpu:{level}" for level in _LEVELS))


@dataclass(frozen=True)
class Target:
    """`triple`, `processor` and `features` are as LLVM spells them."""

    name: str
    triple: str
    processor: str
    features: str

    @cached_property
    def enabled(self) -> frozenset[str]:
        return frozenset(word[1:] for word in self.features.split(",") if word.startswith("+"))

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

    def has_masks(self, itemsize: int) -> bool:
        """Whether one instruction can load or store some lanes of a vector of such elements."""
        return self.vector_bytes == 64 or (self.vector_bytes == 32 and itemsize >= 4)


@cache
def find_target(name: str) -> Target:
    """The target called `name`. Plain "cpu" is this machine's processor."""
    if name not in NAMES:
        raise ValueError(f"unknown target {name!r}; choose from {', '.join(NAMES)}")
    triple = llvm.get_process_triple()
    if name == "cpu":
        return Target(
            name, triple, llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
        )
    level = name.removeprefix("cpu:")
    features = ",".join(f"+{feature}" for feature in _LEVELS[level])
    return Target(name, "x86_64-" + triple.partition("-")[2], level, features)
