"""A tensor library that is a compiler all the way down, with PyTorch's interface."""

from importlib import import_module as _import_module
from math import e as e
from math import inf as inf
from math import nan as nan
from math import pi as pi
from types import ModuleType as _ModuleType
from typing import TYPE_CHECKING as _TYPE_CHECKING

from flowjit import _platform  # noqa: F401  (It comes first, and refuses other platforms.)
from flowjit import errors as errors
from flowjit import return_types as return_types
from flowjit._missing import missing as _missing
from flowjit._pickling import publish as _publish
from flowjit.autograd import api as _api  # noqa: F401  (It adds the autograd methods.)
from flowjit.compiler.compile import compile as compile
from flowjit.core.device import channels_last as channels_last
from flowjit.core.device import contiguous_format as contiguous_format
from flowjit.core.device import device as device
from flowjit.core.device import layout as layout
from flowjit.core.device import memory_format as memory_format
from flowjit.core.device import preserve_format as preserve_format
from flowjit.core.device import strided as strided
from flowjit.core.errors import OutOfMemoryError as OutOfMemoryError
from flowjit.core.generator import Generator as Generator
from flowjit.core.generator import default_generator as default_generator
from flowjit.core.generator import get_rng_state as get_rng_state
from flowjit.core.generator import initial_seed as initial_seed
from flowjit.core.generator import manual_seed as manual_seed
from flowjit.core.generator import seed as seed
from flowjit.core.generator import set_rng_state as set_rng_state
from flowjit.core.grad_mode import enable_grad as enable_grad
from flowjit.core.grad_mode import inference_mode as inference_mode
from flowjit.core.grad_mode import is_grad_enabled as is_grad_enabled
from flowjit.core.grad_mode import is_inference_mode_enabled as is_inference_mode_enabled
from flowjit.core.grad_mode import no_grad as no_grad
from flowjit.core.grad_mode import set_grad_enabled as set_grad_enabled
from flowjit.core.promotion import can_cast as can_cast
from flowjit.core.promotion import promote_types as promote_types
from flowjit.core.registry import export as _export
from flowjit.core.tensor import Size as Size
from flowjit.core.tensor import Tensor as Tensor
from flowjit.core.threads import get_num_threads as get_num_threads
from flowjit.core.threads import set_num_threads as set_num_threads
from flowjit.ir import dtypes as _dtypes
from flowjit.ops import load as _load
from flowjit.ops.dtypes import finfo as finfo
from flowjit.ops.dtypes import iinfo as iinfo
from flowjit.ops.interop.copy_pickle import _rebuild_tensor as _rebuild_tensor

if _TYPE_CHECKING:
    from flowjit import accelerator as accelerator
    from flowjit import amp as amp
    from flowjit import array_api as array_api
    from flowjit import autograd as autograd
    from flowjit import backends as backends
    from flowjit import cache as cache
    from flowjit import cuda as cuda
    from flowjit import distributed as distributed
    from flowjit import distributions as distributions
    from flowjit import export as export
    from flowjit import fft as fft
    from flowjit import func as func
    from flowjit import language as language
    from flowjit import linalg as linalg
    from flowjit import masked as masked
    from flowjit import multiprocessing as multiprocessing
    from flowjit import nn as nn
    from flowjit import optim as optim
    from flowjit import random as random
    from flowjit import signal as signal
    from flowjit import special as special
    from flowjit import testing as testing
    from flowjit import utils as utils
    from flowjit import version as version
    from flowjit import vision as vision
    from flowjit._functions import *
    from flowjit.amp import GradScaler as GradScaler
    from flowjit.amp import autocast as autocast
    from flowjit.amp import get_autocast_dtype as get_autocast_dtype
    from flowjit.amp import is_autocast_enabled as is_autocast_enabled
    from flowjit.backends._settings import *
    from flowjit.backends.cuda import get_float32_matmul_precision as get_float32_matmul_precision
    from flowjit.backends.cuda import set_float32_matmul_precision as set_float32_matmul_precision
    from flowjit.checkpoints.serialization import load as load
    from flowjit.checkpoints.serialization import save as save
    from flowjit.custom.user_op import op as op
    from flowjit.func import vmap as vmap
    from flowjit.tools.dump import dump as dump
    from flowjit.tools.profiler import profile as profile

__version__ = "0.1.0"

dtype = _dtypes.DType
bool = _dtypes.BOOL
uint8 = _dtypes.U8
uint16 = _dtypes.U16
uint32 = _dtypes.U32
uint64 = _dtypes.U64
int8 = _dtypes.I8
int16 = short = _dtypes.I16
int32 = int = _dtypes.I32
int64 = long = _dtypes.I64
float16 = half = _dtypes.F16
bfloat16 = _dtypes.BF16
float32 = float = _dtypes.F32
float64 = double = _dtypes.F64
complex64 = cfloat = _dtypes.C64
complex128 = cdouble = _dtypes.C128
newaxis = None

_SUBMODULES = """
    accelerator amp array_api autograd backends cache cuda distributed distributions export fft func
    language linalg masked nn optim special testing utils
""".split()
# `import *` leaves these out. They would hide a program's own imports, or they need Pillow.
_UNLISTED = ["multiprocessing", "random", "signal", "version", "vision"]
# These are imported at their first use too, since start-up time counts.
_LAZY = {
    name: module
    for module, names in {
        "amp": "GradScaler autocast get_autocast_dtype is_autocast_enabled",
        "backends._settings": "are_deterministic_algorithms_enabled get_default_device "
        "get_num_interop_threads is_deterministic_algorithms_warn_only_enabled set_default_device "
        "set_flush_denormal set_num_interop_threads use_deterministic_algorithms",
        "backends.cuda": "get_float32_matmul_precision set_float32_matmul_precision",
        "checkpoints.serialization": "load save",
        "custom.user_op": "op",
        "func": "vmap",
        "tools.dump": "dump",
        "tools.profiler": "profile",
    }.items()
    for name in names.split()
}

if not _TYPE_CHECKING:
    _OPS = frozenset(_export("function", globals()))
    # Importing an internal package binds its name here too.
    __all__ = [x for x in dir() if x[0] != "_" and not isinstance(globals()[x], _ModuleType)]
    __all__ += sorted(x for x in _OPS - globals().keys() if x[0] != "_")
    __all__ += ["errors", "return_types", *_LAZY, *_SUBMODULES]

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES or name in _UNLISTED:
            return _import_module(f"flowjit.{name}")
        if name in _OPS:
            return _load("function", name)
        if name in _LAZY:
            globals()[name] = getattr(_import_module(f"flowjit.{_LAZY[name]}"), name)
            _publish(__name__)
            return globals()[name]
        raise _missing(__name__, name, lambda: [*__dir__(), *_SUBMODULES, *_UNLISTED])

    def __dir__() -> list[str]:
        # Without the submodules: a tool that reads every name should not import them all.
        return sorted({*globals(), *_OPS, *_LAZY})


_publish(__name__, "_rebuild_tensor")
