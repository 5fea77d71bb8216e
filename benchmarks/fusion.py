"""Chains of ops, as a user would write them for each compiler."""

from collections.abc import Callable, Iterator
from math import inf, prod
from typing import Any

import numpy as np

from benchmarks.cases import Case, floats


def _with_nans(shape: tuple[int, int]) -> Callable[..., list[Any]]:
    def make(rng: np.random.Generator) -> list[Any]:
        x = rng.standard_normal(shape, np.float32)
        return [np.where(rng.random(shape) < 0.1, np.float32("nan"), x)]

    return make


def _with_mask(shape: tuple[int, int]) -> Callable[..., list[Any]]:
    return lambda rng: [rng.standard_normal(shape, np.float32), rng.random(shape) < 0.3]


def _clean(lib: Any, x: Any) -> Any:
    return x.masked_fill(x.isnan() | x.isinf(), inf).amin(1)


def _jax_clean(jax: Any, x: Any) -> Any:
    return jax.numpy.where(jax.numpy.isnan(x) | jax.numpy.isinf(x), inf, x).min(1)


def _softmax(lib: Any, x: Any, mask: Any) -> Any:
    return (x * 0.125).masked_fill(mask, -inf).softmax(1)


def _jax_softmax(jax: Any, x: Any, mask: Any) -> Any:
    return jax.nn.softmax(jax.numpy.where(mask, -inf, x * 0.125), 1)


def _norm(x: Any, weight: Any, bias: Any) -> Any:
    centred = x - x.mean(axis=1, keepdims=True)
    variance = (centred * centred).mean(axis=1, keepdims=True)
    return centred * (variance + 1e-5) ** -0.5 * weight + bias


def _norm_and_back(lib: Any, x: Any, weight: Any, bias: Any, grad: Any) -> Any:
    if lib.__name__ == "torch":
        # This way PyTorch, too, compiles both passes as one graph.
        y, back = lib.func.vjp(_norm, x, weight, bias)
        return y, *back(grad)
    leaves = [t.detach().requires_grad_() for t in (x, weight, bias)]
    y = _norm(*leaves)
    return y.detach(), *lib.autograd.grad(y, leaves, grad)


def _jax_norm_and_back(jax: Any, x: Any, weight: Any, bias: Any, grad: Any) -> Any:
    y, back = jax.vjp(_norm, x, weight, bias)
    return y, *back(grad)


def _gelu(lib: Any, x: Any, gate: Any, bias: Any) -> Any:
    x = x + bias
    return 0.5 * x * (1 + lib.tanh(0.7978845608 * (x + 0.044715 * x * x * x))) * gate


def _gate(lib: Any, x: Any, bias: Any) -> Any:
    return lib.sigmoid(x + bias) * lib.tanh(x)


def _jax_gate(jax: Any, x: Any, bias: Any) -> Any:
    return jax.nn.sigmoid(x + bias) * jax.numpy.tanh(x)


def _stencil(lib: Any, u: Any) -> Any:
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


def _adam_state(shape: tuple[int, int]) -> Callable[..., list[Any]]:
    return lambda rng: [
        *floats(shape, shape)(rng),
        rng.random(shape, np.float32),
        *floats(shape)(rng),
    ]


def _adam(lib: Any, weight: Any, mean: Any, square: Any, grad: Any) -> Any:
    mean.mul_(0.9).add_(grad, alpha=0.1)
    square.mul_(0.999).add_(grad * grad, alpha=0.001)
    weight.sub_(1e-3 * (mean / 0.65) / ((square / 0.01).sqrt() + 1e-8))
    return weight, mean, square


def _jax_adam(jax: Any, weight: Any, mean: Any, square: Any, grad: Any) -> Any:
    mean, square = 0.9 * mean + 0.1 * grad, 0.999 * square + 0.001 * (grad * grad)
    return weight - 1e-3 * (mean / 0.65) / (jax.numpy.sqrt(square / 0.01) + 1e-8), mean, square


def _min_plus(lib: Any, a: Any, b: Any) -> Any:
    return lib.amin(a[:, :, None] + b[None], 1)


def _nearest(lib: Any, a: Any, b: Any) -> Any:
    return lib.amin(((a[:, None] - b[None]) ** 2).sum(2), 1)


def _in_numpy(run: Callable[..., Any]) -> Callable[..., Any]:
    return lambda jax, *inputs: run(jax.numpy, *inputs)


def _streaming(rows: int, columns: int) -> Iterator[Case]:
    shape, n = (rows, columns), rows * columns
    row = (columns,)
    cases = [
        Case(
            "NaN-clean, amin",
            _with_nans(shape),
            _clean,
            bytes=4 * n,
            traffic="read",
            jax=_jax_clean,
        ),
        Case("masked softmax", _with_mask(shape), _softmax, bytes=9 * n, jax=_jax_softmax),
        Case(
            "layer norm and backward",
            floats(shape, row, row, shape),
            _norm_and_back,
            bytes=16 * n,
            jax=_jax_norm_and_back,
        ),
        Case("gated GELU", floats(shape, shape, row), _gelu, bytes=12 * n, jax=_in_numpy(_gelu)),
        Case("sigmoid times tanh", floats(shape, row), _gate, bytes=8 * n, jax=_jax_gate),
        Case("stencil", floats(shape), _stencil, bytes=8 * n, jax=_stencil),
        Case(
            "Adam",
            _adam_state(shape),
            _adam,
            bytes=28 * n,
            traffic="update",
            jax=_jax_adam,
            updated=3,
        ),
    ]
    return (case._replace(name=f"{case.name} {rows}x{columns}") for case in cases)


def _broadcast(name: str, run: Any, per_point: int, *shapes: tuple[int, int]) -> Case:
    label = f"{name} {', '.join('x'.join(map(str, shape)) for shape in shapes)}"
    points = shapes[0][0] * prod(shapes[1])
    return Case(label, floats(*shapes), run, flops=per_point * points, jax=_in_numpy(run))


def fusion() -> Iterator[Case]:
    for shape in ((512, 512), (1777, 1501), (6100, 4096)):
        yield from _streaming(*shape)
    for n in (400, 1001):
        yield _broadcast("min-plus", _min_plus, 2, (n, n), (n, n))
    yield _broadcast("min-plus", _min_plus, 2, (4000, 64), (64, 4000))
    for shapes in (((80_000, 3), (3000, 3)), ((8000, 32), (2001, 32)), ((20_000, 128), (500, 128))):
        yield _broadcast("nearest neighbour", _nearest, 3, *shapes)


def tiny() -> Iterator[Case]:
    yield from _streaming(8, 8)
    yield _broadcast("min-plus", _min_plus, 2, (8, 8), (8, 8))
    yield _broadcast("nearest neighbour", _nearest, 3, (8, 8), (8, 8))
    yield Case("x * 2 + 1 8x8", floats((8, 8)), lambda lib, x: x * 2 + 1)
