"""A template agrees with plain Python wherever its guards hold, and holds where it should."""

import gc
import operator
import random
import sys

import pytest

import flowjit as flow
from flowjit.ir import sizes
from flowjit.runtime.templates import Templates, make_template, run_template
from tests.support import SEED, by_tier

SAMPLES = [(5, 11, 4), (7, 3, 9), (12, 10, 6)]
ARITHMETIC = [operator.add, operator.sub, operator.mul] * 2 + [sizes.minimum, sizes.maximum, max]
DIVISIONS = [operator.floordiv, operator.mod, sizes.exact_quotient, lambda a, b: int(a / b)]
COMPARISONS = [operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge]


@pytest.fixture(autouse=True)
def _runtime():
    flow.zeros(1)


def template_of(function, samples=SAMPLES):
    template = make_template(samples, (), lambda x, _: function(*x), function(*samples[-1]))
    return lambda *x: run_template(template, x, ())


def random_function(seed):
    def function(*arguments):
        rng, values = random.Random(seed), [*arguments, 1, 2, -3, 16]
        for _ in range(8):
            a, b, c = (rng.choice(values) for _ in range(3))
            combine, divide = rng.choice(ARITHMETIC), rng.choice(DIVISIONS)
            compare, kind = rng.choice(COMPARISONS), rng.random()
            if kind < 0.55:
                values.append(combine(a, b))
            elif kind < 0.8:
                values.append(divide(a, b) if b else abs(a))
            else:
                values.append(c if compare(a, b) else -c)
        return tuple(values)

    return function


def test_random_arithmetic_and_branches():
    rng, hits, count = random.Random(SEED), 0, by_tier(50, 300, 3000)
    for seed in range(SEED * count, (SEED + 1) * count):
        template = template_of(function := random_function(seed))
        for _ in range(60):
            arguments = [rng.randint(-4, 20) for _ in range(3)]
            if (found := template(*arguments)) is not None:
                assert found == function(*arguments), (seed, arguments)
                hits += 1
    assert hits > 6 * count


@pytest.mark.parametrize("compare", COMPARISONS)
@pytest.mark.parametrize("scale", [-3, 1, 4])
def test_a_guard_ends_exactly_at_its_threshold(compare, scale):
    for limit in range(-45, 60, 3):
        template = template_of(lambda n, m, k: (compare(scale * n + 1, limit),))  # noqa: B023
        example = compare(scale * 12 + 1, limit)
        for n in [*range(-20, -1), *range(2, 60)]:
            assert (template(n, 10, 6) is not None) == (compare(scale * n + 1, limit) == example)


def test_sizes_that_are_equal_by_chance_come_apart():
    cache, calls = Templates(), []

    def area(given, _):
        calls.append(given)
        return (given[0] * given[1],)

    for n, m in [(3, 3), (4, 4), (5, 5), (6, 6), (6, 7), (9, 2), (8, 8), (0, 5), (4, 1)]:
        assert cache.evaluate((n, m), (), area) == (n * m,)
    assert cache.hits == 3


def test_strides_and_sums_are_found_to_follow_from_the_sizes():
    def layout(b, n):
        return b, n, n + 1, 64 * n, 64 * (n + 1), 4 * b * n * n, b + n, 3 * n - 2

    samples = [layout(2, 19), layout(3, 35), layout(5, 23), layout(3, 11)]
    template = template_of(lambda *x: (len({x[3] + 64, x[4]}), x[5] // x[1]), samples)
    assert template(*layout(7, 1000)) == (1, 28_000)
    assert template(*layout(7, 1000)[:-1], 5) is None


def test_a_size_that_becomes_an_int_or_a_float_is_pinned():
    for convert in (int, float, range, lambda n: [0] * n):
        template = template_of(lambda n, m, k: (convert(n), m))  # noqa: B023
        assert template(12, 99, 6) == (convert(12), 99)
        assert template(13, 99, 6) is None


def test_an_opaque_function_runs_again_and_adds_no_guard():
    split = sizes.opaque(lambda n: (n // 2, 1) if n % 2 else (n, 0))
    template = template_of(lambda n, m, k: tuple(split(n)))
    assert [template(n, 3, 3) for n in (8, 9)] == [(8, 0), (4, 1)]


def test_a_lookup_that_misses_an_equal_size_makes_no_template():
    def build(given, _):
        return ({12: "special"}.get(given[0], "plain"),)

    assert make_template(SAMPLES, (), build, ("special",)) is None


def test_an_overflow_is_a_miss():
    template = template_of(lambda n, m, k: (n * m + k, n // m))
    assert template(2**31, 2**31, 5) == (2**62 + 5, 1)
    assert template(2**32, 2**31, 5) is template(2**63, 3, 3) is template(-(2**63), -1, 2) is None


def test_references_are_balanced_on_a_hit_a_miss_and_an_error():
    marker = object()

    def picky(n):
        return 1 // (n - 50) * 0 + n, marker

    def function(n, m, k):
        size, kept = sizes.call(picky, n)
        return (kept, (size, kept)) if size < 40 else None

    template = template_of(function)
    gc.collect()
    before = sys.getrefcount(marker)
    for _ in range(10):
        assert template(20, 3, 3) == (marker, (20, marker)) and template(45, 3, 3) is None
        with pytest.raises(ZeroDivisionError):
            template(50, 3, 3)
    assert sys.getrefcount(marker) == before


def test_attempts_grow_rare_where_no_template_is_ever_used():
    cache = Templates()
    for n in range(2, 1000):
        assert cache.evaluate((n,), (), lambda x, _: (int(x[0]),)) == (n,)
    assert cache.attempts <= 10
