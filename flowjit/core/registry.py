"""The registry of ops, and `@public`, which lists an op where it is defined and makes its forms.

`flow.*`, `Tensor.*`, the submodules' names, the type stubs, `flowjit ops` and `precompile` are all
derived from it.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, MutableMapping, Sequence
from functools import wraps
from importlib import import_module
from typing import Any, NamedTuple, Protocol, TypeVar, cast

import numpy as np

from flowjit.core import arguments, function_modes
from flowjit.core.autograd_graph import check_write, requires_grad
from flowjit.core.basic_ops import assign
from flowjit.core.decorators import F
from flowjit.core.grad_mode import mode
from flowjit.core.host import promoted_with_array
from flowjit.core.modes import active_modes
from flowjit.core.op import Op, clone
from flowjit.core.replay import replayed
from flowjit.core.tensor import Tensor
from flowjit.core.write_checks import check_cast, check_same_shape, check_writable
from flowjit.ir.dtypes import DType

Operator = Callable[[Tensor, Any], Tensor]
T = TypeVar("T")


class Samples(Protocol):
    """Makes the tensors for an op's examples."""

    @property
    def dtype(self) -> DType: ...

    @property
    def device(self) -> str: ...

    def __call__(self, *shape: int, dtype: DType | None = None) -> Tensor:
        """Small numbers that are not zero; or a mask, for bool."""

    def positions(self, *shape: int, below: int) -> Tensor: ...

    def invertible(self, batch: int, order: int) -> Tensor: ...


# Calls the given function in enough ways to need each of its kernel bodies, and returns the
# results. Sizes and strides do not matter, because `precompile` takes every schedule.
Examples = Callable[[Any, Samples], Sequence[Any]]


class Entry(NamedTuple):
    """A public function as `flowjit ops` and `precompile` know it.

    The rules are in the `OpDef`s that it runs. It may run several, and share them with others.
    """

    name: str
    function: Callable[..., Any]
    dtypes: tuple[DType, ...]
    examples: Examples


class Table(MutableMapping[str, T]):
    """Members by name. Reading one whose file is not imported yet imports that file."""

    def __init__(self) -> None:
        self.loaded: dict[str, T] = {}
        self.lazy: dict[str, str] = {}  # The module of each name in `flowjit.ops.lazy_names`.
        self.late: dict[str, str] = {}  # The module of each name that was listed after start-up.

    def __getitem__(self, name: str) -> T:
        if name not in self.loaded:
            import_module(self.lazy[name])
        return self.loaded[name]

    def __setitem__(self, name: str, member: T) -> None:
        self.loaded[name] = member
        if EXPORTED:
            self.late.setdefault(name, _importing())

    def __delitem__(self, name: str) -> None:
        del self.loaded[name]

    def __contains__(self, name: object) -> bool:
        return name in self.loaded or name in self.lazy

    def __iter__(self) -> Iterator[str]:
        return iter({**self.lazy, **self.loaded})

    def __len__(self) -> int:
        return len(self.lazy.keys() | self.loaded.keys())


def _importing() -> str:
    """The module whose top-level code is running."""
    frame = sys._getframe()
    while frame.f_back and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return str(frame.f_globals.get("__name__"))


# The ops that have kernels of their own.
OPS: Table[Entry] = Table()
# The ops that call LAPACK on the CPU instead.
LIBRARY_CALLS: Table[Callable[..., Any]] = Table()
# The public names, by form: those of `flowjit`, `Tensor`, `linalg`, `special` and `nn.functional`.
NAMESPACES: dict[str, Table[Any]] = {
    form: Table() for form in ("function", "method", "linalg", "special", "functional")
}
# The globals of the module that has each form, once it is imported.
EXPORTED: dict[str, dict[str, Any]] = {}


def public(
    forms: str,
    dtypes: Sequence[DType] = (),
    examples: Examples | None = None,
    *,
    name: str = "",
    aliases: str = "",
    operators: str = "",
    op: Op | None = None,
    in_place: Callable[..., Tensor] | None = None,
    listed_as: str = "",
    library_call: bool = False,
) -> Callable[[F], F]:
    """Lists a function as an op. `@composite`, `@unary` and `@binary` end by calling this.

    `forms` holds any of these words:
      function, linalg, special, functional: it is in `flowjit`, or in that submodule.
      method, property: it is one of `Tensor`.
      in_place: `Tensor.name_` writes the result to its tensor. The keyword `in_place` can supply
        that method. By default, it calls the function and copies.
      numpy_names: it also takes `axis=` and `keepdims=`. A composite always does.
      replayed: native code replays its ops. `flowjit.core.replay.replayed` says when that is safe.

    An op with kernels of its own gives its `dtypes` and `examples`. The command line then knows it
    as `listed_as`, which is by default its `qualified_name`.

    `name` replaces the function's own. An alias has the op's function and method forms, except
    that `special.expit` has only the form that it names, `absolute_` names the in-place method,
    and `__neg__` is only a method. `operators` names the forward, reflected and in-place operator,
    in that order. They go straight to the cached plans of `op`, which must do what the function
    does.
    """
    words = forms.split()
    if unknown := set(words) - {*NAMESPACES, "property", "in_place", "numpy_names", "replayed"}:
        raise ValueError(f"{min(unknown)!r} is not one of the forms that @public knows")
    if bool(dtypes) != (examples is not None):
        raise ValueError("an op needs both dtypes and examples, or neither")

    def decorate(function: F) -> F:
        if name:
            function.__name__ = function.__qualname__ = name
        is_composite = "extra_keywords" in getattr(function, "__dict__", ())
        if "numpy_names" in words:
            function = _with_numpy_names(function)
        if "replayed" in words:  # A composite puts its name on the errors of its ops.
            function = replayed(function, function.__name__ if is_composite else "")
        own = function.__name__.rpartition(".")[2]
        writer = in_place or (_in_place_method(function) if "in_place" in words else None)
        for form in words:
            if form == "property":
                _add("method", own, property(function))
            elif form == "in_place":
                _add("method", f"{own}_", writer)
            elif form in NAMESPACES:
                _add(form, own, function)
        for alias in aliases.split():
            names_writer = "in_place" in words and alias[-1] == "_" != alias[0]
            for form in ["method"] if names_writer else _alias_forms(alias, words):
                _add(form, alias.rpartition(".")[2], writer if names_writer else function)
        if operators:
            methods = *_operator_methods(function, op), writer
            add_methods(**dict(zip(operators.split(), methods, strict=False)))
        if examples is not None:
            listed = listed_as or qualified_name(forms, own)
            OPS[listed] = Entry(listed, function, tuple(dtypes), examples)
        if library_call:
            LIBRARY_CALLS[qualified_name(forms, own)] = function
        return function

    return decorate


def in_place_form(method: Callable[..., Tensor], function: F) -> F:
    name, formed = function.__name__, cast(Any, method)
    formed.__name__ = formed.__qualname__ = f"{name}_"
    formed.__doc__, formed.__wrapped__ = f"`{name}`, in place.", function
    return cast(F, formed)


def _in_place_method(function: F) -> F:
    op = f"{function.__name__}_"

    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        if "out" in kwargs:
            raise TypeError(f"{op}: the keyword 'out' is not supported")
        given = [self, *args, *kwargs.values()]
        check_writable(op, self._layout)
        if mode.enabled and any(map(requires_grad, given)):
            check_write(op, self)
            # Backward may need the old values.
            given = [
                clone(x) if isinstance(x, Tensor) and x._storage is self._storage else x
                for x in given
            ]
        count = 1 + len(args)
        result = function(*given[:count], **dict(zip(kwargs, given[count:], strict=True)))
        check_cast(op, result.dtype, self.dtype)
        check_same_shape(op, result.shape, self.shape)
        return assign("copy_", self, result)

    return in_place_form(method, function)


def _operator_methods(
    function: Callable[[Any, Any], Tensor], op: Op | None
) -> tuple[Operator, Operator]:
    """`__op__` and `__rop__`. A plan of `op` must do what `function` would."""
    name = function.__name__
    plans, stubs = ({}, {}) if op is None else (op.plans, op.stubs)

    def accepted(self: Tensor, other: object) -> tuple[Tensor, Any]:
        if isinstance(other, np.ndarray):
            return promoted_with_array(name, self, other)
        # Raise for a foreign tensor. It would return NotImplemented too, making `==` False.
        if hasattr(other, "__dlpack__"):
            return self, arguments.operand(name, "other", other)
        return self, arguments.as_operand(other)

    def forward(self: Tensor, other: Any) -> Any:
        plan = (stubs if active_modes else plans).get(
            ((), self._layout, other._layout if isinstance(other, Tensor) else type(other))
        )
        if plan is not None:
            return plan(self, other)
        self, other = accepted(self, other)
        return NotImplemented if other is None else function(self, other)

    def reflected(self: Tensor, other: Any) -> Any:
        plan = (stubs if active_modes else plans).get(((), type(other), self._layout))
        if plan is not None:
            return plan(other, self)
        self, other = accepted(self, other)
        return NotImplemented if other is None else function(other, self)

    return forward, reflected


def _with_numpy_names(function: F) -> F:
    @wraps(function)
    def renaming(*args: Any, **kwargs: Any) -> Any:
        if not kwargs:
            return function(*args)
        renamed = {arguments.NUMPY_NAMES.get(name, name): value for name, value in kwargs.items()}
        if len(renamed) != len(kwargs):
            raise TypeError(f"{function.__name__}: two of {list(kwargs)} name the same argument")
        return function(*args, **renamed)

    vars(renaming)["extra_keywords"] = ("axis", "keepdims")  # For the type stubs.
    return cast(F, renaming)


def qualified_name(forms: str, name: str) -> str:
    """`name`, after `linalg.` or `special.` if that is the op's first form."""
    first = forms.partition(" ")[0]
    return f"{first}.{name}" if first in ("linalg", "special") else name


def without_out(forms: str) -> tuple[str, bool]:
    """Splits "out" off `forms`. Returns the other forms, and whether "out" was among them."""
    words = forms.split()
    return " ".join(word for word in words if word != "out"), "out" in words


def _alias_forms(alias: str, words: list[str]) -> Iterator[str]:
    if "." in alias:
        yield alias.partition(".")[0]
        return
    if "function" in words and not alias.startswith("__"):
        yield "function"
    if "method" in words or "property" in words:
        yield "method"


def add_methods(**members: object) -> None:
    """Adds members to `Tensor` that have no `def` to decorate, such as a property with a setter."""
    for name, member in members.items():
        _add("method", name, member)


def _add(form: str, name: str, member: object) -> None:
    table = NAMESPACES[form]
    if name in table.loaded:
        raise ValueError(f"{name} is listed twice with the form {form!r}")
    if form in EXPORTED and not _importing().startswith("flowjit.ops."):
        raise ValueError(f"{name} is imported too late to have the form {form!r}")
    table[name] = member
    function_modes.register(name, member)
    if form == "method" and name not in table.lazy:
        setattr(Tensor, name, member)


def export(form: str, namespace: dict[str, Any]) -> list[str]:
    """Puts the ops of that form in a module's globals, and returns their names for `__all__`.

    The module's `__getattr__` gets the lazy ones from `flowjit.ops.load`, even if their file is
    imported. That keeps an op's public path the same in any order of imports.
    """
    EXPORTED[form] = namespace
    table = NAMESPACES[form]
    namespace.update({name: x for name, x in table.loaded.items() if name not in table.lazy})
    return list(table)
