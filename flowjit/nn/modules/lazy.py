"""Layers that learn their number of inputs from their first call, or from a state dict."""

from __future__ import annotations

from typing import Any

from flowjit.core.grad_mode import no_grad
from flowjit.core.tensor import Tensor
from flowjit.nn.modules import batchnorm, conv, instancenorm
from flowjit.nn.modules.linear import Linear
from flowjit.nn.modules.module import Module
from flowjit.nn.parameter import UninitializedBuffer, UninitializedParameter, is_lazy

__all__ = [
    "LazyBatchNorm1d", "LazyBatchNorm2d", "LazyBatchNorm3d", "LazyConv1d", "LazyConv2d",
    "LazyConv3d", "LazyConvTranspose1d", "LazyConvTranspose2d", "LazyConvTranspose3d",
    "LazyInstanceNorm1d", "LazyInstanceNorm2d", "LazyInstanceNorm3d", "LazyLinear",
]  # fmt: skip


def _initialize_lazily(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    with no_grad():
        module.initialize_parameters(*args, **kwargs)
    if module.has_uninitialized_params():
        raise RuntimeError(f"{type(module).__name__}: initialize_parameters left a tensor unset")
    for name in ("_initialize_hook", "_load_hook"):
        vars(module).pop(name).remove()
    if module.cls_to_become is not None:
        module.__class__ = module.cls_to_become


def _take_shapes(module: Any, state: dict[str, Any], prefix: str, *others: Any) -> None:
    for name, own in (module._parameters | module._buffers).items():
        given = state.get(prefix + name)
        if is_lazy(own) and isinstance(given, Tensor) and not is_lazy(given):
            own.materialize(given.shape)


class LazyModuleMixin(Module):
    """Before the first call, runs `initialize_parameters` on its arguments, which must materialize
    every uninitialized tensor. The module's class then changes to `cls_to_become`, if that is set.
    """

    cls_to_become: type[Module] | None = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._load_hook = self.register_load_state_dict_pre_hook(_take_shapes)
        self._initialize_hook = self.register_forward_pre_hook(_initialize_lazily, with_kwargs=True)

    def initialize_parameters(self, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define initialize_parameters")

    def has_uninitialized_params(self) -> bool:
        return any(map(is_lazy, (self._parameters | self._buffers).values()))


class _LazyLayer(LazyModuleMixin):
    """Takes the arguments of its last base class without the first, which is the inputs' count."""

    in_features: int
    in_channels: int
    num_features: int

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.__module__ == __name__:
            cls.cls_to_become = cls.__bases__[-1]
            cls.__doc__ = f"`{cls.__bases__[-1].__name__}`, without its first argument."

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(0, *args, **kwargs)
        tables = (self._parameters, UninitializedParameter), (self._buffers, UninitializedBuffer)
        for table, kind in tables:
            for name, x in table.items():
                if x is not None and x.ndim:
                    setattr(self, name, kind(x.requires_grad, x.device, x.dtype))

    def _shapes(self, input: Tensor) -> dict[str, tuple[int, ...]]:
        """Records the number of inputs, and returns the shape of each tensor."""
        if isinstance(self, Linear):
            self.in_features = input.shape[-1]
            return {"weight": (self.out_features, self.in_features), "bias": (self.out_features,)}
        if isinstance(self, conv._ConvNd):
            self.in_channels = input.shape[-1 - self._rank]
            return {"weight": self._weight_shape(), "bias": (self.out_channels,)}
        self._check_input_dim(input)
        is_batched = isinstance(self, batchnorm._BatchNorm) or input.ndim == self._ranks[1]
        self.num_features = self._shape = input.shape[is_batched]
        return dict.fromkeys(("weight", "bias", "running_mean", "running_var"), (self._shape,))

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        shapes = self._shapes(input)
        if self.has_uninitialized_params():
            for name, shape in shapes.items():
                if is_lazy(tensor := getattr(self, name)):
                    tensor.materialize(shape)
            self.reset_parameters()

    def reset_parameters(self) -> None:
        if not self.has_uninitialized_params():
            super().reset_parameters()  # type: ignore[misc]


class _LazyInstanceNorm(_LazyLayer):
    """Unlike the plain layer, it has weights and running statistics by default, as in PyTorch."""

    def __init__(
        self,
        eps: float = 1e-5,
        momentum: float = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        super().__init__(eps, momentum, affine, track_running_stats, *args, **kwargs)


# fmt: off
class LazyLinear(_LazyLayer, Linear): ...
class LazyConv1d(_LazyLayer, conv.Conv1d): ...
class LazyConv2d(_LazyLayer, conv.Conv2d): ...
class LazyConv3d(_LazyLayer, conv.Conv3d): ...
class LazyConvTranspose1d(_LazyLayer, conv.ConvTranspose1d): ...
class LazyConvTranspose2d(_LazyLayer, conv.ConvTranspose2d): ...
class LazyConvTranspose3d(_LazyLayer, conv.ConvTranspose3d): ...
class LazyBatchNorm1d(_LazyLayer, batchnorm.BatchNorm1d): ...
class LazyBatchNorm2d(_LazyLayer, batchnorm.BatchNorm2d): ...
class LazyBatchNorm3d(_LazyLayer, batchnorm.BatchNorm3d): ...
class LazyInstanceNorm1d(_LazyInstanceNorm, instancenorm.InstanceNorm1d): ...
class LazyInstanceNorm2d(_LazyInstanceNorm, instancenorm.InstanceNorm2d): ...
class LazyInstanceNorm3d(_LazyInstanceNorm, instancenorm.InstanceNorm3d): ...
# fmt: on
