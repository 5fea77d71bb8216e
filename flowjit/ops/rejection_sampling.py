"""Samples from the Poisson, binomial, gamma, Dirichlet and von Mises distributions."""

from __future__ import annotations

from typing import Any

from flowjit.core import promotion
from flowjit.core.composite import composite, require_float, require_rank, require_same_dtype
from flowjit.core.errors import InvalidError
from flowjit.core.generator import Generator, draw
from flowjit.core.op import Op
from flowjit.core.registry import Samples
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import NO_GRADIENT, NOT_IMPLEMENTED, Vjp
from flowjit.ir import affine, build
from flowjit.ir.dtypes import F64, FLOATS
from flowjit.ir.formulas import philox
from flowjit.ir.graph import Value
from flowjit.ir.scalar import Expr
from flowjit.ops.dtypes import finfo
from flowjit.ops.random import Source, rand
from flowjit.ops.value_checks import holds, require_within


def _key(position: Expr, seed: Expr, first: Expr) -> Expr:
    low, high, _, _ = philox.words(seed, first + position)
    return low | (high << 32)


def _sampler(name: str, routine: str, *options: bool, vjp: Vjp = NO_GRADIENT) -> Op:
    """The op takes a float64 tensor, the two results of `draw`, and any other tensor."""

    def define(parameter: Value, seed: Value, first: Value, *others: Value) -> Value:
        from flowjit.ops.routines import samplers

        positions = build.iota(parameter.shape, affine.row_major(parameter.shape))
        keys = build.map_(_key, positions, seed, first)
        return samplers.elementwise(getattr(samplers, routine)(*options), keys, parameter, *others)

    return Op(name, define, vjp=vjp)


def _define_slope(alpha: Value, log_sample: Value) -> Value:
    from flowjit.ops.routines import samplers

    return samplers.elementwise(samplers.log_gamma_slope(), alpha, log_sample)


_slope = Op("_standard_gamma_grad", _define_slope, vjp=NOT_IMPLEMENTED)
_IMPLICIT = Vjp(
    "alpha seed first", alpha=lambda grad, alpha, result: grad * _slope.run((), alpha, result)
)
_log_gamma = _sampler("_standard_gamma", "log_gamma", vjp=_IMPLICIT)
_poisson = _sampler("poisson", "count", False)
_binomial = _sampler("binomial", "count", True)
_von_mises = _sampler("_sample_von_mises", "von_mises_cosine")


def _sample(op: Op, generator: Source, parameter: Tensor, *others: Tensor) -> Tensor:
    # An export takes a draw to belong to the op that runs next, so the casts come before it.
    first, *rest = (x.to(F64) for x in (parameter, *others))
    return op.run((), first, *draw(generator, first._layout.numel), *rest)


def _positive(t: Samples) -> Tensor:
    """Its dimensions cannot be merged, so the op copies it."""
    return ((t.positions(3, 5, 7, below=105) + 1) / 4).to(t.dtype).transpose(0, 1)


def _examples(f: Any, t: Samples) -> list[Tensor]:
    return [f(_positive(t), generator=Generator())]


@composite("function", FLOATS, _examples)
def poisson(input: Tensor, generator: Source = None) -> Tensor:
    """Poisson samples, with each element of `input` as a rate. They have no gradient."""
    require_within("input", input)
    return _sample(_poisson, generator, input.detach()).to(input.dtype)


@composite(
    "function",
    FLOATS,
    lambda f, t: [f(_positive(t).ceil(), _positive(t) / 32, generator=Generator())],
)
def binomial(count: Tensor, prob: Tensor, generator: Source = None) -> Tensor:
    """The number of successes in `count` trials, each with the probability `prob`."""
    require_within("count", count)
    if not holds(is_whole := count == count.floor(), message := "count must be whole numbers"):
        raise InvalidError(f"{message}, but holds {count.masked_fill(is_whole, 0).amax().item()}")
    require_within("prob", prob, 1)
    require_same_dtype(count=count, prob=prob)
    shape = promotion.common_shape("binomial", count.shape, prob.shape)
    given = (x.detach().expand(shape) for x in (count, prob))
    return _sample(_binomial, generator, *given).to(count.dtype)


@composite("function", FLOATS, _examples)
def _standard_gamma(input: Tensor, generator: Source = None) -> Tensor:
    """Gamma samples with the shapes `input` and a rate of 1. They have implicit gradients."""
    require_float("input", input)
    samples = _sample(_log_gamma, generator, input).exp()
    return samples.clamp(min=finfo(input.dtype).tiny).to(input.dtype)


@composite("function", FLOATS, lambda f, t: [f(_positive(t), _positive(t))])
def _standard_gamma_grad(input: Tensor, output: Tensor) -> Tensor:
    """The derivative of the gamma sample `output` by its shape `input`, at a fixed quantile."""
    require_float("input", input)
    shape = promotion.common_shape("_standard_gamma_grad", input.shape, output.shape)
    alpha, sample = (x.to(F64).expand(shape) for x in (input, output))
    slope = _slope.run((), alpha, sample.log()) * sample
    return slope.masked_fill(sample == 0, 0).to(input.dtype)


@composite("function")
def _sample_dirichlet(input: Tensor, generator: Source = None) -> Tensor:
    """Dirichlet samples for the concentrations along the last dimension, with gradients."""
    require_float("input", input)
    require_rank("input", input, 1)
    limits = finfo(input.dtype)
    shares = _sample(_log_gamma, generator, input).softmax(-1)
    return shares.clamp(limits.tiny, 1 - limits.eps / 2).to(input.dtype)


@composite("", FLOATS, _examples)
def von_mises(concentration: Tensor, generator: Source = None) -> Tensor:
    """Angles from the von Mises distribution about 0, as float64."""
    angles = _sample(_von_mises, generator, concentration.detach()).acos()
    signs = rand(angles.shape, dtype=F64, device=angles.device, generator=generator) - 0.5
    return angles.copysign(signs)
