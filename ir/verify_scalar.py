"""Verifies scalar expressions and combiners that the builders, which check types, did not make."""

import re
from collections.abc import Iterable
from functools import lru_cache

from flowjit.ir import scalar
from flowjit.ir.combiners import Combiner
from flowjit.ir.dtypes import BOOL, HALVES, I64, value_range
from flowjit.ir.scalar import COMPARISONS, OPS, Expr, IRError

MAX_STATE = 64  # Schedules keep a combiner's state on the stack.
_UNARY = "neg abs sqrt floor trunc exp log tanh sin cos tan not cast bitcast".split()
_ARITY = dict.fromkeys(OPS, 2) | dict.fromkeys(_UNARY, 1) | {"fma": 3, "select": 3, "const": 0}


def verify_name(name: str) -> None:
    """Names reach generated source and cache keys without quotes."""
    if not re.fullmatch(r"[A-Za-z_]\w{0,199}", name, re.ASCII):
        raise IRError(f"{name!r:.60} is not a plain name")


def _is_well_typed(x: Expr) -> bool:
    dtypes = [operand.dtype for operand in x.args]
    match x.op:
        case "const":
            least, greatest = value_range(x.dtype)
            return x.dtype.is_floating_point or bool(least <= x.attr <= greatest)
        case "cast":
            return dtypes[0] is not x.dtype
        case "bitcast":
            return dtypes[0].itemsize == x.dtype.itemsize and BOOL not in (x.dtype, *dtypes)
        case "select":
            return dtypes == [BOOL, x.dtype, x.dtype]
    own = dtypes[0]
    is_defined = own.kind in OPS[x.op] and own not in HALVES and (x.op != "mul_high" or own is I64)
    return is_defined and {*dtypes} == {own} and x.dtype is (BOOL if x.op in COMPARISONS else own)


def verify_nodes(nodes: Iterable[Expr], leaf: str) -> None:
    """Raises unless all types agree, and each leaf is a constant or has the op `leaf`."""
    for x in nodes:
        if x.lanes != 1 or len(x.args) != (0 if x.op == leaf else _ARITY.get(x.op)):
            raise IRError(f"{x.op} cannot be here with {len(x.args)} operands")
        if x.op != leaf and not _is_well_typed(x):
            given = ", ".join(operand.dtype.short for operand in x.args) or f"{x.attr!r:.40}"
            raise IRError(f"{x.op} of {given} cannot give {x.dtype.short}")


@lru_cache(maxsize=4096)
def _verified_args(root: Expr) -> list[Expr]:
    verify_nodes(nodes := scalar.walk([root]), "arg")
    return [x for x in nodes if x.op == "arg"]


def verify_function_of(roots: Iterable[Expr], given: Iterable[Expr]) -> None:
    """The args of `roots` must be among `given`."""
    known = set(given)
    if not all(known.issuperset(_verified_args(root)) for root in roots):
        raise IRError("an expression reads an argument that it is not given")


def verify_combiner(combiner: Combiner) -> None:
    verify_name(combiner.name)
    dtypes = [x.dtype for x in combiner.identity]
    if not 0 < len(dtypes) <= MAX_STATE:
        raise IRError(f"a combiner's state has from 1 to {MAX_STATE} parts, not {len(dtypes)}")
    is_constant = all(x.op == "const" for x in combiner.identity)
    if not is_constant or [x.dtype for x in combiner.merge] != dtypes:
        raise IRError(f"the identity of {combiner.name} is not a constant of its state's types")
    given = (scalar.arg(k, dtype) for k, dtype in enumerate(dtypes * 2))
    verify_function_of((*combiner.identity, *combiner.merge), given)
