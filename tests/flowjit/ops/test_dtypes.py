"""Dtype limits, constructors, result tuples, and what all composite ops share."""

import copy
import pickle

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


def test_result_tuples_survive_copies():
    found = flow.tensor([[3.0, 1.0]]).min(dim=1)
    for twin in (copy.deepcopy(found), pickle.loads(pickle.dumps(found))):
        assert (twin.values.tolist(), twin.indices.tolist()) == ([1], [1])


def test_assert_close_says_where_the_difference_is():
    a, b = flow.zeros(2, 3), flow.zeros(2, 3)
    flow.testing.assert_close({"x": [a, 1.0]}, {"x": [b + 9e-6, 1.0]})
    b[1, 2] = 0.5
    with pytest.raises(AssertionError, match=r"(?s)1 / 6.*0.5 at index \(1, 2\).*item \['x'\]"):
        flow.testing.assert_close({"x": a}, {"x": b})
    for pair in ((a, a.double()), (a, a[0]), (a / 0, a / 0), ([a], [a, a]), (2**60, 2**60 + 1)):
        with pytest.raises(AssertionError):
            flow.testing.assert_close(*pair)


@pytest.mark.parametrize(
    ("ask", "kind"),
    [
        (lambda: flow.complex64, "complex"),
        (lambda: flow.linalg.eig, "complex"),
        (lambda: flow.tensor([1j]), "complex"),
        (lambda: flow.sparse_coo_tensor, "sparse"),
        (lambda: flow.ones(2).to_sparse(), "sparse"),
        (lambda: flow.quantize_per_tensor, "quantised"),
    ],
)
def test_what_is_out_of_scope_says_so(ask, kind):
    with pytest.raises(
        (AttributeError, NotImplementedError, TypeError), match=f"{kind} tensors are out of scope"
    ):
        ask()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: flow.cat([x, 3]), TypeError, r"cat: tensors\[1\] must be a Tensor, not 3"),
        (lambda x: flow.cat([x, x.T]), RuntimeError, r"cat: shapes \[2, 3\] and \[3, 2\]"),
        (lambda x: x.sort(1.0), TypeError, "sort: dim must be an int, not 1.0"),
        (lambda x: x.topk(2, dim=2), IndexError, "topk: dim must be in .* but is 2"),
        (lambda x: x.tril(colour=1), TypeError, "tril.*'colour'"),
        (lambda x: x.unsqueeze(1).unsqueeze(True) + x.unsqueeze(True), TypeError, "not True"),
        (lambda x: flow.einsum("ij,ij", x, x.T), RuntimeError, "einsum: .* i has both .* 2 and 3"),
        (lambda x: x[0, :1].expand(2**40).unbind(), RuntimeError, "unbind: .* the limit is"),
    ],
)
def test_errors_name_the_op_and_the_value(call, error, message):
    with pytest.raises(error, match=message):
        call(flow.ones(2, 3))


def test_out_may_be_an_input_and_is_untouched_by_an_error():
    x = flow.tensor([3.0, 1.0, 2.0])
    assert flow.roll(x, 1, out=x) is x and x.tolist() == [2, 3, 1]
    with pytest.raises(RuntimeError, match="cannot be written"):
        flow.sort(x, out=(x, flow.empty(3, dtype=flow.bool)))
    assert x.tolist() == [2, 3, 1]


def test_pieces_share_one_step_of_backward_and_can_be_written_to():
    leaf = flow.ones(500, 2, requires_grad=True)
    assert len({row.grad_fn for row in leaf}) == 1
    whole = leaf * 1
    first, second = whole.unbind(1)
    first.mul_(3)
    (whole.sum() + 10 * second.sum() + 100 * first.sum()).backward()
    assert leaf.grad[0].tolist() == [303, 11]
