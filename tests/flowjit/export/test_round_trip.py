"""Each op's examples are the same program after `save` and `load`. Hardening changes no result."""

import warnings

import pytest

import flowjit as flow
from flowjit.compiler.fake_mode import FakeMode
from flowjit.core.modes import dispatch_mode
from flowjit.core.registry import OPS
from flowjit.export import Dim, ExportError, export
from flowjit.export.compiled import CompiledCase
from flowjit.ir import dtypes
from tests.program_files import loaded, saved
from tests.samples import Replayed, Samples
from tests.support import assert_same, registered, some

# Some of their examples read a mask's values, or use a generator of their own.
REFUSED = dict.fromkeys(["getitem", "setitem", "index_put_"], "needs the values")
REFUSED |= dict.fromkeys(["rand", "randn", "randint", "exponential_"], "a generator of its own")
REFUSED |= dict.fromkeys(["poisson", "binomial", "_standard_gamma", "von_mises"], REFUSED["rand"])


def tensors_in(x):
    if isinstance(x, tuple | list):
        return [tensor for part in x for tensor in tensors_in(part)]
    return [x] if isinstance(x, flow.Tensor) else []


def examples_of(name, dtype):
    """A function that runs all the op's examples on a list of tensors, and such a list."""
    entry, samples, made = OPS[name], Samples(dtype), []

    def run(given):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # A variance of one element warns.
            return tensors_in(entry.examples(entry.function, given))

    def remembered(data):
        made.append(flow.tensor(data))
        return flow.tensor(data)

    samples._tensor = remembered
    with dispatch_mode(FakeMode()):
        run(samples)
    return lambda tensors: run(Replayed(dtype, tensors)), made


def usual_dtype(name):
    return flow.float32 if flow.float32 in OPS[name].dtypes else OPS[name].dtypes[-1]


CASES = [(name, usual_dtype(name).name) for name in some(OPS, 60)] + registered(20)


@pytest.mark.parametrize(("name", "dtype"), dict.fromkeys(CASES))
def test_the_examples_of_each_op(name, dtype):
    function, tensors = examples_of(name, dtypes.by_name(dtype))
    if name in REFUSED:
        with pytest.raises(ExportError, match=REFUSED[name]):
            export(function, (tensors,))
        return
    program = export(function, (tensors,))
    again = loaded(data := saved(program))
    assert str(again) == str(program)
    assert saved(again) == data
    module, linked = CompiledCase(again.cases[0].module, None).lowered({}, None, fuses=False)
    assert sum(x.role == "output" for x in linked.buffers) == len(module.outputs)


def matrices(n):
    return Samples(flow.float32).invertible(37, n)


def positive(n):
    return matrices(n) @ matrices(n).mT


def numbers(*shape, dtype=flow.float32):
    return Samples(dtype)(*shape) * 40 - 90


def winograd(x, weight):
    return flow.nn.functional.conv2d(x, weight, padding=1)


def scatter_max(x):
    return x.scatter_reduce(1, x.argsort(1) // 2, -x, "amax")


# Between them, these have the routines and the computed indices that hardening changes.
HARDENED = {
    "small inverse": (flow.linalg.inv, lambda: [matrices(4)]),
    "inverse": (flow.linalg.inv, lambda: [matrices(21)]),
    "blocked inverse": (flow.linalg.inv, lambda: [matrices(70)]),
    "small solve": (flow.linalg.solve, lambda: [matrices(8), numbers(37, 8, 3)]),
    "solve": (flow.linalg.solve, lambda: [matrices(70), numbers(37, 70, 3)]),
    "cholesky": (flow.linalg.cholesky, lambda: [positive(19)]),
    "short sort": (flow.sort, lambda: [numbers(5, 37)]),
    "sort": (flow.sort, lambda: [numbers(5, 300)]),
    "top few": (lambda x: x.topk(3), lambda: [numbers(5, 300)]),
    "top many": (lambda x: x.topk(50), lambda: [numbers(5, 3000)]),
    "search": (flow.searchsorted, lambda: [flow.arange(-50.0, 50), numbers(33)]),
    "scatter": (scatter_max, lambda: [numbers(5, 37)]),
    "gcd": (flow.gcd, lambda: [numbers(37, dtype=flow.int32), flow.arange(-18, 19).int()]),
    "division": (
        lambda x, y: (x // y, x % y, x << y, x >> y, x ** y.abs()),
        lambda: [flow.tensor([-128, -128, 7, 100]).char(), flow.tensor([-1, 9, -2, 3]).char()],
    ),
    "winograd": (winograd, lambda: [numbers(2, 64, 30, 29), numbers(64, 64, 3, 3)]),
}


@pytest.mark.parametrize("name", some(HARDENED, 6))
def test_hardening_changes_no_result(name):
    function, make = HARDENED[name]
    module = loaded(saved(export(function, tuple(make())))).module()
    actual, expected = tensors_in(module(*make())), tensors_in(function(*make()))
    assert len(actual) == len(expected) > 0
    for x, y in zip(actual, expected, strict=True):
        assert_same(x, y.numpy())


def test_size_expressions_of_every_kind():
    def function(x):
        n = x.shape[0]
        return x[1::2][:3] / n, x.mean(0) * (n / 3), {"n": n % 4, "half": n // 2}

    program = export(function, (flow.ones(9, 2),), dynamic_shapes=[{0: Dim("n", min=1)}])
    again = loaded(saved(program))
    assert str(again) == str(program) and again.interface == program.interface
    for n in (1, 2, 5, 16):
        first, second, sizes = again.module()(flow.ones(n, 2))
        assert first.flatten().tolist() == pytest.approx([1 / n] * 2 * min(n // 2, 3))
        assert second.tolist() == pytest.approx([n / 3] * 2)
        assert sizes == {"n": n % 4, "half": n // 2}


def test_a_case_that_only_excludes_a_size_serves_all_the_others():
    def function(x):
        return x * 2 if x.shape[0] == 3 else x + 1

    program = export(function, (flow.ones(5),), dynamic_shapes=[{0: Dim("n")}])
    module = loaded(saved(program)).module()
    for n in (5, 6, 900, 3, 2):
        assert module(flow.full((n,), 4.0)).tolist() == [8 if n == 3 else 5] * n


def test_equal_constants_that_are_folded_twice():
    weight = flow.tensor([1.0, 2.0])
    program = export(lambda x: (x + weight * 2) * (weight * 2), (flow.ones(2),))
    assert loaded(saved(program)).module()(flow.ones(2)).tolist() == [6, 20]
