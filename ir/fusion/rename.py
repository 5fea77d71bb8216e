"""Buffer renaming: moves each value that is later overwritten into a temporary of its own.

Needs groups that store once to each buffer. Guarantees that in a chain of in-place ops that each
overwrite the whole value, only the last writes in place, so the chain fuses like any other.
"""

from dataclasses import replace

from flowjit.ir.fusion.group import FusionGroup, MemRef, Step, contains
from flowjit.ir.fusion.limits import Limits
from flowjit.ir.kernel import Memory
from flowjit.ir.sizes import Span


def rename_overwritten(steps: list[Step], buffers: list[Memory], limits: Limits) -> list[Step]:
    steps = list(steps)
    # For each buffer: the last step to write it, if that left no gaps, and the readers since.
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
    buffers.append(Memory("temporary", new, buffers[old].dtype, Span(0, span.size)))

    def renamed(ref: MemRef) -> MemRef:
        return ref._replace(buffer=new).shifted(-span.start) if ref.buffer == old else ref

    for number in (writer, *readers):
        group = steps[number]
        assert isinstance(group, FusionGroup)
        moved = group.map_refs(renamed)
        # The writer changes only where it stores, and a reader only where it loads.
        refs, values = (moved, group) if number == writer else (group, moved)
        stores = dict(zip(refs.stores, values.stores.values(), strict=True))
        steps[number] = replace(group, stores=stores)
