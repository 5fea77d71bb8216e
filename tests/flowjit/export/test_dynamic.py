"""Dynamic sizes: what a model may do with them, and the cases that they need."""

import copy
import math
from itertools import product
from math import sqrt

import numpy as np
import pytest

import flowjit as flow
from benchmarks.programs.training import Transformer
from flowjit import nn
from flowjit.export import Dim, ExportError, export
from flowjit.vision.models import resnet50
from tests.exported import (
    assert_like_eager,
    assert_same,
    compiles_nothing,  # noqa: F401
    numbers,
)
from tests.support import SEED, some

F = nn.functional
N, M = Dim("n"), Dim("m")


def requirements(program):
    return ["; ".join(map(str, case.module.requires)) for case in program.cases]


ARITHMETIC = [
    lambda n: (n * n - 3 * n) // 2 % 7 + abs(5 - n) + (n & 3) + (n >> 1) + (n << 2),
    lambda n: (n + 1) ** -0.5 + 2.0**n + 1 / (n + 1) + n // 2.5 + n % 1.5,
    lambda n: math.sqrt(n) + sqrt(n + 1) + math.log(n + 1, 2) + math.pow(n + 1, 0.25),
    lambda n: math.ceil(n / 3) + math.floor(n * 0.7) + math.trunc(-n / 4) + round(n),
    lambda n: min(n, 5) + max(n, 9) + (n == 12) + (n > 6.5) + (n / 2 <= 7) + (n != 2.5),
    lambda n: n if isinstance(n, int) and isinstance(n / 2, float) else -1,
    lambda n: 1 if copy.deepcopy([n])[0] > 10 else 2,
    lambda n: np.int64(3) * n + n * np.float64(0.5),
    lambda n: int(n**4 > 2**41) + int(n * 2**52 > 2**62),
    lambda n: sum(range(n)) if n < 6 or n == 9 else 0,
    lambda n: abs(n - 3) ** 0.5 + (n - 2.5) ** -2,
    lambda n: 12 / (n - 5),
    lambda n: math.sqrt(9 - n),
]


@pytest.mark.parametrize("number", ARITHMETIC)
def test_arithmetic_on_a_size(number, tmp_path):
    def function(x):
        return number(len(x)), flow.ones((), dtype=flow.float64) * number(len(x))

    limits = Dim("n", max=1000 if number is ARITHMETIC[1] else 2000)
    flow.export.save(export(function, (numbers(4),), dynamic_shapes=[{0: limits}]), tmp_path / "a")
    run = flow.export.load(tmp_path / "a").module()
    for n in [*range(17), limits.max]:
        try:
            expected = np.asarray(number(n)).item()
        except (ZeroDivisionError, ValueError):
            with pytest.raises(RuntimeError, match=f"has no program for n={n} in x; it requires n"):
                run(flow.empty(n))
        else:
            assert_same(run(flow.empty(n)), (expected, np.float64(expected)), 0)


BOUNDS = [None, 0, 2, -3, "m", "-m"]


@pytest.mark.parametrize("parts", some(list(product(BOUNDS, BOUNDS, [None, 2, -1, -3])), 16))
def test_slices_are_numpys(parts):
    def function(x, m):
        return x[slice(*({"m": m, "-m": -m}.get(k, k) for k in parts))]

    run = export(function, (numbers(7), 3), dynamic_shapes=[{0: N}, M]).module()
    for n, m in product(range(7), [0, 1, 2, 5]):
        assert_same(run(numbers(n), m), function(numbers(n).numpy(), m))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (lambda n: flow.arange(n, 0, -2), lambda n: np.arange(n, 0, -2)),
        (lambda n: flow.arange(0, n, 0.75).double(), lambda n: np.arange(0, n, 0.75)),
        (lambda n: flow.full((n, 2), n), lambda n: np.full((n, 2), n)),
        (lambda n: flow.tensor([[n, 2], [3, n * n]]), lambda n: np.array([[n, 2], [3, n * n]])),
        (lambda n: flow.tensor(n / 2), lambda n: np.float32(n / 2)),
        (lambda n: flow.ones(n, 4).long().tril(n - 3), lambda n: np.tri(n, 4, n - 3, int)),
        (lambda n: flow.eye(n, dtype=float), np.eye),
        (lambda n: flow.arange(4).clamp(max=n) ** n, lambda n: np.arange(4).clip(max=n) ** n),
        (lambda n: flow.arange(2 * n).chunk(2)[1], lambda n: np.arange(n, 2 * n)),
        (lambda n: flow.arange(n).tensor_split(3), lambda n: np.array_split(np.arange(n), 3)),
        (lambda n: flow.arange(7).roll(n - 8), lambda n: np.roll(np.arange(7), n - 8)),
    ],
)
def test_an_int_argument_can_be_dynamic(ours, theirs):
    run = export(ours, (5,), dynamic_shapes=[Dim.DYNAMIC(max=20)]).module()
    for n in (0, 1, 2, 3, 8, 20):
        assert_same(run(n), theirs(n))
    for bad, message in [(21, "n is from 0 to 20, not 21"), (-1, "n must be from 0"), (2.0, "int")]:
        with pytest.raises((TypeError, ValueError), match=message):
            run(bad)


def test_a_dynamic_int_survives_saving(tmp_path):
    program = export(lambda x, k: x[k:] * k, (numbers(5), 2), dynamic_shapes=[None, Dim("k")])
    flow.export.save(program, tmp_path / "a.flow")
    found = flow.export.load(tmp_path / "a.flow").module()(numbers(5), k=3)
    assert_same(found, numbers(5).numpy()[3:] * 3)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x.view(len(x), 3, 1).softmax(1)[-1], ["n >= 2", "n == 1"]),
        (lambda x: x * 2 if len(x) // 4 > 9 else x, ["n >= 2, n <= 39", "n == 1", "n >= 40"]),
        (lambda x: x.view(2, -1, 3), ["n >= 4; 3*n % 6 == 0", "n >= 2, n <= 3; 3*n % 6 == 0"]),
        (lambda x: F.max_pool1d(F.max_pool1d(x.T, 2, 2, 1), 2, 2, 1), ["n >= 2", "n == 1"]),
    ],
)
def test_the_requirements_are_short(function, expected):
    program = export(function, (numbers(8, 3),), dynamic_shapes=[{0: Dim("n", min=1)}])
    assert requirements(program) == expected
    for n in (1, 2, 5, 6, 39, 40):
        assert_like_eager(program, function, numbers(n, 3))


def test_a_few_values_may_each_have_a_case():
    def function(x):
        return sum(row * k for k, row in enumerate(x))

    program = export(function, (numbers(3, 2),), dynamic_shapes=[{0: Dim("n", min=1, max=5)}])
    assert sorted(requirements(program)) == [f"n == {n}" for n in range(1, 6)]
    assert_same(program.module()(numbers(5, 2)), np.arange(5, dtype="f") @ numbers(5, 2).numpy())


@pytest.mark.parametrize("rows", [1, 4])
def test_auto_is_static_only_where_it_must_be(rows):
    def function(x, y):
        return sum(x.unbind(0)) @ flow.ones(3) + (y[:, None] * y).sum() * (len(y) == 6)

    auto = [(Dim.AUTO,) * 2, (Dim.AUTO,)]
    program = export(function, (numbers(rows, 3), numbers(6)), dynamic_shapes=auto)
    assert program.interface.symbols == ("y_0",)
    assert all(assert_like_eager(program, function, numbers(rows, 3), numbers(n)) for n in (6, 7))
    with pytest.raises(ExportError, match="x_1 cannot vary, since at x_1="):
        export(function, (numbers(rows, 3), numbers(6)), dynamic_shapes=[{1: Dim.DYNAMIC}, None])


def test_unnamed_sizes_are_one_only_if_the_function_needs_that():
    auto, given = [(Dim.AUTO, Dim.AUTO)] * 2, (numbers(3, 3), numbers(3, 3))
    program = export(lambda x, y: x @ y, given, dynamic_shapes=auto)
    assert program.interface.symbols == ("x_0", "x_1", "y_1")
    x, y = numbers(2, 5).numpy(), numbers(5, 4).numpy()
    assert_same(program.module()(x, y), x @ y)
    with pytest.raises(RuntimeError, match=r"y must have shape \[x_1, y_1\], where x_1 is 5"):
        program.module()(x, x)


def test_derived_sizes():
    shapes = [{0: N}, {0: 2 * N + 1}]
    run = export(lambda x, y: x + y[1::2], (numbers(3), numbers(7)), dynamic_shapes=shapes).module()
    for n in (0, 1, 5):
        x, y = numbers(n).numpy(), numbers(2 * n + 1).numpy()
        assert_same(run(x, y), x + y[1::2])
    with pytest.raises(RuntimeError, match=r"y must have shape \[2\*n \+ 1\], not \[8\]"):
        run(numbers(3), numbers(8))


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([{0: N}], r"must be a dict with keys among \['x', 'k'\], or a tuple or list of 2"),
        ({"y": None}, "must be a dict with keys among"),
        ({"x": {2: N}}, r"a dimension of x in dynamic_shapes must be in the range \[-2, 1\]"),
        ({"x": (N,)}, "for x must be a dict by dimension, or a tuple of 2"),
        ({"x": {0: 5}}, "must be a Dim, None or 2 for the size 2"),
        ({"x": (N, N)}, r"x.shape\[1\] is 3, and does not fit .*, which is 2"),
        ({"x": {1: 2 * N}}, r"x.shape\[1\] is 3, and does not fit 2\*Dim"),
        ({"x": {0: Dim("n", min=3)}}, r"x.shape\[0\] is 2, and does not fit"),
        ({"x": {0: N - 1}}, "could be negative; give n a greater min"),
        ({"x": (N, Dim("n", max=9))}, "have one name"),
        ({"k": N}, "for k must be None, since only an int or a tensor's sizes can vary"),
    ],
)
def test_wrong_dynamic_shapes(shapes, message):
    with pytest.raises((ValueError, IndexError), match=message):
        export(lambda x, k: x * k, (numbers(2, 3), 0.5), dynamic_shapes=shapes)


def test_a_causal_transformer_has_no_case_for_long_inputs():
    model = Transformer(1, 8, 300).eval()
    dims = Dim("batch", min=1), Dim("length", min=1)
    program = export(model, (flow.zeros(2, 5, dtype=int),), dynamic_shapes=[dims])
    assert len(program.cases) == 4
    for shape in [(1, 1), (3, 3), (1, 260), (4, 1)]:
        assert assert_like_eager(program, model, flow.randint(256, shape), tolerance=1e-4)
    with pytest.raises(IndexError, match="embedding: index 300 is out of bounds"):
        program.module()(flow.zeros(1, 301, dtype=int))


def test_a_case_whose_first_size_fails_a_check():
    table = numbers(4)

    def function(x):
        return table[flow.arange(len(x))] if len(x) < 9 else table[flow.arange(len(x)) % 5]

    program = export(function, (numbers(3),), dynamic_shapes=[{0: N}])
    assert [assert_like_eager(program, function, numbers(n)) for n in (4, 5, 20)] == [1, 0, 0]


def test_a_cache_that_is_written_at_a_dynamic_position():
    def step(x, cache, start):
        cache[start : start + len(x)] = x
        future = flow.ones(len(x), start + len(x), dtype=bool).tril(start)
        seen = cache[: start + len(x)]
        return F.scaled_dot_product_attention(x, seen, seen, future)

    shapes = [{0: Dim("n", min=1)}, None, Dim("start")]
    run = export(step, (numbers(3, 4), flow.zeros(9, 4), 2), dynamic_shapes=shapes).module()
    x, cache = numbers(9, 4), flow.zeros(9, 4)
    found = flow.cat([run(x[a:b], cache, a) for a, b in [(0, 1), (1, 5), (5, 6), (6, 9)]])
    weights = np.tril(np.exp((keys := x.numpy()) @ keys.T / 2))
    assert_same([found, cache], [weights @ keys / weights.sum(1, keepdims=True), keys])
    with pytest.raises(RuntimeError, match="has no program for n=2 in x, start=8 in start"):
        run(x[:2], cache, 8)
    with pytest.raises(RuntimeError, match="start=20 in start; it requires start"):
        run(x[:1], cache, 20)


def test_a_u_net_with_dynamic_height_and_width():
    down, up, norm = nn.Conv2d(1, 2, 3, 1, 1), nn.ConvTranspose2d(2, 2, 4, 2, 1), nn.GroupNorm(1, 2)

    def function(x):
        grown = up(F.max_pool2d(norm(down(x)), 2))
        resized = F.interpolate(grown, x.shape[2:], mode="bilinear")
        return flow.cat([resized, x], 1), F.adaptive_avg_pool2d(grown, 3)

    shapes = [{2: Dim("h", min=4), 3: Dim("w", min=4)}]
    program = export(function, (numbers(2, 1, 8, 6),), dynamic_shapes=shapes)
    assert requirements(program) == [""]
    for size in [(4, 4), (5, 9), (12, 7)]:
        assert assert_like_eager(program, function, numbers(2, 1, *size), tolerance=1e-4)


def test_a_users_op():
    @flow.op
    def scaled_sum(x, factor):
        return lambda i: flow.language.sum(lambda k: x[i, k]) * factor

    program = export(lambda x: scaled_sum(x, len(x)), (numbers(3, 4),), dynamic_shapes=[(N, M)])
    for shape in [(1, 1), (5, 2), (2, 0)]:
        assert_same(program.module()(x := numbers(*shape).numpy()), x.sum(1) * len(x))


@pytest.mark.slow(period=4)
def test_resnet_needs_a_case_only_for_each_kind_of_batch():
    shapes = [{0: Dim("batch", min=1), 2: Dim("h", min=64), 3: Dim("w", min=64)}]
    with flow.no_grad():
        program = export(resnet50().eval(), (flow.empty(2, 3, 224, 224),), dynamic_shapes=shapes)
    assert requirements(program) == ["batch >= 2", "batch == 1"]
    assert all("winograd" in str(case.module.statements) for case in program.cases)


def _norm():
    norm = nn.BatchNorm2d(2)
    norm.running_mean.fill_(0.5)
    return norm


LAYERS = [
    _norm, _norm, nn.ReLU, lambda: nn.MaxPool2d(2), lambda: nn.AvgPool2d(2),
    lambda: nn.MaxPool2d(3, 2, 1), lambda: nn.Conv2d(2, 2, 3, padding=1),
    lambda: nn.Conv2d(2, 2, 1), lambda: nn.Conv2d(2, 2, 3, 2, 1, groups=2),
    lambda: nn.Upsample(scale_factor=2),
]  # fmt: skip
_rng = np.random.default_rng(SEED)
STACKS = [(0, 4, 0), (0, 2, 3, 6), *some([tuple(x) for x in _rng.choice(10, (60, 4)).tolist()], 5)]


@pytest.mark.parametrize("stack", STACKS, ids=str)
def test_sizes_that_are_equal_only_when_they_are_even(stack):
    """A pool reads `h // 2 * 2` rows, which fusion must not confuse with `h`."""
    model = nn.Sequential(*(LAYERS[k]() for k in stack)).eval()
    shapes = [{2: Dim("h", min=32), 3: Dim("w", min=32)}]
    program = export(model, (numbers(2, 2, 32, 48),), dynamic_shapes=shapes)
    for sizes in (32, 48), (33, 34), (36, 35):
        assert assert_like_eager(program, model, numbers(2, 2, *sizes))


def test_a_size_that_shrinks_to_one():
    layers = nn.Conv2d(2, 2, 3, 2, 1), _norm(), nn.ReLU(), nn.MaxPool2d(3, 2, 1), LAYERS[8]()
    model = nn.Sequential(*layers).eval()
    program = export(model, (numbers(1, 2, 9, 9),), dynamic_shapes=[{2: N, 3: M}])
    for sizes in (2, 3), (1, 3), (4, 9), (3, 2):
        assert assert_like_eager(program, model, numbers(1, 2, *sizes))


@pytest.mark.parametrize(
    ("function", "example"),
    [
        (lambda x: x.reshape(len(x), -1, 400).sum(-1), 1200),
        (lambda x: F.pad(x, (0, -x.shape[1] % 400)) if x.shape[1] % 400 else x * 2, 1000),
    ],
)
def test_a_sample_of_sizes_has_the_multiples_of_a_divisor(function, example):
    program = export(function, (numbers(2, example),), dynamic_shapes=[{0: N, 1: M}])
    for shape in (1, 1200), (1, 400), (3, 16000):
        assert assert_like_eager(program, function, numbers(*shape))
