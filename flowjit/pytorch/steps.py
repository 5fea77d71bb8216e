"""Translates an ATen graph's nodes into steps, which call flowjit's ops and hold no PyTorch."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from inspect import signature
from typing import Any, NamedTuple

import torch
from torch.fx import Node

from flowjit.core.tensor import Tensor
from flowjit.export.jit import capture_pure
from flowjit.export.symbolic import Refused
from flowjit.ir.dtypes import DType
from flowjit.pytorch import table
from flowjit.pytorch.tensors import dtype_of, hint, is_dense, traced_order
from flowjit.runtime.array import layout as make_layout

_PLACEMENT = "device layout memory_format non_blocking pin_memory".split()


class Name(NamedTuple):
    """Refers to the value of a node."""

    text: str


class Step(NamedTuple):
    name: str
    function: table.Function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    dtype: DType | None  # Of a result that is a tensor.
    promoted: DType | None  # What its tensors are cast to first.

    def run(self, values: dict[str, Any]) -> Any:
        def value_of(x: Any) -> Any:
            return (
                values[x.text] if type(x) is Name else [*map(value_of, x)] if type(x) is list else x
            )

        args, kwargs = [*map(value_of, self.args)], {k: value_of(x) for k, x in self.kwargs.items()}
        if self.promoted:
            args = [x.to(self.promoted) if isinstance(x, Tensor) else x for x in args]
        result = self.function(*args, **kwargs)
        return result if self.dtype is None else result.to(self.dtype)


def run(steps: Sequence[Step], values: dict[str, Any]) -> dict[str, Any]:
    for step in steps:
        values[step.name] = step.run(values)
    return values


def _argument(x: Any) -> Any:
    if isinstance(x, Node):
        return Name(x.name)
    if isinstance(x, list | tuple):
        return [*map(_argument, x)]
    if isinstance(x, torch.dtype):
        return dtype_of(x)
    if type(x) not in (bool, int, float, str, type(None)):
        raise NotImplementedError(f"an argument is a {type(x).__name__}")
    return x


def _dtype_of_result(value: Any) -> DType | None:
    if not isinstance(value, torch.Tensor):
        return None
    if value.device.type != "cpu":
        raise NotImplementedError(f"a tensor is on {value.device}")
    if value.layout != torch.strided or value.is_neg():
        raise NotImplementedError("a tensor is sparse, or is a negated view")
    return dtype_of(value.dtype)


def _promoted(node: Node, result: DType | None) -> DType | None:
    """Integers become floats of PyTorch's default dtype, which need not be flowjit's."""
    given = [x.meta.get("val") if isinstance(x, Node) else x for x in node.args]
    if any(isinstance(x, torch.Tensor) and x.is_floating_point() for x in given):
        return None
    if result and result.is_floating_point:
        return result
    has_float = any(isinstance(x, float | torch.SymFloat) for x in given)
    return dtype_of(torch.get_default_dtype()) if has_float else None


def has_gaps(node: Node) -> bool:
    """A write to a view keeps its input's offset, though its fake result does not show that."""
    while getattr(node.target, "_opname", "").endswith("_scatter") and is_dense(node.meta["val"]):
        node = node.all_input_nodes[0]
    return not is_dense(node.meta["val"])


def step_for(node: Node) -> Step:
    """Raises NotImplementedError if the table lacks it."""
    op, value = node.target, node.meta.get("val")
    function = operator.getitem if op is operator.getitem else table.SIZE_FUNCTIONS.get(op)
    if (function := function or table.function_for(op)) is None:
        raise NotImplementedError("")
    kwargs = {k: _argument(x) for k, x in node.kwargs.items() if k not in _PLACEMENT}
    dtype, schema = _dtype_of_result(value), getattr(op, "_schema", None)
    if schema and any(x.name == "pin_memory" for x in schema.arguments):
        kwargs["dtype"] = dtype
    if function in (table.as_strided, table.as_strided_scatter):
        if has_gaps(node.all_input_nodes[0]):
            raise NotImplementedError("its input has gaps")
        source = node.all_input_nodes[0].meta["val"]
        kwargs["order"] = traced_order(source)
    if isinstance(value, tuple | list) and "used" in signature(function).parameters:
        taken = {x.args[1] for x in node.users if x.users}
        kwargs["used"] = [k in taken for k in range(len(value))]
    promoted = _promoted(node, dtype) if function in table.POINTWISE else None
    return Step(node.name, function, tuple(map(_argument, node.args)), kwargs, dtype, promoted)


def _example(value: Any) -> Any:
    """A tensor gives a layout, and a size its example's value."""
    if isinstance(value, torch.Tensor):
        dtype = _dtype_of_result(value)
        assert dtype is not None
        return make_layout(dtype, tuple(map(hint, value.shape)))
    return tuple(map(_example, value)) if isinstance(value, tuple | list) else hint(value)


def _try(step: Step, given: dict[str, Any], expected: Any) -> None:
    layouts = {k: x for k, x in given.items() if hasattr(x, "shape")}

    def call(tensors: list[Tensor]) -> None:
        found = step.run(given | dict(zip(layouts, tensors, strict=True)))
        is_tuple = isinstance(expected, tuple)
        for own, wanted in zip(found, expected, strict=True) if is_tuple else [(found, expected)]:
            if isinstance(own, Tensor) and wanted is not None and own.shape != wanted.shape:
                raise NotImplementedError(f"it gives the shape {list(own.shape)}")

    capture_pure(step.name, call, list(layouts.values()))


class Checker:
    """Finds whether flowjit can run a node, by trying its step on fake tensors."""

    def __init__(self) -> None:
        self._passed: set[str] = set()

    def objection(self, node: Node) -> str | None:
        """The op's name, and the reason unless the table lacks it."""
        try:
            step = step_for(node)
            given = {x.name: _example(x.meta.get("val")) for x in node.all_input_nodes}
            shapes = torch.fx.map_arg(
                (node.args, node.kwargs), lambda x: getattr(y := given[x.name], "shape", y)
            )
            dtypes = [getattr(x, "dtype", None) for x in given.values()]
            key = repr(
                (node.target, shapes, dtypes, step.kwargs.get("used"), step.kwargs.get("order"))
            )
            if table.function_for(node.target) and key not in self._passed:
                _try(step, given, _example(node.meta.get("val")))
                self._passed.add(key)
        except (Refused, RuntimeError, TypeError, ValueError, IndexError) as error:
            name = getattr(node.target, "__name__", node.target)
            space = getattr(node.target, "namespace", "")
            reason = str(error).partition(". ")[0]
            return f"{space}{'.' * bool(space)}{name}{f' ({reason})' * bool(reason)}"
        return None
