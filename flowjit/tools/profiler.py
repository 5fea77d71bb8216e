"""`flow.profile`: the time, memory traffic and FLOPs of each kernel that runs."""

from __future__ import annotations

import json
import os
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from math import prod
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from flowjit.compiler.compile import flush_all
from flowjit.compiler.dump_mode import sources_of
from flowjit.compiler.sources import DiscoveredNames
from flowjit.compiler.trace_cache import CompiledTrace
from flowjit.compiler.tracer import dispatch_in_python
from flowjit.core.executable import Executable
from flowjit.core.modes import ALL_THREADS, DispatchMode, LibraryOp, dispatch_mode, dispatch_modes
from flowjit.core.tensor import Operand, Tensor
from flowjit.ir import scalar
from flowjit.ir.attention import multiply_adds
from flowjit.ir.kernel import Kernel, RoutineKernel
from flowjit.ir.module import Source
from flowjit.lowering.schedule import Launch
from flowjit.runtime.cuda import driver
from flowjit.runtime.cuda.plan import CudaKernelTimer
from flowjit.runtime.plan import KernelTimer, Plan
from flowjit.tools.kernel_row import KernelRow
from flowjit.tools.kernel_table import aligned, is_backward, layers_text, ops_text, statements_of

# The limit for a Chrome trace. Later launches still count in the table.
_MAX_EVENTS = 1_000_000
_NAME_WIDTH = 56
_NOT_ARITHMETIC = {"const", "arg", "read", "scalar", "state", "cast", "bitcast", "select"}


def _bytes_moved(kernel: Kernel | RoutineKernel) -> int:
    """Counts each element once, however many times the kernel uses it."""
    if isinstance(kernel, RoutineKernel):
        arrays = zip(kernel.routine.arrays, kernel.lengths, strict=True)
        return kernel.batch * sum(
            x.buffer.dtype.itemsize * n * (x.read + x.written) for x, n in arrays
        )
    stored = kernel.body.stored_operands
    moved: dict[object, int] = {}
    for k, (access, dtype) in enumerate(zip(kernel.accesses, kernel.body.operands, strict=True)):
        used = [x for x in kernel.axes if x.strides[k] or (access.index_stride and x.extent)]
        span = 1 + sum((x.extent - 1) * abs(x.strides[k]) for x in used)
        count = prod(x.extent for x in used)
        key, size = (access.buffer, k in stored), dtype.itemsize if dtype else 0
        distinct = count if access.index_stride else min(count, span)
        moved[key] = max(moved.get(key, 0), size * distinct)
    return sum(moved.values())


def _flops(kernel: Kernel | RoutineKernel) -> int:
    """Counts floating-point operations, with `exp` and the like as one. Routines count as 0,
    and of attention only the products count, hidden or not."""
    if isinstance(kernel, RoutineKernel):
        return 0
    if kernel.body.is_attention:
        return 2 * multiply_adds(kernel)

    def count(roots: Any) -> int:
        nodes = scalar.walk(roots)
        return sum(x.dtype.is_floating_point and x.op not in _NOT_ARITHMETIC for x in nodes)

    body, points = kernel.body, prod(x.extent for x in kernel.axes)
    inputs = [expr for reduction in body.reductions for expr in reduction.inputs]
    merges = sum(count(x.combiner.merge) + x.contraction for x in body.reductions)
    last = count([*inputs, *body.final_expressions()]) - count(inputs)
    rows = prod(x.extent for x in kernel.axes if not x.reduced)
    return (count(inputs) + merges) * points + last * (points if body.row_wise else rows)


class _Cost(NamedTuple):
    launch: Launch  # Holding it keeps its `id` from being used again.
    name: str
    statements: list[int]
    bytes: int
    flops: int


class _Timed(NamedTuple):
    plan: Plan
    timer: KernelTimer
    lock: threading.RLock
    costs: dict[int, _Cost]  # By the `id` of a launch.
    own_sources: list[Source] | None  # An exported program's. Any other work's vary by call.


class _Place(NamedTuple):
    """What a row's layer is made from, once it is known which models have run."""

    sources: tuple[Source, ...]
    is_exported: bool


def _place(sources: Iterable[Source], is_exported: bool = False) -> _Place:
    """Keeps of each source its layer, and whether it is in a backward pass."""
    kept = (Source("Backward" * is_backward(x), x.layer) for x in sources)
    return _Place(tuple(dict.fromkeys(kept)), is_exported)


def _shortened(text: str) -> str:
    return text if len(text) <= _NAME_WIDTH else text[: _NAME_WIDTH - 1] + "…"


class Profile(DispatchMode):
    """Inside its `with` block, the kernels of all threads are timed. Print it for a table."""

    def __init__(self) -> None:
        self._rows: dict[tuple[_Place, str, object, str], KernelRow] = {}
        self._names = DiscoveredNames()
        self._events: list[tuple[KernelRow, int, int, int]] = []
        self._timed: WeakKeyDictionary[Executable, _Timed] = WeakKeyDictionary()
        self._lock = threading.RLock()  # A signal handler may run ops while it is held.
        self._scope = ExitStack()

    def __enter__(self) -> Profile:
        if isinstance(dispatch_modes.get(ALL_THREADS), Profile):
            raise RuntimeError("profile: another profile is already running")
        flush_all()
        self._scope.callback(self._timed.clear)
        self._scope.callback(self._names.release)
        self._scope.enter_context(dispatch_in_python())
        self._scope.enter_context(dispatch_mode(self, all_threads=True))
        return self

    def __exit__(self, *error: object) -> None:
        with self._scope:
            flush_all()

    def source(self, op: str) -> Source:
        with self._lock:
            return self._names.source(op)[0]

    def _with_timer(self, work: Executable) -> _Timed:
        on_cpu = work.device == "cpu"
        timer = KernelTimer() if on_cpu else CudaKernelTimer(driver.device(work.device))
        found = None if isinstance(work, CompiledTrace) else work.as_module()
        sources = found and [x.source for x in found[0].statements]
        return _Timed(work.make_plan(timer), timer, threading.RLock(), {}, sources)

    def run(self, work: Executable, operands: tuple[Operand, ...]) -> Any:
        if (timed := self._timed.get(work)) is None:
            timed = self._timed[work] = self._with_timer(work)
        with self._lock:
            sources = timed.own_sources or sources_of(work, operands, self._names)
        with timed.lock:
            try:
                return timed.plan(*operands)
            finally:
                self._add_timings(work, timed, sources, timed.timer.take())

    def call_library(self, call: LibraryOp, operands: Sequence[Tensor]) -> list[Tensor]:
        place, start = _place([self.source(call.name)]), time.monotonic_ns()
        results = call.run(*operands)
        stop, blank = time.monotonic_ns(), KernelRow(call.name, call.library, "cpu")
        with self._lock:
            row = self._rows.setdefault((place, call.name, None, "cpu"), blank)
            self._add(row, start, stop, sum(x.nbytes for x in (*operands, *results)), 0)
        return results

    def _add(self, row: KernelRow, start: int, stop: int, moved: int, flops: int) -> None:
        row.calls, row.seconds = row.calls + 1, row.seconds + (stop - start) / 1e9
        row.bytes, row.flops = row.bytes + moved, row.flops + flops
        if len(self._events) < _MAX_EVENTS:
            self._events.append((row, start, stop, threading.get_native_id()))

    def _add_timings(
        self, work: Executable, timed: _Timed, sources: Sequence[Source], marks: list[int]
    ) -> None:
        with self._lock:
            for launch, start, stop in zip(timed.timer.launches, marks, marks[1:], strict=False):
                if (cost := timed.costs.get(id(launch))) is None:
                    kernel = launch.kernel
                    named = ops_text(kernel.ops or [work.name]), statements_of(kernel)
                    cost = _Cost(launch, *named, _bytes_moved(kernel), _flops(kernel))
                    timed.costs[id(launch)] = cost
                place = _place((sources[k] for k in cost.statements), bool(timed.own_sources))
                key = place, cost.name, launch.variant, work.device
                if (row := self._rows.get(key)) is None:
                    schedule = type(launch.variant.schedule).__name__
                    row = self._rows[key] = KernelRow(cost.name, schedule, work.device)
                self._add(row, start, stop, cost.bytes, cost.flops)

    def _name_layers(self) -> None:
        with self._lock:
            final = self._names.final()
            for (place, *_), row in self._rows.items():
                row.layer = layers_text(place.sources, str if place.is_exported else final)

    def kernels(self) -> list[KernelRow]:
        """The slowest first."""
        self._name_layers()
        return sorted(self._rows.values(), key=lambda row: -row.seconds)

    def table(self, row_limit: int | None = None) -> str:
        rows = self.kernels()
        total, has_layers = sum(row.seconds for row in rows), any(row.layer for row in rows)
        heads = ["kernel", *["layer"] * has_layers, "schedule", "device"]
        lines = [(*heads, "calls", "ms", "share", "GB/s", "GFLOP/s")]
        lines += [
            (
                _shortened(row.name),
                *[_shortened(row.layer)] * has_layers,
                row.schedule,
                row.device,
                str(row.calls),
                f"{row.seconds * 1e3:.3f}",
                f"{row.seconds / (total or 1):.0%}",
                row._rate(row.bytes),
                row._rate(row.flops),
            )
            for row in rows[:row_limit]
        ]
        return "\n".join(aligned(lines, len(heads)))

    def __str__(self) -> str:
        return self.table()

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes a file that Perfetto and chrome://tracing open."""
        self._name_layers()
        events = [
            {
                "name": row.name,
                "cat": row.device,
                "ph": "X",
                "ts": start / 1e3,
                "dur": (stop - start) / 1e3,
                "pid": os.getpid(),
                "tid": thread,
                "args": {"schedule": row.schedule, "layer": row.layer},
            }
            for row, start, stop, thread in self._events
        ]
        with open(path, "w", encoding="utf-8") as file:
            json.dump({"traceEvents": events}, file)


def profile() -> Profile:
    """Times kernels: `with flow.profile() as p: ...`, then `print(p)`."""
    return Profile()


def _stop_after_fork() -> None:
    """Nobody would read a forked child's timings, and another thread may have held the locks."""
    if isinstance(mode := dispatch_modes.get(ALL_THREADS), Profile):
        mode._scope.close()


os.register_at_fork(after_in_child=_stop_after_fork)
