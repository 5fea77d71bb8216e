"""Complex matrices as real ones of twice the order, so that the real kernels can solve them.

Each element a + bi becomes the block [[a, -b], [b, a]]. That keeps sums and products, and turns the
conjugate transpose into the transpose.
"""

from flowjit.core.tensor import Tensor
from flowjit.ops.shape.cat_split import stack
from flowjit.ops.shape.complex_views import view_as_complex


def real_columns(B: Tensor) -> Tensor:
    """The first column of each block, which is enough for the right side of a system."""
    return stack([B.real, B.imag], -2).flatten(-3, -2)


def real_form(A: Tensor) -> Tensor:
    second = stack([-A.imag, A.real], -2).flatten(-3, -2)
    return stack([real_columns(A), second], -1).flatten(-2)


def complex_columns(X: Tensor) -> Tensor:
    """The inverse of `real_columns`."""
    return view_as_complex(stack([X[..., ::2, :], X[..., 1::2, :]], -1))


def complex_info(info: Tensor) -> Tensor:
    """The position of a failure in the complex matrix, from that in its real form."""
    return (info + 1) // 2
