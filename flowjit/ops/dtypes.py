"""Dtypes: their limits, the default one, tests such as `is_complex`, and `FloatTensor` etc."""

from __future__ import annotations

from math import floor, log10
from typing import Any

from flowjit.core import arguments, promotion
from flowjit.core.composite import composite
from flowjit.core.op import forget_plans
from flowjit.core.registry import public
from flowjit.core.tensor import Operand, Tensor
from flowjit.ir import dtypes
from flowjit.ir.dtypes import F32, FLOATS, DType
from flowjit.ops.creation import legacy_constructor


class finfo:
    """The limits of a floating-point dtype, which defaults to `get_default_dtype()`."""

    def __init__(self, type: Any = None) -> None:
        of = arguments.dtype("finfo", type, promotion.default_float()).real
        if of not in FLOATS:
            raise TypeError(f"finfo: {of.name} is not a floating-point dtype; use iinfo")
        fraction, greatest = arguments.FLOAT_FORMATS[of]
        self.dtype, self.bits, self.eps = of.name, of.bits, 2.0**-fraction
        self.max, self.min = arguments.LARGEST_FINITE[of], -arguments.LARGEST_FINITE[of]
        self.tiny = self.smallest_normal = 2.0 ** (1 - greatest)
        self.resolution = float(f"1e-{floor(fraction * log10(2))}")

    def __repr__(self) -> str:
        return f"{self.__class__.__name__}({', '.join(f'{k}={x}' for k, x in vars(self).items())})"


class iinfo:
    """The limits of an integer dtype."""

    def __init__(self, type: Any) -> None:
        of = arguments.dtype("iinfo", type, F32)
        if of.kind not in ("int", "uint"):
            raise TypeError(f"iinfo: {of.name} is not an integer dtype")
        self.dtype, self.bits = of.name, of.bits
        self.min, self.max = map(int, dtypes.value_range(of))

    __repr__ = finfo.__repr__


@public("function")
def get_default_dtype() -> DType:
    """The default floating-point dtype, which Python floats are converted to."""
    return promotion.default_float()


@public("function")
def set_default_dtype(d: DType) -> None:
    """Sets the default floating-point dtype, for all threads."""
    if not isinstance(d, DType) or d not in FLOATS:
        raise arguments.wrong_type("set_default_dtype", "d", "a floating-point dtype", d)
    if d is not promotion.default_float():
        promotion.DEFAULT_FLOAT[0] = d
        forget_plans()


@composite("function")
def result_type(tensor1: Operand, tensor2: Operand) -> DType:
    """The dtype of arithmetic between two tensors or numbers."""
    return promotion.result_type(tensor1, tensor2)


@composite("function")
def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a floating-point one."""
    return input.is_floating_point()


@composite("function")
def is_complex(input: Tensor) -> bool:
    """Whether the dtype is a complex one."""
    return input.is_complex()


class _Typed(type):
    """The metaclass of `FloatTensor` etc. `isinstance` goes by the dtype and the device."""

    dtype: DType
    is_cuda: bool

    def __call__(cls, *given: Any, device: Any = None) -> Tensor:
        result = legacy_constructor(given, device or ("cuda" if cls.is_cuda else None), cls.dtype)
        if result.dtype is not cls.dtype:
            raise arguments.wrong_type(cls.__name__, "a tensor", cls.dtype.name, result)
        return result

    def __instancecheck__(cls, value: object) -> bool:
        is_alike = isinstance(value, Tensor) and value.dtype is cls.dtype
        return is_alike and getattr(value, "is_cuda", None) == cls.is_cuda


def typed_constructor(name: str, dtype: DType, is_cuda: bool = False) -> Any:
    module = "flowjit.cuda" if is_cuda else "flowjit"
    return _Typed(f"{name}Tensor", (), {"dtype": dtype, "is_cuda": is_cuda, "__module__": module})


_NAMES = "Bool", "Byte", "Char", "Short", "Int", "Long", "Half", "BFloat16", "Float", "Double"
_TYPED = {
    dtype: public("function")(typed_constructor(name, dtype))
    for name, dtype in zip(_NAMES, dtypes.ALL, strict=True)
}
_UNLISTED = {x: f"UInt{x.bits}Tensor" for x in dtypes.WIDE_UNSIGNED}
_UNLISTED |= {dtypes.C64: "ComplexFloatTensor", dtypes.C128: "ComplexDoubleTensor"}


@public("method", name="type")
def _type(self: Tensor, dtype: Any = None, non_blocking: bool = False) -> Any:
    """Returns the name of this tensor's type, or casts to a dtype, a tensor type or its name."""
    if dtype is None:
        name = _UNLISTED.get(self.dtype) or _TYPED[self.dtype].__name__
        return f"{dtypes.shown_package[0]}.{'cuda.' * self.is_cuda}{name}"
    if isinstance(dtype, str):
        *path, name = dtype.split(".")
        if named := [of for of, typed in _TYPED.items() if typed.__name__ == name]:
            return (self.cuda() if "cuda" in path else self.cpu()).to(named[0])
    if isinstance(dtype, _Typed):
        return (self.cuda() if dtype.is_cuda else self.cpu()).to(dtype.dtype)
    return self.to(dtype=dtype)
