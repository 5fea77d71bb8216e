"""`Optimizer`, the base class: parameter groups, per-parameter state, and state dicts."""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, TypeAlias

from flowjit.core import arguments
from flowjit.core.grad_mode import enable_grad, no_grad
from flowjit.core.node import RemovableHandle
from flowjit.core.rollback import Journaled
from flowjit.core.tensor import Tensor
from flowjit.ops.interop.numpy import from_pytorch
from flowjit.ops.nn.gradients import clear_gradients

__all__ = ["Optimizer"]

Group = dict[str, Any]
Closure = Callable[[], Any]
Hook = Callable[..., Any]
Hooks = dict[str, dict[object, Hook]]  # By the name of the event.
ParamsT: TypeAlias = Iterable[Any]
StateDict: TypeAlias = dict[str, Any]

required = object()  # Optimisers written for PyTorch use it as the default of a setting with none.
_global_hooks: Hooks = {}


def _add_hook(hooks: Hooks, event: str, hook: Hook, prepend: bool = False) -> RemovableHandle:
    return RemovableHandle(hooks.setdefault(event, {}), hook, prepend)


def register_optimizer_step_pre_hook(hook: Hook) -> RemovableHandle:
    """`register_step_pre_hook`, for every optimiser."""
    return _add_hook(_global_hooks, "step_pre", hook)


def register_optimizer_step_post_hook(hook: Hook) -> RemovableHandle:
    """`register_step_post_hook`, for every optimiser."""
    return _add_hook(_global_hooks, "step_post", hook)


def _listed(event: str, *tables: Hooks) -> list[Hook]:
    return [hook for hooks in tables for hook in hooks.get(event, {}).values()]


def _with_hooks(step: Hook) -> Hook:
    @wraps(step)
    def hooked(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
        # A subclass that calls its parent's `step` has run the hooks already.
        if not (self._hooks or _global_hooks) or type(self).step is not hooked:
            return step(self, *args, **kwargs)
        args = (self, *args)
        for hook in _listed("step_pre", _global_hooks, self._hooks):
            if (changed := hook(self, args, kwargs)) is not None:
                if not (isinstance(changed, tuple) and len(changed) == 2):
                    raise RuntimeError(f"step: a hook returned {changed!r}, not (args, kwargs)")
                args, kwargs = changed
        loss = step(*args, **kwargs)
        for hook in _listed("step_post", self._hooks, _global_hooks):
            hook(self, args, kwargs)
        return loss

    return hooked


def require_not_negative(optimizer: Optimizer, group: Group, *names: str) -> None:
    for name in names:
        if not group.get(name, 0) >= 0:
            op = type(optimizer).__name__
            raise ValueError(f"{op}: {name} must not be negative, but is {group[name]}")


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
    is_alike = value.dtype.is_complex == parameter.dtype.is_complex
    is_inexact = value.is_floating_point() or value.is_complex()
    dtype = parameter.dtype if is_alike and is_inexact else value.dtype
    if value.shape == parameter.shape and dtype is parameter.dtype:
        return parameter.detach().clone().copy_(value.detach())  # With the parameter's strides.
    return value.detach().to(parameter.device, dtype, copy=True)


class Optimizer(Journaled):
    """`params` lists tensors, pairs of a name and a tensor, or dicts with settings of their own."""

    _hooks = Hooks()  # It stays empty. An optimiser with hooks has its own.

    def __init_subclass__(cls: Any, **options: Any) -> None:
        super().__init_subclass__(**options)
        if callable(step := vars(cls).get("step")):
            cls.step = _with_hooks(step)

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
        if missing := [name for name, value in param_group.items() if value is required]:
            raise ValueError(f"{op}: a group has no value for {missing[0]}")
        self._check(param_group)
        self.param_groups.append(param_group)

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients([x for group in self.param_groups for x in group["params"]], set_to_none)

    def step(self, closure: Closure | None = None) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define step")

    def state_dict(self) -> dict[str, Any]:
        """The state and the groups, with a number for each parameter. Tensors are not copied."""
        for hook in _listed("state_dict_pre", self._hooks):
            hook(self)
        numbers: dict[int, int] = {}
        groups = [
            group | {"params": [numbers.setdefault(id(x), len(numbers)) for x in group["params"]]}
            for group in self.param_groups
        ]
        state = {numbers[id(x)]: kept for x, kept in self.state.items() if id(x) in numbers}
        return self._filtered("state_dict_post", {"state": state, "param_groups": groups})

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Loads a copy of the state, which may come from the same optimiser in PyTorch."""
        state_dict = self._filtered("load_pre", dict(state_dict))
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
        for hook in _listed("load_post", self._hooks):
            hook(self)

    def _filtered(self, event: str, state_dict: StateDict) -> StateDict:
        for hook in _listed(event, self._hooks):
            state_dict = state_dict if (changed := hook(self, state_dict)) is None else changed
        return state_dict

    def _register(self, event: str, hook: Hook, prepend: bool = False) -> RemovableHandle:
        return _add_hook(vars(self).setdefault("_hooks", {}), event, hook, prepend)

    def register_step_pre_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook(optimizer, args, kwargs)` before each step. It may return new arguments."""
        return self._register("step_pre", hook)

    def register_step_post_hook(self, hook: Hook) -> RemovableHandle:
        """Calls `hook(optimizer, args, kwargs)` after each step."""
        return self._register("step_post", hook)

    def register_state_dict_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(optimizer)` before `state_dict`."""
        return self._register("state_dict_pre", hook, prepend)

    def register_state_dict_post_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """Calls `hook(optimizer, state_dict)` after `state_dict`. It may return a new dict."""
        return self._register("state_dict_post", hook, prepend)

    def register_load_state_dict_pre_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        """Calls `hook(optimizer, state_dict)` before loading. It may return a new dict."""
        return self._register("load_pre", hook, prepend)

    def register_load_state_dict_post_hook(
        self, hook: Hook, prepend: bool = False
    ) -> RemovableHandle:
        """Calls `hook(optimizer)` after loading."""
        return self._register("load_post", hook, prepend)

    def __getstate__(self) -> dict[str, Any]:
        return {name: x for name, x in vars(self).items() if name != "_hooks"}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """As in PyTorch, a subclass overrides this to adjust what was loaded."""
        vars(self).update(state)

    def __repr__(self) -> str:
        lines = [f"{type(self).__name__} ("]
        for number, group in enumerate(self.param_groups):
            lines.append(f"Parameter Group {number}")
            lines += [f"    {name}: {group[name]}" for name in sorted(group) if name != "params"]
        return "\n".join([*lines, ")"])


class ComposedOptimizer(Optimizer):
    """The base of those that update one parameter at a time, by ordinary ops."""

    def _update(self, x: Tensor, grad: Tensor, group: Group) -> None:
        raise NotImplementedError

    def step(self, closure: Closure | None = None) -> Any:
        """Updates each parameter that has a gradient. Returns the loss from `closure`."""
        loss = None if closure is None else enable_grad()(closure)()
        with no_grad():
            for group in self.param_groups:
                for x in group["params"]:
                    if x.grad is not None:
                        self._update(x, x.grad, group)
        return loss
