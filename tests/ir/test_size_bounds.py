"""Simplified requirements hold at just the sizes where the original ones do."""

import random
from itertools import product

import pytest

from flowjit.ir.size_bounds import simplified
from flowjit.ir.size_expr import Evaluator, Requirement, SizeExpr, symbol
from tests.support import FULL, SEED

A, B = symbol("a"), symbol("b")
RANGES = {"a": (0, 13), "b": (2, 11)}


def expression(rng, depth):
    if not depth or rng.random() < 0.15:
        return rng.choice([A, A, B])
    op = rng.choice("add sub mul floordiv floordiv mod min max truediv floor lt eq".split())
    first = expression(rng, depth - 1)
    if op == "floor":
        return SizeExpr(op, (first,))
    other = rng.choice([2, 3, -2, 1, 0.5, *[expression(rng, depth - 1)] * 2])
    return SizeExpr(op, (first, other)[:: rng.choice([1, 1, -1])])


def holds(requirements, point):
    evaluate = Evaluator(dict(zip(RANGES, point, strict=True)))
    return all(x.holds(evaluate) for x in requirements)


def requirements_for(rng, size, evaluate):
    """Guards that the example passes: first that each divisor is not zero, as a capture logs."""
    found = []
    for x in (x for x in size.args if isinstance(x, SizeExpr)):
        found += requirements_for(rng, x, evaluate)
    value = evaluate(size)
    if size.op in ("floordiv", "mod", "truediv") and isinstance(size.args[1], SizeExpr):
        found.append(Requirement(SizeExpr("ne", (size.args[1], 0)), True, True))
    if type(value) is int and rng.random() < 0.4:
        least, greatest = (rng.choice([None, value + k * rng.randrange(4)]) for k in (-1, 1))
        excluded = {value + rng.choice([-2, -1, 1, 2]) for _ in range(rng.randrange(3))}
        found.append(Requirement(size, least, greatest, tuple(excluded)))
    elif rng.random() < 0.1:
        found.append(Requirement(size, value, value))
    return found


@pytest.mark.parametrize("batch", range(20 if FULL else 2))
def test_random_requirements(batch):
    rng, dropped = random.Random(f"{SEED} {batch}"), 0
    points = list(product(*(range(low, high + 1) for low, high in RANGES.values())))
    for _ in range(300):
        evaluate = Evaluator(dict(zip(RANGES, rng.choice(points), strict=True)))
        try:
            given = requirements_for(rng, expression(rng, 3), evaluate)
        except ZeroDivisionError:
            continue
        fewer = simplified(given, RANGES)
        dropped += len(given) - len(fewer)
        assert [holds(fewer, x) for x in points] == [holds(given, x) for x in points], given
    assert dropped > 30


def test_limits_move_to_the_symbols_and_what_they_imply_is_dropped():
    half = SizeExpr("floordiv", (SizeExpr("sub", (A, 1)), 2))
    area = SizeExpr("sub", (SizeExpr("mul", (A, B)), B))
    given = [Requirement(A, 2), Requirement(half, 0, 9, (0,)), Requirement(area, excluded=(0,))]
    assert list(map(str, simplified(given, {"a": (0, None), "b": (1, None)}))) == [
        "a >= 3, a <= 20"
    ]


def test_excluding_the_end_of_a_fraction_keeps_the_values_next_to_it():
    given = [Requirement(SizeExpr("min", (SizeExpr("truediv", (A, 2)), 1)), excluded=(0,))]
    fewer = simplified(given, {"a": (0, 9), "b": (0, 9)})
    assert [holds(fewer, (a, 0)) for a in range(3)] == [False, True, True]
