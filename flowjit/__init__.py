"""A tensor library that is a compiler all the way down, with PyTorch's interface."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from flowjit import ops as _ops
from flowjit.core.device import (
    channels_last,
    contiguous_format,
    device,
    memory_format,
    preserve_format,
)
from flowjit.core.errors import OutOfMemoryError
from flowjit.core.grad_mode import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from flowjit.core.promotion import can_cast, promote_types
from flowjit.core.recording import compile
from flowjit.core.tensor import Size, Tensor
from flowjit.core.threads import get_num_threads, set_num_threads
from flowjit.custom.defining import op
from flowjit.ir import dtypes as _dtypes
from flowjit.ops.arithmetic import *
from flowjit.ops.comparison import *
from flowjit.ops.copying import *
from flowjit.ops.creation import *
from flowjit.ops.elementary import *
from flowjit.ops.exchange import *
from flowjit.ops.gradients import *
from flowjit.ops.indexing import *
from flowjit.ops.inverse import *
from flowjit.ops.logic import *
from flowjit.ops.masking import *
from flowjit.ops.normalising import *
from flowjit.ops.printing import *
from flowjit.ops.products import *
from flowjit.ops.reductions import *
from flowjit.ops.scans import *
from flowjit.ops.sharing import *
from flowjit.ops.views import *
from flowjit.tools.dump import dump
from flowjit.tools.profiler import profile

if _TYPE_CHECKING:
    from flowjit import autograd, cache, cuda, language, linalg

__version__ = "0.1.0"

dtype = _dtypes.DType
bool = _dtypes.BOOL
uint8 = _dtypes.U8
int8 = _dtypes.I8
int16 = short = _dtypes.I16
int32 = int = _dtypes.I32
int64 = long = _dtypes.I64
float16 = half = _dtypes.F16
bfloat16 = _dtypes.BF16
float32 = float = _dtypes.F32
float64 = double = _dtypes.F64

_SUBMODULES = ("autograd", "cache", "cuda", "language", "linalg")

__all__ = [
    "OutOfMemoryError",
    "Size",
    "Tensor",
    "autograd",
    "bfloat16",
    "bool",
    "cache",
    "can_cast",
    "channels_last",
    "compile",
    "contiguous_format",
    "cuda",
    "device",
    "double",
    "dtype",
    "dump",
    "enable_grad",
    "float",
    "float16",
    "float32",
    "float64",
    "get_num_threads",
    "half",
    "inference_mode",
    "int",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_grad_enabled",
    "is_inference_mode_enabled",
    "language",
    "linalg",
    "long",
    "memory_format",
    "no_grad",
    "op",
    "preserve_format",
    "profile",
    "promote_types",
    "set_grad_enabled",
    "set_num_threads",
    "short",
    "uint8",
]

if not _TYPE_CHECKING:
    __all__ += _ops.FUNCTIONS

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return _import_module(f"flowjit.{name}")
        raise AttributeError(f"module 'flowjit' has no attribute {name!r}")
