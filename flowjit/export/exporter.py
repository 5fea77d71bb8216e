"""`export`: captures a function at enough sizes that its cases cover all that its inputs allow."""

from __future__ import annotations

import linecache
import traceback
from collections import defaultdict
from collections.abc import Callable, Collection
from itertools import combinations, islice
from typing import Any, NoReturn

from flowjit.compiler import reject_torch
from flowjit.compiler.reachable import reachable
from flowjit.compiler.sources import function_name, is_users, named_arguments, parameters_of
from flowjit.core import arguments, host
from flowjit.export.capture import Captured, capturing, with_requirements
from flowjit.export.constants import with_folded_constants
from flowjit.export.errors import ExportError
from flowjit.export.function import CapturedFunction, NewState
from flowjit.export.interface import Interface
from flowjit.export.interface_builder import MAX_DIMS, InterfaceBuilder, substituted
from flowjit.export.program import ExportedProgram
from flowjit.export.regions import Domain, symbols_at
from flowjit.export.symbolic import CaptureEnv, Refused, symbolic_builtins
from flowjit.ir import module as m
from flowjit.ir import size_expr, sizes
from flowjit.ir.module_printer import print_module
from flowjit.ir.size_expr import Evaluator, Requirement
from flowjit.ir.sizes import Sizes, Symbolic

_MAX_REGIONS, _MAX_OBJECTS = 512, 100_000
# A size that the function turns into an int needs a case for each value, so it may have this many.
_FEW_VALUES = 32
# Sizes that are equal by chance can make two captures differ. More of them have another cause.
_MAX_MISMATCHES = 8


def _at(line: tuple[str, int]) -> str:
    text = linecache.getline(*line).strip()
    return f'\n  File "{line[0]}", line {line[1]}' + f"\n    {text}" * bool(text) if line[0] else ""


def _raised(error: Exception) -> str:
    """The error, with the innermost line of the user's that it came through."""
    frames = traceback.walk_tb(error.__traceback__)
    own = [
        (x.f_code.co_filename, k) for x, k in frames if is_users(str(x.f_globals.get("__name__")))
    ]
    return f"{type(error).__name__}: {error}{_at(own[-1]) if own else ''}"


def _text(found: Captured, values: dict[str, int]) -> object:
    """All that the capture computes at these sizes, for comparison."""
    text = print_module(found.module.at(values), sources=False)
    data = [host.raw_array(x).tobytes() for v, x in found.values.items() if v in found.copied]
    return text, repr(m.map_sizes(found.result, Evaluator(values))), data


def _is_polynomial(size: Symbolic) -> bool:
    return all(size.env.atoms[k].function is None for monomial in size.terms for k in monomial)


class _NewInterface(BaseException):
    """A size that was left to the exporter is static, or is another. It starts again."""

    def __init__(self, interface: Interface) -> None:
        self.interface = interface


class _Exporter:
    def __init__(self, function: CapturedFunction, hints: dict[str, str]) -> None:
        self.function, self.interface, self.hints = function, function.interface, hints
        self.cases: list[Captured] = []
        self.mismatches, self.point = 0, self.interface.example  # The point that it has come to.
        self.errors: dict[Sizes, Exception] = {}  # Where the function raises in eager mode too.
        self.varying: set[int] = set()  # The symbols that have a case away from the example.
        self.converted: dict[int, set[int]] = defaultdict(set)  # The values at which each was.

    def _cannot_vary(self, k: int, reason: str) -> NoReturn:
        name = self.interface.symbols[k]
        if self.hints.get(name) == "AUTO":
            raise _NewInterface(substituted(self.interface, k, None))
        raise ExportError(f"export: {name} cannot vary, since {reason}")

    def _converted(self, found: Captured, env: CaptureEnv, given: Sizes) -> Captured:
        return with_requirements(found, env, given, self.interface.ranges)

    def _check_conversions(self, env: CaptureEnv, given: Sizes) -> None:
        """Raises if the sizes that were turned into plain numbers would need too many cases."""
        for size, line in env.conversions.values():
            for k in (env.atoms[k].arguments[1] for k in sizes.inputs_of(size)):
                self.converted[k].add(sizes.example(given[k]))
                least, greatest = self.interface.ranges[k]
                limits = greatest, env.guard(given[k]).greatest
                is_wide = all(x is None or x - least >= _FEW_VALUES for x in limits)
                has_many = _is_polynomial(size) or len(self.converted[k]) > _FEW_VALUES
                is_automatic = self.hints.get(self.interface.symbols[k]) == "AUTO"
                if (is_wide and has_many) or (is_automatic and _is_polynomial(size)):
                    text = "this line needs it as a plain number, as `range` and `split` do:"
                    self._cannot_vary(k, text + _at(line))

    @staticmethod
    def _pinned(requires: Collection[Requirement], given: Sizes, env: CaptureEnv) -> set[int]:
        """The symbols that must have the example's values."""
        only = {x.size for x in requires if x.is_exact}
        named = enumerate(zip(env.names, given, strict=True))
        return {
            k for k, (name, x) in named if type(x) is not int and size_expr.symbol(name) in only
        }

    def region(self, point: Sizes, fixed: Collection[int] = ()) -> tuple[CaptureEnv, Sizes]:
        """Adds the case for the region around `point`, unless the function raises there."""
        own, answers = self.interface, list[bool]()
        env, values = CaptureEnv(own.symbols), dict(zip(own.symbols, point, strict=True))
        given = symbols_at(env, point, fixed)
        found: Any = self.function.attempt(given, answers) if env.atoms else None
        self._check_conversions(env, given)
        if isinstance(found, Captured):
            found = self._converted(found, env, given)
            if pinned := self._pinned(found.module.requires, given, env):
                return self.region(point, {*fixed, *pinned})
        plain = self.function.attempt(point, answers, checks_state=True)
        if isinstance(plain, Exception) and isinstance(found, Captured) and found.module.checks:
            # A check of a constant, such as of `arange(n)` as indices, fails here already.
            plain = self.function.attempt(point, answers, checks_state=True, defers_checks=True)
        if isinstance(plain, Exception) and not isinstance(found, Captured):
            self.errors[point] = plain
            return env, given
        if isinstance(plain, Captured) and found is None:
            return self._add(self._converted(plain, env, given), point, env, given)
        is_whole = isinstance(plain, Captured) and isinstance(found, Captured)
        if is_whole and _text(found, values) == _text(plain, values):  # type: ignore[arg-type]
            return self._add(found, point, env, given)
        self.mismatches += 1
        if self.mismatches <= _MAX_MISMATCHES:
            return self.region(point, range(len(point)))
        how = f"raises {_raised(found)}" if isinstance(found, Exception) else "does something else"
        raise ExportError(
            f"export: a size that may vary is not quite an int, as its type and its text show. "
            f"At {own.describe(point)}, with such sizes {own.name} {how}"
        ) from (found if isinstance(found, Exception) else None)

    def _add(
        self, found: Captured, point: Sizes, env: CaptureEnv, given: Sizes
    ) -> tuple[CaptureEnv, Sizes]:
        """The case's requirements have limits on the symbols that the guards only imply."""
        self.cases.append(found)
        for x in (x for x in found.module.requires if x.size.op == "symbol"):
            if isinstance(size := given[env.names.index(x.size.args[0])], Symbolic):
                guard = env.guard(size)
                guard.least = int(x.least or 0) or guard.least
                guard.greatest = int(x.greatest or 0) or guard.greatest
        for k, (size, first) in enumerate(zip(given, self.interface.example, strict=True)):
            if point[k] not in (0, first) or isinstance(size, Symbolic):
                self.varying.add(k)
        return env, given

    def _raises_if_larger(self, *symbols: int) -> bool:
        point = tuple(n + (k in symbols) for k, n in enumerate(self.interface.example))
        return isinstance(self.function.attempt(point, []), Exception)

    def _merge_equal_sizes(self) -> None:
        """Two sizes without names are one if the function makes them equal, as in `x + y`."""
        own, env = self.interface, CaptureEnv(self.interface.symbols)
        unnamed = [k for k, name in enumerate(own.symbols) if name in self.hints]
        pairs = [
            (a, b) for a, b in combinations(unnamed, 2) if own.example[a] == own.example[b] > 1
        ]
        if not pairs:
            return
        given = symbols_at(env, own.example)
        self.function.attempt(given, [])
        equal = [
            (a, b)
            for a, b in pairs
            if (guard := env.guards.get(id(given[b] - given[a]))) and guard.is_pinned
        ]
        tied = {k for k in {k for pair in equal for k in pair} if self._raises_if_larger(k)}
        groups = {k: {k} for k in tied}
        for a, b in (pair for pair in equal if tied.issuperset(pair)):
            groups |= dict.fromkeys(both := groups[a] | groups[b], both)
        merged = own
        for k in sorted(tied, reverse=True):
            if k != min(groups[k]):
                merged = substituted(merged, k, min(groups[k]))
        if merged is not own:
            raise _NewInterface(merged)

    def _check_varying(self) -> None:
        own = self.interface
        for k, (least, greatest) in enumerate(own.ranges):
            others = (x for x in self.errors if x[k] not in (0, own.example[k]))
            nearest = min(others, key=lambda x: sum(map(int.__ne__, x, own.example)), default=None)
            if k not in self.varying and least != greatest and nearest:
                where = f"at {own.describe(nearest)}, {own.name} raises"
                self._cannot_vary(k, f"{where} {_raised(self.errors[nearest])}")

    def cover(self) -> None:
        own = self.interface
        self.function.check_example()
        self._merge_equal_sizes()
        if len(own.symbols) > MAX_DIMS:
            raise ValueError(f"export: at most {MAX_DIMS} sizes may vary, not {list(own.symbols)}")
        domain = Domain(own.ranges, own.example, nearest_first=True)
        for count, point in enumerate(domain):
            if count == _MAX_REGIONS:
                raise ExportError(
                    f"export: {own.name} takes over {_MAX_REGIONS} different paths as its sizes "
                    f"vary, the last at {own.describe(point)}. Give each Dim a min and a max"
                )
            self.point = point
            domain.add(*self.region(point))
        self.point = own.example
        self._check_varying()
        self.function.check_across(self.cases)


def _covered(fn: Callable[..., Any], builder: InterfaceBuilder) -> _Exporter:
    function = CapturedFunction(fn, builder.interface)
    while True:
        exporter = _Exporter(function, builder.hints)
        try:
            exporter.cover()
        except _NewInterface as found:
            function.interface = found.interface
        except NewState:
            continue
        except Refused as refused:
            own, point = exporter.interface, exporter.point
            where = f"at {own.describe(point)}, " if point != own.example else ""
            raise ExportError(f"export: {where}{own.name} {refused}{_at(refused.line)}") from None
        else:
            return exporter


def _in_order(
    fn: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Gives by position all that a call may, and the rest in the order of the parameters."""
    parameters, rest = list(parameters_of(fn).values()), dict(kwargs)
    for x in parameters[len(args) :]:
        if x.kind is not x.POSITIONAL_OR_KEYWORD or x.name not in rest:
            break
        args += (rest.pop(x.name),)
    return args, {x.name: rest[x.name] for x in parameters if x.name in rest} | rest


def export(
    mod: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any] | None = None,
    *,
    dynamic_shapes: Any = None,
    strict: bool = False,
) -> ExportedProgram:
    """Captures `mod(*args, **kwargs)` as a program that needs none of its Python code.

    `mod` is a module or a function. Its weights are copied into the program, as constants.
    The program runs on the device of the example's tensors.
    `dynamic_shapes` gives a `Dim` for each size that may vary, by argument and then by dimension.
    Every other size, and every argument that is no tensor, must stay as it is in the example,
    except an int for which it gives a `Dim` too.
    `strict` is accepted as in PyTorch, and changes nothing.

    >>> rows = flow.export.Dim("rows")
    >>> program = flow.export.export(flow.relu, (flow.ones(2, 3),), dynamic_shapes=[{0: rows}])
    >>> program.module()(flow.tensor([[1.0, -2.0, 3.0]]))
    tensor([[1., 0., 3.]])
    """
    reject_torch.check_function(arguments.function("export", "mod", mod))
    arguments.flag("export", "strict", strict)
    if not isinstance(args, tuple):
        raise arguments.wrong_type("export", "args", "a tuple of example arguments", args)
    if not isinstance(kwargs, dict | None):
        raise arguments.wrong_type("export", "kwargs", "a dict", kwargs)
    args, kwargs = _in_order(mod, args, kwargs or {})
    named = named_arguments(mod, args, kwargs)
    if len(named) != len(args) + len(kwargs):
        raise TypeError(f"export: one of {list(kwargs)} is among the positional arguments too")
    builder = InterfaceBuilder(function_name(mod), named, len(args), dynamic_shapes)
    with capturing():
        with symbolic_builtins(islice(reachable([mod]), _MAX_OBJECTS)):
            exporter = _covered(mod, builder)
        own = exporter.interface
        return ExportedProgram(own, *with_folded_constants(exporter.cases, own.device))
