"""Weight norm, spectral norm and orthogonality, as in `torch.nn.utils.parametrizations`."""

from __future__ import annotations

from typing import Any

from flowjit._pickling import publish as _publish
from flowjit.core.composite import require_choice, require_rank
from flowjit.core.grad_mode import no_grad
from flowjit.core.tensor import Tensor
from flowjit.nn import functional as F
from flowjit.nn.modules.module import Module
from flowjit.nn.utils.parametrize import register_parametrization
from flowjit.nn.utils.spectral_norm import (
    as_matrix,
    initial_vectors,
    output_dimension,
    require_settings,
    spectrally_normalized,
)
from flowjit.nn.utils.weight_norm import magnitudes, rescaled
from flowjit.ops.creation import eye
from flowjit.ops.linalg.lapack import qr
from flowjit.ops.linalg.solve import solve
from flowjit.ops.shape.cat_split import cat

__all__ = ["orthogonal", "spectral_norm", "weight_norm"]


class _WeightNorm(Module):
    def __init__(self, dim: int | None = 0) -> None:
        super().__init__()
        self.dim = -1 if dim is None else dim

    def forward(self, weight_g: Tensor, weight_v: Tensor) -> Tensor:
        return rescaled(weight_v, weight_g, self.dim)

    def right_inverse(self, weight: Tensor) -> tuple[Tensor, Tensor]:
        return magnitudes(weight, self.dim), weight


def weight_norm(module: Module, name: str = "weight", dim: int | None = 0) -> Module:
    """Learns the magnitude and the direction of each slice along `dim` separately.

    The module also loads state dicts that have the keys of `nn.utils.weight_norm`.
    """

    def rename_old_keys(module: Module, state: dict[str, Any], prefix: str, *others: Any) -> None:
        for k, key in enumerate((f"{prefix}{name}_g", f"{prefix}{name}_v")):
            if key in state:
                state[f"{prefix}parametrizations.{name}.original{k}"] = state.pop(key)

    register_parametrization(module, name, _WeightNorm(dim), unsafe=True)
    module.register_load_state_dict_pre_hook(rename_old_keys)
    return module


class _SpectralNorm(Module):
    _FIRST_ITERATIONS = 15  # As in PyTorch, so that the estimate is good before any training.

    def __init__(self, weight: Tensor, n_power_iterations: int, dim: int, eps: float) -> None:
        super().__init__()
        require_settings(weight, n_power_iterations, dim)
        self.n_power_iterations, self.dim, self.eps = n_power_iterations, dim, eps
        if weight.ndim > 1:
            for name, x in zip(("_u", "_v"), initial_vectors(weight, dim, eps), strict=True):
                self.register_buffer(name, x)
            self._iterate(weight, self._FIRST_ITERATIONS)

    def _iterate(self, weight: Tensor, count: int) -> None:
        with no_grad():
            matrix = as_matrix(weight, self.dim)
            for _ in range(count):
                self._u.copy_(F.normalize(matrix @ self._v, 2, 0, self.eps))
                self._v.copy_(F.normalize(matrix.mH @ self._u, 2, 0, self.eps))

    def forward(self, weight: Tensor) -> Tensor:
        if weight.ndim == 1:
            return F.normalize(weight, 2, 0, self.eps)
        if self.training:
            self._iterate(weight, self.n_power_iterations)
        return spectrally_normalized(weight, self._u.conj(), self._v, self.dim)

    def right_inverse(self, value: Tensor) -> Tensor:
        return value


def _tensor_named(op: str, module: Module, name: str) -> Tensor:
    if not isinstance(found := getattr(module, name, None), Tensor):
        raise ValueError(f"{op}: {type(module).__name__} has no tensor {name!r}")
    return found


def spectral_norm(
    module: Module,
    name: str = "weight",
    n_power_iterations: int = 1,
    eps: float = 1e-12,
    dim: int | None = None,
) -> Module:
    """Divides the weight by its greatest singular value, which power iteration tracks."""
    weight, dim = _tensor_named("spectral_norm", module, name), output_dimension(module, dim)
    return register_parametrization(
        module, name, _SpectralNorm(weight, n_power_iterations, dim, eps)
    )


def _identity(like: Tensor, rows: int, columns: int) -> Tensor:
    return eye(rows, columns, dtype=like.dtype, device=like.device)


def _orthonormal(tall: Tensor) -> Tensor:
    Q, R = qr(tall)
    return Q * R.diagonal(0, -2, -1).sgn()[..., None, :]


def _reflections(x: Tensor) -> Tensor:
    """The first columns of a product of Householder reflections, whose vectors are in `x`.

    With the vectors as the columns of V, the product is I - V inv(T) V', where T is the upper
    triangle of V'V with half its diagonal.
    """
    rows, columns = x.shape[-2:]
    vectors = x.tril(-1) + (identity := _identity(x, rows, columns))
    inner = vectors.mT @ vectors
    product = identity - vectors @ solve(
        (inner.triu() + inner.triu(1)) / 2, vectors.mT[..., :columns]
    )
    return product * x.detach().diagonal(0, -2, -1).trunc()[..., None, :]


class _Orthogonal(Module):
    def __init__(self, weight: Tensor, orthogonal_map: str) -> None:
        super().__init__()
        self.shape, self.orthogonal_map = weight.shape, orthogonal_map
        self.register_buffer("base", None)

    def forward(self, X: Tensor) -> Tensor:
        x = X.mT if (is_wide := X.shape[-2] < X.shape[-1]) else X
        rows, columns = x.shape[-2:]
        if self.orthogonal_map == "householder":
            Q = _reflections(x)
        else:
            lower = F.pad(x.tril(), (0, rows - columns))
            skew, identity = lower - lower.mH, _identity(x, rows, rows)
            is_exp = self.orthogonal_map == "matrix_exp"
            Q = skew.matrix_exp() if is_exp else solve(identity - skew / 2, identity + skew / 2)
        Q = self.base @ Q[..., :columns]
        return Q.mT if is_wide else Q

    def right_inverse(self, Q: Tensor) -> Tensor:
        """Keeps the nearby orthogonal matrix as `base`, which the map then only perturbs."""
        if Q.shape != self.shape:
            raise ValueError(f"orthogonal: needs shape {list(self.shape)}, not {list(Q.shape)}")
        tall = Q.mT if Q.shape[-2] < Q.shape[-1] else Q
        more = tall.new_empty((*tall.shape[:-1], tall.shape[-2] - tall.shape[-1])).normal_()
        self.base = _orthonormal(cat([tall, more], -1))
        return -_identity(Q, *Q.shape[-2:]).expand(Q.shape).contiguous()


def orthogonal(
    module: Module,
    name: str = "weight",
    orthogonal_map: str | None = None,
    *,
    use_trivialization: bool = True,
) -> Module:
    """Keeps the rows or the columns of a matrix orthonormal. Call it while that is on the CPU."""
    weight = _tensor_named("orthogonal", module, name)
    require_rank(f"orthogonal: {name}", weight, 2)
    if not use_trivialization:
        raise NotImplementedError("orthogonal: use_trivialization=False is not implemented")
    if orthogonal_map is None:
        is_square = weight.shape[-2] == weight.shape[-1]
        orthogonal_map = "matrix_exp" if is_square or weight.is_complex() else "householder"
    elif orthogonal_map == "householder" and weight.is_complex():
        raise ValueError(f"orthogonal: the householder map needs a real {name}, not {weight.dtype}")
    require_choice(
        "orthogonal: orthogonal_map", orthogonal_map, "matrix_exp", "cayley", "householder"
    )
    return register_parametrization(module, name, _Orthogonal(weight, orthogonal_map), unsafe=True)


_publish(__name__, "_Orthogonal", "_SpectralNorm", "_WeightNorm")
