"""Gives a temporary of its own to each value that is overwritten before the program ends.

After this a chain of in-place ops looks like any other chain, and only its last write is one.
"""

from dataclasses import replace

from flowjit.ir.fusion.group import FusionGroup, MemRef, Step, contains
from flowjit.ir.kernel import Memory


def _moved(ref: MemRef, old: int, new: int, start: int) -> MemRef:
    if ref.buffer != old:
        return ref
    return MemRef(new, ref.address._replace(offset=ref.address.offset - start))


def rename_overwritten(steps: list[Step], buffers: list[Memory]) -> list[Step]:
    """Needs drafts with one store each."""
    steps = list(steps)
    # By buffer: the last writer, if it filled a range, and then all that have read there since.
    histories: dict[int, list[int]] = {}
    for number, step in enumerate(steps):
        for buffer, span in step.reads.items():
            if history := histories.get(buffer):
                inside = contains(steps[history[0]].writes[buffer], span)
                histories[buffer] = [*history, number] if inside else []
        is_dense = isinstance(step, FusionGroup) and all(map(step.is_dense, step.stores))
        for buffer, span in step.writes.items():
            history = histories.get(buffer)
            if is_dense and history and contains(span, steps[history[0]].writes[buffer]):
                _rename(steps, buffers, buffer, *history)
            histories[buffer] = [number] if is_dense else []
    return steps


def _rename(steps: list[Step], buffers: list[Memory], old: int, writer: int, *readers: int) -> None:
    span, new = steps[writer].writes[old], len(buffers)
    buffers.append(Memory("temporary", new, buffers[old].dtype, range(len(span))))
    for number in (writer, *readers):
        group = steps[number]
        assert isinstance(group, FusionGroup)
        moved = group.map_refs(lambda ref: _moved(ref, old, new, span.start))
        refs, values = (moved, group) if number == writer else (group, moved)
        stores = dict(zip(refs.stores, values.stores.values(), strict=True))
        steps[number] = replace(group, stores=stores)
