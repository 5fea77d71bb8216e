"""One direction of one recurrent layer, as a single node of the autograd graph.

The inputs of all time steps are rows of one matrix, as in a packed sequence. So their projection
is one GEMM, and so is each weight's gradient. Only the recurrent product and the cell are in the
loop, and the recurrent weight is packed once for all its steps.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import product
from threading import get_ident
from typing import Any, NamedTuple

from flowjit.core import autocast
from flowjit.core.autograd_graph import requires_grad
from flowjit.core.basic_ops import or_zeros
from flowjit.core.custom_vjp import custom_vjp
from flowjit.core.grad_mode import mode, no_grad
from flowjit.core.modes import is_exporting, tracers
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
from flowjit.ops.shape.cat_split import cat, stack
from flowjit.ops.shape.repeat_pad import constant_pad_nd
from flowjit.runtime import settings

State = Sequence[Tensor]
# Packing a weight costs about as much as this many steps lose by reading it where it is.
_MIN_PACKED_STEPS = 4


class Steps(NamedTuple):
    kind: str  # A key of `CELLS`.
    sizes: tuple[int, ...]  # How many sequences each time step has. It never grows.
    reverse: bool
    # Whether the cell's kernel writes to the whole sequence's buffers. A traced op has one target
    # at most, so there its results are concatenated afterwards.
    in_place: bool = True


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


def _composed_step(
    kind: str, x: Tensor, state: State, weight: Tensor, bias: Tensor | None
) -> list[Tensor]:
    """The new states and the values to save, in differentiable ops."""
    cell, gates = CELLS[kind], as_dtype(linear(state[0], weight, bias), x.dtype)
    terms = [gates + x] if cell.terms == 1 else [gates, x]
    return cell.forward(*(gate for y in terms for gate in y.tensor_split(cell.gates, -1)), *state)


def _by_step(tensors: State, sizes: Sequence[int]) -> list[Any]:
    """For each step, its rows of each tensor."""
    return list(zip(*(x.split(sizes) for x in tensors), strict=True))


def _can_fuse(*tensors: Tensor | None) -> bool:
    """The fused steps write to buffers, which `vmap` could not give the right batch."""
    return not any(x is not None and x._layout.levels for x in tensors)


def _joined(found: Sequence[State], final: State, saves: bool) -> list[Tensor]:
    """The results of `_forward`, from those of the cell at each step."""
    columns = list(zip(*found, strict=True))
    saved = [stack([cat(x) for x in columns[len(final) :]])] if saves else []
    return [cat(columns[0]), *final, *saved]


def _composed_forward(
    steps: Steps,
    x: Tensor,
    initial: State,
    weight: Tensor,
    bias: Tensor | None,
    saves: bool,
    projection: Tensor | None = None,
) -> list[Tensor]:
    inputs, count, found = x.split(steps.sizes), len(initial), list[Any](steps.sizes)

    def step(t: int, state: State) -> State:
        new = found[t] = _composed_step(steps.kind, inputs[t], state, weight, bias)
        if projection is not None:
            new[0] = as_dtype(linear(new[0], projection), x.dtype)
        return new[:count]

    final = _scan(step, steps.sizes, steps.reverse, initial)
    return _joined(found, final, saves)


def _forward(
    steps: Steps, x: Tensor, initial: State, weight: Tensor, bias: Tensor | None, saves: bool = True
) -> list[Tensor]:
    """The outputs and the final states. With `saves`, also a stack of what backward needs."""
    if not _can_fuse(x, weight, bias, *initial):
        return _composed_forward(steps, x, initial, weight, bias, saves)
    cell, sizes, attributes = CELLS[steps.kind], steps.sizes, (steps.kind, saves)
    gates, biases = weight.shape[:1], [] if bias is None else [bias]
    inputs, panels, found = x.split(sizes), _panels(weight.t(), sizes), list[Any](sizes)
    targets: list[Any] = [()] * len(sizes)
    if steps.in_place:
        outputs = x.new_empty((x.shape[0], weight.shape[1]))
        saved = [x.new_empty((cell.saved, *outputs.shape))] if saves else []
        targets = _by_step([outputs, *(saved[0].unbind() if saves else ())], sizes)

    def step(t: int, state: State) -> State:
        terms = kernels.product.run(gates, state[0], panels, *biases), inputs[t]
        new = _as_tuple(kernels.cell_forward.run_all(attributes, *terms, *state, *targets[t]))
        found[t] = None if steps.in_place else new
        return new[: cell.states]

    final = _scan(step, sizes, steps.reverse, initial)
    return [outputs, *final, *saved] if steps.in_place else _joined(found, final, saves)


def _backward(
    steps: Steps, grads: State, saved: Tensor, weight: Tensor, fused: bool
) -> tuple[list[Tensor], list[Tensor]]:
    """The gradients of the gates' terms, and those of the initial states."""
    cell, sizes, attributes = CELLS[steps.kind], steps.sizes, (steps.kind,)
    count, hidden, found = cell.gates, weight.shape[1:], list[Any](sizes)
    given, pieces = grads[0].split(sizes), _by_step(saved.unbind()[1:], sizes)
    if fused:
        joined = [saved.new_empty((saved.shape[1], weight.shape[0])) for _ in range(cell.terms)]
        found, panels = _by_step(joined, sizes), _panels(weight, sizes)

    def step(t: int, state: State) -> State:
        parts: Any
        if fused:
            parts = _as_tuple(
                kernels.cell_backward.run_all(attributes, given[t], *state, *pieces[t])
            )
        else:
            parts = cell.backward(given[t] + state[0], *state[1:], *pieces[t])
        groups = [parts[k * count : (k + 1) * count] for k in range(cell.terms)]
        direct = parts[cell.terms * count :]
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
    saved: Tensor,
) -> list[Tensor | None]:
    if mode.enabled:  # What was saved has no graph, so a second derivative needs it made again.
        saved = _composed_forward(steps, x, initial, weight, bias, True)[-1]
    old_h = saved[0]
    given = or_zeros(grads, (old_h, *initial))
    fused = not mode.enabled and _can_fuse(*given, saved)
    of_terms, of_initial = _backward(steps, given, saved, weight, fused)
    of_weight = of_terms[0].t() @ old_h if wanted[1] else None
    of_bias = of_terms[0].sum(0) if wanted[2] else None
    return [of_terms[-1], of_weight, of_bias, *of_initial, None]


@custom_vjp(
    "rnn",
    Vjp(
        "x weight bias h steps",
        lambda grads, wanted, steps, x, weight, bias, h, saved: _gradients(
            grads, wanted, steps, x, weight, bias, [h], saved
        ),
        results="outputs last_h",
        aux="saved",
    ),
)
def _one_state(x: Tensor, weight: Tensor, bias: Any, h: Tensor, steps: Steps) -> list[Tensor]:
    return _forward(steps, x, [h], weight, bias)


@custom_vjp(
    "lstm",
    Vjp(
        "x weight bias h c steps",
        lambda grads, wanted, steps, x, weight, bias, h, c, saved: _gradients(
            grads, wanted, steps, x, weight, bias, [h, c], saved
        ),
        results="outputs last_h last_c",
        aux="saved",
    ),
)
def _two_states(
    x: Tensor, weight: Tensor, bias: Any, h: Tensor, c: Tensor, steps: Steps
) -> list[Tensor]:
    return _forward(steps, x, [h, c], weight, bias)


_replayed_forward = replayed(_forward)


def _for_this_thread(steps: Steps) -> Steps:
    return steps._replace(in_place=False) if get_ident() in tracers or is_exporting() else steps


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
            states = [y.detach() for y in initial]
            steps = _for_this_thread(steps)
            for bias in (None, gates[0])[: cell.terms]:
                for form, saves in product((steps, steps._replace(in_place=False)), (False, True)):
                    _forward(form, gates, states, weight, bias, saves)
                saved = _forward(steps, gates, states, weight, bias)[-1]
                _gradients(
                    [outputs, *states], [True] * 3, steps, gates, weight, bias, states, saved
                )
    return results


@public("", (F32, F64), _examples)
def rnn(steps: Steps, input: Tensor, initial: State, weights: Weights) -> list[Tensor]:
    """Runs a recurrent cell over the rows of `input`. Returns the outputs and the final states.

    The caller has checked the shapes, and all the tensors are float32 or float64.
    """
    steps = _for_this_thread(steps)
    first, second = weights.input_bias, weights.hidden_bias
    if CELLS[steps.kind].terms == 1 and first is not None and second is not None:
        first, second = first + second, None
    x = as_dtype(linear(input, weights.input, first), input.dtype)
    if weights.projection is not None:
        return _composed_forward(
            steps, x, initial, weights.hidden, second, False, weights.projection
        )
    if not (mode.enabled and any(map(requires_grad, (x, weights.hidden, second, *initial)))):
        return _replayed_forward(steps, x, initial, weights.hidden, second, False)
    layer: Any = _one_state if len(initial) == 1 else _two_states
    return list(layer(x, weights.hidden, second, *initial, steps)[: 1 + len(initial)])


def _cell(kind: str, input: Tensor, state: State, weights: Weights) -> list[Tensor]:
    x = linear(input, weights.input, weights.input_bias)
    return _composed_step(kind, x, state, weights.hidden, weights.hidden_bias)[: len(state)]


_replayed_cell = replayed(_cell)


def rnn_cell(kind: str, input: Tensor, state: State, weights: Weights) -> list[Tensor]:
    """The states after one step. A replay's key does not hold the state of autocast."""
    return (_cell if autocast.state.regions else _replayed_cell)(kind, input, state, weights)
