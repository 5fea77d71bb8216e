"""Neural networks, as in `torch.nn`."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from flowjit._pickling import publish as _publish
from flowjit.core.parameter import Parameter
from flowjit.nn import functional, init, parameter, utils
from flowjit.nn.compiled import CompiledModule as CompiledModule
from flowjit.nn.containers import ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential
from flowjit.nn.hooks import _HookEntry as _HookEntry
from flowjit.nn.layers import attention as _attention
from flowjit.nn.layers import norms as _norms
from flowjit.nn.layers import stateless as _stateless
from flowjit.nn.layers import weighted as _weighted
from flowjit.nn.layers.attention import *
from flowjit.nn.layers.norms import *
from flowjit.nn.layers.stateless import *
from flowjit.nn.layers.weighted import *
from flowjit.nn.module import Module
from flowjit.nn.state import IncompatibleKeys as IncompatibleKeys

__all__ = [
    "Module", "ModuleDict", "ModuleList", "Parameter", "ParameterDict", "ParameterList",
    "Sequential", "functional", "init", "parallel", "parameter", "utils",
]  # fmt: skip

if _TYPE_CHECKING:
    from flowjit.nn import parallel
else:
    __all__ += [*_attention.__all__, *_norms.__all__, *_stateless.__all__, *_weighted.__all__]

    def __getattr__(name: str) -> object:
        """`parallel` brings `distributed` with it, which only a job of several ranks should get."""
        if name == "parallel":
            return _import_module("flowjit.nn.parallel")
        raise AttributeError(f"module 'flowjit.nn' has no attribute {name!r}")


_publish(__name__, "CompiledModule", "IncompatibleKeys", "_HookEntry")
