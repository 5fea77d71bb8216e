"""Each check here is the only one between bad input and a wrong result or an obscure error."""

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
