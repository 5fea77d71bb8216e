"""Calls ops at many shapes, strides and scalars. `python -m tests.sweep OP,... DTYPE,...`"""

import sys
from functools import partial
from inspect import signature

import numpy as np

import flowjit as flow
from flowjit.core.registry import OPS
from flowjit.ir.scalar import IRError
from flowjit.ops.nn.recurrent import Steps, Weights
from flowjit.ops.nn.recurrent_cells import CELLS
from flowjit.runtime.cache.lookup import NotCompiledError
from tests import support
from tests.indices import as_tensors, random_index


class Draw:
    """Random arguments for one round of calls. Most have `dtype`, and a few have `other`."""

    def __init__(self, rng, dtype, other, plain):
        self.rng, self.dtype, self.other, self.plain = rng, dtype, other, plain
        self.shape = (5, 37) if plain else support.shape(rng)
        self.x = self.tensor(self.shape)
        numbers = [True, 2, 3, -1, 5, *([0.5, -2.0, 1.25] if dtype in support.FLOATS else [])]
        # Beside a bool, an int would bring in a dtype that was not asked for: int64.
        self.number = True if dtype == "bool" else self.pick(numbers)
        self.dim = int(rng.integers(max(len(self.shape), 1)))

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def size(self, *choices):
        return 9 if self.plain else self.pick(choices)

    def shared(self, array, dtype=None):
        array = np.asarray(array).astype(support.numpy_dtype(dtype or self.dtype))
        return flow.from_numpy(support.scattered(self.rng, array))

    def tensor(self, shape, dtype=None):
        """A tensor of ones, so that any op may divide by it."""
        return self.shared(np.ones(shape, bool), dtype)

    def broadcast(self, dtype=None):
        return self.tensor(support.broadcastable(self.rng, self.shape), dtype)

    def mask(self):
        return self.shared(
            self.rng.random(support.broadcastable(self.rng, self.shape)) < 0.5, "bool"
        )

    def partners(self):
        """Possible second operands for a pointwise op on `x`."""
        scalar = self.tensor((), self.other)
        return [self.number, scalar, self.broadcast(), self.broadcast(self.other)]

    def positions(self):
        """Indices along `dim`, with the shape of `x`."""
        extent = self.shape[self.dim] if self.shape else 1
        return self.shared(self.rng.integers(max(extent, 1), size=self.shape), "int64")

    def index(self):
        index = random_index(self.rng, self.shape, arrays=True)
        return as_tensors(self.rng, index, flow.from_numpy)

    def matrices(self):
        order = self.size(*range(12), 64, 65, 81, 129, 270)
        batch = 2 if self.plain else self.rng.integers(4)
        return self.shared(np.broadcast_to(np.eye(order), (batch, order, order)))


# Each function below takes an op's function and a `Draw`, and yields calls that are ready to make.


def _unary(f, d):
    yield partial(f, d.x)
    if "out" in signature(f).parameters:
        yield partial(f, d.x, out=d.tensor(d.shape, d.other))


def _binary(f, d, name):
    for y in d.partners():
        yield partial(f, d.x, y)
        yield partial(f, y, d.x)
        if hasattr(d.x, f"{name}_"):
            yield partial(getattr(d.x, f"{name}_"), y)


def _along_dims(f, d):
    dims, parameters = d.rng.permutation(len(d.shape)).tolist(), signature(f).parameters
    for dim in (None, *dims, dims[:2], dims[1:]):
        keep = {"keepdim": d.pick([False, True])} if "keepdim" in parameters else {}
        yield partial(f, d.x, dim=dim, **keep)


def _getitem(f, d):
    yield partial(f, d.x, d.index())
    yield partial(f, d.x, d.tensor(d.shape, "bool"))


def _setitem(f, d):
    for index in (d.index(), d.tensor(d.shape, "bool")):
        yield partial(f, d.x, index, d.pick(d.partners()[:2]))
        yield partial(f, d.x, index, d.tensor(d.x[index].shape))


def _index_put(f, d):
    rows = d.positions() if d.dim == 0 and len(d.shape) == 1 else d.shared([0, 0, -1], "int64")
    for index in (rows, d.tensor(d.shape, "bool")):
        yield partial(f, d.x, (index,), d.tensor(()), accumulate=True)
    yield partial(f, d.x, (rows,), d.tensor(d.shape[1:]), accumulate=True)


def _matmul(f, d):
    m, k, n = (d.size(0, 1, 2, 4, 9, 30, 64, 70, 300) for _ in "mkn")
    yield partial(f, d.tensor((2, m, k)), d.tensor((k, n)))
    yield partial(f, d.tensor((m, k)), d.tensor((k, n)), out=d.tensor((m, n)))
    yield partial(f, d.tensor((20_000,)), d.tensor((20_000, min(m, 30))))


def _solver(f, d, **options):
    A = d.matrices()
    order = A.shape[-1]
    yield partial(f, A, d.tensor((*A.shape[:-1], d.pick([1, 2, order, order + 3]))), **options)


def _conv2d(f, d):
    groups, side = d.pick([1, 1, 2, 8]), d.pick([1, 2, 3, 3, 5])
    inputs, outputs = d.size(1, 3, 64), d.size(1, 4, 64)
    x = d.tensor((d.size(0, 1, 3), groups * inputs, d.size(5, 14, 32), d.size(5, 14, 70)))
    weight, bias = d.tensor((groups * outputs, inputs, side, side)), d.tensor((groups * outputs,))
    stride, padding = d.pick([1, 1, 2]), d.pick([0, 1, 2])
    yield partial(f, x, weight, d.pick([None, bias]), stride, padding, groups=groups)
    x = x.contiguous(memory_format=flow.channels_last)
    yield partial(f, x, weight, d.pick([None, bias]), stride, padding, groups=groups)


def _max_pool2d(f, d):
    x, side = d.tensor([d.size(1, 3), d.size(1, 17), d.size(3, 8), d.size(3, 70)]), d.pick([2, 3])
    yield partial(f, x, side, d.pick([1, 2]), d.pick([0, 1]), return_indices=True)


def _layer_norm(f, d):
    row = d.shape[d.dim :]
    yield partial(f, d.x, row, d.tensor(row), d.tensor(row))


def _attention(f, d):
    queries, keys, width = d.size(0, 1, 7, 300), d.size(0, 1, 7, 70), d.size(1, 4, 40)
    operands = [d.tensor((2, n, width)) for n in (queries, keys, keys)]
    for mask in (None, d.tensor((queries, keys)), d.tensor((keys,), "bool")):
        yield partial(f, *operands, mask)
    yield partial(f, *operands, is_causal=True)
    yield partial(f, *operands, None, 0.5, d.pick([False, True]))


def _quantized_linear(f, d):
    rows, columns, groups, size = d.size(0, 1, 3, 70), d.size(1, 70), d.size(1, 3), d.pick([2, 64])
    x, scales = d.tensor((rows, groups * size)), d.tensor((columns, groups))
    for kind, factors in ("int8", [scales]), ("uint8", [scales, scales]):
        codes = d.tensor((columns, groups, size // len(factors)), kind)
        yield partial(f, x, groups * size, d.pick([None, d.tensor((columns,))]), codes, *factors)


def _rnn(f, d):
    batch, inputs, hidden = d.size(1, 3, 40), d.size(1, 5), d.size(1, 5, 32, 70)
    for kind, cell in CELLS.items():
        sizes, gates = (batch,) * d.pick([1, 5]) + (1,), cell.gates * hidden
        shapes = [(gates, inputs), (gates, hidden), (gates,), (gates,)][: d.pick([2, 4])]
        initial = [d.tensor((batch, hidden)) for _ in range(cell.states)]
        steps, x = Steps(kind, sizes, d.pick([False, True])), d.tensor((sum(sizes), inputs))
        yield partial(f, steps, x, initial, Weights(*map(d.tensor, shapes)))


def _losses(f, d, target):
    return [partial(f, d.x, target, reduction=x) for x in ("mean", "sum", "none")]


def _creation(*arguments):
    return lambda f, d: [partial(f, *(x(d) for x in arguments), dtype=d.x.dtype)]


_BY_NAME = {
    "where": lambda f, d: [partial(f, d.mask(), d.x, y) for y in d.partners()],
    "masked_fill": lambda f, d: [partial(f, d.x, d.mask(), y) for y in d.partners()[:2]],
    "masked_fill_": lambda f, d: [partial(f, d.x, d.mask(), y) for y in d.partners()[:2]],
    "clamp": lambda f, d: [partial(f, d.x, y, d.pick([None, y])) for y in d.partners()],
    "lerp": lambda f, d: [partial(f, d.x, d.broadcast(), y) for y in (0.25, d.broadcast())],
    "addcmul": lambda f, d: [partial(f, d.x, d.broadcast(), d.broadcast(), value=2)],
    "addcdiv": lambda f, d: [partial(f, d.x, d.broadcast(), d.broadcast(), value=2)],
    "hardtanh": lambda f, d: [partial(f, d.x, 0, 3)],
    "polygamma": lambda f, d: [partial(f, d.pick([0, 1, 2, 5]), d.x)],
    "special.chebyshev_polynomial_t": lambda f, d: [partial(f, d.x, d.pick([-1, 0, 1, 7]))],
    "arange": _creation(lambda d: d.size(0, 1, 100)),
    "linspace": _creation(lambda d: 0, lambda d: 9, lambda d: d.size(0, 1, 2, 70_000)),
    "rand": _creation(lambda d: d.shape),
    **dict.fromkeys(
        ["binomial", "_standard_gamma_grad"], lambda f, d: [partial(f, d.x, d.broadcast())]
    ),
    "randn": _creation(lambda d: d.shape),
    "randint": _creation(lambda d: 2, lambda d: d.shape),
    "getitem": _getitem,
    "setitem": _setitem,
    "index_put_": _index_put,
    "gather": lambda f, d: [partial(f, d.x, d.dim, d.positions())],
    "scatter": lambda f, d: [
        partial(f, d.x, d.dim, d.positions(), y, reduce=d.pick([None, "add"]))
        for y in (d.tensor(d.shape), 1)
    ],
    "scatter_reduce": lambda f, d: [
        partial(f, d.x, d.dim, d.positions(), d.tensor(d.shape), way)
        for way in ("sum", "prod", "amax", "amin", "mean")
    ],
    "searchsorted": lambda f, d: [partial(f, d.tensor((d.size(0, 1, 37, 5000),)), d.x)],
    "cdist": lambda f, d: [
        partial(f, *(d.tensor((d.size(0, 1, 70), width)) for _ in "ab"), d.pick([1, 2, 3]))
        for width in [d.size(1, 3, 130)]
    ],
    "matmul": _matmul,
    "linalg.solve": _solver,
    "linalg.solve_triangular": lambda f, d: _solver(f, d, upper=d.pick([False, True])),
    "conv2d": _conv2d,
    "max_pool2d": _max_pool2d,
    "layer_norm": _layer_norm,
    "scaled_dot_product_attention": _attention,
    "quantized_linear": _quantized_linear,
    "rnn": _rnn,
    "mse_loss": lambda f, d: _losses(f, d, d.tensor(d.shape)),
    "nll_loss": lambda f, d: _losses(f, d, d.shared(np.zeros(d.shape[:1] + d.shape[2:]), "int64")),
}


# These say "indexing" in their errors, which is what a user wrote.
_SPELLS = dict.fromkeys(["getitem", "setitem", "index_put_"], "indexing")


def calls(name, draw):
    function = OPS[name].function
    parameters = list(signature(function).parameters)
    if name in _BY_NAME:
        return _BY_NAME[name](function, draw)
    if "dim" in parameters:
        return _along_dims(function, draw)
    if name.startswith("linalg."):
        return [partial(function, draw.matrices())]
    if parameters[1:2] in (["other"], ["exponent"]):
        return _binary(function, draw, name)
    return _unary(function, draw)


def sweep(name, dtype, other, rounds):
    """Calls the op with operands of `dtype`, mixed with some of `other`.

    Some of the calls are invalid. Each of those must be refused with an error that names the op,
    and at least one call must be valid.
    """
    rng, valid, refusals = support.seeded(), 0, []
    for number in range(rounds):
        for call in calls(name, Draw(rng, dtype, other, plain=number == 0)):
            try:
                call()
            except (NotCompiledError, IRError):
                raise
            except (RuntimeError, TypeError, IndexError, ValueError) as error:
                if str(error).partition(": ")[0] not in (name, f"{name}_", _SPELLS.get(name)):
                    raise AssertionError(f"the error does not name {name}: {error}") from error
                refusals.append(error)
            else:
                valid += 1
    assert valid, f"no call of {name} on {dtype} was valid: {refusals[:3]}"


def main(names, dtypes):
    dtypes = dtypes.split(",")
    for name in names.split(","):
        for dtype in OPS[name].dtypes:
            for other in dtypes * (dtype.name in dtypes):
                sweep(name, dtype.name, other, rounds=20)
    print("numba:", "numba" in sys.modules)


if __name__ == "__main__":
    main(*sys.argv[1:])
