"""Attention fusion: a contraction, passes over its rows and a second contraction become one kernel.

Needs sibling fusion and DCE to have run. Guarantees that the scores and the weights, which nothing
else may read, are no longer stored. The kernel is unfusible.
"""

from collections import Counter
from dataclasses import replace

from flowjit.ir import affine, scalar
from flowjit.ir.attention import MIN_ROWS
from flowjit.ir.dtypes import F32, F64
from flowjit.ir.fusion.align import producer_index
from flowjit.ir.fusion.convert import to_unmerged_kernel
from flowjit.ir.fusion.group import FusionGroup, MemRef, Step, Unfusible, feeds
from flowjit.ir.fusion.limits import Limits
from flowjit.ir.kernel import Kernel, Memory, operands_read
from flowjit.ir.passes.merge_axes import merge_kernel_axes
from flowjit.ir.scalar import Expr

# The features are not cut into blocks, so a longer one would leave the cache.
_MAX_FEATURES = 256


def _inlined(producer: FusionGroup, consumer: FusionGroup) -> FusionGroup | None:
    """The consumer's reduced axis stays the only one. A contraction's becomes the last axis."""
    ((stored, value),), (summed,), (column,) = (
        producer.stores.items(), producer.reduced, consumer.reduced,
    )  # fmt: skip
    load, *others = (x for x in consumer.loads if x.attr.buffer == stored.buffer)
    source = None if others else producer_index(producer, stored, consumer, load.attr)
    if source is None or source.consumer[column] != affine.axis(column):
        return None
    extents, index = source.extents, list(source.producer)
    if producer.sums_products:
        extents, index[summed] = (*extents, producer.extents[summed]), affine.axis(len(extents))
    else:
        along = [k for k, x in enumerate(index) if column in dict(x.terms)]
        is_whole = producer.extents[summed] == extents[column]
        if along != [summed] or index[summed] != affine.axis(column) or not is_whole:
            return None
    (value,) = producer.reindexed(extents, tuple(index)).stores.values()
    merged = consumer.with_value(load.attr, value, extents, source.consumer)
    return replace(merged, ops=consumer.ops | producer.ops)


def _to_kernel(group: FusionGroup) -> Kernel | None:
    given = to_unmerged_kernel(replace(group, reduced=frozenset()))
    (scores, *statistics, result), (column,) = given.body.reductions, group.reduced
    *axes, depth = range(len(given.axes))

    def along(*roots: Expr) -> set[int]:
        operands = operands_read(*roots)
        return {k for k, x in enumerate(given.axes) if any(x.strides[y] for y in operands)}

    if not (scores.contraction and result.contraction) or any(x.contraction for x in statistics):
        return None
    (queries, keys), (weights, values) = scores.inputs, result.inputs
    passes = along(weights, *(x for y in statistics for x in y.inputs))
    rows = along(queries) - along(keys, values) - {depth}
    features = along(values) - along(queries, keys) - passes - {column}
    if column in along(queries) or not rows or len(features) != 1:
        return None
    row, (feature,) = max(sorted(rows), key=group.extents.__getitem__), features
    is_short = max(group.extents[depth], group.extents[feature]) <= _MAX_FEATURES
    is_float = queries.dtype is weights.dtype and weights.dtype in (F32, F64)
    if group.extents[row] < MIN_ROWS or not is_short or not is_float:
        return None
    order = [*(k for k in axes if k not in (row, column, feature)), row, column, depth, feature]
    later = (replace(x, over="column") for x in (*statistics, result))
    body = replace(given.body, reductions=(replace(scores, over="feature"), *later))
    return merge_kernel_axes(replace(given, axes=tuple(given.axes[k] for k in order), body=body))


def _reads(root: Expr) -> list[MemRef]:
    return [x.attr for x in scalar.walk([root]) if x.op == "read"]


def fuse_attention(steps: list[Step], buffers: list[Memory], limits: Limits) -> list[Step]:
    users = Counter(k for step in steps for k in (*step.reads, *step.writes))
    # The groups whose one store is a temporary that one other step reads, by that buffer.
    producers: dict[int | None, FusionGroup] = {}
    steps = list(steps)

    def sources(refs: list[MemRef], contracts: bool) -> list[FusionGroup]:
        found = (producers[x.buffer] for x in refs if x.buffer in producers)
        return [x for x in found if x.sums_products == contracts]

    def fuse(first: FusionGroup, second: FusionGroup, last: FusionGroup) -> bool:
        (product,) = last.reductions
        own = [x for x in scalar.walk(last.stores.values()) if x.op == "read"]
        elsewhere = [*_reads(product.args[1]), *(x.attr for x in own if x is not product.args[0])]
        if any(x.buffer in second.writes for x in elsewhere):
            return False
        if not all(product in scalar.walk([x]) for x in last.stores.values()):
            return False
        # Nothing may overwrite their inputs before the fused kernel ends, not even that itself.
        for moved in (first, second):
            if any(feeds(x, moved) for x in steps[steps.index(moved) + 1 : steps.index(last) + 1]):
                return False
        merged = _inlined(second, last)
        if not (kernel := merged and (merged := _inlined(first, merged)) and _to_kernel(merged)):
            return False
        assert merged is not None
        steps[steps.index(last)] = Unfusible(kernel, {*merged.reads}, {*merged.writes})
        steps.remove(first)
        steps.remove(second)
        return True

    for step in list(steps):
        if not isinstance(step, FusionGroup) or len(step.reduced) != 1 or step.gathers:
            continue
        weights = step.reductions[0].args[0] if step.sums_products else None
        if weights is not None and any(
            fuse(first, second, step)
            for second in sources(_reads(weights), False)
            for first in sources([x.attr for x in second.loads], True)
        ):
            continue
        ref, *others = step.stores
        is_private = buffers[ref.buffer or 0].role == "temporary" and users[ref.buffer or 0] == 2
        if is_private and not others and (step.sums_products or step.along_row(ref)):
            producers[ref.buffer] = step
    return steps
