"""`Optimizer`, the base class: parameter groups, per-parameter state, and state dicts."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

from flowjit.core import arguments
from flowjit.core.rollback import Journaled
from flowjit.core.tensor import Tensor
from flowjit.ops.interop.numpy import from_pytorch
from flowjit.ops.nn.gradients import clear_gradients

__all__ = ["Optimizer"]

Group = dict[str, Any]
Closure = Callable[[], Any]


def _restored(value: Any, parameter: Tensor | None = None) -> Any:
    """The same containers, with flowjit's tensors in place of PyTorch's.

    For the state of a `parameter`, tensors are copied to its device, and floats to its dtype.
    """
    if isinstance(value, dict):
        return {
            name: copy.deepcopy(_restored(x)) if name == "step" else _restored(x, parameter)
            for name, x in value.items()
        }
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))([_restored(x, parameter) for x in value])
    value = from_pytorch(value, share=False)
    if parameter is None or not isinstance(value, Tensor):
        return value
    dtype = parameter.dtype if value.is_floating_point() else value.dtype
    if value.shape == parameter.shape and dtype is parameter.dtype:
        return parameter.detach().clone().copy_(value.detach())  # With the parameter's strides.
    return value.detach().to(parameter.device, dtype, copy=True)


class Optimizer(Journaled):
    """`params` lists tensors, pairs of a name and a tensor, or dicts with settings of their own."""

    def __init__(self, params: Iterable[Any], defaults: Group) -> None:
        op = type(self).__name__
        if isinstance(params, Tensor):
            raise arguments.wrong_type(op, "params", "an iterable of Tensors or dicts", params)
        self.defaults = defaults
        self.state: defaultdict[Tensor, dict[str, Any]] = defaultdict(dict)
        self.param_groups: list[Group] = []
        if not (given := list(params)):
            raise ValueError(f"{op}: params is empty")
        for group in given if isinstance(given[0], dict) else [{"params": given}]:
            self.add_param_group(group)

    def _check(self, group: Group) -> None:
        """Raises if the settings are not valid."""

    def add_param_group(self, param_group: Group) -> None:
        op, given = type(self).__name__, param_group["params"]
        if isinstance(given, set):
            raise TypeError(f"{op}: params must not be a set, whose order changes between runs")
        params = [given] if isinstance(given, Tensor) else list(given)
        if params and all(isinstance(x, tuple) for x in params):
            param_group["param_names"], params = [x[0] for x in params], [x[1] for x in params]
        taken = {id(x) for group in self.param_groups for x in group["params"]}
        for k, x in enumerate(params):
            if not arguments.tensor(op, "each of params", x).is_leaf:
                raise ValueError(f"{op}: parameter {k} is not a leaf, so it gets no gradient")
            if id(x) in taken:
                raise ValueError(f"{op}: parameter {k} is already in another group")
        param_group.update(self.defaults | param_group, params=params)
        self._check(param_group)
        self.param_groups.append(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients([x for group in self.param_groups for x in group["params"]], set_to_none)

    def step(self, closure: Closure | None = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define step")

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, with a number for each parameter. Tensors are not copied."""
        numbers: dict[int, int] = {}
        groups = [
            group | {"params": [numbers.setdefault(id(x), len(numbers)) for x in group["params"]]}
            for group in self.param_groups
        ]
        state = {numbers[id(x)]: kept for x, kept in self.state.items() if id(x) in numbers}
        return {"state": state, "param_groups": groups}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Loads a copy of the state, which may come from the same optimiser in PyTorch."""
        saved = copy.deepcopy(_restored(state_dict["param_groups"]))
        sizes = [[len(group["params"]) for group in x] for x in (saved, self.param_groups)]
        if sizes[0] != sizes[1]:
            raise ValueError(
                f"load_state_dict: the groups have {sizes[0]} parameters in state_dict, but "
                f"{sizes[1]} in the optimiser"
            )
        state, groups = {}, []
        for new, old in zip(saved, self.param_groups, strict=True):
            for number, parameter in zip(new["params"], old["params"], strict=True):
                if number in state_dict["state"]:
                    state[parameter] = _restored(state_dict["state"][number], parameter)
            names = {"param_names": old["param_names"]} if "param_names" in old else {}
            groups.append(self.defaults | names | new | {"params": old["params"]})
        self.__setstate__({"state": defaultdict(dict, state), "param_groups": groups})

    def __setstate__(self, state: dict[str, Any]) -> None:
        """As in PyTorch, a subclass overrides this to adjust what was loaded."""
        vars(self).update(state)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {number}")
            lines += [f"    {name}: {group[name]}" for name in sorted(group) if name != "params"]
        return "\n".join([*lines, ")"])
