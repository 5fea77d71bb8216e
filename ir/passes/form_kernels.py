"""Partitions one op's graph into kernels, by inlining each producer at its consumer's index.

It looks only at the graph's structure, never at costs, so an op needs a fixed set of kernels.
Needs a verified graph. Guarantees that each kernel comes after those whose results it reads, that
checks come before every write, and that no kernel's body depends on a size.
"""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from flowjit.ir import affine, combiners, kernel, scalar
from flowjit.ir import graph as g
from flowjit.ir.affine import ZERO, Index
from flowjit.ir.build import kept_dims
from flowjit.ir.graph import Graph, Value
from flowjit.ir.kernel import Body, Reduction, ScalarInput, Store
from flowjit.ir.scalar import Expr, Number

# A pseudo-axis that stands for the computed index of a gather or a scatter in an affine map.
INDIRECT_AXIS = -1


class Use(NamedTuple):
    """A value in memory (or an iota), and where a kernel reads or writes it."""

    value: Value
    index: Index  # type: ignore[assignment]


@dataclass(frozen=True)
class TensorKernel:
    """A kernel before bufferization: its operands are graph values. It stores or checks `root`."""

    root: Value
    extents: tuple[int, ...]
    reduction_axes: tuple[int, ...]
    uses: tuple[Use, ...]
    scalars: tuple[ScalarInput | Number, ...]
    body: Body
    status: int = 0

    def reads(self) -> list[Use]:
        """`form_kernels` gives a kernel at most one store, whose destination is the last use."""
        read = self.uses[:-1] if self.body.stores else self.uses
        return [use for use in read if not isinstance(use.value, g.Iota)]


# A routine call is a step of its own, represented by any one of its results.
Step = TensorKernel | g.Result

_INLINED = (g.Map, g.Reindex, g.Iota, g.Scalar, g.Size, g.Gather, g.Reduce, g.Contract)


def form_kernels(graph: Graph) -> list[Step]:
    values = graph.values
    stored = {*graph.outputs, *(new for _, new in graph.writes)}
    checks = [KernelBuilder(x.sources[0], stored).check(k + 1) for k, x in enumerate(graph.checks)]
    steps: dict[Value, Step] = {}
    calls: dict[g.Call, g.Result] = {}
    # Consumers are visited first, so `stored` already says whether a value must be in memory.
    for value in reversed(values):
        if value not in stored or (isinstance(value, g.Input) and value not in graph.outputs):
            continue
        if isinstance(value, g.Empty):
            continue
        if isinstance(value, g.Result):
            stored.update(value.sources)
            calls[value.call] = value
        else:
            steps[value] = _form_kernel(value, stored)
    steps.update({value: value for value in calls.values()})
    before_checks = g.topological(use.value for check in checks for use in check.reads())
    early = [steps.pop(value) for value in before_checks if value in steps]
    return [*early, *checks, *(steps[value] for value in values if value in steps)]


def _form_kernel(root: Value, stored: set[Value]) -> TensorKernel:
    """The kernel that writes `root`. Adds the values that it needs in memory to `stored`."""
    if isinstance(root, g.Update | g.Scatter):
        stored.add(root.sources[0])
    value, index = root, affine.identity(len(root.shape))
    match root:
        case g.Scatter(sources=(_, indices, values)):
            b = KernelBuilder(indices, stored)
            indirect, new = b.elements(indices, values)
            where = _with_indirect_axis(b.here, root.dim, root)
            return b.store(root, where, new, None, indirect, root.mode)
        case g.Scan():
            b = KernelBuilder(root, stored, reduction_axes=(root.dim,), row_wise=True)
            scan = Reduction(root.combiner, b.elements(*root.sources), scan=True)
            return b.store(root, index, b.add_reduction(scan, root.finish))
        case g.Compact():
            b = KernelBuilder(root.sources[0], stored)
            new, mask, capacity = b.elements(*root.sources)
            return b.store(root, (ZERO,), new, mask, mode="append", capacity=capacity)
        case g.Update(sources=(_, values, condition)):
            b = KernelBuilder(values, stored)
            return b.store(root, root.index, *b.elements(values, condition))
        case g.Update():
            value, index = root.sources[1], root.index
        case g.Materialize():
            value = root.sources[0]
    if (inverse := _inverse_permutation(value)) is not None:
        value, index = value.sources[0], affine.compose(index, inverse)
    b = KernelBuilder(value, stored, may_reduce=True)
    # `root` is in `stored`, so `at` would read it instead of computing it.
    own = root is value and isinstance(root, _INLINED)
    return b.store(root, index, (b.inline if own else b.at)(value, b.here))


def _inverse_permutation(value: Value) -> Index | None:
    """The inverse index map, if `value` only permutes its source and adds unit dimensions."""
    if not isinstance(value, g.Reindex):
        return None
    inverse = [ZERO] * len(value.shape)
    for source_dim, extent in enumerate(value.sources[0].shape):
        dim = value.index[source_dim].plain_axis()
        if dim is None or inverse[dim] != ZERO or value.shape[dim] != extent:
            return None
        inverse[dim] = affine.axis(source_dim)
    repeats = any(p == ZERO and extent != 1 for p, extent in zip(inverse, value.shape, strict=True))
    return None if repeats else tuple(inverse)


@dataclass
class KernelBuilder:
    """Builds the kernel that computes `value`. It reads the values in `stored` from memory."""

    value: Value
    stored: set[Value]
    may_reduce: bool = False
    uses: dict[Use, int] = field(default_factory=dict)
    scalars: dict[object, tuple[Expr, ScalarInput | Number]] = field(default_factory=dict)
    reductions: list[Reduction] = field(default_factory=list)
    cache: dict[Use, Expr] = field(default_factory=dict)
    reduction_axes: tuple[int, ...] = ()
    row_wise: bool = False

    def __post_init__(self) -> None:
        self.extents = list(self.value.shape)
        self.here = affine.identity(len(self.extents))
        self.parallel_axes: set[int] | None = None

    def check(self, status: int) -> TensorKernel:
        holds = self.at(self.value, self.here)
        return replace(self.finish(self.value, [*self.uses], (), holds), status=status)

    def store(self, root: Value, index: Index, /, *fields: Any, **options: Any) -> TensorKernel:
        """The kernel that writes `root[index]`. The other arguments are those of its `Store`."""
        written, store = Use(root, index), Store(len(self.uses), *fields, **options)
        return self.finish(root, [*self.uses, written], (store,))

    def finish(
        self, root: Value, uses: list[Use], stores: tuple[Store, ...], check: Expr | None = None
    ) -> TensorKernel:
        operands = [None if isinstance(use.value, g.Iota) else use.value.dtype for use in self.uses]
        body = Body(
            operands=(*operands, *(store.value.dtype for store in stores)),
            scalars=tuple(leaf.dtype for leaf, _ in self.scalars.values()),
            reductions=tuple(self.reductions),
            stores=stores,
            row_wise=self.row_wise,
            check=check,
        )
        scalars = tuple(source for _, source in self.scalars.values())
        return TensorKernel(root, (*self.extents,), self.reduction_axes, (*uses,), scalars, body)

    def elements(self, *values: Value) -> tuple[Expr, ...]:
        return tuple(self.at(value, self.here) for value in values)

    def at(self, value: Value, index: Index) -> Expr:
        """The expression for `value[index]`."""
        use = Use(value, index)
        if use not in self.cache:
            uniform = isinstance(value, g.Scalar | g.Size | g.Iota)
            fused = uniform or (isinstance(value, _INLINED) and value not in self.stored)
            self.cache[use] = self.inline(value, index) if fused else self._read(value, index)
        return self.cache[use]

    def _read(self, value: Value, index: Index, indirect: Expr | None = None) -> Expr:
        if not isinstance(value, g.Iota):
            self.stored.add(value)
        operand = self.uses.setdefault(Use(value, index), len(self.uses))
        return kernel.read(operand, value.dtype, indirect)

    def _scalar(self, key: object, value: Value, source: ScalarInput | Number) -> Expr:
        leaf = kernel.argument(len(self.scalars), value.dtype)
        return self.scalars.setdefault(key, (leaf, source))[0]

    def inline(self, value: Value, index: Index) -> Expr:
        match value:
            case g.Map():
                args = tuple(self.at(source, index) for source in value.sources)
                return scalar.substitute([value.body], args)[0]
            case g.Reindex():
                return self.at(value.sources[0], affine.compose(value.index, index))
            case g.Scalar():
                source = ScalarInput(value.position)
                return self._scalar((source, value.dtype), value, source)
            case g.Size():
                return self._scalar(value, value, value.number)
            case g.Gather():
                table, indices = value.sources
                where = _with_indirect_axis(index, value.dim, table)
                if isinstance(table, g.Reindex):
                    where, table = affine.compose(table.index, where), table.sources[0]
                return self._read(table, where, self.at(indices, index))
            case g.Reduce() | g.Contract() if self._claim_axes(value, index):
                return self._reduction(value, index)
        return self._read(value, index)

    def _claim_axes(self, value: g.Reduce | g.Contract, index: Index) -> bool:
        """Whether the kernel can compute the reduction `value`. Adds reduction axes if needed."""
        axes = [part.plain_axis() for part in index]
        kept = {axis for axis in axes if axis is not None}
        if not self.may_reduce or len(kept) != len(axes):
            return False
        if tuple(self.extents[axis] for axis in axes if axis is not None) != value.shape:
            return False
        wanted = [value.sources[0].shape[dim] for dim in value.dims]
        if self.parallel_axes is not None:
            same = [self.extents[axis] for axis in self.reduction_axes] == wanted
            return same and kept == self.parallel_axes and isinstance(value, g.Reduce)
        rest = [axis for axis in range(len(self.extents)) if axis not in kept]
        if not rest:
            rest = list(range(len(self.extents), len(self.extents) + len(wanted)))
            self.extents += wanted
        elif isinstance(value, g.Reduce) and [self.extents[axis] for axis in rest] == wanted:
            self.row_wise = True
        else:
            return False
        self.parallel_axes, self.reduction_axes = kept, tuple(rest)
        # The GEMM schedules handle only one reduction in a kernel.
        self.may_reduce = isinstance(value, g.Reduce)
        return True

    def _reduction(self, value: g.Reduce | g.Contract, index: Index) -> Expr:
        rank = len(value.sources[0].shape)
        parts = dict(zip(kept_dims(rank, value.dims), index, strict=True))
        parts.update(zip(value.dims, map(affine.axis, self.reduction_axes), strict=True))
        inner = tuple(parts[dim] for dim in range(rank))
        inputs = tuple(self.at(source, inner) for source in value.sources)
        if isinstance(value, g.Contract):
            reduction = Reduction(combiners.sum_(value.dtype), inputs, contraction=True)
            return self.add_reduction(reduction, scalar.arg(0, value.dtype))
        return self.add_reduction(Reduction(value.combiner, inputs), value.finish)

    def add_reduction(self, reduction: Reduction, finish: Expr) -> Expr:
        if reduction not in self.reductions:
            self.reductions.append(reduction)
        number = self.reductions.index(reduction)
        identity = reduction.combiner.identity
        state = tuple(kernel.state(number, k, part.dtype) for k, part in enumerate(identity))
        return scalar.substitute([finish], state)[0]


def _with_indirect_axis(index: Index, dim: int, table: Value) -> Index:
    after = dim + 1 + len(index) - len(table.shape)
    return (*index[:dim], affine.axis(INDIRECT_AXIS), *index[after:])
