"""Flags for convolutions on a GPU. Unlike PyTorch's, `allow_tf32` starts as False."""

import sys
from types import ModuleType

from flowjit.backends._flags import tf32_flag

__all__ = ["allow_tf32", "benchmark", "deterministic", "enabled", "is_available", "version"]

# Hints: flowjit has its own convolutions, which are deterministic and are never chosen by timing.
enabled, benchmark, deterministic = True, False, False
allow_tf32: bool


def is_available() -> bool:
    return False


def version() -> None:
    """None, as in a PyTorch without cuDNN."""


class _Module(ModuleType):
    allow_tf32 = tf32_flag("conv")


sys.modules[__name__].__class__ = _Module
