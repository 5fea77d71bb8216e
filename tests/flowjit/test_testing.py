"""`flowjit.testing`."""

import pytest

import flowjit as flow

pytestmark = pytest.mark.mostly_interpreted


def test_assert_close_says_where_the_difference_is():
    a, b = flow.zeros(2, 3), flow.zeros(2, 3)
    flow.testing.assert_close({"x": [a, 1.0]}, {"x": [b + 9e-6, 1.0]})
    b[1, 2] = 0.5
    with pytest.raises(AssertionError, match=r"(?s)1 / 6.*0.5 at index \(1, 2\).*item \['x'\]"):
        flow.testing.assert_close({"x": a}, {"x": b})
    for pair in ((a, a.double()), (a, a[0]), (a / 0, a / 0), ([a], [a, a]), (2**60, 2**60 + 1)):
        with pytest.raises(AssertionError):
            flow.testing.assert_close(*pair)
