from math import inf

import pytest

import flowjit as flow
from flowjit.nn import functional as F


@pytest.mark.mostly_interpreted
def test_a_dilated_window_may_hold_only_padding():
    x = flow.tensor([[[1.0, 2.0, 3.0], [6.0, 5.0, 4.0]]], requires_grad=True)
    # The taps are rows -1 and 2, and the image has only rows 0 and 1.
    y = F.max_pool2d(x, (2, 1), stride=1, padding=(1, 0), dilation=(3, 1))
    assert y.tolist() == [[[-inf] * 3]]
    assert not flow.autograd.grad(y.sum(), x)[0].any()
    # The taps are columns -1 and 3.
    values, _ = F.max_pool1d(x, 2, stride=1, padding=1, dilation=4, return_indices=True)
    assert values.tolist() == [[[-inf], [-inf]]]
