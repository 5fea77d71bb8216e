"""The module that a dump prints: its names and sources, and that it computes what the call does."""

import re
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import flowjit as flow
from flowjit import nn
from flowjit.compiler.dry_run import dry_run
from flowjit.core.registry import OPS
from flowjit.export.compiled import BoundCase, CompiledCase
from flowjit.ir import build_module, dtypes
from flowjit.ir import module as m
from flowjit.ir.verify_module import verify_module
from flowjit.runtime.cache.lookup import PrecompileHint
from tests.samples import Samples
from tests.support import python

F = nn.functional
FILE = "test_dump_graph.py"
pytestmark = pytest.mark.mostly_interpreted


def here():
    return sys._getframe(1).f_lineno


def module_of(function, *args, fuses=False):
    return dry_run(function, args, {}, builds_module=True, fuses=fuses).module


def parameters(function, *args):
    return re.findall(r"(?m)^  param %(\S+)", flow.dump(function, *args))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(3, 5), nn.BatchNorm1d(5))
        self.head = nn.Linear(5, 2)

    def forward(self, x):
        hidden, self.line = self.body(x).relu(), here()
        return self.head(hidden)


def test_the_text_of_a_small_function():
    scale = flow.ones(3)

    def function(x, rows):
        return x.t()[rows].mul_(scale[1:])

    text = flow.dump(function, flow.ones(2, 3), flow.tensor([2])).split("\n\n")[0]
    place = f", {FILE}:{function.__code__.co_firstlineno + 1}"
    message = "indexing: index {0} is out of bounds for dimension 0 with size {1}"
    assert text.replace(place, "").splitlines() == [
        "module @function(%x: f32[2, 3], %rows: i64[1]) {",
        "  param %scale : f32[3]",
        "  %0 = view %x strides=[1, 3] offset=0 : f32[3, 2]",
        "  %1, %2 = call @getitem.condition(%0, %rows) : bool[1], i64[1]  // getitem",
        f'  check %1 else IndexError "{message}" (%2, 3)  // getitem',
        "  %3 = call @getitem(%0, %rows) : f32[1, 2]  // getitem",
        "  %4 = view %scale strides=[1] offset=1 : f32[2]",
        "  call @mul(%3, %3, %4) writes %3  // mul",
        "  return %3",
        "}",
    ]
    assert text.count(place) == 4


@pytest.mark.parametrize("wrap", [lambda x: x, flow.compile])
def test_a_model_has_its_state_dict_names_and_its_layers_and_lines(wrap):
    net = Net()
    net(x := flow.ones(4, 3))
    model = wrap(net)
    assert sorted(parameters(model, x)) == sorted(model.state_dict())
    module = module_of(model, x)
    assert (module.name, module.inputs[0].name) == ("Net", "x")
    assert list(dict.fromkeys(s.source for s in module.statements if s.source.op != "add_")) == [
        ("linear", "body.0", FILE, net.line),
        ("batch_norm", "body.1", FILE, net.line),
        ("relu", "", FILE, net.line),
        ("linear", "head", FILE, net.line + 1),
    ]


def test_names_when_several_things_could_have_one():
    encoder, decoder, x = nn.Linear(3, 3, bias=False), nn.Linear(3, 3, bias=False), flow.ones(2, 3)
    assert parameters(lambda x: decoder(encoder(x)), x) == ["encoder.weight", "decoder.weight"]
    assert parameters(lambda a, b, x: a(b(x)), encoder, decoder, x) == ["b.weight", "a.weight"]
    loss, shifts = nn.MSELoss(), [flow.ones(3)]
    assert parameters(lambda x: loss(encoder(x), x) + shifts[0], x) == ["weight", "shifts.0"]
    text = flow.dump(lambda weight: encoder(weight), x)
    assert "(%weight.1: f32[2, 3])" in text and "param %weight :" in text
    decoder.weight = encoder.weight
    assert parameters(nn.Sequential(encoder, decoder), x) == ["0.weight"]


def test_a_training_step():
    model, x = nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1)), flow.ones(4, 3)
    optimizer, first = flow.optim.Adam(model.parameters()), here() + 3

    def step(x):
        loss = model(x).sum()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    step(x)
    module = module_of(step, x)
    suffixes = "", ".step", ".exp_avg", ".exp_avg_sq"
    wanted = {name + suffix for name in model.state_dict() for suffix in suffixes}
    assert {x.name for x in module.parameters} == wanted
    assert module.written >= set(module.parameters)
    assert {(s.source.op, s.source.layer, s.source.line - first) for s in module.statements} == {
        *[("linear", "0", 0), ("tanh", "1", 0), ("linear", "2", 0), ("sum", "", 0)],
        ("backward", "", 1),
        *[("LinearBackward", "2", 0), ("TanhBackward", "1", 0), ("LinearBackward", "0", 0)],
        ("Adam.step", "", 2),
    }
    # Building the module must not make backward copy gradients that it would otherwise keep.
    built, plain = (dry_run(step, (x,), {}, builds).launched for builds in (True, False))
    assert [x.work for x in built] == [x.work for x in plain]


@flow.op
def squared_plus(x, y):
    return x * x + y


def _written(x):
    table = flow.tensor([1.0, 2.0, 3.0, 4.0])
    table[1:].mul_(x[0, 1:])
    result = flow.zeros(3, 4)
    result[1:] += x[:-1]
    return result + table


def _written_in_numpy(a):
    return np.vstack([np.zeros((1, 4)), a[:-1]]) + np.array([1, *(a[0, 1:] * [2, 3, 4])])


def _nested(x):
    return flow.compile(lambda y: y.exp().t())(x + 1)[1:].sum(0)


def _with_gradient(x):
    x = x.detach().requires_grad_()
    return flow.autograd.grad((x[1:] * x[:-1]).sum(), x)[0]


PROGRAMS = {
    "writes": (_written, _written_in_numpy),
    "overlap": (lambda x: x[0].add_(x[:, 1].sum()) + x[1], lambda a: a[0] + a[:, 1].sum() + a[1]),
    "branch": (lambda x: x * 2 if x.sum() > 0 else x, lambda a: a * 2),
    "mask": (lambda x: x[x > 0.5] * 2, lambda a: a[a > 0.5] * 2),
    "empty mask": (lambda x: x[x > 9].sum() + x[x > 0.5], lambda a: a[a > 0.5]),
    "nonzero": (lambda x: (x > 0.5).nonzero(), lambda a: np.argwhere(a > 0.5)),
    "index": (lambda x: x[x.argmax(0)] + 1, lambda a: a[a.argmax(0)] + 1),
    "user op": (lambda x: squared_plus(x, x + 1), lambda a: a * a + a + 1),
    "nested": (_nested, lambda a: np.exp(a + 1).T[1:].sum(0)),
    "gradient": (_with_gradient, lambda a: np.vstack([a[1], a[0] + a[2], a[1]])),
}


def run_module(found, *inputs):
    """Links and runs what the dump found, without the function that it came from."""
    module = found.module
    copies = [build_module.copy(x, m.Source("return")) for x in module.outputs]
    outputs = tuple(x.results[0].whole for x in copies)
    module = replace(module, statements=(*module.statements, *copies), outputs=outputs)
    work = BoundCase(CompiledCase(module, PrecompileHint("test", "copy")), {}, fuses=False)
    given = [found.parameters[x].detach() for x in module.parameters]
    return work.launch((*given, *inputs, flow.empty(8, dtype=flow.int64)))


@pytest.mark.parametrize("fuses", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_module_computes_what_numpy_does(name, fuses):
    (function, in_numpy), a = PROGRAMS[name], np.random.default_rng(0).random((3, 4), np.float32)
    found = dry_run(flow.compile(function), (flow.tensor(a),), {}, True, fuses)
    np.testing.assert_allclose(run_module(found, flow.tensor(a)).numpy(), in_numpy(a), rtol=1e-5)


@pytest.mark.parametrize("fuses", [False, True])
def test_an_exported_program_that_a_function_calls_is_inlined(fuses):
    layer, a = nn.Linear(4, 4), np.random.default_rng(0).random((3, 4), np.float32)
    rows = [{0: flow.export.Dim("rows")}]
    inner = flow.export.export(layer, (flow.ones(5, 4),), dynamic_shapes=rows).module()
    function = flow.compile(lambda x: inner(inner(x * 2)[1:]) + 1)
    found = dry_run(function, (flow.tensor(a),), {}, True, fuses)
    weight, bias = layer.weight.detach().numpy(), layer.bias.detach().numpy()
    wanted = ((a * 2) @ weight.T + bias)[1:] @ weight.T + bias + 1
    np.testing.assert_allclose(run_module(found, flow.tensor(a)).numpy(), wanted, atol=1e-5)
    assert [x.name for x in found.module.parameters] == ["weight", "bias"]


@pytest.mark.parametrize("fuses", [False, True])
def test_random_numbers_are_draws_and_not_constants(fuses):
    function = flow.compile(lambda x: F.dropout(x + flow.rand(3)) * flow.randn(2, 3))
    module = module_of(function, flow.ones(2, 3), fuses=fuses)
    assert [x.count for x in module.draws] == [3, 6, 6] and not module.parameters
    assert [x.source.op for x in module.draws] == ["rand", "dropout", "randn"]
    used = {x for s in module.statements if isinstance(s, m.Call) for x in s.operands}
    assert all({x.seed, x.first} <= used for x in module.draws)


LIBRARY_CALLS = {
    "linalg.svd": [np.linalg.svd, partial(np.linalg.svd, full_matrices=False)],
    "linalg.svdvals": [np.linalg.svdvals],
    "linalg.qr": [partial(np.linalg.qr, mode=x) for x in ("reduced", "complete", "r")],
    "linalg.eigh": [np.linalg.eigh],
    "linalg.eigvalsh": [np.linalg.eigvalsh],
}


@pytest.mark.parametrize("name", LIBRARY_CALLS)
@pytest.mark.parametrize("shape", [(2, 5, 3), (3, 5), (0, 2, 2)])
def test_a_library_call_is_one_statement_and_needs_no_values(name, shape):
    shape = (*shape[:-1], shape[-2]) if "eig" in name else shape
    for in_numpy in LIBRARY_CALLS[name]:
        function = partial(getattr(flow.linalg, name[7:]), **getattr(in_numpy, "keywords", {}))
        module = module_of(function, flow.full(shape, np.nan))
        (call,) = [s for s in module.statements if isinstance(s, m.LibraryCall)]
        wanted = in_numpy(np.ones(shape))
        shapes = [x.shape for x in (wanted if isinstance(wanted, tuple) else [wanted])]
        assert (call.name, [x.shape for x in call.results]) == (name, shapes)
        assert {x.base for x in module.outputs} >= {*call.results} and not module.parameters


@pytest.mark.parametrize("reads", [False, True])
@pytest.mark.parametrize("fuses", [False, True])
def test_a_library_call_is_connected_to_the_ops_around_it(reads, fuses):
    function = flow.compile(lambda x: flow.linalg.svdvals(x * 2) + (x.max().item() if reads else 1))
    first, call, *_, last = module_of(function, flow.ones(2, 3), fuses=fuses).statements
    assert call.operands == (first.results[0].whole,) and last.operands[0].base is call.results[0]


@pytest.mark.parametrize("name", OPS)
def test_every_op_gives_a_verified_module(name):
    entry, modules = OPS[name], []

    def dumping(*args, **kwargs):
        modules.append(dry_run(entry.function, args, kwargs, builds_module=True).module)
        return entry.function(*args, **kwargs)

    samples = Samples(dtypes.F32 if dtypes.F32 in entry.dtypes else entry.dtypes[0])
    entry.examples(dumping, samples)
    modules.append(module_of(lambda: entry.examples(entry.function, samples)))
    assert modules[-1].statements
    for module in modules:
        verify_module(module, to_link=False)
        defined = {*module.inputs, *module.parameters}
        for s in module.statements:
            assert {x.base for x in m.views_of(s)} <= defined and s.source.op
            defined.update(m.results_of(s))


def test_a_tensor_that_a_function_does_not_keep_is_not_stored_for_the_dump():
    class Chain(nn.Module):
        def forward(self, x):
            x = x.exp()
            x = x.sin()
            return x * x.sum().item()

    first = flow.dump(flow.compile(Chain()), flow.ones(4), stage="kernel").split("\n\n")[1]
    assert "of exp, sin, sum" in first and first.count("store") == 2


def test_dumps_are_the_same_in_every_process():
    program = """
import flowjit as flow
one = two = three = four = flow.randn(3)
left, right = flow.nn.Linear(3, 3), flow.nn.Linear(3, 3)
step = flow.compile(lambda x: (right(left(x) * one + two) + three * four * flow.rand(3)).sum())
for stage in ("graph", "dot", "mlir", "loops"):
    print(flow.dump(lambda x: step(x).backward(), flow.randn(2, 3), stage=stage))
"""
    texts = {python("-c", program, PYTHONHASHSEED=str(seed)).stdout for seed in range(3)}
    assert len(texts) == 1 and "%left.weight" in texts.pop()


@pytest.mark.parametrize("stage", ["graph", "dot", "kernel"])
def test_the_work_is_linear_in_the_number_of_ops(stage):
    def calls(length):
        def function(x):
            for k in range(length):
                x = x * flow.tensor([k, 1.0]) + x[0]
            return x

        count = 0

        def counter(*event):
            nonlocal count
            count += 1

        sys.setprofile(counter)
        try:
            flow.dump(function, flow.ones(2), stage=stage)
        finally:
            sys.setprofile(None)
        return count

    calls(2)
    assert calls(400) < 4.2 * calls(100)
