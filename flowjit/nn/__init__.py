"""Neural networks, as in `torch.nn`."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from flowjit.core.parameter import Parameter
from flowjit.nn import compiled as _compiled  # noqa: F401  (It registers itself.)
from flowjit.nn import functional, init, parallel, parameter, utils
from flowjit.nn.containers import ModuleDict, ModuleList, ParameterDict, ParameterList, Sequential
from flowjit.nn.layers import attention as _attention
from flowjit.nn.layers import norms as _norms
from flowjit.nn.layers import stateless as _stateless
from flowjit.nn.layers import weighted as _weighted
from flowjit.nn.layers.attention import *
from flowjit.nn.layers.norms import *
from flowjit.nn.layers.stateless import *
from flowjit.nn.layers.weighted import *
from flowjit.nn.module import Module

__all__ = [
    "Module", "ModuleDict", "ModuleList", "Parameter", "ParameterDict", "ParameterList",
    "Sequential", "functional", "init", "parallel", "parameter", "utils",
]  # fmt: skip

if not _TYPE_CHECKING:
    __all__ += [*_attention.__all__, *_norms.__all__, *_stateless.__all__, *_weighted.__all__]
