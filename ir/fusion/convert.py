"""Converts kernels to fusion groups and back, so that the kernel printer and verifier apply."""

from collections.abc import Mapping
from dataclasses import replace

from flowjit.ir import combiners, kernel, scalar
from flowjit.ir.fusion.group import FusionGroup, MemRef, ReductionResult, Step, Unfusible
from flowjit.ir.kernel import Access, Axis, Body, Kernel, Memory, Program, Reduction, Store
from flowjit.ir.passes.merge_axes import merge_kernel_axes
from flowjit.ir.scalar import Expr


def to_steps(program: Program) -> list[Step]:
    return [_to_step(given, number) for number, given in enumerate(program.kernels)]


def to_program(steps: list[Step], buffers: list[Memory]) -> Program:
    kernels = (to_kernel(x) if isinstance(x, FusionGroup) else x.original for x in steps)
    return Program(tuple(buffers), tuple(kernels))


def _to_step(given: Kernel | kernel.RoutineKernel, number: int) -> Step:
    if not isinstance(given, Kernel) or given.status or not given.points:
        return Unfusible(given, *kernel.buffers_touched(given))
    if given.body.ordered or given.body.scans or given.body.is_attention:
        return Unfusible(given, *kernel.buffers_touched(given))
    body = given.body
    refs = [
        MemRef(x.buffer, given.address(k), x.index_stride) for k, x in enumerate(given.accesses)
    ]
    inputs: list[tuple[Expr, ...]] = []

    def unnumbered(x: Expr) -> Expr:
        if x.op == "read":
            return scalar.node("read", x.dtype, x.args, refs[x.attr])
        if x.op == "scalar":
            return scalar.node("scalar", x.dtype, attr=given.scalars[x.attr])
        if x.op == "state":
            reduction = body.reductions[x.attr[0]]
            result = ReductionResult(reduction.combiner, reduction.contraction, x.attr[1])
            return scalar.node("reduction", x.dtype, inputs[x.attr[0]], result)
        return x

    for reduction in body.reductions:
        inputs.append(scalar.rewrite(reduction.inputs, unnumbered))
    stores = {}
    for store in body.stores:
        value = store.value
        if store.mask is not None:
            value = scalar.select(store.mask, value, kernel.read(store.operand, value.dtype))
        (stores[refs[store.operand]],) = scalar.rewrite([value], unnumbered)
    reduced = frozenset(a for a, axis in enumerate(given.axes) if axis.reduced)
    ops = frozenset((number, name) for name in given.ops)
    return FusionGroup(tuple(axis.extent for axis in given.axes), reduced, stores, ops)


def reductions_by_pass(group: FusionGroup) -> list[list[Reduction]]:
    """Puts each reduction in the earliest pass over the row at which its inputs are known."""
    depths: dict[Expr, int] = {}
    passes: list[dict[Reduction, None]] = []
    for x in group.nodes:
        depths[x] = depth = max((depths[operand] for operand in x.args), default=0)
        if x.op == "reduction":
            passes += [{}] * (depth == len(passes))
            passes[depth][_reduction(x)] = None
            depths[x] += 1
    return [list(reductions) for reductions in passes]


def _reduction(result: Expr) -> Reduction:
    return Reduction(result.attr.combiner, result.args, result.attr.contraction)


def _tupled(reductions: list[Reduction]) -> Reduction:
    if len(reductions) == 1:
        return reductions[0]
    combiner = combiners.tupled(tuple(x.combiner for x in reductions))
    return Reduction(combiner, tuple(x for reduction in reductions for x in reduction.inputs))


def to_kernel(group: FusionGroup, tile_strides: Mapping[MemRef, int] | None = None) -> Kernel:
    return merge_kernel_axes(to_unmerged_kernel(group, tile_strides))


def to_unmerged_kernel(
    group: FusionGroup, tile_strides: Mapping[MemRef, int] | None = None
) -> Kernel:
    passes = reductions_by_pass(group)
    starts = {}
    for number, reductions in enumerate(passes):
        component = 0
        for reduction in reductions:
            starts[reduction] = number, component
            component += len(reduction.combiner.identity)
    # A gather's table gets its own operand, even if a plain read has the same MemRef.
    operands = {(x.attr, bool(x.args)): x.dtype for x in group.nodes if x.op == "read"}
    scalars = [x for x in group.nodes if x.op == "scalar"]
    numbers = {key: k for listed in (operands, scalars) for k, key in enumerate(listed)}
    done: dict[Expr, Expr] = {}
    for x in group.nodes:
        args = tuple(done[operand] for operand in x.args)
        if x.op == "read":
            done[x] = kernel.read(numbers[x.attr, bool(args)], x.dtype, *args)
        elif x.op == "scalar":
            done[x] = kernel.argument(numbers[x], x.dtype)
        elif x.op == "reduction":
            number, first = starts[_reduction(x)]
            done[x] = kernel.state(number, first + x.attr.component, x.dtype)
        else:
            done[x] = scalar.rebuild(x, args)
    row_wise = any(map(group.along_row, group.stores))
    body = Body(
        operands=(
            *(None if ref.buffer is None else dtype for (ref, _), dtype in operands.items()),
            *(x.dtype for x in group.stores.values()),
        ),
        scalars=tuple(x.dtype for x in scalars),
        reductions=tuple(
            replace(reduction, inputs=tuple(done[x] for x in reduction.inputs))
            for reduction in map(_tupled, passes)
        ),
        stores=tuple(
            Store(k, done[x], per_row=row_wise and not group.along_row(ref))
            for k, (ref, x) in enumerate(group.stores.items(), len(operands))
        ),
        row_wise=row_wise,
    )
    refs = [*(ref for ref, _ in operands), *group.stores]
    axes = tuple(
        Axis(extent, axis in group.reduced, tuple(ref.stride(axis) for ref in refs))
        for axis, extent in enumerate(group.extents)
    )
    accesses = tuple(
        Access(x.buffer, x.address.offset, x.index_stride, (tile_strides or {}).get(x, 0))
        for x in refs
    )
    ops = tuple(name for _, name in sorted(group.ops))
    return Kernel(axes, accesses, tuple(x.attr for x in scalars), body, ops=ops)
