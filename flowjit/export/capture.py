"""Captures one call of a function, on fake tensors whose sizes may be symbolic, as a module."""

from __future__ import annotations

import ctypes
import operator
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple, NoReturn

from flowjit.compiler.compile import untraced
from flowjit.compiler.dry_run import call_under
from flowjit.compiler.fake_mode import ConstantFoldingMode, ValuesNeeded, fake_leaf
from flowjit.compiler.journal import Journal
from flowjit.compiler.module_builder import Block, ModuleBuilder, memory_of
from flowjit.compiler.sources import Names
from flowjit.core import native
from flowjit.core.executable import Executable
from flowjit.core.generator import default_generator, signed
from flowjit.core.modes import dispatch_mode
from flowjit.core.op import Op, Specialization
from flowjit.core.registry import LIBRARY_CALLS
from flowjit.core.specialization import Form, Key, interned
from flowjit.core.tensor import Tensor, wrap
from flowjit.export import trees
from flowjit.export.python_state import digest
from flowjit.export.symbolic import CaptureEnv, Refused
from flowjit.export.trees import Tree
from flowjit.ir import affine, build, build_module, scalar, sizes
from flowjit.ir import module as m
from flowjit.ir.dtypes import BOOL, U8
from flowjit.ir.module import Module, Source, Variable, View
from flowjit.ir.size_bounds import simplified
from flowjit.ir.size_expr import Converter, Requirement, symbol
from flowjit.ir.sizes import Sizes
from flowjit.ir.verify_module import is_inside
from flowjit.runtime import native_library, trace
from flowjit.runtime.array import MAX_DIMENSIONS, Layout
from flowjit.runtime.array import layout as make_layout
from flowjit.runtime.cuda import driver
from flowjit.runtime.storage import Storage, original

_lock = threading.RLock()  # A capture may change a model's globals for a while.
_PICKED = "x[i], which in a program is a copy if i is a tensor,"


class Captured(NamedTuple):
    module: Module
    result: Tree
    values: dict[Variable, Tensor]  # Of the parameters.
    copied: set[Variable]  # The parameters that Python made during the call.
    ops: dict[int, Specialization]  # By the number of the statement.
    # The ops on the inputs, with their constants by value, whether those were cached or computed.
    behaviour: list[object]


class Options(NamedTuple):
    most_bytes: int  # Of a constant that is computed at once. A larger one is left to the program.
    # What `varies` is to answer, call by call. A capture adds the answers that are missing.
    answers: list[bool]
    state: dict[int, Storage]  # By `id`, the memory that some call writes to. It is no constant.
    logs: bool = False  # Whether to fill in `Captured.behaviour`.
    defers_checks: bool = False  # Whether even a check of constants is left to the program.


def _has_symbols(value: Any, depth: int = 0) -> bool:
    if isinstance(value, tuple | list) and depth <= MAX_DIMENSIONS:
        return any(_has_symbols(x, depth + 1) for x in value)
    return isinstance(value, sizes.Symbolic)


class _SymbolicSpecialization(Specialization):
    """It has a graph, but can have no plan. Only one capture sees it."""

    def __init__(self, op: Op, key: Key) -> None:
        self.op = op
        self.key = key
        self.name = op.name
        self.attributes = key[0]
        self.kinds = key[1:]
        self.form = Form()  # It has the settings of the call, such as TF32.
        self._lowered = lowering = self._lower(self.attributes, self.kinds)
        self.outputs = [interned(x, operator.call) for x in lowering.outputs]
        vars(self).update(lowering.facts()._asdict())


def _is_symbolic(kind: Layout | type) -> bool:
    return (
        sizes.has_symbols(kind.sizes)
        if isinstance(kind, Layout)
        else issubclass(kind, sizes.Symbolic)
    )


class _Builder(ModuleBuilder):
    """Refuses what a dump may show but a program cannot do."""

    def __init__(self, names: Names, device: str) -> None:
        super().__init__(names)
        self.device = device
        self.ops: dict[int, Specialization] = {}
        # By the `id` of the memory: what each copy would be a view of in eager mode.
        self.viewed: dict[int, tuple[Storage, Storage]] = {}
        self.outdated: set[int] = set()  # Those whose source has been written to since.

    def view(self, tensor: Tensor) -> View:
        memory = memory_of(tensor)
        # What a function for a GPU does on the CPU, such as making indices, moves to that GPU.
        if tensor._layout.device not in ("cpu", self.device):
            self._refuse_device("uses", tensor)
        if not memory.address and id(memory) not in self.own and id(memory) not in self.filled:
            raise Refused(
                "reads a tensor that an earlier call stored. A program keeps no Python state: pass "
                "that tensor in and return it, or keep it in a buffer and update it with copy_"
            )
        if id(memory) in self.outdated:
            raise Refused(f"reads {_PICKED} after a write to x. Take a clone() of it first")
        self._forget_changed(tensor)
        view = super().view(tensor)
        if view.base in self.parameters and not is_inside(view):
            raise Refused("takes a view that leaves its tensor")
        return view

    def _refuse_device(self, verb: str, tensor: Tensor) -> NoReturn:
        raise Refused(
            f"{verb} a tensor on {tensor._layout.device}, but a program runs on the device of its "
            f"inputs, which is {self.device}"
        )

    def _forget_changed(self, tensor: Tensor) -> None:
        """NumPy may have written to a constant since it was copied for its last use."""
        if original(tensor._storage).lent:
            blocks = self.outside[id(memory_of(tensor))]
            blocks[:] = [
                x
                for x in blocks
                if x.variable not in self.copied
                or digest(self.parameters[x.variable]) == digest(_whole(x, tensor._layout.device))
            ]

    def _as_declared(self, x: m.Operand, source: Source) -> m.Operand:
        """A buffer has one dtype, so a view of another is read through a copy of its bits."""
        if not isinstance(x, View) or x.dtype is x.base.dtype:
            return x
        if x.dtype.itemsize != x.base.dtype.itemsize:
            raise Refused(f"views {x.base.dtype.name} as {x.dtype.name}, which has another size")

        def bits(value: scalar.Expr) -> scalar.Expr:
            value = scalar.cast(value, U8) if value.dtype is BOOL else value
            return scalar.cast(scalar.bitcast(value, U8 if x.dtype is BOOL else x.dtype), x.dtype)

        stored = x._replace(dtype=x.base.dtype)
        callee = build_module.callee("view", lambda y: build.map_(bits, y), [stored])
        self.statements.append(call := build_module.call(callee, [stored], source))
        return call.results[0].whole

    def prepare(self, work: Specialization, given: Sequence[Any]) -> m.Call:
        call = super().prepare(work, given)
        for k, view in zip(work.written, call.written, strict=True):
            if id(target := memory_of(given[k])) in self.viewed:
                raise Refused(f"writes to {_PICKED} in place. Assign to it, as in x[i] = x[i] + 1")
            self.outdated.update(key for key, x in self.viewed.items() if x[1] is target)
            if view.dtype is not view.base.dtype:
                raise Refused(f"writes to {view.base.dtype.name} through a {view.dtype.name} view")
            if original(given[k]._storage).lent and view.base not in self.parameters:
                raise Refused("writes to a tensor whose memory a NumPy array shares")
            if view.base in self.parameters and id(memory_of(given[k])) not in self.known:
                raise Refused("writes to a tensor that is neither its own nor one of the model's")
        operands = tuple(self._as_declared(x, call.source) for x in call.operands)
        return m.Call(call.callee, operands, (), call.source)

    def add(self, call: m.Call, work: Specialization, made: Any) -> None:
        super().add(call, work, made)
        if not work.checks:
            self.ops[len(self.statements) - 1] = work

    def forget(self, tensor: Tensor) -> None:
        """Python may now change a constant, so its next use takes the values that it has then."""
        key = id(memory_of(tensor))
        if block := self.own.pop(key, None):
            self.filled[key] = _whole(block, tensor._layout.device)
        if key not in self.known:
            self.outside.pop(key, None)

    def outputs(self, tensors: Sequence[Tensor]) -> list[View]:
        """Each covers a new variable of its own, so that a plan can allocate it."""
        found: list[View] = []
        for tensor in tensors:
            if tensor._layout.device != self.device:
                self._refuse_device("returns", tensor)
            if tensor.is_complex():
                raise Refused("returns a complex tensor; return its view_as_real")
            view = self._as_declared(self.view(tensor), Source("return"))
            assert isinstance(view, View)
            base = view.base
            is_new = not base.name and all(base is not x.base for x in found)
            found.append(view if is_new and _is_whole(view) else self.copy(view, Source("return")))
        return found


def _is_whole(view: View) -> bool:
    base = view.base
    if view.offset != 0:
        return False
    if affine.is_row_major(view.shape, view.strides):
        return prod(view.shape) == prod(base.shape)
    return (
        len(view.shape) == len(base.shape) and view.strides == base.strides and view == base.whole
    )


def _whole(block: Block, device: str) -> Tensor:
    variable, memory, start = block
    return wrap(
        memory, make_layout(variable.dtype, variable.shape, variable.strides, device), start
    )


class _CaptureMode(ConstantFoldingMode):
    builder: _Builder
    exports = True

    def __init__(self, journal: Journal, builder: _Builder, options: Options) -> None:
        super().__init__(journal, builder)
        self.options, self.asked = options, 0
        self.symbolic: dict[Key, Specialization] = {}
        self.next_draw = default_generator._seed, default_generator._drawn
        self.drawn: tuple[int, ...] = ()  # By the next op.
        self.stale |= options.state
        self.behaviour: list[object] = []
        self._numbers: dict[int, tuple[int, Storage]] = {}  # Of the memory that has no values.
        self._exposed: list[tuple[Tensor, object]] = []  # Older tensors, with their digests.

    def described(self, x: Any) -> object:
        if not isinstance(x, Tensor):
            return repr(x)
        memory, place = memory_of(x), (x.dtype, x._offset, x._layout.sizes)
        if id(memory) in self.builder.known:
            return "known", id(memory), place
        if self._is_real(x):
            return digest(x)
        return self._numbers.setdefault(id(memory), (len(self._numbers), memory))[0], place

    def save(self, tensor: Tensor) -> None:
        """This is called for each older tensor that NumPy can write to."""
        super().save(tensor)
        if id(memory_of(tensor)) in self.builder.known and tensor._storage.address:
            self._exposed.append((tensor, digest(tensor)))

    def refuse_numpy_writes(self) -> None:
        if any(digest(tensor) != before for tensor, before in self._exposed):
            raise Refused("writes to one of the model's tensors through NumPy. Use an in-place op")

    def copied_for_view(self, copy: Tensor, source: Tensor) -> None:
        viewed, memory = self.builder.viewed, memory_of(source)
        viewed[id(memory_of(copy))] = memory_of(copy), viewed.get(id(memory), (0, memory))[1]

    def varies(self, given: tuple[Any, ...]) -> bool:
        answers, self.asked = self.options.answers, self.asked + 1
        if self.asked > len(answers):
            answers.append(_has_symbols(given))
        return answers[self.asked - 1]

    def specialize(self, op: Op, key: Key) -> Specialization | None:
        if not (sizes.has_symbols(key[0]) or any(map(_is_symbolic, key[1:]))):
            return None
        if (op, key) not in self.symbolic:
            self.symbolic[op, key] = _SymbolicSpecialization(op, key)
        return self.symbolic[op, key]

    def run(self, work: Executable, operands: tuple[Any, ...]) -> Any:
        if not isinstance(work, Specialization):
            raise Refused(f"calls {work.name}, which is a program of its own")
        try:
            return super().run(work, operands)
        except ValuesNeeded:
            self._refuse_values()

    def _is_real(self, tensor: Tensor) -> bool:
        has_symbols = sizes.has_symbols((*tensor._layout.sizes, tensor._offset))
        return not has_symbols and super()._is_real(tensor)

    def _is_constant(self, work: Executable, operands: tuple[Any, ...]) -> bool:
        is_constant = self._can_compute(work, operands)
        if self.options.logs and not is_constant and isinstance(work, Specialization):
            found = list(map(self.described, operands))
            if self.drawn:  # Each call draws other numbers.
                first = found.index(repr(self.drawn[0]))
                del found[first : first + 2]
            self.behaviour.append((work.name, work.attributes, *found))
        self.drawn = ()
        return is_constant

    def _can_compute(self, work: Executable, operands: tuple[Any, ...]) -> bool:
        if self.drawn or isinstance(work, _SymbolicSpecialization):
            return False
        if isinstance(work, Specialization) and work.checks and self.options.defers_checks:
            return False
        is_small = all(x.nbytes <= self.options.most_bytes for x in work.outputs)
        return is_small and super()._is_constant(work, operands)

    def allocate(self, layout: Layout, op: str) -> Tensor:
        if _is_symbolic(layout) or layout.nbytes > self.options.most_bytes:
            return fake_leaf(layout)
        made = super().allocate(layout, op)
        if layout.device == "cpu":  # Stray bytes would make equal constants differ.
            ctypes.memset(made._address, 0, layout.nbytes)
        elif layout.nbytes:
            zeros = ctypes.create_string_buffer(layout.nbytes)
            upload = "cuMemcpyHtoD", made._address, ctypes.addressof(zeros), layout.nbytes
            driver.device(layout.device).call(*upload)
        return made

    def transferred(self, source: Tensor, result: Tensor) -> None:
        if not result._storage.address:  # A copy that has its values is a constant.
            self.builder.add_transfer(source, result)

    def drew(self, generator: Any, count: int, drawn: tuple[int, int]) -> None:
        if generator is not default_generator or drawn != tuple(map(signed, self.next_draw)):
            raise Refused("draws from a generator of its own, or seeds the default one")
        if self.builder.last_draw:
            self._refuse_choice()
        self.next_draw, self.drawn = (generator._seed, generator._drawn), drawn
        super().drew(generator, count, drawn)

    def _refuse_choice(self) -> NoReturn:
        raise Refused("makes a random choice in Python")

    def _refuse_values(self) -> NoReturn:
        op = self.builder.names.source("")[0].op
        if listed := next((x for x in LIBRARY_CALLS if op in (x, x.rpartition(".")[2])), None):
            raise Refused(f"calls {listed}, which is a call of LAPACK and has no kernels")
        raise Refused(
            f"needs the values of a tensor{f', in {op}' if op else ''}. They are not known "
            "until the program runs, so they cannot decide a branch or a size, or go to NumPy"
        )

    def readable(self, tensor: Tensor) -> Tensor:
        if not self._is_real(tensor):
            self._refuse_values()
        self.builder.forget(tensor)
        return super().readable(tensor)


def capture(
    journal: Journal,
    names: Names,
    name: str,
    call: Callable[[list[Tensor]], Any],
    inputs: Sequence[tuple[str, Layout]],
    options: Options,
    device: str = "cpu",
) -> Captured:
    """`call` gets a fake tensor for each input. Raises `Refused`, or what the function raises."""
    builder = _Builder(names, device)
    mode, tensors = _CaptureMode(journal, builder, options), []
    for input_name, layout in inputs:
        if layout.dtype.is_complex:
            raise Refused(f"takes the complex tensor {input_name}; pass its view_as_real")
        tensors.append(fake_leaf(layout))
        builder.add_input(input_name, tensors[-1])

    def finish(returned: Any) -> Captured:
        if builder.last_draw:
            mode._refuse_choice()
        mode.refuse_numpy_writes()
        results: list[tuple[str, Tensor]] = []
        tree = trees.flatten(returned, "result", results)
        module = builder.finish(name, builder.outputs([x for _, x in results]))
        _refuse_shared_writes(builder, module)
        if options.logs:
            mode.behaviour += repr(tree), *(mode.described(x) for _, x in results)
        found = builder.parameters, builder.copied, builder.ops, mode.behaviour
        return Captured(module, tree, *found)

    found: Captured = call_under(mode, call, (tensors,), {}, finish)
    return found


@contextmanager
def capturing() -> Iterator[None]:
    """Ops run one by one inside the block, whatever the caller has open."""
    native_library.get(trace.HINT)
    with untraced(), dispatch_mode(None), _lock, native.without_replays():
        yield


def with_requirements(
    found: Captured, env: CaptureEnv, given: Sizes, ranges: Sequence[tuple[int, int | None]]
) -> Captured:
    """With size expressions for its symbolic sizes, and with the guards as its requirements."""
    symbols, convert = tuple(env.names), Converter(env, env.names)
    module, result = m.map_sizes((found.module, found.result), convert)
    fixed = {name: x for name, x in zip(symbols, given, strict=True) if type(x) is int}
    requires = [Requirement(symbol(name), x, x) for name, x in fixed.items()]
    requires += simplified(convert.requirements(), dict(zip(symbols, ranges, strict=True)))
    module = replace(module, symbols=symbols, requires=tuple(requires))
    return found._replace(module=module, result=result)


def _refuse_shared_writes(builder: ModuleBuilder, module: Module) -> None:
    """Each parameter gets memory of its own, so a write would not reach another over its bytes."""
    for blocks in builder.outside.values():
        for written in (x for x in blocks if x.variable in module.written):
            for other in (x for x in blocks if x is not written):
                if (
                    other.bytes.start < written.bytes.stop
                    and written.bytes.start < other.bytes.stop
                ):
                    names = (
                        f"{written.variable.name}, which shares memory with {other.variable.name}"
                    )
                    raise Refused(f"writes to {names}")
