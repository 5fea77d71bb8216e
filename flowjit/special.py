"""Special functions, as in `torch.special`."""

from flowjit._pickling import publish as _publish
from flowjit.core.registry import export as _export

__all__ = _export("special", globals())

_publish(__name__)
