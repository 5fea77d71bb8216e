"""Makes `torch` and `torchvision`, and their submodules, other names of flowjit's modules."""

import re
import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import flowjit
from flowjit._missing import missing_module
from flowjit.ir.dtypes import shown_package
from flowjit.ops.interop.numpy_dispatch import follow_pytorch

ROOTS = {"torch": "flowjit", "torchvision": "flowjit.vision"}
# Programs test the version to learn which functions there are.
_TORCH_VERSION, _VISION_VERSION = "2.13.0", "0.28.0"


def own_name(name: str) -> str | None:
    root, dot, rest = name.partition(".")
    return ROOTS[root] + dot + rest if root in ROOTS else None


def _numbers(version: Any) -> tuple[int, ...]:
    parts = version if isinstance(version, tuple) else str(version).partition("+")[0].split(".")
    numbers = (int(found[0]) for x in parts if (found := re.match(r"\d+", str(x))))
    is_final = all(str(x).isdecimal() for x in parts)  # 2.13.0a0 comes before 2.13.0.
    return *(*numbers, 0, 0, 0)[:3], is_final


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


def _is_only_looking() -> bool:
    """Whether the caller is `importlib.util.find_spec`, with which programs test for a feature."""
    return sys._getframe(3).f_code is find_spec.__code__


class _Finder:
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if (own := own_name(name)) is None:
            return None
        try:
            import_module(own)
        except ModuleNotFoundError as error:
            if error.name != own:
                raise
            if _is_only_looking():
                return None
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
        shown_package[0] = "torch"
        follow_pytorch()
        flowjit.__version__ = _Version(f"{_TORCH_VERSION}+flowjit.{flowjit.__version__}")
    sys.modules[root] = module = import_module(ROOTS[root])
    if root == "torchvision":
        vars(module)["__version__"] = _Version(_VISION_VERSION)
