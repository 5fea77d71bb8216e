"""Quantised weights: the ops that unpack them, alone or in the prologue of a product.

A row is cut into groups. `codes` has the shape (..., groups, bytes), and `scales` and `offsets`
(..., groups). `docs/quantization.md` has the format.
"""

from __future__ import annotations

from typing import Any

from flowjit.core.composite import composite, require_same_dtype
from flowjit.core.errors import InvalidError
from flowjit.core.op import Op
from flowjit.core.precision import widened
from flowjit.core.registry import Samples
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import NOT_IMPLEMENTED, Vjp
from flowjit.ir import affine, build
from flowjit.ir.affine import Affine
from flowjit.ir.dtypes import FLOATS, I8, I32, U8
from flowjit.ir.graph import Shape, Value
from flowjit.ir.scalar import Expr, cast, fma
from flowjit.ops.shape.repeat_pad import pad


def _weights(codes: Value, scales: Value, offsets: Value | None) -> Value:
    """Of shape (..., groups, codes in a byte, bytes), in which a row's elements are in order."""
    given = [scales, *filter(None, [offsets])]
    if codes.dtype is not (U8 if offsets else I8) or any(
        x.shape != codes.shape[:-1] or x.dtype is not scales.dtype or x.dtype not in FLOATS
        for x in given
    ):
        kinds = ", ".join(f"{x.dtype.name}{list(x.shape)}" for x in (codes, *given))
        raise InvalidError(f"the codes, scales and offsets do not belong together: {kinds}")
    rank = len(scales.shape)
    shape = (*scales.shape, len(given), codes.shape[-1])
    codes = build.broadcast(codes, shape, [*range(rank), rank + 1])
    given = [build.broadcast(widened(x), shape, range(rank)) for x in given]
    if offsets is None:
        return build.map_(lambda code, scale: cast(code, scale.dtype) * scale, codes, *given)

    def unpacked(byte: Expr, shift: Expr, scale: Expr, offset: Expr) -> Expr:
        return fma(cast((cast(byte, I32) >> cast(shift, I32)) & 15, scale.dtype), scale, offset)

    return build.map_(unpacked, codes, build.iota(shape, (*[0] * rank, 4, 0)), *given)


def _define_dequantize(codes: Value, scales: Value, offsets: Value | None = None) -> Value:
    return build.cast(_weights(codes, scales, offsets), scales.dtype)


def _define_linear(input: Value, *rest: Any) -> Value:
    *given, has_bias = rest
    bias = given.pop() if has_bias else None
    weights = _weights(given[0], given[1], given[2] if len(given) > 2 else None)
    (outputs, _, parts, length), n = weights.shape, len(input.shape) - 1
    domain: Shape = (*input.shape[:-1], *weights.shape)
    column = Affine(0, ((n + 1, parts * length), (n + 2, length), (n + 3, 1)))
    rows = build.reindex(widened(input), domain, (*affine.identity(n), column))
    result = build.contract(rows, build.broadcast(weights, domain), range(n + 1, n + 4))
    if bias is not None and bias.shape != (outputs,):
        raise InvalidError(f"bias must have shape [{outputs}], not {list(bias.shape)}")
    result = result if bias is None else build.map_(Expr.__add__, result, widened(bias))
    return build.cast(result, input.dtype)


_dequantize = Op(
    "dequantize", _define_dequantize, listed_as="quantized_linear", vjp=NOT_IMPLEMENTED
)


def dequantize(length: int, codes: Tensor, *factors: Tensor) -> Tensor:
    """The first `length` elements of each row. `factors` are the scales and any offsets."""
    return _dequantize.run((), codes, *factors).flatten(-3)[..., :length]


def _linear_op(names: str, **rules: Any) -> Op:
    return Op("quantized_linear", _define_linear, vjp=Vjp(names, **rules))


def _gradient_8(grad: Tensor, codes: Tensor, scales: Tensor, input_shape: Shape) -> Tensor:
    return grad @ dequantize(input_shape[-1], codes, scales)


def _gradient_4(
    grad: Tensor, codes: Tensor, scales: Tensor, offsets: Tensor, input_shape: Shape
) -> Tensor:
    return grad @ dequantize(input_shape[-1], codes, scales, offsets)


# By the number of the scales and offsets.
_LINEAR = {
    1: _linear_op("input codes scales bias", input=_gradient_8, bias=lambda grad: grad),
    2: _linear_op("input codes scales offsets bias", input=_gradient_4, bias=lambda grad: grad),
}


def _examples(f: Any, t: Samples) -> list[Tensor]:
    x, scales = t(3, 24), t(5, 2, dtype=I8).to(t.dtype) / 64
    weights = (t(5, 2, 12, dtype=I8), scales), (t(5, 2, 6, dtype=U8), scales, scales)
    for given in weights:
        dequantize(24, *given)
    return [f(x, 24, bias, *given) for given in weights for bias in (None, t(5))]


@composite("replayed", FLOATS, _examples)
def quantized_linear(
    input: Tensor, length: int, bias: Tensor | None, codes: Tensor, *factors: Tensor
) -> Tensor:
    """`linear` with the weight `dequantize(length, codes, *factors)`, which is never stored."""
    require_same_dtype(input=input, weight=factors[0], bias=input if bias is None else bias)
    padding = codes.shape[1] * codes.shape[2] * len(factors) - length
    if input.shape[-1:] != (length,):
        wanted = [codes.shape[0], length]
        raise InvalidError(
            f"input of shape {list(input.shape)} does not suit weight of shape {wanted}"
        )
    operands = pad(input, (0, padding)) if padding else input, codes, *factors
    added = [] if bias is None else [bias]
    return _LINEAR[len(factors)].run((bool(added),), *operands, *added)
