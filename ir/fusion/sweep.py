"""Makes and uses a temporary that dwarfs its sources a block of rows at a time.

That covers a reduction of a reduction, such as the least of all distances, which no one kernel can
be. The kernels from the temporary's writer to its last reader become a sweep.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from flowjit.ir import affine
from flowjit.ir.affine import Affine, is_row_major
from flowjit.ir.fusion.convert import to_kernel
from flowjit.ir.fusion.draft import EVERYWHERE, Draft, Opaque, Piece, Place, conflict, partition
from flowjit.ir.fusion.limits import Limits
from flowjit.ir.kernel import Kernel, Memory, Sweep

# A product stages its right operand again in each turn, which this many rows pay for.
_ENOUGH_ROWS, _MOST_TURNS = 96, 2048


def _places(draft: Draft) -> list[Place]:
    return [*draft.stores, *(x.attr for x in draft.nodes if x.op == "read")]


def _row_axis(draft: Draft, pitches: dict[int, int], rows: int) -> int | None:
    """The parallel axis along which it walks the rows of the buffers that the sweep writes."""
    inside = [place for place in _places(draft) if place.buffer in pitches]
    for axis in draft.parallel:
        numbered = any(x.buffer is None and x.stride(axis) for x in _places(draft))
        if draft.extents[axis] == rows and not numbered:
            row = replace(draft, extents=_cut(draft.extents, axis, 1))
            if all(
                x.stride(axis) == (pitch := pitches[x.buffer or 0])
                and 0 <= row.span(x).start < row.span(x).stop <= pitch
                for x in inside
            ):
                return axis
    return None


def _cut(extents: tuple[int, ...], axis: int, extent: int) -> tuple[int, ...]:
    return (*extents[:axis], extent, *extents[axis + 1 :])


def _axes(
    drafts: list[Draft], buffer: int, private: set[int]
) -> tuple[list[int], dict[int, int]] | None:
    """Each draft's axis, and the pitch of the rows in each buffer that is written."""
    place = next(x for x in drafts[0].stores if x.buffer == buffer)
    if not place.address.terms:
        return None
    first, _ = max(place.address.terms, key=lambda term: term[1])
    rows, axes, pitches = drafts[0].extents[first], [], {buffer: place.stride(first)}
    # A result that is only stored, once, may lie in any order.
    uses = Counter(x.buffer for draft in drafts for x in _places(draft))
    for draft in drafts:
        if (axis := _row_axis(draft, pitches, rows)) is None:
            return None
        axes.append(axis)
        bound = [x for x in draft.stores if uses[x.buffer] > 1 or x.buffer in private]
        pitches = {x.buffer or 0: x.stride(axis) for x in bound} | pitches
    # Only now is it known of every buffer whether a later draft writes it.
    agreed = [_row_axis(draft, pitches, rows) for draft in drafts] == axes
    return (axes, pitches) if agreed else None


def _split(draft: Draft, buffer: int, stride: int, rows: int) -> Draft:
    """With an axis of their own for the rows, if one runs on through a batch of them."""
    terms = (term for x in _places(draft) if x.buffer == buffer for term in x.address.terms)
    for axis, step in terms:
        batches, rest = divmod(draft.extents[axis], rows)
        if step == stride and batches > 1 and not rest:
            index = [affine.axis(k + (k > axis)) for k in range(len(draft.extents))]
            index[axis] = Affine(0, ((axis, rows), (axis + 1, 1)))
            extents = (*draft.extents[:axis], batches, rows, *draft.extents[axis + 1 :])
            return draft.over(extents, tuple(index))
    return draft


def _with_rows_along(draft: Draft, buffer: int, stride: int, rows: int, size: int) -> Draft | None:
    """The draft for `buffer` laid out anew, with the axis that has `stride` in it outermost."""

    def moved(place: Place) -> Place:
        if place.buffer != buffer:
            return place
        terms = tuple(
            (axis, step if step < stride else size // rows if step == stride else step // rows)
            for axis, step in place.address.terms
        )
        return place._replace(address=place.address._replace(terms=terms))

    draft = _split(draft, buffer, stride, rows)
    for place in (x for x in _places(draft) if x.buffer == buffer):
        steps = sorted((step, draft.extents[axis]) for axis, step in place.address.terms)
        whole = is_row_major([n for _, n in steps[::-1]], [step for step, _ in steps[::-1]])
        if place.step or not whole or draft.count(place) != size or (stride, rows) not in steps:
            return None
    return draft.relocated(moved)


def _layouts(drafts: list[Draft], buffer: int, size: int) -> Iterator[list[Draft]]:
    """The drafts with each axis of `buffer` as its rows, those that have enough of them first."""
    place = next(x for x in drafts[0].stores if x.buffer == buffer)
    axes = [(step, drafts[0].extents[axis]) for axis, step in place.address.terms]
    for stride, rows in sorted(axes, key=lambda x: (-min(x[1], _ENOUGH_ROWS), -x[0])):
        if (stride, rows) == max(axes):
            yield drafts
            continue
        moved = [_with_rows_along(draft, buffer, stride, rows, size) for draft in drafts]
        if None not in moved:
            yield [draft for draft in moved if draft is not None]


def _bytes_outside(drafts: list[Draft], private: set[int], buffers: list[Memory]) -> int:
    counts: dict[int, int] = {}
    for draft in drafts:
        for place in _places(draft):
            if place.buffer is not None and place.buffer not in private:
                counts[place.buffer] = max(counts.get(place.buffer, 0), draft.count(place))
    return sum(count * buffers[k].dtype.itemsize for k, count in counts.items())


def _swept(
    drafts: list[Draft], buffer: int, private: set[int], buffers: list[Memory], limits: Limits
) -> list[Piece] | None:
    if (found := _axes(drafts, buffer, private)) is None:
        return None
    (axes, pitches), outside = found, _bytes_outside(drafts, private, buffers)
    rows = drafts[0].extents[axes[0]]
    row_bytes = sum(pitches[k] * buffers[k].dtype.itemsize for k in private)
    if rows * row_bytes <= max(outside, limits.block_bytes):
        return None
    allowed = max(outside // 2, limits.block_bytes // 4) // row_bytes
    height = min(allowed, max(limits.block_bytes // row_bytes, _ENOUGH_ROWS))
    height = max(height - height % 24 if height > 24 else height, -(-rows // _MOST_TURNS))
    turns, rest = divmod(rows, height)
    for k in private:
        buffers[k] = buffers[k]._replace(span=range(height * pitches[k]))

    def block(draft: Draft, axis: int, first: int, count: int) -> Draft:
        def moved(place: Place) -> Place:
            shift = 0 if place.buffer in private else first * place.stride(axis)
            return place._replace(
                address=place.address._replace(offset=place.address.offset + shift)
            )

        return replace(draft.relocated(moved), extents=_cut(draft.extents, axis, count))

    whole, last = [], []
    for draft, axis in zip(drafts, axes, strict=True):
        one = block(draft, axis, 0, height)
        jumps = {x: height * x.stride(axis) for x in _places(one) if x.buffer not in private}
        whole.append(to_kernel(one, jumps))
        last += [to_kernel(block(draft, axis, rows - rest, rest))] if rest else []
    writes = dict.fromkeys((k for draft in drafts for k in draft.writes), EVERYWHERE)
    reads = dict.fromkeys((k for draft in drafts for k in draft.reads), EVERYWHERE)
    steps: list[Kernel | Sweep] = [Sweep(turns, tuple(whole)), *last]
    return [Opaque(step, reads | writes, writes) for step in steps]


def _users(pieces: list[Piece], buffers: set[int]) -> list[Piece]:
    return [x for x in pieces if not buffers.isdisjoint([*x.reads, *x.writes])]


def _around(
    buffer: int, pieces: list[Piece], buffers: list[Memory], limits: Limits
) -> list[Piece] | None:
    """The pieces, with those that make and use `buffer` in a sweep."""
    first = next(iter(_users(pieces, {buffer})), None)
    size = len(buffers[buffer].span)
    if not isinstance(first, Draft) or buffer not in first.writes or size < 2:
        return None
    start, large, users = pieces.index(first), {buffer}, []
    for piece in pieces[start:]:
        if _users([piece], large):
            users.append(piece)
            made = (k for k in piece.writes if buffers[k].role == "temporary")
            large |= {k for k in made if len(buffers[k].span) >= size}
    stop = pieces.index(users[-1]) + 1
    free, waiting = partition(first, pieces[start + 1 : stop])
    group: list[Piece] = []
    for piece in reversed(waiting):
        if piece in users or any(conflict(piece, later) for later in group):
            group.insert(0, piece)
    drafts = [x for x in (first, *group) if isinstance(x, Draft)]
    written = {k for draft in drafts for k in draft.writes if buffers[k].role == "temporary"}
    private = {k for k in written if all(x in drafts for x in _users(pieces, {k}))}
    if len(drafts) <= len(group) or buffer not in private:
        return None
    tried = (_swept(x, buffer, private, buffers, limits) for x in _layouts(drafts, buffer, size))
    if (steps := next(filter(None, tried), None)) is None:
        return None
    later = [piece for piece in waiting if piece not in group]
    return [*pieces[:start], *free, *steps, *later, *pieces[stop:]]


def sweep(pieces: list[Piece], buffers: list[Memory], limits: Limits) -> list[Piece]:
    writers: dict[int, Piece] = {}
    for piece in pieces:
        for buffer in piece.writes:
            writers.setdefault(buffer, piece)
    for buffer, first in writers.items():
        memory = buffers[buffer]
        size = len(memory.span) * memory.dtype.itemsize
        large = memory.role == "temporary" and size > limits.block_bytes
        # Few get past this, which matters: each of them takes a search of the whole program.
        if (
            large
            and isinstance(first, Draft)
            and size > _bytes_outside([first], {*first.writes}, buffers)
        ):
            pieces = _around(buffer, pieces, buffers, limits) or pieces
    return pieces
