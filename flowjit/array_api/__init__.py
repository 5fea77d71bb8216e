"""The namespace of the Python array API standard, which `Tensor.__array_namespace__()` returns.

Its arrays are ordinary tensors, and its functions are written in flowjit's ops.
"""

# ruff: noqa: F403
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi

from flowjit._pickling import publish as _publish
from flowjit.array_api import fft as fft
from flowjit.array_api import linalg as linalg
from flowjit.array_api._creation import *
from flowjit.array_api._dtypes import *
from flowjit.array_api._elementwise import *
from flowjit.array_api._inspection import __array_namespace_info__ as __array_namespace_info__
from flowjit.array_api._manipulation import *
from flowjit.array_api._reductions import *
from flowjit.array_api._sorting import *
from flowjit.array_api.linalg import matmul as matmul
from flowjit.array_api.linalg import matrix_transpose as matrix_transpose
from flowjit.array_api.linalg import tensordot as tensordot
from flowjit.array_api.linalg import vecdot as vecdot
from flowjit.ir import dtypes as _types

# The revisions that `Tensor.__array_namespace__` accepts. The newest serves the earlier ones too.
_VERSIONS = "2021.12", "2022.12", "2023.12", "2024.12", "2025.12"
__array_api_version__ = _VERSIONS[-1]

bool = _types.BOOL
int8, int16, int32, int64 = _types.I8, _types.I16, _types.I32, _types.I64
uint8, uint16, uint32, uint64 = _types.U8, _types.U16, _types.U32, _types.U64
float32, float64 = _types.F32, _types.F64
complex64, complex128 = _types.C64, _types.C128
newaxis = None

__all__ = ["__array_namespace_info__", *(name for name in dir() if name[0] != "_")]

_publish(__name__)
