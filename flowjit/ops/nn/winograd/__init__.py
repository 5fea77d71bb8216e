"""3x3 convolutions by Winograd's F(4, 3) along the height, which halves the multiplications.

A direct sum's rounding error is proportional to the magnitudes of its own products. Winograd's is
proportional to all products of a column of taps with six rows of the input, most of which cancel.
It is as accurate only where those other products are no larger than the result's own. So each pass
ends with a repair kernel, which finds the results where they may be, and recomputes them directly.

Summing the magnitudes of each result's own products would cost as much as the convolution. So the
repairs test statistics that take a pass or two over each operand, and any inf or NaN fails a test.
The thresholds were chosen on ResNet-50 in training, from random and from published weights.
"""
