"""Series, continued fractions and recurrences whose lengths depend on their arguments."""

from collections.abc import Callable

from flowjit.ir.dtypes import F64, I64
from flowjit.ir.loop_builder import RoutineBuilder
from flowjit.ir.scalar import Expr, apply, cast, const, eq, select

# The polynomial of degree k + 1, from x, k and those of degrees k and k - 1.
RECURRENCES: dict[str, Callable[[Expr, Expr, Expr, Expr], Expr]] = {
    "chebyshev": lambda x, k, p, q: (x + x) * p - q,
    "hermite_h": lambda x, k, p, q: (x + x) * p - (k + k) * q,
    "hermite_he": lambda x, k, p, q: x * p - k * q,
    "laguerre": lambda x, k, p, q: ((k + k + 1.0 - x) * p - k * q) / (k + 1.0),
    "legendre": lambda x, k, p, q: ((k + k + 1.0) * x * p - k * q) / (k + 1.0),
}
# Up to this shape, `incomplete_gamma` takes enough steps.
LARGEST_SHAPE = 1e6


@RoutineBuilder.define("recur_polynomial")
def polynomial(b: RoutineBuilder, family: str) -> None:
    """`linear` is the polynomial of degree 1. A negative degree gives 0."""
    given = [b.array(name, F64, "in") for name in ("point", "degree", "linear")]
    result = b.array("result", F64, "out")
    x, n, last = (b.variable(b.load(array, 0), "number") for array in given)
    before = b.variable(const(F64, 1), "before")
    with b.loop("k", 1, b.let(cast(select(n > 1.0, n, 1.0), I64), "stop")) as k:
        following = b.variable(RECURRENCES[family](x, cast(k, F64), last, before), "following")
        b.assign(before, last)
        b.assign(last, following)
    b.store(result, 0, select(n >= 1.0, last, select(n > -1.0, const(F64, 1), 0.0)))


@RoutineBuilder.define("incomplete_gamma")
def incomplete_gamma(b: RoutineBuilder) -> None:
    """An incomplete gamma function over x^a e^-x / a: the lower one if x < a + 1, else the upper.

    The lower is a power series, and the upper is Legendre's continued fraction, by Lentz's method.
    """
    given = [b.array(name, F64, "in") for name in ("shape", "point")]
    result = b.array("result", F64, "out")
    a, x = (b.variable(b.load(array, 0), "number") for array in given)
    # Near x = a, the series' terms fall as exp(-k² / 2a).
    bounded = select((a > 0.0) & (a <= LARGEST_SHAPE), a, 0.0)
    steps = b.let(cast(apply("sqrt", bounded) * 10.0, I64) + 120, "steps")
    total = b.variable(const(F64, 1), "total")
    with b.when(x < a + 1.0):
        term = b.variable(const(F64, 1), "term")
        with b.loop("k", 1, steps) as k, b.when(term > total * 2.0**-60):
            b.assign(term, term * x / (a + cast(k, F64)))
            b.assign(total, total + term)
    with b.otherwise():
        upper = b.variable(const(F64, 1e300), "upper")
        lower = b.variable(1.0 / (x - a + 1.0), "lower")
        change = b.variable(const(F64, 0), "change")
        b.assign(total, a * lower)
        with b.loop("k", 1, steps) as k, b.when(~eq(change, 1.0)):
            i = cast(k, F64)
            numerator, denominator = i * (a - i), x - a + (i + i + 1.0)
            b.assign(lower, 1.0 / (denominator + numerator * lower))
            b.assign(upper, denominator + numerator / upper)
            b.assign(change, lower * upper)
            b.assign(total, total * change)
    b.store(result, 0, total)
