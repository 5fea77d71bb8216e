"""A tensor library that is a compiler all the way down, with PyTorch's interface."""

from importlib import import_module as _import_module
from math import e, inf, nan, pi
from typing import TYPE_CHECKING as _TYPE_CHECKING

from flowjit import errors, return_types
from flowjit._pickling import publish as _publish
from flowjit.autograd import api as _api  # noqa: F401  (It lists `backward` and its kin.)
from flowjit.compiler.compile import compile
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
from flowjit.core.registry import export as _export
from flowjit.core.tensor import Size, Tensor
from flowjit.core.threads import get_num_threads, set_num_threads
from flowjit.custom.user_op import op
from flowjit.ir import dtypes as _dtypes
from flowjit.ops.dtypes import finfo, iinfo
from flowjit.ops.interop.copy_pickle import _rebuild_tensor as _rebuild_tensor
from flowjit.ops.unsupported import missing as _missing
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
    from flowjit._functions import *
    from flowjit.checkpoints.serialization import load, save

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
_LATER = {"load": "checkpoints.serialization", "save": "checkpoints.serialization"}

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
    "errors",
    "finfo",
    "float",
    "float16",
    "float32",
    "float64",
    "get_num_threads",
    "get_rng_state",
    "half",
    "iinfo",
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
    "return_types",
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
    __all__ += _export("function", globals())

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return _import_module(f"flowjit.{name}")
        if name in _LATER:
            globals()[name] = getattr(_import_module(f"flowjit.{_LATER[name]}"), name)
            _publish(__name__)
            return globals()[name]
        raise _missing("flowjit", name)

    def __dir__() -> list[str]:
        # Without the submodules: a tool that reads every name should not import them all.
        return sorted({*globals(), *_LATER})


_publish(__name__, "_rebuild_tensor")
