"""Bad input gets an error that names the op that was called, and the value."""

import pytest

import flowjit as flow
from flowjit import nn
from flowjit.nn import functional as F
from flowjit.runtime import object_code


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x.repeat_interleave(-1), RuntimeError, "repeats -1 is negative"),
        (lambda x: x.repeat_interleave(2, output_size=5), RuntimeError, "output_size 5 is wrong"),
        (lambda x: F.group_norm(x, 2), RuntimeError, "group_norm: 3 channels cannot form 2 groups"),
        (lambda x: F.group_norm(x, 0), RuntimeError, "3 channels cannot form 0 groups"),
        (lambda x: x[flow.tensor([0, 2])], IndexError, "index 2 is out of bounds"),
        (lambda x: x[flow.tensor([1, -3])], IndexError, "index -3 is out of bounds"),
        (lambda x: nn.ModuleList([nn.ReLU()])[1], IndexError, "ModuleList: index 1 is out of"),
        (lambda x: nn.Sequential(nn.ReLU())[-2], IndexError, "Sequential: index -2 is out of"),
    ],
)
def test_the_error_names_the_value(call, error, message):
    with pytest.raises(error, match=message):
        call(flow.ones(2, 3))


def test_compiling_for_a_gpu_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setattr(object_code, "find_spec", lambda name: None)
    with pytest.raises(RuntimeError, match=r"pip install 'flowjit\[cuda\]'"):
        flow.dump(flow.neg, flow.ones(3), stage="ptx", target="cuda:sm_90")


def test_an_out_is_not_resized_for_a_result_that_has_no_values():
    """Warnings are errors here, and a real call would warn of the resize."""
    out = flow.zeros(1)
    assert "add" in flow.dump(lambda x: flow.add(x, 1, out=out), flow.ones(3))
    assert out.tolist() == [0]


@pytest.mark.mostly_interpreted
def test_refusals_name_the_op():
    x = flow.ones(3)
    with pytest.raises(RuntimeError, match=r"lerp: .*weight is float64"):
        x.lerp(x, x.double())
    with pytest.raises(RuntimeError, match="max: out needs int64"):
        flow.max(x, 0, out=(flow.zeros(()), flow.zeros(())))
    with pytest.raises(RuntimeError, match="nan_to_num_: a leaf"):
        x.clone().requires_grad_().nan_to_num_()
    assert x.random_(**{"from": 4, "to": 5}).tolist() == [4] * 3


@pytest.mark.mostly_interpreted
@pytest.mark.mostly_interpreted
@pytest.mark.parametrize(
    ("ask", "kind"),
    [
        (lambda: flow.complex32, "complex32"),
        (lambda: flow.sparse_coo_tensor, "sparse"),
        (lambda: flow.ones(2).to_sparse(), "sparse"),
        (lambda: flow.quantize_per_tensor, "quantised"),
    ],
)
def test_what_is_out_of_scope_says_so(ask, kind):
    with pytest.raises(AttributeError, match=f"{kind} tensors are out of scope"):
        ask()


@pytest.mark.mostly_interpreted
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


@pytest.mark.mostly_interpreted
@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("square", lambda x: flow.square(x, out=x.bool())),
        ("square_", lambda x: x.bool().square_()),
        ("div", lambda x: flow.div(x, 2, out=x.bool())),
        ("div", lambda x: flow.div(x.int(), 0, rounding_mode="floor")),
        ("div_", lambda x: x.div_(flow.ones(3))),
        ("inverse", lambda x: flow.inverse(x, out=x.bool())),
        ("zero_", lambda x: x.requires_grad_().zero_()),
        ("copy_", lambda x: x.char().copy_(1000)),
        ("fill_diagonal_", lambda x: x.fill_diagonal_(x)),
        ("new_zeros", lambda x: x.new_zeros(-1)),
        ("as_tensor", lambda x: flow.as_tensor("a")),
        ("logspace", lambda x: flow.logspace(x, 1, 2)),
        ("logspace", lambda x: flow.logspace(0, 1, -2)),
        ("view_as", lambda x: x.view_as(x[0])),
        ("reshape_as", lambda x: x.reshape_as(x[0])),
        ("expand_as", lambda x: x.expand_as(x[0])),
        ("broadcast_to", lambda x: x.broadcast_to((3,))),
        ("select", lambda x: x.select(0, 2)),
    ],
)
def test_an_op_that_calls_another_gives_its_own_name(name, call):
    with pytest.raises((RuntimeError, TypeError, IndexError), match=f"^{name}: "):
        call(flow.ones(2, 2))


@pytest.mark.mostly_interpreted
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.repeat(2, 2, repeats=(1, 1)), "repeat: repeats is given twice"),
        (lambda x: x.tile(2, dims=(3,)), "tile: dims is given twice"),
        (lambda x: x.flip(0, dims=(1,)), "flip: dims is given twice"),
        (lambda x: x.expand(2, size=2), "expand: size is given twice"),
        (lambda x: flow.randint(low=3, size=(2,)), "randint: .* high must be one too"),
        (lambda x: flow.randint_like(x, low=3), "randint_like: .* high must be one too"),
        (lambda x: flow.randint_like(x, 1, low=3), "randint_like: .* high must be one too"),
        (lambda x: x.random_(**{"from": 3}), "random_: .* to must be one too"),
    ],
)
def test_an_argument_is_never_dropped_or_taken_for_another(call, message):
    with pytest.raises(TypeError, match=message):
        call(flow.ones(2, 2))
