"""`@custom_vjp`: the record of an op whose body is a Python function of tensors."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

from flowjit.core.autograd_graph import record
from flowjit.core.decorators import F
from flowjit.core.grad_mode import mode
from flowjit.core.op import OpDef, clone
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp
from flowjit.runtime.array import REQUIRES_GRAD


@dataclass(eq=False)
class CustomVjpOp(OpDef):
    """Its gradient comes from `vjp`, and not from the ops that its body calls.

    Call it as you would the body, with positional arguments.
    """

    writes: bool = False  # Whether it changes its first argument in place.

    def __call__(self, *values: Any) -> Any:
        if mode.enabled:
            flags = [isinstance(x, Tensor) and x._layout.flags & REQUIRES_GRAD for x in values]
            if self.writes or any(flags):
                plan = self.vjp.save_plan(self.name, tuple(flags))
                run = partial(self.define, *values)
                return record(self.name, plan, run, values, clone if self.writes else None)
        return self.define(*values)


def custom_vjp(name: str, vjp: Vjp, writes: bool = False) -> Callable[[F], F]:
    return lambda body: cast(Any, CustomVjpOp(name, body, writes, vjp=vjp))
