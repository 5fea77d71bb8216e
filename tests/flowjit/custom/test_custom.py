import math
import pickle
import re

import numpy as np
import pytest

import flowjit as flow
import flowjit.language as fl
from flowjit.autograd import gradcheck, gradgradcheck
from tests import definitions as d
from tests.definitions import EXAMPLES
from tests.support import (
    assert_same,
    interpreted_and_sampled,
    launches,
    python,
    scattered,
    some,
)


def _all(results):
    return results if isinstance(results, tuple) else (results,)


@pytest.mark.parametrize(
    ("name", "dtype", "machine"), interpreted_and_sampled(EXAMPLES, ["float32", "float64"], take=8)
)
def test_examples_agree_with_numpy(name, dtype, machine, on_machine):
    on_machine(machine)
    op, shapes, expected = EXAMPLES[name]
    rng = np.random.default_rng(0)
    for sizes in [(3, 3, 3), (5, 19, 37), (70, 33, 131)]:
        arrays = [rng.standard_normal(shape).astype(dtype) for shape in shapes(*sizes)]
        wanted = _all(expected(*(x.astype(np.float64) for x in arrays)))
        for form, views in ((op, arrays), (flow.compile(op), [scattered(rng, x) for x in arrays])):
            for found, right in zip(_all(form(*map(flow.from_numpy, views))), wanted, strict=True):
                scale = np.abs(right).max() + math.sqrt(max(sizes))
                assert_same(found, right.astype(dtype), ulps=64, scale=scale)


@pytest.mark.mostly_interpreted
@pytest.mark.parametrize("name", some(EXAMPLES, 8))
def test_derived_gradients(name):
    op, shapes, _ = EXAMPLES[name]
    rng = np.random.default_rng(1)
    inputs = [flow.tensor(rng.standard_normal(x), requires_grad=True) for x in shapes(3, 3, 5)]
    assert gradcheck(op, inputs)
    assert gradgradcheck(op, inputs)


def test_integers_may_be_raised_to_zero_but_to_no_lower_power():
    x = flow.tensor([0, -3, 5])
    assert flow.op(lambda x: x**0)(x).tolist() == [1, 1, 1]
    with pytest.raises(Exception, match="cannot be raised to the negative power -1"):
        flow.op(lambda x: x**-1)(x)


def test_a_branch_that_is_not_taken_sends_no_nan_back():
    @flow.op
    def root(x):
        return fl.where(x > 0, fl.where(x > 4, fl.log(x - 4), fl.sqrt(x)), x)

    for op, at, wanted in (
        (d.softplus, [0.0, 200.0], [0.5, 1]),
        (root, [-1.0, 1, 6], [1, 0.5, 0.5]),
    ):
        x = flow.tensor(at, requires_grad=True)
        op(x).sum().backward()
        assert x.grad.tolist() == wanted


@pytest.mark.mostly_interpreted
def test_a_reduction_in_a_branch_that_is_not_taken_sends_no_nan_back():
    def logs(x):
        return fl.where(x[0] > 0, fl.sum(lambda k: fl.log(x[k])), 0)

    def nested(x):
        return lambda i: fl.where(x[i] > 3, fl.max(lambda j: logs(x) * fl.sqrt(x[j])), 0)

    def merged(x):
        return fl.where(x[0] > 0, fl.reduce(lambda k: x[k], lambda a, b: fl.sqrt(a * a + b * b)), 0)

    for function, wanted in (
        (logs, [1 / 3, 1 / 4]),
        (nested, [2 / 3, 1 / 2 + math.log(12) / 4]),
        (merged, [0.6, 0.8]),
    ):
        x = flow.tensor([[0.0, 0.0], [3.0, 4.0]], requires_grad=True)
        flow.op(function)(x).sum().backward()
        assert x.grad.tolist() == [[0, 0], pytest.approx(wanted)]


def test_a_supplied_gradient_is_never_silently_dropped():
    rounded = flow.op(lambda x: x // 1, gradients={"x": lambda grad: grad})
    x = flow.tensor([1.5], requires_grad=True)
    result = flow.op(lambda x: rounded(x) * 2)(x)
    assert result.item() == 2
    with pytest.raises(fl.DefinitionError, match="would ignore the one that was supplied"):
        result.backward()
    flow.op(lambda x: rounded(x) * 2, gradients={"x": lambda grad: grad * 2})(x).backward()
    assert x.grad.item() == 2


def test_gradients_of_a_tensor_passed_twice_and_of_an_expanded_one():
    product = flow.op(lambda a, b: a * b * b)
    x = flow.tensor([2.0, 3.0], requires_grad=True)
    (first,) = flow.autograd.grad(product(x, x).sum(), x, create_graph=True)
    assert first.tolist() == [12, 27]
    assert flow.autograd.grad(first.sum(), x)[0].tolist() == [12, 18]
    wide = flow.ones(1).expand(3).requires_grad_()
    flow.op(lambda v: fl.sum(lambda k: v[k] * k))(wide).backward()
    assert wide.grad.tolist() == [0, 1, 2]


def test_a_supplied_gradient_is_used_and_the_others_are_derived():
    @flow.op(gradients={"x": lambda grad, result, steps: grad * steps + 0 * result})
    def quantise(x, shift, *, steps=4):
        return (x * steps) // 1 + shift**2

    x, shift = flow.tensor([0.3, 0.9], requires_grad=True), flow.tensor(3.0, requires_grad=True)
    result = quantise(x, shift, steps=8)
    result.sum().backward()
    assert (result.tolist(), x.grad.tolist(), shift.grad.item()) == ([11, 16], [8, 8], 12)


def test_dtypes():
    @flow.op
    def mixed(x, n):
        return x * n + 1, x / 2, x > n, (x > 1) + (x > 0), x < 300

    found = mixed(flow.tensor([1, 200], dtype=flow.uint8), 2)
    assert [x.dtype for x in found] == [flow.uint8, flow.float32, flow.bool, flow.int64, flow.bool]
    assert [x.tolist() for x in found] == [[3, 145], [0.5, 100], [0, 1], [1, 2], [1, 1]]
    # In float32, and rounded once: float16 has no 2049.
    half = flow.op(lambda x: (x + 1) - x)(flow.tensor([2048.0], dtype=flow.float16))
    assert (half.dtype, half.item()) == (flow.float16, 1)
    keep = flow.op(lambda x, mask, y: fl.where(mask, x, y * 1e300))
    result = keep(flow.tensor([1, 2]), flow.tensor([True, False]), flow.tensor([1.0, -1.0]))
    assert result.tolist() == [1, -math.inf]


def test_a_number_keeps_its_value_beside_narrow_integers():
    @flow.op
    def mixed(x, n):
        return x / n, x < n, x / (n * n), x + n, fl.minimum(x, n), (x > 1) * n + x, x.long() * x

    for n in (256, flow.tensor(256)):
        found = mixed(flow.tensor([1, 128], dtype=flow.uint8), n)
        wanted = [[2**-8, 0.5], [1, 1], [2**-16, 2**-9], [1, 128], [1, 128], [1, 384], [1, 2**14]]
        assert [x.tolist() for x in found] == wanted
        assert [x.dtype for x in found[3:]] == [flow.uint8] * 2 + [flow.int64] * 2


def test_subscripts_mean_what_they_do_in_python():
    x = flow.tensor([1, 10, 100])
    for function, wanted in (
        (lambda x: lambda i: x[i + 1], [10, 100]),
        (lambda x: lambda i: x[i] + x[-1 - i], [101, 20, 101]),
        (lambda x: lambda i: x[-1 - i] * i, [0, 10, 2]),
        (lambda x: lambda i: x[-1 - 2 * i], [100, 1]),
        (lambda x: lambda i: x[1 - i], [10, 1]),
        (lambda x: fl.sum(lambda k: x[k] * x[-k - 1]), 300),
    ):
        assert flow.op(function)(x).tolist() == wanted


def test_the_documented_logsumexp_takes_infinities():
    rows = flow.tensor([[-math.inf] * 3, [-math.inf, -math.inf, 2], [math.inf, 1, math.inf]])
    assert d.logsumexp(rows).tolist() == [-math.inf, 2, math.inf]


def test_a_state_may_carry_a_value_that_is_the_same_throughout():
    @flow.op
    def scaled_sum(x, by):
        total, factor = fl.reduce(lambda k: (x[k], by), lambda a, b: (a[0] + b[0], a[1]))
        return total * factor

    assert scaled_sum(flow.ones(50), 2.0).item() == 100


def test_numbers_change_without_compiling_and_constants_do_not_mix():
    @flow.op
    def scaled(x, by, *, plus=0):
        return 1 / (x * by + plus)

    x = flow.tensor([-0.0])
    scaled(x, 1.0)
    before = flow.cache.stats().compiled
    assert [scaled(x + 1, by).item() for by in (2.0, 4.0)] == [0.5, 0.25]
    assert scaled(flow.ones(7, 9), 2.0).shape == (7, 9)
    assert flow.cache.stats().compiled <= before + 1  # That of `x + 1`.
    assert [scaled(x, 1.0, plus=zero).item() for zero in (0.0, -0.0)] == [math.inf, -math.inf]


def test_dim_keepdim_and_out():
    array = np.random.default_rng(0).standard_normal((3, 4, 5))
    x = flow.from_numpy(array)
    for dim in (0, -2, (2, 0)):
        for keepdim in (False, True):
            wanted = np.log(np.exp(array).sum(dim, keepdims=keepdim))
            assert_same(d.logsumexp(x, dim=dim, keepdim=keepdim), wanted, ulps=8, scale=1)
    centred = flow.op(lambda v: lambda i: v[i] - fl.mean(lambda k: v[k]))
    assert_same(centred(x, dim=0), array - array.mean(0), ulps=8, scale=1)
    with pytest.raises(TypeError, match="min_plus: dim= and keepdim= need"):
        d.min_plus(x[0], x[0].T, dim=0)
    square = flow.arange(9.0).view(3, 3)
    flow.op(lambda m: lambda i, j: m[j, i])(square, out=square)
    assert square.tolist() == [[0, 3, 6], [1, 4, 7], [2, 5, 8]]
    assert d.blend(square, 0.0, 0.5, out=square) is square and square[2, 2] == 4


def test_no_elements():
    assert d.laplacian(flow.ones(2, 5)).shape == (0, 3)
    assert d.growth(flow.ones(2, 0, 3)).tolist() == [1, 1]
    assert d.min_plus(flow.ones(0, 3), flow.ones(3, 2)).shape == (0, 2)
    with pytest.raises(IndexError, match=r"logsumexp: reduce\(\) has no element"):
        d.logsumexp(flow.ones(2, 0))


def test_a_long_reduction_is_split_among_threads_and_stays_accurate():
    array = np.random.default_rng(0).standard_normal(1_000_003).astype(np.float32) + 100
    mean, variance = d.welford(flow.from_numpy(array))
    assert mean.item() == pytest.approx(array.mean(dtype=np.float64), rel=1e-6)
    assert variance.item() == pytest.approx(array.var(dtype=np.float64), rel=1e-4)


def test_it_is_one_kernel_and_fuses_with_others():
    x = flow.ones(40, 50)
    assert flow.dump(d.layer_norm, x, x[0], stage="kernel").count("kernel @") == 1
    assert "Gemm" in flow.dump(d.min_plus, x, x.T.contiguous(), stage="loops")
    chain = flow.compile(lambda x: d.logsumexp(d.softplus(x * 2)) + 1)
    text = flow.dump(chain, x, stage="kernel")
    assert re.findall(r"kernel @\S+ of (.*) {", text) == ["mul, softplus, logsumexp, add"]


def test_one_op_may_use_another():
    twice = flow.op(lambda x: d.softplus(d.softplus(x)))
    assert twice(flow.zeros(1)).item() == pytest.approx(math.log(3))
    assert pickle.loads(pickle.dumps(d.softplus)) is d.softplus


def test_an_edited_op_never_gets_the_old_kernel(empty_cache):
    program = (
        "import flowjit as f; print(f.op(lambda x: x + {})(f.ones(1)).item(), *f.cache.stats())"
    )
    runs = [
        python("-c", program.format(k), cache=empty_cache).stdout.split()[:2] for k in (1, 2, 1)
    ]
    assert [answer for answer, _ in runs] == ["2.0", "3.0", "2.0"]
    assert [compiled for _, compiled in runs[1:]] == ["1", "0"]


def test_an_ops_name_cannot_inject_code():
    def function(x):
        return x * 3

    function.__name__ = 'é"""\nimport os #'
    assert flow.op(function)(flow.ones(2)).tolist() == [3, 3]
    assert "import os" not in flow.dump(flow.op(function), flow.ones(2), stage="numba").splitlines()


def _chain(x):
    for k in range(10**9):
        x = x + k  # Here.


def _less(left, right):
    """Which of two equal values wins depends on their order."""
    return tuple(fl.where(left[0] < right[0], a, b) for a, b in zip(left, right, strict=True))


_CAPTURED = flow.ones(3)
MISTAKES = [
    (lambda x: x if x > 0 else 0, "use where"),
    (lambda x: max(x, 0), "maximum"),
    (lambda x: math.exp(x), "not a Python number"),
    (lambda x: np.exp(x), "NumPy cannot"),
    (lambda x: x * _CAPTURED, "pass tensors as arguments"),
    (lambda x: _CAPTURED * x, "pass tensors as arguments"),
    (lambda x: flow.exp(x), "flowjit.language"),
    (lambda x: x.sum(), "no `sum`"),
    (lambda x: x.shape, r"x.size\(dim\)"),
    (lambda x: x.size(), "dim"),
    (lambda x: fl.max(x, 0), "maximum"),
    (lambda x: lambda i: x[i] * _CAPTURED[i], "pass tensors as arguments"),
    (lambda x: d.pool(x) + 1, "must be given subscripts"),
    (lambda x: lambda i: x[-i], r"write `x\[-1 - i\]`"),
    (lambda x: fl.reduce(lambda k: x[k], max), "two states"),
    (lambda x: fl.reduce(lambda k: x[k], lambda a, b: fl.maximum(a, abs(b))), "order of its"),
    (lambda x: fl.reduce(lambda k: (x[k], k), lambda a, b: _less(a, b)), "order of its"),
    (lambda x: sum(x), "single numbers"),
    (lambda x: fl.sum(x), "function of its subscripts"),
    (lambda x: None, "must return an element"),
    (lambda x: x & 1, "bitwise_and is not defined for float32"),
    (lambda x: fl.where(x, 1, 2), "must be a bool"),
    (lambda x: lambda i: x[i * i], "must be made of"),
    (lambda x: lambda i: x[1:], "must be made of"),
    (lambda x: lambda i: x[i] + x, "0 subscripts here, but 1"),
    (lambda x: lambda i: x[i][i], "all in one"),
    (lambda x: lambda i, j: x[i], "how far `j` runs"),
    (lambda x: lambda i: i // (i + 1) + x[i], "constant divisor"),
    (lambda x: lambda i: x[i] * x.size(1), r"size\(1\) counts among the 1"),
    (lambda x: fl.sum(lambda k: x[k], over=-1), "over= must be"),
    (lambda x: fl.reduce(lambda k: x[k], lambda a, b: a - b), "order of its states"),
    (lambda x: fl.reduce(lambda k: x[k], lambda a, b: (a + b) / 2), "grouping"),
    (lambda x: fl.reduce(lambda k: x[k], lambda a, b: a * b, 0), "merging the identity 0"),
    (lambda x: fl.reduce(lambda k: x[k], lambda a, b: a + b, (0, 0)), "identity must have"),
    (lambda x: fl.reduce(lambda k: x[k], lambda a, b: (a, b)), "returns 2 values"),
    (lambda x: fl.reduce(lambda k: x[k], lambda a: a), "two states"),
    (lambda x: fl.reduce(lambda k: x[k], lambda a, b: a + b + x[0]), "only its two states"),
]


@pytest.mark.parametrize(("function", "words"), MISTAKES)
def test_a_mistake_is_reported_at_its_line(function, words):
    x, before = flow.ones(3), launches()
    with pytest.raises(fl.DefinitionError, match=words) as caught:
        flow.op(function)(x)
    assert f'test_custom.py", line {function.__code__.co_firstlineno}\n' in str(caught.value)
    assert launches() == before


def test_limits_and_bad_signatures():
    with pytest.raises(fl.DefinitionError, match=r"(?s)_chain: .* more than 4000 op.*# Here"):
        flow.op(_chain)(flow.ones(1))
    for function in (lambda *xs: 0, lambda: 0, lambda x, dim: x):
        with pytest.raises(fl.DefinitionError, match="named parameter"):
            flow.op(function)
    with pytest.raises(fl.DefinitionError, match="gradient for 'y'"):
        flow.op(lambda x: x, gradients={"y": lambda grad: grad})
    for rule in (lambda grad, z: grad, lambda x: x, lambda grad, *, x: x):
        with pytest.raises(fl.DefinitionError, match="must take the result's gradient"):
            flow.op(lambda x: x, gradients={"x": rule})
    with pytest.raises(fl.DefinitionError, match="only inside"):
        fl.exp(1.0)


def test_shapes_that_do_not_fit():
    with pytest.raises(RuntimeError, match=r"`k` runs over 3 elements of `a`.* but 4 of `b`"):
        d.min_plus(flow.ones(2, 3), flow.ones(4, 2))
    with pytest.raises(RuntimeError, match=r"`a` of shape \[3\] has too few dimensions"):
        d.min_plus(flow.ones(3), flow.ones(3, 2))
    with pytest.raises(RuntimeError, match="do not broadcast"):
        d.blend(flow.ones(3), flow.ones(4), 0.5)
    with pytest.raises(TypeError, match="blend: t must be a Tensor or a number"):
        d.blend(flow.ones(3), flow.ones(3), "half")
    for function in (lambda x: x[3], lambda x: x[-4], lambda x: fl.sum(lambda k: x[k], over=4)):
        with pytest.raises(IndexError, match=r"reaches (3|-1) in a dimension of size 3"):
            flow.op(function)(flow.ones(3))
