"""Weight normalization in its old form, as a hook that computes the weight before each call."""

from __future__ import annotations

from typing import Any

from flowjit.core.composite import axis
from flowjit.core.tensor import Tensor
from flowjit.nn.modules.hooks import hooks_of
from flowjit.nn.modules.module import Module
from flowjit.ops.parameter import Parameter
from flowjit.ops.reduce.norm import vector_norm


def magnitudes(weight: Tensor, dim: int) -> Tensor:
    """The norm of each slice along `dim`. As in PyTorch, -1 stands for the whole tensor."""
    if dim == -1:
        return vector_norm(weight)
    others = [d for d in range(weight.ndim) if d != axis(weight, dim)]
    return vector_norm(weight, 2, others, True) if others else weight.abs()


def rescaled(direction: Tensor, magnitude: Tensor, dim: int) -> Tensor:
    return direction * (magnitude / magnitudes(direction, dim))


class WeightHook:
    """A forward pre-hook that sets the attribute `name`."""

    name: str

    def compute_weight(self, module: Module) -> Tensor:
        raise NotImplementedError

    def __call__(self, module: Module, inputs: Any) -> None:
        setattr(module, self.name, self.compute_weight(module))

    @classmethod
    def find_parameter(cls, op: str, module: Module, name: str) -> Parameter:
        if (weight := module._parameters.get(name)) is None:
            raise RuntimeError(f"{op}: {name!r} is not a parameter, or is normalized already")
        return weight

    @classmethod
    def take_from(cls, op: str, module: Module, name: str) -> Any:
        """Removes the hook for `name` from the module, and returns it."""
        for key, hook in hooks_of(module, "before forward").items():
            if isinstance(hook, cls) and hook.name == name:
                del module._Hooked__hooks[key]
                return hook
        raise ValueError(f"{op}: {type(module).__name__} has no {cls.__name__} hook for {name!r}")


class WeightNorm(WeightHook):
    def __init__(self, name: str, dim: int | None) -> None:
        self.name, self.dim = name, -1 if dim is None else dim

    def compute_weight(self, module: Module) -> Tensor:
        direction, magnitude = (getattr(module, f"{self.name}_{x}") for x in "vg")
        return rescaled(direction, magnitude, self.dim)


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Module:
    """Replaces the parameter by its magnitudes, `<name>_g`, and its directions, `<name>_v`."""
    hook, weight = WeightNorm(name, dim), WeightNorm.find_parameter("weight_norm", module, name)
    module.register_parameter(f"{name}_g", Parameter(magnitudes(weight, hook.dim)))
    module.register_parameter(f"{name}_v", Parameter(weight))
    delattr(module, name)
    hook(module, ())
    module.register_forward_pre_hook(hook)
    return module


def remove_weight_norm(module: Module, name: str = "weight") -> Module:
    """Undoes `weight_norm`, and keeps the weight's present value."""
    weight = WeightNorm.take_from("remove_weight_norm", module, name).compute_weight(module)
    for suffix in ("", "_g", "_v"):
        delattr(module, name + suffix)
    module.register_parameter(name, Parameter(weight))
    return module
