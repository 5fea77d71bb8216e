"""Activation checkpointing, as in `torch.utils.checkpoint`.

The function runs with its autograd graph, whose nodes then give up the tensors that they saved. A
hook on each node puts them back, from a second run. So backward walks the original graph, and
closures, `autograd.grad` and higher derivatives need no special cases.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from operator import attrgetter
from typing import Any

from flowjit._pickling import publish as _publish
from flowjit.core import autocast, rollback
from flowjit.core.autograd_graph import edge_of, requires_grad, sequence_counter
from flowjit.core.generator import default_generator
from flowjit.core.grad_mode import enable_grad, mode
from flowjit.core.levels import running
from flowjit.core.node import LEAF, Node, RemovableHandle, SavedTensor, SavedTuple
from flowjit.core.tensor import Tensor
from flowjit.core.trees import tensors_in
from flowjit.ops.creation import empty

__all__ = ["CheckpointError", "checkpoint", "checkpoint_sequential"]

Context = AbstractContextManager[Any]
_DROPPED = -1  # No storage has this version, so a dropped tensor cannot be read by mistake.
_NO_MEMORY = empty(0, device="cpu")._storage


class CheckpointError(RuntimeError):
    """The second run of a checkpointed function did not repeat the first."""


def _saved_by(saved: Sequence[Any] | None) -> Iterator[SavedTensor]:
    for item in saved or ():
        if type(item) is SavedTensor:
            yield item
        elif type(item) is SavedTuple:
            yield from _saved_by(item)


def _saving_nodes(result: Any, start: int) -> list[Node]:
    """The nodes behind `result` that were made after `start` and saved a tensor, in that order."""
    pending = [edge_of(x)[0] for x in tensors_in(result) if requires_grad(x)]
    seen: set[Node] = set()
    while pending:
        if (node := pending.pop()).sequence > start and node not in seen:
            seen.add(node)
            pending += [other for other, _ in filter(None, node.edges)]
    return sorted((x for x in seen if [*_saved_by(x.saved)]), key=attrgetter("sequence"))


def _describe(nodes: Sequence[Node]) -> list[tuple[str, list[Any]]]:
    layouts = ([x._layout for x in _saved_by(node.saved)] for node in nodes)
    return [(node.name(), each) for node, each in zip(nodes, layouts, strict=True)]


@contextmanager
def _generator_at(state: dict[str, Any] | None) -> Iterator[None]:
    if state is None:
        yield
        return
    rollback.remember(default_generator)
    later = dict(vars(default_generator))
    try:
        vars(default_generator).update(state)
        yield
    finally:
        vars(default_generator).update(later)


class _Rerun:
    """Runs the function again. It refers to no node, so a dropped graph is freed at once."""

    def __init__(self, call: partial[Any], keeps_generator: bool, context: Context) -> None:
        self.call: partial[Any] | None = call
        self.context, self.regions = context, autocast.state.regions
        self.generator = dict(vars(default_generator)) if keeps_generator else None
        self.versions = [(x, x._storage.version) for x in call.args if isinstance(x, Tensor)]
        self.expected: list[tuple[str, list[Any]]] = []
        self.found: dict[int, list[tuple[Any, int, int]]] = {}

    def _run(self, call: partial[Any]) -> None:
        for x, version in self.versions:
            if x._storage.version != version:
                raise RuntimeError(
                    f"checkpoint: an argument of shape {list(x.shape)} was modified by an inplace "
                    "operation, so the function cannot run again; change a clone() instead"
                )
        start = next(sequence_counter)
        with enable_grad(), autocast.restored(self.regions), _generator_at(self.generator):
            with self.context:
                nodes = _saving_nodes(call(), start)
        if (ops := _describe(nodes)) != self.expected:
            pairs = zip([*self.expected, None], [*ops, None], strict=False)
            first, second = (
                "nothing" if x is None else f"{x[0]} on {[list(y.shape) for y in x[1]]}"
                for x in next(pair for pair in pairs if pair[0] != pair[1])
            )
            raise CheckpointError(f"checkpoint: the first run had {first}, the second {second}")
        for k, node in enumerate(nodes):
            self.found[k] = [(x._storage, x._offset, x.version) for x in _saved_by(node.saved)]
        self.call, self.versions = None, []

    def restore(self, number: int, dropped: dict[int, SavedTensor], grad: Tensor) -> None:
        if dropped and self.call is not None:
            self._run(self.call)
        for k, memory in enumerate(self.found.pop(number, ())):
            if (saved := dropped.pop(k, None)) is not None:
                saved._storage, saved._offset, saved.version = memory


def _can_drop(saved: SavedTensor, start: int) -> bool:
    """Parameters and inputs stay: they live on anyway, and their versions are still checked."""
    source = None if saved.edge is None else saved.edge[0]
    is_earlier = source is not None and (source.template is LEAF or source.sequence < start)
    return not is_earlier and saved.version != _DROPPED  # An inner checkpoint restores its own.


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    context_fn: Callable[[], tuple[Context, Context]] | None = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    preserve_rng_state: bool = True,
    **kwargs: Any,
) -> Any:
    """Calls `function`, frees its activations, and computes them again when backward needs them.

    The second run has the first one's random numbers and autocast. `context_fn` gives a context
    manager for each run. `use_reentrant`, `determinism_check`, `debug` and `early_stop` change
    nothing: the whole function runs again, and it must do the same ops on the same shapes.

    >>> x = flow.ones(2, requires_grad=True)
    >>> y = flow.utils.checkpoint.checkpoint(lambda x: (x * 3).square(), x, use_reentrant=False)
    >>> flow.autograd.grad(y.sum(), x)
    (tensor([18., 18.]),)
    """
    if determinism_check not in ("default", "none"):
        raise ValueError(f"checkpoint: determinism_check cannot be {determinism_check!r}")
    first, second = context_fn() if context_fn else (nullcontext(), nullcontext())
    call = partial(function, *args, **kwargs)
    rerun, start = _Rerun(call, preserve_rng_state, second), next(sequence_counter)
    with first:
        result = call()
    # The level of a `vmap` may have closed by the time of backward, so it keeps its activations.
    if not mode.enabled or running.levels:
        return result
    nodes = _saving_nodes(result, start)
    rerun.expected = _describe(nodes)
    for number, node in enumerate(nodes):
        dropped = {k: x for k, x in enumerate(_saved_by(node.saved)) if _can_drop(x, start)}
        for saved in dropped.values():
            saved._storage, saved._offset, saved.version = _NO_MEMORY, 0, _DROPPED
        hooks = node.hooks = {} if node.hooks is None else node.hooks
        for output in range(len(node.outputs)):
            RemovableHandle(hooks, (output, partial(rerun.restore, number, dropped)))
    return result


def _in_turn(functions: Sequence[Callable[[Any], Any]], value: Any) -> Any:
    for function in functions:
        value = function(value)
    return value


def checkpoint_sequential(
    functions: Any,
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    *,
    preserve_rng_state: bool = True,
) -> Any:
    """Runs a `Sequential` or a list in `segments` parts, and checkpoints all but the last."""
    steps = list(functions)
    if not 0 < segments <= len(steps):
        raise ValueError(
            f"checkpoint_sequential: segments must be from 1 to {len(steps)}, not {segments}"
        )
    size = len(steps) // segments
    for start in range(0, size * (segments - 1), size):
        part = steps[start : start + size]
        input = checkpoint(partial(_in_turn, part), input, preserve_rng_state=preserve_rng_state)
    return _in_turn(steps[size * (segments - 1) :], input)


_publish(__name__)
