"""Intrinsics that touch memory. Masked-off lanes touch none, so a loop's tail cannot fault.

    load(pointer, index, type[, count[, stride]])
    store(pointer, index, value[, count[, stride[, mask]]])
    prefetch_l1(pointer, index, type), prefetch_l2(pointer, index, type)
    store_nontemporal(pointer, index, value, wanted)

A bool is a byte, and any byte but zero is true.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from llvmlite import ir
from numba.core import cgutils

from flowjit.ir.dtypes import BOOL, U8, DType
from flowjit.lowering.numba.values import BYTES, WORD, Code, Intrinsic, LLVMValue, Typed, llvm_type

_INT = ir.IntType(32)
_UNALIGNED = _INT(1)
_LINE_BYTES = 64


@dataclass
class Access:
    """The arguments of a load or a store. `x` is the type to load, or the value to store."""

    code: Code
    pointer: Typed
    index: Typed
    x: Typed
    count: Typed | None = None
    stride: Typed | None = None
    mask: Typed | None = None

    def __post_init__(self) -> None:
        self.b, self.lanes = self.code.b, self.x.lanes
        self.dtype: DType = U8 if self.pointer.dtype is BOOL else self.pointer.dtype
        self.vector = llvm_type(self.dtype, self.lanes)
        self.base = self.b.bitcast(self.pointer.value, llvm_type(self.dtype).as_pointer())


class _Lanes(Access):
    """A CPU's vector accesses, at indices that count elements."""

    def address(self, index: LLVMValue) -> LLVMValue:
        return self.b.bitcast(self.b.gep(self.base, [index]), self.vector.as_pointer())

    def first(self, count: LLVMValue) -> LLVMValue:
        return self.code.first_lanes(count, self.lanes, self.dtype.bits)

    def _whole_or_masked(
        self, count: LLVMValue, whole: Callable[[], LLVMValue], part: Callable[[], LLVMValue]
    ) -> LLVMValue:
        """Branches to `whole` if the count allows, except on AVX-512, whose masks are free."""
        if count is None:
            return whole()
        if self.code.target.vector_bytes == 64:
            return part()
        return self.code.choose(self.b.icmp_signed(">=", count, WORD(self.lanes)), whole, part)

    def _each(self, count: LLVMValue) -> LLVMValue:
        return WORD(self.lanes) if count is None else self.code.minimum(count, WORD(self.lanes))

    def _spilled(self, vector: LLVMValue) -> tuple[LLVMValue, LLVMValue]:
        """A copy of `vector` on the stack, and a pointer to its elements."""
        slot = self.code.on_stack(vector.type)
        self.b.store(vector, slot, align=1)
        return slot, self.b.bitcast(slot, vector.type.element.as_pointer())

    def load_each(self, index_of: Callable[[LLVMValue], LLVMValue], count: LLVMValue) -> LLVMValue:
        slot, elements = self._spilled(self.vector(None))
        with cgutils.for_range(self.b, self._each(count)) as (lane, _):
            value = self.b.load(self.b.gep(self.base, [index_of(lane)]), align=1)
            self.b.store(value, self.b.gep(elements, [lane]))
        return self.b.load(slot, align=1)

    def _opaque(self, word: LLVMValue) -> LLVMValue:
        """The same word, about which LLVM knows nothing."""
        return self.b.asm(ir.FunctionType(WORD, [WORD]), "", "=r,0", [word], False)

    def _widened(self, index: LLVMValue, mask: LLVMValue) -> tuple[ir.Type, LLVMValue, LLVMValue]:
        """The type, address and mask of a masked access, which fill at least an XMM register.

        LLVM 22 would widen a narrower one itself, but if it spills the mask register it loses the
        instruction that clears the added lanes. The access then runs past its buffer.
        """
        b, lanes = self.b, 16 // self.dtype.itemsize
        if self.lanes >= lanes or self.code.target.vector_bytes != 64:
            return self.vector, self.address(index), mask
        bits = self._opaque(b.zext(b.bitcast(mask, ir.IntType(self.lanes)), WORD))
        mask = b.bitcast(b.trunc(bits, ir.IntType(lanes)), llvm_type(BOOL, lanes))
        vector = llvm_type(self.dtype, lanes)
        return vector, b.bitcast(self.address(index), vector.as_pointer()), mask

    def _resized(self, value: LLVMValue, lanes: int) -> LLVMValue:
        if value.type.count == lanes:
            return value
        return self.code.shuffle(value, value, [k % self.lanes for k in range(lanes)])

    def load_masked(self, index: LLVMValue, mask: LLVMValue) -> LLVMValue:
        vector, address, mask = self._widened(index, mask)
        args = address, _UNALIGNED, mask, vector(None)
        value = self.code.llvm("masked.load", [vector, BYTES], vector, *args)
        return self._resized(value, self.lanes)

    def load_dense(self, index: LLVMValue, count: LLVMValue = None) -> LLVMValue:
        def part() -> LLVMValue:
            if self.code.target.has_masks(self.dtype.itemsize):
                return self.load_masked(index, self.first(count))
            return self.load_each(lambda lane: self.b.add(index, lane), count)

        return self._whole_or_masked(count, lambda: self.b.load(self.address(index), align=1), part)

    def load_every(self, index: LLVMValue, step: int) -> LLVMValue:
        """Loads at a small constant stride, by shuffling the whole vectors that cover the span."""
        lanes = self.lanes
        wanted = [lane * step for lane in range(lanes)]
        low, high = min(wanted), max(wanted)
        starts = [min(start, high - lanes + 1) for start in range(low, high + 1, lanes)]
        result = self.vector(None)
        for start in starts:
            part = self.load_dense(self.b.add(index, WORD(start)))
            picks = [
                lanes + at - start if 0 <= at - start < lanes else k for k, at in enumerate(wanted)
            ]
            result = self.code.shuffle(result, part, picks)
        return result

    def load_alternate(self, index: LLVMValue, count: LLVMValue) -> LLVMValue:
        """Loads `count` elements at a stride of 2."""
        b, lanes = self.b, WORD(self.lanes)
        span = b.sub(b.shl(self._each(count), WORD(1)), WORD(1))
        beyond = b.sub(span, self.code.minimum(span, lanes))
        parts = self.load_dense(index, span), self.load_dense(b.add(index, lanes), beyond)
        return self.code.shuffle(*parts, list(range(0, 2 * self.lanes, 2)))

    def load_strided(self, index: LLVMValue, count: LLVMValue, stride: LLVMValue) -> LLVMValue:
        b, code = self.b, self.code

        def broadcast() -> LLVMValue:
            value = code.splat(b.load(b.gep(self.base, [index]), align=1), self.lanes)
            return value if count is None else b.select(self.first(count), value, self.vector(None))

        def scalarized() -> LLVMValue:
            return self.load_each(lambda lane: b.add(index, b.mul(lane, stride)), count)

        return code.choose(
            b.icmp_signed("==", stride, WORD(1)),
            lambda: self.load_dense(index, count),
            lambda: code.choose(b.icmp_signed("==", stride, WORD(0)), broadcast, scalarized),
        )

    def store_each(
        self, at: LLVMValue, value: LLVMValue, count: LLVMValue, stride: LLVMValue, mask: LLVMValue
    ) -> None:
        b, (_, elements) = self.b, self._spilled(value)
        bits = None if mask is None else b.zext(b.bitcast(mask, ir.IntType(self.lanes)), WORD)
        with cgutils.for_range(self.b, self._each(count)) as (lane, _):
            source = b.gep(elements, [lane])
            target = b.gep(self.base, [b.add(at, b.mul(lane, stride))])
            if bits is not None:
                # Masked-off lanes are stored back to the stack, which avoids a branch on the data.
                target = b.select(b.trunc(b.lshr(bits, lane), ir.IntType(1)), target, source)
            b.store(b.load(source), target, align=1)

    def store_masked(self, index: LLVMValue, value: LLVMValue, mask: LLVMValue) -> None:
        vector, address, mask = self._widened(index, mask)
        args = self._resized(value, vector.count), address, _UNALIGNED, mask
        self.code.llvm("masked.store", [vector, BYTES], ir.VoidType(), *args)

    def store_dense(
        self, index: LLVMValue, value: LLVMValue, count: LLVMValue = None, mask: LLVMValue = None
    ) -> None:
        b = self.b

        def whole() -> None:
            if mask is not None and self.code.target.vector_bytes == 64:
                self.store_masked(index, value, mask)
            elif mask is not None:
                # Hide the index, or LLVM makes this a masked store: several times slower on AMD.
                old = self.load_dense(self._opaque(index))
                b.store(b.select(mask, value, old), self.address(index), align=1)
            else:
                b.store(value, self.address(index), align=1)

        def part() -> None:
            if self.code.target.has_masks(self.dtype.itemsize):
                active = self.first(count)
                self.store_masked(index, value, active if mask is None else b.and_(active, mask))
            else:
                self.store_each(index, value, count, WORD(1), mask)

        self._whole_or_masked(count, whole, part)

    def load(self) -> LLVMValue:
        at, count, stride = self.index.value, _value(self.count), self.stride
        if self.index.lanes > 1:
            _, positions = self._spilled(at)
            value = self.load_each(lambda lane: self.b.load(self.b.gep(positions, [lane])), count)
        elif stride is None:
            value = self.load_dense(at, count)
        elif count is None and stride.literal in (-1, 2, 3, 4):
            value = self.load_every(at, stride.literal)
        elif count is not None and stride.literal == 2:
            value = self.load_alternate(at, count)
        else:
            value = self.load_strided(at, count, stride.value)
        return self.code.convert(Typed(value, self.dtype, self.lanes), self.x.dtype)

    def store(self) -> None:
        at, value = self.index.value, self.code.convert(self.x, self.dtype)
        count, stride, mask = map(_value, (self.count, self.stride, self.mask))
        if self.lanes == 1 and mask is not None:
            with self.b.if_then(mask):
                self.store_dense(at, value)
        elif stride is None:
            self.store_dense(at, value, count, mask)
        else:
            self.code.choose(
                self.b.icmp_signed("==", stride, WORD(1)),
                lambda: self.store_dense(at, value, count, mask),
                lambda: self.store_each(at, value, count, stride, mask),
            )


def _value(optional: Typed | None) -> LLVMValue:
    return None if optional is None else optional.value


def _prefetch(level: int, code: Code, pointer: Typed, index: Typed, x: Typed) -> None:
    """A prefetch never faults, so it may pass the end of the buffer."""
    b, memory = code.b, _Lanes(code, pointer, index, x)
    start = b.bitcast(memory.address(index.value), BYTES)
    for_reading, locality, as_data = _INT(0), _INT(4 - level), _INT(1)
    for offset in range(0, x.lanes * memory.dtype.itemsize, _LINE_BYTES):
        line = b.gep(start, [WORD(offset)])
        code.llvm("prefetch", [BYTES], ir.VoidType(), line, for_reading, locality, as_data)


def _store_nontemporal(code: Code, pointer: Typed, index: Typed, x: Typed, wanted: Typed) -> None:
    """No fence is needed: a thread runs a locked instruction before others use its results."""
    b, memory = code.b, _Lanes(code, pointer, index, x)
    value, address = code.convert(x, memory.dtype), memory.address(index.value)
    offset = b.and_(b.ptrtoint(address, WORD), WORD(_LINE_BYTES - 1))

    def streaming() -> None:
        # Without a barrier, LLVM would merge this store with the other one, and drop the hint.
        barrier = ir.FunctionType(ir.VoidType(), [])
        b.asm(barrier, "", "~{memory}", [], side_effect=True)
        stored = b.store(value, address, align=_LINE_BYTES)
        stored.set_metadata("nontemporal", b.module.add_metadata([_INT(1)]))
        b.asm(barrier, "", "~{memory}", [], side_effect=True)

    cached = partial(memory.store_dense, index.value, value)
    if x.lanes * memory.dtype.itemsize < _LINE_BYTES:
        cached()  # Part of a line would be written on its own, which is slow.
    else:
        code.choose(b.and_(wanted.value, b.icmp_unsigned("==", offset, WORD(0))), streaming, cached)


def _transposed(code: Code, rows: list[LLVMValue]) -> list[LLVMValue]:
    """Transposes a square in registers, by swapping the off-diagonal blocks of each size."""
    size, block = len(rows), 1
    while block < size:
        upper = [size + k - block if k & block else k for k in range(size)]
        lower = [size + k if k & block else k + block for k in range(size)]
        pairs = [(rows[r & ~block], rows[r | block]) for r in range(size)]
        rows = [code.shuffle(*pair, lower if r & block else upper) for r, pair in enumerate(pairs)]
        block *= 2
    return rows


def _transpose(inward: bool) -> Intrinsic:
    def build(code: Code, *args: Typed) -> None:
        target, to, to_pitch, source, of, of_pitch, rows, columns, kind = args
        b, size = code.b, kind.lanes
        reader, writer = _Lanes(code, source, of, kind), _Lanes(code, target, to, kind)
        inside = reader.first(columns.value)
        last = b.sub(rows.value, WORD(1))

        def row(start: Typed, pitch: Typed, r: int, limited: bool) -> LLVMValue:
            number = code.minimum(WORD(r), last) if limited else WORD(r)
            return b.add(start.value, b.mul(number, pitch.value))

        def mask(r: int) -> LLVMValue:
            return b.select(b.icmp_signed("<=", WORD(r), last), inside, inside.type(None))

        def copy(limited: bool) -> None:
            tile = [
                reader.load_masked(row(of, of_pitch, r, True), mask(r))
                if limited and inward
                else reader.load_dense(row(of, of_pitch, r, False))
                for r in range(size)
            ]
            for r, value in enumerate(_transposed(code, tile)):
                if limited and not inward:
                    writer.store_masked(row(to, to_pitch, r, True), value, mask(r))
                else:
                    writer.store_dense(row(to, to_pitch, r, False), value)

        whole = b.icmp_signed(">=", code.minimum(rows.value, columns.value), WORD(size))
        code.choose(whole, lambda: copy(limited=False), lambda: copy(limited=True))

    return Intrinsic("none", build)


def _on_stack(code: Code, length: Typed, element: Typed) -> LLVMValue:
    assert length.literal is not None
    array = ir.ArrayType(ir.IntType(8), length.literal * element.dtype.itemsize)
    return code.b.bitcast(code.on_stack(array), BYTES)


def _after(code: Code, pointer: Typed, length: Typed) -> LLVMValue:
    """The address of the first cache line after `length` elements."""
    size = code.b.add(code.b.mul(length.value, WORD(pointer.dtype.itemsize)), WORD(63))
    return code.b.gep(pointer.value, [code.b.and_(size, WORD(-64))])


INTRINSICS = {
    "load": Intrinsic("named", lambda *args: _Lanes(*args).load()),
    "store": Intrinsic("none", lambda *args: _Lanes(*args).store()),
    "prefetch_l1": Intrinsic("none", partial(_prefetch, 1)),
    "prefetch_l2": Intrinsic("none", partial(_prefetch, 2)),
    "store_nontemporal": Intrinsic("none", _store_nontemporal),
    "transpose_in": _transpose(inward=True),
    "transpose_out": _transpose(inward=False),
    "on_stack": Intrinsic("pointer", _on_stack),
    "view": Intrinsic("pointer", lambda code, pointer, element: pointer.value),
    "after": Intrinsic("bytes", _after),
}
