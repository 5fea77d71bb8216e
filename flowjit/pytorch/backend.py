"""`torch.compile(model, backend="flowjit")`. PyTorch finds this by an entry point."""

import ctypes
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from functorch.compile import make_boxed_func, min_cut_rematerialization_partition
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule

from flowjit.core.specialization import PRECOMPILE_BY_SCRIPT
from flowjit.pytorch import table
from flowjit.pytorch.partition import partitioned
from flowjit.runtime import native_library
from flowjit.runtime.cache.lookup import PrecompileHint

_reported: set[str] = set()


def _share_threads() -> None:
    """Idle threads spin, so two pools that take turns would slow each other."""
    if torch.backends.openmp.is_available():
        runtime = native_library.get(PrecompileHint("torch_compile", PRECOMPILE_BY_SCRIPT))
        runtime.use_openmp(ctypes.CDLL(torch._C.__file__))


def compile_graph(module: GraphModule, example_inputs: Sequence[Any]) -> Any:
    compiled, missing = partitioned(module)
    if new := [x for x in missing if x not in _reported]:
        _reported.update(new)
        message = f"flowjit cannot convert these ops, so PyTorch runs them: {'; '.join(new)}"
        warnings.warn(message, stacklevel=1)
    return make_boxed_func(compiled.forward)


def backend(
    module: GraphModule, example_inputs: Sequence[Any], mode: str | None = None, options: Any = None
) -> Callable[..., Any]:
    """`mode` is a hint for another compiler, and changes nothing."""
    if options:
        raise ValueError(f"torch.compile: the flowjit back end takes no options, not {options}")
    _share_threads()
    compiler: Callable[..., Callable[..., Any]] = aot_autograd(
        fw_compiler=compile_graph,
        decompositions=table.decompositions(),
        partition_fn=min_cut_rematerialization_partition,
    )
    return compiler(module, example_inputs)
