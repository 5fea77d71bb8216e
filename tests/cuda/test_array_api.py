"""The array API standard's namespace on a GPU."""

import numpy as np

import flowjit as flow


def floored(x):
    """Each array that it makes must land on the device of `x`."""
    xp = x.__array_namespace__()
    return xp.maximum(xp.maximum(x, 0.1), xp.asarray([0.0, 5.0, -1.0], device=x.device))


def test_a_portable_function_stays_on_the_gpu(gpu):
    x = np.array([[1.5, np.nan, -2.0], [np.nan, 4.0, 0.7]])
    xp = flow.array_api
    device = xp.__array_namespace_info__().devices()[1]
    found = floored(xp.asarray(x, device=device))
    assert found.is_cuda and found.device == device
    np.testing.assert_allclose(found.to_device("cpu").numpy(), floored(x), 1e-14, strict=True)
