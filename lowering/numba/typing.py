"""Our vector and pointer types in Numba, and the types that our intrinsics return."""

import ast
from collections.abc import Sequence
from functools import cache
from math import inf, nan
from typing import Any

from numba.core import types
from numba.core.imputils import lower_constant
from numba.core.typing import templates
from numba.extending import models, register_model, typeof_impl

from flowjit.ir import dtypes
from flowjit.ir.dtypes import BOOL, F64, I64, U8, DType
from flowjit.lowering.numba import arithmetic, memory
from flowjit.lowering.numba.values import BYTES, Intrinsic, Typed, common_type, llvm_type

NumbaType = Any


class _Type(types.Type):  # type: ignore[misc]
    def __init__(self, element: DType, lanes: int = 1) -> None:
        self.element, self.lanes = element, lanes
        super().__init__(f"{type(self).__name__.lower()}_{element.short}x{lanes}")


class Vector(_Type):
    """A vector, or a scalar that Numba would otherwise widen."""


class Pointer(_Type):
    pass


class Name(_Type):
    """The type of a type's name, such as `f32x16`. Each instance is also its only value."""


def register_types(models: Any, register_model: Any, typeof_impl: Any, lower_constant: Any) -> None:
    """Numba and numba-cuda each have their own copies of the four arguments."""

    @register_model(Vector)
    class VectorModel(models.PrimitiveModel):  # type: ignore[misc]
        def __init__(self, manager: Any, kind: Vector) -> None:
            super().__init__(manager, kind, llvm_type(kind.element, kind.lanes))

    register_model(Pointer)(models.OpaqueModel)
    register_model(Name)(models.OpaqueModel)
    typeof_impl.register(Name)(lambda name, context: name)
    lower_constant(Name)(lambda context, builder, kind, name: BYTES(None))


register_types(models, register_model, typeof_impl, lower_constant)


def value_type(dtype: DType, lanes: int = 1) -> NumbaType:
    """Indices and conditions keep Numba's own types, so that `range` and `if` take them."""
    native = {I64: types.int64, BOOL: types.boolean}
    return native[dtype] if lanes == 1 and dtype in native else Vector(dtype, lanes)


def typed(kind: NumbaType, value: Any = None) -> Any:
    if isinstance(kind, _Type):
        return Typed(value, kind.element, kind.lanes)
    if isinstance(kind, types.NoneType):
        return None
    dtype = {types.boolean: BOOL, types.int64: I64, types.float64: F64}[types.unliteral(kind)]
    return Typed(value, dtype, 1, getattr(kind, "literal_value", None), weak=True)


def _result_type(intrinsic: Intrinsic, args: Sequence[NumbaType]) -> NumbaType:
    match intrinsic.result:
        case "named" | "pointer":
            name = next(arg for arg in args if isinstance(arg, Name))
            make = value_type if intrinsic.result == "named" else Pointer
            return make(name.element, name.lanes)
        case "first":
            return types.unliteral(args[0])
        case "bytes" | "index" | "none":
            fixed = {"bytes": Pointer(U8), "index": types.int64, "none": types.none}
            return fixed[intrinsic.result]
    dtype, lanes = common_type([typed(arg) for arg in args[intrinsic.result == "choice" :]])
    if intrinsic.result == "half":
        lanes //= 2
    return value_type(BOOL if intrinsic.result == "mask" else dtype, lanes)


def signature(intrinsic: Intrinsic, args: Sequence[NumbaType], module: Any = templates) -> Any:
    """numba-cuda has its own `module` of templates."""
    return module.signature(_result_type(intrinsic, args), *args)


def type_names() -> dict[str, Any]:
    """The globals of generated source, other than its intrinsics."""
    scope: dict[str, Any] = {"nan": nan, "inf": inf, "pointer": lambda name: Pointer(name.element)}
    for dtype in dtypes.ALL:
        short = "b1" if dtype is BOOL else dtype.short
        scope[short] = Name(dtype)
        scope |= {f"{short}x{2**k}": Name(dtype, 2**k) for k in range(1, 7)}
    return scope


@cache
def namespace() -> dict[str, Any]:
    """The globals of generated source for a CPU."""
    return type_names() | arithmetic.INTRINSICS | memory.INTRINSICS


def parameter_type(declared: NumbaType) -> NumbaType:
    return declared if isinstance(declared, Pointer) else value_type(declared.element)


def parse(source: str) -> tuple[ast.FunctionDef, list[NumbaType]]:
    """The function in generated source, and its parameters' annotations."""
    (tree,) = ast.parse(source).body
    assert isinstance(tree, ast.FunctionDef)
    annotations = ", ".join(ast.unparse(x.annotation) for x in tree.args.args if x.annotation)
    return tree, eval(f"[{annotations}]", dict(namespace()))
