"""Runs generated GPU source as Python, with each intrinsic emulated in NumPy.

Each thread is a generator that stops at barriers and shuffles. The emulation raises where a GPU
would fault or hang: at an access outside an allocation, a misaligned vector, or a barrier or a
shuffle that some threads miss.
"""

import ast
import ctypes
from math import inf, nan
from typing import NamedTuple

import numpy as np

from flowjit.ir import dtypes
from flowjit.ir.dtypes import BOOL, DType
from flowjit.ir.interpreter.scalar import FUNCTIONS, cast
from flowjit.lowering.numba.emit import FUNCTION_NAME, RENAMED


class Kind(NamedTuple):
    dtype: DType
    lanes: int = 1


class PointerTo(NamedTuple):
    dtype: DType


class Pointer(NamedTuple):
    """Element `origin` of an allocation, whose first byte is aligned."""

    elements: np.ndarray
    origin: int

    def places(self, index, lanes, count, stride):
        """The elements of the active lanes, which are the first ones."""
        if lanes == 1:
            assert 0 <= self.origin + index < len(self.elements), "out of bounds"
            return np.array([self.origin + index])
        step = 1 if stride is None else int(stride)
        at = self.origin + (index if np.ndim(index) else int(index) + step * np.arange(lanes))
        size = min(lanes * self.elements.itemsize, 16)
        is_wide = count is None and step == 1 and not np.ndim(index)
        assert not is_wide or at[0] * self.elements.itemsize % size == 0, "misaligned vector"
        at = at if count is None else at[: max(int(count), 0)]
        assert not len(at) or 0 <= min(listed := at.tolist()) <= max(listed) < len(self.elements), (
            "out of bounds"
        )
        return at


def pointer(memory, offset, dtype):
    kind = np.dtype(np.uint8) if dtype is BOOL else dtypes.to_numpy(dtype)
    assert offset % kind.itemsize == 0
    return Pointer(
        memory[: len(memory) // kind.itemsize * kind.itemsize].view(kind), offset // kind.itemsize
    )


def _load(source, index, kind, count=None, stride=None):
    if kind.lanes == 1 and kind.dtype is not BOOL:
        assert 0 <= source.origin + index < len(source.elements), "out of bounds"
        return source.elements[source.origin + index]
    at = source.places(index, kind.lanes, count, stride)
    lanes = np.zeros(kind.lanes, dtypes.to_numpy(kind.dtype))
    lanes[: len(at)] = source.elements[at]
    return lanes if kind.lanes > 1 else lanes[0]


def _store(target, index, value, count=None, stride=None, mask=None):
    lanes = np.atleast_1d(value)
    at = target.places(index, len(lanes), count, stride)
    chosen = slice(None) if mask is None else np.atleast_1d(mask)[: len(at)]
    target.elements[at[chosen]] = lanes[: len(at)][chosen]


def _typed(operands):
    """A Python number takes the type of the other operands, as it does in compiled code."""
    for x in operands:
        if hasattr(x, "dtype"):
            return [y if hasattr(y, "dtype") else np.asarray(y).astype(x.dtype) for y in operands]
    return operands


def _arithmetic(function):
    return lambda *operands: function(*_typed(operands))[()]


def _fma(*operands):
    left, right, addend = _typed(operands)
    if addend.dtype != np.float32:
        return FUNCTIONS["fma"](left, right, addend)[()]
    return (np.float64(left) * right + addend).astype(np.float32)[()]


def _shaped(value, kind):
    return np.broadcast_to(value, kind.lanes) if kind.lanes > 1 else value[()]


class _Running:
    """The running thread, and what it shares with the others of its block."""

    thread = block = blocks = dynamic = arrays = None


def _stale(size):
    """Memory that holds garbage, to expose a kernel that relies on it being zeroed."""
    return np.full(size, 0x7F, np.uint8)


def _shared(length, kind, number):
    if number not in _Running.arrays:
        _Running.arrays[number] = pointer(_stale(length * kind.dtype.itemsize), 0, kind.dtype)
    return _Running.arrays[number]


def _atomic_add(target, index, value):
    target.elements[target.places(index, 1, None, None)] += value


def _after(start, length):
    used = (start.origin + length) * start.elements.itemsize
    return Pointer(start.elements.view(np.uint8), -(-used // 64) * 64)


def _half(which):
    return lambda x: x[which] if len(x) == 2 else x[which * len(x) // 2 :][: len(x) // 2]


EMULATED = {RENAMED.get(name, name): _arithmetic(f) for name, f in FUNCTIONS.items()} | {
    "select": lambda condition, *choices: np.where(condition, *_typed(choices))[()],
    "count_true": np.count_nonzero,
    "fma": _fma,
    "cast": lambda x, kind: _shaped(cast(x, kind.dtype), kind),
    "bitcast": lambda x, kind: np.array(x).view(dtypes.to_numpy(kind.dtype))[()],
    "ramp": lambda kind: np.arange(kind.lanes),
    "first_lanes": lambda count, kind: np.arange(kind.lanes) < count,
    "lower_half": _half(0),
    "upper_half": _half(1),
    "load": _load,
    "store": _store,
    "atomic_add": _atomic_add,
    "shuffle": lambda value, distance: (value, distance),
    "barrier": lambda: None,
    "shared": _shared,
    "dynamic_shared": lambda: Pointer(_Running.dynamic, 0),
    "view": lambda start, kind: pointer(start.elements, start.origin, kind.dtype),
    "after": _after,
    "thread_number": lambda: _Running.thread,
    "block_number": lambda: _Running.block,
    "block_count": lambda: _Running.blocks,
}
for _expanded in ("exp", "log", "tanh", "sin", "cos", "tan", "compress"):
    del EMULATED[_expanded]


class _Yielding(ast.NodeTransformer):
    """Makes a barrier or a shuffle yield its line, and the emulated intrinsic's result."""

    def visit_Call(self, call):
        self.generic_visit(call)
        if getattr(call.func, "id", None) not in ("barrier", "shuffle"):
            return call
        return ast.Yield(ast.Tuple([ast.Constant(call.lineno), call], ast.Load()))


def _to_next_barrier(warp, first):
    """Runs 32 threads through their shuffles. Returns the barrier's line, or None at the end."""
    received = [None] * 32
    while True:
        stops = []
        for lane, thread in enumerate(warp):
            _Running.thread = first + lane
            try:
                stops.append(thread.send(received[lane]))
            except StopIteration:
                stops.append((None, None))
        lines, offers = zip(*stops, strict=True)
        assert len(set(lines)) == 1, f"the threads of a warp wait at lines {set(lines)}"
        if offers[0] is None:
            return lines[0]
        assert all(0 < distance < 32 for _, distance in offers)
        received = [offers[lane ^ distance][0] for lane, (_, distance) in enumerate(offers)]


class Kernel:
    def __init__(self, source):
        scope = EMULATED | {"nan": nan, "inf": inf, "launch_bounds": lambda *bounds: bounds}
        scope["pointer"] = lambda kind: PointerTo(kind.dtype)
        for dtype in dtypes.ALL:
            name = "b1" if dtype is BOOL else dtype.short
            scope |= {name: Kind(dtype)} | {f"{name}x{n}": Kind(dtype, n) for n in (2, 4, 8, 16)}
        tree = _Yielding().visit(ast.parse(source))
        # This makes a generator even of a kernel that never waits.
        tree.body[-1].body += ast.parse("yield from ()").body
        exec(compile(ast.fix_missing_locations(tree), "<flowjit kernel>", "exec"), scope)
        self.function = scope[FUNCTION_NAME]
        *self.parameters, (self.most_threads, _) = self.function.__annotations__.values()

    def launch(self, blocks, threads, dynamic_bytes, addresses, find):
        """`addresses` point at the parameters. `find` turns a device address into a pointer."""
        assert 0 < blocks < 2**31 and 0 < threads <= self.most_threads and threads % 32 == 0
        arguments = []
        for kind, address in zip(self.parameters, addresses, strict=False):
            size = 8 if isinstance(kind, PointerTo) else kind.dtype.itemsize
            data = ctypes.string_at(address, size)
            if isinstance(kind, PointerTo):
                arguments.append(find(int.from_bytes(data, "little"), kind.dtype))
            else:
                value = np.frombuffer(data, dtypes.to_numpy(kind.dtype))[0]
                arguments.append(int(value) if kind.dtype is dtypes.I64 else value)
        _Running.blocks = blocks
        for block in range(blocks):
            _Running.block, _Running.dynamic, _Running.arrays = block, _stale(dynamic_bytes), {}
            with np.errstate(all="ignore"):
                self._run_block([self.function(*arguments) for _ in range(threads)])

    @staticmethod
    def _run_block(threads):
        while True:
            lines = {_to_next_barrier(threads[k : k + 32], k) for k in range(0, len(threads), 32)}
            assert len(lines) == 1, f"the warps of a block wait at lines {lines}"
            if lines == {None}:
                return
