"""Checks and normalises users' arguments. Errors name the op and the argument."""

from __future__ import annotations

import operator
import re
import reprlib
from collections.abc import Sequence
from functools import partial
from math import inf, isfinite, trunc
from typing import Any, TypedDict

import numpy as np

from flowjit.core import device as devices
from flowjit.core.errors import DimensionError, InvalidError, WrongTensorError
from flowjit.core.tensor import Number, Operand, Tensor
from flowjit.core.transfer import only_element
from flowjit.ir import dtypes
from flowjit.ir.dtypes import BF16, BOOL, F16, F32, F64, DType
from flowjit.ir.sizes import Symbolic, example
from flowjit.runtime.array import MAX_DIMENSIONS, Shape

_SEQUENCES = (tuple, list)  # `tuple | list` would build a union at each call.
_COMPLEX = (complex, np.complexfloating)
NUMPY_NAMES = {"x": "input", "axis": "dim", "keepdims": "keepdim"}
# The mantissa bits, and the greatest exponent.
FLOAT_FORMATS = {F16: (10, 15), BF16: (7, 127), F32: (23, 127), F64: (52, 1023)}
LARGEST_FINITE = {x: (2 - 2.0**-bits) * 2.0**top for x, (bits, top) in FLOAT_FORMATS.items()}


class Options(TypedDict, total=False):
    """The keywords that every tensor factory takes."""

    dtype: DType | type | None
    device: devices.DeviceLike
    requires_grad: bool
    memory_format: devices.memory_format
    layout: devices.layout | None
    pin_memory: bool | None
    out: Tensor | None


_brief = reprlib.Repr()
_brief.maxlevel = 2


_ARRAY_NAMES = {
    "numpy": "NumPy array",
    "torch": "PyTorch tensor",
    "jax": "JAX array",
    "jaxlib": "JAX array",
    "cupy": "CuPy array",
    "tensorflow": "TensorFlow tensor",
}


def _type_name(kind: type) -> str:
    """The name of a type, with its module if it could be mistaken for one of flowjit's."""
    plain = kind.__module__.partition(".")[0] in ("builtins", "__main__", "flowjit", "numpy")
    return kind.__name__ if plain else f"{kind.__module__}.{kind.__name__}"


def array_library(value: object) -> str | None:
    """The package that `value` comes from, if it is another library's array."""
    if isinstance(value, Tensor | np.generic | Symbolic):
        return None
    kinds = [x for x in type(value).__mro__ if hasattr(x, "__dlpack__") or hasattr(x, "__array__")]
    package = kinds[-1].__module__.partition(".")[0] if kinds else None
    return None if package == "flowjit" else package  # A placeholder's `__array__` only raises.


def is_array(value: object) -> bool:
    """Whether `value` is one array, of any library, rather than a sequence of arrays."""
    return isinstance(value, Tensor) or array_library(value) is not None


def _conversion(value: object) -> str | None:
    match array_library(value):
        case None:
            return None
        case "numpy":
            return "flowjit.from_numpy(x)"
        case "torch":
            return "flowjit.from_dlpack(x.detach())"
        case _ if hasattr(value, "__dlpack__"):
            return "flowjit.from_dlpack(x)"
    return "flowjit.tensor(numpy.asarray(x))"


def describe(value: object) -> str:
    if isinstance(value, Tensor):
        return f"a {value.dtype.name} tensor of shape {list(value.shape)}"
    if (library := array_library(value)) is not None:
        name, shape = _ARRAY_NAMES.get(library, _type_name(type(value))), getattr(value, "shape", 0)
        return f"a {name} of shape {list(shape)}" if isinstance(shape, tuple) else f"a {name}"
    if isinstance(value, int) and not -(2**256) < value < 2**256:
        return f"an int of {value.bit_length()} bits"
    return f"{_brief.repr(value)} ({_type_name(type(value))})"


def mismatch(wanted: str, value: object) -> str:
    """The text that follows "must be" in an error. For a foreign array, it adds how to convert."""
    text = f"{wanted}, not {describe(value)}"
    if re.search("[Tt]ensor|Parameter", wanted) and (call := _conversion(value)):
        return f"{text}; convert it with {call}"
    return text


def wrong_type(op: str, name: str, wanted: str, value: object) -> TypeError:
    error = WrongTensorError if isinstance(value, Tensor) else TypeError
    return error(f"{op}: {name} must be {mismatch(wanted, value)}")


def tensor(op: str, name: str, value: object) -> Tensor:
    if not isinstance(value, Tensor):
        raise wrong_type(op, name, "a Tensor", value)
    return value


def flag(op: str, name: str, value: object) -> bool:
    if type(value) is not bool and not isinstance(value, np.bool_):
        raise wrong_type(op, name, "a bool", value)
    return bool(value)


def string(op: str, name: str, value: object) -> str:
    if not isinstance(value, str):
        raise wrong_type(op, name, "a str", value)
    return value


def function(op: str, name: str, value: Any) -> Any:
    if not callable(value):
        raise wrong_type(op, name, "a function", value)
    return value


def number_type(value: object) -> type:
    """Its type, which for a size that may vary is the type that it has in eager mode."""
    return type(value.value if isinstance(value, Symbolic) else value)


def integer(op: str, name: str, value: Any) -> int:
    """Accepts ints, NumPy's integers and 0-d integer tensors, but not bools."""
    if type(value) is int or number_type(value) is int:
        return value  # type: ignore[no-any-return]
    if isinstance(value, Tensor):
        acceptable = value.ndim == 0 and value.dtype.kind in ("int", "uint")
    else:
        acceptable = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if not acceptable:
        raise wrong_type(op, name, "an int", value)
    return operator.index(value)


def require_range(name: str, value: Number, least: float, most: float = inf) -> None:
    if not least <= value <= most:
        wanted = f"at least {least}" if most == inf else f"from {least} to {most}"
        raise InvalidError(f"{name} must be {wanted}, not {describe(value)}")


def at_least(op: str, name: str, value: Any, least: int, most: float = inf) -> int:
    require_range(f"{op}: {name}", found := integer(op, name, value), least, most)
    return found


def one_for_each(name: str, given: Any, count: int, what: str = "dimensions") -> list[Any]:
    """A list or tuple of `count` values, or one value that stands for all of them."""
    values = list(given) if isinstance(given, tuple | list) else [given] * count
    if len(values) != count:
        raise InvalidError(f"{name} needs a value for each of {count} {what}, not {given!r}")
    return values


def integers(op: str, name: str, values: Any) -> tuple[int, ...]:
    """Accepts one int, or a tuple or list of ints."""
    if not isinstance(values, _SEQUENCES):
        return (integer(op, name, values),)
    if len(values) > MAX_DIMENSIONS:
        raise InvalidError(f"{op}: {name} has {len(values)} entries; the limit is {MAX_DIMENSIONS}")
    for value in values:
        if type(value) is not int:
            return tuple(map(partial(integer, op, name), values))
    return tuple(values)


def variadic_integers(op: str, name: str, given: Sequence[Any], named: Any = None) -> Shape:
    """The ints in a call that may be written `f(2, 3)`, `f((2, 3))` or `f(name=(2, 3))`."""
    if named is None:
        return integers(op, name, given[0] if len(given) == 1 else given)
    if given:
        raise TypeError(f"{op}: {name} is given twice")
    return integers(op, name, named)


def has_negative(sizes: Sequence[int]) -> bool:
    """`min` would compare dynamic sizes with each other, and need a case for each order."""
    for size in sizes:  # noqa: SIM110
        if size < 0:
            return True
    return False


def shape(op: str, given: Sequence[Any]) -> tuple[int, ...]:
    sizes = variadic_integers(op, "size", given)
    if has_negative(sizes):
        raise InvalidError(f"{op}: size {list(sizes)} has a negative dimension")
    return sizes


def out_of_range(name: str, dim: int, rank: int) -> DimensionError:
    return DimensionError(f"{name} must be in the range [{-rank}, {rank - 1}], but is {dim}")


def dimension(op: str, dim: Any, rank: int, name: str = "dim") -> int:
    """Wraps a negative `dim`, and checks its range. A 0-d tensor accepts 0 and -1."""
    number, limit = dim if type(dim) is int else integer(op, name, dim), rank or 1
    if not -limit <= number < limit:
        raise out_of_range(f"{op}: {name}", number, limit)
    return number % limit


def dimensions(op: str, dims: Sequence[int], rank: int) -> tuple[int, ...]:
    wrapped = tuple([dimension(op, dim, rank) for dim in dims])
    if len(set(wrapped)) != len(wrapped):
        raise InvalidError(f"{op}: dim {list(dims)} names a dimension more than once")
    return wrapped


def dtype(op: str, value: object, default: DType) -> DType:
    if isinstance(value, DType):
        return value
    if value is None:
        return default
    if isinstance(value, type) and value in (bool, int, float, complex):
        return {bool: BOOL, int: dtypes.I64, float: F64, complex: dtypes.C128}[value]
    raise wrong_type(op, "dtype", "a flowjit dtype", value)


def as_number(value: object) -> Number | None:
    if type(value) is float or type(value) is int:
        return value
    if isinstance(value, Symbolic):
        return value  # type: ignore[return-value]
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64):
        return int(value)
    if isinstance(value, float | np.floating):
        return float(value)
    is_bfloat16 = isinstance(value, np.generic) and value.dtype.name == "bfloat16"
    return float(value) if is_bfloat16 else None  # type: ignore[arg-type]


def number(op: str, name: str, value: object) -> Number:
    """Accepts a real number or a 0-d tensor, and returns a Python number."""
    if isinstance(value, Tensor) and value.ndim == 0:
        value = only_element(value)
    found = as_number(value)
    if found is None:
        raise wrong_type(op, name, "a real number or a 0-d Tensor", value)
    return found


def scalar(op: str, name: str, value: object) -> Any:
    """Like `number`, but it may be complex."""
    if isinstance(value, Tensor) and value.ndim == 0:
        return only_element(value)
    return complex(value) if isinstance(value, _COMPLEX) else number(op, name, value)


def as_operand(value: object) -> Any:
    """A tensor or a number, which may be complex, or else None."""
    if isinstance(value, Tensor):
        return value
    found = as_number(value)
    return complex(value) if found is None and isinstance(value, _COMPLEX) else found


def operand(op: str, name: str, value: object, number_allowed: bool = True) -> Operand:
    found: Operand | None = as_operand(value) if number_allowed else tensor(op, name, value)
    if found is None:
        raise wrong_type(op, name, "a Tensor or a number", value)
    return found


def check_64_bits(op: str, value: Number) -> None:
    if not -(2**63) <= value < 2**64:
        raise OverflowError(f"{op}: {describe(value)} does not fit in 64 bits")


def _complex_element(op: str, value: complex, of: DType, name: str) -> Any:
    if of.is_complex:
        return complex(*(element(op, x, of.real, name) for x in (value.real, value.imag)))
    if of is not BOOL and value.imag:
        raise InvalidError(f"{op}: {name} {value} cannot be converted to {of.name}")
    return bool(value) if of is BOOL else element(op, value.real, of, name)


def element(op: str, value: object, of: DType, name: str = "value") -> Number:
    """Converts `value` to a number that dtype `of` can hold. An int never goes through a float."""
    if type(value) is float and abs(value) <= LARGEST_FINITE.get(of, -inf):
        return value
    given: Number = value if type(value) is int else scalar(op, name, value)
    if type(given) is complex:
        return _complex_element(op, given, of, name)
    of = of.real
    if is_int := type(given) is int or number_type(given) is int:
        check_64_bits(op, given)
    if of is BOOL:
        return bool(given)
    if of.is_floating_point:
        if -LARGEST_FINITE[of] <= given <= LARGEST_FINITE[of] or not isfinite(example(given)):
            return given * 1.0  # `float` would pin a symbolic size.
    else:
        low, high = dtypes.value_range(of)
        # An unsigned type takes a negative int in two's complement.
        if (-high if low == 0 and is_int else low) <= given <= high:
            return trunc(given)
    raise InvalidError(f"{op}: {name} {given} cannot be converted to {of.name} without overflow")
