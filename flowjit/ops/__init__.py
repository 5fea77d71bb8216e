"""The ops, a family to a file. Each one's `Methods` class lists its Tensor methods."""

import sys

from flowjit.autograd import api as gradients
from flowjit.core.tensor import Tensor
from flowjit.ops import aliases, creation, dtypes, random, sort, unique, unsupported
from flowjit.ops.index import gather, getitem, scatter
from flowjit.ops.interop import dlpack, numpy, printing
from flowjit.ops.linalg import (
    blas,
    determinants,
    einsum,
    inverse,
    lapack,
    lu,
    matmul,
    matrix_functions,
    triangular,
)
from flowjit.ops.pointwise import (
    arithmetic,
    clamp,
    comparison,
    exp_log,
    float_bits,
    gcd,
    isclose,
    lerp_addcmul,
    logic,
    rounding,
    special,
    trigonometry,
    where,
)
from flowjit.ops.reduce import calculus, min_max, norm, scan, softmax, statistics, sum
from flowjit.ops.shape import cat_split, copy, diagonal, repeat_pad, reshape, views


class Methods(
    blas.Methods,
    aliases.Methods,
    arithmetic.Methods,
    lerp_addcmul.Methods,
    calculus.Methods,
    clamp.Methods,
    isclose.Methods,
    comparison.Methods,
    copy.Methods,
    creation.Methods,
    determinants.Methods,
    gcd.Methods,
    dtypes.Methods,
    einsum.Methods,
    exp_log.Methods,
    lu.Methods,
    numpy.Methods,
    min_max.Methods,
    float_bits.Methods,
    matrix_functions.Methods,
    gather.Methods,
    gradients.Methods,
    getitem.Methods,
    inverse.Methods,
    cat_split.Methods,
    lapack.Methods,
    logic.Methods,
    where.Methods,
    softmax.Methods,
    norm.Methods,
    sort.Methods,
    unsupported.Methods,
    printing.Methods,
    matmul.Methods,
    sum.Methods,
    repeat_pad.Methods,
    reshape.Methods,
    rounding.Methods,
    random.Methods,
    scan.Methods,
    scatter.Methods,
    unique.Methods,
    dlpack.Methods,
    special.Methods,
    statistics.Methods,
    diagonal.Methods,
    triangular.Methods,
    trigonometry.Methods,
    views.Methods,
):
    """Type checkers see this as a base of Tensor. At run time its members are copied over."""


for _family in Methods.__bases__:
    for _name, _member in vars(_family).items():
        if callable(_member) or isinstance(_member, property):
            setattr(Tensor, _name, _member)

FUNCTIONS = [
    name for family in Methods.__bases__ for name in sys.modules[family.__module__].__all__
]
