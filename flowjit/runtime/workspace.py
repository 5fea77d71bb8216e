"""Memory planning: places a program's temporaries in one block, the workspace."""

from bisect import insort
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from flowjit.ir import sizes
from flowjit.ir.kernel import Memory
from flowjit.ir.sizes import Sizes
from flowjit.lowering.axes import round_up
from flowjit.runtime import native_library
from flowjit.runtime.native.abi import END_OF_STEP


class Placement(NamedTuple):
    offsets: dict[int, int]  # In bytes, by buffer.
    ends: list[int]  # For each step, where the temporaries that are in use end.

    @property
    def total(self) -> int:
        return sizes.maximum(0, *self.ends)


def first_fit(events: Sizes, lengths: Sizes) -> Sizes:
    """Each block's offset, and then each step's end. `abi` describes the events."""
    blocks: list[tuple[int, int]] = []
    live: list[tuple[int, int]] = []
    ends = []
    for event in events:
        if event == END_OF_STEP:
            ends.append(live[-1][1] if live else 0)
        elif event < END_OF_STEP:
            live.remove(blocks[END_OF_STEP - 1 - event])
        else:
            start = 0
            for begin, end in live:
                if begin >= start + lengths[event]:
                    break
                start = end
            blocks.append((start, start + lengths[event]))
            insort(live, blocks[-1])
    return (*[start for start, _ in blocks], *ends)


@sizes.opaque
def _placed(events: Sizes, lengths: Sizes) -> Sizes:
    library = native_library.loaded
    return (library.first_fit if library and sum(lengths) < 2**63 else first_fit)(events, lengths)


def place_temporaries(buffers: Sequence[Memory], uses: Sequence[Iterable[int]]) -> Placement:
    """`uses` has the buffers of each step. Those with disjoint lifetimes share memory."""
    used = [dict.fromkeys(k for k in step if buffers[k].role == "temporary") for step in uses]
    last_uses = {k: time for time, step in enumerate(used) for k in step}
    blocks: dict[int, int] = {}
    events = []
    for time, step in enumerate(used):
        events += [blocks.setdefault(k, len(blocks)) for k in step if k not in blocks]
        events += [
            END_OF_STEP,
            *(END_OF_STEP - 1 - blocks[k] for k in step if last_uses[k] == time),
        ]
    lengths = tuple(round_up(buffers[k].span.stop * buffers[k].dtype.itemsize, 64) for k in blocks)
    found = list(_placed(tuple(events), lengths)) if blocks else [0] * len(uses)
    return Placement(dict(zip(blocks, found, strict=False)), found[len(blocks) :])
