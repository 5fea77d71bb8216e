"""Reads a program of `torch.export`, through the same table as `torch.compile`'s graphs."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from inspect import Parameter, Signature
from typing import Any

import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind

import flowjit as flow
from flowjit.core import arguments
from flowjit.core.tensor import Tensor
from flowjit.export import ExportedProgram, ExportError
from flowjit.export.dynamic_shapes import Dim
from flowjit.export.exporter import export
from flowjit.pytorch import steps, table
from flowjit.pytorch.tensors import borrowed, dtype_of, hint, layout_of

_WRITES = OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION, OutputKind.USER_INPUT_MUTATION


@dataclasses.dataclass(frozen=True)
class _Leaf:
    number: int


def _mapped(change: Callable[[Any], Any], tree: Any) -> Any:
    """A dataclass or another mapping becomes a dict, since a program's file holds no class."""
    if dataclasses.is_dataclass(tree) and not isinstance(tree, Mapping | _Leaf):
        tree = vars(tree)
    if isinstance(tree, Mapping):
        return {key: _mapped(change, x) for key, x in tree.items()}
    if isinstance(tree, tuple | list):
        kind = getattr(tree, "_make", list if isinstance(tree, list) else tuple)
        return kind([_mapped(change, x) for x in tree])
    return change(tree)


def _structure(spec: Any, what: str) -> Any:
    """With a `_Leaf` for each value. Some classes take nothing but tensors, so those stand in."""
    tensors = [torch.empty(0) for _ in range(spec.num_leaves)]
    numbers = {id(x): k for k, x in enumerate(tensors)}

    def leaf(x: Any) -> Any:
        if x is not None and id(x) not in numbers:
            raise ExportError(
                f"from_torch: the {what} hold a {type(x).__name__}, but a program has only "
                "tensors, numbers, tuples, lists and dicts"
            )
        return x if x is None else _Leaf(numbers[id(x)])

    return _mapped(leaf, spec.unflatten(tensors))


def _bind(structure: Any, given: Any, found: dict[int, Any]) -> None:
    if isinstance(structure, _Leaf):
        found[structure.number] = given
    elif structure is not None:
        for key in structure if isinstance(structure, dict) else range(len(structure)):
            _bind(structure[key], given[key], found)


class _Dims:
    """Gives each of PyTorch's symbols a `Dim`, which is named after the first place that has it."""

    def __init__(self, ranges: Mapping[Any, Any]) -> None:
        self._ranges, self._names = ranges, dict[Any, str]()

    def _of_size(self, name: str, size: Any) -> Dim | None:
        if not isinstance(size, torch.SymInt) or not (expr := size.node.expr).free_symbols:
            return None
        symbol, *others = expr.free_symbols
        limits = self._ranges.get(symbol)
        scale = expr.coeff(symbol, 1)
        offset = expr.coeff(symbol, 0)
        if others or limits is None or expr != scale * symbol + offset or scale <= 0:
            raise ExportError(f"from_torch: {name} is {expr}, which no Dim can describe")
        # PyTorch notes a least size of 2 for one that it chose itself, and lets a call have less.
        least = 1 if limits.lower == 2 and offset >= 0 else int(max(limits.lower, 0))
        greatest = int(limits.upper) if limits.upper.is_Integer else None
        root = Dim(self._names.setdefault(symbol, name), min=least, max=greatest)
        return root * int(scale) + int(offset)

    def of(self, name: str, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return [self._of_size(f"{name}_dim{k}", x) for k, x in enumerate(value.shape)]
        return self._of_size(name, value)


def _guards(exported: Any) -> Callable[..., None]:
    """Raises unless the inputs' sizes are as the graph assumed, for example at a branch."""
    if not exported._guards_code:
        return lambda *_: None
    if (found := getattr(exported.module(), "_guards_fn", None)) is None:
        raise ExportError("from_torch: the program has guards on its sizes, but no example inputs")
    check: Callable[..., None] = found.forward
    return check


def _example(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return hint(value)
    return flow.empty([*map(hint, value.shape)], dtype=dtype_of(value.dtype))


def _holder(program: Any) -> tuple[flow.nn.Module, dict[str, Tensor]]:
    """A module that gives the weights their names, and those weights by their placeholders."""
    root, found, stored = flow.nn.Module(), {}, program.state_dict | program.constants
    for spec in program.graph_signature.input_specs:
        if spec.kind != InputKind.USER_INPUT:
            if not isinstance(x := stored.get(spec.target), torch.Tensor) or not x.is_cpu:
                raise ExportError(
                    f"from_torch: {spec.target or spec.arg.name} is no tensor on the CPU"
                )
            owner, (*path, name) = root, spec.target.split(".")
            for part in path:
                owner = owner._modules.setdefault(part, flow.nn.Module())
            found[spec.arg.name] = owner._buffers[name] = borrowed(
                x.data_ptr(), layout_of(x), x.untyped_storage()
            )
    return root, found


def from_torch(exported: Any) -> ExportedProgram:
    if not isinstance(exported, torch.export.ExportedProgram):
        raise arguments.wrong_type("from_torch", "exported", "a program of torch.export", exported)
    try:
        program = exported.run_decompositions(dict(table.decompositions()))
    except AssertionError as error:
        raise ExportError(f"from_torch: PyTorch cannot decompose the program: {error}") from error
    nodes, checker = [x for x in program.graph.nodes if x.op == "call_function"], steps.Checker()
    if missing := dict.fromkeys(filter(None, map(checker.objection, nodes))):
        raise ExportError(f"from_torch: flowjit cannot convert these ops: {'; '.join(missing)}")
    own, declared = [*map(steps.step_for, nodes)], program.graph_signature
    model, weights = _holder(program)
    fakes = {x.name: x.meta.get("val") for x in program.graph.nodes}

    inputs = [x.arg for x in declared.input_specs if x.kind == InputKind.USER_INPUT]
    values = [x.value if isinstance(x, ConstantArgument) else fakes[x.name] for x in inputs]
    args, kwargs = _structure(program.call_spec.in_spec, "arguments")
    names = program.module_call_graph[0].signature.forward_arg_names or ()
    positional = [*(x for x in names if x not in kwargs), *(f"arg{k}" for k in range(len(args)))]
    named = dict(zip(positional, args, strict=False)) | kwargs
    input_names, check_sizes = [x.name for x in inputs], _guards(exported)

    placeholders = {x.target: x.arg.name for x in declared.input_specs}
    writes = [
        (placeholders.get(x.target, x.target), x.arg.name)
        for x in declared.output_specs
        if x.kind in _WRITES
    ]
    outputs = [
        x.arg.value if isinstance(x.arg, ConstantArgument) else steps.Name(x.arg.name)
        for x in declared.output_specs
        if x.kind == OutputKind.USER_OUTPUT
    ]
    result = _structure(program.call_spec.out_spec, "results")

    def forward(*given: Any, **by_name: Any) -> Any:
        leaves: dict[int, Any] = {}
        _bind(named, dict(zip(named, given, strict=False)) | by_name, leaves)
        check_sizes(*map(leaves.get, range(len(input_names))))
        found = steps.run(own, weights | {input_names[k]: x for k, x in leaves.items()})
        # A result or a new value may share memory with a tensor that is written to.
        kept = [found[x.text] if type(x) is steps.Name else x for x in outputs]
        kept = [x.clone() if writes and isinstance(x, Tensor) else x for x in kept]
        for target, new in [(found[a], found[b].clone()) for a, b in writes]:
            target.copy_(new)
        return _mapped(lambda x: x and kept[x.number], result)

    kind = Parameter.POSITIONAL_OR_KEYWORD
    forward.__signature__ = Signature([Parameter(x, kind) for x in named])  # type: ignore[attr-defined]
    model.forward = forward
    example = _mapped(lambda x: x and _example(values[x.number]), named)
    dims = _Dims(program.range_constraints)
    shapes = _mapped(lambda x: x and dims.of(input_names[x.number], values[x.number]), named)
    return export(model, tuple(example.values()), dynamic_shapes=shapes)
