"""`complex`, `polar` and `conj`, and the tests and transposes that go with conjugates."""

from __future__ import annotations

from flowjit.core import promotion
from flowjit.core.composite import composite, require_same_dtype
from flowjit.core.op import Op, like_operands
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp
from flowjit.ir import build
from flowjit.ir.dtypes import BOOL, F32, F64
from flowjit.ir.graph import Value
from flowjit.ir.scalar import complex_, imag, real


def _define_complex(x: Value, y: Value) -> Value:
    promotion.common_shape("complex", x.shape, y.shape)
    return build.map_(complex_, x, y)


_complex = Op(
    "complex",
    _define_complex,
    like_operands,
    vjp=Vjp("x y", x=lambda grad: grad.real, y=lambda grad: grad.imag, on_complex="as_is"),
)
_conj: Op = Op(
    "conj",
    lambda z: build.map_(lambda x: complex_(real(x), -imag(x)), z),
    like_operands,
    vjp=Vjp("z", z=lambda grad: conj(grad), on_complex="as_is"),
)


def _require_parts(**parts: Tensor) -> None:
    require_same_dtype(**parts)
    if (dtype := next(iter(parts.values())).dtype) not in (F32, F64):
        raise RuntimeError(f"{' and '.join(parts)} must be float32 or float64, not {dtype.name}")


@composite("function out", name="complex")
def from_parts(real: Tensor, imag: Tensor) -> Tensor:
    """The complex numbers with these real and imaginary parts.

    >>> flow.complex(flow.tensor([1.0]), flow.tensor([2.0]))
    tensor([1.+2.j])
    """
    _require_parts(real=real, imag=imag)
    return _complex.run((), real, imag)


@composite("function out")
def polar(abs: Tensor, angle: Tensor) -> Tensor:
    """The complex numbers with these absolute values and angles."""
    _require_parts(abs=abs, angle=angle)
    return _complex.run((), abs * angle.cos(), abs * angle.sin())


@composite("function method")
def conj(input: Tensor) -> Tensor:
    """The complex conjugate, in new memory. For a real tensor, it is `input` itself."""
    return _conj.run((), input) if input.is_complex() else input


@composite("function method in_place")
def conj_physical(input: Tensor) -> Tensor:
    """The same as `conj`."""
    return conj(input)


@composite("function method", aliases="resolve_neg")
def resolve_conj(input: Tensor) -> Tensor:
    """`input` itself, since no tensor defers a conjugation or a negation."""
    return input


@composite("function method", aliases="is_neg")
def is_conj(input: Tensor) -> bool:
    """False, since no tensor defers a conjugation or a negation."""
    return False


@composite("function method")
def isreal(input: Tensor) -> Tensor:
    """Whether the imaginary part of each element is zero."""
    return input.imag == 0 if input.is_complex() else input.new_ones(input.shape, dtype=BOOL)
