import copy
import pickle

import numpy as np
import pytest
from scipy import stats

import flowjit as flow
from flowjit.core.op import Op
from flowjit.core.vjp import NOT_IMPLEMENTED
from flowjit.ir import build
from flowjit.ir.formulas import philox
from tests.support import FLOATS, MACHINES

pytestmark = pytest.mark.mostly_interpreted

COUNT = 100_000


def seeded(seed=0):
    return flow.Generator().manual_seed(seed)


def test_philox_gives_its_authors_known_answer():
    ops = [
        Op(
            "word",
            lambda x, k=k: build.map_(lambda x: philox.words(x, x)[k], x),
            vjp=NOT_IMPLEMENTED,
        )
        for k in range(4)
    ]
    found = [op.run((), flow.tensor([0])).item() for op in ops]
    assert found == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]


@pytest.mark.parametrize("dtype", [flow.float32, flow.float64])
@pytest.mark.parametrize(
    ("fill", "arguments", "distribution"),
    [
        ("uniform_", (-2, 5), stats.uniform(-2, 7)),
        ("normal_", (3, 2), stats.norm(3, 2)),
        ("exponential_", (4,), stats.expon(scale=0.25)),
        ("log_normal_", (0, 0.5), stats.lognorm(0.5)),
        ("cauchy_", (1, 2), stats.cauchy(1, 2)),
    ],
)
def test_continuous_distributions(fill, arguments, distribution, dtype):
    drawn = getattr(flow.empty(COUNT, dtype=dtype), fill)(*arguments, generator=seeded()).numpy()
    assert stats.kstest(drawn, distribution.cdf).pvalue > 1e-3
    assert abs(stats.spearmanr(drawn[1:], drawn[:-1]).statistic) < 4 / COUNT**0.5


WEIGHTS = [1.0, 0.0, 3.0, 4.0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("draw", "weights"),
    [
        (lambda g: flow.randint(-3, 4, (COUNT,), generator=g) + 3, [1] * 7),
        (lambda g: flow.randint(-(2**63), 2**62, (COUNT,), generator=g) // 2**62 + 2, [1] * 3),
        (lambda g: flow.randint(3 * 2**61, (COUNT,), generator=g) % 3, [1] * 3),
        (lambda g: flow.empty(COUNT, dtype=flow.uint8).random_(generator=g), [1] * 256),
        (lambda g: flow.bernoulli(flow.full((COUNT,), 0.3), generator=g), [7, 3]),
        (lambda g: flow.empty(COUNT).geometric_(0.5, generator=g).clamp(max=3), [0, 2, 1, 1]),
        (lambda g: flow.tensor(WEIGHTS).multinomial(COUNT, True, generator=g), WEIGHTS),
        (
            lambda g: flow.tensor(WEIGHTS).repeat(COUNT, 1).multinomial(2, generator=g)[:, 0],
            WEIGHTS,
        ),
        (lambda g: flow.stack([flow.randperm(4, generator=g)[0] for _ in range(2000)]), [1] * 4),
    ],
)
def test_discrete_distributions(draw, weights):
    counts = np.bincount(draw(seeded()).long().numpy(), minlength=len(weights))
    possible = np.array(weights) > 0
    assert not counts[~possible].any()
    expected = np.array(weights)[possible] / sum(weights) * counts.sum()
    assert stats.chisquare(counts[possible], expected).pvalue > 1e-3


def test_permutations_and_draws_without_replacement_repeat_nothing():
    assert flow.randperm(5000).sort().values.tolist() == list(range(5000))
    assert flow.ones(300).multinomial(300).sort().values.tolist() == list(range(300))


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_upper_end_is_never_reached(dtype):
    drawn = flow.rand(COUNT, dtype=getattr(flow, dtype), generator=seeded())
    assert 0 <= drawn.min() < 0.01 and 0.99 < drawn.max() < 1
    assert drawn.uniform_(100, 101, generator=seeded()).max() < 101


@pytest.mark.parametrize("machine", MACHINES)
def test_numbers_depend_on_their_position_alone(machine, on_machine):
    whole = flow.rand(600, 500, generator=seeded(-5))
    on_machine(machine)
    source = seeded(2**64 - 5)
    parts = [
        flow.empty(500, 300).T.uniform_(generator=source),
        flow.rand(300, 500, generator=source),
    ]
    assert flow.cat(parts).equal(whole)


def test_a_compiled_function_draws_what_an_eager_one_does():
    def noisy(x):
        return x + flow.rand_like(x) * flow.randint(5, x.shape) + flow.rand(7)

    runs = []
    for function in (noisy, flow.compile(noisy)):
        flow.manual_seed(3)
        runs.append(flow.stack([function(flow.ones(9, 7)) for _ in range(4)]))
    flow.testing.assert_close(*runs)
    assert not runs[1][2].equal(runs[1][3])


def test_a_state_carries_on_the_stream():
    source = seeded(7)
    flow.randn(5, generator=source)
    twins = (
        flow.Generator().set_state(source.get_state()),
        copy.deepcopy(source),
        pickle.loads(pickle.dumps(source)),
    )
    wanted = flow.randn(9, generator=source)
    assert all(flow.randn(9, generator=twin).equal(wanted) for twin in twins)
    stored = flow.tensor([*b"philox\0\1", 7, *[0] * 7, 5, *[0] * 7], dtype=flow.uint8)
    assert flow.randn(9, generator=flow.Generator().set_state(stored)).equal(wanted)
    with pytest.raises(RuntimeError, match="not from flowjit's get_state"):
        source.set_state(flow.zeros(5056, dtype=flow.uint8))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: flow.randint(3, 3, (2,)), "randint: .* from 3 up to 3"),
        (lambda: flow.randint(300, (2,), dtype=flow.uint8), "no uint8 numbers"),
        (lambda: flow.rand(2, dtype=flow.int32), "rand: .* not int32"),
        (lambda: flow.bernoulli(flow.tensor([1.5])), "bernoulli: p must be from 0 to 1"),
        (lambda: flow.tensor([0.0, flow.nan]).multinomial(1), "multinomial: each row"),
        (lambda: flow.empty(2).normal_(0, -1), "normal_: std .* not -1"),
        (lambda: flow.manual_seed(2**64), "over 64 bits"),
    ],
)
def test_bad_arguments(call, message):
    with pytest.raises(RuntimeError, match=message):
        call()
