"""`@custom_vjp`: the record of an op whose body is a Python function of tensors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from threading import get_ident
from typing import Any, cast

from flowjit.core import native
from flowjit.core.autograd_graph import make_template, record
from flowjit.core.decorators import F
from flowjit.core.grad_mode import mode, no_grad
from flowjit.core.modes import NotReplayable, logs
from flowjit.core.node import NodeTemplate
from flowjit.core.op import OpDef, clone
from flowjit.core.replay import ReplayCache
from flowjit.core.replay_log import make_replay
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp
from flowjit.runtime.array import REQUIRES_GRAD


@dataclass(eq=False)
class CustomVjpOp(OpDef):
    """Its gradient comes from `vjp`, and not from the ops that its body calls.

    Call it as you would the body, with positional arguments. The body is replayed, so it must be
    a function that `flowjit.core.replay.replayed` accepts.
    """

    writes: bool = False  # Whether it changes its first argument in place.

    def __post_init__(self) -> None:
        self._cache = ReplayCache(self._call)

    def __call__(self, *values: Any) -> Any:
        return native.call_cached(self._cache, values, {})

    def _call(self, *values: Any) -> Any:
        if mode.enabled:
            flags = [isinstance(x, Tensor) and x._layout.flags & REQUIRES_GRAD for x in values]
            if self.writes or any(flags):
                plan = self.vjp.save_plan(self.name, tuple(flags))
                template = make_template(self.name, plan, values)
                if logs and (log := logs.get(get_ident())):
                    return log.add_recorded(*self._recording_entry(template, values))
                run = partial(self.define, *values)
                return record(template, run, values, clone if self.writes else None)
        return self.define(*values)

    def _recording_entry(
        self, template: NodeTemplate, values: tuple[Any, ...]
    ) -> tuple[native.Function, list[Tensor]]:
        """A function that replays the body and records its node, and the tensors that it takes."""
        tensors = {k: x for k, x in enumerate(values) if isinstance(x, Tensor)}
        if self.writes or not template.operands or any(map(_holds_tensors, values)):
            raise NotReplayable

        def body(*given: Any) -> Any:
            returned = self.define(*given)
            results = [returned] if isinstance(returned, Tensor) else returned
            is_new = len({*map(id, results)} - {*map(id, given)}) == len(results)
            if not (results and is_new and template.set_outputs([x._layout for x in results])):
                raise NotReplayable
            return returned

        with no_grad():
            replay = make_replay(body, list(tensors.values()), values, {})
        if replay is None:
            raise NotReplayable
        rank = list(tensors).index
        template.operands = tuple(None if k is None else rank(k) for k in template.operands)
        template.saved_operands = tuple(map(rank, template.saved_operands))
        template.is_reused = True
        inner = native.bound("call_without_grad", replay)
        return native.bound("call_recording", inner, template), list(tensors.values())


def _holds_tensors(value: object) -> bool:
    parts = value if isinstance(value, tuple | list) else ()
    return any(isinstance(x, Tensor) or _holds_tensors(x) for x in parts)


def custom_vjp(name: str, vjp: Vjp, writes: bool = False) -> Callable[[F], F]:
    return lambda body: cast(Any, CustomVjpOp(name, body, writes, vjp=vjp))
