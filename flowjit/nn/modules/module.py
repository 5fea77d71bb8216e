"""`Module`, the base of layers and models: a tree of parameters, buffers and other modules."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from flowjit.compiler.compile import compile as compile_function
from flowjit.core import arguments
from flowjit.core import device as devices
from flowjit.core.grad_mode import no_grad
from flowjit.core.tensor import Tensor, rebind
from flowjit.ir.dtypes import BF16, F16, F32, F64, DType
from flowjit.nn.modules.hooks import PYTORCH_HOOK_TABLES, Hooked, _HookEntry, clear_hooks
from flowjit.nn.modules.members import TABLES, Members, Shortcuts, drop_shortcut
from flowjit.nn.modules.state_dict import Stateful
from flowjit.nn.parameter import is_lazy
from flowjit.ops.creation import empty_like
from flowjit.ops.nn.gradients import clear_gradients
from flowjit.ops.parameter import Parameter


def _joined(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def describe(module: Module, children: list[str]) -> str:
    """A module's `repr`, with these lines for its children."""
    lines = module.extra_repr().splitlines()
    if len(lines) <= 1 and not children:
        return f"{module._get_name()}({''.join(lines)})"
    body = textwrap.indent("\n".join(lines + children), "  ")
    return f"{module._get_name()}(\n{body}\n)"


def _compiled_call(function: Callable[..., Any], *args: Any) -> Any:
    return compile_function(function)(*args)


class Module(Members, Hooked, Stateful, Shortcuts):
    """A subclass defines `forward`. Parameters and modules that it assigns are registered.

    >>> class Scale(flow.nn.Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.factor = flow.nn.Parameter(flow.tensor(2.0))
    ...
    ...     def forward(self, x):
    ...         return self.factor * x
    >>> Scale()(flow.tensor(4.0)).item(), list(Scale().state_dict())
    (8.0, ['factor'])
    """

    # Private methods have two underscores, so that they cannot clash with those of a subclass.
    training: bool

    def __init__(self) -> None:
        super().__init__()
        vars(self).update({table: {} for table in TABLES})
        vars(self).update(training=True, _non_persistent_buffers_set=set())

    def __register(self, table: str, name: str, value: Any, kind: Any) -> None:
        op = f"{type(self).__name__}.{name}"
        if table not in vars(self):
            raise AttributeError(f"{op}: call Module.__init__() before assigning it")
        arguments.string(op, "name", name)
        if not name or "." in name or (hasattr(self, name) and name not in vars(self)[table]):
            raise KeyError(f"{op}: the name is empty, has a dot, or is taken")
        if value is not None and not isinstance(value, kind):
            raise arguments.wrong_type(op, "the value", f"a {kind.__name__} or None", value)
        vars(self)[table][name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        self.__register("_parameters", name, param, Parameter)

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        """Adds a tensor that `to` moves with the module. If `persistent`, `state_dict` has it."""
        self.__register("_buffers", name, tensor, Tensor)
        unsaved = self._non_persistent_buffers_set
        (unsaved.discard if persistent else unsaved.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        self.__register("_modules", name, module, Module)

    register_module = add_module

    def __setattr__(self, name: str, value: Any) -> None:
        own = vars(self)
        for table, kind in (("_parameters", Parameter), ("_modules", Module)):
            if isinstance(value, kind) or name in own.get(table, ()):
                if isinstance(value, kind):
                    for other in (own, *(own.get(x, {}) for x in TABLES if x != table)):
                        other.pop(name, None)
                if kind is Parameter:  # A subclass may override the method.
                    return self.register_parameter(name, value)
                return self.__register(table, name, value, kind)
        if isinstance(value, Tensor) and "_is_buffer" in (marks := vars(value)):
            own.pop(name, None)
            return self.register_buffer(name, value, marks["persistent"])
        if name in own.get("_buffers", ()):
            return self.__register("_buffers", name, value, Tensor)
        if name in PYTORCH_HOOK_TABLES:
            return clear_hooks(self, name, value)
        drop_shortcut(type(self), name)
        return object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        self._non_persistent_buffers_set.discard(name)
        for table in TABLES:
            if name in vars(self)[table]:
                del vars(self)[table][name]
                return
        drop_shortcut(type(self), name)
        object.__delattr__(self, name)

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        """This module and all its descendants, each with its path."""
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, child in self._modules.items():
            if child is not None:
                yield from child.named_modules(memo, _joined(prefix, name), remove_duplicate)

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return self.__members("_modules", "", recurse=False, remove_duplicate=True)

    def __members(
        self, table: str, prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        seen = set()
        owners = self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]
        for path, owner in owners:
            for name, member in vars(owner)[table].items():
                if member is not None and not (remove_duplicate and id(member) in seen):
                    seen.add(id(member))
                    yield _joined(path, name), member

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self.__members("_parameters", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self.__members("_buffers", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        found = self.__all_parameters() if recurse else None
        yield from found or (x for _, x in self.named_parameters(recurse=recurse))

    def __all_parameters(self) -> Iterable[Parameter] | None:
        """A walk that builds no names. It returns None if it would skip an overriding method."""
        if getattr(self.named_parameters, "__func__", None) is not Module.named_parameters:
            return None
        found, seen, pending, usual = {}, set(), [self], Module.named_modules
        while pending:
            module = pending.pop()
            if module is None or id(module) in seen:
                continue
            if type(module).named_modules is not usual or "named_modules" in module.__dict__:
                return None
            seen.add(id(module))
            own = module.__dict__
            for parameter in own["_parameters"].values():
                if parameter is not None:
                    found[id(parameter)] = parameter
            if children := own["_modules"]:
                pending += reversed(children.values())
        return found.values()

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (x for _, x in self.named_buffers(recurse=recurse))

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        return (x for _, x in self.named_modules(remove_duplicate=remove_duplicate))

    def children(self) -> Iterator[Module]:
        return (x for _, x in self.named_children())

    def __lookup(self, target: str, table: str) -> Any:
        path, _, name = target.rpartition(".")
        found = vars(self.get_submodule(path))[table].get(name)
        if found is None:
            raise AttributeError(f"{type(self).__name__} has no {target!r} in its {table[1:]}")
        return found

    def get_submodule(self, target: str) -> Any:
        found = self
        for name in target.split(".") if target else ():
            # A compiled module has the original's children only as attributes.
            if not isinstance(child := getattr(found, name, None), Module):
                raise AttributeError(f"{type(self).__name__} has no {target!r} in its modules")
            found = child
        return found

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Replaces the module at that path. Unless `strict`, it may also add one."""
        if not target or not isinstance(module, Module):
            raise ValueError(
                f"set_submodule: cannot set {target!r} to {arguments.describe(module)}"
            )
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            parent.get_submodule(name)
        setattr(parent, name, module)

    def get_parameter(self, target: str) -> Any:
        return self.__lookup(target, "_parameters")

    def get_buffer(self, target: str) -> Any:
        return self.__lookup(target, "_buffers")

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Calls `fn` on each module, children first."""
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be a bool, not {arguments.describe(mode)}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_gradients(list(self.parameters()), set_to_none)

    def compile(self, **options: Any) -> None:
        """Makes each call of this module go through `flow.compile`. The state keys stay."""
        compile_function(_compiled_call, **options)  # It checks the options.
        vars(self)["_Hooked__hooks"]["compiled"] = _HookEntry("around", _compiled_call)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Converts all tensors. Parameters stay the same objects, since optimisers hold them."""
        for child in self.children() if recurse else ():
            child._apply(fn)
        # A subclass may override `parameters`, as to leave out the frozen ones.
        for parameter in [x for x in self._parameters.values() if x is not None]:
            with no_grad():
                old = parameter.detach() if is_lazy(parameter) else parameter
                changed, grad = fn(old), parameter.grad
                if changed is not old:
                    parameter.data, parameter.grad = changed, None
                if grad is not None:
                    parameter.grad = fn(grad)
        for name, buffer in self._buffers.items():
            if buffer is not None and is_lazy(buffer):
                rebind(buffer, fn(buffer.detach()))
            elif buffer is not None:
                self._buffers[name] = fn(buffer)
        return self

    def to(self, *args: Any, memory_format: Any = devices.preserve_format, **options: Any) -> Self:
        """Like `Tensor.to`, in place. A dtype applies to floats, and a format to 4-d tensors."""
        kinds = [x.dtype if isinstance(x, Tensor) else x for x in (*args, *options.values())]
        if "copy" in options:
            raise TypeError("Module.to: the keyword 'copy' is not supported; use copy.deepcopy")
        dtypes = (arguments.dtype("to", x, F32) for x in kinds if isinstance(x, DType | type))
        dtype = next(dtypes, None)
        if dtype is not None and not (dtype.is_floating_point or dtype.is_complex):
            raise TypeError(f"Module.to: dtype must be a float or complex, not {dtype.name}")
        place = Tensor().to(*args, **options).device  # It also checks the arguments.
        moves = any(isinstance(x, Tensor) for x in args) or any(
            type(x) in (str, int, devices.device) for x in kinds
        )

        to_complex = dtype is not None and dtype.is_complex

        def convert(x: Tensor) -> Tensor:
            return x.to(
                device=place if moves else None,
                dtype=dtype if x.is_floating_point() or (to_complex and x.is_complex()) else None,
                memory_format=memory_format if x.ndim == 4 else devices.preserve_format,
            )

        return self._apply(convert)

    def cpu(self) -> Self:
        return self._apply(lambda x: x.cpu())

    def cuda(self, device: devices.DeviceLike = None) -> Self:
        return self._apply(lambda x: x.cuda(device))

    def to_empty(self, *, device: devices.DeviceLike, recurse: bool = True) -> Self:
        """Gives each tensor new memory on `device`, without copying its values."""
        return self._apply(lambda x: empty_like(x, device=device), recurse)

    def __cast_floats(self, dtype: DType) -> Self:
        """It does not call `to`, which subclasses override to note their device."""
        return self._apply(lambda x: x.to(dtype) if x.is_floating_point() else x)

    def _get_name(self) -> str:
        return type(self).__name__

    def extra_repr(self) -> str:
        return ""

    def __repr__(self) -> str:
        return describe(self, [f"({name}): {child!r}" for name, child in self._modules.items()])

    # These come last, since their names hide Python's own in the rest of the class.
    def half(self) -> Self:
        return self.__cast_floats(F16)

    def bfloat16(self) -> Self:
        return self.__cast_floats(BF16)

    def double(self) -> Self:
        return self.__cast_floats(F64)

    def float(self) -> Self:
        return self.__cast_floats(F32)

    def type(self, dst_type: Any) -> Self:
        """Converts every parameter and buffer, even those that hold integers."""
        return self._apply(lambda x: x.type(dst_type))
