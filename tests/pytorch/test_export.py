"""Exported programs agree with eager mode and PyTorch, at sizes that the export never saw."""

import random
import re
import warnings
from contextlib import nullcontext

import numpy as np
import pytest
import torch

import flowjit as flow
from flowjit.export import Dim, ExportError, export
from tests.exported import assert_like_eager, assert_same, without_compiling
from tests.pytorch.forms import FORMS, HELPERS, blanks
from tests.pytorch.programs import random_program
from tests.support import FULL, SEED, SOAK, some

pytestmark = pytest.mark.filterwarnings("ignore:.*no degrees of freedom")

# The values of their operands decide the size of a result or the number of steps.
NEED_VALUES = re.compile(r"masked_select|nonzero|unique|bincount|matrix_exp|svdvals|drawn")
# These take Python steps for each slice, or have code for each order of matrix.
PIN_A_SIZE = re.compile(r"unbind|invertible")


def _function(lib, text):
    names = {"lib": lib, "F": lib.nn.functional, **HELPERS}
    return eval(f"lambda x, s: {text}", names)


def _operands(form, shape):
    values = np.random.default_rng(shape).integers(-12, 13, (2, *shape))
    return (values / 4).astype(np.float32) if torch.float32 in form.dtypes else values


def _text(form):
    rng = random.Random(form.text)
    words = blanks(rng, "x", (1, 1)) | {"s": "s", "y": "s[:1]", "image": "x[None, None]"}
    words["all"] = f"lib.arange(x.shape[{words['d']}]).flip(0)"
    words["order"] = f"(lib.ones_like(x).long().cumsum({words['d']}) - 1).flip({words['d']})"
    return re.sub(r"(meshgrid|outer)\(x, s", r"\1(x[0], s[:, 0]", form.text.format(**words))


EXPORTED = [x for x in FORMS if not re.search(f"cross\\(|{NEED_VALUES.pattern}", x.text)]


@pytest.mark.parametrize("form", some(EXPORTED, 30), ids=lambda x: x.text)
def test_an_op_with_each_size_dynamic(form, tmp_path):
    text = _text(form)
    ours, theirs = _function(flow, text), _function(torch, text)
    pins = bool(PIN_A_SIZE.search(text))
    shapes = [(Dim.AUTO,) * 2, None] if pins else [(Dim("a"), Dim("b"))] * 2
    with without_compiling():
        program = export(ours, (*_operands(form, (4, 6)),), dynamic_shapes=shapes)
        assert len(program.cases) <= 30
        flow.export.save(program, tmp_path / "op.flow")
        program = flow.export.load(tmp_path / "op.flow")
        for shape in [(4, 6), (2, 2), (1, 4), (6, 1), (0, 4), (10, 8)]:
            extents = zip(program.interface.inputs[0].extents, shape, strict=True)
            x, s = _operands(form, [n if x.symbol is not None else x.offset for x, n in extents])
            s = _operands(form, (4, 6))[1] if pins else s
            works = assert_like_eager(program, ours, flow.tensor(x), flow.tensor(s), tolerance=2e-4)
            if works and min(x.shape) > 1:
                assert_same(program.module()(x, s), theirs(torch.tensor(x), torch.tensor(s)), 2e-4)


SIZES = 4, 6, 10
UNSEEN = [(2, 2, 2), (6, 6, 12), (1, 3, 20), (8, 1, 1), (0, 6, 4), (4, 12, 0), (12, 2, 30)]
UNEXPORTED = "gradient", "reading"  # Kinds of step.
CHECKED = 200  # The programs with these seeds are known to be well conditioned at those sizes.


def _inputs(lib, examples, sizes):
    """Each example's values, repeated or cut to its new shape."""
    shapes = [[sizes[SIZES.index(n)] for n in x.shape] for x in examples]
    arrays = [
        np.resize(x.detach().double().numpy(), n) for x, n in zip(examples, shapes, strict=True)
    ]
    dtypes = [getattr(lib, str(x.dtype).split(".")[-1]) for x in examples]
    return [lib.tensor(x).to(dtype) for x, dtype in zip(arrays, dtypes, strict=True)]


def _exported(function, examples):
    """A size that the program's text holds as a number is left static."""
    dims = dict(zip(SIZES, flow.export.dims("a", "b", "c", max=100), strict=True))
    while True:
        shapes = [[dims.get(n) for n in x.shape] for x in examples]
        try:
            return export(function, tuple(examples), dynamic_shapes=shapes), dims
        except ExportError as error:
            if not (found := re.match(r"export: (\w) cannot vary", str(error))):
                raise
            del dims[SIZES["abc".index(found[1])]]


def _assert_agree(program, actual, expected):
    """The results, and then the inputs, which may have been written to."""
    rough = [*program.rough[: len(program.results)], *[any(program.rough)] * len(program.inputs)]
    for ours, theirs, is_rough in zip(actual, expected, rough, strict=True):
        values = np.array(theirs.tolist(), np.float64)
        scale = 1 + abs(values[np.isfinite(values)]).max(initial=0)
        assert_same(ours, theirs, 2e-4 * scale * is_rough)


def check(seed, unseen):
    """Returns how many of the unseen sizes the function takes."""
    program = random_program(seed, SIZES, UNEXPORTED)
    if NEED_VALUES.search(str(program)):
        return 0
    # A program cannot return complex tensors.
    program.results = [
        f"lib.view_as_real({x}) if {x}.is_complex() else {x}" for x in program.results
    ]
    names, peer, count = program.defined(flow), program.defined(torch), 0
    function, examples = names["function"], [names[x] for x in program.inputs]
    exported, dims = _exported(function, _inputs(flow, examples, SIZES))
    for wanted in [SIZES, *unseen]:
        sizes = tuple(new if old in dims else old for old, new in zip(SIZES, wanted, strict=True))
        ours, eager = (_inputs(flow, examples, sizes) for _ in range(2))
        try:
            expected = [*function(*eager), *eager]
        except (RuntimeError, IndexError, ValueError):
            with pytest.raises((RuntimeError, IndexError)):
                exported.module()(*ours)
            continue
        actual = [*exported.module()(*ours), *ours]
        _assert_agree(program, actual, expected)
        count += sizes != SIZES
        if 0 not in sizes and 1 not in sizes:
            theirs = _inputs(torch, examples, sizes)
            _assert_agree(program, actual, [*peer["function"](*theirs), *theirs])
    return count


def check_programs(first, runs, unseen, context):
    """Goes on until it has compared that many runs at unseen sizes."""
    start = 10**6 * SEED + 5 * first if SOAK else random.Random(SEED).randrange(CHECKED) + first
    for seed in (k if SOAK else k % CHECKED for k in range(start, start + CHECKED)):
        try:
            with context():
                runs -= check(seed, unseen)
        except Exception as error:
            error.add_note(f"seed {seed}\n{random_program(seed, SIZES, UNEXPORTED)}")
            raise
        if runs <= 0:
            return
    pytest.fail("too few programs take other sizes")


@pytest.mark.parametrize("first", range(0, 4000 if SOAK else CHECKED if FULL else 20, 20))
def test_random_programs_in_the_interpreter(first):
    check_programs(first, 100 if FULL else 30, UNSEEN, without_compiling)


def test_random_programs_as_machine_code():
    check_programs(100, 30 if FULL or SOAK else 4, UNSEEN[1::4], nullcontext)


def test_vmap_with_each_size_dynamic():
    def function(x):
        return flow.vmap(lambda column: column.cumsum(0) * column.sum(), 1)(x)

    x = np.arange(15.0).reshape(3, 5)
    with without_compiling():
        program = export(
            function, (flow.ones(4, 6).double(),), dynamic_shapes=[flow.export.dims("a", "b")]
        )
        assert_same(program.module()(flow.tensor(x)), (x.cumsum(0) * x.sum(0)).T)


class Sum(torch.nn.Module):
    def forward(self, x, pair, *, more):
        return x.sum(0) + pair[0].sum(0) + pair[1] * more["y"].sum()


def _forms(lib):
    dim = lib.export.Dim
    n, m = dim("n", min=2, max=20), dim("m")
    return [
        ({"x": {0: n}, "pair": [{0: n}, None], "more": {"y": {0: m}}}, (7, 7, 9)),
        (((n, None), [(n, 3), None], {"y": (dim.STATIC,)}), (9, 9, 5)),
        ([{0: dim.AUTO}, [{0: dim.DYNAMIC}, None], {"y": [dim.AUTO(max=30)]}], (3, 8, 30)),
        ({"x": {0: 2 * m}, "pair": [{0: m + 2}, None], "more": {"y": {0: n + 1}}}, (10, 7, 3)),
    ]


@pytest.mark.parametrize("number", range(4))
def test_the_forms_of_dynamic_shapes_are_pytorchs(number):
    def run(lib, function):
        def given(a, b, c):
            x, y, z = (lib.arange(3.0 * n).view(n, 3).clone() for n in (a, b, c))
            return (x, [y, 2]), {"more": {"y": z[:, 0].clone()}}

        shapes, sizes = _forms(lib)[number]
        program = lib.export.export(function, *given(4, 4, 5), dynamic_shapes=shapes)
        args, kwargs = given(*sizes)
        return program.module()(*args, **kwargs)

    with warnings.catch_warnings(action="ignore"):
        expected = run(torch, Sum())
    with without_compiling():
        assert_same(
            run(flow, lambda x, pair, *, more: Sum.forward(0, x, pair, more=more)), expected
        )


@pytest.mark.parametrize("batch_first", [False, True])
def test_multihead_attention(batch_first):
    ours, theirs = (x.nn.MultiheadAttention(8, 2, batch_first=batch_first) for x in (flow, torch))
    ours.load_state_dict({k: flow.tensor(x.numpy()) for k, x in theirs.state_dict().items()})

    def given(lib, batch, queries, keys):
        rng, order = np.random.default_rng(keys), slice(None, None, 1 if batch_first else -1)
        shapes = [(*(batch, n)[order], 8) for n in (queries, keys, keys)]
        padding = np.arange(batch * keys).reshape(batch, keys) % keys == 2
        return *(lib.tensor(rng.random(x, np.float32)) for x in shapes), lib.tensor(padding)

    dims = [(Dim.DYNAMIC(min=1),) * 2 + (None,)] * 3 + [(Dim.DYNAMIC(min=1),) * 2]
    with without_compiling():
        program = export(ours.eval(), given(flow, 3, 4, 5), dynamic_shapes=dims)
        assert (len(program.interface.symbols), len(program.cases)) == (3, 8)
        for sizes in [(1, 1, 1), (2, 2, 2), (5, 1, 8), (1, 9, 3)]:
            assert_same(program.module()(*given(flow, *sizes)), theirs(*given(torch, *sizes)))
