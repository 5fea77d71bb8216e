"""The ops, a family to a file. Each one's `Methods` class lists its Tensor methods."""

import sys

from flowjit.core.tensor import Tensor
from flowjit.ops import (
    algebra,
    aliases,
    arithmetic,
    blending,
    calculus,
    clamping,
    closeness,
    comparison,
    copying,
    creation,
    divisors,
    dtype_info,
    einstein,
    elementary,
    exchange,
    extremes,
    floats,
    gathering,
    gradients,
    indexing,
    joining,
    logic,
    masking,
    normalising,
    norms,
    ordering,
    out_of_scope,
    printing,
    products,
    reductions,
    repeating,
    reshaping,
    rounding,
    sampling,
    scans,
    scattering,
    sets,
    sharing,
    special,
    statistics,
    triangles,
    trigonometry,
    views,
)
from flowjit.ops.linalg import determinants, elimination, functions, inverse, lapack, triangular


class Methods(
    algebra.Methods,
    aliases.Methods,
    arithmetic.Methods,
    blending.Methods,
    calculus.Methods,
    clamping.Methods,
    closeness.Methods,
    comparison.Methods,
    copying.Methods,
    creation.Methods,
    determinants.Methods,
    divisors.Methods,
    dtype_info.Methods,
    einstein.Methods,
    elementary.Methods,
    elimination.Methods,
    exchange.Methods,
    extremes.Methods,
    floats.Methods,
    functions.Methods,
    gathering.Methods,
    gradients.Methods,
    indexing.Methods,
    inverse.Methods,
    joining.Methods,
    lapack.Methods,
    logic.Methods,
    masking.Methods,
    normalising.Methods,
    norms.Methods,
    ordering.Methods,
    out_of_scope.Methods,
    printing.Methods,
    products.Methods,
    reductions.Methods,
    repeating.Methods,
    reshaping.Methods,
    rounding.Methods,
    sampling.Methods,
    scans.Methods,
    scattering.Methods,
    sets.Methods,
    sharing.Methods,
    special.Methods,
    statistics.Methods,
    triangles.Methods,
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
