"""Neural networks, as in `torch.nn`."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from flowjit._pickling import publish as _publish
from flowjit.nn import functional, init, parameter, utils
from flowjit.nn.modules.activation import *
from flowjit.nn.modules.attention import *
from flowjit.nn.modules.batchnorm import *
from flowjit.nn.modules.compiled import CompiledModule as CompiledModule
from flowjit.nn.modules.container import *
from flowjit.nn.modules.conv import *
from flowjit.nn.modules.distance import *
from flowjit.nn.modules.dropout import *
from flowjit.nn.modules.flatten import *
from flowjit.nn.modules.hooks import _HookEntry as _HookEntry
from flowjit.nn.modules.linear import *
from flowjit.nn.modules.loss import *
from flowjit.nn.modules.module import Module as Module
from flowjit.nn.modules.normalization import *
from flowjit.nn.modules.pooling import *
from flowjit.nn.modules.sparse import *
from flowjit.nn.modules.state_dict import IncompatibleKeys as IncompatibleKeys
from flowjit.nn.modules.upsampling import *
from flowjit.ops.parameter import Parameter

__all__ = ["Parameter", "functional", "init", "parallel", "parameter", "utils"]

if _TYPE_CHECKING:
    from flowjit.nn import parallel
else:
    __all__ += sorted(
        name
        for name, x in globals().items()
        if isinstance(x, type) and issubclass(x, Module) and x is not CompiledModule
    )

    def __getattr__(name: str) -> object:
        """`parallel` is imported late: `distributed` installs hooks meant for MPI jobs."""
        if name == "parallel":
            return _import_module("flowjit.nn.parallel")
        raise AttributeError(f"module 'flowjit.nn' has no attribute {name!r}")


_publish(__name__, "CompiledModule", "IncompatibleKeys", "_HookEntry")
