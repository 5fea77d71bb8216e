"""Makes `torch` and `torchvision`, and their submodules, other names of flowjit's modules."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import flowjit
from flowjit._missing import missing_module

ROOTS = {"torch": "flowjit", "torchvision": "flowjit.vision"}
# Programs test the version to learn which functions there are.
_TORCH_VERSION = "2.13.0"


def own_name(name: str) -> str | None:
    root, dot, rest = name.partition(".")
    return ROOTS[root] + dot + rest if root in ROOTS else None


def _numbers(version: Any) -> tuple[int, ...]:
    parts = version if isinstance(version, tuple) else str(version).partition("+")[0].split(".")
    return (*(int(x) for x in parts if str(x).isdecimal()), 0, 0, 0)[:3]


class _Version(str):
    """It compares by its numbers, so that "2.13.0" comes after "2.9", as PyTorch's does."""

    def __lt__(self, other: Any) -> bool:
        return _numbers(self) < _numbers(other)

    def __le__(self, other: Any) -> bool:
        return _numbers(self) <= _numbers(other)

    def __gt__(self, other: Any) -> bool:
        return _numbers(self) > _numbers(other)

    def __ge__(self, other: Any) -> bool:
        return _numbers(self) >= _numbers(other)


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if (own := own_name(name)) is None:
            return None
        try:
            import_module(own)
        except ModuleNotFoundError as error:
            if error.name != own:
                raise
            raise missing_module(own, name) from None
        loader: Any = self
        return ModuleSpec(name, loader)

    def create_module(self, spec: ModuleSpec) -> None:
        """Returning None makes Python create an ordinary module."""

    def exec_module(self, module: ModuleType) -> None:
        """An import gives whatever is under its name when this returns."""
        sys.modules[module.__name__] = sys.modules[own_name(module.__name__) or ""]


def install(root: str) -> None:
    if not any(isinstance(x, _Finder) for x in sys.meta_path):
        sys.meta_path.insert(0, _Finder())
        flowjit.__version__ = _Version(f"{_TORCH_VERSION}+flowjit.{flowjit.__version__}")
    sys.modules[root] = import_module(ROOTS[root])
