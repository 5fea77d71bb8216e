"""`Tensor`, and the functions that make one.

Its ops are defined in `flowjit.ops`, which attaches them as methods. Core never calls those.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from math import prod
from threading import get_ident
from typing import TYPE_CHECKING, Any, NoReturn, SupportsIndex, TypeAlias, cast, overload
from weakref import ref

from flowjit.core import device as devices
from flowjit.core import rollback
from flowjit.core.errors import DimensionError, OutOfMemoryError
from flowjit.core.modes import active_modes, current_mode, flush_for, logs, refuse_replay, tracers
from flowjit.core.node import AliasGuard, Edge
from flowjit.ir import affine
from flowjit.ir.dtypes import DType, shown_package
from flowjit.runtime import cpython, native_library
from flowjit.runtime.array import Array, Layout
from flowjit.runtime.cache.lookup import PrecompileHint
from flowjit.runtime.cuda import driver, memory
from flowjit.runtime.native import object_abi
from flowjit.runtime.storage import ForeignStorage, Storage, SymbolicStorage

if TYPE_CHECKING:
    from flowjit.core.tensor_methods import TensorMethods
else:
    TensorMethods = object  # `@public` sets the methods on Tensor itself.


Number: TypeAlias = bool | int | float
AnyNumber: TypeAlias = Number | complex
Operand: TypeAlias = "Tensor | Number"


class Size(tuple[int, ...]):
    """A tensor's shape."""

    __slots__ = ()

    def numel(self) -> int:
        return prod(self)

    @overload
    def __getitem__(self, key: SupportsIndex) -> int: ...
    @overload
    def __getitem__(self, key: slice) -> Size: ...
    def __getitem__(self, key: SupportsIndex | slice) -> int | Size:
        found = tuple.__getitem__(self, key)
        return Size(found) if isinstance(found, tuple) else found

    def __add__(self, other: Iterable[Any]) -> Size:
        return Size((*self, *other)) if isinstance(other, tuple) else NotImplemented

    def __repr__(self) -> str:
        return f"{shown_package[0]}.Size({list(self)})"


class _SizeMethod:
    """The part of `tensor.size` that is PyTorch's method."""

    _sizes: tuple[int, ...]  # A plain tuple is faster to index.
    _shape: Size

    @overload
    def __call__(self) -> Size: ...
    @overload
    def __call__(self, dim: int) -> int: ...
    def __call__(self, dim: int | None = None) -> Size | int:
        if dim is None:
            return self._shape
        if type(dim) is int:
            try:
                return self._sizes[dim]
            except IndexError:
                pass  # `_entry` raises the error that names the op.
        return _entry("size", self._sizes, dim)


class _Count(_SizeMethod, int):
    """`tensor.size`: the number of elements, which can also be called."""

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (int(self),)


class _VaryingCount(_SizeMethod):
    """`tensor.size` for a symbolic shape. To make an int of it would fix the sizes."""

    def _refuse(self, *other: object) -> NoReturn:
        raise TypeError("size: the number of elements may vary here, so use numel()")

    __bool__ = __index__ = __eq__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = _refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = _refuse

    def __repr__(self) -> str:
        return "<size may vary: use numel()>"


class _SizeAttribute:
    """`size()` is the shape, and `size(dim)` one entry of it, as in PyTorch.

    Without a call it is the number of elements, as in NumPy and the array API standard.
    """

    # It is no property, since a program may set an attribute in a method's place.
    __name__ = "size"

    @overload
    def __get__(self, tensor: None, owner: type | None = None) -> _SizeAttribute: ...
    @overload
    def __get__(self, tensor: Tensor, owner: type | None = None) -> _Count: ...
    def __get__(self, tensor: Tensor | None, owner: type | None = None) -> _SizeAttribute | _Count:
        if tensor is None:
            return self
        layout = tensor._layout
        if layout.count is None:
            count = _Count(layout.numel) if type(layout.numel) is int else _VaryingCount()
            count._sizes, count._shape = layout.shape, Size(layout.shape)
            layout.count = count
        return layout.count  # type: ignore[no-any-return]

    def __call__(self, tensor: Tensor, /, dim: int | None = None) -> Size | int:
        size = self.__get__(tensor)
        return size() if dim is None else size(dim)


class Tensor(Array, TensorMethods):
    """An array of one dtype: a view, with signed strides, of a block of memory.

    >>> x = flow.arange(6).view(2, 3)
    >>> x[:, 1:] *= 10
    >>> x.T
    tensor([[ 0,  3],
            [10, 40],
            [20, 50]])
    """

    __slots__ = (*object_abi.TENSOR_SLOTS, "__dict__", "__weakref__")

    # Autograd's state: see `flowjit.core.autograd_graph`. Each is None until it is set.
    _edge: Edge | None  # Where its gradient goes.
    _as_leaf: Edge | None  # Its edge whenever it is a leaf that requires a gradient.
    _alias_guard: AliasGuard | None
    _grad: Tensor | None
    _post_accumulate_hooks: dict[object, tuple[bool, Callable[[Tensor], object]]] | None
    _base: Tensor | None  # Set only for a view of floats or complex numbers.
    _base_edge: Edge | None  # The base's edge when this view got its own.
    _views: list[ref[Tensor]] | None
    _views_limit: int | None  # The length at which dead views are next dropped from the list.

    @property
    def dtype(self) -> DType:
        return self._layout.dtype

    @property
    def shape(self) -> Size:
        return Size(self._layout.shape)

    @property
    def ndim(self) -> int:
        return len(self._layout.shape)

    @property
    def device(self) -> devices.device:
        return devices.device(self._layout.device)

    @property
    def is_cpu(self) -> bool:
        return self._layout.device == "cpu"

    @property
    def is_cuda(self) -> bool:
        return self._layout.device.startswith("cuda")

    @property
    def layout(self) -> devices.layout:
        return devices.strided

    @property
    def is_sparse(self) -> bool:
        return False

    is_quantized = is_sparse

    @property
    def itemsize(self) -> int:
        return self._layout.dtype.itemsize

    @property
    def nbytes(self) -> int:
        return self._layout.numel * self._layout.dtype.itemsize

    def dim(self) -> int:
        return len(self._layout.shape)

    def numel(self) -> int:
        return self._layout.numel

    ndimension, nelement = dim, numel

    size = _SizeAttribute()

    @overload
    def stride(self) -> tuple[int, ...]: ...
    @overload
    def stride(self, dim: int) -> int: ...
    def stride(self, dim: int | None = None) -> tuple[int, ...] | int:
        """Strides count elements. A slice with a negative step has a negative stride."""
        strides = self._layout.strides
        return strides if dim is None else _entry("stride", strides, dim)

    def storage_offset(self) -> int:
        return self._offset // self._layout.dtype.itemsize

    def element_size(self) -> int:
        return self._layout.dtype.itemsize

    def is_floating_point(self) -> bool:
        return self._layout.dtype.is_floating_point

    def is_complex(self) -> bool:
        return self._layout.dtype.is_complex

    def __len__(self) -> int:
        if not self._layout.shape:
            raise TypeError("len() of a 0-d tensor")
        return self._layout.shape[0]

    __hash__ = object.__hash__


cpython.default_to_none(Tensor, object_abi.TENSOR_SLOTS)


def _entry(op: str, per_dimension: tuple[int, ...], dim: int) -> int:
    if isinstance(dim, bool) or not hasattr(dim, "__index__"):
        raise TypeError(f"{op}: dim must be an int, not {dim!r}")
    try:
        return per_dimension[dim]
    except IndexError:
        rank = len(per_dimension)
        raise DimensionError(f"{op}: dim {dim} is out of range for {rank} dimensions") from None


_new = object.__new__


def wrap(storage: Storage, layout: Layout, offset: int = 0) -> Tensor:
    tensor = _new(Tensor)
    tensor._storage, tensor._layout, tensor._offset = storage, layout, offset
    return tensor


def fake_tensor(like: Layout) -> Tensor:
    """A tensor that has a layout but no memory, and does not require a gradient."""
    own = like.physical
    span, size = affine.span(own.shape, own.strides), own.dtype.itemsize
    kind = ForeignStorage if type(span.size) is int else SymbolicStorage
    storage = kind(None, 0, span.size * size)
    return wrap(storage, like.with_requires_grad(False), -span.start * size)


def has_values(tensor: Tensor) -> bool:
    """False for a fake tensor, and for a result whose trace could not be run."""
    if active_modes:
        refuse_replay()
        flush_for(tensor._storage)
    return tensor._storage.address != 0


def view_of(
    base: Tensor, shape: tuple[int, ...], strides: tuple[int, ...], offset: int = 0
) -> Tensor:
    """A view of `base` that starts `offset` elements after it. Bounds are not checked."""
    layout, view = base._layout, _new(Tensor)
    view._storage, view._layout = base._storage, layout.viewed(shape, strides)
    view._offset = base._offset + offset * layout.dtype.itemsize
    return view


def rebind(tensor: Tensor, source: Tensor) -> None:
    """Points `tensor` at the memory of `source`, and takes it out of the autograd graph."""
    if rollback.journals:
        rollback.remember(tensor)
    tensor._storage, tensor._layout = source._storage, source._layout.with_requires_grad(False)
    tensor._offset = source._offset
    for weak in tensor._views or ():
        if (view := weak()) is not None and view._base is tensor:
            view._base, view._layout = None, view._layout.with_requires_grad(view._edge is not None)
    tensor._edge = tensor._base = tensor._views = tensor._alias_guard = None


def no_memory(op: str, layouts: Iterable[Layout], place: str) -> OutOfMemoryError:
    wanted = " and ".join(
        f"a {x.dtype.name} tensor of shape {list(x.shape)} ({x.nbytes:,} bytes)" for x in layouts
    )
    advice = "" if place == "cpu" else f": {memory.pool(driver.device(place)).shortage()}"
    return OutOfMemoryError(f"{op}: not enough memory for {wanted or 'its temporaries'}{advice}")


def new_tensor(layout: Layout, op: str) -> Tensor:
    """An uninitialised tensor. `layout` must be dense."""
    if active_modes:
        if log := logs.get(get_ident()):
            return cast(Tensor, log.empty(layout, op))
        if tracer := tracers.get(get_ident()):
            return cast(Tensor, tracer.empty(layout))
        if mode := current_mode():
            mode.made_empty(made := allocated(layout, op), op)
            return made
    return allocated(layout, op)


def allocated(layout: Layout, op: str) -> Tensor:
    """Like `new_tensor`, but it gets its memory at once, even while ops are traced."""
    if active_modes and (mode := current_mode()):
        made: Tensor | None = mode.allocate(layout, op)
        if made is not None:
            return made
    if layout.device == "cpu":
        library = native_library.loaded or native_library.get(PrecompileHint(op, "copy"))
        allocate = library.allocate
    else:
        allocate = memory.pool(driver.device(layout.device)).allocate
    storage = allocate(layout.nbytes)
    if storage is None:
        raise no_memory(op, [layout], layout.device)
    return wrap(storage, layout)
