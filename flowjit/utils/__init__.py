"""As in `torch.utils`."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from flowjit._missing import missing as _missing
from flowjit.utils import data

__all__ = ["checkpoint", "data"]

if _TYPE_CHECKING:
    from flowjit.utils import checkpoint
else:

    def __getattr__(name: str) -> object:
        if name == "checkpoint":
            return _import_module(f"{__name__}.{name}")
        raise _missing(__name__, name, lambda: __all__)
