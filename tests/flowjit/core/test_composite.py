"""What `@composite` gives every op: argument checks and `out=`."""

from __future__ import annotations

import copy
import gc
import pickle
from types import FunctionType

import pytest

import flowjit as flow
from flowjit.core.composite import _Checker, checked
from flowjit.core.tensor import Tensor
from tests.manual import MODULES


def test_every_annotation_has_a_check():
    """Annotations are read at an op's first call, so no import shows a wrong one."""
    code = checked(lambda: None).__code__
    gc.unfreeze()  # `get_objects` leaves out what conftest.py has frozen.
    gc.collect()
    found = [x for x in gc.get_objects() if type(x) is FunctionType and x.__code__ is code]
    gc.freeze()
    ours = [x for x in found if x.__module__.startswith("flowjit")]
    names = {_Checker(x.__name__, x.__wrapped__).op for x in ours}
    assert "flowjit.distributed" in {x.__name__ for x in MODULES}
    assert {"trace", "init_process_group", "all_reduce"} <= names


def test_an_unknown_annotation_is_refused():
    @checked
    def scaled(factor: complex):
        return factor

    with pytest.raises(TypeError, match=r"no check is known for .*factor"):
        scaled(1)


@pytest.mark.mostly_interpreted
def test_result_tuples_survive_copies():
    found = flow.tensor([[3.0, 1.0]]).min(dim=1)
    for twin in (copy.deepcopy(found), pickle.loads(pickle.dumps(found))):
        assert (twin.values.tolist(), twin.indices.tolist()) == ([1], [1])


@pytest.mark.mostly_interpreted
def test_out_may_be_an_input_and_is_untouched_by_an_error():
    x = flow.tensor([3.0, 1.0, 2.0])
    assert flow.roll(x, 1, out=x) is x and x.tolist() == [2, 3, 1]
    with pytest.raises(RuntimeError, match="cannot be written"):
        flow.sort(x, out=(x, flow.empty(3, dtype=flow.bool)))
    assert x.tolist() == [2, 3, 1]


@pytest.mark.mostly_interpreted
@pytest.mark.parametrize("room", [0, 3])
@pytest.mark.parametrize(
    ("result", "expected"),
    [(lambda x: x[:3], [0, 1, 2]), (lambda x: x[::2], [0, 2, 4]), (lambda x: x[::-2], [4, 2, 0])],
)
def test_a_resized_out_is_dense_and_shares_no_memory_with_an_input(room, result, expected):
    x, out = flow.arange(5.0), flow.empty(room)[:0]

    def op(input: Tensor):
        return result(input)

    checked(op, out_form=True)(x, out=out)
    x.zero_()
    assert (out.tolist(), out.stride()) == (expected, (1,))
