"""The named tuples and other objects that functions return, as in `torch.return_types`."""

from flowjit._pickling import publish as _publish
from flowjit.core.hooks import RemovableHandle
from flowjit.core.return_types import (
    Eigen,
    FactorAndInfo,
    Factors,
    FactorsAndInfo,
    InverseAndInfo,
    LeastSquares,
    MantissaAndExponent,
    MinAndMax,
    QAndR,
    ResultAndInfo,
    SignAndLogarithm,
    Singular,
    SingularColumns,
    SolutionAndCoefficients,
    Unpacked,
    ValuesAndIndices,
)
from flowjit.tools.profiler import KernelRow

__all__ = [
    "Eigen", "FactorAndInfo", "Factors", "FactorsAndInfo", "InverseAndInfo", "KernelRow",
    "LeastSquares", "MantissaAndExponent", "MinAndMax", "QAndR", "RemovableHandle", "ResultAndInfo",
    "SignAndLogarithm", "Singular", "SingularColumns", "SolutionAndCoefficients", "Unpacked",
    "ValuesAndIndices",
]  # fmt: skip

_publish(__name__)
