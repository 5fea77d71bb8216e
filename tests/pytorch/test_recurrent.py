"""Recurrent layers and packed sequences, beside PyTorch's."""

import copy
import pickle

import numpy as np
import pytest
import torch

import flowjit as flow
from flowjit.core.replay import MOST_CALLS
from tests.pytorch.database import builtin_type, leaves, weighted_sum
from tests.pytorch.test_modules import array, pair
from tests.support import some

pytestmark = [pytest.mark.mostly_interpreted, pytest.mark.filterwarnings("ignore:LSTM with proj")]

PACKED = "rnn.pack_padded_sequence(x, [2, 5, 1, 5], enforce_sorted=False)"
# The module, its call, and the shapes of x, h and c.
CASES = [
    ("LSTM(3, 4)", "m(x)", (5, 2, 3)),
    ("LSTM(3, 19, 2, True, True, 0, True)", "m(x, (h, c))", (2, 4, 3), (4, 2, 19), (4, 2, 19)),
    ("LSTM(3, 4, 2, False, proj_size=2)", "m(x, (h, c))", (3, 3), (2, 2), (2, 4)),
    ("LSTM(3, 4, bidirectional=True)", f"m({PACKED}, (h, c))", (5, 4, 3), (2, 4, 4), (2, 4, 4)),
    ("LSTM(3, 4)", "m(x)[1][1]", (1, 2, 3)),
    ("LSTM(3, 4, 2, dropout=1.0)", "m(x)[0]", (2, 2, 3)),
    ("GRU(3, 4, 2)", "m(x, h)", (4, 2, 3), (2, 2, 4)),
    ("GRU(3, 4, bias=False)", "m(x)[1]", (4, 3)),
    ("GRU(3, 4, bidirectional=True)", f"rnn.pad_packed_sequence(m({PACKED})[0], True)", (5, 4, 3)),
    ("RNN(3, 4, 2, 'relu', bidirectional=True)", "m(x, h)", (4, 2, 3), (4, 2, 4)),
    ("RNN(3, 4)", "rnn.unpack_sequence(m(rnn.pack_sequence([x, h]))[0])", (4, 3), (2, 3)),
    ("LSTMCell(3, 4)", "m(x, m(x, (h, c)))", (2, 3), (2, 4), (2, 4)),
    ("GRUCell(3, 4)", "m(x, m(x))", (3,)),
    ("RNNCell(3, 4, False, 'relu')", "m(x, h)", (2, 3), (2, 4)),
]
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])


def derivatives(lib, module, call, shapes, orders=1, wrap=lambda function: function):
    rng = np.random.default_rng(0)
    inputs = [lib.tensor(rng.standard_normal(shape), requires_grad=True) for shape in shapes]
    names = {"m": module, "rnn": lib.nn.utils.rnn} | dict(zip("xhc", inputs, strict=False))

    def run():
        found = results = [x for x in leaves(eval(call, names)) if x is not None]
        for more in reversed(range(orders)):
            loss, wanted = weighted_sum(lib, results), [*inputs, *module.parameters()]
            results = lib.autograd.grad(
                loss, wanted, None, True, bool(more), materialize_grads=True
            )
            found = [*found, *results]
        return found

    return [array(x) for x in wrap(run)()]


def check(case, orders=1, calls=1, **options):
    source, call, *shapes = case
    ours, theirs = pair(lambda lib: eval(source, vars(lib.nn).copy()))
    assert repr(ours) == repr(theirs)
    for _ in range(calls):
        found = derivatives(flow, ours, call, shapes, orders, **options)
    for actual, expected in zip(
        found, derivatives(torch, theirs, call, shapes, orders), strict=True
    ):
        np.testing.assert_allclose(actual, expected, 1e-9, 1e-11, strict=True)


@each_case
def test_values_and_gradients(case):
    check(case)


@each_case
def test_inference(case):
    source, call, *shapes = case
    with flow.no_grad():
        modules = pair(lambda lib: eval(source, vars(lib.nn).copy()))
        found = [derivatives(*x, call, shapes, 0) for x in zip((flow, torch), modules, strict=True)]
    for actual, expected in zip(*found, strict=True):
        np.testing.assert_allclose(actual, expected, 1e-9, 1e-11, strict=True)


@pytest.mark.parametrize("case", some(CASES, 4), ids=lambda case: case[0])
def test_second_derivatives(case):
    check(case, orders=2)


@pytest.mark.mostly_interpreted(period=1)
@pytest.mark.parametrize("case", [CASES[0], *some(CASES[1:], 1)], ids=lambda case: case[0])
def test_replayed_and_compiled(case):
    check(case, calls=MOST_CALLS + 2)
    check(case, wrap=flow.compile)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_per_sample_gradients(kind):
    ours, theirs = pair(lambda lib: getattr(lib.nn, kind)(3, 4))
    samples = np.random.default_rng(0).standard_normal((2, 4, 3))

    def loss(parameters, x):
        return flow.func.functional_call(ours, parameters, x)[0].square().sum()

    each = flow.vmap(flow.func.grad(loss), (None, 0))
    found = each(dict(ours.named_parameters()), flow.tensor(samples))
    for k, x in enumerate(torch.tensor(samples)):
        wanted = torch.autograd.grad(theirs(x)[0].square().sum(), list(theirs.parameters()))
        for actual, expected in zip(found.values(), wanted, strict=True):
            np.testing.assert_allclose(array(actual[k]), array(expected), 1e-9)


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_export_and_dump(kind):
    module, x = getattr(flow.nn, kind)(3, 4).eval(), flow.randn(4, 5, 3)
    sizes = ({1: flow.export.Dim("batch", min=2, max=9)},)
    program = flow.export.export(module, (x[:, :3].clone(),), dynamic_shapes=sizes)
    flow.testing.assert_close(program.module()(x), module(x))
    assert "contract" in flow.dump(module, x, stage="graph")


def test_half_precision_and_copies():
    module, x = flow.nn.GRU(3, 4, 2), flow.randn(4, 2, 3)
    wanted = array(module(x)[0])
    np.testing.assert_array_equal(array(pickle.loads(pickle.dumps(module))(x)[0]), wanted)
    output, state = copy.deepcopy(module).half()(x.half())
    assert output.dtype is state.dtype is flow.float16
    np.testing.assert_allclose(array(output), wanted, atol=3e-3)
    assert 0.4 < module.weight_hh_l1.abs().max() <= 0.5


@pytest.mark.parametrize(
    "source",
    [
        "nn.LSTM(3, 4)(ones(2, 2, 4))",
        "nn.LSTM(3, 4)(ones(2, 2, 2, 3))",
        "nn.LSTM(3, 4)(ones(0, 2, 3))",
        "nn.LSTM(3, 4)(ones(2, 2, 3).double())",
        "nn.LSTM(3, 4)(ones(2, 2, 3), (ones(1, 2, 4), ones(1, 3, 4)))",
        "nn.GRU(3, 4)(ones(2, 3), ones(1, 1, 4))",
        "nn.GRU(3, 4, proj_size=2)",
        "nn.GRU(3, 0)",
        "nn.GRU(3, 4.0)",
        "nn.RNN(3, 4, nonlinearity='gelu')",
        "nn.LSTM(3, 4, 2, dropout=2)",
        "nn.GRUCell(3, 4)(ones(2, 3), ones(3, 4))",
        "rnn.pack_padded_sequence(ones(3, 2), [1, 3])",
        "rnn.pack_padded_sequence(ones(3, 2), [3, 0])",
        "rnn.pad_packed_sequence(rnn.pack_sequence([ones(3)]), total_length=2)",
    ],
)
def test_errors(source):
    def run(lib):
        eval(source, {"nn": lib.nn, "rnn": lib.nn.utils.rnn, "ones": lib.ones})

    with pytest.raises(Exception) as expected:
        run(torch)
    with pytest.raises(builtin_type(expected.type)):
        run(flow)
