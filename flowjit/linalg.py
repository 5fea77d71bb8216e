"""Linear algebra, as in `torch.linalg`."""

from flowjit._pickling import publish as _publish
from flowjit.core.errors import LinAlgError
from flowjit.core.registry import export as _export
from flowjit.ops import lazy_hooks as _lazy_hooks

__all__ = ["LinAlgError", *_export("linalg", globals())]
__getattr__, __dir__ = _lazy_hooks("linalg")

_publish(__name__)
