"""The schedule for attention kernels."""

from collections.abc import Iterator

from flowjit.ir.kernel import Body, Kernel
from flowjit.ir.passes.split_attention import split_attention
from flowjit.lowering.schedule import Launch, Schedule, ScheduleContext


def variants(body: Body) -> list[tuple[Body, Schedule]]:
    return []


def schedule(kernel: Kernel, context: ScheduleContext) -> Iterator[Launch | Kernel]:
    yield from split_attention(kernel, context.temporary)
