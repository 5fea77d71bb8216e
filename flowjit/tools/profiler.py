"""`flow.profile`: the time, memory traffic and FLOPs of each kernel that runs."""

from __future__ import annotations

import json
import os
import threading
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from math import prod
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from flowjit.compiler.compile import flush_all
from flowjit.core.executable import Executable
from flowjit.core.modes import ALL_THREADS, DispatchMode, dispatch_mode, dispatch_modes
from flowjit.core.tensor import Operand
from flowjit.ir import scalar
from flowjit.ir.kernel import Kernel, RoutineKernel
from flowjit.lowering.schedule import Launch
from flowjit.runtime.cuda import driver
from flowjit.runtime.cuda.plan import CudaKernelTimer
from flowjit.runtime.plan import KernelTimer, Plan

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
    """Counts floating-point operations, with `exp` and the like as one. Routines count as 0."""
    if isinstance(kernel, RoutineKernel):
        return 0

    def count(roots: Any) -> int:
        nodes = scalar.walk(roots)
        return sum(x.dtype.is_floating_point and x.op not in _NOT_ARITHMETIC for x in nodes)

    body, points = kernel.body, prod(x.extent for x in kernel.axes)
    inputs = [expr for reduction in body.reductions for expr in reduction.inputs]
    merges = sum(count(x.combiner.merge) + x.contraction for x in body.reductions)
    last = count([*inputs, *body.final_expressions()]) - count(inputs)
    rows = prod(x.extent for x in kernel.axes if not x.reduced)
    return (count(inputs) + merges) * points + last * (points if body.row_wise else rows)


@dataclass
class KernelRow:
    """The totals of one kernel."""

    name: str  # The ops that were fused into it.
    schedule: str
    device: str
    calls: int = 0
    seconds: float = 0.0
    bytes: int = 0
    flops: int = 0

    def _rate(self, amount: int) -> str:
        return f"{amount / self.seconds / 1e9:.1f}" if amount and self.seconds else "-"


class _Timed(NamedTuple):
    plan: Plan
    timer: KernelTimer
    lock: threading.RLock
    costs: dict[int, tuple[Launch, KernelRow, int, int]]  # By the `id` of a launch.


class Profile(DispatchMode):
    """Inside its `with` block, the kernels of all threads are timed. Print it for a table."""

    def __init__(self) -> None:
        self._rows: dict[object, KernelRow] = {}
        self._events: list[tuple[KernelRow, int, int, int]] = []
        self._timed: WeakKeyDictionary[Executable, _Timed] = WeakKeyDictionary()
        self._lock = threading.RLock()  # A signal handler may run ops while it is held.
        self._scope = ExitStack()

    def __enter__(self) -> Profile:
        if isinstance(dispatch_modes.get(ALL_THREADS), Profile):
            raise RuntimeError("profile: another profile is already running")
        flush_all()
        self._scope.callback(self._timed.clear)
        self._scope.enter_context(dispatch_mode(self, all_threads=True))
        return self

    def __exit__(self, *error: object) -> None:
        with self._scope:
            flush_all()

    def run(self, work: Executable, operands: tuple[Operand, ...]) -> Any:
        if (timed := self._timed.get(work)) is None:
            on_cpu = work.device == "cpu"
            timer = KernelTimer() if on_cpu else CudaKernelTimer(driver.device(work.device))
            timed = self._timed[work] = _Timed(work.make_plan(timer), timer, threading.RLock(), {})
        with timed.lock:
            try:
                return timed.plan(*operands)
            finally:
                self._add_timings(work, timed, timed.timer.take())

    def _cost(self, work: Executable, launch: Launch) -> tuple[Launch, KernelRow, int, int]:
        counts = Counter(launch.kernel.ops or [work.name])
        name = ", ".join(op if n == 1 else f"{op}×{n}" for op, n in counts.items())
        blank = KernelRow(name, type(launch.variant.schedule).__name__, work.device)
        row = self._rows.setdefault((name, launch.variant, work.device), blank)
        return launch, row, _bytes_moved(launch.kernel), _flops(launch.kernel)

    def _add_timings(self, work: Executable, timed: _Timed, marks: list[int]) -> None:
        with self._lock:
            for launch, start, stop in zip(timed.timer.launches, marks, marks[1:], strict=False):
                if id(launch) not in timed.costs:
                    timed.costs[id(launch)] = self._cost(work, launch)
                _, row, moved, operations = timed.costs[id(launch)]
                row.calls, row.seconds = row.calls + 1, row.seconds + (stop - start) / 1e9
                row.bytes, row.flops = row.bytes + moved, row.flops + operations
                if len(self._events) < _MAX_EVENTS:
                    self._events.append((row, start, stop, threading.get_native_id()))

    def kernels(self) -> list[KernelRow]:
        """The slowest first."""
        return sorted(self._rows.values(), key=lambda row: -row.seconds)

    def table(self, row_limit: int | None = None) -> str:
        rows = self.kernels()
        total = sum(row.seconds for row in rows)
        lines = [("kernel", "schedule", "device", "calls", "ms", "share", "GB/s", "GFLOP/s")]
        lines += [
            (
                row.name if len(row.name) <= _NAME_WIDTH else row.name[: _NAME_WIDTH - 1] + "…",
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
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        aligners = [str.ljust] * 3 + [str.rjust] * 5
        return "\n".join(
            "  ".join(align(cell, n) for align, cell, n in zip(aligners, line, widths, strict=True))
            for line in lines
        )

    def __str__(self) -> str:
        return self.table()

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Writes a file that Perfetto and chrome://tracing open."""
        events = [
            {
                "name": row.name,
                "cat": row.device,
                "ph": "X",
                "ts": start / 1e3,
                "dur": (stop - start) / 1e3,
                "pid": os.getpid(),
                "tid": thread,
                "args": {"schedule": row.schedule},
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
