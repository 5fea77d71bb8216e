"""3x3 convolutions by Winograd's F(4, 3), down the columns: half of the multiplications.

A direct sum's rounding error is in proportion to the sizes of its own products. Winograd's is in
proportion to all products of a column of taps with six rows of the input, most of which cancel.
The two agree only where those other products are no larger than the result's own. So each pass ends
in a kernel that finds the results where they may be larger, and computes those again directly.

Summing the sizes of each result's own products would cost as much as the convolution. The tests use
statistics that take a pass or two over each operand, and anything that is not finite fails them.
Their limits were chosen on ResNet-50 in training, from random and from published weights.
"""

from flowjit.ops.nn.winograd.transforms import (
    forward,
    input_gradient,
    is_faster,
    is_faster_for_weights,
    weight_gradient,
)

__all__ = ["forward", "input_gradient", "is_faster", "is_faster_for_weights", "weight_gradient"]
