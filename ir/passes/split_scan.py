"""Splits one long scan into chunks that run side by side, each starting from the ones before it.

Needs a scanning kernel with merged axes. A target applies it for parallelism, and to keep long
sums accurate.
"""

from collections.abc import Callable
from dataclasses import replace
from math import prod

from flowjit.ir import affine, scalar
from flowjit.ir.dtypes import DType
from flowjit.ir.kernel import Access, Axis, Body, Kernel, Reduction, Store, read, state
from flowjit.ir.passes.split_reduction import derived_kernel, renumbered


def _parts(body: Body) -> tuple[Body, Body, Body]:
    """The bodies that total each chunk, scan the totals, and scan a chunk from its total.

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

    def kept_at(at: int) -> tuple[Store, ...]:
        return tuple(Store(at + k, part) for k, part in enumerate(so_far))

    stores = tuple(
        replace(store, value=scalar.rewrite([store.value], lambda x: carried.get(x, x))[0])
        for store in body.stores
    )
    return (
        replace(
            wide,
            reductions=(replace(reduction, scan=False),),
            stores=kept_at(first),
            row_wise=False,
        ),
        replace(
            wide,
            reductions=(Reduction(reduction.combiner, totals, scan=True),),
            stores=kept_at(second),
        ),
        replace(wide, stores=stores),
    )


def scan_bodies(body: Body) -> list[Body]:
    """The bodies of the kernels that `split_scan` adds."""
    return [renumbered(part)[0] for part in _parts(body)]


def split_scan(
    kernel: Kernel, chunk: int, temporary: Callable[[DType, int], int]
) -> tuple[list[Kernel], list[Kernel]]:
    """The kernels that find the running totals, and those that then scan one chunk a row."""
    totalling, scanning_totals, carrying = _parts(kernel.body)
    *outer, axis = kernel.axes
    dtypes = [part.dtype for part in kernel.body.reductions[0].combiner.identity]
    before_last = (axis.extent - 1) // chunk
    extents = [*(x.extent for x in outer), before_last]
    strides = affine.dense_strides(extents, [len(outer), *range(len(outer))])
    buffers = [temporary(dtype, prod(extents)) for dtype in dtypes * 2]
    accesses = [*kernel.accesses, *map(Access, buffers)]

    def with_totals(axis: Axis, stride: int) -> Axis:
        return axis._replace(strides=axis.strides + (stride,) * len(buffers))

    rows = list(map(with_totals, outer, strides))
    jump = with_totals(
        Axis(before_last, False, tuple(s * chunk for s in axis.strides)), strides[-1]
    )

    def chunks(body: Body, first: int, count: int, length: int) -> Kernel:
        """A chunk starts from the running total of the one before."""
        steps = [first] * len(kernel.accesses) + [max(first - 1, 0)] * len(buffers)
        starts = zip(accesses, steps, jump.strides, strict=True)
        moved = [access._replace(offset=access.offset + n * s) for access, n, s in starts]
        axes = [*rows, jump._replace(extent=count), with_totals(axis._replace(extent=length), 0)]
        return derived_kernel(kernel, body, axes, moved)

    whole, rest = divmod(axis.extent, chunk)
    over_totals = derived_kernel(
        kernel, scanning_totals, [*rows, jump._replace(reduced=True)], accesses
    )
    scans = [replace(kernel, axes=(*outer, axis._replace(extent=chunk)))]
    scans += [chunks(carrying, 1, whole - 1, chunk)] if whole > 1 else []
    scans += [chunks(carrying, whole, 1, rest)] if rest else []
    return [chunks(totalling, 0, before_last, chunk), over_totals], scans
