"""Neural networks, as in `torch.nn`."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from flowjit._missing import module_getattr as _module_getattr
from flowjit._pickling import publish as _publish
from flowjit.nn import functional, init, parameter, utils
from flowjit.nn.modules.activation import *
from flowjit.nn.modules.adaptive import *
from flowjit.nn.modules.adaptive import ASMoutput as ASMoutput
from flowjit.nn.modules.attention import *
from flowjit.nn.modules.batchnorm import *
from flowjit.nn.modules.compiled import CompiledModule as CompiledModule
from flowjit.nn.modules.container import *
from flowjit.nn.modules.conv import *
from flowjit.nn.modules.data_parallel import *
from flowjit.nn.modules.distance import *
from flowjit.nn.modules.dropout import *
from flowjit.nn.modules.flatten import *
from flowjit.nn.modules.fold import *
from flowjit.nn.modules.hooks import _HookEntry as _HookEntry
from flowjit.nn.modules.hooks import _without_module as _without_module
from flowjit.nn.modules.instancenorm import *
from flowjit.nn.modules.lazy import *
from flowjit.nn.modules.lazy import _initialize_lazily as _initialize_lazily
from flowjit.nn.modules.lazy import _take_shapes as _take_shapes
from flowjit.nn.modules.linear import *
from flowjit.nn.modules.loss import *
from flowjit.nn.modules.module import Module as Module
from flowjit.nn.modules.module import _compiled_call as _compiled_call
from flowjit.nn.modules.normalization import *
from flowjit.nn.modules.padding import *
from flowjit.nn.modules.pixelshuffle import *
from flowjit.nn.modules.pooling import *
from flowjit.nn.modules.rnn import *
from flowjit.nn.modules.sparse import *
from flowjit.nn.modules.state_dict import IncompatibleKeys as IncompatibleKeys
from flowjit.nn.modules.transformer import *
from flowjit.nn.modules.upsampling import *
from flowjit.nn.parameter import Buffer, UninitializedBuffer, UninitializedParameter
from flowjit.ops.parameter import Parameter

__all__ = [
    "Buffer", "Parameter", "UninitializedBuffer", "UninitializedParameter", "attention",
    "functional", "init", "parallel", "parameter", "utils",
]  # fmt: skip

if _TYPE_CHECKING:
    from flowjit.nn import attention, parallel
else:
    __all__ += sorted(
        name
        for name, x in globals().items()
        if isinstance(x, type) and issubclass(x, Module) and x is not CompiledModule
    )

    # `parallel` imports `distributed`, which installs hooks that are meant for MPI jobs.
    __getattr__ = _module_getattr(__name__, "attention", "common_types", "parallel")


_publish(
    __name__,
    "ASMoutput",
    "CompiledModule",
    "IncompatibleKeys",
    "_HookEntry",
    "_compiled_call",
    "_initialize_lazily",
    "_take_shapes",
    "_without_module",
)
