"""The native functions for dispatch, replays and autograd, and the objects that they share.

Each has a counterpart in Python, which runs until the runtime's native code is loaded.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import EllipsisType, MethodType, NoneType
from typing import Any

from flowjit.core import autograd_graph, modes, rollback
from flowjit.core.device import device, memory_format
from flowjit.core.grad_mode import mode
from flowjit.core.node import LEAF, Node, NodeTemplate, SavedTensor, SavedTuple
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import DType
from flowjit.runtime import cpython, native_library
from flowjit.runtime.array import REQUIRES_GRAD, Layout
from flowjit.runtime.native import abi
from flowjit.runtime.native import object_abi as o
from flowjit.runtime.storage import LazyStorage

Function = Callable[..., Any]

# The types of argument that a replay's key can hold, besides tuples. A subclass of Tensor is left
# out unless it is added here, since it may override the methods that a function calls.
key_kinds: dict[type, int] = {
    Tensor: o.BY_LAYOUT,
    **dict.fromkeys([int, str, NoneType, EllipsisType, DType, memory_format, device], o.BY_VALUE),
    bool: o.BY_TYPE_AND_VALUE,
    float: o.BY_BITS,
    tuple: o.TUPLE,
    list: o.LIST,
    slice: o.SLICE,
}


def _twin_of(layout: Layout) -> Layout:
    return layout.with_requires_grad(not layout.flags & REQUIRES_GRAD)


# In the order of `object_abi`.
_shared: list[object] = cpython.immortal(
    [
        *(None, True, False, 0, (), tuple, Exception),
        *(Tensor, SavedTensor, SavedTuple, LazyStorage, Node, LEAF),
        *(mode, modes.active_modes, modes.dispatch_modes, modes.tracers, rollback.journals),
        *(autograd_graph.sequence_counter, autograd_graph.edge_of, _twin_of, key_kinds, object()),
        *o.NAMES,
    ]
)

functions: dict[str, Function] = {}  # By name. It is empty until the native code is loaded.


def call_cached(cache: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Calls a `ReplayCache`. Loading replaces this, so look it up in the module for each call."""
    return cache.function(*args, **kwargs)


_call_uncached, _replays_off = call_cached, set[object]()


@contextmanager
def without_replays() -> Iterator[None]:
    """Replays and cached views take offsets to be ints, which symbolic ones are not.

    This holds for all threads, and only slows the others down. The native code must be loaded.
    """
    token = object()
    try:
        _replays_off.add(token)
        globals()["call_cached"] = _call_uncached
        yield
    finally:
        _replays_off.discard(token)
        if not _replays_off:
            globals()["call_cached"] = functions["call_cached"]


def bound(name: str, *data: object) -> Function:
    """The native function of that name, with `data` as its first argument."""
    return MethodType(functions[name], data)


def forget_replays() -> None:
    _shared[o.GENERATION] = object()


def _connect(library: native_library.NativeLibrary) -> None:
    cpython.check_slots(Tensor, o.ARRAY_SLOTS + o.TENSOR_SLOTS)
    cpython.check_slots(SavedTensor, o.ARRAY_SLOTS + o.SAVED_TENSOR_SLOTS)
    cpython.check_slots(Node, o.NODE_SLOTS)
    cpython.check_slots(NodeTemplate, o.TEMPLATE_SLOTS)
    assert len(_shared) == o.FIRST_NAME + len(o.NAMES) and o.REQUIRES_GRAD == REQUIRES_GRAD
    library.state[abi.SHARED], library.state[abi.ITEMS_OFFSET] = id(_shared), tuple.__basicsize__
    functions.update({name: library.function(name) for name in o.FUNCTIONS})
    globals()["call_cached"] = functions["call_cached"]


native_library.when_loaded(_connect)
