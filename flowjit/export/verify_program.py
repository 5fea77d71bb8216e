"""Verifies that the parts of a program from a file agree: its interface, tensors and cases."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from typing import Any

from flowjit.core.errors import InvalidError
from flowjit.export import trees
from flowjit.export.codec import FormatError
from flowjit.export.compiled import Case
from flowjit.export.interface import Extent, Interface
from flowjit.export.program import ExportedProgram
from flowjit.export.program_schema import Index, StoredTensor
from flowjit.export.trees import Tree
from flowjit.ir.module import Call, Variable
from flowjit.ir.size_expr import SizeExpr
from flowjit.ir.verify import verify_graph
from flowjit.ir.verify_module import is_dense, verify_module
from flowjit.ir.verify_structure import verify_structure

MAX_CASES, MAX_INPUTS = 4096, 2**16


def _require(holds: object, problem: str) -> None:
    if not holds:
        raise FormatError(problem)


def _are_unique(names: Collection[Any]) -> bool:
    return len(set(names)) == len(names)


def _is_named_tuple(tree: Tree) -> bool:
    if not all(type(x) is str for x in (tree.value, *tree.keys)):
        return False
    try:
        trees.named_tuple(tree.value, tree.keys)
    except (SyntaxError, ValueError):
        return False
    return True


def _leaves(tree: Tree, depth: int = 0) -> Iterator[Tree]:
    _require(depth <= trees.MAX_DEPTH, f"containers are nested more than {trees.MAX_DEPTH} deep")
    has_keys, is_leaf = tree.kind in ("dict", "namedtuple"), tree.kind in ("tensor", "constant")
    keys_fit = len(tree.keys) == len(tree.children) * has_keys and _are_unique(tree.keys)
    if tree.kind == "namedtuple":
        is_valid = _is_named_tuple(tree)
    else:
        is_valid = tree.value is None or tree.kind == "constant" or tree == trees.INT
    is_valid &= keys_fit and all(type(x) in (str, int) for x in tree.keys)
    _require(is_valid and not (is_leaf and tree.children), f"a {tree.kind} is not valid")
    yield from [tree] * is_leaf
    for child in tree.children:
        yield from _leaves(child, depth + 1)


def _verify_interface(own: Interface) -> None:
    leaves, count = list(_leaves(own.arguments)), len(own.symbols)
    is_dict = own.arguments.kind == "dict" and own.positional <= len(own.arguments.keys)
    is_plain = not any(isinstance(x.value, SizeExpr) for x in leaves)
    _require(is_dict and is_plain, "the arguments are not a dict of tensors and constants")
    tensors = [x for x in leaves if x.kind == "tensor"]
    _require(len(tensors) == len(own.inputs), "the arguments do not match the inputs")
    ints = (x for leaf, x in zip(tensors, own.inputs, strict=True) if leaf == trees.INT)
    _require(all(x.extents[1:] == (Extent(None, 0, 0),) for x in ints), "an int is not valid")
    is_complete = len(own.ranges) == len(own.example) == count and _are_unique(own.symbols)
    _require(is_complete and all(map(str.isidentifier, own.symbols)), "the symbols are not valid")
    for (least, greatest), x in zip(own.ranges, own.example, strict=True):
        _require(least <= x and (greatest is None or x <= greatest), "an example is out of range")
    extents = [extent for x in own.inputs for extent in x.extents]
    used = {x.symbol for x in extents} - {None}
    are_valid = all(x.offset >= 0 if x.symbol is None else x.scale for x in extents)
    _require(are_valid and used == {*range(count)}, "the inputs' shapes do not give the symbols")


def verify_index(index: Index) -> None:
    _verify_interface(index.interface)
    _require(0 < len(index.cases) <= MAX_CASES, f"a program has from 1 to {MAX_CASES} cases")
    names = [x.name for x in index.tensors]
    _require(_are_unique(names) and {*names}.issuperset(index.state), "tensors' names are wrong")
    _require(_are_unique([name for name, _ in index.extra_files]), "extra files share a name")
    is_small = len(index.interface.inputs) + len(names) <= MAX_INPUTS
    _require(is_small, f"there are more than {MAX_INPUTS:,} inputs and tensors")
    for x in index.tensors:
        _require(is_dense(Variable(x.dtype, x.shape, x.strides)), f"{x.name!r:.80} has gaps")


def _linear(size: Any, fixed: Mapping[str, Any]) -> tuple[str | None, int, int]:
    """The symbol, the scale and the offset of a size that is `scale * symbol + offset`."""
    if not isinstance(size, SizeExpr):
        return None, 0, size
    if size.op == "symbol":
        (name,) = size.args
        return (None, 0, fixed[name]) if name in fixed else (name, 1, 0)
    _require(size.op in ("add", "sub", "mul"), "an input's size is not linear")
    (left, a, b), (right, c, d) = (_linear(x, fixed) for x in size.args)
    _require(left is None or right is None, "an input's size is not linear")
    results = {"add": (a + c, b + d), "sub": (a - c, b - d), "mul": (a * d + b * c, b * d)}
    return left or right, *results[size.op]


def _verify_inputs(case: Case, own: Interface) -> None:
    """A plan gets only an input's address, so its shape must be the interface's at every size."""
    module = case.module
    pinned = (x for x in module.requires if x.is_exact)
    fixed: dict[str, Any] = {x.size.args[0]: x.least for x in pinned if x.size.op == "symbol"}

    def linear(x: Extent) -> tuple[str | None, int, int]:
        if x.symbol is None:
            return None, 0, x.offset
        name = own.symbols[x.symbol]
        return (None, 0, x.scale * fixed[name] + x.offset) if name in fixed else (name, *x[1:])

    _require(len(module.inputs) == len(own.inputs), "a case has another number of inputs")
    for given, wanted in zip(module.inputs, own.inputs, strict=True):
        assert isinstance(given, Variable)
        shape = [_linear(x, fixed) for x in given.shape]
        fits = given.dtype is wanted.dtype and shape == list(map(linear, wanted.extents))
        _require(fits, f"a case takes {wanted.name!r:.80} with another dtype or shape")


def verify_case(case: Case, index: Index, tensors: Mapping[str, StoredTensor]) -> None:
    """What depends on the sizes is verified later, whenever a plan is made for them."""
    module = case.module
    verify_structure(module)
    _verify_inputs(case, index.interface)
    state = set(index.state)
    # Equal constants that were folded share a tensor, but what is written must not be aliased.
    names = [x.name for x in module.parameters if x.name in state]
    _require(_are_unique(names), "two parameters are one tensor of the state")
    for x in module.parameters:
        is_stored = tensors.get(x.name) == (x.name, x.dtype, x.shape, x.strides)
        _require(is_stored, f"there is no tensor for the parameter {x.name!r:.80}")
        _require(x not in module.written or x.name in state, f"{x.name!r:.80} may only be read")
    results = [x for x in _leaves(case.result) if x.kind == "tensor"]
    fits = results == [trees.TENSOR] * len(module.outputs)
    _require(fits, "the result does not match the outputs")


def verify_example(program: ExportedProgram) -> None:
    """Verifies now what a call at the example's sizes would."""
    own = program.interface
    try:
        module = program.cases[program.case_number(own.example)].module
        module = module.at(dict(zip(own.symbols, own.example, strict=True)))
    except InvalidError:
        raise FormatError("no case serves the example's sizes") from None
    except (ArithmeticError, ValueError) as error:
        raise FormatError(f"a size has no value: {error}") from None
    verify_module(module)
    for graph in dict.fromkeys(s.callee.graph for s in module.statements if isinstance(s, Call)):
        verify_graph(graph, after="loading")
