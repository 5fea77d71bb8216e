"""Spectral normalization in its old form, as a hook that computes the weight before each call."""

from __future__ import annotations

from flowjit.core import arguments
from flowjit.core.grad_mode import no_grad
from flowjit.core.tensor import Tensor
from flowjit.nn import functional as F
from flowjit.nn.modules.conv import _ConvTransposeNd
from flowjit.nn.modules.module import Module
from flowjit.nn.utils.weight_norm import WeightHook
from flowjit.ops.parameter import Parameter


def output_dimension(module: Module, dim: int | None) -> int:
    return int(isinstance(module, _ConvTransposeNd)) if dim is None else dim


def require_settings(weight: Tensor, iterations: int, dim: int) -> None:
    arguments.at_least("spectral_norm", "n_power_iterations", iterations, 1)
    arguments.dimension("spectral_norm", dim, weight.ndim)


def as_matrix(weight: Tensor, dim: int) -> Tensor:
    return weight.movedim(dim, 0).reshape(weight.shape[dim], -1)


def initial_vectors(weight: Tensor, dim: int, eps: float) -> list[Tensor]:
    """Random guesses of the first left and right singular vectors."""
    sizes = as_matrix(weight.detach(), dim).shape
    return [F.normalize(weight.new_empty(n).normal_(), 2, 0, eps) for n in sizes]


def spectrally_normalized(weight: Tensor, u: Tensor, v: Tensor, dim: int) -> Tensor:
    # A GAN calls its discriminator twice before backward, and each call writes to the vectors.
    return weight / (u.clone() @ (as_matrix(weight, dim) @ v.clone()))


class SpectralNorm(WeightHook):
    def __init__(self, name: str, n_power_iterations: int, dim: int, eps: float) -> None:
        self.name, self.n_power_iterations, self.dim, self.eps = name, n_power_iterations, dim, eps

    def compute_weight(self, module: Module, do_power_iteration: bool = True) -> Tensor:
        weight, u, v = (getattr(module, f"{self.name}_{x}") for x in ("orig", "u", "v"))
        iterations = self.n_power_iterations if do_power_iteration and module.training else 0
        with no_grad():
            matrix = as_matrix(weight, self.dim)
            for _ in range(iterations):
                v.copy_(F.normalize(u @ matrix, 2, 0, self.eps))
                u.copy_(F.normalize(matrix @ v, 2, 0, self.eps))
        return spectrally_normalized(weight, u, v, self.dim)


def spectral_norm(
    module: Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Module:
    """Divides the parameter, which becomes `<name>_orig`, by its greatest singular value."""
    weight = SpectralNorm.find_parameter("spectral_norm", module, name)
    require_settings(weight, n_power_iterations, dim := output_dimension(module, dim))
    module.register_parameter(f"{name}_orig", weight)
    for suffix, x in zip("uv", initial_vectors(weight, dim, eps), strict=True):
        module.register_buffer(f"{name}_{suffix}", x)
    delattr(module, name)
    setattr(module, name, weight.detach())  # Initializers write to it.
    module.register_forward_pre_hook(SpectralNorm(name, n_power_iterations, dim, eps))
    return module


def remove_spectral_norm(module: Module, name: str = "weight") -> Module:
    """Undoes `spectral_norm`, and keeps the weight's present value."""
    hook = SpectralNorm.take_from("remove_spectral_norm", module, name)
    weight = hook.compute_weight(module, do_power_iteration=False)
    for suffix in ("", "_orig", "_u", "_v"):
        delattr(module, name + suffix)
    module.register_parameter(name, Parameter(weight))
    return module
