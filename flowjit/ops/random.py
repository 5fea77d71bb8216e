"""Random sampling, by Philox. Strides, threads and fusion do not change the numbers drawn."""

from __future__ import annotations

from collections.abc import Callable
from math import inf, log1p, pi
from typing import Any, Unpack

from flowjit.core import arguments, promotion
from flowjit.core.arguments import Options
from flowjit.core.composite import composite, require_float, require_rank
from flowjit.core.errors import InvalidError
from flowjit.core.generator import Generator, different_levels, draw, signed
from flowjit.core.levels import running
from flowjit.core.op import OVERWRITES, Op, writing
from flowjit.core.tensor import Operand, Tensor, new_tensor
from flowjit.ir import affine, build
from flowjit.ir.dtypes import ALL, F16, F32, F64, FLOATS, I64, DType, compute_type, value_range
from flowjit.ir.formulas import philox
from flowjit.ir.formulas.basic import log
from flowjit.ir.formulas.philox import Words
from flowjit.ir.graph import Graph, Value
from flowjit.ir.scalar import Expr, cast, select
from flowjit.ops.creation import allocate, allocate_like, allocate_sized, finish
from flowjit.ops.dtypes import finfo
from flowjit.ops.shape.complex_views import view_as_real
from flowjit.ops.sort import searchsorted
from flowjit.ops.value_checks import holds, require_within
from flowjit.runtime.array import batched, layout, stacked

Source = Generator | None


def _distribution(
    name: str, element: Callable[[Words, DType, Expr, Expr], Expr]
) -> Callable[..., Tensor]:
    """Makes an in-place sampler. `element` takes random bits, the dtype and two parameters."""

    def define(target: Value, seed: Value, first: Value, *parameters: Value) -> Graph:
        dtype, shape = target.dtype, target.shape
        kind = I64 if name == "randint" else compute_type(dtype)

        def sample(i: Expr, key: Expr, start: Expr, a: Expr, b: Expr) -> Expr:
            return cast(element(philox.words(key, start + i), dtype, a, b), dtype)

        positions = build.iota(shape, affine.row_major(shape))
        a, b = (promotion.convert(x, kind) for x in parameters)
        samples = build.map_(sample, positions, seed, first, a, b)
        return writing(target, build.update(target, samples))

    op = Op(name, define, vjp=OVERWRITES)

    def fill(target: Tensor, generator: Source, a: float = 0.0, b: float = 1.0) -> Tensor:
        if target.is_complex() and name in ("rand", "randn"):
            # The two parts of a normal sample share its variance.
            fill(view_as_real(target), generator, a, b * 0.5**0.5 if name == "randn" else b)
            return target
        if name != "randint":
            require_float("the tensor", target)
        return op.run((), target, *draw(generator, target._layout.numel), a, b)

    return fill


def to_fill(new: Tensor) -> Tensor:
    """An uninitialised tensor, or one like it with room for each example's own numbers."""
    if not running.levels:
        return new
    own = new._layout
    sizes = {level: size for level, (size, _) in own.batch.items()} | different_levels()
    levels = tuple(sorted(sizes))
    shape, strides = stacked(tuple(map(sizes.__getitem__, levels)), own.shape, own.strides)
    return new_tensor(batched(layout(own.dtype, shape, strides, own.device), levels), "vmap")


def _uniform_element(bits: Words, dtype: DType, low: Expr, high: Expr) -> Expr:
    value = cast(cast(low + philox.uniform(*bits[:2], dtype) * (high - low), dtype), low.dtype)
    return select(value < high, value, low)  # Rounding can reach `high`, which is excluded.


_uniform = _distribution("rand", _uniform_element)
_normal = _distribution(
    "randn", lambda bits, dtype, mean, std: mean + std * philox.normal(bits, dtype)
)
_randint = _distribution("randint", lambda bits, dtype, low, span: low + philox.bounded(bits, span))
_exponential = _distribution(
    "exponential_",
    lambda bits, dtype, least, mean: least - mean * log(philox.uniform_nonzero(*bits[:2], dtype)),
)


def _examples(*given: Any) -> Any:
    return lambda f, t: [f(*given, dtype=t.dtype, device=t.device, generator=Generator())]


@composite("function", FLOATS, _examples(3, 37))
def rand(
    *sizes: Any, size: Any = None, generator: Source = None, **options: Unpack[Options]
) -> Tensor:
    """Random numbers from the uniform distribution on [0, 1)."""
    result = allocate_sized("rand", sizes, size, options)
    return finish("rand", _uniform(to_fill(result), generator), options)


@composite("function", FLOATS, _examples(3, 37))
def randn(
    *sizes: Any, size: Any = None, generator: Source = None, **options: Unpack[Options]
) -> Tensor:
    """Random numbers from the standard normal distribution."""
    result = allocate_sized("randn", sizes, size, options)
    return finish("randn", _normal(to_fill(result), generator), options)


@composite("function")
def rand_like(input: Tensor, *, generator: Source = None, **options: Unpack[Options]) -> Tensor:
    """`rand`, with the shape, dtype, device and memory format of `input`."""
    result = allocate_like("rand_like", input, options)
    return finish("rand_like", _uniform(to_fill(result), generator), options)


@composite("function")
def randn_like(input: Tensor, *, generator: Source = None, **options: Unpack[Options]) -> Tensor:
    """`randn`, with the shape, dtype, device and memory format of `input`."""
    result = allocate_like("randn_like", input, options)
    return finish("randn_like", _normal(to_fill(result), generator), options)


def _integer_range(dtype: DType) -> tuple[int, int]:
    """The bounds of the range in which `dtype` represents every integer exactly."""
    low, high = (-2 / (eps := finfo(dtype).eps), 2 / eps) if dtype in FLOATS else value_range(dtype)
    return int(low), int(high)


def _bad_range(dtype: DType, low: float, high: float) -> InvalidError:
    return InvalidError(f"there are no {dtype.name} numbers for the range from {low} up to {high}")


def _integers(target: Tensor, generator: Source, low: int, high: int) -> Tensor:
    least, greatest = _integer_range(target.dtype)
    if not least <= low < high <= greatest + 1 or high - low == 2**64:
        raise _bad_range(target.dtype, low, high)
    return _randint(target, generator, low, signed(high - low))


def _parse_range(given: tuple[Any, ...], low: Any, *named: Any) -> list[Any]:
    """Puts `randint`'s arguments in order. The first of them, `low`, is optional."""
    if low is not None and (given or named[0] is None):
        raise TypeError("with low as a keyword, high must be one too")
    found = [*given, *(x for x in (low, *named) if x is not None)]
    if len(found) not in (len(named), len(named) + 1):
        raise TypeError(f"needs {len(named)} or {len(named) + 1} arguments, not {len(found)}")
    found = [0, *found][-len(named) - 1 :]
    return [*arguments.integers("randint", "low and high", found[:2]), *found[2:]]


@composite("function", ALL, _examples(2, (3, 37)))
def randint(
    *given: Any,
    low: Any = None,
    high: Any = None,
    size: Any = None,
    generator: Source = None,
    **options: Unpack[Options],
) -> Tensor:
    """`randint(high, size)` or `randint(low, high, size)`: uniform integers in [low, high)."""
    low, high, size = _parse_range(given, low, high, size)
    if not isinstance(size, tuple | list):
        raise arguments.wrong_type("randint", "size", "a tuple of ints", size)
    result = allocate("randint", arguments.shape("randint", [size]), I64, options)
    return finish("randint", _integers(to_fill(result), generator, low, high), options)


@composite("function")
def randint_like(
    input: Tensor,
    *given: Any,
    low: Any = None,
    high: Any = None,
    generator: Source = None,
    **options: Unpack[Options],
) -> Tensor:
    """`randint`, with the shape, dtype, device and memory format of `input`."""
    result = allocate_like("randint_like", input, options)
    low, high = _parse_range(given, low, high)
    return finish("randint_like", _integers(to_fill(result), generator, low, high), options)


@composite("function")
def randperm(n: int, *, generator: Source = None, **options: Unpack[Options]) -> Tensor:
    """A random permutation of the integers from 0 to `n - 1`."""
    model = allocate("randperm", (), I64, options)
    if not 0 <= n <= _integer_range(model.dtype)[1] + 1:
        raise InvalidError(f"n must be at least 0 and fit in {model.dtype.name}, but is {n}")
    keys = _randint(to_fill(model.new_empty(n, dtype=I64)), generator, 0, -1)
    return finish("randperm", keys.argsort().to(model.dtype), options)


@composite("method")
def uniform_(
    self: Tensor, a: float = 0, b: float = 1, *, generator: Source = None, **named: float
) -> Tensor:
    """Fills with samples that are uniform on [a, b). The keywords `from` and `to` also work."""
    a, b = named.pop("from", a), named.pop("to", b)
    if named:
        raise TypeError(f"the keyword {min(named)!r} is not supported")
    require_float("the tensor", self.real)
    if not (a <= b and max(b - a, abs(a), abs(b)) <= arguments.LARGEST_FINITE[self.dtype.real]):
        raise _bad_range(self.dtype, a, b)
    return _uniform(self, generator, a * 1.0, b * 1.0)


def _require_positive(name: str, value: float, or_zero: bool = False) -> None:
    if not (value > 0 or (or_zero and value == 0)):
        raise InvalidError(f"{name} must be {'0 or ' * or_zero}positive, not {value}")


@composite("method")
def normal_(self: Tensor, mean: float = 0, std: float = 1, *, generator: Source = None) -> Tensor:
    """Fills with samples from a normal distribution."""
    _require_positive("std", std, or_zero=True)
    return _normal(self, generator, mean * 1.0, std * 1.0)


@composite("method")
def log_normal_(
    self: Tensor, mean: float = 1, std: float = 2, *, generator: Source = None
) -> Tensor:
    """Fills with log-normal samples. `mean` and `std` are those of their logarithms."""
    _require_positive("std", std)
    return normal_(self, mean, std, generator=generator).exp_()


@composite("method", FLOATS, lambda f, t: [f(t(3, 37), generator=Generator())])
def exponential_(self: Tensor, lambd: float = 1, *, generator: Source = None) -> Tensor:
    """Fills with samples from the exponential distribution with rate `lambd`."""
    _require_positive("lambd", lambd)
    # A little above zero, since users divide by these and take their logarithms.
    least = 0.0 if lambd == inf else 2.0 ** (-24 if self.dtype is F16 else -100) / max(lambd, 1)
    return _exponential(self, generator, least, 1 / lambd)


def _scratch(like: Tensor) -> Tensor:
    return to_fill(like.new_empty(like.shape, dtype=F64 if like.dtype is F64 else F32))


@composite("method")
def cauchy_(
    self: Tensor, median: float = 0, sigma: float = 1, *, generator: Source = None
) -> Tensor:
    """Fills with samples from a Cauchy distribution."""
    _require_positive("sigma", sigma)
    require_float("the tensor", self)
    return self.copy_(_uniform(_scratch(self), generator, -pi / 2, pi / 2).tan() * sigma + median)


@composite("method")
def geometric_(self: Tensor, p: float, *, generator: Source = None) -> Tensor:
    """Fills with geometric samples: the number of trials up to a success of probability `p`."""
    if not 0 < p < 1:
        raise InvalidError(f"p must be between 0 and 1, not {p}")
    return self.copy_(_exponential(_scratch(self), generator, 1.0, -1 / log1p(-p)).floor())


@composite("method")
def random_(self: Tensor, *ends: int | None, generator: Source = None, **named: Any) -> Tensor:
    """`random_(to)` or `random_(from, to)`: uniform integers. `to` defaults to the dtype limit."""
    if "from" in named and (ends or "to" not in named):
        raise TypeError("with from as a keyword, to must be one too")
    given = [*ends, *(named.pop(name) for name in ("from", "to") if name in named)]
    if named:
        raise TypeError(f"the keyword {min(named)!r} is not supported")
    given = [x if x is None else arguments.integer("random_", "from and to", x) for x in given]
    if len(given) > 2:
        raise TypeError(f"takes at most 2 bounds, not {given}")
    low, high = [0, None, *given][-2:] if len(given) != 1 else (0, given[0])
    high = _integer_range(self.dtype)[1] + 1 if high is None else high
    return _integers(self, generator, low or 0, high)


def _bernoulli_mask(like: Tensor, p: Operand, generator: Source) -> Tensor:
    if isinstance(p, Tensor):
        p = p.detach().expand(like.shape)
        require_within("p", p, 1)
    else:
        arguments.require_range("p", p, 0, 1)
    return _uniform(_scratch(p if isinstance(p, Tensor) else like), generator) < p


@composite("function method out")
def bernoulli(input: Tensor, p: float | None = None, *, generator: Source = None) -> Tensor:
    """Bernoulli samples: 1 with probability `input`, or `p` if that is given, and otherwise 0."""
    return _bernoulli_mask(input, input if p is None else p, generator).to(input.dtype)


@composite("method")
def bernoulli_(self: Tensor, p: Operand = 0.5, *, generator: Source = None) -> Tensor:
    """Fills with 1 with probability `p`, and otherwise 0."""
    return self.copy_(_bernoulli_mask(self, p, generator))


@composite("function")
def normal(
    mean: Operand = 0.0,
    std: Operand = 1.0,
    size: Any = None,
    *,
    generator: Source = None,
    **options: Unpack[Options],
) -> Tensor:
    """Normal samples for each `mean` and `std`, or of shape `size`. They have no gradient."""
    mean, std = (x.detach() if isinstance(x, Tensor) else x * 1.0 for x in (mean, std))
    tensors = [x for x in (mean, std) if isinstance(x, Tensor)]
    if not tensors:
        result = to_fill(allocate_sized("normal", (), size, options))
        normal_(result, mean, std, generator=generator)  # type: ignore[arg-type]
        return finish("normal", result, options)
    if size is not None or options.keys() - {"out"}:
        raise TypeError("a tensor as mean or std decides the size, dtype and device")
    if not isinstance(std, Tensor):
        _require_positive("std", std, or_zero=True)
    elif not holds(std >= 0, "std must be 0 or positive"):
        _require_positive("std", float(std.amin()), or_zero=True)
    noise = tensors[0].new_empty(promotion.common_shape("normal", *(x.shape for x in tensors)))
    samples = _normal(to_fill(noise), generator) * std + mean
    return finish("normal", samples.to(noise.dtype), options)


@composite("function method out")
def multinomial(
    input: Tensor, num_samples: int, replacement: bool = False, *, generator: Source = None
) -> Tensor:
    """Samples indices from each row of weights. Without replacement, zero weights come last."""
    require_float("input", input)
    require_rank("input", input, 1, 2)
    categories = input.shape[-1]
    if not categories or not 0 < num_samples <= (inf if replacement else categories):
        raise InvalidError(f"{num_samples} samples cannot be drawn from {categories} categories")
    weights = input.detach().double()
    totals = weights.sum(-1, keepdim=True)
    message = "each row of input must be finite, not negative and not all zero"
    if not holds((totals > 0) & (totals < inf) & (weights.amin(-1, True) >= 0), message):
        raise InvalidError(message)
    if not replacement and num_samples > 1:
        waits = exponential_(_scratch(weights), generator=generator)
        return (weights / totals / waits).topk(num_samples).indices
    # A chunked cumsum can change by a rounding error at a zero weight, which must not be drawn.
    ends = weights.cumsum(-1).where(weights > 0, 0).cummax(-1).values
    picks = _uniform(to_fill(weights.new_empty(*weights.shape[:-1], num_samples)), generator)
    return searchsorted(ends / ends[..., -1:], picks, right=True)
