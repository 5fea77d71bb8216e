"""`repeat`, `tile`, `flip`, `rot90`, `roll` and `pad`."""

from __future__ import annotations

from typing import Any

from flowjit.core import arguments
from flowjit.core.basic_ops import assign
from flowjit.core.composite import (
    Ints,
    axis,
    composite,
    require_choice,
    require_rank,
    require_shape,
)
from flowjit.core.custom_vjp import custom_vjp
from flowjit.core.device import contiguous_format
from flowjit.core.errors import InvalidError
from flowjit.core.modes import is_exporting
from flowjit.core.op import FILL, Op
from flowjit.core.tensor import AnyNumber, Tensor
from flowjit.core.vjp import Vjp
from flowjit.ir import affine, build
from flowjit.ir.graph import Empty, Shape, Update, Value
from flowjit.ops.index.gather import check_index_dtype, ensure_1d, gather_along, scatter_along
from flowjit.ops.shape.cat_split import cat, piece
from flowjit.ops.shape.views import reversed_view
from flowjit.ops.value_checks import holds


def _tiled(input: Tensor, counts: tuple[int, ...]) -> Tensor:
    if arguments.has_negative(counts):
        raise InvalidError(f"the counts {list(counts)} must not be negative")
    shape = (1,) * (len(counts) - input.ndim) + tuple(input.shape)
    pairs = list(zip(counts, shape, strict=True))
    spread = input.view([x for k, n in pairs for x in ((n,) if k == 1 else (1, n))])
    copies = spread.expand([x for k, n in pairs for x in ((n,) if k == 1 else (k, n))])
    return copies.clone(memory_format=contiguous_format).view([k * n for k, n in pairs])


@composite("method replayed")
def repeat(self: Tensor, *sizes: Any, repeats: Any = None) -> Tensor:
    """Repeats the tensor along each dimension. Extra counts add leading dimensions."""
    counts = arguments.variadic_integers("repeat", "repeats", sizes, repeats)
    if len(counts) < self.ndim:
        raise InvalidError(f"repeats {list(counts)} is too short for {self.ndim} dimensions")
    return _tiled(self, counts)


@composite("function method replayed")
def tile(input: Tensor, *sizes: Any, dims: Any = None) -> Tensor:
    """`repeat`, with a count of 1 for leading dimensions that have none."""
    counts = arguments.variadic_integers("tile", "dims", sizes, dims)
    return _tiled(input, (1,) * (input.ndim - len(counts)) + counts)


def _repeated_indices(counts: Tensor, length: int | None) -> Tensor:
    check_index_dtype(counts, "repeats")
    require_rank("repeats", counts, 1, 1)
    if not holds(counts >= 0, message := "repeats must not be negative"):
        raise InvalidError(f"{message}, but holds {int(counts.amin())}")
    ends = counts.cumsum(0)
    if length is not None and is_exporting():
        holds(counts.sum() == (total := length), "repeats does not add up to output_size")
    elif length not in (None, total := int(ends[-1]) if counts.numel() else 0):
        raise InvalidError(f"output_size is {length}, but repeats adds up to {total}")
    return scatter_along(ends.new_zeros(total + 1), ends, 1, 0, accumulate=True)[:total].cumsum(0)


def _define_interleaved(input: Value, dim: int, count: int) -> Value:
    """A copy of the input, broadcast along a new dimension after `dim` that merges with it."""
    before, extent, after = input.shape[:dim], input.shape[dim], input.shape[dim + 1 :]
    spread = (*before, extent, count, *after)
    copies = build.broadcast(input, spread, build.kept_dims(len(spread), [dim + 1]))
    index, shape = [*affine.identity(len(spread))], (*before, extent * count, *after)
    index[dim : dim + 2] = [affine.weighted_sum([(index[dim], count), (index[dim + 1], 1)])]
    return Update(input.dtype, shape, (Empty(input.dtype, shape, ()), copies), tuple(index))


def _interleaved_gradient(grad: Tensor, input_shape: Shape, dim: int, count: int) -> Tensor:
    return grad.unflatten(dim, (input_shape[dim], count)).sum(dim + 1)


_interleaved = Op(
    "repeat_interleave",
    _define_interleaved,
    listed_as="copy",
    vjp=Vjp("input dim count", input=_interleaved_gradient, on_complex="as_is"),
)


@composite("function method out")
def repeat_interleave(
    input: Tensor, repeats: Any = None, dim: int | None = None, *, output_size: int | None = None
) -> Tensor:
    """Repeats each slice along `dim`, or each element of the flattened tensor, `repeats` times."""
    if repeats is None:
        return _repeated_indices(input, output_size).to(input.dtype)
    lines, dim = (input.reshape(-1), 0) if dim is None else (ensure_1d(input), axis(input, dim))
    extent = lines._layout.shape[dim]
    if isinstance(repeats, Tensor) and output_size is not None and is_exporting():
        repeats = repeats.expand(extent)  # The program reads even a single count when it runs.
        return gather_along(lines, _repeated_indices(repeats, output_size), dim)
    if isinstance(repeats, Tensor) and repeats.shape not in ((), (1,)):
        require_shape("repeats", repeats, (extent,))
        return gather_along(lines, _repeated_indices(repeats, output_size), dim)
    given = repeats.view(()) if isinstance(repeats, Tensor) else repeats
    count = arguments.integer("repeat_interleave", "repeats", given)
    if count < 0 or output_size not in (None, count * extent):
        raise InvalidError(f"repeats {count} is negative, or output_size {output_size} is wrong")
    return _interleaved.run((dim, count), lines)


@composite("function method out replayed")
def flip(input: Tensor, *listed: Any, dims: Any = None) -> Tensor:
    """A copy with these dimensions in reverse."""
    named = arguments.variadic_integers("flip", "dims", listed, dims)
    return reversed_view(input, *arguments.dimensions("flip", named, input.ndim))


@composite("function method out")
def fliplr(input: Tensor) -> Tensor:
    """`flip` of the second dimension."""
    require_rank("input", input, 2)
    return reversed_view(input, 1)


@composite("function method out")
def flipud(input: Tensor) -> Tensor:
    """`flip` of the first dimension."""
    require_rank("input", input, 1)
    return reversed_view(input, 0)


@composite("function method out")
def rot90(input: Tensor, k: int = 1, dims: Ints = (0, 1)) -> Tensor:
    """Rotates by 90 degrees `k` times, from the first of `dims` towards the second."""
    require_rank("input", input, 2)
    if len(dims) != 2 or not all(-input.ndim <= dim < input.ndim for dim in dims):
        raise InvalidError(f"dims {list(dims)} must be two of the {input.ndim} dimensions")
    first, second = arguments.dimensions("rot90", dims, input.ndim)
    turned = reversed_view(input, *[(), (second,), (first, second), (first,)][k % 4])
    return turned.transpose(first, second) if k % 2 else turned


@composite("function method out replayed")
def roll(input: Tensor, shifts: Ints, dims: Ints | None = None) -> Tensor:
    """Shifts the elements circularly along `dims`, or along the flattened tensor."""
    if not shifts or len(shifts) != (len(dims) if dims else 1):
        raise InvalidError(f"shifts {list(shifts)} must have an entry for each of dims, {dims}")
    if dims and not input.ndim:
        raise IndexError(f"dims is {list(dims)}, but input is a 0-d tensor")
    result = input if dims else input.reshape(-1)
    for shift, dim in zip(shifts, dims or (0,), strict=True):
        extent = result.shape[axis(result, dim)]
        # A remainder would hide from an exported program how its dynamic size is split.
        is_short = -extent < shift < extent
        if moved := shift + extent * (shift < 0) if is_short else shift % (extent or 1):
            result = cat(result.split([extent - moved, moved], dim)[::-1], dim)
    return result.reshape(input.shape).contiguous()


def _pad_pairs(input: Tensor, pad: tuple[int, ...]) -> list[tuple[int, int, int]]:
    """Returns (dim, before, after) for each padded dimension."""
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise InvalidError(f"pad {list(pad)} must be pairs, for at most {input.ndim} dimensions")
    return [(input.ndim - 1 - k, pad[2 * k], pad[2 * k + 1]) for k in range(len(pad) // 2)]


def _cropped(input: Tensor, dim: int, before: int, after: int) -> Tensor:
    extent = input.shape[dim]
    if (length := extent + min(before, 0) + min(after, 0)) < 0:
        raise InvalidError(f"pad {before, after} cuts more than the {extent} of dim {dim}")
    return input.narrow(dim, max(-before, 0), length) if before < 0 or after < 0 else input


@custom_vjp(
    "pad",
    Vjp(
        "input pad value",
        input=lambda grad, pad: _padded(grad, [-x for x in pad], 0),
        on_complex="as_is",
    ),
)
def _padded(input: Tensor, pad: Ints, value: AnyNumber) -> Tensor:
    pairs, shape, kept = _pad_pairs(input, pad), list(input._layout.shape), input
    value = arguments.element("pad", value, input._layout.dtype)
    for dim, before, after in pairs:
        shape[dim] += before + after
        kept = _cropped(kept, dim, before, after) if before < 0 or after < 0 else kept
    result: Tensor = input.new_empty(shape)
    inside = result
    for dim, before, after in pairs:
        start, length = max(before, 0), kept._layout.shape[dim]
        if before > 0:
            FILL.run((), piece(inside, dim, 0, before), value)
        if after > 0:
            FILL.run((), piece(inside, dim, start + length, after), value)
        inside = piece(inside, dim, start, length)
    assign("pad", inside, kept)
    return result


@composite("function out")
def constant_pad_nd(input: Tensor, pad: Ints, value: AnyNumber = 0) -> Tensor:
    """`nn.functional.pad` with a constant."""
    return _padded(input, pad, value)


def _trailing_pad(input: Tensor, dim: int, length: int, mode: str) -> Tensor:
    extent = input.shape[dim]
    if length > {"reflect": extent - 1, "circular": extent}.get(mode, length * extent):
        raise InvalidError(
            f"{mode} padding of {length} is too much for dim {dim}, of size {extent}"
        )
    if mode == "replicate":
        last = input.narrow(dim, extent - 1, 1)
        return last.expand((*input.shape[:dim], length, *input.shape[dim + 1 :]))
    if mode == "reflect":
        return reversed_view(input, dim).narrow(dim, 1, length)
    return input.narrow(dim, 0, length)


@composite("functional out replayed")
def pad(input: Tensor, pad: Ints, mode: str = "constant", value: AnyNumber | None = None) -> Tensor:
    """Pads dimensions by (before, after) pairs, last dimension first. Negative amounts crop."""
    require_choice("mode", mode, "constant", "reflect", "replicate", "circular")
    if mode == "constant":
        return constant_pad_nd(input, pad, value or 0)
    if value:
        raise InvalidError(f"mode {mode!r} takes no value, but it is {value}")
    for dim, before, after in _pad_pairs(input, pad):
        if mode == "circular":
            input = _cropped(input, dim, before, after)
            before, after = max(before, 0), max(after, 0)
        start = _trailing_pad(reversed_view(input, dim), dim, max(before, 0), mode)
        end = _trailing_pad(input, dim, max(after, 0), mode)
        joined = cat([reversed_view(start, dim), input, end], dim)
        input = _cropped(joined, dim, before, after).contiguous()
    return input
