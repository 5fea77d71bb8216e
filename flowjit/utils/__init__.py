"""As in `torch.utils`."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from flowjit._missing import module_getattr as _module_getattr
from flowjit.utils import data

__all__ = ["checkpoint", "data"]

if _TYPE_CHECKING:
    from flowjit.utils import checkpoint
else:
    __getattr__ = _module_getattr(__name__, "checkpoint")
