"""Makes a module's tensor a function of other tensors, as in `torch.nn.utils.parametrize`."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from flowjit._pickling import publish as _publish
from flowjit.core import arguments
from flowjit.core.grad_mode import no_grad
from flowjit.core.tensor import Tensor
from flowjit.nn.modules.container import ModuleDict, ModuleList
from flowjit.nn.modules.module import Module
from flowjit.ops.parameter import Parameter

__all__ = [
    "ParametrizationList", "cached", "is_parametrized", "register_parametrization",
    "remove_parametrizations", "transfer_parametrizations_and_params",
    "type_before_parametrizations",
]  # fmt: skip

_cache: ContextVar[dict[Module, Tensor] | None] = ContextVar("parametrize", default=None)


@contextmanager
def cached() -> Iterator[None]:
    """In its block, each parametrized tensor is computed only once."""
    token = _cache.set({} if _cache.get() is None else _cache.get())
    try:
        yield
    finally:
        _cache.reset(token)


def _register(module: Module, name: str, tensor: Tensor) -> None:
    if isinstance(tensor, Parameter):
        module.register_parameter(name, tensor)
    else:
        module.register_buffer(name, tensor)


def _require_like(what: str, found: Any, like: Tensor, in_shape: bool = True) -> None:
    if not (
        isinstance(found, Tensor)
        and found.dtype is like.dtype
        and (found.shape == like.shape or not in_shape)
    ):
        raise ValueError(
            f"parametrize: {what} must be {like.dtype.name} of shape {list(like.shape)}, not "
            f"{arguments.describe(found)}"
        )


def _inverse_if_any(module: Module, value: Any) -> Any:
    try:
        return module.right_inverse(value) if hasattr(module, "right_inverse") else value
    except NotImplementedError:
        return value


class ParametrizationList(ModuleList):
    """A chain of parametrizations, with its input: `original`, or `original0`, `original1`, ..."""

    def __init__(self, modules: Sequence[Module], original: Tensor, unsafe: bool = False) -> None:
        if not modules:
            raise ValueError("ParametrizationList: modules is empty")
        super().__init__(modules)
        like, new = original.detach(), original
        with no_grad():
            for module in reversed(list(self)):
                new = _inverse_if_any(module, new)
        self.unsafe, self.is_tensor = unsafe, isinstance(new, Tensor)
        self.ntensors = 1 if self.is_tensor else len(new)
        if self.is_tensor:
            _require_like("the result of right_inverse", new, like, in_shape=False)
            original.data = new.detach()  # It stays one object, since an optimiser may hold it.
            _register(self, "original", original)
        else:
            for name, x in zip(self._names(), new, strict=True):
                x = arguments.tensor("parametrize", "each result of right_inverse", x).detach()
                x = Parameter(x, False) if isinstance(original, Parameter) else x
                _register(self, name, x.requires_grad_(original.requires_grad))
        if not unsafe:
            _require_like("the result, unless unsafe=True,", self(), like)

    def _names(self) -> list[str]:
        return ["original"] if self.is_tensor else [f"original{k}" for k in range(self.ntensors)]

    def right_inverse(self, value: Any) -> None:
        """Sets the originals so that the chain gives `value`."""
        with no_grad():
            for module in reversed(list(self)):
                if not hasattr(module, "right_inverse"):
                    raise RuntimeError(f"parametrize: {type(module).__name__} has no right_inverse")
                value = module.right_inverse(value)
        originals = [getattr(self, name) for name in self._names()]
        pairs = list(zip(originals, [value] if self.is_tensor else value, strict=True))
        for old, new in pairs:
            _require_like("the result of right_inverse", new, old, in_shape=False)
        for old, new in pairs:
            old.data = new.detach()

    def forward(self) -> Any:
        values = [getattr(self, name) for name in self._names()]
        for module in self:
            values = [module(*values)]
        return values[0]


def _read(name: str, module: Module) -> Any:
    chain, cache = module.parametrizations[name], _cache.get()
    if cache is None:
        return chain()
    if chain not in cache:
        cache[chain] = chain()
    return cache[chain]


def _write(name: str, module: Module, value: Tensor) -> None:
    module.parametrizations[name].right_inverse(value)


def _refuse_pickling(module: Module) -> Any:
    raise RuntimeError(f"{type(module).__name__} cannot be pickled: save its state_dict instead")


def _deep_copy(module: Module, memo: dict[int, Any]) -> Module:
    made = memo[id(module)] = object.__new__(type(module))
    vars(made).update(copy.deepcopy(vars(module), memo))
    return made


def _update_class(module: Module, plain: type[Module]) -> None:
    """Gives the module a new subclass of `plain`, with a property for each parametrized tensor."""
    members: dict[str, Any] = {"__getstate__": _refuse_pickling}
    members["__deepcopy__"] = getattr(plain, "__deepcopy__", _deep_copy)
    for name in module.parametrizations:
        members[name] = property(partial(_read, name), partial(_write, name))
    module.__class__ = type(f"Parametrized{plain.__name__}", (plain,), members)


def is_parametrized(module: Module, tensor_name: str | None = None) -> bool:
    """Whether that tensor has a parametrization, or by default whether any has."""
    chains = getattr(module, "parametrizations", None)
    return isinstance(chains, ModuleDict) and (
        len(chains) > 0 if tensor_name is None else tensor_name in chains
    )


def type_before_parametrizations(module: Module) -> Any:
    return type(module).__bases__[0] if is_parametrized(module) else type(module)


def _attach(module: Module, name: str, chain: ParametrizationList) -> None:
    plain = type_before_parametrizations(module)
    if not is_parametrized(module):
        module.parametrizations = ModuleDict()
    delattr(module, name)
    module.parametrizations[name] = chain
    _update_class(module, plain)


def register_parametrization(
    module: Module, tensor_name: str, parametrization: Module, *, unsafe: bool = False
) -> Module:
    """Makes each read of `module.<tensor_name>` give `parametrization` of what it gave before.

    Unless `unsafe`, it checks that the shape and the dtype stay the same.
    """
    parametrization.train(module.training)
    if is_parametrized(module, tensor_name):
        chain = module.parametrizations[tensor_name]
        if not unsafe:
            old = chain()
            _require_like("the result, unless unsafe=True,", parametrization(old), old)
            _require_like("the result of right_inverse", _inverse_if_any(parametrization, old), old)
        chain.append(parametrization).unsafe |= unsafe
    elif (original := (module._parameters | module._buffers).get(tensor_name)) is not None:
        _attach(module, tensor_name, ParametrizationList([parametrization], original, unsafe))
    else:
        raise ValueError(f"register_parametrization: the module has no tensor {tensor_name!r}")
    return module


def remove_parametrizations(
    module: Module, tensor_name: str, leave_parametrized: bool = True
) -> Module:
    """Leaves a plain tensor, which has the present value or else that of the original."""
    if not is_parametrized(module, tensor_name):
        raise ValueError(f"remove_parametrizations: {tensor_name!r} is not parametrized")
    chain, plain = module.parametrizations[tensor_name], type_before_parametrizations(module)
    if chain.is_tensor:
        tensor = chain.original
        if leave_parametrized:
            tensor.data = chain().detach()
    elif leave_parametrized:
        tensor, first = chain().detach(), chain.original0
        tensor = Parameter(tensor, first.requires_grad) if isinstance(first, Parameter) else tensor
    else:
        raise ValueError(f"remove_parametrizations: {tensor_name!r} has several originals")
    del module.parametrizations[tensor_name]
    if is_parametrized(module):
        _update_class(module, plain)
    else:
        del module.parametrizations
        module.__class__ = plain
    _register(module, tensor_name, tensor)
    return module


def transfer_parametrizations_and_params(
    from_module: Module, to_module: Module, tensor_name: str | None = None
) -> Module:
    """Gives `to_module` the same parametrizations, over the same original tensors."""
    chains = from_module.parametrizations if is_parametrized(from_module) else {}
    for name in chains if tensor_name is None else [tensor_name]:
        if not hasattr(to_module, name):
            setattr(to_module, name, Parameter(getattr(from_module, name)))
        for parametrization in chains[name]:
            register_parametrization(to_module, name, parametrization)
        for original in chains[name]._names():
            setattr(to_module.parametrizations[name], original, getattr(chains[name], original))
    return to_module


_publish(__name__)
