"""Writes `ir/formulas/coefficients.py`. It needs mpmath, and takes half a minute.

Each polynomial is the least-squares fit, at Chebyshev nodes, of the lowest degree whose weighted
error is under a third of a rounding. A weight says how much of an error reaches the result.
"""

import textwrap
from pathlib import Path

import mpmath as mp

mp.mp.dps = 90
OUTPUT = Path(__file__).parent.parent / "ir" / "formulas" / "coefficients.py"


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


def fit(function, low, high, weight, bits):
    count, middle, radius = 80, (mp.mpf(low) + high) / 2, (mp.mpf(high) - low) / 2
    nodes = [middle + radius * mp.cospi((k + mp.mpf(0.5)) / count) for k in range(count)]
    values = [function(x) for x in nodes]
    weights = [weight(x) if weight else 1 / abs(y) for x, y in zip(nodes, values, strict=True)]
    wanted = mp.matrix([w * y for w, y in zip(weights, values, strict=True)])
    for terms in range(2, 40):
        powers = mp.matrix(
            [[w * x**k for k in range(terms)] for x, w in zip(nodes, weights, strict=True)]
        )
        found = mp.lu_solve(powers.T * powers, powers.T * wanted)
        if mp.norm(powers * found - wanted, mp.inf) < 2.0**-bits / 3:
            return [f"{float(x):.9g}" if bits == 24 else repr(float(x)) for x in found]
    raise ValueError(f"no polynomial is good enough from {low} to {high}")


def main():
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
    OUTPUT.write_text("\n".join([*lines, "# fmt: on", ""]))


if __name__ == "__main__":
    main()
