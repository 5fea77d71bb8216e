"""Memory planning: places a program's temporaries in one block, the workspace."""

from collections.abc import Sequence

from flowjit.ir.kernel import Memory
from flowjit.lowering.schedule import Launch


def place_temporaries(
    buffers: Sequence[Memory], launches: Sequence[Launch]
) -> tuple[dict[int, int], int]:
    """Each temporary's offset, and the total size. Those with disjoint lifetimes share memory."""
    last_use = {k: time for time, launch in enumerate(launches) for k in launch.buffers}
    offsets: dict[int, int] = {}
    live: list[tuple[int, int, int]] = []
    total = 0
    for time, launch in enumerate(launches):
        live = [block for block in live if last_use[block[2]] >= time]
        for k in launch.buffers:
            if buffers[k].role != "temporary" or k in offsets:
                continue
            size, start = -(-buffers[k].span.stop * buffers[k].dtype.itemsize // 64) * 64, 0
            for begin, end, _ in sorted(live):
                if begin < start + size:
                    start = max(start, end)
            offsets[k], total = start, max(total, start + size)
            live.append((start, start + size, k))
    return offsets, total
