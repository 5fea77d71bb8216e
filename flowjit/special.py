"""Special functions, as in `torch.special`."""

from flowjit._pickling import publish as _publish
from flowjit.core.registry import export as _export
from flowjit.ops import lazy_hooks as _lazy_hooks

__all__ = _export("special", globals())
__getattr__, __dir__ = _lazy_hooks("special")

_publish(__name__)
