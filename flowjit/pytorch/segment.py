"""`Segment`: runs consecutive nodes of an ATen graph as one program, on PyTorch's tensors."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any
from weakref import WeakSet

import torch
from torch.fx import Node

from flowjit.core.op import on_forget_plans
from flowjit.core.plan_cache import PlanCache
from flowjit.core.tensor import Tensor
from flowjit.export.jit import BoundFunction, JitFunction
from flowjit.ir import affine
from flowjit.ir.sizes import Sizes
from flowjit.pytorch import steps
from flowjit.pytorch.shapes import Inputs
from flowjit.pytorch.tensors import borrowed, dtype_of, traced_order
from flowjit.runtime.array import Layout
from flowjit.runtime.array import layout as make_layout

_MAX_ENTRIES = 256
_dtype = attrgetter("dtype")


def _seed() -> int:
    return int(torch.randint(2**63 - 1, (), device="cpu"))


class _Output:
    """A result is stored densely, with its dimensions in the order that PyTorch expects."""

    def __init__(self, node: Node) -> None:
        self.name, value = node.name, node.meta.get("val")
        self.is_tensor = isinstance(value, torch.Tensor)
        if isinstance(value, torch.Tensor):
            self.dtype = value.dtype
            self.order = traced_order(value)
            # A dimension of length 1 can have any stride, and PyTorch reads a format from it.
            pairs = enumerate(zip(value.shape, value.stride(), strict=True))
            self.given = {d: s for d, (n, s) in pairs if type(n) is type(s) is int and n == 1}

    def stored(self, value: Any) -> Any:
        return value.permute(self.order).contiguous() if self.is_tensor else value

    def allocator(self, stored: Layout) -> Callable[[], torch.Tensor]:
        """The memory is PyTorch's own, so that it can be resized or freed as any tensor's can."""
        shape = tuple(stored.shape[self.order.index(d)] for d in range(len(self.order)))
        strides = [self.given.get(*x) for x in enumerate(affine.dense_strides(shape, self.order))]
        return partial(torch.empty_strided, shape, strides, dtype=self.dtype, device="cpu")


@dataclass(eq=False)
class _Entry:
    """For the calls with one combination of layouts."""

    key: tuple[Any, ...]
    function: BoundFunction
    inputs: list[Layout]
    allocators: list[Callable[[], torch.Tensor]]
    weight, lasts = 1, False

    def release(self) -> None:
        """Only the cache refers to it."""


class Segment:
    """Its arguments are the values of `tensors` and then of `numbers`."""

    def __init__(
        self,
        nodes: Sequence[Node],
        tensors: Sequence[Node],
        numbers: Sequence[Node],
        outputs: Sequence[Node],
    ) -> None:
        self._steps, self._outputs = [*map(steps.step_for, nodes)], [*map(_Output, outputs)]
        self._names, self._count = [x.name for x in (*tensors, *numbers)], len(tensors)
        self._inputs = Inputs(*([x.meta.get("val") for x in own] for own in (tensors, numbers)))
        self._functions: dict[Any, JitFunction] = {}  # By the form of a call.
        self._entries: PlanCache[_Entry] = PlanCache(_MAX_ENTRIES, _MAX_ENTRIES)
        # The last call's inputs. They own nothing, and serve again for the same address and layout.
        self._last: Sequence[Tensor | None] = [None] * self._count
        _all_segments.add(self)

    def _evaluate(self, form: Any, sizes: Sizes, tensors: list[Tensor]) -> list[Any]:
        given = zip(self._names, (*tensors, *self._inputs.numbers(form, sizes)), strict=True)
        values = steps.run(self._steps, dict(given))
        return [x.stored(values[x.name]) for x in self._outputs]

    def _enter(self, key: tuple[Any, ...]) -> _Entry:
        dtypes, shapes, strides, numbers = key
        form, sizes = self._inputs.split((*shapes, numbers), strides)
        if (function := self._functions.get(form)) is None:
            parts = partial(self._evaluate, form), partial(self._inputs.layouts, form)
            function = self._functions[form] = JitFunction("torch_compile", *parts)
        if [*map(dtype_of, dtypes)] != self._inputs.dtypes:
            raise RuntimeError("flowjit: the graph was traced for other dtypes")
        layouts = [*map(make_layout, self._inputs.dtypes, map(tuple, shapes), strides)]
        pairs = zip(self._outputs, (bound := function.at(sizes)).results, strict=True)
        allocators = [own.allocator(x) for own, x in pairs if own.is_tensor]
        self._entries.keep(entry := _Entry(key, bound, layouts, allocators))
        return entry

    def run(self, *args: Any) -> list[Any]:
        given, kind = args[: self._count], torch.Tensor
        layouts = (tuple(map(f, given)) for f in (_dtype, kind.size, kind.stride))
        key = *layouts, args[self._count :]
        entry = self._entries.get(key) or self._enter(key)
        self._last = inputs = [
            x
            if x is not None and x._layout is layout and x._storage.address == at
            else borrowed(at, layout)
            for x, at, layout in zip(
                self._last, map(kind.data_ptr, given), entry.inputs, strict=True
            )
        ]
        made = [allocate() for allocate in entry.allocators]
        entry.function(inputs, map(kind.data_ptr, made), _seed)
        rest = iter(made)
        return [next(rest) if type(x) is Layout else x for x in entry.function.results]


_all_segments: WeakSet[Segment] = WeakSet()


def _forget_plans() -> None:
    for segment in list(_all_segments):
        segment._entries.clear()
        segment._functions.clear()


on_forget_plans.append(_forget_plans)
