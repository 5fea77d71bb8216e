# Generated from the ops' definitions by `make stubs`. Do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"
from flowjit.core.composite import Ints
from flowjit.core.tensor import Operand, Tensor
from flowjit.ir.dtypes import DType
from typing import overload

def airy_ai(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The Airy function Ai."""
def bessel_j0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The Bessel function of the first kind and order 0."""
def bessel_j1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The Bessel function of the first kind and order 1."""
def bessel_y0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The Bessel function of the second kind and order 0."""
def bessel_y1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The Bessel function of the second kind and order 1."""
def chebyshev_polynomial_t(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The Chebyshev polynomial T, of degree `n`. It is 0 for a negative `n`, and has no gradient."""
def chebyshev_polynomial_u(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The Chebyshev polynomial U, of degree `n`. It is 0 for a negative `n`, and has no gradient."""
def chebyshev_polynomial_v(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The Chebyshev polynomial V, of degree `n`. It is 0 for a negative `n`, and has no gradient."""
def chebyshev_polynomial_w(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The Chebyshev polynomial W, of degree `n`. It is 0 for a negative `n`, and has no gradient."""
def digamma(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The derivative of `lgamma`."""
def entr(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`-input * log(input)`; 0 at 0, and minus infinity below."""
def erf(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The error function."""
def erfc(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`1 - erf(input)`, computed without cancellation."""
def erfcx(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`erfc(input) * exp(input ** 2)`, computed without underflow."""
def erfinv(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse of `erf`."""
def exp2(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """2 to the power of each element."""
def expit(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`1 / (1 + exp(-input))`."""
def expm1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`exp(input) - 1`, accurate near 0."""
def gammainc(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The regularised lower incomplete gamma function. Only `other` has a gradient."""
def gammaincc(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`1 - igamma(input, other)`, computed without cancellation in the upper tail."""
def gammaln(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of the absolute value of the gamma function."""
def hermite_polynomial_h(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The physicists' Hermite polynomial, of degree `n`. It is 0 for a negative `n`, and has no gradient."""
def hermite_polynomial_he(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The probabilists' Hermite polynomial, of degree `n`. It is 0 for a negative `n`, and has no gradient."""
def i0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""
def i0e(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`i0(input) * exp(-abs(input))`, computed without overflow."""
def i1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the first kind and order 1."""
def i1e(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`i1(input) * exp(-abs(input))`, computed without overflow."""
def laguerre_polynomial_l(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The Laguerre polynomial, of degree `n`. It is 0 for a negative `n`, and has no gradient."""
def legendre_polynomial_p(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The Legendre polynomial, of degree `n`. It is 0 for a negative `n`, and has no gradient."""
def log1p(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`log(1 + input)`, accurate near 0."""
def log_ndtr(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`log(ndtr(input))`, computed without underflow."""
@overload
def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """`log(softmax(input, dim))`, computed without underflow."""
@overload
def log_softmax(input: Tensor, *, axis: int, dtype: DType | None = None) -> Tensor:
    """`log(softmax(input, dim))`, computed without underflow."""
def logit(input: Tensor, eps: float | None = None, *, out: Tensor | None = None) -> Tensor:
    """The inverse of `sigmoid`. With `eps`, `input` is first clamped to [eps, 1 - eps]."""
@overload
def logsumexp(input: Tensor, dim: Ints, keepdim: bool = False, *, out: Tensor | None = None, keepdims: bool = False) -> Tensor:
    """`log(exp(input).sum(dim))`, computed without overflow."""
@overload
def logsumexp(input: Tensor, *, axis: Ints, keepdim: bool = False, out: Tensor | None = None, keepdims: bool = False) -> Tensor:
    """`log(exp(input).sum(dim))`, computed without overflow."""
def modified_bessel_i0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`i0`, without a gradient."""
def modified_bessel_i1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`i1`, without a gradient."""
def modified_bessel_k0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the second kind and order 0."""
def modified_bessel_k1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the second kind and order 1."""
def multigammaln(input: Tensor, p: int, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
def ndtr(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The cumulative distribution function of the standard normal distribution."""
def ndtri(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse of `ndtr`."""
def polygamma(n: int, input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The `n`th derivative of `digamma`."""
def round(input: Tensor, *, decimals: int = 0, out: Tensor | None = None) -> Tensor:
    """Rounds to `decimals` decimal places, with ties to even."""
def scaled_modified_bessel_k0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`modified_bessel_k0(input) * exp(input)`, computed without underflow."""
def scaled_modified_bessel_k1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`modified_bessel_k1(input) * exp(input)`, computed without underflow."""
def shifted_chebyshev_polynomial_t(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The Chebyshev polynomial T at `2 * input - 1`, of degree `n`. It is 0 for a negative `n`, and has no gradient."""
def shifted_chebyshev_polynomial_u(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The Chebyshev polynomial U at `2 * input - 1`, of degree `n`. It is 0 for a negative `n`, and has no gradient."""
def shifted_chebyshev_polynomial_v(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The Chebyshev polynomial V at `2 * input - 1`, of degree `n`. It is 0 for a negative `n`, and has no gradient."""
def shifted_chebyshev_polynomial_w(input: Operand, n: Operand, *, out: Tensor | None = None) -> Tensor:
    """The Chebyshev polynomial W at `2 * input - 1`, of degree `n`. It is 0 for a negative `n`, and has no gradient."""
def sinc(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`sin(π input) / (π input)`, and 1 at 0."""
@overload
def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """`exp(input)`, scaled so that it sums to 1 along `dim`."""
@overload
def softmax(input: Tensor, *, axis: int, dtype: DType | None = None) -> Tensor:
    """`exp(input)`, scaled so that it sums to 1 along `dim`."""
def spherical_bessel_j0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`sin(input) / input`, and 1 at 0."""
def xlog1py(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input * log1p(other)`, but 0 where `input` is 0 and `other` is not NaN."""
def xlogy(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input * log(other)`, but 0 where `input` is 0 and `other` is not NaN."""
def zeta(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The Hurwitz zeta function, the sum of `(other + k) ** -input`. `input` has no gradient."""
psi = digamma
