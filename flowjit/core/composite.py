"""`@composite`, for an op that is written in other ops.

It checks the arguments by their annotations, adds `out=`, and puts the op's name at the start of
any error. So the op's body needs only the checks that are its own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial, wraps
from inspect import Parameter, signature
from types import NoneType
from typing import Any, NamedTuple, TypeAlias, cast

from flowjit.core import arguments, function_modes, promotion
from flowjit.core.batching import call_all_batched
from flowjit.core.decorators import F
from flowjit.core.errors import OP_ERRORS, InvalidError, set_op_name
from flowjit.core.levels import UnbatchedWriteError
from flowjit.core.op import as_dtype, clone, deliver
from flowjit.core.registry import public, without_out
from flowjit.core.tensor import Tensor
from flowjit.core.write_checks import check_cast, check_out, refuse_gradient
from flowjit.ir.dtypes import BOOL, F32, HALVES, I64, DType

Check = Callable[[str, str, Any], Any]

# Arguments with these annotations reach the op's body as tuples.
Ints: TypeAlias = Any
Tensors: TypeAlias = Sequence[Tensor]


def _tensors(op: str, name: str, value: object) -> tuple[Tensor, ...]:
    if not isinstance(value, (tuple, list)):
        raise arguments.wrong_type(op, name, "a list or tuple of Tensors", value)
    for k, item in enumerate(value):
        if not isinstance(item, Tensor):
            raise arguments.wrong_type(op, f"{name}[{k}]", "a Tensor", item)
    return tuple(value)


# For each annotation: its check, and the types that pass it unchanged whatever their values.
# Subclasses of `Tensor` count as `Tensor`.
_CHECKS: dict[str, tuple[Check, set[type]]] = {
    "Tensor": (arguments.tensor, {Tensor}),
    "Tensors": (_tensors, set()),
    "Operand": (arguments.operand, {Tensor, bool, int, float, complex}),
    "Number": (arguments.number, {bool, int, float}),
    "AnyNumber": (arguments.scalar, {bool, int, float, complex}),
    "float": (lambda op, name, value: arguments.number(op, name, value) * 1.0, {float}),
    "int": (arguments.integer, {int}),
    "Ints": (arguments.integers, set()),
    "bool": (arguments.flag, {bool}),
    "str": (arguments.string, {str}),
    "DType": (lambda op, name, value: arguments.dtype(op, value, BOOL), {DType}),
}
_MAX_SIGNATURES = 256  # A variadic op has one for each number of arguments.
_UNCHECKED = (
    *("Any", "object", "list[Any]", "Iterable[Tensor]", "Source", "Unpack[Options]"),
    *("ReduceOp", "timedelta"),
)


def _unchecked(op: str, name: str, value: Any) -> Any:
    return value


def _check_for(parameter: Parameter) -> tuple[Check, set[type]]:
    kind = str(parameter.annotation).removesuffix(" | None")
    if kind in _UNCHECKED:
        return _unchecked, set()
    if kind not in _CHECKS:
        raise TypeError(
            f"no check is known for '{parameter}': use one of {', '.join(_CHECKS)} or Any, under "
            "`from __future__ import annotations`"
        )
    check, plain = _CHECKS[kind]
    if kind == parameter.annotation:
        return check, plain
    return lambda op, name, x: None if x is None else check(op, name, x), plain | {NoneType}


class _Step(NamedTuple):
    """An argument that must be checked or renamed at every call."""

    given: Any  # Its position, or the keyword as it was written.
    name: str
    check: Check


class _Checker:
    """Finds the arguments that need a check or a new name, from a call's types and keywords."""

    def __init__(self, op: str, function: Callable[..., Any]) -> None:
        self.op, parameters = op, signature(function).parameters.values()
        self.named = {x.name: _check_for(x) for x in parameters}
        self.positional = [x.name for x in parameters if x.kind < x.VAR_POSITIONAL]
        self.rest = [x.name for x in parameters if x.kind is x.VAR_POSITIONAL]
        self.keyword_only = [x.name for x in parameters if x.kind is x.KEYWORD_ONLY]

    def _own_name(self, written: str) -> str:
        name = written if written in self.named else arguments.NUMPY_NAMES.get(written, written)
        is_first = name == "input" and name not in self.named and self.positional
        return self.positional[0] if is_first else name

    def steps(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[_Step]:
        names = self.positional + self.rest * (len(args) - len(self.positional))
        if len(args) > len(names):
            taken = f"{len(names)} positional argument{'s' * (len(names) != 1)}"
            hint = f"; these need their keywords: {', '.join(self.keyword_only)}"
            raise TypeError(
                f"{self.op}: takes {taken}, not {len(args)}{hint if self.keyword_only else ''}"
            )
        keywords = list(map(self._own_name, kwargs))
        if len(set(keywords)) < len(keywords):
            raise TypeError(f"{self.op}: two of {list(kwargs)} name the same argument")
        found, values = [], [*enumerate(args), *kwargs.items()]
        for name, (given, value) in zip(names[: len(args)] + keywords, values, strict=True):
            check, plain = self.named.get(name) or (_unchecked, set())
            is_renamed = isinstance(given, str) and given != name
            kind = Tensor if isinstance(value, Tensor) else type(value)
            if is_renamed or (kind not in plain and check is not _unchecked):
                found.append(_Step(given, name, check))
        return found


def deliver_all(op: str, results: Any, out: Any) -> Any:
    """Writes a tensor, or each of a tuple, to `out`. If any check fails, it writes none."""
    several = isinstance(results, tuple)
    if several and (not isinstance(out, tuple | list) or len(out) != len(results)):
        raise arguments.wrong_type(op, "out", f"{len(results)} tensors", out)
    pairs = list(zip(results, out, strict=True)) if several else [(results, out)]
    for result, target in pairs:
        check_cast(op, result.dtype, arguments.tensor(op, "out", target).dtype)
        if several and result.dtype is I64 is not target.dtype and result is not results[0]:
            raise RuntimeError(f"{op}: out needs int64 for the positions, not {target.dtype.name}")
        check_out(op, target, result._layout)
        refuse_gradient(op, result, target)
    done = [deliver(op, *pair) for pair in pairs]
    return getattr(results, "_make", tuple)(done) if several else done[0]


def _is_wider(out: Any, args: tuple[Any, ...]) -> bool:
    """Whether `out` is wider than the input. An op with `dtype=` then computes in that dtype."""
    if not (isinstance(out, Tensor) and args and isinstance(args[0], Tensor)):
        return False
    return promotion.promote_types(args[0].dtype, out.dtype) is out.dtype is not args[0].dtype


def checked(function: F, name: str = "", out_form: bool = False) -> F:
    """Checks the arguments of `function` by their annotations, and puts its name on any error.

    With `out_form`, it takes `out=`, and never returns the memory of an argument.
    """
    if name:
        function.__name__ = function.__qualname__ = name
    op = function.__name__
    takes_out = out_form and "options" not in function.__annotations__
    checker = cache(partial(_Checker, op, function))  # Made lazily, to keep start-up short.
    steps_for: dict[tuple[Any, ...], list[_Step]] = {}

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        out = None
        if kwargs:
            out = kwargs.pop("out", None) if takes_out else None
            if out is not None and "dtype" in checker().named and _is_wider(out, args):
                kwargs["dtype"] = kwargs.get("dtype") or out.dtype
            key = (*map(type, args), *kwargs, *map(type, kwargs.values()))
        else:
            key = tuple(map(type, args))
        try:
            if (steps := steps_for.get(key)) is None:
                if len(steps_for) >= _MAX_SIGNATURES:
                    steps_for.clear()
                steps = steps_for[key] = checker().steps(args, kwargs)
            values: Any = args
            if steps:
                values = list(args)
                for given, name, check in steps:
                    if type(given) is int:
                        values[given] = check(op, name, args[given])
                    else:
                        kwargs[name] = check(op, name, kwargs.pop(given))
            try:
                result = function(*values, **kwargs) if kwargs else function(*values)
            except UnbatchedWriteError as error:
                if op.endswith("_") or kwargs.get("inplace"):
                    raise
                result = call_all_batched(error, function, values, kwargs)
        except OP_ERRORS as error:
            set_op_name(error, op)
            raise
        if out is not None:
            return deliver_all(op, result, out)
        if out_form and type(result) is Tensor:
            for x in (*args, *kwargs.values()) if kwargs else args:
                if isinstance(x, Tensor) and x._storage is result._storage:
                    return clone(result)
        return result

    vars(call)["extra_keywords"] = ("axis", "keepdims", *["out"] * takes_out)  # For the type stubs.
    function_modes.register(op.rpartition(".")[2], call)
    return cast(F, call)


def composite(
    forms: str, dtypes: Any = (), examples: Any = None, *, name: str = "", **listing: Any
) -> Callable[[F], F]:
    """`@public`, for a function that is `checked` first.

    One more form is allowed: "out", for an op whose results are new tensors. Leave it out if the
    op returns views, its own argument or no tensor.
    """
    others, takes_out = without_out(forms)
    listed = public(others, dtypes, examples, **listing)
    return lambda function: listed(checked(function, name, takes_out))


def axis(input: Tensor, dim: int, name: str = "dim") -> int:
    """Wraps a negative `dim`, and checks its range."""
    rank = len(input._layout.shape) or 1
    if -rank <= dim < rank:
        return dim % rank
    raise arguments.out_of_range(name, dim, rank)


def require_rank(name: str, tensor: Tensor, least: int, most: int | None = None) -> None:
    if (rank := len(tensor._layout.shape)) < least or (most is not None and rank > most):
        wanted = f"at least {least}" if most is None else least
        wanted = f"{least} to {most}" if most not in (None, least) else wanted
        raise InvalidError(f"{name} must have {wanted} dimensions, not shape {list(tensor.shape)}")


def require_shape(name: str, tensor: Tensor, shape: tuple[int, ...]) -> None:
    if tensor._layout.shape != shape:
        raise InvalidError(f"{name} must have shape {list(shape)}, not {list(tensor.shape)}")


def require_float(name: str, tensor: Tensor) -> None:
    if tensor._layout.dtype.kind != "float":
        raise RuntimeError(f"{name} must be a floating-point tensor, not {tensor.dtype.name}")


def require_same_dtype(**tensors: Tensor) -> None:
    if len({x.dtype for x in tensors.values()}) > 1:
        listed = " and ".join(f"{name} is {x.dtype.name}" for name, x in tensors.items())
        raise RuntimeError(f"the dtypes must be the same, but {listed}")


def require_choice(name: str, value: object, *choices: object) -> None:
    if value not in choices:
        raise InvalidError(
            f"{name} must be one of {list(choices)}, not {arguments.describe(value)}"
        )


def as_float(tensor: Tensor) -> Tensor:
    return (
        tensor
        if tensor._layout.dtype.is_differentiable
        else as_dtype(tensor, promotion.default_float())
    )


def upcast_half(tensor: Tensor) -> Tensor:
    return as_dtype(tensor, F32) if tensor._layout.dtype in HALVES else tensor
