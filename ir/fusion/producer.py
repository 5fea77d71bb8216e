"""Computes temporaries where they are read, instead of storing them.

Needs drafts with one store each. A temporary is inlined into all of its readers or into none.
"""

from collections import defaultdict
from dataclasses import replace

from flowjit.ir import scalar
from flowjit.ir.cost import cost
from flowjit.ir.fusion.align import producer_index
from flowjit.ir.fusion.group import FusionGroup, Step, writes_input_of
from flowjit.ir.fusion.limits import Limits, is_feasible, needs_too_much_memory, stored_temporaries
from flowjit.ir.kernel import Memory

# In units of `cost`: the work that storing an element and loading it again is worth, and
# the most that is repeated to avoid a temporary that dwarfs what it is made from.
_ROUND_TRIP, _MOST_REPEATED = 32, 256


def _inlined(producer: FusionGroup, consumer: FusionGroup) -> FusionGroup | None:
    ((stored, _),) = producer.stores.items()
    while load := next(([x] for x in consumer.loads if x.attr.buffer == stored.buffer), None):
        source = None if load[0].args else producer_index(producer, stored, consumer, load[0].attr)
        if source is None:
            return None
        (value,) = producer.reindexed(source.extents, source.producer).stores.values()
        ref = load[0].attr._replace(address=load[0].attr.address.at(source.consumer))
        known = {scalar.node("read", value.dtype, (), ref): value}
        consumer = consumer.reindexed(source.extents, source.consumer).rewritten(
            lambda x: known.get(x, x)
        )
    return replace(consumer, ops=consumer.ops | producer.ops)


def _is_profitable(producer: FusionGroup, readers: list[FusionGroup], may_repeat: bool) -> bool:
    ((stored, value),) = producer.stores.items()
    visits = [x.points for x in readers for load in x.loads if load.attr.buffer == stored.buffer]
    repeats = sum(visits) / producer.points - 1
    work = cost(producer.nodes)
    if repeats <= 0 or (not producer.loads and work <= 4):
        return True
    if not may_repeat or producer.gathers or max(visits) > producer.points:
        return False
    loaded = sum(producer.count(x.attr) * x.dtype.itemsize for x in producer.loads)
    share = loaded / (producer.points * value.dtype.itemsize)
    # Stored, it is written, which moves it twice, and read by each. Inlined, its sources are.
    saves_traffic = repeats * share <= repeats + 3
    return saves_traffic and repeats * work <= (_MOST_REPEATED if share < 0.25 else _ROUND_TRIP)


class _Inliner:
    def __init__(self, steps: list[Step], buffers: list[Memory], limits: Limits) -> None:
        self.steps, self.buffers, self.limits = dict(enumerate(steps)), buffers, limits
        self.stored = stored_temporaries(steps, buffers)
        self.readers: dict[int, set[int]] = defaultdict(set)
        self.writers: dict[int, list[int]] = defaultdict(list)
        for number, step in self.steps.items():
            for buffer in step.reads:
                self.readers[buffer].add(number)
            for buffer in step.writes:
                self.writers[buffer].append(number)

    def _inputs_are_unchanged(self, number: int, until: int) -> bool:
        producer = self.steps[number]
        return not any(
            number < other < until
            and other in self.steps
            and writes_input_of(self.steps[other], producer)
            for buffer in producer.reads
            for other in self.writers[buffer]
        )

    def attempt(self, number: int, may_repeat: bool) -> None:
        producer = self.steps[number]
        if not isinstance(producer, FusionGroup) or producer.reductions:
            return
        ((buffer, _),) = producer.writes.items()
        numbers = sorted(self.readers[buffer] & self.steps.keys())
        private = self.buffers[buffer].role == "temporary" and self.writers[buffer] == [number]
        if not private or not numbers or numbers[0] <= number:
            return
        readers = [x for x in map(self.steps.get, numbers) if isinstance(x, FusionGroup)]
        # Tiles read each element of their operands many times.
        if len(readers) < len(numbers) or any(
            f.attr.contraction for x in readers for f in x.reductions
        ):
            return
        if not _is_profitable(producer, readers, may_repeat) or not self._inputs_are_unchanged(
            number, numbers[-1]
        ):
            return
        changed = [_inlined(producer, consumer) for consumer in readers]
        feasible = [x for x in changed if x is not None and is_feasible(x, self.limits)]
        if any(needs_too_much_memory(x, self.stored) for x in feasible):
            return
        if len(feasible) == len(numbers):
            del self.steps[number]
            self.steps.update(zip(numbers, feasible, strict=True))
            for source in producer.reads:
                self.readers[source].update(numbers)


def fuse_producers(steps: list[Step], buffers: list[Memory], limits: Limits) -> list[Step]:
    inliner = _Inliner(steps, buffers, limits)
    # Going backward, readers that meet again further on have become one by their source's turn.
    for number in reversed(list(inliner.steps)):
        inliner.attempt(number, may_repeat=False)
    # Going forward, the whole cost of a value is known before it is repeated.
    for number in list(inliner.steps):
        inliner.attempt(number, may_repeat=True)
    return list(inliner.steps.values())
