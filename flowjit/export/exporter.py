"""`export`: captures a function at enough sizes that its cases cover all that its inputs allow."""

from __future__ import annotations

import linecache
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from flowjit.compiler import reject_torch
from flowjit.compiler.compile import untraced
from flowjit.compiler.dry_run import undone
from flowjit.compiler.journal import Journal
from flowjit.compiler.sources import Names, function_name, named_arguments
from flowjit.core import arguments, host, native
from flowjit.core.grad_mode import no_grad
from flowjit.core.modes import dispatch_mode
from flowjit.core.tensor import Tensor
from flowjit.export import trees
from flowjit.export.capture import Captured, capture
from flowjit.export.constants import with_folded_constants
from flowjit.export.dynamic_shapes import Dim, DimHint, dims_of_tensors
from flowjit.export.interface import Extent, Interface, TensorInput
from flowjit.export.program import ExportedProgram, ExportError
from flowjit.export.regions import Domain, symbols_at
from flowjit.export.symbolic import CaptureEnv, Refused, symbolic_len
from flowjit.ir import module as m
from flowjit.ir import size_expr, sizes
from flowjit.ir.module_printer import print_module
from flowjit.ir.size_expr import Converter, Evaluator, Requirement
from flowjit.ir.sizes import Sizes, Symbolic
from flowjit.runtime import native_library, trace
from flowjit.runtime.array import layout as make_layout
from flowjit.runtime.cache.lookup import NotCompiledError

MAX_DIMS, _MAX_REGIONS = 8, 512
# A size that the function turns into an int needs a case for each value, so it may have this many.
_FEW_VALUES = 32
# Sizes that are equal by chance can make two captures differ. More of them have another cause.
_MAX_MISMATCHES = 3
_lock = threading.RLock()  # A capture changes the model's globals for a while.


def _at(line: tuple[str, int]) -> str:
    text = linecache.getline(*line).strip()
    return f'\n  File "{line[0]}", line {line[1]}' + f"\n    {text}" * bool(text) if line[0] else ""


def _as_tensors(value: Any, depth: int = 0) -> Any:
    if isinstance(value, np.ndarray):
        return host.share_array("export", value)
    if depth > trees.MAX_DEPTH or not isinstance(value, tuple | list | dict):
        return value
    if isinstance(value, dict):
        return {key: _as_tensors(x, depth + 1) for key, x in value.items()}
    return getattr(value, "_make", type(value))([_as_tensors(x, depth + 1) for x in value])


class _Signature:
    """Reads the example and `dynamic_shapes`."""

    def __init__(self, name: str, named: dict[str, Any], positional: int, shapes: Any) -> None:
        tensors: list[tuple[str, Tensor]] = []
        tree = trees.flatten(named, "", tensors)
        self.dims: dict[str, Dim] = {}
        self.example: dict[str, int] = {}
        self.automatic: set[int] = set()
        given = zip(tensors, dims_of_tensors(named, shapes, ""), strict=True)
        inputs = tuple(self._input(*tensor, dims) for tensor, dims in given)
        if len(self.dims) > MAX_DIMS:
            raise ValueError(f"export: at most {MAX_DIMS} sizes may vary, not {list(self.dims)}")
        ranges = tuple((x.min or 0, x.max) for x in self.dims.values())
        example = tuple(self.example.values())
        self.interface = Interface(name, tree, positional, inputs, (*self.dims,), ranges, example)

    def _input(self, name: str, x: Tensor, dims: Sequence[Dim | DimHint | None]) -> TensorInput:
        if not x.is_cpu:
            raise NotImplementedError(
                f"export: a program runs on the CPU, but {name} is on {x.device}"
            )
        extents = []
        for k, (extent, dim) in enumerate(zip(x._layout.shape, dims, strict=True)):
            if isinstance(dim, DimHint):
                self.automatic.update([len(self.dims)] * (dim.kind == "AUTO"))
                plain = "".join(c if c.isalnum() and c.isascii() else "_" for c in name)
                own = f"{'_' * plain[:1].isdigit()}{plain}_{k}"
                dim = Dim(own + "_" * (own in self.dims), min=dim.min, max=dim.max)
            extents.append(
                Extent(None, 0, extent) if dim is None else self._extent(name, k, extent, dim)
            )
        return TensorInput(name, x.dtype, tuple(extents))

    def _extent(self, name: str, k: int, extent: int, dim: Dim) -> Extent:
        root = replace(dim, scale=1, offset=0)
        if self.dims.setdefault(dim.name, root) != root:
            raise ValueError(f"export: {root} and {self.dims[dim.name]} have one name")
        value, rest = divmod(extent - dim.offset, dim.scale)
        is_outside = value < (dim.min or 0) or (dim.max is not None and value > dim.max)
        if rest or is_outside or self.example.setdefault(dim.name, value) != value:
            known = f", which is {self.example[dim.name]}" if dim.name in self.example else ""
            raise ValueError(
                f"export: {name}.shape[{k}] is {extent}, and does not fit {root}{known}"
            )
        return Extent(list(self.dims).index(dim.name), dim.scale, dim.offset)


def _text(found: Captured, values: dict[str, int]) -> object:
    """All that the capture computes at these sizes, for comparison."""
    evaluate = Evaluator(values)
    text = print_module(found.module.at(values), sources=False)
    data = [host.raw_array(x).tobytes() for v, x in found.values.items() if v in found.copied]
    return text, repr(m.map_sizes(found.result, evaluate)), data


class _Exporter:
    def __init__(self, fn: Callable[..., Any], signature: _Signature) -> None:
        self.fn, self.interface, self.automatic = fn, signature.interface, signature.automatic
        self.journal = Journal([fn], for_dump=True)
        self.names = Names(self.journal.reached)
        self.cases: list[Captured] = []
        self.mismatches = 0

    def _call(self, tensors: list[Tensor]) -> Any:
        named = trees.unflatten(self.interface.arguments, iter(tensors), lambda x: x)
        args = [named.pop(name) for name in list(named)[: self.interface.positional]]
        with no_grad():
            return self.fn(*args, **named)

    def _capture(self, given: Sizes) -> Captured:
        own = self.interface
        inputs = [(x.name, make_layout(x.dtype, x.shape_at(given))) for x in own.inputs]
        is_example = tuple(map(sizes.example, given)) == own.example
        return capture(self.journal, self.names, own.name, self._call, inputs, is_example)

    def capture(self, given: Sizes) -> Captured:
        with undone(self.journal):
            return self._capture(given)

    def check_repeatable(self) -> None:
        """The first call may fill a cache. After that, each must do what the one before did."""
        with undone(self.journal):
            first, second, third = (self._capture(self.interface.example) for _ in range(3))
        written = [{x.name for x in found.module.written if x.name} for found in (first, second)]
        if written[0] != written[1] or _text(second, {}) != _text(third, {}):
            raise ExportError(
                f"export: {self.interface.name} differs from call to call, as when it counts "
                "its calls, assigns a new tensor to a buffer, or uses Python's random numbers. A "
                "program keeps no Python state: update a buffer in place instead"
            )

    def _converted(self, found: Captured, env: CaptureEnv, given: Sizes) -> Captured:
        symbols, convert = self.interface.symbols, Converter(env, self.interface.symbols)
        module, result = m.map_sizes((found.module, found.result), convert)
        fixed = {name: x for name, x in zip(symbols, given, strict=True) if type(x) is int}
        requires = [Requirement(size_expr.symbol(name), x, x) for name, x in fixed.items()]
        ranges = dict(zip(symbols, self.interface.ranges, strict=True))
        requires += size_expr.simplified(convert.requirements(), ranges)
        module = replace(module, symbols=symbols, requires=tuple(requires))
        return found._replace(module=module, result=result)

    def _pinned(self, env: CaptureEnv, given: Sizes) -> set[int]:
        """The sizes that must have the example's values. Raises if that leaves too many cases."""
        guards = [env.guards.get(id(x)) for x in given]
        found = {k for k, guard in enumerate(guards) if guard and guard.is_pinned}
        for size, line in env.conversions.values():
            used = {env.atoms[k].arguments[1] for k in sizes.inputs_of(size)} - self.automatic
            for k in used if size.value > _FEW_VALUES or _is_polynomial(size) else ():
                least, greatest = self.interface.ranges[k]
                if greatest is None or greatest - least >= _FEW_VALUES:
                    raise ExportError(
                        f"export: {self.interface.symbols[k]} cannot vary, since this line needs "
                        "it as a plain Python number, as `range`, `int` and `math` do:" + _at(line)
                    )
        return found

    def region(self, point: Sizes, fixed: Collection[int] = ()) -> tuple[CaptureEnv, Sizes]:
        """Adds the case for the region around `point`, unless the function raises there."""
        env, values = CaptureEnv(), dict(zip(self.interface.symbols, point, strict=True))
        given = symbols_at(env, point, fixed)
        plain: Any = self._attempt(point)
        if isinstance(plain, Exception) and point == self.interface.example:
            raise plain
        found: Any = self._attempt(given) if env.atoms else plain
        if not isinstance(found, Exception):
            found = self._converted(found, env, given)
        if isinstance(plain, Exception) and isinstance(found, Exception):
            return env, given
        if pinned := self._pinned(env, given):
            if point == self.interface.example:
                self._keep_static(pinned & self.automatic)
            return self.region(point, {*fixed, *pinned})
        is_whole = isinstance(plain, Captured) and isinstance(found, Captured)
        if is_whole and (not env.atoms or _text(found, values) == _text(plain, values)):
            self.cases.append(found)
            return env, given
        self.mismatches += 1
        if self.mismatches <= _MAX_MISMATCHES:
            return self.region(point, range(len(point)))
        raise ExportError(
            f"export: at {self.interface.describe(point)}, {self.interface.name} does something "
            "else when its sizes are symbols, as `isinstance(size, int)` can cause"
        ) from (found if isinstance(found, Exception) else None)

    def _attempt(self, given: Sizes) -> Any:
        try:
            return self.capture(given)
        except Exception as error:  # The function raises at these sizes in eager mode too.
            if isinstance(error, MemoryError | NotCompiledError):
                raise
            return error

    def _keep_static(self, dims: set[int]) -> None:
        own = self.interface
        pairs = enumerate(zip(own.ranges, own.example, strict=True))
        self.interface = replace(
            own, ranges=tuple((n, n) if k in dims else x for k, (x, n) in pairs)
        )

    def cover(self) -> None:
        first = self.region(self.interface.example)
        domain = Domain(self.interface.ranges, self.interface.example)
        for count, point in enumerate(domain):
            if count == _MAX_REGIONS:
                raise ExportError(
                    f"export: {self.interface.name} takes over {_MAX_REGIONS} different paths as "
                    f"its sizes vary, the last at {self.interface.describe(point)}. Give each "
                    "Dim a min and a max"
                )
            domain.add(*(self.region(point) if count else first))


def _is_polynomial(size: Symbolic) -> bool:
    return all(size.env.atoms[k].function is None for monomial in size.terms for k in monomial)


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
    `dynamic_shapes` gives a `Dim` for each size that may vary, by argument and then by dimension.
    Every other size, and every argument that is no tensor, must stay as it is in the example.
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
    named = _as_tensors(named_arguments(mod, args, kwargs or {}))
    if len(named) != len(args) + len(kwargs or {}):
        raise TypeError(
            f"export: one of {list(kwargs or {})} is among the positional arguments too"
        )
    signature = _Signature(function_name(mod), named, len(args), dynamic_shapes)
    native_library.get(trace.HINT)
    with untraced(), dispatch_mode(None):
        with _lock, native.without_replays():
            exporter = _Exporter(mod, signature)
            try:
                with symbolic_len(exporter.journal.reached):
                    exporter.check_repeatable()
                    exporter.cover()
            except Refused as refused:
                text = f"export: {signature.interface.name} {refused}"
                raise ExportError(text + _at(refused.line)) from None
        return ExportedProgram(exporter.interface, *with_folded_constants(exporter.cases))
