"""Runs a kernel's PTX on a CPU. All of a launch's threads are the elements of NumPy arrays.

The threads that are furthest behind run next, a basic block at a time. Those at a barrier or a
shuffle wait until no other can run. `docs/cuda.md` says what this can and cannot show.
"""

from collections import Counter
from itertools import pairwise

import numpy as np

from tests.cuda.emulator import parser
from tests.cuda.emulator.arithmetic import TYPES, U64, unsigned
from tests.cuda.emulator.instructions import WARP, executor
from tests.cuda.emulator.memory import OFFSET_MASK, REGION_SHIFT, Fault, Region, garbage, stamps_of

MAX_SHARED_BYTES, MAX_PARAMETER_BYTES = 48 * 1024, 32764
_SECTOR_BYTES = 32  # The unit in which a warp's access reaches global memory.
_THREADS_AT_ONCE = 2**14
_WARP_WIDE = ("shfl", "mma", "ldmatrix")
_WAITING = ("bar", *_WARP_WIDE)


class _Code:
    """A function's basic blocks, by the position of their first instruction."""

    def __init__(self, function):
        self.function, own = function, function.instructions
        self.end, starts = len(own), {0, len(own), *function.labels.values()}
        starts |= {k + 1 for k, x in enumerate(own) if x.name in ("bra", "ret")}
        starts |= {k for k, x in enumerate(own) if x.name in _WAITING}
        self.blocks = {a: [(x, executor(x)) for x in own[a:b]] for a, b in pairwise(sorted(starts))}
        self.multiply_adds = {a: sum(x.name == "fma" for x, _ in y) for a, y in self.blocks.items()}
        self.waits = np.array([*(x.name in _WAITING for x in own), False])


class Frame:
    """The registers of one call, for some threads. Each register has 64 bits, whatever its type."""

    def __init__(self, launch, code, blocks, threads):
        self.launch, self.code, self.blocks, self.threads = launch, code, blocks, threads
        self.barriers, self.active = np.zeros_like(threads), slice(None)
        self.registers = {"%tid.x": threads.astype(U64), "%ctaid.x": blocks.astype(U64)}

    def read(self, operand, dtype):
        """A value that all threads share has one element."""
        if operand in self.registers:
            bits = self.registers[operand][self.active]
        elif isinstance(operand, int):
            bits = np.array([operand], U64)
        elif operand.startswith("!"):
            return ~self.read(operand[1:], dtype)
        else:
            # A compiler may leave a register unset where its value does not matter.
            bits = np.array([self.launch.constants.get(operand, 0x7F7F7F7F7F7F7F7F)], U64)
        return bits != 0 if dtype.kind == "b" else bits.astype(unsigned(dtype)).view(dtype)

    def each(self, operand, dtype):
        return np.broadcast_to(self.read(operand, dtype), self.threads[self.active].shape)

    def write(self, name, values):
        """A signed integer is extended by its sign."""
        if name not in self.registers:
            self.registers[name] = np.full(len(self.threads), 0x7F7F7F7F7F7F7F7F, U64)
        is_integer = values.dtype.kind in "iub"
        self.registers[name][self.active] = (
            values if is_integer else values.view(unsigned(values.dtype))
        )

    def _regions(self, address, width, kind):
        """For each region that the access touches: which threads do, and the region's arguments."""
        launch, blocks, threads = self.launch, self.blocks[self.active], self.threads[self.active]
        places = self.each(address.base, TYPES["s64"]) + address.offset
        numbers, stamps = (
            places >> REGION_SHIFT,
            stamps_of(blocks, self.barriers[self.active], threads),
        )
        for number in [numbers[0]] if (numbers == numbers[0]).all() else np.unique(numbers):
            region, own = launch.region(int(number)), numbers == number
            offsets, flat = places[own] & OFFSET_MASK, blocks[own] * launch.threads + threads[own]
            if region.space == "global":
                sectors = np.unique(flat // WARP << REGION_SHIFT | offsets // _SECTOR_BYTES)
                launch.counts[f"bytes {kind}"] += width * len(offsets)
                launch.counts["sector bytes"] += _SECTOR_BYTES * len(sectors)
            owners = {"shared": blocks[own], "local": flat}.get(region.space, 0)
            yield region, own, (offsets, owners, stamps[own])

    def load(self, address, dtype, lanes):
        values = np.empty((len(self.threads[self.active]), lanes), dtype)
        for region, own, where in self._regions(address, dtype.itemsize * lanes, "loaded"):
            values[own] = region.load(*where, dtype, lanes)
        return values

    def store(self, address, values):
        for region, own, where in self._regions(address, values[0].nbytes, "stored"):
            region.store(*where, values[own])

    def update(self, address, function, operands):
        old = np.empty_like(operands[0])
        for region, own, where in self._regions(address, old.itemsize, "stored"):
            old[own] = region.update(*where, function, *(x[own] for x in operands))
        return old

    def call(self, name, arguments, results):
        code = self.launch.kernel.functions[name]
        if code.waits.any():
            raise NotImplementedError(f"{name} has a barrier or a shuffle, and is not the entry")
        inner = Frame(self.launch, code, self.blocks[self.active], self.threads[self.active])
        inner.barriers = self.barriers[self.active]
        for parameter, argument in zip(code.function.parameters, arguments, strict=True):
            inner.write(parameter, self.read(argument, U64))
        inner.run()
        for result, own in zip(results, code.function.results, strict=True):
            self.write(result, inner.registers[own])

    def _run_block(self, start, chosen, positions):
        block, counts = self.code.blocks[start], self.launch.counts
        everyone = slice(None) if len(chosen) == len(positions) else chosen
        counts["instructions"] += len(block) * len(chosen)
        counts["multiply-adds"] += self.code.multiply_adds[start] * len(chosen)
        positions[everyone] = start + len(block)
        for instruction, execute in block:
            self.active = everyone
            if instruction.guard:
                self.active = chosen[self.each(instruction.guard, TYPES["pred"])]
                if not len(self.active):
                    continue
            try:
                execute(self)
            except Fault as fault:
                raise Fault(f"{fault}, in `{instruction.text}`") from None
            if instruction.name in ("bra", "ret"):
                labels = [self.code.function.labels[x] for x in instruction.operands]
                positions[self.active] = labels[0] if labels else self.code.end

    def _released(self, positions):
        """The threads whose whole warp is at one shuffle, or else whose block is at one barrier."""
        instructions = self.code.function.instructions
        for names, size in (_WARP_WIDE, WARP), (["bar"], self.launch.threads):
            groups = positions.reshape(-1, size)
            together = groups[(groups == groups[:, :1]).all(1), 0]
            for start in np.unique(together[together != self.code.end]):
                if (name := instructions[start].name) in names:
                    chosen = np.flatnonzero((groups == start).all(1).repeat(size))
                    self.barriers[chosen] += name == "bar"
                    return start, chosen
        texts = {instructions[k].text if k < self.code.end else "the end" for k in positions}
        raise Fault(f"a divergent barrier or shuffle: threads wait at {sorted(texts)}")

    def run(self):
        positions, code = np.zeros_like(self.threads), self.code
        while positions.min() < code.end:
            start = np.where(code.waits[positions], code.end, positions).min()
            if start < code.end:
                self._run_block(start, np.flatnonzero(positions == start), positions)
            else:
                self._run_block(*self._released(positions), positions)


class _Launch:
    def __init__(self, kernel, blocks, threads, dynamic_bytes, arguments, find):
        self.kernel, self.threads, self.counts, self._find = kernel, threads, Counter(), find
        self.constants = {"%nctaid.x": blocks, "%ntid.x": threads}
        self.constants |= zip(kernel.entry.function.parameters, arguments, strict=True)
        self._regions = {}
        for number, (name, x) in enumerate(kernel.variables.items(), 1):
            size = x.size or dynamic_bytes
            owners = {"shared": blocks, "local": blocks * threads}.get(x.space, 1)
            data = garbage(-(-size // 16) * 16 * owners)
            data[: len(x.data)] = list(x.data)
            self._regions[number] = Region(name, x.space, data, size)
            self.constants[name] = number << REGION_SHIFT

    def region(self, number):
        if number not in self._regions:
            if (data := self._find(number)) is None:
                raise Fault("an address is out of bounds of every allocation on this device")
            self._regions[number] = Region("an allocation", "global", data, len(data))
        return self._regions[number]


class Kernel:
    def __init__(self, ptx):
        module = parser.parse(ptx)
        self.entry, self.variables = _Code(module.entry), module.variables
        self.functions = {name: _Code(x) for name, x in module.functions.items()}
        self.parameter_sizes = list(module.entry.parameters.values())

    def launch(self, blocks, threads, dynamic_bytes, arguments, find):
        """`arguments` are the parameters' bits, and `find` gives a region's bytes by its number.

        Returns the counts of instructions and of global traffic, over all threads.
        """
        shared = sum(x.size for x in self.variables.values() if x.space == "shared") + dynamic_bytes
        if not (0 < blocks < 2**31 and 0 < threads <= self.entry.function.most_threads):
            raise Fault(f"the kernel cannot be launched as {blocks} blocks of {threads} threads")
        if shared > MAX_SHARED_BYTES or sum(self.parameter_sizes) > MAX_PARAMETER_BYTES:
            raise Fault(f"{shared} bytes of shared memory, or the parameters, are over the limit")
        if threads % WARP:
            raise NotImplementedError("a block that ends in part of a warp")
        launch = _Launch(self, blocks, threads, dynamic_bytes, arguments, find)
        step = _THREADS_AT_ONCE // threads
        with np.errstate(all="ignore"):
            for first in range(0, blocks, step):
                flat = np.arange(first * threads, min(first + step, blocks) * threads)
                Frame(launch, self.entry, *np.divmod(flat, threads)).run()
        return launch.counts + Counter(launches=1)
