"""`state_dict` and `load_state_dict`. Subclasses may override the same methods as in PyTorch."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, ClassVar, NamedTuple

from flowjit.core import arguments
from flowjit.core.grad_mode import no_grad
from flowjit.core.tensor import Tensor
from flowjit.nn.modules.hooks import hooks_of
from flowjit.nn.parameter import is_lazy
from flowjit.ops.interop.numpy import from_pytorch, is_pytorch_tensor
from flowjit.ops.parameter import Parameter

State = dict[str, Any]
_EXTRA = "_extra_state"


class IncompatibleKeys(NamedTuple):
    missing_keys: list[str]
    unexpected_keys: list[str]

    def __repr__(self) -> str:
        if not (self.missing_keys or self.unexpected_keys):
            return "<All keys matched successfully>"
        return f"IncompatibleKeys(missing_keys={self[0]}, unexpected_keys={self[1]})"


def _tensors(module: Stateful) -> dict[str, Tensor]:
    unsaved = module._non_persistent_buffers_set
    buffers = {name: x for name, x in module._buffers.items() if name not in unsaved}
    return {name: x for name, x in {**module._parameters, **buffers}.items() if x is not None}


def _overrides(module: Stateful, method: str) -> bool:
    return getattr(type(module), method) is not getattr(Stateful, method)


def _walk(
    module: Stateful, state: State, prefix: str, keys: IncompatibleKeys | None = None
) -> Iterator[tuple[Stateful, State, str]]:
    """Yields each module with its part of `state`, which it may edit for its children.

    With `keys`, it calls each module's hooks for the end of loading, after its children.
    """
    yield module, state, prefix
    for name, child in module._modules.items():
        if child is not None:
            path = f"{prefix}{name}."
            part = {k: x for k, x in state.items() if k.startswith(path)}
            yield from _walk(child, part, path, keys)
    for hook in () if keys is None else hooks_of(module, "load").values():
        hook(module, keys)


def _has_own_loading(module: Stateful) -> bool:
    has_hooks = hooks_of(module, "before load") or hooks_of(module, "load")
    return bool(has_hooks) or _overrides(module, "_load_from_state_dict")


def _load(
    root: Stateful, given: Mapping[str, Any], strict: bool, metadata: State
) -> IncompatibleKeys:
    keys, errors = IncompatibleKeys([], []), list[str]()
    for module, state, prefix in _walk(root, dict(given), "", keys):
        module._load_from_state_dict(state, prefix, dict(metadata), True, *keys, errors)
    named = zip(("Missing", "Unexpected"), keys, strict=True)
    errors[:0] = [f"{kind} key(s) in state_dict: {x}" for kind, x in named if strict and x]
    if errors:
        raise RuntimeError("\n\t".join([f"load_state_dict: {type(root).__name__}:", *errors]))
    return keys


def _load_tensor(module: Stateful, name: str, old: Tensor, source: Tensor, assign: bool) -> None:
    if not assign:
        with no_grad():
            old.copy_(source)
    elif not isinstance(old, Parameter):
        setattr(module, name, source)
    elif isinstance(source, Parameter):  # It stays one object, so tied weights stay tied.
        setattr(module, name, source.requires_grad_(old.requires_grad))
    else:
        setattr(module, name, Parameter(source, old.requires_grad))


@contextmanager
def _keeping_ties(root: Stateful) -> Iterator[None]:
    """Ties shared tensors again afterwards. The last one assigned wins, as it does when copying."""
    places: dict[Tensor, list[tuple[State, str]]] = {}
    for module, *_ in _walk(root, {}, ""):
        for table in (module._parameters, module._buffers):
            for name, tensor in table.items():
                if tensor is not None:
                    places.setdefault(tensor, []).append((table, name))
    try:
        yield
    finally:
        for old, entries in places.items():
            held = [(table, name) for table, name in entries if table.get(name) is not None]
            if assigned := [table[name] for table, name in held if table[name] is not old]:
                for table, name in held:
                    table[name] = assigned[-1]


def _converted(value: Any, assign: bool) -> Any:
    """Converts a PyTorch tensor. If that fails, it is an error only for a key that is loaded."""
    try:
        return from_pytorch(value, share=assign)
    except (BufferError, RuntimeError, TypeError):
        return value


def _load_error(key: str, old: Tensor, source: Any, assign: bool) -> str | None:
    if is_pytorch_tensor(source):
        found = f"{source.dtype} with the layout {source.layout} on {source.device}"
        return f"{key} is a PyTorch tensor that flowjit cannot convert: it is {found}"
    if not isinstance(source, Tensor):
        return f"{key} must be {arguments.mismatch('a Tensor', source)}"
    if source.shape != old.shape:
        return (
            f"size mismatch for {key}: the model has shape {list(old.shape)}, and "
            f"state_dict has {arguments.describe(source)}"
        )
    if assign and isinstance(old, Parameter) and old.requires_grad > source.dtype.is_differentiable:
        return f"{key} requires a gradient, so it cannot be {arguments.describe(source)}"
    return None


class Stateful:
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Any]
    _non_persistent_buffers_set: set[str]
    # Keys that may be missing, because older published weights do not have them.
    _optional_state_keys: ClassVar[tuple[str, ...]] = ()

    def get_extra_state(self) -> Any:
        """Define this and `set_extra_state` to keep something other than tensors."""
        raise NotImplementedError(f"{type(self).__name__} does not define get_extra_state")

    def set_extra_state(self, state: Any) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not define set_extra_state")

    def _save_to_state_dict(self, destination: State, prefix: str, keep_vars: bool) -> None:
        for name, tensor in _tensors(self).items():
            destination[prefix + name] = tensor if keep_vars or is_lazy(tensor) else tensor.detach()
        if _overrides(self, "get_extra_state"):
            destination[prefix + _EXTRA] = self.get_extra_state()

    def state_dict(
        self, *, destination: State | None = None, prefix: str = "", keep_vars: bool = False
    ) -> State:
        """The parameters and persistent buffers by their paths. They are not copied."""
        state = OrderedDict() if destination is None else destination
        for hook in hooks_of(self, "before save").values():
            hook(self, prefix, keep_vars)
        self._save_to_state_dict(state, prefix, keep_vars)
        for name, child in self._modules.items():
            if child is not None:
                child.state_dict(destination=state, prefix=f"{prefix}{name}.", keep_vars=keep_vars)
        for hook in hooks_of(self, "save").values():
            changed = hook(self, state, prefix, {})
            state = state if changed is None else changed
        return state

    def _load_from_state_dict(
        self,
        state_dict: State,
        prefix: str,
        local_metadata: State,
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        given_lists = missing_keys, unexpected_keys, error_msgs
        for hook in hooks_of(self, "before load").values():
            hook(self, state_dict, prefix, local_metadata, strict, *given_lists)
        own, writes = _tensors(self), not local_metadata.get("only_check")
        assign = local_metadata.get("assign_to_params_buffers", False)
        wanted = [*own, *[_EXTRA] * _overrides(self, "set_extra_state")]
        given = {k.removeprefix(prefix): x for k, x in state_dict.items() if k.startswith(prefix)}
        if strict:
            absent = (x for x in wanted if x not in given and x not in self._optional_state_keys)
            missing_keys += [prefix + name for name in absent]
            for name in given:
                child, dot, _ = name.partition(".")
                if name not in wanted and not (dot and self._modules.get(child) is not None):
                    unexpected_keys.append(prefix + name)
        for name in filter(given.__contains__, own):
            source = given[name]
            if is_lazy(source) and is_lazy(own[name]):
                continue
            if isinstance(source, Tensor) and not own[name].shape and source.shape == (1,):
                source = source[0]  # Old files store a scalar with the shape [1].
            if error := _load_error(prefix + name, own[name], source, assign):
                error_msgs.append(error)
            elif writes:
                _load_tensor(self, name, own[name], source, assign)
        if writes and _EXTRA in wanted and _EXTRA in given:
            self.set_extra_state(given[_EXTRA])

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> IncompatibleKeys:
        """Checks all the tensors, then copies them in, or with `assign` uses them as they are.

        They may be PyTorch tensors. Weights that are tied in the module stay tied.
        """
        if not isinstance(state_dict, Mapping):
            raise arguments.wrong_type("load_state_dict", "state_dict", "a dict", state_dict)
        for key in state_dict:
            arguments.string("load_state_dict", "each key", key)
        state = {key: _converted(value, assign) for key, value in state_dict.items()}
        metadata = {"assign_to_params_buffers": assign}
        # No dry run for a user's own loading code: it must run once, and may read the writes.
        if not any(_has_own_loading(x) for x, *_ in _walk(self, {}, "")):
            _load(self, state, strict, metadata | {"only_check": True})
        with _keeping_ties(self) if assign else nullcontext():
            return _load(self, state, strict, metadata)
