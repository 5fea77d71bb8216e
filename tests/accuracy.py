"""Measures the error of the pointwise functions against mpmath. `python -m tests.accuracy`"""

from functools import cache, reduce

import mpmath as mp
import numpy as np

import flowjit as flow

INF = float("inf")


def _erfcx(x):
    return mp.erfc(x) * mp.exp(x * x) if x < 1e8 else 1 / (x * mp.sqrt(mp.pi))


def _ndtri(p):
    if p > 1e-10:
        return mp.sqrt(2) * mp.erfinv(2 * p - 1)
    return mp.findroot(lambda x: mp.log(mp.ncdf(x) / p), -mp.sqrt(-2 * mp.log(p)))


def _scaled_bessel(order):
    return lambda x: mp.besseli(order, x) * mp.exp(-abs(x))


# The exact function, the range of its arguments, and the error bound in ULPs.
ELEMENTARY = {
    "sin": (mp.sin, -INF, INF, 4),
    "cos": (mp.cos, -INF, INF, 4),
    "tan": (mp.tan, -INF, INF, 4),
    "asin": (mp.asin, -1, 1, 4),
    "acos": (mp.acos, -1, 1, 4),
    "atan": (mp.atan, -INF, INF, 4),
    "atan2": (mp.atan2, -INF, INF, 4),
    "hypot": (mp.hypot, -INF, INF, 4),
    "sinh": (mp.sinh, -720, 720, 4),
    "cosh": (mp.cosh, -720, 720, 4),
    "tanh": (mp.tanh, -INF, INF, 4),
    "asinh": (mp.asinh, -INF, INF, 4),
    "acosh": (mp.acosh, 1, INF, 4),
    "atanh": (mp.atanh, -1, 1, 4),
    "exp": (mp.exp, -760, 720, 4),
    "exp2": (lambda x: 2**x, -1100, 1030, 4),
    "expm1": (mp.expm1, -760, 720, 4),
    "log": (mp.log, 0, INF, 4),
    "log2": (lambda x: mp.log(x, 2), 0, INF, 4),
    "log10": (mp.log10, 0, INF, 4),
    "log1p": (mp.log1p, -1, INF, 4),
    "sigmoid": (lambda x: 1 / (1 + mp.exp(-x)), -760, 720, 4),
}
SPECIAL = {
    "erf": (mp.erf, -1e6, 1e6, 4),
    "erfc": (mp.erfc, -30, 30, 8),
    "erfinv": (mp.erfinv, -1, 1, 8),
    "special.erfcx": (_erfcx, -27, 1e30, 8),
    "special.ndtr": (mp.ncdf, -40, 40, 8),
    "special.log_ndtr": (
        lambda x: mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x)),
        -1e6,
        40,
        8,
    ),
    "special.ndtri": (_ndtri, 0, 1, 8),
    "logit": (lambda x: mp.log(x / (1 - x)), 0, 1, 8),
    "lgamma": (mp.loggamma, 0, 1e30, 8),
    "i0": (lambda x: mp.besseli(0, x), -720, 720, 8),
    "special.i1": (lambda x: mp.besseli(1, x), -720, 720, 8),
    "special.i0e": (_scaled_bessel(0), -1e6, 1e6, 8),
    "special.i1e": (_scaled_bessel(1), -1e6, 1e6, 8),
    "sinc": (mp.sincpi, -1e6, 1e6, 8),
    "digamma": (mp.digamma, 2, 1e30, 8),
}
FUNCTIONS = ELEMENTARY | SPECIAL


def function(name):
    return reduce(getattr, name.split("."), flow)


def _arguments(rng, low, high, dtype, count):
    """Values of every magnitude, ordinary ones, and ones near the limits or multiples of π/2."""
    info, signs = np.finfo(dtype), rng.choice([-1, 1], count)
    sizes = 2.0 ** rng.uniform(info.minexp - info.nmant, info.maxexp - 0.01, count)
    within = [rng.uniform(max(low, -reach), min(high, reach), count) for reach in (3, 30, 1100)]
    small = 2.0 ** rng.uniform(-info.nmant, 0, count)
    near = rng.choice([x for x in (low, high, 0, 1, -1) if abs(x) < 1e4], count) + signs * small
    turns = np.floor(1 / small) * (np.pi / 2)
    found = np.concatenate([signs * sizes, *within, near, turns]).astype(dtype)
    return rng.permutation(found[(found > low) & (found < high) & (found != 0)])


@cache
def _cases(name, dtype, count):
    exact, low, high, _ = FUNCTIONS[name]
    x = _arguments(np.random.default_rng(0), low, high, dtype, count)
    given = [x, np.roll(x, 1)] if name in ("atan2", "hypot") else [x]
    with mp.workprec(120):
        return given, [
            exact(*map(mp.mpf, row)) for row in zip(*(x.tolist() for x in given), strict=True)
        ]


def worst_error(name, dtype, count):
    """The largest error in ULPs, and the arguments at which it occurs."""
    (given, exact), info = _cases(name, dtype, count), np.finfo(dtype)
    ours, errors = function(name)(*map(flow.tensor, given)).tolist(), []
    with mp.workprec(120):
        for own, wanted in zip(ours, exact, strict=True):
            size = max(min(abs(wanted), float(info.max)), float(info.smallest_normal))
            unit = mp.ldexp(1, mp.frexp(size)[1] - 1 - info.nmant)
            top = mp.ldexp(1, info.maxexp)
            own, wanted = (
                (max(-top, min(top, x)) for x in (mp.mpf(own), wanted))
                if own == own
                else (top * 9, 0)
            )
            errors.append(float(abs(own - wanted) / unit))
    at = int(np.argmax(errors))
    return errors[at], [x[at] for x in given]


if __name__ == "__main__":
    for name in FUNCTIONS:
        count = 10_000 if name in ELEMENTARY else 2000
        print(
            name, *(worst_error(name, dtype, count) for dtype in ("float32", "float64")), flush=True
        )
