"""Linear algebra, as in `torch.linalg`."""

from flowjit._pickling import publish as _publish
from flowjit.core.errors import LinAlgError
from flowjit.core.registry import export as _export
from flowjit.ops.unsupported import missing as _missing

__all__ = ["LinAlgError", *_export("linalg", globals())]


def __getattr__(name: str) -> object:
    raise _missing(__name__, name)


_publish(__name__)
