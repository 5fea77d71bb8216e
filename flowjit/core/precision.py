"""Where the user allows a GPU to round the factors of float32 products to TF32.

The rounding is part of the op's graph. So it shows in a dump and is kept by an export, and a
schedule takes tensor cores only for factors that they hold exactly.
"""

from contextvars import ContextVar
from typing import Literal

from flowjit.ir import build
from flowjit.ir.dtypes import F32, compute_type
from flowjit.ir.formulas.basic import round_to_tf32
from flowjit.ir.graph import Shape, Value

Product = Literal["matmul", "conv"]

allows_tf32: set[Product] = set()
# While an op on a GPU is defined: what was allowed when it was called.
tf32_at_call: ContextVar[frozenset[Product]] = ContextVar("tf32_at_call", default=frozenset())


def widened(operand: Value) -> Value:
    """In the dtype of the sum. The cast is the GEMM's prologue, so nothing is copied."""
    return build.cast(operand, compute_type(operand.dtype))


def as_factor(operand: Value, product: Product, extents: Shape = ()) -> Value:
    """`extents` are M, N and K. If one is 1, it is a vector's product, and TF32 gains nothing."""
    if operand.dtype is F32 and product in tf32_at_call.get() and 1 not in extents:
        return build.map_(round_to_tf32, operand)
    return widened(operand)
