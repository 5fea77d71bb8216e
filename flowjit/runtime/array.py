"""`Layout` and `Array`: the runtime's part of a tensor, with its storage and its offset."""

from collections.abc import Callable, Iterator
from itertools import islice
from math import prod
from typing import Any
from weakref import ref

from flowjit.ir import affine
from flowjit.ir.dtypes import DType
from flowjit.runtime.storage import Storage

Shape = tuple[int, ...]
Strides = tuple[int, ...]
Batch = dict[int, tuple[int, int]]  # For each level of `vmap`, the size and the stride.

MAX_DIMENSIONS = 64
_MAX_BYTES = 2**62
_MAX_LAYOUTS = 2048

# A layout's flags. A wrapped number is a 0-d tensor that stands for a Python `complex`.
READ_ONLY, REQUIRES_GRAD, WRAPPED_NUMBER = 1, 2, 4


class LayoutError(RuntimeError):
    """A shape exceeds a limit. The caller, who knows the op, adds its name with `of`."""

    def of(self, op: str) -> RuntimeError:
        return RuntimeError(f"{op}: {self}")


class Layout:
    """All that a plan depends on. Layouts are interned, and hash by identity."""

    __slots__ = (
        "__weakref__",
        "_repeats",
        "contiguous",
        "count",
        "device",
        "dtype",
        "flags",
        "form",
        "nbytes",
        "numel",
        "row",
        "shape",
        "sizes",
        "strides",
        "twin",
    )
    levels: tuple[int, ...] = ()  # See `BatchedLayout`.

    def __init__(
        self, dtype: DType, shape: Shape, strides: Strides, device: str, flags: int
    ) -> None:
        self.dtype, self.shape, self.strides = dtype, shape, strides
        self.device, self.flags = device, flags
        # A template serves layouts of one form, at any sizes.
        self.form: tuple[object, ...] = (dtype, len(shape), device, flags)
        self.sizes = shape + strides
        self.numel = prod(shape)
        self.nbytes = self.numel * dtype.itemsize
        if len(shape) > MAX_DIMENSIONS:
            raise LayoutError(f"a tensor has at most {MAX_DIMENSIONS} dimensions, not {len(shape)}")
        if (self.numel or prod(filter(None, shape))) * dtype.itemsize >= _MAX_BYTES:
            raise LayoutError(
                f"a {dtype.name} tensor of shape {list(shape)} is too large to address; the limit "
                "is 2**62 - 1 bytes"
            )
        self.contiguous = affine.is_row_major(shape, strides)
        self.row: Layout | None = None  # The layout of `x[i]`, cached at first use.
        self.twin: Layout | None = None  # The same layout with REQUIRES_GRAD flipped, cached too.
        self.count: Any = None  # The value of `Tensor.size`, cached too.
        self._repeats: bool | None = None

    @property
    def physical(self) -> "Layout":
        """With the dimensions that `vmap` hides."""
        return self

    @property
    def lowered(self) -> "Layout":
        """The memory as kernels see it: `physical`, with a complex number as two reals."""
        own = self.physical
        if not own.dtype.is_complex:
            return own
        strides = (*(2 * stride for stride in own.strides), 1)
        return Layout(own.dtype.real, (*own.shape, 2), strides, own.device, own.flags)

    @property
    def batch(self) -> Batch:
        return {}

    def for_each_example(self, new: "Layout") -> "Layout":
        """The layout of a new tensor with this one's levels, and `new` for each example."""
        return new

    def viewed(self, shape: Shape, strides: Strides) -> "Layout":
        key = (self.dtype, shape, strides, self.device, self.flags & ~REQUIRES_GRAD)
        return _layouts.get(key) or layout(*key)

    def resized(self, sizes: Iterator[int]) -> "Layout":
        """With the next `sizes`, which may be symbolic, as its shape and strides. Not interned."""
        shape, strides = (tuple(islice(sizes, len(self.shape))) for _ in range(2))
        return Layout(self.dtype, shape, strides, self.device, self.flags)

    def with_requires_grad(self, wanted: bool) -> "Layout":
        if bool(self.flags & REQUIRES_GRAD) == wanted:
            return self
        if self.twin is None:
            self.twin = layout(
                self.dtype, self.shape, self.strides, self.device, self.flags ^ REQUIRES_GRAD
            )
        return self.twin

    def span(self) -> range:
        span = affine.span(self.shape, self.strides)
        return range(span.start, span.stop)

    def byte_range(self, first: int) -> range:
        """The bytes from the lowest element to the highest, if the first element is at `first`."""
        span, size = affine.span(self.shape, self.strides), self.dtype.itemsize
        return range(first + span.start * size, first + span.stop * size)

    def repeats_memory(self) -> bool:
        """Whether two of its elements are one memory location."""
        if self._repeats is None:
            self._repeats = affine.overlaps(self.shape, self.strides)
        return self._repeats


class BatchedLayout(Layout):
    """A tensor inside `vmap`. Its shape and strides are one example's.

    The `physical` layout has a dimension in front of those for each of the `levels`, which ascend.
    """

    __slots__ = ("levels", "physical")
    physical: Layout

    def __init__(self, physical: Layout, levels: tuple[int, ...]) -> None:
        own, count = physical, len(levels)
        super().__init__(own.dtype, own.shape[count:], own.strides[count:], own.device, own.flags)
        self.physical, self.levels = physical, levels
        self.form, self.sizes, self.nbytes = (*own.form, levels), own.sizes, own.nbytes

    @property
    def batch(self) -> Batch:
        dims = zip(self.physical.shape, self.physical.strides, strict=True)
        return dict(zip(self.levels, dims, strict=False))

    def for_each_example(self, new: Layout) -> Layout:
        shape, strides = stacked(self.physical.shape[: len(self.levels)], new.shape, new.strides)
        return batched(layout(new.dtype, shape, strides, new.device, new.flags), self.levels)

    def viewed(self, shape: Shape, strides: Strides) -> Layout:
        own, count = self.physical, len(self.levels)
        view = own.viewed(own.shape[:count] + shape, own.strides[:count] + strides)
        return batched(view, self.levels)

    def resized(self, sizes: Iterator[int]) -> Layout:
        return BatchedLayout(self.physical.resized(sizes), self.levels)

    def with_requires_grad(self, wanted: bool) -> Layout:
        if bool(self.flags & REQUIRES_GRAD) == wanted:
            return self
        self.twin = self.twin or batched(self.physical.with_requires_grad(wanted), self.levels)
        return self.twin

    def span(self) -> range:
        return self.physical.span()

    def byte_range(self, first: int) -> range:
        return self.physical.byte_range(first)

    def repeats_memory(self) -> bool:
        return self.physical.repeats_memory()


def stacked(sizes: Shape, shape: Shape, strides: Strides) -> tuple[Shape, Strides]:
    """The shape and the strides of dense arrays that lie one after another."""
    whole = (*sizes, *shape)
    return whole, (*affine.row_major(whole)[: len(sizes)], *strides)


_Key = tuple[DType, Shape, Strides, str, int] | tuple[Layout, tuple[int, ...]]
_layouts: dict[_Key, Layout] = {}
# Layouts that were evicted from `_layouts`. One that is still alive is interned again as the same
# object, so that the plans which are keyed by it are still found.
_older: dict[_Key, ref[Layout]] = {}


def _retire_layouts() -> None:
    global _older
    weak = _older | {key: ref(x) for key, x in list(_layouts.items())}
    _layouts.clear()
    _older = {key: x for key, x in weak.items() if x() is not None}


def layout(
    dtype: DType,
    shape: Shape,
    strides: Strides | None = None,
    device: str = "cpu",
    flags: int = 0,
) -> Layout:
    key = (dtype, shape, affine.row_major(shape) if strides is None else strides, device, flags)
    return _layouts.get(key) or _interned(Layout, key)


def batched(physical: Layout, levels: tuple[int, ...]) -> Layout:
    key = physical, levels
    return _layouts.get(key) or _interned(BatchedLayout, key) if levels else physical


def _interned(kind: Callable[..., Layout], key: _Key) -> Layout:
    if len(_layouts) >= _MAX_LAYOUTS + len(_older):
        _retire_layouts()
    weak = _older.get(key)
    found = _layouts[key] = (weak and weak()) or kind(*key)
    return found


class Array:
    """The base class of Tensor. Native code reads and fills these three slots."""

    __slots__ = ("_layout", "_offset", "_storage")
    _layout: Layout
    _offset: int  # In bytes, from the start of the storage.
    _storage: Storage

    @property
    def _address(self) -> int:
        return self._storage.address + self._offset
