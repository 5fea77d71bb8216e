"""`Module.__call__`, and the hooks of a module."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from flowjit.core.autograd_graph import requires_grad
from flowjit.core.custom_vjp import custom_vjp
from flowjit.core.grad_mode import mode
from flowjit.core.node import RemovableHandle
from flowjit.core.tensor import Tensor
from flowjit.core.vjp import Vjp

Hook = Callable[..., Any]

# PyTorch's attributes for each kind of hook. Programs assign an empty dict to one to clear it.
PYTORCH_HOOK_TABLES = {
    "_forward_pre_hooks": "before forward",
    "_forward_hooks": "forward",
    "_backward_pre_hooks": "before backward",
    "_backward_hooks": "backward",
    "_state_dict_pre_hooks": "before save",
    "_state_dict_hooks": "save",
    "_load_state_dict_pre_hooks": "before load",
    "_load_state_dict_post_hooks": "load",
}


class _HookEntry(NamedTuple):
    """A registered hook. Pickles hold these, so the values of `when` must not change."""

    when: str
    hook: Hook
    with_kwargs: bool = False
    always: bool = False


def hooks_of(module: Any, when: str) -> dict[object, Hook]:
    """The hooks of one kind, by their keys in `module._Hooked__hooks`."""
    return {key: x.hook for key, x in module._Hooked__hooks.items() if x.when == when}


def clear_hooks(module: Any, table: str, assigned: Any) -> None:
    if assigned:
        raise NotImplementedError(
            f"{type(module).__name__}.{table}: only an empty dict can be assigned; add hooks with "
            "the register methods"
        )
    for key in hooks_of(module, PYTORCH_HOOK_TABLES[table]):
        del module._Hooked__hooks[key]


def _without_module(hook: Hook, module: Any, *args: Any) -> Any:
    return hook(*args)


def _as_tuple(value: Any) -> tuple[Any, ...]:
    return value if isinstance(value, tuple) else (value,)


@custom_vjp(
    "hook",
    Vjp("rule *tensors", lambda grads, rule: rule(grads), results="*copies", on_complex="as_is"),
)
def _copies(rule: Callable[[Any], Any], *tensors: Any) -> list[Any]:
    """Copies of the tensors, whose gradients pass through `rule`."""
    return [x.clone() for x in tensors]


def _hooked(values: tuple[Any, ...], hook: Callable[[tuple[Any, ...]], Any]) -> tuple[Any, ...]:
    """Copies of the values. In backward, `hook` sees all their gradients, and returns them."""
    places = [k for k, x in enumerate(values) if requires_grad(x)]

    def among(others: Any, found: Any) -> tuple[Any, ...]:
        new = dict(zip(places, found, strict=True))
        return tuple(new.get(k, x) for k, x in enumerate(others))

    def rule(grads: Any) -> list[Any]:
        changed = hook(among([None] * len(values), grads))
        return [changed[k] for k in places]

    copies = _copies(rule, *(values[k] for k in places))
    return among(values, copies) if places else values


class _BackwardHooks:
    def __init__(self, module: Hooked, entries: list[_HookEntry], args: tuple[Any, ...]) -> None:
        self.module, self.entries, self.grad_outputs = module, entries, ()
        self.has_inputs, self.no_gradients = any(map(requires_grad, args)), (None,) * len(args)

    def _run_hooks(self, when: str, grads: tuple[Any, ...], *more: Any) -> Any:
        for entry in self.entries:
            if entry.when == when and (new := entry.hook(self.module, grads, *more)) is not None:
                if len(new) != len(grads):
                    raise RuntimeError(f"a hook returned {len(new)} gradients for {len(grads)}")
                grads = tuple(new)
        return grads

    def on_grad_outputs(self, grads: tuple[Any, ...]) -> Any:
        self.grad_outputs = grads = self._run_hooks("before backward", grads)
        if not self.has_inputs:
            self.on_grad_inputs(self.no_gradients)
        return grads

    def on_grad_inputs(self, grads: tuple[Any, ...]) -> Any:
        outputs, self.grad_outputs = self.grad_outputs, ()
        return self._run_hooks("backward", grads, outputs) if outputs else grads


class Hooked:
    """The hooks of `Module`. Pickles hold `_Hooked__hooks`, so the class must keep its name."""

    __hooks: dict[object, _HookEntry]

    def __init__(self) -> None:
        vars(self)["_Hooked__hooks"] = {}

    def register_forward_pre_hook(
        self, hook: Hook, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """`hook(module, args)` may return other arguments."""
        entry = _HookEntry("before forward", hook, with_kwargs)
        return RemovableHandle(self.__hooks, entry, prepend)

    def register_forward_hook(
        self,
        hook: Hook,
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """`hook(module, args, output)` may return another output."""
        entry = _HookEntry("forward", hook, with_kwargs, always_call)
        return RemovableHandle(self.__hooks, entry, prepend)

    def register_full_backward_pre_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(module, grad_output)` may return another `grad_output`."""
        return RemovableHandle(self.__hooks, _HookEntry("before backward", hook), prepend)

    def register_full_backward_hook(self, hook: Hook, prepend: bool = False) -> RemovableHandle:
        """`hook(module, grad_input, grad_output)` may return another `grad_input`."""
        return RemovableHandle(self.__hooks, _HookEntry("backward", hook), prepend)

    def register_backward_hook(self, hook: Hook) -> RemovableHandle:
        """The old name, which here registers a full backward hook."""
        return self.register_full_backward_hook(hook)

    def register_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(module, prefix, keep_vars)` runs before the module adds its state."""
        return RemovableHandle(self.__hooks, _HookEntry("before save", hook))

    def register_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(module, state_dict, prefix, local_metadata)` may edit the state in place."""
        return RemovableHandle(self.__hooks, _HookEntry("save", hook))

    def register_load_state_dict_pre_hook(self, hook: Hook) -> RemovableHandle:
        """`hook` takes the module, then the arguments of `_load_from_state_dict`."""
        return RemovableHandle(self.__hooks, _HookEntry("before load", hook))

    def register_load_state_dict_post_hook(self, hook: Hook) -> RemovableHandle:
        """`hook(module, incompatible_keys)` may edit the two lists of keys in place."""
        return RemovableHandle(self.__hooks, _HookEntry("load", hook))

    _register_state_dict_hook = register_state_dict_post_hook

    def _register_load_state_dict_pre_hook(
        self, hook: Hook, with_module: bool = False
    ) -> RemovableHandle:
        given = hook if with_module else partial(_without_module, hook)
        return self.register_load_state_dict_pre_hook(given)

    def __missing_forward(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define forward")

    forward: Callable[..., Any] = __missing_forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if not self.__hooks:
            return self.forward(*args, **kwargs) if kwargs else self.forward(*args)
        if compiled := self.__hooks.get("compiled"):
            return compiled.hook(self.__call_with_hooks, args, kwargs)
        return self.__call_with_hooks(args, kwargs)

    def __forward_hooks(self) -> dict[object, _HookEntry]:
        return {key: x for key, x in self.__hooks.items() if x.when == "forward"}

    def __call_with_hooks(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        entries, called = list(self.__hooks.values()), set()
        backward, output = None, None

        def after(entry: _HookEntry) -> Any:
            changed = entry.hook(self, args, *[kwargs] * entry.with_kwargs, output)
            return output if changed is None else changed

        try:
            for entry in (x for x in entries if x.when == "before forward"):
                if entry.with_kwargs:
                    args, kwargs = entry.hook(self, args, kwargs) or (args, kwargs)
                elif (changed := entry.hook(self, args)) is not None:
                    args = _as_tuple(changed)
            if mode.enabled and any(x.when.endswith("backward") for x in entries):
                backward = _BackwardHooks(self, entries, args)
                args = _hooked(args, backward.on_grad_inputs)
            output = self.forward(*args, **kwargs)
            # They are listed only now, since the call may have added or removed some.
            for key, entry in self.__forward_hooks().items():
                called.add(key)
                output = after(entry)
        except Exception:
            for key, entry in self.__forward_hooks().items():
                try:
                    output = after(entry) if entry.always and key not in called else output
                except Exception as error:  # The first error is the one to raise.
                    warnings.warn(f"a hook with always_call=True raised {error!r}", stacklevel=3)
            raise
        if backward is None:
            return output
        if not isinstance(output, Tensor | tuple):
            warnings.warn(
                f"{type(self).__name__}: backward hooks need a tensor or a tuple as the output, so "
                f"they are not called for a {type(output).__name__}",
                stacklevel=3,
            )
        hooked = _hooked(_as_tuple(output), backward.on_grad_outputs)
        return getattr(output, "_make", tuple)(hooked) if isinstance(output, tuple) else hooked[0]
