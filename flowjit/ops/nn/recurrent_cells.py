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


def _rnn_tanh(x: Any, h: Any) -> list[Any]:
    y = _tanh(x)
    return [y, h, 1.0 - y * y]


def _rnn_relu(x: Any, h: Any) -> list[Any]:
    return [x.relu() if isinstance(x, Tensor) else maximum(x, 0.0), h, x]


def _relu_backward(dh: Any, x: Any) -> list[Any]:
    return [dh.masked_fill(x <= 0, 0) if isinstance(x, Tensor) else select(x <= 0.0, 0.0, dh)]


def _lstm(i: Any, f: Any, g: Any, o: Any, h: Any, c: Any) -> list[Any]:
    i, f, g, o = _sigmoid(i), _sigmoid(f), _tanh(g), _sigmoid(o)
    y = _tanh(new_c := f * c + i * g)
    return [o * y, new_c, h, i, f, g, o, c, y]


def _lstm_backward(dh: Any, dc: Any, i: Any, f: Any, g: Any, o: Any, c: Any, y: Any) -> list[Any]:
    dc = dc + dh * o * (1.0 - y * y)
    di, df, do = dc * g * i * (1.0 - i), dc * c * f * (1.0 - f), dh * y * o * (1.0 - o)
    return [di, df, dc * i * (1.0 - g * g), do, dc * f]


def _gru(hr: Any, hz: Any, hn: Any, xr: Any, xz: Any, xn: Any, h: Any) -> list[Any]:
    r, z = _sigmoid(xr + hr), _sigmoid(xz + hz)
    n = _tanh(xn + r * hn)
    return [n + z * (gap := h - n), h, r, z, n, hn, gap]


def _gru_backward(dh: Any, r: Any, z: Any, n: Any, hn: Any, gap: Any) -> list[Any]:
    dn = dh * (1.0 - z) * (1.0 - n * n)
    dr, dz = dn * hn * r * (1.0 - r), dh * gap * z * (1.0 - z)
    return [dr, dz, dn * r, dr, dz, dn, dh * z]


class Cell(NamedTuple):
    """`forward` takes the gates before their activations, and the states. It gives the new states,
    and then the values to save, of which the first is the old hidden state.

    `backward` takes the new states' gradients and the other saved values. It gives each gate's
    gradient, and that of the last state if the cell reads it other than through the weight.
    """

    gates: int
    states: int
    saved: int
    forward: Callable[..., list[Any]]
    backward: Callable[..., list[Any]]
    # With 2, the gates' recurrent terms and then their input terms are separate. With 1, summed.
    terms: int = 1


CELLS = {
    "RNN_TANH": Cell(1, 1, 2, _rnn_tanh, lambda dh, slope: [dh * slope]),
    "RNN_RELU": Cell(1, 1, 2, _rnn_relu, _relu_backward),
    "LSTM": Cell(4, 2, 7, _lstm, _lstm_backward),
    "GRU": Cell(3, 1, 6, _gru, _gru_backward, terms=2),
}


def _gates(terms: Sequence[Value], count: int) -> list[Value]:
    rows, size = terms[0].shape[0], terms[0].shape[1] // count
    places = [(affine.axis(0), Affine(k * size, ((1, 1),))) for k in range(count)]
    return [build.reindex(x, (rows, size), index) for x in terms for index in places]


def _maps(formula: Callable[..., list[Expr]], count: int, *sources: Value) -> tuple[Value, ...]:
    return tuple(build.map_(lambda *args: formula(*args)[k], *sources) for k in range(count))  # noqa: B023


def _define_forward(*operands: Any) -> Graph:
    """Gives the new states. After the two terms and the old states may come targets, for the output
    and with `saves` for the values to save. Without targets, it gives those values too.
    """
    *values, kind, saves = operands
    cell = CELLS[kind]
    first, gates = 2 + cell.states, _gates(values[:2], cell.gates)
    if cell.terms == 1:  # In the GEMM's epilogue, this addition would wait for memory.
        gates = [build.map_(Expr.__add__, *gates[k :: cell.gates]) for k in range(cell.gates)]
    sources = *gates, *values[2:first]
    results = _maps(cell.forward, cell.states + cell.saved * saves, *sources)
    if len(values) == first:
        return Graph(results, single_kernel=True)
    pairs = zip(values[first:], (results[0], *results[cell.states :]), strict=True)
    writes = tuple((target, build.update(target, new)) for target, new in pairs)
    return Graph(results[: cell.states], writes, single_kernel=True)


def _define_backward(*operands: Any) -> Graph:
    """The operands are the gradients of the output and of the states, and the saved values."""
    *values, kind = operands
    cell = CELLS[kind]

    def formula(grad: Expr, dh: Expr, *rest: Expr) -> list[Expr]:
        return cell.backward(grad + dh, *rest)

    count = cell.terms * cell.gates + (cell.gates > 1)
    return Graph(_maps(formula, count, *values), single_kernel=True)


def _define_join(target: Value, *gates: Value) -> Graph:
    joined = target
    for k, gate in enumerate(gates):
        joined = update_at(joined, gate, [Affine(k * gate.shape[1], ((1, 1),))])
    return writing(target, joined)


def _define_product(left: Value, panels: Value, *rest: Any) -> Value:
    """A product, plus a term if there is one. `panels` is (panel, depth, column), and padded."""
    (*added, columns), rows, (_, depth, width) = rest, left.shape[0], panels.shape
    result: Value = Empty(left.dtype, (rows, columns), ())
    whole, spare = divmod(columns, width)
    for first, count, size in ((0, whole, width), (whole, 1, spare)):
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


def _op(define: Any) -> Op:
    return Op("rnn", define, vjp=NOT_IMPLEMENTED)


cell_forward, cell_backward, join = _op(_define_forward), _op(_define_backward), _op(_define_join)
product = _op(_define_product)
