"""Weight initialization, as in `torch.nn.init`. Autograd records none of these functions."""

from __future__ import annotations

import math
from functools import wraps
from typing import Any, cast

from flowjit.core.composite import checked, require_choice, require_rank
from flowjit.core.decorators import F
from flowjit.core.errors import InvalidError
from flowjit.core.generator import Generator
from flowjit.core.grad_mode import no_grad
from flowjit.core.tensor import Operand, Tensor
from flowjit.ir.dtypes import F64
from flowjit.nn.parameter import is_lazy
from flowjit.ops.linalg.lapack import qr
from flowjit.ops.pointwise.special import ndtri

__all__ = [
    "calculate_gain", "constant_", "dirac_", "eye_", "kaiming_normal_", "kaiming_uniform_",
    "normal_", "ones_", "orthogonal_", "sparse_", "trunc_normal_", "uniform_", "xavier_normal_",
    "xavier_uniform_", "zeros_",
]  # fmt: skip

Source = Generator | None
_LINEAR = ["linear", "sigmoid", *(f"conv{x}{n}d" for x in ("", "_transpose") for n in (1, 2, 3))]
_GAINS = dict.fromkeys(_LINEAR, 1.0) | {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}


def _initializer(function: F) -> F:
    @wraps(function)
    def initialize(tensor: Any, *args: Any, **kwargs: Any) -> Any:
        if is_lazy(tensor):
            raise InvalidError(
                f"{function.__name__}: a lazy module needs its first call before this"
            )
        return call(tensor, *args, **kwargs)

    call = no_grad()(checked(function))
    return cast(F, initialize)


@checked
def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor on the weights' standard deviation that makes up for this activation."""
    require_choice("nonlinearity", nonlinearity, *_GAINS, "leaky_relu")
    return _GAINS.get(nonlinearity) or math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    """Many layers that users write call this by PyTorch's name."""
    require_rank("tensor", tensor, 2)
    field = math.prod(tensor.shape[2:])
    return tensor.shape[1] * field, tensor.shape[0] * field


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    require_choice("mode", mode.lower(), "fan_in", "fan_out")
    return _calculate_fan_in_and_fan_out(tensor)[mode.lower() == "fan_out"]


def _fans(tensor: Tensor) -> list[int]:
    return [fan or 1 for fan in _calculate_fan_in_and_fan_out(tensor)]


@_initializer
def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Source = None) -> Tensor:
    return tensor.uniform_(a, b, generator=generator)


@_initializer
def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Source = None
) -> Tensor:
    return tensor.normal_(mean, std, generator=generator)


@_initializer
def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Source = None,
) -> Tensor:
    """Fills `tensor` from a normal distribution that is truncated to the range `a` to `b`."""
    if not (std > 0 and a <= b):
        raise InvalidError(f"std must be positive and a at most b, not {std}, {a} and {b}")
    # Small probabilities are exact and those near 1 are not, so an upper tail is mirrored.
    scale = -std if a > mean else std
    low, high = sorted(math.erfc((mean - x) / scale / math.sqrt(2)) / 2 for x in (a, b))
    shares = tensor.new_empty(tensor.shape, dtype=F64).uniform_(low, high, generator=generator)
    return tensor.copy_((ndtri(shares) * scale + mean).clamp(a, b))


@_initializer
def constant_(tensor: Tensor, val: Operand) -> Tensor:
    return tensor.fill_(val)


@_initializer
def ones_(tensor: Tensor) -> Tensor:
    return tensor.fill_(1)


@_initializer
def zeros_(tensor: Tensor) -> Tensor:
    return tensor.zero_()


@_initializer
def eye_(tensor: Tensor) -> Tensor:
    require_rank("tensor", tensor, 2, 2)
    tensor.zero_().diagonal().fill_(1)
    return tensor


@_initializer
def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Source = None) -> Tensor:
    bound = gain * math.sqrt(6 / sum(_fans(tensor)))
    return uniform_(tensor, -bound, bound, generator)


@_initializer
def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Source = None) -> Tensor:
    return normal_(tensor, 0.0, gain * math.sqrt(2 / sum(_fans(tensor))), generator)


def _kaiming_deviation(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, a) / math.sqrt(_calculate_correct_fan(tensor, mode) or 1)


@_initializer
def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Source = None,
) -> Tensor:
    bound = math.sqrt(3) * _kaiming_deviation(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


@_initializer
def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Source = None,
) -> Tensor:
    return normal_(tensor, 0.0, _kaiming_deviation(tensor, a, mode, nonlinearity), generator)


@_initializer
def orthogonal_(tensor: Tensor, gain: float = 1, generator: Source = None) -> Tensor:
    """Orthonormal rows or columns, with the dimensions after the first flattened. CPU only."""
    require_rank("tensor", tensor, 2)
    rows, columns = tensor.flatten(1).shape
    tall = tensor.new_empty(max(rows, columns), min(rows, columns), dtype=F64)
    Q, R = qr(tall.normal_(generator=generator))
    Q = Q * R.diagonal().sign() * gain  # Without these signs, Q would not be uniform.
    return tensor.copy_((Q.T if rows < columns else Q).reshape(tensor.shape))


@_initializer
def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fills a convolution's weight so that each group passes its input channels through."""
    require_rank("tensor", tensor, 3, 5)
    if groups < 1 or len(tensor) % groups:
        raise InvalidError(f"groups={groups} must divide the {len(tensor)} output channels")
    centres = tensor.zero_()[(..., *(n // 2 for n in tensor.shape[2:]))]
    centres.unflatten(0, (groups, -1)).diagonal(0, 1, 2).fill_(1)
    return tensor


@_initializer
def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Source = None) -> Tensor:
    """Fills a matrix from a normal distribution, and zeroes that share of each column."""
    require_rank("tensor", tensor, 2, 2)
    order = tensor.new_empty(tensor.shape, dtype=F64).uniform_(generator=generator).argsort(0)
    dropped = order < math.ceil(sparsity * len(tensor))
    return tensor.normal_(0, std, generator=generator).masked_fill_(dropped, 0)


# The old names, which PyTorch still has.
constant, dirac, eye, normal, orthogonal = constant_, dirac_, eye_, normal_, orthogonal_
kaiming_normal, kaiming_uniform, sparse = kaiming_normal_, kaiming_uniform_, sparse_
uniform, xavier_normal, xavier_uniform = uniform_, xavier_normal_, xavier_uniform_
