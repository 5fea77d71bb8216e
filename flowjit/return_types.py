"""The named tuples and other objects that functions return, as in `torch.return_types`."""

from flowjit._pickling import publish as _publish
from flowjit.autograd.api import RemovableHandle
from flowjit.ops.linalg.determinants import SignAndLogarithm
from flowjit.ops.linalg.inverse import InverseAndInfo
from flowjit.ops.linalg.lapack import Eigen, LeastSquares, QAndR, Singular, SingularColumns
from flowjit.ops.linalg.lu import Factors, FactorsAndInfo, ResultAndInfo, Unpacked
from flowjit.ops.linalg.triangular import FactorAndInfo, SolutionAndCoefficients
from flowjit.ops.pointwise.float_bits import MantissaAndExponent
from flowjit.ops.reduce.min_max import MinAndMax, ValuesAndIndices
from flowjit.tools.profiler import KernelRow

__all__ = [
    "Eigen", "FactorAndInfo", "Factors", "FactorsAndInfo", "InverseAndInfo", "KernelRow",
    "LeastSquares", "MantissaAndExponent", "MinAndMax", "QAndR", "RemovableHandle", "ResultAndInfo",
    "SignAndLogarithm", "Singular", "SingularColumns", "SolutionAndCoefficients", "Unpacked",
    "ValuesAndIndices",
]  # fmt: skip

_publish(__name__)
