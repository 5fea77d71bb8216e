"""The MLIR of whole programs: how it reads, and what `mlir-runner` makes of it."""

import re

import numpy as np
import pytest

import flowjit as flow
import flowjit.nn.functional as F
from flowjit import nn
from flowjit.export import Dim, export
from flowjit.ir import build_module, dtypes
from flowjit.ir import module as m
from flowjit.ir.mlir import print_mlir
from tests import mlir, support
from tests.samples import Samples
from tests.support import FULL, seeded, some

pytestmark = pytest.mark.mostly_interpreted(period=None)


def floats(*shape):
    return flow.tensor(support.values(seeded(*shape), shape, "float32", special=False))


def ops_in(text):
    return re.findall(r"(?m)^    (?:%.*? = )?((?:tensor|linalg|scf|cf|func)\.\w+)", text)


def test_a_matmul_is_one_generic_that_reads_its_operands_in_place():
    text = mlir.text_of(lambda a, b: a.T @ b, floats(4, 3), floats(4, 5))
    assert ops_in(text) == ["tensor.empty", "linalg.fill", "linalg.generic"]
    assert re.findall(r"-> (\(d.*\))>", text) == ["(d2, d0)", "(d2, d1)", "(d0, d1)"]
    assert '["parallel", "parallel", "reduction"]' in text


def test_a_broadcast_is_an_indexing_map():
    text = mlir.text_of(lambda x, bias: x + bias, floats(4, 3), floats(3))
    assert ops_in(text) == ["tensor.empty", "linalg.generic"]
    assert "affine_map<(d0, d1) -> (d1)>" in text


@pytest.mark.parametrize(
    ("view", "ops"),
    [
        (lambda x: x.flatten(1), ["tensor.collapse_shape"]),
        (lambda x: x.view(2, 3, 2, 2), ["tensor.expand_shape"]),
        (lambda x: x[:, 1:, ::2], ["tensor.extract_slice"]),
        (lambda x: x[1], ["tensor.extract_slice", "tensor.collapse_shape"]),
        (lambda x: x.permute(2, 0, 1), ["tensor.empty", "linalg.transpose"]),
        (lambda x: x[:, 1:].zero_()._base, ["tensor.empty", "linalg.fill", "tensor.insert_slice"]),
    ],
)
def test_a_common_view_has_its_own_op(view, ops):
    assert ops_in(mlir.text_of(view, floats(2, 3, 4))) == ops


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(2, 4, 3, padding=1, groups=2), nn.BatchNorm2d(4)
        self.head = nn.Sequential(nn.Flatten(), nn.Dropout(0.25), nn.Linear(36, 5))

    def forward(self, images):
        return self.head(F.max_pool2d(self.norm(self.conv(images)).relu(), 2))


def test_names_and_locations():
    text = flow.dump(Model(), floats(3, 2, 6, 6), stage="mlir")
    assert '%images: tensor<3x2x6x6xf32> {flowjit.input = "images"}' in text
    assert '%head.2.weight: tensor<5x36xf32> {flowjit.parameter = "head.2.weight"}' in text
    assert 'tensor<4xf32> {flowjit.writes = "norm.running_mean"}' in text
    line = Model.forward.__code__.co_firstlineno + 1
    assert f'= loc("linear in head.2"("test_mlir.py":{line}:0))' in text
    assert f"// linear in head.2, test_mlir.py:{line}\n" in text


@pytest.mark.slow
def test_users_text_stays_text():
    names = ['a"b\\', "a\n}// -", "a_b_", "é\udc80", "0", "c0", "s0", "in", "out", "true", "d0"]

    def tanh(given):
        return sum(x.tanh() * flow.arange(3) for x in given.values())

    # The function's name is also that of the C function which it calls.
    run, expected = mlir.capture(tanh, {name: floats(3).double() + len(name) for name in names})
    assert r'"given.a\22b\5C"' in run.text
    x = build_module.row_major(dtypes.I64, (), "i")
    hostile = [build_module.row_major(dtypes.I64, (2,), name) for name in names]
    source = m.Source(names[0], names[1], names[3], 1)
    copies = [build_module.copy(y.whole._replace(strides=(-1,), offset=1), source) for y in hostile]
    outputs = tuple(copy.results[0].whole for copy in copies)
    text = print_mlir(m.Module(names[1], (x, *hostile), (), tuple(copies), outputs))
    arrays = [np.array([k, -k]) for k in range(len(names))]
    runs = {"sum": (run, expected)}
    runs["copies"] = mlir.Run(text, [np.array(0), *arrays]), [y[::-1] for y in arrays]
    mlir.check(runs, ulps=4)


@pytest.mark.slow
@pytest.mark.mostly_interpreted(period=1)
def test_the_headline_ops():
    """They are compared with machine code, and not with the interpreter."""
    x, rows = floats(9, 37), flow.tensor([8, 0, -2, 0])
    x[1, 2], x[3, 36], x[4, 0] = float("nan"), float("inf"), -float("inf")
    exact = {
        "masked_fill_": mlir.capture(flow.masked_fill_, x.clone(), x[0] > 0, 2.5),
        "isnan": mlir.capture(lambda x: (x.isnan(), x.isinf()), x),
        "amin": mlir.capture(lambda x: (x.amin(0), x.amin(1), x[2:].amin()), x),
        "indexing": mlir.capture(lambda x, i: (x[1:, ::2].contiguous(), x[x > 0], x[i]), x, rows),
    }
    mlir.check(exact)
    matrices = [Samples(flow.float32).invertible(2, order) for order in (3, 20)]
    mlir.check({"inv": mlir.capture(lambda xs: [*map(flow.linalg.inv, xs)], matrices)}, ulps=20)


@pytest.mark.slow
def test_a_model_and_its_gradients():
    """In training it draws random numbers, and writes to its buffers."""
    model, labels = Model(), flow.tensor([4, 0, 2])

    def step(images, labels):
        loss = F.cross_entropy(model(images + flow.randn_like(images)), labels)
        # The convolution's bias is left out, since the norm makes its gradient a rounding error.
        wanted = [x for name, x in model.named_parameters() if name != "conv.bias"]
        return loss, flow.autograd.grad(loss, wanted)

    runs = {"training": mlir.capture(step, floats(3, 2, 6, 6), labels)}
    runs["inference"] = mlir.capture(model.eval(), floats(3, 2, 6, 6))
    mlir.check(runs, ulps=3 * 36)  # The longest sum has this many terms.


@pytest.mark.slow
def test_a_failed_check_aborts_with_its_message():
    x, lookup = floats(4, 3), mlir.text_of(flow.index_select, floats(4, 3), 0, flow.tensor([0]))
    found = mlir.execute(
        {
            "inside": mlir.Run(lookup, [x.numpy(), np.array([3])]),
            "outside": mlir.Run(lookup, [x.numpy(), np.array([4])]),
            "singular": mlir.Run(mlir.text_of(flow.linalg.inv, x[:3]), [np.ones((3, 3), "f")]),
        }
    )
    np.testing.assert_array_equal(found["inside"], [x.numpy()[3:]])
    assert re.fullmatch(r"PositionError: index_select: index \? .* 4", found["outside"].message)
    assert re.fullmatch("LinAlgError: .* singular", found["singular"].message)


@pytest.mark.slow
def test_a_library_call_is_declared():
    text = mlir.text_of(lambda x: [flow.linalg.svdvals(y) for y in (x, x + 1, x[1:])], floats(4, 3))
    assert len(re.findall(r"func\.call @\"?library\.linalg\.svd", text)) == 3
    assert len(re.findall(r"(?m)func\.func private @\"?library\.linalg\.svd.*\)$", text)) == 2
    mlir.lower({"svdvals": text})


@pytest.mark.slow
def test_the_tools_can_fail():
    run, expected = mlir.capture(flow.sub, floats(3), floats(2, 3))
    with pytest.raises(AssertionError, match="should be"):
        mlir.check({"": (run._replace(text=run.text.replace("subf", "addf")), expected)})
    with pytest.raises(AssertionError, match="to be 2, but found 3|to be 3, but found 2"):
        mlir.lower({"good": run.text, "bad": run.text.replace("-> (d1)", "-> (d0)")})


def _random_view(rng, x):
    for _ in range(rng.integers(1, 5)):
        if not x.ndim or not x.numel():
            break
        dim = int(rng.integers(x.ndim))
        n, other = x.shape[dim], int(rng.integers(x.ndim))
        start, factor = int(rng.integers(n)), int(rng.choice([k for k in (1, 2, 3) if n % k == 0]))
        match rng.integers(7):
            case 0:
                x = x.transpose(dim, other)
            case 1:
                x = x[(slice(None),) * dim + (slice(start, None, int(rng.choice([1, 2, -1, -2]))),)]
            case 2:
                x = x.select(dim, start)
            case 3:
                x = x.unflatten(dim, (factor, -1))
            case 4:
                x = x.flatten() if x.is_contiguous() else x.unsqueeze(dim)
            case 5:
                x = x if dim == other else x.diagonal(int(rng.integers(-1, 2)), dim, other)
            case 6:
                x = x.unfold(dim, n - start, int(rng.integers(1, 3)) + n - start - 1)
    return x


@pytest.mark.slow
@pytest.mark.parametrize("batch", range(10 if FULL else 1))
def test_reads_and_writes_through_random_views(batch):
    def function(x, number):
        rng, found = seeded(number), []
        for _ in range(3):
            source = x
            if x.shape[-1] == 6 and x.stride(-1) == 1 and rng.random() < 0.4:
                source = x.view([flow.uint8, flow.int16, flow.int32, flow.int64][rng.integers(4)])
            view = _random_view(rng, source)
            found += [view.clone(), view.sum(dtype=flow.int64)]
            view.add_(flow.arange(view.numel(), dtype=view.dtype).view(view.shape))
            if view.ndim and view.numel():
                view[..., flow.tensor([0, -1])] = 7
        return found

    runs = {}
    for number in range(8):
        rng = seeded(number, 1)
        data = flow.tensor(rng.integers(-(2**31), 2**31, (3, 4, 1, 6), np.int32))
        x = [data, data, data.permute(*rng.permutation(4).tolist()), data[::-1, 1:, :, ::2]]
        runs[number] = mlir.capture(function, x[number % 4], number)
    mlir.check(runs)


@pytest.mark.slow
def test_views_that_overlap_or_are_empty():
    def function(x, i):
        x.T[i] = -x[0, :2, None]  # The table of this scatter has overlapping rows.
        x[i[:, None], None, i] = 5
        x[:0].fill_(1)
        return x.unfold(1, 3, 1).sum(2), x[:, :0].sum(1), x[:0] @ x.T, x[:, :0] @ x[:0], x[i[:0]]

    mlir.check({"": mlir.capture(function, floats(4, 6).round(), flow.tensor([3, 1]))})


@pytest.mark.slow
def test_a_write_from_its_own_target_happens_once():
    """The op is run as the module is built, since its operands are constants."""

    def function(x):
        constant = flow.tensor([2.0, 3.0, 5.0]) + 0
        return x + constant.mul_(constant[::-1])

    mlir.check({"": mlir.capture(function, floats(3))})
    assert export(function, (floats(3),)).module()(flow.zeros(3)).tolist() == [10, 9, 10]


@pytest.mark.slow
def test_bytes_and_bools_of_other_dtypes():
    def function(x, mask):
        x[2:10].view(flow.float32).neg_()
        return mask.view(flow.uint8) + 1, (x & 1).view(flow.bool)

    x, mask = flow.arange(11, dtype=flow.uint8), flow.tensor([True, False])
    mlir.check({"": mlir.capture(lambda x, mask: function(x.clone()[2:], mask), x.repeat(2), mask)})
    with pytest.raises(NotImplementedError, match="a write to a bool view of a uint8 tensor"):
        mlir.text_of(lambda x: x.view(flow.bool)[0].fill_(True), x)


def _run_exported(program, *args):
    """Through the case that the first input's sizes choose."""
    module = program.cases[program.case_number(tuple(args[0].shape))].module
    constants = [program.state_dict[x.name] for x in module.parameters]
    return mlir.Run(print_mlir(module), [x.numpy() for x in (*args, *constants)])


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.places = nn.Embedding(11, 8), nn.Embedding(16, 8)
        self.norm, self.qkv = nn.LayerNorm(8), nn.Linear(8, 24)

    def forward(self, ids):
        batch, length = ids.shape
        x = self.norm(self.tokens(ids) + self.places(flow.arange(length)))
        heads = (y.view(batch, length, 2, 4).transpose(1, 2) for y in self.qkv(x).split(8, 2))
        x = F.scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
        return x[:, -1], x.mean(1), flow.cat([x.flip(1), x[:, ::2]], 1).cumsum(1), ids.sort()[0]


@pytest.mark.slow
def test_a_dynamic_program_at_several_sizes():
    model, rng, runs = Attention(), seeded(), {}
    dims = [{0: Dim("B", min=1, max=5), 1: Dim("T", min=1, max=16)}]
    program = export(model, (flow.zeros(3, 7, dtype=flow.int64),), dynamic_shapes=dims)
    for shape in [(3, 7), (2, 9), (5, 16), (1, 4), (4, 1)]:
        ids = flow.tensor(rng.integers(11, size=shape))
        runs[shape] = _run_exported(program, ids), [x.detach().numpy() for x in model(ids)]
    assert "%ids: tensor<?x?xi64>" in runs[3, 7][0].text
    mlir.check(runs, ulps=24 + 16)  # The lengths of its two longest sums.
    mlir.lower({k: print_mlir(x.module) for k, x in some(enumerate(program.cases), 3)})


@pytest.mark.slow
def test_sizes_that_do_not_fit_are_refused():
    rows = Dim("B")
    program = export(
        lambda x, y: x + y[1::2],
        (floats(3), floats(7)),
        dynamic_shapes=[{0: rows}, {0: 2 * rows + 1}],
    )
    text = _run_exported(program, floats(3), floats(7)).text
    shapes = {"fits": (4, 9), "unequal": (4, 8), "too few": (0, 1)}
    found = mlir.execute(
        {name: mlir.Run(text, [np.ones(n, "f") for n in x]) for name, x in shapes.items()}
    )
    np.testing.assert_array_equal(found["fits"], [[2] * 4])
    assert found["unequal"].message == "requires y.shape[0] == 2*B + 1"
    assert found["too few"].message.startswith("requires B >= ")
