"""Rejection samplers, in float64, and the derivative of a gamma sample.

Each element has a Philox key of its own, and counts its attempts. So an op takes one number from
the generator for each element, however many attempts that element needs.
"""

from flowjit.ir import build
from flowjit.ir.dtypes import BOOL, F64, I64
from flowjit.ir.formulas import philox
from flowjit.ir.formulas.basic import exp, log, sqrt
from flowjit.ir.formulas.exponential import expm1, log1p
from flowjit.ir.formulas.special import lgamma, polygamma
from flowjit.ir.formulas.trigonometric import sin_pi
from flowjit.ir.graph import Value
from flowjit.ir.loop_builder import RoutineBuilder
from flowjit.ir.loops import Buffer, Routine
from flowjit.ir.scalar import Expr, Operand, apply, cast, const, maximum, minimum, rewrite, select
from flowjit.lowering.vector_math import _FUNCTIONS

# Each method accepts at least 65% of its proposals, so all of these fail once in 1e18 elements.
_ATTEMPTS = 40
# Below this mean a count is found by inversion. It then passes `_MOST_COUNTED` once in 1e20 times.
_LEAST_MEAN, _MOST_COUNTED = 10.0, 52


class _Builder(RoutineBuilder):
    """Names every step of a formula. A statement is a tree, in which shared parts would repeat."""

    def _named(self, value: Expr) -> Expr:
        def name(x: Expr) -> Expr:
            return x if x.op in ("const", "var") else RoutineBuilder.variable(self, x)

        def expanded(x: Expr) -> Expr:
            return _FUNCTIONS[x.op](*x.args) if x.op in _FUNCTIONS else x

        # The schedules of routines do not expand `exp` and `log`.
        return rewrite(rewrite((value,), expanded), name)[0]

    def variable(self, value: Expr, name: str = "") -> Expr:
        return super().variable(self._named(value), name)

    def assign(self, variable: Expr, value: Operand) -> None:
        super().assign(variable, self._named(value) if isinstance(value, Expr) else value)


def _arguments(b: RoutineBuilder, *names: str) -> tuple[Expr, list[Expr], Buffer]:
    """The key, the parameters and the buffer for the result."""
    arrays = [b.array("key", I64, "in"), *(b.array(name, F64, "in") for name in names)]
    result = b.array("result", F64, "out")
    key, *parameters = (b.load(array, 0) for array in arrays)
    return key, parameters, result


def _uniforms(b: RoutineBuilder, key: Expr, counter: Expr) -> tuple[Expr, Expr]:
    """One in [0, 1) and one in (0, 1]."""
    bits = philox.words(key, counter)
    pair = philox.uniform(*bits[:2], F64), philox.uniform_nonzero(*bits[2:], F64)
    first, second = b.variable(const(F64, 0), "u"), b.variable(const(F64, 0), "v")
    b.assign_all((first, second), pair)
    return first, second


@_Builder.define("sample_log_gamma")
def log_gamma(b: RoutineBuilder) -> None:
    """The logarithm of a gamma sample, by Marsaglia and Tsang (2000). It cannot underflow."""
    key, (alpha,), result = _arguments(b, "alpha")
    d = b.let(select(alpha < 1.0, alpha + 1.0, alpha) - 1 / 3, "d")
    found, pending = b.variable(log(d), "found"), b.variable(const(BOOL, True), "pending")
    with b.loop("attempt", 0, _ATTEMPTS) as attempt, b.when(pending):
        x = b.let(philox.normal(philox.words(key, attempt * 2), F64), "x")
        u, v = _uniforms(b, key, attempt * 2 + 1)
        step = b.let(x / sqrt(9.0 * d), "step")
        log_cube = b.let(3.0 * log1p(step), "log_cube")
        bound = 0.5 * x * x + d * (log_cube - step * (3.0 + step * (3.0 + step)))
        with b.when((step > -1.0) & b.let(log(v) <= bound)):
            b.assign(found, found + log_cube + select(alpha < 1.0, log1p(-u) / alpha, 0.0))
            b.assign(pending, False)
    b.store(result, 0, select(alpha >= 0.0, found, float("nan")))


@_Builder.define("sample_count")
def count(b: RoutineBuilder, is_binomial: bool) -> None:
    """A Poisson or binomial sample, by Hörmann's transformed rejection, PTRS and BTRS (1993)."""
    key, given, result = _arguments(b, *(["trials", "chance"] if is_binomial else ["rate"]))
    if is_binomial:
        n, p = given[0], b.let(minimum(given[1], 1.0 - given[1]), "p")
        mean, odds = b.let(n * p, "mean"), b.let(p / (1.0 - p), "odds")
    else:
        n, p, mean = const(F64, float("inf")), const(F64, 0), given[0]
    found = b.variable(select(mean < _LEAST_MEAN, 0.0, apply("floor", mean)), "found")
    with b.when(mean < _LEAST_MEAN):
        left = _uniforms(b, key, const(I64, -1))[0]
        mass = b.variable(exp(n * log1p(-p) if is_binomial else -mean), "mass")
        with b.loop("step", 0, _MOST_COUNTED), b.when((left >= mass) & (found < n)):
            b.assign(left, left - mass)
            b.assign(mass, mass * ((n - found) * odds if is_binomial else mean) / (found + 1.0))
            b.assign(found, found + 1.0)
    pending = b.variable(mean >= _LEAST_MEAN, "pending")
    with b.loop("attempt", 0, _ATTEMPTS) as attempt, b.when(pending):
        u, v = _uniforms(b, key, attempt)
        edge, spread = b.let(0.5 - abs(u - 0.5), "edge"), b.let(sqrt(mean * (1.0 - p)), "spread")
        width = b.let((1.15 if is_binomial else 0.931) + 2.53 * spread, "width")
        tail = 0.0248 * width + 0.01 * p - 0.0873 if is_binomial else 0.02483 * width - 0.059
        center = mean + (0.5 if is_binomial else 0.43)
        k = b.let(apply("floor", (2.0 * tail / edge + width) * (u - 0.5) + center), "k")
        if is_binomial:
            mode, height = b.let(apply("floor", (n + 1.0) * p)), (2.83 + 5.1 / width) * spread
            # A loop, since each `lgamma` is a long formula to compile.
            log_mass = b.variable((k - mode) * log(odds), "log_mass")
            with b.loop("term", 0, 4) as term:
                at = select(term < 2, mode, k)
                factor = lgamma(select((term & 1) < 1, at, n - at) + 1.0)
                b.assign(log_mass, log_mass + select(term < 2, factor, -factor))
        else:
            height = 1.1239 + 1.1328 / (width - 3.4)
            log_mass = k * log(mean) - mean - lgamma(k + 1.0)
        is_under = log(v * height / (tail / (edge * edge) + width)) <= log_mass
        with b.when((k >= 0.0) & (k <= n) & b.let(is_under)):
            b.assign(found, k)
            b.assign(pending, False)
    b.store(result, 0, select(given[1] > 0.5, n - found, found) if is_binomial else found)


@_Builder.define("sample_von_mises")
def von_mises_cosine(b: RoutineBuilder) -> None:
    """The cosine of a von Mises sample about 0, by Best and Fisher (1979)."""
    key, (kappa,), result = _arguments(b, "kappa")
    q = b.let(2.0 * kappa / (1.0 + sqrt(1.0 + 4.0 * kappa * kappa)), "q")
    found, pending = b.variable(q, "found"), b.variable(const(BOOL, True), "pending")
    with b.loop("attempt", 0, _ATTEMPTS) as attempt, b.when(pending):
        u, v = _uniforms(b, key, attempt)
        z = b.let(sin_pi(u - 0.5), "z")
        d = b.let(q * z / (1.0 + q * z), "d")
        with b.when(b.let(v <= (1.0 - d) * exp(d))):
            b.assign(found, (q + z) / (1.0 + q * z))
            b.assign(pending, False)
    b.store(result, 0, maximum(minimum(found, 1.0), -1.0))


@_Builder.define("log_gamma_slope")
def log_gamma_slope(b: RoutineBuilder) -> None:
    """How the logarithm of a gamma sample x moves with alpha, at a fixed quantile.

    It is -dF/dalpha / (x f), for the CDF F and the density f. A small x takes F's power series. A
    large one integrates over its nearer tail, t = x exp(±s), by a double exponential rule.
    """
    arrays = [b.array(name, F64, "in") for name in ("alpha", "log_x")]
    result = b.array("result", F64, "out")
    alpha, log_x = (b.load(array, 0) for array in arrays)
    x, total = b.let(exp(log_x), "x"), b.variable(const(F64, 0), "total")
    offset = b.variable(polygamma(0, alpha + 1.0) - log_x, "offset")
    with b.when(x < 4.0):
        term = b.variable(1.0 / alpha, "term")
        with b.loop("n", 1, 33) as n:
            b.assign(total, total + term * offset)
            inverse = b.let(1.0 / (alpha + cast(n, F64)), "inverse")
            b.assign_all((term, offset), (term * x * inverse, offset + inverse))
    with b.when(~(x < 4.0)):
        side = b.let(select(x < alpha, const(F64, -1), 1.0), "side")
        scale = b.let(1.0 / (abs(x - alpha) + sqrt(x)), "scale")
        with b.loop("node", -28, 33) as node:
            t = b.let(cast(node, F64) * 0.125, "t")
            decay = b.let(exp(-t), "decay")
            s = b.let(scale * exp(t - decay), "s")
            density = exp(side * alpha * s - x * expm1(side * s))
            weight = 0.125 * s * (1.0 + decay)
            b.assign(total, total + weight * density * (s - side * (offset - 1.0 / alpha)))
    b.store(result, 0, total)


def elementwise(routine: Routine, *operands: Value) -> Value:
    """Calls a routine on each element of operands that have one shape."""
    return build.call(routine, operands[0].shape, (), *operands, ())[0]
