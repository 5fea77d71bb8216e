"""Tiling: computes and consumes a temporary much larger than its inputs a block of rows at a time.

That covers a reduction of a reduction, such as the least of all pairwise distances, which cannot
be one kernel. The groups from the temporary's writer to its last reader become a `TileLoop`.
Needs DCE and the other vertical fusions to have run, because a loop is unfusible. Guarantees that
each temporary used only inside a loop is shrunk to one block.
"""

from collections import Counter
from collections.abc import Iterator

from flowjit.ir import affine
from flowjit.ir.affine import Affine, is_row_major
from flowjit.ir.fusion.convert import to_kernel
from flowjit.ir.fusion.group import (
    FusionGroup,
    MemRef,
    Step,
    Unfusible,
    conflict,
    split_by_dependence,
)
from flowjit.ir.fusion.limits import Limits
from flowjit.ir.kernel import Kernel, Memory, TileLoop
from flowjit.ir.sizes import Span, maximum

# A GEMM packs its right operand again in each iteration. This many rows amortise that.
_ENOUGH_ROWS, _MAX_ITERATIONS = 96, 2048


def _row_axis(group: FusionGroup, pitches: dict[int, int], rows: int) -> int | None:
    """The group's parallel axis that steps through the rows of the buffers in `pitches`."""
    inside = [ref for ref in group.refs if ref.buffer in pitches]
    for axis in group.parallel:
        has_iota = any(x.buffer is None and x.stride(axis) for x in group.refs)
        if group.extents[axis] == rows and not has_iota:
            row = group.with_extent(axis, 1)
            if all(
                x.stride(axis) == (pitch := pitches[x.buffer or 0])
                and 0 <= row.span(x).start < row.span(x).stop <= pitch
                for x in inside
            ):
                return axis
    return None


def _tiled_axes(
    groups: list[FusionGroup], buffer: int, private: set[int]
) -> tuple[list[int], dict[int, int]] | None:
    """The axis to tile in each group, and the row pitch of each buffer that the loop writes."""
    ref = next(x for x in groups[0].stores if x.buffer == buffer)
    if not ref.address.terms:
        return None
    first, _ = max(ref.address.terms, key=lambda term: term[1])
    rows, axes, pitches = groups[0].extents[first], [], {buffer: ref.stride(first)}
    # A result that the loop stores once and never reads may have any layout.
    uses = Counter(x.buffer for group in groups for x in group.refs)
    for group in groups:
        if (axis := _row_axis(group, pitches, rows)) is None:
            return None
        axes.append(axis)
        bound = [x for x in group.stores if uses[x.buffer] > 1 or x.buffer in private]
        pitches = {x.buffer or 0: x.stride(axis) for x in bound} | pitches
    # Check again, since a group may read a buffer that only a later group writes.
    agreed = [_row_axis(group, pitches, rows) for group in groups] == axes
    return (axes, pitches) if agreed else None


def _split_batch_axis(group: FusionGroup, buffer: int, stride: int, rows: int) -> FusionGroup:
    """If one axis covers both a batch and the rows within it, splits that axis in two."""
    terms = (term for x in group.refs if x.buffer == buffer for term in x.address.terms)
    for axis, weight in terms:
        batches, rest = divmod(group.extents[axis], rows)
        if weight == stride and batches > 1 and not rest:
            index = [affine.axis(k + (k > axis)) for k in range(len(group.extents))]
            index[axis] = Affine(0, ((axis, rows), (axis + 1, 1)))
            extents = (*group.extents[:axis], batches, rows, *group.extents[axis + 1 :])
            return group.reindexed(extents, tuple(index))
    return group


def _with_rows_along(
    group: FusionGroup, buffer: int, stride: int, rows: int, size: int
) -> FusionGroup | None:
    """The group with `buffer` transposed, so that its dimension of `stride` is outermost."""

    def moved(ref: MemRef) -> MemRef:
        if ref.buffer != buffer:
            return ref
        terms = tuple(
            (axis, old if old < stride else size // rows if old == stride else old // rows)
            for axis, old in ref.address.terms
        )
        return ref._replace(address=ref.address._replace(terms=terms))

    group = _split_batch_axis(group, buffer, stride, rows)
    for ref in (x for x in group.refs if x.buffer == buffer):
        dims = sorted((weight, group.extents[axis]) for axis, weight in ref.address.terms)
        whole = is_row_major([n for _, n in dims[::-1]], [weight for weight, _ in dims[::-1]])
        if ref.index_stride or not whole or group.count(ref) != size or (stride, rows) not in dims:
            return None
    return group.map_refs(moved)


def _layouts(groups: list[FusionGroup], buffer: int, size: int) -> Iterator[list[FusionGroup]]:
    """The groups with each dimension of `buffer` as the rows, trying long dimensions first."""
    ref = next(x for x in groups[0].stores if x.buffer == buffer)
    axes = [(weight, groups[0].extents[axis]) for axis, weight in ref.address.terms]
    for stride, rows in sorted(axes, key=lambda x: (-min(x[1], _ENOUGH_ROWS), -x[0])):
        if (stride, rows) == max(axes):
            yield groups
            continue
        moved = [_with_rows_along(group, buffer, stride, rows, size) for group in groups]
        if None not in moved:
            yield [group for group in moved if group is not None]


def _external_bytes(groups: list[FusionGroup], private: set[int], buffers: list[Memory]) -> int:
    counts: dict[int, int] = {}
    for group in groups:
        for ref in group.refs:
            if ref.buffer is not None and ref.buffer not in private:
                counts[ref.buffer] = maximum(counts.get(ref.buffer, 0), group.count(ref))
    return sum(count * buffers[k].dtype.itemsize for k, count in counts.items())


def _tiled(
    groups: list[FusionGroup], buffer: int, private: set[int], buffers: list[Memory], limits: Limits
) -> list[Step] | None:
    """The loop, and kernels for the leftover rows. `private` buffers are used only inside it."""
    if (found := _tiled_axes(groups, buffer, private)) is None:
        return None
    (axes, pitches), external = found, _external_bytes(groups, private, buffers)
    rows = groups[0].extents[axes[0]]
    row_bytes = sum(pitches[k] * buffers[k].dtype.itemsize for k in private)
    if rows * row_bytes <= max(external, limits.block_bytes):
        return None
    allowed = max(external // 2, limits.block_bytes // 4) // row_bytes
    height = min(allowed, max(limits.block_bytes // row_bytes, _ENOUGH_ROWS))
    height = max(height - height % 24 if height > 24 else height, -(-rows // _MAX_ITERATIONS))
    iterations, rest = divmod(rows, height)
    for k in private:
        buffers[k] = buffers[k]._replace(span=Span(0, height * pitches[k]))

    def block(group: FusionGroup, axis: int, first: int, count: int) -> FusionGroup:
        return group.with_extent(axis, count).map_refs(
            lambda ref: ref if ref.buffer in private else ref.shifted(first * ref.stride(axis))
        )

    whole, last = [], []
    for group, axis in zip(groups, axes, strict=True):
        one = block(group, axis, 0, height)
        tile_strides = {x: height * x.stride(axis) for x in one.refs if x.buffer not in private}
        whole.append(to_kernel(one, tile_strides))
        last += [to_kernel(block(group, axis, rows - rest, rest))] if rest else []
    read = {k for group in groups for k in group.reads}
    written = {k for group in groups for k in group.writes}
    made: list[Kernel | TileLoop] = [TileLoop(iterations, tuple(whole)), *last]
    return [Unfusible(x, read, written) for x in made]


def _users(steps: list[Step], buffers: set[int]) -> list[Step]:
    return [x for x in steps if not buffers.isdisjoint([*x.reads, *x.writes])]


def _tile_users(
    buffer: int, steps: list[Step], buffers: list[Memory], limits: Limits
) -> list[Step] | None:
    first = next(iter(_users(steps, {buffer})), None)
    size = buffers[buffer].span.size
    if not isinstance(first, FusionGroup) or buffer not in first.writes or size < 2:
        return None
    start, large, users = steps.index(first), {buffer}, []
    for step in steps[start:]:
        if _users([step], large):
            users.append(step)
            made = (k for k in step.writes if buffers[k].role == "temporary")
            large |= {k for k in made if buffers[k].span.size >= size}
    stop = steps.index(users[-1]) + 1
    independent, dependent = split_by_dependence(first, steps[start + 1 : stop])
    members: list[Step] = []
    for step in reversed(dependent):
        if step in users or any(conflict(step, later) for later in members):
            members.insert(0, step)
    groups = [x for x in (first, *members) if isinstance(x, FusionGroup)]
    written = {k for group in groups for k in group.writes if buffers[k].role == "temporary"}
    private = {k for k in written if all(x in groups for x in _users(steps, {k}))}
    if len(groups) <= len(members) or buffer not in private:
        return None
    tried = (_tiled(x, buffer, private, buffers, limits) for x in _layouts(groups, buffer, size))
    if (tiled := next(filter(None, tried), None)) is None:
        return None
    later = [step for step in dependent if step not in members]
    return [*steps[:start], *independent, *tiled, *later, *steps[stop:]]


def form_tile_loops(steps: list[Step], buffers: list[Memory], limits: Limits) -> list[Step]:
    writers: dict[int, Step] = {}
    for step in steps:
        for buffer in step.writes:
            writers.setdefault(buffer, step)
    for buffer, first in writers.items():
        memory = buffers[buffer]
        size = memory.span.size * memory.dtype.itemsize
        if memory.role != "temporary" or not isinstance(first, FusionGroup):
            continue
        # This quick test matters: each buffer that passes it costs a search of the whole program.
        if size > maximum(limits.block_bytes, _external_bytes([first], {*first.writes}, buffers)):
            steps = _tile_users(buffer, steps, buffers, limits) or steps
    return steps
