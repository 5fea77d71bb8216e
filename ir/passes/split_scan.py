"""Splits one long scan into chunks that run in parallel (the reduce-then-scan algorithm).

Needs a scan kernel with merged axes. Guarantees that no scan of the original's operands is longer
than a chunk. A target applies it for parallelism, and to keep long sums accurate.
"""

from dataclasses import replace

from flowjit.ir import scalar
from flowjit.ir.kernel import Body, Kernel, Store, read, state
from flowjit.ir.passes.split_reduction import Chunks, NewTemporary


def scan_bodies(body: Body) -> tuple[Body, Body, Body]:
    """The bodies that total each chunk, scan the totals, and scan a chunk from a running total.

    Their operands are those of `body`, then the totals, then the running totals.
    """
    (reduction,) = body.reductions
    dtypes = tuple(part.dtype for part in reduction.combiner.identity)
    wide = replace(body, operands=body.operands + dtypes * 2)
    first, second = len(body.operands), len(body.operands) + len(dtypes)
    so_far = tuple(state(0, k, dtype) for k, dtype in enumerate(dtypes))
    totals, running = (
        tuple(map(read, range(at, at + len(dtypes)), dtypes)) for at in (first, second)
    )
    carried = dict(zip(so_far, reduction.combiner.combine(running, so_far), strict=True))

    def stored_at(at: int) -> tuple[Store, ...]:
        return tuple(Store(at + k, part) for k, part in enumerate(so_far))

    stores = tuple(
        replace(store, value=scalar.rewrite([store.value], lambda x: carried.get(x, x))[0])
        for store in body.stores
    )
    total_chunk, scan_totals = replace(reduction, scan=False), replace(reduction, inputs=totals)
    return (
        replace(wide, reductions=(total_chunk,), stores=stored_at(first), row_wise=False),
        replace(wide, reductions=(scan_totals,), stores=stored_at(second)),
        replace(wide, stores=stores),
    )


def split_scan(
    kernel: Kernel, chunk: int, temporary: NewTemporary
) -> tuple[list[Kernel], list[Kernel]]:
    """Returns the kernels that compute the running totals, and those that then scan the chunks."""
    total_chunk, scan_totals, scan_chunk = scan_bodies(kernel.body)
    *outer, axis = kernel.axes
    whole, rest = divmod(axis.extent, chunk)
    before_last = (axis.extent - 1) // chunk
    chunks = Chunks(kernel, len(outer), chunk, before_last, 2, temporary)
    # Each chunk but the first starts from the running total of the one before.
    scans = [replace(kernel, axes=(*outer, axis._replace(extent=chunk)))]
    scans += [chunks.within(scan_chunk, 1, whole - 1, chunk, lag=1)] if whole > 1 else []
    scans += [chunks.within(scan_chunk, whole, 1, rest, lag=1)] if rest else []
    return [chunks.within(total_chunk, 0, before_last, chunk), chunks.across(scan_totals)], scans
