"""Turns kernels into drafts, and drafts back into kernels."""

from collections.abc import Mapping
from dataclasses import replace

from flowjit.ir import combiners, kernel, scalar
from flowjit.ir.affine import Affine
from flowjit.ir.fusion.draft import EVERYWHERE, Draft, Fold, Opaque, Piece, Place
from flowjit.ir.kernel import Access, Axis, Body, Kernel, RoutineKernel, Stage, Store
from flowjit.ir.passes.merge_axes import merge_kernel_axes
from flowjit.ir.scalar import Expr


def to_piece(given: Kernel | RoutineKernel, op: int) -> Piece:
    if isinstance(given, Kernel):
        body, is_empty = given.body, any(axis.extent == 0 for axis in given.axes)
        if not (body.ordered or body.scans or is_empty):
            return _to_draft(given, op)
    read, written = kernel.buffers_touched(given)
    # It may leave part of what it writes as it was.
    reads, writes = (dict.fromkeys(side, EVERYWHERE) for side in (read | written, written))
    return Opaque(given, reads, writes)


def _to_draft(given: Kernel, op: int) -> Draft:
    body, places = given.body, []
    for k, access in enumerate(given.accesses):
        terms = tuple((a, axis.strides[k]) for a, axis in enumerate(given.axes) if axis.strides[k])
        places.append(Place(access.buffer, Affine(access.offset, terms), access.step))
    inputs: list[tuple[Expr, ...]] = []

    def unnumbered(x: Expr) -> Expr:
        if x.op == "read":
            return scalar.node("read", x.dtype, x.args, places[x.attr])
        if x.op == "scalar":
            return scalar.node("scalar", x.dtype, attr=given.scalars[x.attr])
        if x.op == "state":
            stage = body.stages[x.attr[0]]
            fold = Fold(stage.combiner, stage.contraction, x.attr[1])
            return scalar.node("fold", x.dtype, inputs[x.attr[0]], fold)
        return x

    for stage in body.stages:
        inputs.append(scalar.rewrite(stage.inputs, unnumbered))
    stores = {}
    for store in body.stores:
        value = store.value
        if store.mask is not None:
            value = scalar.select(store.mask, value, kernel.read(store.operand, value.dtype))
        (stores[places[store.operand]],) = scalar.rewrite([value], unnumbered)
    reduced = frozenset(a for a, axis in enumerate(given.axes) if axis.reduced)
    ops = frozenset((op, name) for name in given.ops)
    return Draft(tuple(axis.extent for axis in given.axes), reduced, stores, ops)


def passes_of(draft: Draft) -> list[list[Stage]]:
    """The reductions of each pass over the row. Each is in the earliest that it can be."""
    depths: dict[Expr, int] = {}
    passes: list[dict[Stage, None]] = []
    for x in draft.nodes:
        depths[x] = depth = max((depths[operand] for operand in x.args), default=0)
        if x.op == "fold":
            passes += [{}] * (depth == len(passes))
            passes[depth][_stage(x)] = None
            depths[x] += 1
    return [list(stages) for stages in passes]


def _stage(fold: Expr) -> Stage:
    return Stage(fold.attr.combiner, fold.args, fold.attr.contraction)


def _together(stages: list[Stage]) -> Stage:
    if len(stages) == 1:
        return stages[0]
    combiner = combiners.side_by_side(tuple(stage.combiner for stage in stages))
    return Stage(combiner, tuple(x for stage in stages for x in stage.inputs))


def to_kernel(draft: Draft, jumps: Mapping[Place, int] | None = None) -> Kernel:
    passes = passes_of(draft)
    starts = {}
    for number, stages in enumerate(passes):
        component = 0
        for stage in stages:
            starts[stage] = number, component
            component += len(stage.combiner.identity)
    # A gather's table is an operand apart from any plain read at the same place.
    operands = {(x.attr, bool(x.args)): x.dtype for x in draft.nodes if x.op == "read"}
    scalars = [x for x in draft.nodes if x.op == "scalar"]
    numbers = {key: k for listed in (operands, scalars) for k, key in enumerate(listed)}
    done: dict[Expr, Expr] = {}
    for x in draft.nodes:
        args = tuple(done[operand] for operand in x.args)
        if x.op == "read":
            done[x] = kernel.read(numbers[x.attr, bool(args)], x.dtype, *args)
        elif x.op == "scalar":
            done[x] = kernel.argument(numbers[x], x.dtype)
        elif x.op == "fold":
            number, first = starts[_stage(x)]
            done[x] = kernel.state(number, first + x.attr.component, x.dtype)
        else:
            done[x] = scalar.rebuild(x, args)
    row_wise = any(map(draft.along_row, draft.stores))
    body = Body(
        operands=(
            *(None if place.buffer is None else dtype for (place, _), dtype in operands.items()),
            *(x.dtype for x in draft.stores.values()),
        ),
        scalars=tuple(x.dtype for x in scalars),
        stages=tuple(
            replace(stage, inputs=tuple(done[x] for x in stage.inputs))
            for stage in map(_together, passes)
        ),
        stores=tuple(
            Store(k, done[x], once=row_wise and not draft.along_row(place))
            for k, (place, x) in enumerate(draft.stores.items(), len(operands))
        ),
        row_wise=row_wise,
    )
    places = [*(place for place, _ in operands), *draft.stores]
    axes = tuple(
        Axis(extent, axis in draft.reduced, tuple(place.stride(axis) for place in places))
        for axis, extent in enumerate(draft.extents)
    )
    accesses = tuple(
        Access(x.buffer, x.address.offset, x.step, (jumps or {}).get(x, 0)) for x in places
    )
    ops = tuple(name for _, name in sorted(draft.ops))
    return merge_kernel_axes(Kernel(axes, accesses, tuple(x.attr for x in scalars), body, ops=ops))
