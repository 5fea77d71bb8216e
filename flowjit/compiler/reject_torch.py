"""Raises if `flow.compile` is given PyTorch's code, which it would run but never compile."""

from functools import partial
from itertools import islice
from typing import Any

from flowjit.core.tensor import Tensor

_ADVICE = (
    'Use torch.compile(model, backend="flowjit"). Or build the model from flowjit.nn, give it the '
    "weights with load_state_dict(torch_model.state_dict()), and convert tensors with "
    "flowjit.from_dlpack"
)
# How many arguments and results to inspect, so that the check stays cheap for large containers.
_MAX_ITEMS = 256


def _is_torch_module(module: object) -> bool:
    return isinstance(module, str) and module.partition(".")[0] == "torch"


def _has_torch_class(found: object, *names: str) -> bool:
    return any(x.__name__ in names and _is_torch_module(x.__module__) for x in type(found).__mro__)


def check_function(model: Any) -> None:
    found = model
    while isinstance(found, partial):
        found = found.func
    owner = getattr(found, "__self__", found)
    if _has_torch_class(owner, "Module", "ScriptFunction", "ScriptMethod", "Tensor", "Optimizer"):
        name = type(owner).__name__
    elif not hasattr(found, "__wrapped__") and _is_torch_module(getattr(found, "__module__", None)):
        name = getattr(found, "__name__", type(found).__name__)
    else:
        return
    raise TypeError(f"compile: model is PyTorch's {name}, which flowjit cannot compile. {_ADVICE}")


def _leaves(*given: object) -> list[object]:
    found = list(given)
    for item in found:
        if len(found) < _MAX_ITEMS and isinstance(item, dict | list | tuple):
            found += islice(item.values() if isinstance(item, dict) else item, _MAX_ITEMS)
    return found


def check_call_without_ops(args: object, kwargs: object, result: object) -> None:
    if any(isinstance(x, Tensor) for x in _leaves(result)):
        return
    if any(_has_torch_class(x, "Tensor") for x in _leaves(args, kwargs, result)):
        raise TypeError(
            "compile: the function worked only on PyTorch's tensors, so PyTorch ran it and nothing "
            f"was compiled. {_ADVICE}"
        )
