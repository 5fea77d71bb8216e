"""`finfo` and `iinfo`, the default dtype, and the typed constructors."""

import ml_dtypes
import numpy as np
import pytest

import flowjit as flow
from tests.support import FLOATS, INTEGERS, numpy_dtype

pytestmark = pytest.mark.mostly_interpreted


@pytest.mark.parametrize("name", FLOATS + INTEGERS)
def test_limits_are_numpys(name):
    kind, fields = (
        ("finfo", "bits eps min max tiny") if name in FLOATS else ("iinfo", "bits min max")
    )
    ours, wanted = (
        getattr(flow, kind)(getattr(flow, name)),
        getattr(ml_dtypes, kind)(numpy_dtype(name)),
    )
    assert all(getattr(ours, x) == np.asarray(getattr(wanted, x)).item() for x in fields.split())


def test_the_default_dtype_reaches_plans_that_exist():
    @flow.op
    def halved(x):
        return x / 2

    def dtypes():
        whole = flow.arange(3)
        made = [
            flow.ones(2),
            flow.tensor(1.5),
            flow.rand(2),
            flow.Tensor([1]),
            whole / 2,
            whole.sin(),
        ]
        return {x.dtype for x in [*made, halved(whole), third(whole)]}

    third = flow.compile(lambda x: x / 3 + 0.5)
    assert dtypes() == dtypes() == {flow.float32}
    flow.set_default_dtype(flow.float64)
    try:
        assert dtypes() == {flow.get_default_dtype()} == {flow.float64}
    finally:
        flow.set_default_dtype(flow.float32)
    assert dtypes() == {flow.float32}


def test_typed_constructors():
    x = flow.LongTensor([[1, 2]])
    assert (x.dtype, x.tolist(), flow.BoolTensor(2, 3).shape) == (flow.int64, [[1, 2]], (2, 3))
    assert isinstance(x, flow.LongTensor) and not isinstance(x, flow.FloatTensor)
    assert (
        x.type() == "flowjit.LongTensor" and x.new([3]).dtype is x.new_tensor(1.5).dtype is x.dtype
    )
    for wanted in (flow.DoubleTensor, flow.float64, "torch.DoubleTensor"):
        assert x.type(wanted).dtype is flow.float64
