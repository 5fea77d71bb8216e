"""`@view_op`, which links the view that an op returns to its base and records it for autograd.

All view ops have the same VJP, `as_strided_backward`, so none of them defines its own.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from typing import Any, cast
from weakref import ref

from flowjit.core.autograd_graph import attach_view, geometry_of
from flowjit.core.decorators import F
from flowjit.core.grad_mode import mode
from flowjit.core.tensor import Tensor, fake_tensor, wrap
from flowjit.ir.dtypes import FLOATS
from flowjit.runtime.array import REQUIRES_GRAD, Layout, LayoutError
from flowjit.runtime.array import layout as make_layout

_JUST_INT = frozenset([int])
_MAX_CACHED_VIEWS = 1024


def register_view(view: Tensor, parent: Tensor) -> None:
    """A base tracks its float views, since a write to one can make all of them require grad."""
    base = view._base = parent if parent._base is None else parent._base
    views = base._views
    if views is None:
        base._views = [ref(view)]
        return
    views.append(ref(view))
    if len(views) > base._views_limit:
        views[:] = [weak for weak in views if weak() is not None]
        base._views_limit = 2 * len(views) + Tensor._views_limit


def record_view(
    label: str, view: Tensor, parent: Tensor, replay: Callable[[Tensor], Tensor] | None
) -> None:
    """`replay` takes the same view of another tensor.

    Unless `parent` is contiguous, it is given a tensor that is, so that the geometries name
    elements of `parent`. Without `replay` they name memory locations, as `as_strided` does.
    """
    if not mode.enabled:
        return
    outer, inner, layout = parent, view, parent._layout
    dense = make_layout(layout.dtype, layout.shape, None, layout.device) if replay else layout
    if replay and dense.strides != layout.strides:
        outer = fake_tensor(dense)
        inner = replay(outer)
    attach_view(label, view, parent, geometry_of(outer, outer), geometry_of(inner, outer))


def view_op(function: F, of_memory: bool = False) -> F:
    """Decorates a function that may return a view of its first argument, made by `view_of`."""

    # For calls whose other arguments are plain ints: the view's layout, and its offset.
    cache: dict[tuple[Any, ...], tuple[Layout, int]] = {}

    def cached(parent: Any, *rest: Any) -> Any:
        listed = len(rest) == 1 and type(rest[0]) in (tuple, list)
        numbers = rest[0] if listed else rest
        if of_memory or type(parent) is not Tensor or not _JUST_INT.issuperset(map(type, numbers)):
            return function(parent, *rest)
        found = cache.get(key := (parent._layout, listed, *numbers))
        if found is not None:
            return wrap(parent._storage, found[0], parent._offset + found[1])
        if len(cache) >= _MAX_CACHED_VIEWS:
            cache.clear()
        view = function(parent, *rest)
        cache[key] = view._layout, view._offset - parent._offset
        return view

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        try:
            view = function(*args, **kwargs) if kwargs or not args else cached(*args)
        except LayoutError as error:
            raise error.of(function.__name__.strip("_")) from None
        parent = args[0] if args else kwargs["input"]
        layout = parent._layout
        if layout.dtype in FLOATS and view._layout.dtype is layout.dtype and view._base is None:
            register_view(view, parent)
            if layout.flags & REQUIRES_GRAD:
                named = {name: x for name, x in kwargs.items() if name != "input"}
                replay = None if of_memory else lambda x: function(x, *args[1:], **named)
                record_view(function.__name__.strip("_"), view, parent, replay)
        return view

    return cast(F, wrapper)


memory_view_op = partial(view_op, of_memory=True)
