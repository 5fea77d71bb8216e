"""Weight packing: rewrites a matrix product whose right factor is constant to read it in panels.

A panel is a few columns with their rows one after another, which is the order in which a GEMM's
microkernel reads. Constant folding then computes the panels once, where the GEMM would pack them at
each call. Every access stays affine, so any schedule gives the right result.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from math import prod

from flowjit.ir import affine, build
from flowjit.ir import graph as g
from flowjit.ir import module as m
from flowjit.ir.affine import ZERO, Affine
from flowjit.ir.contraction import MAX_PANEL_DEPTH
from flowjit.ir.dtypes import F32, F64, DType
from flowjit.ir.graph import Graph, Value
from flowjit.ir.module import Callee, Module, Variable
from flowjit.ir.passes.fold_constants import constant_positions, constant_values

# Smaller filters meet many pixels, and a GEMM that packs them itself writes whole rows of results.
_MIN_FILTER_ELEMENTS = 2**15


def _axes_read(factor: Value) -> set[int] | None:
    if not isinstance(factor, g.Reindex) or m.has_symbols(factor.index):
        return None
    return {axis for part in factor.index for axis, _ in part.terms}


def _batch_axes(product: Value) -> list[int]:
    """The axes along which each matrix has weights of its own."""
    return sorted(k for k in _axes_read(product.sources[1]) or () if k < len(product.shape) - 1)


def _is_stored(factor: Value) -> bool:
    """A cast is left to the GEMM's prologue, since panels of the wider dtype would be larger."""
    return not isinstance(factor.sources[0] if isinstance(factor, g.Reindex) else factor, g.Map)


def _suits(product: Value, constant: Collection[Value], width: Callable[[DType], int]) -> bool:
    if not isinstance(product, g.Contract) or product.dtype not in (F32, F64):
        return False
    (left, right), n = product.sources, len(product.shape) - 1
    own = range(n, len(left.shape))
    if product.dims != (*own[1:],) or n < 1 or not {*own} <= (_axes_read(right) or set()):
        return False
    batch, (columns, *depth) = _batch_axes(product), left.shape[n:]
    rows = [x for k, x in enumerate(left.shape[:n]) if k not in batch]
    sizes = (*(left.shape[k] for k in batch), columns, *depth)
    if right.sources[0] not in constant or m.has_symbols(sizes):
        return False
    # A single row reads each weight once, and does so best from where it is.
    has_rows = any(x != 1 for x in rows) and n not in (_axes_read(left) or {n})
    is_wide = columns >= 2 * width(product.dtype) and _is_stored(left) and _is_stored(right)
    is_large = len(depth) == 1 or prod(depth) * columns >= _MIN_FILTER_ELEMENTS
    return has_rows and is_wide and is_large and 1 < prod(depth) <= MAX_PANEL_DEPTH


def _packed(product: Value, width: int) -> Value:
    (left, right), n = product.sources, len(product.shape) - 1
    rows, (columns, *depth) = left.shape[:n], left.shape[n:]
    (panels, rest), outer = divmod(columns, width), affine.identity(n)
    last, summed = len(depth) + 1, range(n + 2, n + 2 + len(depth))
    panel = len(batch := _batch_axes(product))
    stored = (
        *(affine.axis(batch.index(k)) if k in batch else ZERO for k in range(n)),
        Affine(0, ((panel, width), (panel + last, 1))),
        *map(affine.axis, range(panel + 1, panel + last)),
    )
    shape = (*(rows[k] for k in batch), panels, *depth, width)
    packed = build.materialize(build.reindex(right, shape, stored))
    domain, column = (*rows, panels, width, *depth), Affine(0, ((n, width), (n + 1, 1)))
    factors = (
        build.reindex(left, domain, (*outer, column, *map(affine.axis, summed))),
        build.broadcast(packed, domain, (*batch, n, *summed, n + 1)),
    )
    sources = g.Empty(product.dtype, product.shape, ()), build.contract(*factors, summed)
    result = g.Update(product.dtype, product.shape, sources, (*outer, column))
    if not rest:
        return result
    place, dims = (*outer, Affine(panels * width, ((n, 1),))), range(n + 1, n + last)
    index = (*place, *map(affine.axis, dims))
    a, b = (build.reindex(x, (*rows, rest, *depth), index) for x in (left, right))
    return g.Update(product.dtype, product.shape, (result, build.contract(a, b, dims)), place)


def _with_panels(graph: Graph, positions: frozenset[int], width: Callable[[DType], int]) -> Graph:
    constant = constant_values(graph, positions)
    chosen = {x for x in graph.values if x not in constant and _suits(x, constant, width)}
    if not chosen:
        return graph
    return g.rewritten(graph, lambda old, x: _packed(x, width(x.dtype)) if old in chosen else x)


def pack_weights(
    module: Module, frozen: Collection[Variable], width: Callable[[DType], int]
) -> Module:
    """`width` gives the columns of a panel, for a dtype."""
    known: dict[object, Callee] = {}
    statements: list[m.Statement] = []
    for s in module.statements:
        if isinstance(s, m.Call) and any(isinstance(x, g.Contract) for x in s.callee.graph.values):
            if (key := (s.callee, constant_positions(s, frozen))) not in known:
                graph = _with_panels(s.callee.graph, key[1], width)
                known[key] = s.callee if graph is s.callee.graph else replace(s.callee, graph=graph)
            s = replace(s, callee=known[key])
        statements.append(s)
    return replace(module, statements=tuple(statements))
