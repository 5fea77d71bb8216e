"""The named tuples that ops with several results return."""

from typing import NamedTuple

from flowjit.core.tensor import Tensor


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


class MinAndMax(NamedTuple):
    min: Tensor
    max: Tensor


class MantissaAndExponent(NamedTuple):
    mantissa: Tensor
    exponent: Tensor


class SignAndLogarithm(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


class InverseAndInfo(NamedTuple):
    inverse: Tensor
    info: Tensor


class FactorAndInfo(NamedTuple):
    L: Tensor
    info: Tensor


class SolutionAndCoefficients(NamedTuple):
    solution: Tensor
    cloned_coefficient: Tensor


class Factors(NamedTuple):
    LU: Tensor
    pivots: Tensor


class FactorsAndInfo(NamedTuple):
    LU: Tensor
    pivots: Tensor
    info: Tensor


class Unpacked(NamedTuple):
    P: Tensor
    L: Tensor
    U: Tensor


class ResultAndInfo(NamedTuple):
    result: Tensor
    info: Tensor


class Eigen(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


class Singular(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


class SingularColumns(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


class QAndR(NamedTuple):
    Q: Tensor
    R: Tensor


class LeastSquares(NamedTuple):
    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


class Reflections(NamedTuple):
    a: Tensor
    tau: Tensor


class Histogram(NamedTuple):
    hist: Tensor
    bin_edges: Tensor


class HistogramDD(NamedTuple):
    hist: Tensor
    bin_edges: tuple[Tensor, ...]


class SymmetricFactors(NamedTuple):
    LD: Tensor
    pivots: Tensor


class SymmetricFactorsAndInfo(NamedTuple):
    LD: Tensor
    pivots: Tensor
    info: Tensor
