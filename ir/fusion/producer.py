"""Producer fusion: inlines the computation of a temporary into the groups that read it.

Only a group with one store is inlined. Guarantees that groups stay within `limits`, and that a
temporary is inlined into all of its consumers or into none.
"""

from collections import defaultdict
from dataclasses import replace

from flowjit.ir.cost import cost
from flowjit.ir.fusion.align import producer_index
from flowjit.ir.fusion.group import FusionGroup, Step, feeds
from flowjit.ir.fusion.limits import Limits, is_feasible, needs_too_much_memory, stored_temporaries
from flowjit.ir.kernel import Memory

# In units of `cost`: the price of storing an element and loading it again, and the most work that
# is recomputed to avoid a temporary much larger than its inputs.
_ROUND_TRIP, _MAX_RECOMPUTED = 32, 256


def _inlined(producer: FusionGroup, consumer: FusionGroup) -> FusionGroup | None:
    (stored,) = producer.stores
    while loads := [x for x in consumer.loads if x.attr.buffer == stored.buffer]:
        gathered, ref = loads[0].args, loads[0].attr
        source = None if gathered else producer_index(producer, stored, consumer, ref)
        if source is None:
            return None
        (value,) = producer.reindexed(source.extents, source.producer).stores.values()
        consumer = consumer.with_value(ref, value, source.extents, source.consumer)
    return replace(consumer, ops=consumer.ops | producer.ops)


def _is_profitable(producer: FusionGroup, readers: list[FusionGroup], may_recompute: bool) -> bool:
    ((stored, value),) = producer.stores.items()
    visits = [x.points for x in readers for load in x.loads if load.attr.buffer == stored.buffer]
    points = producer.points
    repeats = sum(visits) - points  # How many more elements are computed if it is inlined.
    work = cost(producer.nodes)
    if repeats <= 0 or (not producer.loads and work <= 4):
        return True
    if not may_recompute or producer.gathers or max(visits) > points:
        return False
    loaded = sum(producer.count(x.attr) * x.dtype.itemsize for x in producer.loads)
    own = points * value.dtype.itemsize
    # Storing moves the value twice (the write allocates), and once more for each consumer.
    # Inlining moves the producer's inputs once for each consumer.
    saves_traffic = repeats * loaded <= (repeats + 3 * points) * own
    budget = _MAX_RECOMPUTED if 4 * loaded < own else _ROUND_TRIP
    return saves_traffic and repeats * work <= budget * points


class _ProducerFusion:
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

    def attempt(self, number: int, may_recompute: bool) -> None:
        producer = self.steps[number]
        if not isinstance(producer, FusionGroup) or producer.reductions or len(producer.stores) > 1:
            return
        (buffer,) = producer.writes
        numbers = sorted(self.readers[buffer] & self.steps.keys())
        private = self.buffers[buffer].role == "temporary" and self.writers[buffer] == [number]
        if not private or not numbers or numbers[0] <= number:
            return
        readers = [x for x in map(self.steps.get, numbers) if isinstance(x, FusionGroup)]
        # A GEMM reads each element of its operands many times.
        feeds_gemm = any(reader.sums_products for reader in readers)
        if len(readers) < len(numbers) or feeds_gemm:
            return
        if not _is_profitable(producer, readers, may_recompute):
            return
        # Nothing may overwrite the producer's inputs before its last reader runs.
        between = (k for x in producer.reads for k in self.writers[x] if number < k < numbers[-1])
        if any(k in self.steps and feeds(self.steps[k], producer) for k in between):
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
    fusion = _ProducerFusion(steps, buffers, limits)
    # Backward first, so that consumers have been merged by the time their producer is tried.
    for number in reversed(list(fusion.steps)):
        fusion.attempt(number, may_recompute=False)
    # Then forward, so that a value's whole cost is known before deciding to recompute it.
    for number in list(fusion.steps):
        fusion.attempt(number, may_recompute=True)
    return list(fusion.steps.values())
