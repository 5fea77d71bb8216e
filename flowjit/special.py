"""Special functions, as in `torch.special`."""

from flowjit._missing import missing as _missing
from flowjit._pickling import publish as _publish
from flowjit.core.registry import export as _export
from flowjit.ops import load as _load

__all__ = _export("special", globals())


def __getattr__(name: str) -> object:
    if name in __all__:
        return _load("special", name)
    raise _missing(__name__, name, __dir__)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


_publish(__name__)
