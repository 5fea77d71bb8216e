"""Memory planning: places a program's temporaries in one block, the workspace."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from flowjit.ir import sizes
from flowjit.ir.kernel import Memory
from flowjit.lowering.axes import round_up


class Placement(NamedTuple):
    offsets: dict[int, int]  # In bytes, by buffer.
    ends: list[int]  # For each step, where the temporaries that are in use end.

    @property
    def total(self) -> int:
        return sizes.maximum(0, *self.ends)


@sizes.opaque
def _first_fit(
    births: tuple[tuple[int, ...], ...], deaths: tuple[int, ...], lengths: tuple[int, ...]
) -> tuple[int, ...]:
    """Each block's offset, and then each step's end. `births` has the blocks that a step adds."""
    offsets, ends = [], []
    live: list[tuple[int, int, int]] = []
    for time, born in enumerate(births):
        live = [block for block in live if block[2] >= time]
        for k in born:
            start, length = 0, lengths[k]
            for begin, end, _ in live:
                if begin >= start + length:
                    break
                start = end
            offsets.append(start)
            live.append((start, start + length, deaths[k]))
            live.sort()
        ends.append(live[-1][1] if live else 0)
    return (*offsets, *ends)


def place_temporaries(buffers: Sequence[Memory], uses: Sequence[Iterable[int]]) -> Placement:
    """`uses` has the buffers of each step. Those with disjoint lifetimes share memory."""
    deaths: dict[int, int] = {}
    births = []
    for time, used in enumerate(uses):
        earlier = len(deaths)
        deaths.update((k, time) for k in used if buffers[k].role == "temporary")
        births.append(tuple(range(earlier, len(deaths))))
    lengths = tuple(round_up(buffers[k].span.stop * buffers[k].dtype.itemsize, 64) for k in deaths)
    found = list(_first_fit(tuple(births), tuple(deaths.values()), lengths))
    return Placement(dict(zip(deaths, found, strict=False)), found[len(deaths) :])
