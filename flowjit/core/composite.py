"""`@composite`, for an op that is written in other ops.

It checks the arguments by their annotations, adds `out=`, and puts the op's name at the start of
any error. So the op's body needs only the checks that are its own.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import wraps
from inspect import Parameter, signature
from operator import contains
from types import NoneType
from typing import Any, TypeAlias, cast

from flowjit.core import arguments, promotion
from flowjit.core.decorators import F
from flowjit.core.errors import OP_ERRORS, InvalidError, set_op_name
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
    if not isinstance(value, tuple | list):
        raise arguments.wrong_type(op, name, "a list or tuple of Tensors", value)
    for k, item in enumerate(value):
        if not isinstance(item, Tensor):
            raise arguments.wrong_type(op, f"{name}[{k}]", "a Tensor", item)
    return tuple(value)


# For each annotation: its check, and the types that pass it unchanged. Most calls have no other
# types, and skip the checks.
_CHECKS: dict[str, tuple[Check, set[type]]] = {
    "Tensor": (arguments.tensor, {Tensor}),
    "Tensors": (_tensors, set()),
    "Operand": (arguments.operand, {Tensor, bool, int, float}),
    "Number": (arguments.number, {bool, int, float}),
    "float": (lambda op, name, value: float(arguments.number(op, name, value)), {float}),
    "int": (arguments.integer, {int}),
    "Ints": (arguments.integers, set()),
    "bool": (arguments.flag, {bool}),
    "str": (arguments.string, {str}),
    "DType": (lambda op, name, value: arguments.dtype(op, value, BOOL), {DType}),
}
_UNCHECKED = (
    *("Any", "object", "list[Any]", "Iterable[Tensor]", "Source", "Unpack[Options]"),
    *("ReduceOp", "timedelta"),
)


def _check_for(parameter: Parameter) -> tuple[Check, set[type]]:
    kind = str(parameter.annotation).removesuffix(" | None")
    if kind in _UNCHECKED:
        return lambda op, name, value: value, {Tensor, bool, int, float, tuple, list, str, NoneType}
    if kind not in _CHECKS:
        raise TypeError(
            f"no check is known for '{parameter}': use one of {', '.join(_CHECKS)} or Any, under "
            "`from __future__ import annotations`"
        )
    check, plain = _CHECKS[kind]
    if kind == parameter.annotation:
        return check, plain
    return lambda op, name, x: None if x is None else check(op, name, x), plain | {NoneType}


class _Checker:
    def __init__(self, op: str, function: Callable[..., Any]) -> None:
        self.op, parameters = op, signature(function).parameters.values()
        found = {x.name: _check_for(x) for x in parameters}
        self.named = {name: check for name, (check, _) in found.items()}
        self.positional = [
            (x.name, self.named[x.name]) for x in parameters if x.kind < x.VAR_POSITIONAL
        ]
        self.rest = [(x.name, self.named[x.name]) for x in parameters if x.kind is x.VAR_POSITIONAL]
        self.plain = [found[x.name][1] for x in parameters if x.kind <= x.VAR_POSITIONAL]

    def args(self, given: tuple[Any, ...]) -> Sequence[Any]:
        if len(given) <= len(self.plain) and all(map(contains, self.plain, map(type, given))):
            return given
        op, checks = self.op, self.positional
        if len(given) > len(checks):
            checks = checks + self.rest * (len(given) - len(checks))
        if len(given) > len(checks):
            raise TypeError(f"{op}: takes {len(checks)} positional arguments, not {len(given)}")
        return [check(op, name, x) for (name, check), x in zip(checks, given, strict=False)]

    def keywords(self, given: dict[str, Any]) -> dict[str, Any]:
        found = {}
        for written, value in given.items():
            name = written if written in self.named else arguments.NUMPY_NAMES.get(written, written)
            if name == "input" and name not in self.named and self.positional:
                name = self.positional[0][0]
            if name in found:
                raise TypeError(f"{self.op}: two of {list(given)} name the same argument")
            found[name] = self.named[name](self.op, name, value) if name in self.named else value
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
    op, checker = function.__name__, None
    takes_out = out_form and "options" not in function.__annotations__

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal checker
        checker = checker or _Checker(op, function)  # Made lazily, to keep start-up short.
        out = kwargs.pop("out", None) if kwargs and takes_out else None
        if out is not None and "dtype" in checker.named and _is_wider(out, args):
            kwargs["dtype"] = kwargs.get("dtype") or out.dtype
        try:
            if kwargs:
                result = function(*checker.args(args), **checker.keywords(kwargs))
            else:
                result = function(*checker.args(args))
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
    return tensor if tensor.is_floating_point() else as_dtype(tensor, promotion.default_float())


def upcast_half(tensor: Tensor) -> Tensor:
    return as_dtype(tensor, F32) if tensor._layout.dtype in HALVES else tensor
