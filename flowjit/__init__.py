"""A tensor library that is a compiler all the way down, with PyTorch's interface."""

from importlib import import_module as _import_module
from math import e, inf, nan, pi
from typing import TYPE_CHECKING as _TYPE_CHECKING

from flowjit import ops as _ops
from flowjit.core.copies import _rebuild_tensor as _rebuild_tensor
from flowjit.core.device import (
    channels_last,
    contiguous_format,
    device,
    layout,
    memory_format,
    preserve_format,
    strided,
)
from flowjit.core.errors import OutOfMemoryError
from flowjit.core.generator import (
    Generator,
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)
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
from flowjit.ops.algebra import *
from flowjit.ops.aliases import *
from flowjit.ops.arithmetic import *
from flowjit.ops.blending import *
from flowjit.ops.calculus import *
from flowjit.ops.clamping import *
from flowjit.ops.closeness import *
from flowjit.ops.comparison import *
from flowjit.ops.copying import *
from flowjit.ops.creation import *
from flowjit.ops.divisors import *
from flowjit.ops.dtype_info import *
from flowjit.ops.einstein import *
from flowjit.ops.elementary import *
from flowjit.ops.exchange import *
from flowjit.ops.extremes import *
from flowjit.ops.floats import *
from flowjit.ops.gathering import *
from flowjit.ops.gradients import *
from flowjit.ops.indexing import *
from flowjit.ops.joining import *
from flowjit.ops.linalg.determinants import *
from flowjit.ops.linalg.elimination import *
from flowjit.ops.linalg.functions import *
from flowjit.ops.linalg.inverse import *
from flowjit.ops.linalg.lapack import *
from flowjit.ops.linalg.triangular import *
from flowjit.ops.logic import *
from flowjit.ops.masking import *
from flowjit.ops.normalising import *
from flowjit.ops.norms import *
from flowjit.ops.ordering import *
from flowjit.ops.printing import *
from flowjit.ops.products import *
from flowjit.ops.reductions import *
from flowjit.ops.repeating import *
from flowjit.ops.reshaping import *
from flowjit.ops.rounding import *
from flowjit.ops.sampling import *
from flowjit.ops.scans import *
from flowjit.ops.scattering import *
from flowjit.ops.sets import *
from flowjit.ops.sharing import *
from flowjit.ops.special import *
from flowjit.ops.statistics import *
from flowjit.ops.triangles import *
from flowjit.ops.trigonometry import *
from flowjit.ops.views import *
from flowjit.tools.dump import dump
from flowjit.tools.profiler import profile

if _TYPE_CHECKING:
    from flowjit import (
        autograd,
        cache,
        cuda,
        distributed,
        language,
        linalg,
        nn,
        optim,
        special,
        testing,
        utils,
    )
    from flowjit import vision as vision
    from flowjit.checkpoints.files import load, save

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
newaxis = None

_SUBMODULES = (
    "autograd cache cuda distributed language linalg nn optim special testing utils vision".split()
)
# These are imported at their first use too, since start-up time counts.
_LATER = {"load": "checkpoints.files", "save": "checkpoints.files"}

__all__ = [
    "Generator",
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
    "default_generator",
    "device",
    "distributed",
    "double",
    "dtype",
    "dump",
    "e",
    "enable_grad",
    "float",
    "float16",
    "float32",
    "float64",
    "get_num_threads",
    "get_rng_state",
    "half",
    "inf",
    "inference_mode",
    "initial_seed",
    "int",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_grad_enabled",
    "is_inference_mode_enabled",
    "language",
    "layout",
    "linalg",
    "load",
    "long",
    "manual_seed",
    "memory_format",
    "nan",
    "newaxis",
    "nn",
    "no_grad",
    "op",
    "optim",
    "pi",
    "preserve_format",
    "profile",
    "promote_types",
    "save",
    "seed",
    "set_grad_enabled",
    "set_num_threads",
    "set_rng_state",
    "short",
    "special",
    "strided",
    "testing",
    "uint8",
    "utils",
]

if not _TYPE_CHECKING:
    __all__ += _ops.FUNCTIONS

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return _import_module(f"flowjit.{name}")
        if name in _LATER:
            return getattr(_import_module(f"flowjit.{_LATER[name]}"), name)
        raise _ops.out_of_scope.missing("flowjit", name)

    def __dir__() -> list[str]:
        # Without the submodules: a tool that reads every name should not import them all.
        return sorted({*globals(), *_LATER})
