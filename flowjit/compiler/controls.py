"""The functions of `torch.compiler`. Most are hints, since there are no guards or graph breaks."""

from functools import partial, wraps
from threading import get_ident
from types import MethodType
from typing import Any

from flowjit.compiler.compile import untraced
from flowjit.core.modes import is_exporting, tracers


def is_compiling() -> bool:
    """Whether this thread's ops are being traced or exported."""
    return get_ident() in tracers or is_exporting()


def disable(fn: Any = None, recursive: bool = True, *, reason: str | None = None) -> Any:
    """Decorates a function whose ops then run eagerly, even within a compiled one."""
    if fn is None:
        return partial(disable, recursive=recursive)
    if isinstance(fn, type) or hasattr(fn, "forward"):
        fn.forward = disable(fn.forward)
        return fn
    if isinstance(fn, MethodType):  # In a closure, a module's deep copy would call the original.
        return MethodType(disable(fn.__func__), fn.__self__)

    @wraps(fn)
    def eager(*args: Any, **kwargs: Any) -> Any:
        with untraced():
            return fn(*args, **kwargs)

    return eager


def allow_in_graph(fn: Any) -> Any:
    """Returns `fn`, which is traced as any other function is."""
    return fn


def reset() -> None:
    """Does nothing, since no compiled trace can go stale."""


def cudagraph_mark_step_begin() -> None:
    """Does nothing, since no result's memory is used again while it is referenced."""
