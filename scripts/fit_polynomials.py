"""Writes the files of coefficients in `OUTPUTS`, or those named. It needs mpmath, and a minute.

Each polynomial is the least-squares fit, at Chebyshev nodes, of the lowest degree whose weighted
error is under a third of a rounding. A weight says how much of an error reaches the result.
"""

import sys
import textwrap
from functools import cache
from pathlib import Path

import mpmath as mp

mp.mp.dps = 90
ROOT = Path(__file__).parent.parent


def remainder(function, power):
    """What is left of an odd function after its first term, as a function of x²."""
    return lambda s: (function(mp.sqrt(s)) - mp.sqrt(s)) / mp.sqrt(s) ** power


def inverse_erfc(w):
    """The y for which -log(1 - erf(y)²) is w."""
    rest = mp.exp(-w) / (1 + mp.sqrt(-mp.expm1(-w)))
    return mp.findroot(lambda y: mp.log(mp.erfc(y) / rest), mp.sqrt(w) * 0.9)


def scaled_erfc(t):
    x = 3 * (1 + t) / (1 - t)
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def bessel(order):
    def near(s):
        return mp.besseli(order, mp.sqrt(s)) / mp.sqrt(s) ** order

    def far(t):
        x = 16 / (t + 1)
        return mp.besseli(order, x) * mp.exp(-x) * mp.sqrt(x)

    return {
        f"I{order}_NEAR": (f"I{order}(x) = {'x ' * order}P(x²), for |x| <= 8", near, 0, 64, None),
        f"I{order}_FAR": (f"I{order}(x) = e^x P(16 / x - 1) / √x, for x >= 8", far, -1, 1, None),
    }


def fits(bits):
    """By name: the formula, the function, its range, and a weight unless errors are relative."""
    octant, floor, single = 0.63, 2.0 ** (8 - bits), bits == 24

    def square(s):
        return s

    return {
        "SIN": ("sin(x) = x + x³ P(x²), for |x| <= π/4", remainder(mp.sin, 3), 0, octant, square),
        "COS": (
            "cos(x) = 1 - x²/2 + x⁴ P(x²), for |x| <= π/4",
            lambda s: (mp.cos(mp.sqrt(s)) - 1 + s / 2) / s**2,
            0,
            octant,
            lambda s: 1.4 * s * s,
        ),
        "TAN": ("tan(x) = x + x³ P(x²), for |x| <= π/4", remainder(mp.tan, 3), 0, octant, square),
        "ASIN": ("asin(x) = x + x³ P(x²), for |x| <= 1/2", remainder(mp.asin, 3), 0, 0.25, square),
        "ATAN": ("atan(x) = x + x³ P(x²), for |x| <= 1", remainder(mp.atan, 3), 0, 1, square),
        "SINH": ("sinh(x) = x + x³ P(x²), for |x| <= 1", remainder(mp.sinh, 3), 0, 1, square),
        "EXPM1": (
            "e^x - 1 = x + x² P(x), for |x| <= 0.7",
            lambda x: (mp.expm1(x) - x) / x**2,
            -0.7,
            0.7,
            lambda x: abs(x * x / mp.expm1(x)),
        ),
        "ERF_NEAR": (
            "erf(x) = x + x P(x²), for |x| <= 1",
            remainder(mp.erf, 1),
            0,
            1,
            lambda s: 1,
        ),
        "ERF_FAR": (
            "erfc(x) = e^P(x - 1), for x from 1 to 4 in float32 and to 6 in float64",
            lambda t: mp.log(mp.erfc(t + 1)),
            0,
            3 if single else 5,
            lambda t: max(mp.erfc(t + 1), floor),
        ),
        "ERFCX": ("erfc(x) = e^-x² P((x - 3) / (x + 3)) / (1 + 2x)", scaled_erfc, -1, 1, None),
        "ERFINV_NEAR": (
            "erfinv(x) = x P(w - 2.5), for w = -log(1 - x²) <= 5",
            lambda t: inverse_erfc(t + 2.5) / mp.sqrt(-mp.expm1(-t - 2.5)),
            -2.5,
            2.5,
            None,
        ),
        "ERFINV_MIDDLE": (
            "erfinv(x) = √w P(log(w) - 2.25), for w from 5 to 18",
            lambda t: inverse_erfc(mp.exp(t + 2.25)) / mp.exp((t + 2.25) / 2),
            mp.log(5) - 2.25,
            mp.log(18) - 2.25,
            None,
        ),
        "ERFINV_FAR": (
            "erfinv(x) = √w P(log(w) - 4.5), for w from 18 to that of the least number",
            lambda t: inverse_erfc(mp.exp(t + 4.5)) / mp.exp((t + 4.5) / 2),
            mp.log(18) - 4.5,
            mp.log(105 if single else 746) - 4.5,
            None,
        ),
        "LGAMMA": (
            "log Γ(2 + t) = t P(t), for |t| <= 1/2",
            lambda t: mp.loggamma(2 + t) / t,
            -0.5,
            0.5,
            None,
        ),
        **bessel(0),
        **bessel(1),
    }


def _absolute(x):
    return 1


def oscillating_bessel(order):
    """J and Y. Both have zeros, so their errors are absolute."""
    J, Y, factor = f"J{order}", f"Y{order}", "x " * order
    near, far = "P(x²/32 - 1), for x <= 8", "at 128/x² - 1, for x >= 8"

    def first(t):
        x = mp.sqrt(32 * (t + 1))
        return mp.besselj(order, x) / x**order

    def second(t):
        x = mp.sqrt(32 * (t + 1))
        singular = 2 / mp.pi * (mp.log(x) * mp.besselj(order, x) - order / x)
        return (mp.bessely(order, x) - singular) / x**order

    @cache
    def amplitudes(t):
        x = mp.sqrt(128 / (t + 1))
        wave = mp.hankel1(order, x) * mp.sqrt(mp.pi * x) * mp.expj((2 * order + 1) * mp.pi / 4 - x)
        return wave.real / 2, wave.imag * x / 2

    hankel = f"√(πx) ({J} + i {Y}) = 2 (P + i Q/x) e^i(x - {2 * order + 1}π/4)"
    pole = " - 1/x" * order
    return {
        f"{J}_NEAR": (f"{J}(x) = {factor}{near}", first, -1, 1, lambda t: 4**order),
        f"{Y}_NEAR": (
            f"{Y}(x) = 2/π (log(x) {J}(x){pole}) + {factor}{near}",
            second,
            -1,
            1,
            lambda t: 4**order,
        ),
        f"P{order}": (f"{hankel}: P {far}", lambda t: amplitudes(t)[0], -1, 1, _absolute),
        f"Q{order}": (f"The same: Q {far}", lambda t: amplitudes(t)[1], -1, 1, lambda t: 1 / 8),
    }


def decaying_bessel(order):
    def near(s):
        x = mp.sqrt(s)
        singular = (-1) ** (order + 1) * mp.log(x / 2) * mp.besseli(order, x)
        return (mp.besselk(order, x) - singular) * x**order

    def far(t):
        x = 4 / (t + 1)
        with mp.workdps(30):  # `besselk` is slow at an integer order.
            return mp.besselk(order, x) * mp.exp(x) * mp.sqrt(x)

    K, rest = f"K{order}", ("-log(x/2) I0(x) + P(x²)", "log(x/2) I1(x) + P(x²) / x")[order]
    return {
        f"{K}_NEAR": (f"{K}(x) = {rest}, for x <= 2", near, 0, 4, lambda s: 8),
        f"{K}_FAR": (f"{K}(x) = e^-x P(4/x - 1) / √x, for x >= 2", far, -1, 1, None),
    }


def airy():
    def decaying(t):
        z = mp.mpf(3.6) / (t + 1)
        x = (1.5 * z) ** (mp.mpf(2) / 3)
        return mp.airyai(x) * mp.exp(z) * mp.root(x, 4)

    @cache
    def amplitudes(t):
        z = mp.sqrt(180 / (t + 1))
        x = (1.5 * z) ** (mp.mpf(2) / 3)
        wave = mp.mpc(mp.airyai(-x), mp.airybi(-x)) * mp.root(x, 4) * mp.expj(z)
        return wave.real, wave.imag

    def part(sign):
        return lambda t: (
            (amplitudes(t)[0] + sign * amplitudes(t)[1])
            / 2
            * (1 if sign > 0 else mp.sqrt(180 / (t + 1)))
        )

    waves = "Ai(-x) x^¼ = (P + Q/z) cos z + (P - Q/z) sin z, for x >= 6: P at 180/z² - 1"
    return {
        "AI_NEAR": ("Ai(x) = P(x), for |x| <= 2", mp.airyai, -2, 2, None),
        "AI_MIDDLE": (
            "Ai(x) = P(x + 4), for x from -6 to -2",
            lambda t: mp.airyai(t - 4),
            -2,
            2,
            _absolute,
        ),
        "AI_FAR": (
            "Ai(x) x^¼ = e^-z P(3.6/z - 1), for x >= 2 and z = ⅔ x√x",
            decaying,
            -1,
            1,
            None,
        ),
        "AI_P": (waves, part(1), -1, 1, None),
        "AI_Q": ("The same: Q", part(-1), -1, 1, lambda t: 1 / 4),
    }


@cache
def bessel_fits():
    tables = [f(order) for f in (oscillating_bessel, decaying_bessel) for order in (0, 1)]
    found = {name: x for table in (*tables, airy()) for name, x in table.items()}
    return {name: (x[0], cache(x[1]), *x[2:]) for name, x in found.items()}


OUTPUTS = {
    "ir/formulas/coefficients.py": fits,
    "flowjit/ops/pointwise/bessel_coefficients.py": lambda bits: bessel_fits(),
}


def fit(function, low, high, weight, bits):
    count, middle, radius = 80, (mp.mpf(low) + high) / 2, (mp.mpf(high) - low) / 2
    nodes = [middle + radius * mp.cospi((k + mp.mpf(0.5)) / count) for k in range(count)]
    values = [function(x) for x in nodes]
    weights = [weight(x) if weight else 1 / abs(y) for x, y in zip(nodes, values, strict=True)]
    wanted = mp.matrix([w * y for w, y in zip(weights, values, strict=True)])
    powers = mp.matrix([[w * x**k for k in range(40)] for x, w in zip(nodes, weights, strict=True)])
    normal, sides = powers.T * powers, powers.T * wanted
    for terms in range(2, 40):
        found = mp.lu_solve(normal[:terms, :terms], sides[:terms, 0])
        if mp.norm(powers[:, :terms] * found - wanted, mp.inf) < 2.0**-bits / 3:
            return [f"{float(x):.9g}" if bits == 24 else repr(float(x)) for x in found]
    raise ValueError(f"no polynomial is good enough from {low} to {high}")


def write(path, fits):
    lines = [
        '"""Polynomials, in ascending order. `scripts/fit_polynomials.py` writes this file."""',
        "",
        "from flowjit.ir.dtypes import F32, F64",
        "",
        "# fmt: off",
    ]
    for name, (formula, *_) in fits(24).items():
        lines += [f"# {formula}", f"{name} = {{"]
        for dtype, bits in (("F32", 24), ("F64", 53)):
            text = ", ".join(fit(*fits(bits)[name][1:], bits))
            if len(line := f"    {dtype}: ({text}),") <= 100:
                lines.append(line)
                continue
            wrapped = textwrap.wrap(text + ",", 92, break_on_hyphens=False)
            lines += [f"    {dtype}: (", *(" " * 8 + line for line in wrapped), "    ),"]
        lines.append("}")
    (ROOT / path).write_text("\n".join([*lines, "# fmt: on", ""]))


if __name__ == "__main__":
    for path in sys.argv[1:] or OUTPUTS:
        write(path, OUTPUTS[path])
