"""`@flow.op`: makes an op on tensors from a function of their elements."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial, update_wrapper
from inspect import Parameter, isfunction, signature
from math import prod
from typing import Any, NamedTuple, overload

from flowjit.compiler.compile import traced
from flowjit.core import arguments, promotion
from flowjit.core.arguments import operand
from flowjit.core.errors import DefinitionError
from flowjit.core.modes import active_modes
from flowjit.core.op import Op, contiguous, deliver, like_operands
from flowjit.core.specialization import PRECOMPILE_BY_SCRIPT
from flowjit.core.tensor import Operand, Tensor
from flowjit.core.vjp import Rule
from flowjit.custom import terms
from flowjit.custom.reductions import line_of
from flowjit.custom.terms import Output, Trace
from flowjit.custom.to_graph import graph_of
from flowjit.custom.trace import float_type, trace_definition
from flowjit.custom.user_vjp import check_rules, user_vjp
from flowjit.ir import sizes
from flowjit.ir.dtypes import DType

_OPTIONS = ("dim", "keepdim", "out")
_MAX_VARIANTS = 256


def _pinned(constant: Any) -> Any:
    """A constant is part of the code, so it cannot be a dynamic size of an exported program."""
    return tuple(map(_pinned, constant)) if type(constant) is tuple else sizes.pinned(constant)


class _Variant(NamedTuple):
    """The op at one combination of dtypes and constants."""

    trace: Trace
    ops: list[Op]  # One for each result.


@traced
def _run_all(ops: Sequence[Op], operands: Sequence[Operand]) -> tuple[Tensor, ...]:
    return tuple([op.run((), *operands) for op in ops])


class UserOp:
    """Call it with tensors and numbers. It also takes `out=`, and if it works along one
    dimension, `dim=` and `keepdim=`.
    """

    def __init__(self, function: Callable[..., Any], gradients: Mapping[str, Rule]) -> None:
        update_wrapper(self, function)
        self._function, self._name, self._gradients = function, function.__name__, dict(gradients)
        self._signature = signature(function)
        parameters = self._signature.parameters.values()
        self._constants = [x.name for x in parameters if x.kind is Parameter.KEYWORD_ONLY]
        self._operands = [x.name for x in parameters if x.kind < Parameter.VAR_POSITIONAL]
        variadic = len(self._operands) + len(self._constants) < len(parameters)
        if variadic or not self._operands or any(x.name in _OPTIONS for x in parameters):
            raise DefinitionError(
                f"{self._name}: a definition needs a named parameter for each argument, and none "
                f"may be {', '.join(_OPTIONS)}, which every op takes{line_of(function)}"
            )
        check_rules(self._name, self._gradients, self._operands, self._constants)
        self._variants: dict[object, _Variant] = {}

    def __repr__(self) -> str:
        return f"<flowjit op {self._name}>"

    def __reduce__(self) -> str:
        return self._function.__qualname__

    def _bound(self, args: Any, kwargs: Any) -> tuple[Sequence[Any], dict[str, Any]]:
        if not kwargs and not self._constants and len(args) == len(self._operands):
            return args, {}
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypeError(f"{self._name}: {error}") from None
        bound.apply_defaults()
        return bound.args, bound.kwargs

    def _constant_key(self, name: str, value: Any) -> object:
        """1, 1.0 and True are equal, and so are 0.0 and -0.0, but they make different code."""
        if type(value) is tuple:
            return tuple(self._constant_key(name, part) for part in value)
        if (number := arguments.as_number(value)) is not None:
            return type(number), number.hex() if isinstance(number, float) else number
        if value is None or isinstance(value, str | DType | UserOp) or isfunction(value):
            return value
        wanted = "a number, a string, a function, None or a tuple of those"
        raise arguments.wrong_type(self._name, f"the keyword-only {name}", wanted, value)

    def _variant(self, operands: Sequence[Operand], constants: dict[str, Any]) -> _Variant:
        key: tuple[object, ...] = tuple(map(self._constant_key, constants, constants.values()))
        key += (promotion.default_float(),)
        for x in operands:
            key += ((x._layout.dtype, not x._layout.shape) if isinstance(x, Tensor) else type(x),)
        found = self._variants.get(key)
        if found is None:
            if len(self._variants) >= _MAX_VARIANTS:
                self._variants.clear()
            found = self._variants[key] = self._traced(operands, constants)
        return found

    def _traced(self, operands: Sequence[Operand], constants: dict[str, Any]) -> _Variant:
        kinds = [x._layout if isinstance(x, Tensor) else type(x) for x in operands]
        values = list(map(promotion.as_value, kinds, range(len(kinds))))
        named = dict(zip(self._operands, values, strict=True))
        trace = trace_definition(self._name, self._function, named, constants)
        if self._gradients and len(trace.outputs) > 1:
            raise trace.error("gradients= is for an op with one result", line_of(self._function))

        def op_for(output: Output) -> Op:
            dtype = output.term.dtype
            stored = float_type(values) if dtype.is_floating_point else dtype
            return Op(
                self._name,
                partial(graph_of, trace, output, stored),
                contiguous if trace.axes or any(trace.subscript_counts.values()) else like_operands,
                precompile=PRECOMPILE_BY_SCRIPT,
                vjp=user_vjp(trace, output, self._gradients, constants),
            )

        return _Variant(trace, [op_for(output) for output in trace.outputs])

    def __call__(
        self,
        *args: Any,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        out: Tensor | None = None,
        **kwargs: Any,
    ) -> Any:
        given, constants = self._bound(args, kwargs)
        if constants and active_modes:
            constants = {name: _pinned(x) for name, x in constants.items()}
        plain = dim is None and keepdim is False
        if (outer := terms.active_trace.get()) is not None:
            if not plain or out is not None:
                raise outer.error(f"{self._name} takes no dim=, keepdim= or out= in a definition")
            if self._gradients:
                outer.inlined_with_rules[self._name] = terms.user_line()
            return self._function(*given, **constants)
        operands = [
            x if isinstance(x, Tensor) else operand(self._name, name, x)
            for name, x in zip(self._operands, given, strict=True)
        ]
        if not any(isinstance(x, Tensor) for x in operands):
            raise arguments.wrong_type(self._name, self._operands[0], "a Tensor", given[0])
        trace, ops = self._variant(operands, constants)
        if plain and len(ops) == 1 and (out is None or not trace.axes):
            return ops[0].run((), *operands) if out is None else ops[0].into(out, (), *operands)
        if out is not None and len(ops) > 1:
            raise TypeError(f"{self._name}: out= is for an op with one result")
        results = (
            _run_all(ops, operands) if plain else self._along(trace, ops, operands, dim, keepdim)
        )
        if out is not None:
            ops[0].check_dtype(results[0]._layout, arguments.tensor(self._name, "out", out)._layout)
            return deliver(self._name, results[0], out)
        return results if len(ops) > 1 else results[0]

    def _along(
        self, trace: Trace, ops: list[Op], operands: list[Operand], dim: Any, keepdim: Any
    ) -> tuple[Tensor, ...]:
        """Runs the op with the dimensions `dim` moved to the end and flattened into one."""
        name, keepdim = self._name, arguments.flag(self._name, "keepdim", keepdim)
        rows = {k: x for k, x in enumerate(operands) if isinstance(x, Tensor) and x.ndim}
        kept_axes = max(len(output.axes) for output in trace.outputs)
        if not rows or any(trace.subscript_counts.get(k) != 1 for k in rows) or kept_axes > 1:
            raise TypeError(
                f"{name}: dim= and keepdim= need an op whose tensors all have one subscript"
            )
        rank = max(x.ndim for x in rows.values())
        named = arguments.integers(name, "dim", -1 if dim is None else dim)
        dims = sorted(arguments.dimensions(name, named, rank))
        if not dims or (kept_axes and len(dims) > 1):
            raise arguments.wrong_type(name, "dim", "one dimension" if dims else "not empty", dim)
        others = [d for d in range(rank) if d not in dims]
        moved = {k: x[(None,) * (rank - x.ndim)].permute(*others, *dims) for k, x in rows.items()}
        if len({x.shape[len(others) :] for x in moved.values()}) > 1 and len(dims) > 1:
            shapes = " and ".join(str(list(x.shape)) for x in rows.values())
            raise RuntimeError(f"{name}: shapes {shapes} differ along dim {dims}")
        for k, x in moved.items():
            operands[k] = x.reshape(*x.shape[: len(others)], prod(x.shape[len(others) :]))
        back = sorted(range(rank), key=[*others, *dims].__getitem__)
        results = _run_all(ops, operands) if len(ops) > 1 else [ops[0].run((), *operands)]
        return tuple(
            x[(..., *[None] * (rank - x.ndim))].permute(back) if keepdim or output.axes else x
            for x, output in zip(results, trace.outputs, strict=True)
        )


@overload
def op(function: Callable[..., Any], *, gradients: Mapping[str, Rule] | None = None) -> UserOp: ...
@overload
def op(
    *, gradients: Mapping[str, Rule] | None = None
) -> Callable[[Callable[..., Any]], UserOp]: ...
def op(function: Any = None, *, gradients: Any = None) -> Any:
    """Turns a function of single elements, written with `flowjit.language`, into an op.

    The function runs once for each combination of dtypes and keyword-only arguments. `gradients`
    maps the name of an argument to its rule; any other gradient is derived.

    >>> @flow.op
    ... def differences(a, b):
    ...     return lambda i, j: a[i] - b[j]
    >>> differences(flow.tensor([10, 20]), flow.tensor([1, 2]))
    tensor([[ 9,  8],
            [19, 18]])
    """
    if function is None:
        return partial(op, gradients=gradients)
    if not isfunction(function):
        raise arguments.wrong_type("op", "function", "a Python function", function)
    if gradients is not None and not isinstance(gradients, Mapping):
        raise arguments.wrong_type("op", "gradients", "a dict of functions by name", gradients)
    return UserOp(function, gradients or {})
