"""The ops, a family to a file. Each one's `Methods` class lists its Tensor methods."""

import sys

from flowjit.core.tensor import Tensor
from flowjit.ops import (
    arithmetic,
    comparison,
    copying,
    creation,
    elementary,
    exchange,
    gradients,
    indexing,
    inverse,
    logic,
    masking,
    normalising,
    printing,
    products,
    reductions,
    scans,
    sharing,
    views,
)


class Methods(
    arithmetic.Methods,
    comparison.Methods,
    copying.Methods,
    creation.Methods,
    elementary.Methods,
    exchange.Methods,
    gradients.Methods,
    indexing.Methods,
    inverse.Methods,
    logic.Methods,
    masking.Methods,
    normalising.Methods,
    printing.Methods,
    products.Methods,
    reductions.Methods,
    scans.Methods,
    sharing.Methods,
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
