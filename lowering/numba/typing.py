"""Registers our vector and pointer types and our intrinsics with Numba."""

from collections.abc import Callable, Sequence
from functools import cache
from math import inf, nan
from typing import Any

from numba.core import types
from numba.core.imputils import lower_constant
from numba.core.typing import templates
from numba.extending import lower_builtin, models, register_model, typeof_impl

from flowjit.ir import dtypes
from flowjit.ir.dtypes import BOOL, F64, I64, U8, DType
from flowjit.lowering.numba import arithmetic, memory
from flowjit.lowering.numba.emit import FUNCTION_NAME
from flowjit.lowering.numba.values import BYTES, Code, Intrinsic, Typed, common_type, llvm_type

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


def _cpu_code(context: Any, builder: Any) -> Code:
    return Code(builder, context.active_code_library.target)


def register(
    name: str,
    intrinsic: Intrinsic,
    frontend: tuple[Any, Any, Any] = (templates, templates.infer_global, lower_builtin),
    code_for: Callable[[Any, Any], Code] = _cpu_code,
) -> Callable[..., Any]:
    """A function whose calls compile to `intrinsic`. numba-cuda has its own `frontend`.

    This is what `numba.extending.intrinsic` does, but for any number of arguments, and without a
    new registration for each signature.
    """
    module, register_typing, register_lowering = frontend

    def handle(*args: Any) -> None:
        raise NotImplementedError(f"{name} exists in compiled code only")

    class Template(module.AbstractTemplate):  # type: ignore[misc, name-defined]
        key = handle
        prefer_literal = True

        def generic(self, args: Sequence[NumbaType], keywords: Any) -> Any:
            return module.signature(_result_type(intrinsic, args), *args)

    def lower(context: Any, builder: Any, sig: Any, args: Sequence[Any]) -> Any:
        result = intrinsic.build(code_for(context, builder), *map(typed, sig.args, args))
        return context.get_dummy_value() if intrinsic.result == "none" else result

    handle.__name__ = name
    register_typing(handle, types.Function(Template))
    register_lowering(handle, types.VarArg(types.Any))(lower)
    return handle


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
    intrinsics = arithmetic.INTRINSICS | memory.INTRINSICS
    return type_names() | {name: register(name, x) for name, x in intrinsics.items()}


def define(source: str, scope: dict[str, Any]) -> tuple[Any, list[NumbaType]]:
    """The function in generated source, and the types of its parameters."""
    scope = dict(scope)
    exec(compile(source, "<flowjit kernel>", "exec"), scope)
    function = scope[FUNCTION_NAME]
    declared = [kind for name, kind in function.__annotations__.items() if name != "return"]
    return function, [x if isinstance(x, Pointer) else value_type(x.element) for x in declared]
