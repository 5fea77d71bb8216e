"""Function modes, which come between a program and the public ops, as PyTorch's do.

Autocast, the default device and subclasses of `Tensor` are such modes. Until one is first used, an
op pays nothing for them. From then on, each op's function runs `_dispatch` in place of its own
code. Changing the function itself also reaches the names that programs have already imported.

Only the op that the program calls sees the modes, and not the ops that it is written in.
"""

import threading
from collections.abc import Callable
from functools import cache, partial
from types import CodeType, FunctionType
from typing import Any, NamedTuple

Function = Callable[..., Any]


class Call(NamedTuple):
    name: str
    public: Function  # The op as programs know it.
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


# It gets the call, and a function that takes a call on to the later modes and the op.
Mode = Callable[[Call, Callable[[Call], Any]], Any]


class _State(threading.local):
    is_inside_op = False


state = _State()
_modes: list[Mode] = []
_ops: dict[FunctionType, str] = {}
_lock = threading.RLock()


def _run(position: int, body: Function, call: Call) -> Any:
    if position < len(_modes):
        return _modes[position](call, partial(_run, position + 1, body))
    return body(*call.args, **call.kwargs)


def _dispatch(
    name: str, public: Function, body: Function, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    if state.is_inside_op:
        return body(*args, **kwargs)
    # An exception from a signal handler could stop a `finally` before it had reset the state.
    try:
        state.is_inside_op = True
        result = _run(0, body, Call(name, public, args, kwargs))
        state.is_inside_op = False
    except BaseException:
        state.is_inside_op = False
        raise
    return result


@cache
def _redirecting_code(cells: int) -> CodeType:
    """A function's new code must have as many free variables as its closure has cells."""
    names = ", ".join(f"cell{k}" for k in range(cells))
    source = f"""
def outer({names}):
    def op(*args, _dispatch, **kwargs):
        return _dispatch(args, kwargs) if True else [{names}]
    return op
"""
    scope: dict[str, Any] = {}
    exec(compile(source, "<flowjit function modes>", "exec"), scope)
    code: CodeType = scope["outer"](*[None] * cells).__code__
    return code


def _redirect(public: FunctionType, name: str) -> None:
    own = public.__code__, public.__globals__, public.__name__, public.__defaults__
    body = FunctionType(*own, public.__closure__)
    body.__kwdefaults__, body.__annotations__ = public.__kwdefaults__, public.__annotations__
    vars(public).setdefault("__wrapped__", body)  # For `inspect.signature`.
    dispatch = partial(_dispatch, name, public, body)
    # Another thread may call it at any point, so it must work after each of these lines.
    public.__kwdefaults__ = {**(public.__kwdefaults__ or {}), "_dispatch": dispatch}
    public.__code__ = _redirecting_code(len(public.__closure__ or ()))


def register(name: str, member: object) -> None:
    """Lists a function or a property as an op that modes see."""
    function = member.fget if type(member) is property else member
    if type(function) is FunctionType and function not in _ops:
        with _lock:
            _ops[function] = name
            if _modes:
                _redirect(function, name)


def add_mode(mode: Mode, is_outermost: bool = False) -> None:
    with _lock:
        if mode not in _modes:
            for function, name in () if _modes else _ops.items():
                _redirect(function, name)
            _modes.insert(0 if is_outermost else len(_modes), mode)


def map_arguments(change: Callable[[Any], Any], value: Any, depth: int = 4) -> Any:
    """Applies `change` to each item of tuples, lists and dicts, down to `depth` levels.

    No op takes tensors that lie deeper, and the op itself refuses endless nesting.
    """
    if depth and type(value) in (tuple, list):
        return type(value)([map_arguments(change, x, depth - 1) for x in value])
    if depth and type(value) is dict:
        return {key: map_arguments(change, x, depth - 1) for key, x in value.items()}
    return change(value)
