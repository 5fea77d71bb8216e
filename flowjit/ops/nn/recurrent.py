"""One direction of one recurrent layer, as a single node of the autograd graph.

The inputs of all time steps are rows of one matrix, as in a packed sequence. So their projection
is one GEMM, and so is each weight's gradient. Only the recurrent product and the cell are in the
loop, and the recurrent weight is packed once for all its steps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from flowjit.core import autocast
from flowjit.core.custom_vjp import custom_vjp
from flowjit.core.grad_mode import mode, no_grad
from flowjit.core.op import as_dtype
from flowjit.core.registry import Samples, public
from flowjit.core.replay import replayed
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp
from flowjit.ir.dtypes import F32, F64
from flowjit.lowering.cpu.gemm import panel_width
from flowjit.ops.nn import recurrent_cells as kernels
from flowjit.ops.nn.linear import linear
from flowjit.ops.nn.recurrent_cells import CELLS
from flowjit.ops.shape.cat_split import cat
from flowjit.ops.shape.repeat_pad import constant_pad_nd
from flowjit.runtime import settings

State = Sequence[Tensor]
# Packing a weight costs about as much as this many steps lose by reading it where it is.
_MIN_PACKED_STEPS = 4


class Steps(NamedTuple):
    kind: str  # A key of `CELLS`.
    sizes: tuple[int, ...]  # How many sequences each time step has. It never grows.
    reverse: bool


def _scan(
    step: Callable[[int, State], State], sizes: Sequence[int], reverse: bool, initial: State
) -> list[Tensor]:
    """Returns the final states. A sequence joins with its initial state, and leaves at its end."""
    order = range(len(sizes))[:: -1 if reverse else 1]
    rows = sizes[order[0]]
    state: State = [x[:rows] for x in initial]
    ended: list[State] = []
    for t in order:
        if sizes[t] < rows:
            ended.append([x[sizes[t] :] for x in state])
            state = [x[: sizes[t]] for x in state]
        elif sizes[t] > rows:
            state = [cat([x, y[rows : sizes[t]]]) for x, y in zip(state, initial, strict=True)]
        state, rows = step(t, state), sizes[t]
    return [cat(x) if ended else x[0] for x in zip(state, *ended[::-1], strict=True)]


def _panels(matrix: Tensor, sizes: Sequence[int]) -> Tensor:
    """The right factor of every step's product, in the order in which a GEMM reads it."""
    if not matrix.is_cpu or len(sizes) < _MIN_PACKED_STEPS or sizes[0] == 1:
        return matrix[None]
    width = panel_width(matrix.dtype, settings.cpu_target())
    if spare := -matrix.shape[1] % width:
        matrix = constant_pad_nd(matrix, (0, spare))
    return matrix.unflatten(1, (-1, width)).transpose(0, 1).contiguous()


def _as_tuple(results: Any) -> tuple[Tensor, ...]:
    return (results,) if isinstance(results, Tensor) else results


def _split_gates(terms: Sequence[Tensor], count: int) -> list[Tensor]:
    return [gate for x in terms for gate in x.tensor_split(count, -1)]


def _composed_step(
    kind: str, x: Tensor, state: State, weight: Tensor, bias: Tensor | None
) -> tuple[Tensor, list[Tensor]]:
    """The gates that `_forward` keeps, and the new states, in differentiable ops."""
    cell, gates = CELLS[kind], as_dtype(linear(state[0], weight, bias), x.dtype)
    terms = [gates + x] if cell.sums_terms else [gates, x]
    return terms[0], cell.forward(*_split_gates(terms, cell.gates), *state)


def _forward(
    steps: Steps,
    x: Tensor,
    initial: State,
    weight: Tensor,
    bias: Tensor | None,
    fused: bool,
    projection: Tensor | None = None,
) -> list[Tensor]:
    """The outputs and the final states; then for backward, each step's gates and old states."""
    cell, sizes, attributes = CELLS[steps.kind], steps.sizes, (steps.kind,)
    inputs, biases = x.split(sizes), [] if bias is None else [bias]
    outputs: list[Any] = [None] * len(sizes)
    before, kept = outputs.copy(), outputs.copy()
    if fused:
        gates, panels = x.new_empty(x.shape), _panels(weight.t(), sizes)
        kept = list(gates.split(sizes))

    def step(t: int, state: State) -> State:
        before[t] = state
        if not fused:
            kept[t], new = _composed_step(steps.kind, inputs[t], state, weight, bias)
            state = new if projection is None else [new[0] @ projection.t(), new[1]]
        else:
            added, apart = ([inputs[t]], []) if cell.sums_terms else (biases, [inputs[t]])
            kernels.product_into.run((), kept[t], state[0], panels, *added)
            state = _as_tuple(kernels.cell_forward.run_all(attributes, kept[t], *apart, *state))
        outputs[t] = state[0]
        return state

    final = _scan(step, sizes, steps.reverse, initial)
    if projection is not None:
        return [cat(outputs), *final]
    olds = [cat(x) for x in zip(*before, strict=True)]
    return [cat(outputs), *final, gates if fused else cat(kept), *olds]


def _can_fuse(*tensors: Tensor | None) -> bool:
    """The fused steps write to buffers, which `vmap` could not give the right batch."""
    return not any(x is not None and x._layout.levels for x in tensors)


def _backward(
    steps: Steps, grads: State, terms: State, olds: State, weight: Tensor, fused: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """The gradients of the gates' terms, and those of the initial states."""
    cell, sizes, attributes = CELLS[steps.kind], steps.sizes, (steps.kind,)
    count, hidden = cell.gates, (weight.shape[1],)
    given, pieces, before = (
        list(zip(*(x.split(sizes) for x in each), strict=True)) for each in (grads[:1], terms, olds)
    )
    found: list[Any] = [None] * len(sizes)
    if fused:
        joined, panels = [x.new_empty(x.shape) for x in terms], _panels(weight, sizes)
        found = list(zip(*(x.split(sizes) for x in joined), strict=True))

    def step(t: int, state: State) -> State:
        if fused:
            operands = *given[t], *state, *pieces[t], *before[t]
            parts: Any = _as_tuple(kernels.cell_backward.run_all(attributes, *operands))
        else:
            gates = _split_gates(pieces[t], count)
            parts = cell.backward(given[t][0] + state[0], *state[1:], *gates, *before[t])
        groups = [parts[k * count : (k + 1) * count] for k in range(len(terms))]
        direct = parts[len(terms) * count :]
        added, others = (direct, ()) if cell.states == 1 else ((), direct)
        if not fused:
            found[t] = [cat(x, 1) for x in groups]
            return [sum(added, found[t][0] @ weight), *others]
        for target, group in zip(found[t], groups, strict=True):
            kernels.join.run((), target, *group)
        return [kernels.product.run(hidden, found[t][0], panels, *added), *others]

    initial = _scan(step, sizes, not steps.reverse, grads[1:])
    return joined if fused else [cat(x) for x in zip(*found, strict=True)], initial


def _gradients(
    grads: Sequence[Tensor | None],
    wanted: Sequence[bool],
    steps: Steps,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    initial: State,
    saved: State,
) -> list[Tensor | None]:
    if mode.enabled:  # What was saved has no graph, so a second derivative needs it made again.
        saved = _forward(steps, x, initial, weight, bias, False)[1 + len(initial) :]
    gates, *olds = saved
    likes = olds[0], *initial
    given = [y.new_zeros(y.shape) if g is None else g for g, y in zip(grads, likes, strict=True)]
    terms = [gates] if CELLS[steps.kind].sums_terms else [gates, x]
    fused = not mode.enabled and _can_fuse(*given, gates)
    of_terms, of_initial = _backward(steps, given, terms, olds, weight, fused)
    of_weight = of_terms[0].t() @ olds[0] if wanted[1] else None
    of_bias = of_terms[0].sum(0) if wanted[2] else None
    return [of_terms[-1], of_weight, of_bias, *of_initial, None]


@custom_vjp(
    "rnn",
    Vjp(
        "x weight bias h steps",
        lambda grads, wanted, steps, x, weight, bias, h, gates, hs: _gradients(
            grads, wanted, steps, x, weight, bias, [h], [gates, hs]
        ),
        results="outputs last_h",
        aux="gates hs",
    ),
)
def _one_state(x: Tensor, weight: Tensor, bias: Any, h: Tensor, steps: Steps) -> list[Tensor]:
    return _forward(steps, x, [h], weight, bias, _can_fuse(x, weight, bias, h))


@custom_vjp(
    "lstm",
    Vjp(
        "x weight bias h c steps",
        lambda grads, wanted, steps, x, weight, bias, h, c, gates, hs, cs: _gradients(
            grads, wanted, steps, x, weight, bias, [h, c], [gates, hs, cs]
        ),
        results="outputs last_h last_c",
        aux="gates hs cs",
    ),
)
def _two_states(
    x: Tensor, weight: Tensor, bias: Any, h: Tensor, c: Tensor, steps: Steps
) -> list[Tensor]:
    return _forward(steps, x, [h, c], weight, bias, _can_fuse(x, weight, h, c))


class Weights(NamedTuple):
    input: Tensor
    hidden: Tensor
    input_bias: Tensor | None = None
    hidden_bias: Tensor | None = None
    projection: Tensor | None = None


def _examples(f: Any, t: Samples) -> list[Tensor]:
    results: list[Tensor] = []
    for kind, cell in CELLS.items():
        size, steps = 19 * cell.gates, Steps(kind, (3, 3, 3, 3), False)
        x, initial = t(12, 5) / 4, [t(3, 19) / 4 for _ in range(cell.states)]
        weights = Weights(t(size, 5) / 8, t(size, 19) / 64, t(size) / 4, t(size) / 4)
        results += f(steps, x, initial, weights)
        with no_grad():
            outputs, gates, weight = (y.detach() for y in (t(12, 19), t(12, size), weights.hidden))
            for bias in (None, gates[0]) if not cell.sums_terms else (None,):
                states = [y.detach() for y in initial]
                saved = _forward(steps, gates, states, weight, bias, True)[1 + cell.states :]
                given = [outputs, *states]
                _gradients(given, [True] * 3, steps, gates, weight, bias, states, saved)
    return results


@public("", (F32, F64), _examples)
def rnn(steps: Steps, input: Tensor, initial: State, weights: Weights) -> list[Tensor]:
    """Runs a recurrent cell over the rows of `input`. Returns the outputs and the final states.

    The caller has checked the shapes, and all the tensors are float32 or float64.
    """
    first, second = weights.input_bias, weights.hidden_bias
    if CELLS[steps.kind].sums_terms and first is not None and second is not None:
        first, second = first + second, None
    x = as_dtype(linear(input, weights.input, first), input.dtype)
    if weights.projection is not None:
        return _forward(steps, x, initial, weights.hidden, second, False, weights.projection)
    layer: Any = _one_state if len(initial) == 1 else _two_states
    return list(layer(x, weights.hidden, second, *initial, steps)[: 1 + len(initial)])


def _cell(kind: str, input: Tensor, state: State, weights: Weights) -> list[Tensor]:
    x = linear(input, weights.input, weights.input_bias)
    return _composed_step(kind, x, state, weights.hidden, weights.hidden_bias)[1]


_replayed_cell = replayed(_cell)


def rnn_cell(kind: str, input: Tensor, state: State, weights: Weights) -> list[Tensor]:
    """The states after one step. A replay's key does not hold the state of autocast."""
    return (_cell if autocast.state.regions else _replayed_cell)(kind, input, state, weights)
