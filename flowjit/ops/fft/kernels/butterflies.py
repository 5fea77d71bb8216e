"""Discrete Fourier transforms of a few numbers, as straight-line scalar code."""

from collections.abc import Sequence
from math import cos, pi, sin, sqrt
from typing import NamedTuple

from flowjit.ir.loop_builder import LoopBuilder
from flowjit.ir.scalar import Expr, fma


class Complex(NamedTuple):
    real: Expr
    imag: Expr

    def plus(self, other: "Complex") -> "Complex":
        return Complex(self.real + other.real, self.imag + other.imag)

    def minus(self, other: "Complex") -> "Complex":
        return Complex(self.real - other.real, self.imag - other.imag)

    def times(self, other: "Complex") -> "Complex":
        (a, b), (c, d) = self, other
        return Complex(fma(a, c, -(b * d)), fma(a, d, b * c))

    def scaled(self, factor: Expr | float) -> "Complex":
        return Complex(self.real * factor, self.imag * factor)

    def conjugate(self) -> "Complex":
        return Complex(self.real, -self.imag)

    def times_minus_i(self) -> "Complex":
        return Complex(self.imag, -self.real)

    def computed(self, b: LoopBuilder) -> "Complex":
        return Complex(b.let(self.real), b.let(self.imag))


def _rotated(z: Complex, eighths: int) -> Complex:
    """`z`, turned clockwise by that many eighths of a circle."""
    if eighths >= 2:
        return _rotated(z.times_minus_i(), eighths - 2)
    return z.plus(z.times_minus_i()).scaled(sqrt(0.5)) if eighths else z


def _weighted_sum(start: Complex | None, terms: Sequence[tuple[Complex, float]]) -> Complex:
    if start is None:
        return _weighted_sum(terms[0][0].scaled(terms[0][1]), terms[1:])
    for z, weight in terms:
        start = Complex(fma(z.real, weight, start.real), fma(z.imag, weight, start.imag))
    return start


def _odd_butterfly(b: LoopBuilder, x: Sequence[Complex]) -> list[Complex]:
    """Results k and n - k share their sums, which halves the products."""
    n, result = len(x), list(x)
    half = range(1, n // 2 + 1)
    sums = {j: x[j].plus(x[n - j]).computed(b) for j in half}
    differences = {j: x[j].minus(x[n - j]).computed(b) for j in half}
    for k in half:
        result[0] = result[0].plus(sums[k])
        angles = {j: 2 * pi * ((j * k + n // 2) % n - n // 2) / n for j in half}
        even = _weighted_sum(x[0], [(sums[j], cos(angles[j])) for j in half]).computed(b)
        odd = _weighted_sum(None, [(differences[j], sin(angles[j])) for j in half]).computed(b)
        result[k], result[n - k] = even.plus(odd.times_minus_i()), even.minus(odd.times_minus_i())
    return [z.computed(b) for z in result]


def butterfly(b: LoopBuilder, x: Sequence[Complex]) -> list[Complex]:
    """The forward transform of 2, 4, 8 or an odd count of numbers."""
    if len(x) % 2:
        return _odd_butterfly(b, x)
    even, odd = butterfly(b, x[::2]), butterfly(b, x[1::2])
    odd = [_rotated(z, 8 * k // len(x)).computed(b) for k, z in enumerate(odd)]
    pairs = list(zip(even, odd, strict=True))
    return [combine(*z).computed(b) for combine in (Complex.plus, Complex.minus) for z in pairs]
