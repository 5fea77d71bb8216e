"""The layouts of a graph's inputs, as functions of the sizes that may differ between calls."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from math import prod
from operator import itemgetter
from typing import Any

import torch

from flowjit.ir import affine
from flowjit.ir.sizes import Sizes
from flowjit.pytorch.tensors import dtype_of, memory_order
from flowjit.runtime.array import Layout, Shape, Strides
from flowjit.runtime.array import layout as make_layout

Formula = Callable[[Sizes], Any]
# For each dimension from the innermost: its number, and whether its stride is "dense" after the
# one before, is "zero", or is "free" and so is a size of its own.
Arrangement = tuple[tuple[int, str], ...]


def _expression(size: Any) -> Any:
    """None for a size that is the same in every call."""
    is_symbolic = isinstance(size, torch.SymInt) and size.node.expr.free_symbols
    return size.node.expr if is_symbolic else None


def _polynomial(expr: Any, known: dict[Any, Formula]) -> Formula | None:
    if expr in known:
        return known[expr]
    if expr.is_Integer:
        value = int(expr)
        return lambda _: value
    is_power = expr.is_Pow and expr.exp.is_Integer and expr.exp > 0
    terms = [expr.base] * int(expr.exp) if is_power else expr.args
    parts = [y for x in terms if (y := _polynomial(x, known))]
    if len(parts) < len(terms) or not (is_power or expr.is_Add or expr.is_Mul):
        return None
    combine: Any = sum if expr.is_Add else prod
    return lambda sizes: combine(part(sizes) for part in parts)


@lru_cache(maxsize=1024)
def _arranged(shape: Shape, strides: Strides) -> tuple[Arrangement, Sizes]:
    """Also returns the free strides."""
    if affine.is_row_major(shape, strides):
        return tuple((d, "dense") for d in reversed(range(len(shape)))), ()
    found, step = [], 1
    for d in reversed(memory_order(shape, strides)):
        is_dense = shape[d] == 1 or strides[d] == step
        found.append((d, "dense" if is_dense else "free" if strides[d] else "zero"))
        step = step if shape[d] == 1 else strides[d] * shape[d] or step
    return tuple(found), tuple(strides[d] for d, kind in found if kind == "free")


def _strides(shape: Shape, arrangement: Arrangement, free: Iterator[int]) -> Strides:
    strides, step = [0] * len(shape), 1
    for d, kind in arrangement:
        if kind != "zero":
            strides[d] = step if kind == "dense" else next(free)
            step = strides[d] * shape[d]
    return tuple(strides)


class Inputs:
    """The inputs are some tensors and then some numbers, given as PyTorch's fake ones.

    A size that is a polynomial of others is computed from them, so that fusion sees the relation.
    """

    def __init__(self, tensors: Sequence[torch.Tensor], numbers: Sequence[Any]) -> None:
        self.dtypes = [dtype_of(x.dtype) for x in tensors]
        self._varies = [any(map(_expression, (*x.shape, *x.stride()))) for x in tensors]
        # The numbers are taken as one more shape.
        shapes = [*(x.shape for x in tensors), numbers]
        places = [
            ((k, d), expr)
            for k, shape in enumerate(shapes)
            for d, size in enumerate(shape)
            if (expr := _expression(size)) is not None
        ]
        known: dict[Any, Formula] = {}
        self._symbols: list[tuple[int, int]] = []  # Where a call shows each one's value.
        self._formulas: list[dict[int, Formula]] = [{} for _ in shapes]
        for (k, d), expr in sorted(places, key=lambda x: not x[1].is_Symbol):
            if (formula := _polynomial(expr, known)) is None:
                formula = known[expr] = itemgetter(len(self._symbols))
                self._symbols.append((k, d))
            self._formulas[k][d] = formula

    def split(self, shapes: Sequence[Any], strides: Sequence[Strides]) -> tuple[Any, Sizes]:
        """A call's form, which is all but its sizes, and those. `shapes` ends in the numbers."""
        sizes, form = tuple(shapes[k][d] for k, d in self._symbols), list[Any]()
        for shape, formulas in zip(shapes, self._formulas, strict=True):
            if any(formula(sizes) != shape[d] for d, formula in formulas.items()):
                raise RuntimeError(f"flowjit: the graph was not traced for the sizes {list(shape)}")
            fixed = (None if d in formulas else n for d, n in enumerate(shape))
            form.append(tuple(fixed if formulas else shape))
        for shape, own, varies in zip(shapes, strides, self._varies, strict=False):
            arrangement, free = _arranged(tuple(shape), own) if varies else (own, ())
            form.append(arrangement)
            sizes += tuple(free)
        return tuple(form), sizes

    def _shape(self, form: Any, k: int, sizes: Sizes) -> Shape:
        return tuple(self._formulas[k][d](sizes) if n is None else n for d, n in enumerate(form[k]))

    def numbers(self, form: Any, sizes: Sizes) -> Sequence[Any]:
        return self._shape(form, len(self.dtypes), sizes)

    def layouts(self, form: Any, sizes: Sizes) -> list[Layout]:
        found, free = [], iter(sizes[len(self._symbols) :])
        for k, (dtype, own) in enumerate(
            zip(self.dtypes, form[len(self._formulas) :], strict=True)
        ):
            shape = self._shape(form, k, sizes)
            found.append(
                make_layout(dtype, shape, _strides(shape, own, free) if self._varies[k] else own)
            )
        return found
