"""As in `torch.nn.functional`."""

from flowjit._pickling import publish as _publish
from flowjit.core.registry import export as _export
from flowjit.ops import import_all as _import_all

_import_all("flowjit.ops.nn")
__all__ = _export("functional", globals())

_publish(__name__)
