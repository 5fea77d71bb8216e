"""The cells of recurrent layers, and the kernels of one time step.

A cell's formulas take either scalars of the IR, which gives a fused kernel, or tensors, which gives
ops that autograd can differentiate any number of times.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from flowjit.core.op import Op, writing
from flowjit.core.precision import as_factor
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import NOT_IMPLEMENTED
from flowjit.ir import affine, build
from flowjit.ir.affine import Affine
from flowjit.ir.graph import Empty, Graph, Update, Value
from flowjit.ir.scalar import Expr, apply, maximum, select
from flowjit.ops.nn.activations import logistic
from flowjit.ops.nn.spatial import update_at


def _sigmoid(x: Any) -> Any:
    return x.sigmoid() if isinstance(x, Tensor) else logistic(x)


def _tanh(x: Any) -> Any:
    return x.tanh() if isinstance(x, Tensor) else apply("tanh", x)


def _relu(x: Any, h: Any) -> list[Any]:
    return [x.relu() if isinstance(x, Tensor) else maximum(x, 0.0)]


def _relu_backward(dh: Any, x: Any, h: Any) -> list[Any]:
    return [dh.masked_fill(x <= 0, 0) if isinstance(x, Tensor) else select(x <= 0.0, 0.0, dh)]


def _tanh_backward(dh: Any, x: Any, h: Any) -> list[Any]:
    y = _tanh(x)
    return [dh * (1.0 - y * y)]


def _lstm(i: Any, f: Any, g: Any, o: Any, h: Any, c: Any) -> list[Any]:
    c = _sigmoid(f) * c + _sigmoid(i) * _tanh(g)
    return [_sigmoid(o) * _tanh(c), c]


def _lstm_backward(dh: Any, dc: Any, i: Any, f: Any, g: Any, o: Any, h: Any, c: Any) -> list[Any]:
    i, f, g, o = _sigmoid(i), _sigmoid(f), _tanh(g), _sigmoid(o)
    y = _tanh(f * c + i * g)
    dc = dc + dh * o * (1.0 - y * y)
    di, df, do = dc * g * i * (1.0 - i), dc * c * f * (1.0 - f), dh * y * o * (1.0 - o)
    return [di, df, dc * i * (1.0 - g * g), do, dc * f]


def _gru(hr: Any, hz: Any, hn: Any, xr: Any, xz: Any, xn: Any, h: Any) -> list[Any]:
    n = _tanh(xn + _sigmoid(xr + hr) * hn)
    return [n + _sigmoid(xz + hz) * (h - n)]


def _gru_backward(
    dh: Any, hr: Any, hz: Any, hn: Any, xr: Any, xz: Any, xn: Any, h: Any
) -> list[Any]:
    r, z = _sigmoid(xr + hr), _sigmoid(xz + hz)
    n = _tanh(xn + r * hn)
    dn = dh * (1.0 - z) * (1.0 - n * n)
    dr, dz = dn * hn * r * (1.0 - r), dh * (h - n) * z * (1.0 - z)
    return [dr, dz, dn * r, dr, dz, dn, dh * z]


class Cell(NamedTuple):
    """`forward` takes the gates before their activations, then the states, and gives new states.

    `backward` takes the new states' gradients and then the same. It gives each gate's gradient,
    and that of the last state if the cell reads it other than through the recurrent weight.
    """

    gates: int
    states: int
    forward: Callable[..., list[Any]]
    backward: Callable[..., list[Any]]
    # If not, the gates' recurrent terms come first, and then their input terms.
    sums_terms: bool = True


CELLS = {
    "RNN_TANH": Cell(1, 1, lambda x, h: [_tanh(x)], _tanh_backward),
    "RNN_RELU": Cell(1, 1, _relu, _relu_backward),
    "LSTM": Cell(4, 2, _lstm, _lstm_backward),
    "GRU": Cell(3, 1, _gru, _gru_backward, sums_terms=False),
}


def _gates(terms: Sequence[Value], count: int) -> list[Value]:
    rows, size = terms[0].shape[0], terms[0].shape[1] // count
    places = [(affine.axis(0), Affine(k * size, ((1, 1),))) for k in range(count)]
    return [build.reindex(x, (rows, size), index) for x in terms for index in places]


def _one_kernel(formula: Callable[..., list[Expr]], count: int, *sources: Value) -> Graph:
    results = (build.map_(lambda *args, k=k: formula(*args)[k], *sources) for k in range(count))
    return Graph(tuple(results), single_kernel=True)


def _define_forward(*operands: Any) -> Graph:
    *values, kind = operands
    cell = CELLS[kind]
    gates = _gates(values[: -cell.states], cell.gates)
    return _one_kernel(cell.forward, cell.states, *gates, *values[-cell.states :])


def _define_backward(grad_output: Value, *operands: Any) -> Graph:
    *values, kind = operands
    cell, states = CELLS[kind], CELLS[kind].states
    gates = _gates(values[states:-states], cell.gates)

    def formula(grad: Expr, dh: Expr, *rest: Expr) -> list[Expr]:
        return cell.backward(grad + dh, *rest)

    sources = grad_output, *values[:states], *gates, *values[-states:]
    return _one_kernel(formula, len(gates) + (cell.gates > 1), *sources)


def _define_join(target: Value, *gates: Value) -> Graph:
    joined = target
    for k, gate in enumerate(gates):
        joined = update_at(joined, gate, [Affine(k * gate.shape[1], ((1, 1),))])
    return writing(target, joined)


def _times_panels(result: Value, left: Value, panels: Value, added: Sequence[Value]) -> Value:
    """`result` overwritten by a product. `panels` is (panel, depth, column), padded at the end."""
    (rows, columns), (_, depth, width) = result.shape, panels.shape
    whole, rest = divmod(columns, width)
    for first, count, size in ((0, whole, width), (whole, 1, rest)):
        if not (count and size):
            continue
        domain, column = (rows, count, size, depth), Affine(first * width, ((1, width), (2, 1)))
        index = Affine(first, ((1, 1),)), affine.axis(3), affine.axis(2)
        factors = (
            build.reindex(as_factor(left, "matmul"), domain, (affine.axis(0), affine.axis(3))),
            build.reindex(as_factor(panels, "matmul"), domain, index),
        )
        part, place = build.contract(*factors, [3]), (affine.axis(0), column)
        for x in added:
            term = build.reindex(build.broadcast(x, result.shape), part.shape, place)
            part = build.map_(Expr.__add__, part, term)
        result = Update(result.dtype, result.shape, (result, part), place)
    return result


def _define_product(left: Value, panels: Value, *rest: Any) -> Value:
    *added, columns = rest
    return _times_panels(Empty(left.dtype, (left.shape[0], columns), ()), left, panels, added)


def _define_product_into(target: Value, left: Value, panels: Value, *added: Value) -> Graph:
    return writing(target, _times_panels(target, left, panels, added))


def _op(define: Any) -> Op:
    return Op("rnn", define, vjp=NOT_IMPLEMENTED)


cell_forward, cell_backward, join = _op(_define_forward), _op(_define_backward), _op(_define_join)
product, product_into = _op(_define_product), _op(_define_product_into)
