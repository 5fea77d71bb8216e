"""The standard's type promotion, and its functions of dtypes."""

from __future__ import annotations

from collections.abc import Iterable
from functools import reduce
from typing import Any

import flowjit as flow
from flowjit.core import arguments
from flowjit.core.composite import checked, require_choice
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import BOOL, C128, F64, I16, I32, I64, DType, complex_type, value_range

__all__ = [
    *("astype", "can_cast", "finfo", "iinfo", "isdtype", "result_type"),
]

KINDS = {
    "bool": ("bool",),
    "signed integer": ("int",),
    "unsigned integer": ("uint",),
    "integral": ("int", "uint"),
    "real floating": ("float",),
    "complex floating": ("complex",),
    "numeric": ("int", "uint", "float", "complex"),
}
# These are NumPy's. SciPy assumes them of any library that it does not know by name.
DEFAULTS = {bool: BOOL, int: I64, float: F64, complex: C128}
_SIGNED_THAT_HOLDS = {8: I16, 16: I32, 32: I64}


def is_integral(dtype: DType) -> bool:
    return dtype.kind in KINDS["integral"]


def _promote(a: DType, b: DType) -> DType:
    if a is b:
        return a
    if not (is_integral(a) and is_integral(b)):
        # The standard leaves a mixture of kinds open, so it is as for the operators.
        return a if b is BOOL else b if a is BOOL else flow.promote_types(a, b)
    if a.kind != b.kind:
        signed, unsigned = (a, b) if a.is_signed else (b, a)
        if unsigned.bits not in _SIGNED_THAT_HOLDS:
            raise TypeError(f"{a.name} and {b.name} have no common dtype; cast one of them")
        a, b = signed, _SIGNED_THAT_HOLDS[unsigned.bits]
    return a if a.bits > b.bits else b


def with_number(dtype: DType, number: Any) -> DType:
    """A Python number changes a dtype only if it is of a higher kind."""
    own = DEFAULTS[arguments.number_type(number)]
    if flow.can_cast(own, dtype):
        return dtype
    return complex_type(dtype) if dtype.is_floating_point else own


def common_dtype(*operands: Any) -> DType:
    """For tensors, dtypes and Python numbers. Unlike in PyTorch, a 0-d tensor counts in full."""
    given = [x.dtype if isinstance(x, Tensor) else x for x in operands]
    dtypes = [x for x in given if isinstance(x, DType)]
    # Floats come first, since they have a common dtype with integers that have none themselves.
    dtypes.sort(key=lambda x: not x.is_differentiable)
    numbers = (x for x in given if not isinstance(x, DType))
    return reduce(with_number, numbers, reduce(_promote, dtypes, BOOL))


def require_fit(dtype: DType | None, numbers: Iterable[Any]) -> None:
    """Refuses an int that `dtype` cannot hold. PyTorch wraps a negative one if it is unsigned."""
    if isinstance(dtype, DType) and is_integral(dtype):
        low, high = value_range(dtype)
        for number in numbers:
            if isinstance(number, int) and not low <= number <= high:
                raise OverflowError(f"{number} does not fit in {dtype.name}")


def _wrapped(number: Any, dtype: DType, like: Tensor) -> Tensor:
    """An int that does not fit must not wrap around. A float may round to an infinity."""
    require_fit(dtype, [number])
    wide = C128 if dtype.is_complex else F64 if dtype.is_floating_point else dtype
    return like.new_full((), number, dtype=wide)


def promoted(*operands: Any, dtype: DType | None = None) -> list[Tensor]:
    """The tensors and Python numbers as tensors of `dtype`, which defaults to their common one."""
    like = next((x for x in operands if isinstance(x, Tensor)), None)
    if like is None:
        raise TypeError(f"needs at least one Tensor, not only {list(operands)}")
    dtype = dtype or common_dtype(*operands)
    return [(x if isinstance(x, Tensor) else _wrapped(x, dtype, like)).to(dtype) for x in operands]


def floating(dtype: DType) -> DType:
    return dtype if dtype.is_differentiable else F64


def as_floating(x: Tensor) -> Tensor:
    return x.to(floating(x.dtype))


def as_indices(name: str, x: Tensor) -> Tensor:
    """The standard indexes with any integer dtype, and PyTorch with few."""
    if not is_integral(x.dtype):
        raise TypeError(f"{name} must hold integers, not {x.dtype.name}")
    indices = x.long()
    # The largest values of uint64 would otherwise count from the end.
    return indices.where(indices >= 0, 2**63 - 1) if x.dtype is flow.uint64 else indices


def _dtype_of(op: str, name: str, value: object) -> DType:
    found = value.dtype if isinstance(value, Tensor) else value
    if not isinstance(found, DType):
        raise arguments.wrong_type(op, name, "a flowjit dtype or array", value)
    return found


@checked
def astype(x: Tensor, dtype: DType, /, *, copy: bool = True, device: Any = None) -> Tensor:
    """`x` in another dtype. Without `copy`, it is `x` itself if nothing has to change."""
    if x.dtype.is_complex and not dtype.is_complex and dtype is not BOOL:
        raise TypeError(f"{dtype.name} would lose the imaginary part; cast real(x) or imag(x)")
    return x.to(device, dtype, copy=copy)


def can_cast(from_: DType | Tensor, to: DType, /) -> bool:
    """Whether the standard promotes the two dtypes to `to`."""
    a, b = _dtype_of("can_cast", "from_", from_), _dtype_of("can_cast", "to", to)
    if is_integral(a) and is_integral(b):
        return a.bits <= b.bits if a.kind == b.kind else b.is_signed and a.bits < b.bits
    return a is b or (a.is_differentiable and b.is_differentiable and _promote(a, b) is b)


def finfo(type: DType | Tensor, /) -> Any:
    """The `bits`, `eps`, `max`, `min`, `smallest_normal` and real `dtype` of a floating type."""
    dtype = _dtype_of("finfo", "type", type)
    limits: Any = flow.finfo(dtype)
    limits.dtype = dtype.real
    return limits


def iinfo(type: DType | Tensor, /) -> Any:
    """The `bits`, `max`, `min` and `dtype` of an integer type."""
    dtype = _dtype_of("iinfo", "type", type)
    limits: Any = flow.iinfo(dtype)
    limits.dtype = dtype
    return limits


@checked
def isdtype(dtype: DType, kind: Any) -> bool:
    """Whether `dtype` is of a kind such as "integral", is that dtype, or matches any of a tuple."""
    kinds = kind if isinstance(kind, tuple) else (kind,)
    for one in kinds:
        if not isinstance(one, DType):
            require_choice("kind", arguments.string("isdtype", "kind", one), *KINDS)
    return any(x is dtype or dtype.kind in KINDS.get(x, ()) for x in kinds)


@checked
def result_type(*arrays_and_dtypes: Any) -> DType:
    """The dtype that these arrays, dtypes and Python numbers are promoted to."""
    if not any(isinstance(x, Tensor | DType) for x in arrays_and_dtypes):
        raise ValueError(f"needs an array or a dtype, not only {list(arrays_and_dtypes)}")
    operands = (
        x if isinstance(x, DType) else arguments.operand("result_type", "each argument", x)
        for x in arrays_and_dtypes
    )
    return common_dtype(*operands)
