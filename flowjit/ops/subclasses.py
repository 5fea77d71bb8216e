"""Subclasses of `Tensor`: ops give the class of their arguments, or call `__torch_function__`."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from flowjit.core.autograd_graph import detached
from flowjit.core.function_modes import Call, add_mode, map_arguments, state
from flowjit.core.registry import add_methods, public
from flowjit.core.tensor import Tensor

# These give a tensor that exists already, or one that has the right class.
_UNCONVERTED = {"__copy__", "__deepcopy__", "__init__", "__reduce__", "as_subclass", "grad"}
# A `__torch_function__` gets these operators as the methods that PyTorch turns them into.
_METHODS = {f"__{x}__": x for x in "abs add ge gt le lt matmul mul neg pow sub".split()}
_METHODS |= {f"__i{x}__": f"{x}_" for x in ("add", "mul", "sub")}
_METHODS |= {"__radd__": "add", "__rmul__": "mul", "__mod__": "remainder"}
_METHODS |= {"__truediv__": "div", "__itruediv__": "div_"}
_subclasses: set[type] = set()


def _tensors_in(value: Any) -> list[Tensor]:
    found: list[Any] = []
    map_arguments(found.append, value)
    return [x for x in found if isinstance(x, Tensor)]


@public("method")
def as_subclass(self: Tensor, cls: type[Any]) -> Any:
    """A view of this tensor that has the class `cls`."""
    if not (isinstance(cls, type) and issubclass(cls, Tensor)):
        raise TypeError(f"as_subclass: cls must be a subclass of Tensor, not {cls!r}")
    view = self.view(self.shape)
    view.__class__ = cls
    return view


def _make_subclass(cls: type[Any], data: Tensor, require_grad: bool = False) -> Any:
    made = detached(data)
    made.__class__ = cls
    return Tensor.requires_grad_(made, require_grad)


def _converted(result: Any, cls: type[Tensor], given: list[Tensor]) -> Any:
    if isinstance(result, Tensor) and not isinstance(result, cls):
        if type(result) is not Tensor or any(result is x for x in given):
            return as_subclass(result, cls)
        result.__class__ = cls
    if isinstance(result, Iterator):
        return (_converted(x, cls, given) for x in result)
    if isinstance(result, tuple | list) and any(isinstance(x, Tensor) for x in result):
        items = [_converted(x, cls, given) for x in result]
        return getattr(result, "_make", type(result))(items)
    return result


def _torch_function(
    cls: type[Tensor], func: Any, types: Any, args: Any = (), kwargs: Any = None
) -> Any:
    # PyTorch calls this too, when one of its own ops is given our tensor.
    if not (state.is_inside_op and all(issubclass(cls, x) for x in types)):
        return NotImplemented
    return _converted(func(*args, **kwargs or {}), cls, _tensors_in((args, kwargs)))


def _mode(call: Call, run: Callable[[Call], Any]) -> Any:
    given = _tensors_in((call.args, call.kwargs))
    kinds: list[Any] = [x for x in dict.fromkeys(map(type, given)) if x in _subclasses]
    if not kinds or call.name in _UNCONVERTED:
        return run(call)
    for kind in sorted(kinds, key=lambda x: -len(x.__mro__)):
        if kind.__torch_function__.__func__ is not _torch_function:
            public = getattr(Tensor, _METHODS[call.name]) if call.name in _METHODS else call.public
            result = kind.__torch_function__(public, tuple(kinds), call.args, call.kwargs)
        elif all(issubclass(kind, x) for x in kinds):
            result = _converted(run(call), kind, given)
        else:
            continue
        if result is not NotImplemented or call.name.startswith("__"):
            return result
    names = " and ".join(x.__name__ for x in kinds)
    raise TypeError(f"{call.name}: it has no implementation for {names}")


def _own_base(cls: type) -> Any:
    return next(x for x in cls.__mro__ if x.__module__.partition(".")[0] == "flowjit")


def _new(cls: type[Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """A subclass with its own `__new__` expects the tensor to be complete here, as in PyTorch."""
    made = object.__new__(cls)
    if cls.__new__ is not _own_base(cls).__new__:
        _own_base(cls).__init__(made, *args, **kwargs)
    return made


def _init_subclass(cls: type[Any], /, **options: Any) -> None:
    super(Tensor, cls).__init_subclass__(**options)  # A later base, such as Generic, may need it.
    if hasattr(cls, "__torch_dispatch__"):
        raise NotImplementedError(f"{cls.__name__} defines __torch_dispatch__, which no op calls")
    base = _own_base(cls)
    if "__new__" in vars(cls) and cls is not base and cls.__init__ is base.__init__:
        cls.__init__ = lambda *args, **kwargs: None
    # Ops on a parameter give plain tensors.
    if base is Tensor:
        _subclasses.add(cls)
        add_mode(_mode, is_outermost=True)


add_methods(
    __new__=staticmethod(_new),
    __init_subclass__=classmethod(_init_subclass),
    __torch_function__=classmethod(_torch_function),
    _make_subclass=staticmethod(_make_subclass),
)
