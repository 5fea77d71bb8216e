"""`@view_op`, which links the view that an op returns to its base and records it for autograd.

All view ops have the same VJP, `as_strided_backward`, so none of them defines its own. Native code
takes each view that has been taken before at the same layout.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from threading import get_ident
from typing import Any, cast

from flowjit.core import native
from flowjit.core.autograd_graph import attach_view, geometries_of, register_view, view_template
from flowjit.core.decorators import F
from flowjit.core.grad_mode import mode
from flowjit.core.modes import logs
from flowjit.core.node import NodeTemplate
from flowjit.core.replay import ReplayCache
from flowjit.core.replay_log import Key, view_entry
from flowjit.core.tensor import Tensor, fake_tensor
from flowjit.runtime.array import REQUIRES_GRAD, LayoutError
from flowjit.runtime.array import layout as make_layout

_BETWEEN_DTYPES = ("view_as_real", "view_as_complex")


def _recording_entry(template: NodeTemplate, view: Tensor, parent: Tensor) -> native.Function:
    template.is_reused = True
    return native.bound("call_recording", view_entry(view, parent, True), template)


def _has_gradient(label: str, view: Tensor, parent: Tensor) -> bool:
    """A view that reinterprets bytes has none."""
    own, dtype = view._layout.dtype, parent._layout.dtype
    return dtype.is_differentiable and (own is dtype or label in _BETWEEN_DTYPES)


def track_view(
    label: str, view: Tensor, parent: Tensor, repeat: Callable[[Tensor], Tensor] | None
) -> Tensor:
    """Links a new view to its base, and records it. Use the result in place of `view`.

    `repeat` takes the same view of another tensor. Unless `parent` is contiguous, it is given one
    that is, so that the geometries name elements of `parent`. Without `repeat` they name memory
    locations, as `as_strided` does.
    """
    outer, inner, layout = parent, view, parent._layout
    if not _has_gradient(label, view, parent):
        return view
    register_view(view, parent)
    if not (layout.flags & REQUIRES_GRAD and mode.enabled):
        return view
    dense = make_layout(layout.dtype, layout.shape, None, layout.device) if repeat else layout
    if repeat and dense.strides != layout.strides:
        outer = fake_tensor(dense)
        inner = repeat(outer)
    geometries = geometries_of(outer, inner)
    template = view_template(label, view, parent, *geometries)
    if logs and (log := logs.get(get_ident())):
        logged: Tensor = log.add_view(_recording_entry(template, view, parent), view, parent)
        return logged
    return attach_view(template, view, parent)


class _ViewCache(ReplayCache):
    """A view needs no log: its layout and offset are enough to take it again."""

    __slots__ = ()

    def add(self, key: Key, tensors: tuple[Tensor, ...], args: Any, kwargs: Any) -> Any:
        view, parent = self.function(*args, **kwargs), tensors[0]
        dtype = parent._layout.dtype
        # Whether it can be viewed as another dtype depends on its offset, which is not in the key.
        if len(tensors) > 1 or view._layout.dtype not in (dtype, dtype.real):
            self.entries[key] = None
        elif view._edge is None:
            self.entries[key] = view_entry(view, parent, view._base is not None)
        else:
            self.entries[key] = _recording_entry(view._edge[0].template, view, parent)
        return view


def _with_parent(function: Callable[..., Any], args: Any, kwargs: Any, parent: Tensor) -> Any:
    return function(parent, *args[1:], **{k: x for k, x in kwargs.items() if k != "input"})


def view_op(function: F, of_memory: bool = False) -> F:
    """Decorates a function that returns a new view of its first argument, made by `view_of`."""
    name = function.__name__.strip("_")

    def take(*args: Any, **kwargs: Any) -> Any:
        try:
            view = function(*args, **kwargs)
        except LayoutError as error:
            raise error.of(name) from None
        parent = args[0] if args else kwargs["input"]
        assert view._base is None and view is not parent
        layout = parent._layout
        if layout.flags & REQUIRES_GRAD:
            repeat = None if of_memory else partial(_with_parent, function, args, kwargs)
            return track_view(name, view, parent, repeat)
        if _has_gradient(name, view, parent):
            register_view(view, parent)
        return view

    if of_memory:  # Its bounds depend on the storage, so no layout can stand for them.
        return cast(F, wraps(function)(take))
    cache = _ViewCache(take, patience=2)

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return native.call_cached(cache, args, kwargs)

    return cast(F, wrapper)


memory_view_op = partial(view_op, of_memory=True)
