"""`Tensor` as the standard's array, and what the namespace gets from being written in ops."""

import copy
import inspect
import operator
import pickle
from itertools import product
from unittest.mock import patch

import array_api_strict as strict
import numpy as np
import pytest

import flowjit as flow
import flowjit.array_api as xp
from tests.flowjit.array_api.arguments import ALL, Draw, exponents, nonzero_integers, shifts
from tests.support import by_tier, python, seeded

pytestmark = pytest.mark.mostly_interpreted(period=None)


def test_a_tensor_has_every_member_of_the_standards_array():
    x = flow.empty(2, 3)
    members = {name for name in dir(strict.ones(1)) if name[0] != "_" or name[-1] == "_"}
    # Python makes `@=` from `@`, and the standard asks for no buffer.
    assert {name for name in members if not hasattr(x, name)} <= {"__imatmul__", "__buffer__"}
    assert x.__array_namespace__() is x.__array_namespace__(api_version="2023.12") is xp
    assert x.to_device(x.device) is x
    with pytest.raises(ValueError, match="api_version must be one of .*'2025.12'.* not '2020.10'"):
        x.__array_namespace__(api_version="2020.10")
    with pytest.raises(ValueError, match="to_device: stream"):
        x.to_device("cpu", stream=1)


def test_size_is_a_number_and_a_method():
    x = flow.ones(2, 3)
    assert isinstance(x.size, int) and x.size == np.size(x) == 6 and x[:0].size == 0
    assert type(x.size()) is flow.Size and x.size() == flow.Tensor.size(x) == (2, 3)
    assert x.size(0) == x.size(dim=-2) == flow.Tensor.size(x, 0) == 2
    assert type(pickle.loads(pickle.dumps(x.size))) is type(copy.copy(x.size)) is int
    assert (x.view(x.size) * x.size).tolist() == [6] * 6
    assert x.unsqueeze_(0).size() == (1, 2, 3)
    assert flow.vmap(lambda row: row * row.size + row.size(0))(flow.ones(2, 3))[0, 0] == 6


def test_a_program_may_replace_size_as_it_may_a_method():
    """The expected values are PyTorch's."""

    class Image(flow.Tensor):
        def __init__(self, data):
            self.size = (640, 480)

    class Padded(flow.Tensor):
        def size(self, dim):
            return flow.Tensor.size(self, dim) + super().size(dim)

    x = flow.empty(2, 3)
    with patch.object(x, "size", return_value=7):
        assert x.size() == 7
    assert x.size() == (2, 3) and x.as_subclass(Padded).size(1) == 6
    assert Image([1.0]).size == (640, 480)
    assert flow.Tensor.size.__name__ == "size" and inspect.isroutine(flow.Tensor.size)


def export(function):
    return flow.export.export(
        function, (flow.ones(4, 3),), dynamic_shapes=({0: flow.export.Dim("n")},)
    )


def test_size_leaves_an_exported_size_free():
    program = export(lambda x: x.view(x.size(0) * x.size()[1])).module()
    assert program(flow.ones(5, 3)).shape == (15,)
    for use in (lambda x: x + (x.size == 12), lambda x: x / x.size, lambda x: x.view(x.size)):
        with pytest.raises(Exception, match=r"may vary.* use numel\(\)"):
            export(use)


OPERATORS = dict.fromkeys(
    "add sub mul truediv and_ or_ xor lt ge eq ne iadd imul".split(), np.asarray
)
OPERATORS |= {"floordiv": nonzero_integers, "mod": nonzero_integers, "pow": exponents}
OPERATORS |= {"lshift": shifts, "rshift": shifts}


@pytest.mark.parametrize("name", OPERATORS)
def test_an_operator_agrees_within_a_dtype(name):
    compared, run = 0, getattr(operator, name)
    for dtype, k in product(ALL, range(by_tier(1, 1, 8))):
        draw = Draw(seeded(k), [dtype])
        if "shift" in name and "int" not in dtype:
            continue
        a, b = draw.plain(), np.asarray(OPERATORS[name](draw.plain()))
        try:
            with np.errstate(all="ignore"):
                expected = np.from_dlpack(run(strict.asarray(a, copy=True), strict.asarray(b)))
        except TypeError:
            continue  # The standard does not define it for this dtype.
        found, compared = run(xp.asarray(a), xp.asarray(b)).numpy(), compared + 1
        error = 32 * np.finfo(dtype).eps if expected.dtype.kind in "fc" else 0
        np.testing.assert_allclose(found, expected, error, strict=True)
    assert compared >= 4


def loss(x):
    xp = x.__array_namespace__()
    parts = [xp.std(x, axis=0), xp.prod(x, axis=(0, 1), keepdims=True)[0], xp.remainder(x[0], -0.7)]
    return xp.sum(xp.clip(xp.concat([*parts, xp.asarray([x[0, 1], 2.0])]), max=1.5) ** 2)


def test_gradients_flow_through_the_namespace():
    x = flow.tensor([[0.3, -1.2, 2.0], [1.1, 0.4, -0.6]], dtype=flow.float64, requires_grad=True)
    assert flow.autograd.gradcheck(loss, [x])
    multiple = flow.tensor([4.0, -4.0], requires_grad=True)
    xp.remainder(multiple, flow.tensor([-2.0, 2.0])).sum().backward()
    assert multiple.grad.tolist() == [1, 1]


@pytest.mark.mostly_interpreted
def test_the_namespace_is_compiled_and_batched():
    x = seeded().normal(size=(2, 2, 3))
    expected = [loss(one) for one in x]
    np.testing.assert_allclose(flow.compile(loss)(flow.tensor(x[0])), expected[0], 1e-12)
    np.testing.assert_allclose(flow.vmap(loss)(flow.tensor(x)), expected, 1e-12)


def test_the_namespace_is_loaded_at_its_first_use():
    python("-c", "import sys, flowjit; assert not {'flowjit.array_api', 'einops'} & {*sys.modules}")
