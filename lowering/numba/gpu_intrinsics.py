"""The intrinsics of GPU kernels. NVVM reads an old dialect of LLVM, and knows no vector functions.

A vector access with no count, no mask and a stride of 1 is one wide instruction, which needs the
vector to be aligned. The schedules ensure that. Any other access goes lane by lane.
"""

from collections.abc import Callable, Sequence
from functools import partial, reduce

from llvmlite import ir

from flowjit.ir.dtypes import BF16, F16, F32, F64, I32, DType
from flowjit.lowering.numba import arithmetic, memory
from flowjit.lowering.numba.emit import RENAMED
from flowjit.lowering.numba.values import BYTES, WORD, Code, Intrinsic, LLVMValue, Typed, llvm_type

_INT, _SHORT, _FLOAT = ir.IntType(32), ir.IntType(16), ir.FloatType()
_SHARED = 3  # The address space.


class GpuCode(Code):
    def by_lane(self, function: Callable[..., LLVMValue], *values: LLVMValue) -> LLVMValue:
        if not isinstance(values[0].type, ir.VectorType):
            return function(*values)
        return self.vector([function(*lane) for lane in zip(*map(self.lanes, values), strict=True)])

    def lanes(self, value: LLVMValue) -> list[LLVMValue]:
        if not isinstance(value.type, ir.VectorType):
            return [value]
        return [self.b.extract_element(value, _INT(k)) for k in range(value.type.count)]

    def vector(self, lanes: Sequence[LLVMValue]) -> LLVMValue:
        if len(lanes) == 1:
            return lanes[0]
        result = ir.VectorType(lanes[0].type, len(lanes))(ir.Undefined)
        for k, lane in enumerate(lanes):
            result = self.b.insert_element(result, lane, _INT(k))
        return result

    def ptx(
        self, text: str, constraints: str, result: ir.Type, *args: LLVMValue, effect: bool = False
    ) -> LLVMValue:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        return self.b.asm(kind, text, constraints, args, side_effect=effect)

    def llvm(
        self, name: str, over: Sequence[ir.Type], result: ir.Type, *args: LLVMValue
    ) -> LLVMValue:
        """Floating-point functions come from NVIDIA's library instead."""

        def one(*lane: LLVMValue) -> LLVMValue:
            suffix = "f" if lane[0].type == _FLOAT else ""
            return self.call(f"__nv_{name.replace('fmuladd', 'fma')}{suffix}", lane[0].type, *lane)

        return self.by_lane(one, *args)

    def minimum(self, left: LLVMValue, right: LLVMValue) -> LLVMValue:
        return self.b.select(self.b.icmp_signed("<", left, right), left, right)

    def negate(self, value: LLVMValue) -> LLVMValue:
        return self.by_lane(lambda x: self.b.fsub(x.type(-0.0), x), value)

    def half_to_float(self, bits: LLVMValue, lanes: int) -> LLVMValue:
        return self.by_lane(lambda x: self.ptx("cvt.f32.f16 $0, $1;", "=f,h", _FLOAT, x), bits)

    def float_to_half(self, value: LLVMValue, lanes: int) -> LLVMValue:
        return self.by_lane(lambda x: self.ptx("cvt.rn.f16.f32 $0, $1;", "=h,f", _SHORT, x), value)


class _Access(memory.Access):
    code: GpuCode

    def _whole(self) -> tuple[LLVMValue, ir.Type, int]:
        """Its address, type and alignment. Narrow lanes become words: NVVM moves four at most."""
        size = self.lanes * self.dtype.itemsize
        kind = self.vector
        if self.dtype.itemsize < 4:
            kind = llvm_type(I32, size // 4) if size >= 4 else ir.IntType(8 * size)
        address = self.b.bitcast(self.b.gep(self.base, [self.index.value]), kind.as_pointer())
        return address, kind, min(size, 16)

    def _kept_as_words(self, value: LLVMValue) -> LLVMValue:
        """Hides the words behind a `mov`, or NVVM would split them into lanes again."""
        if self.dtype.itemsize >= 4 or not isinstance(value.type, ir.VectorType):
            return value
        return self.code.by_lane(lambda x: self.code.ptx("mov.b32 $0, $1;", "=r,r", _INT, x), value)

    def _each(self) -> list[tuple[LLVMValue, LLVMValue]]:
        """Each lane's address, and whether it is active."""
        b, step = self.b, WORD(1) if self.stride is None else self.stride.value
        offsets = self.code.lanes(self.index.value)
        if len(offsets) < self.lanes:
            offsets = [b.add(offsets[0], b.mul(WORD(k), step)) for k in range(self.lanes)]
        limit = WORD(self.lanes) if self.count is None else self.count.value
        return [
            (b.gep(self.base, [at]), b.icmp_signed("<", WORD(k), limit))
            for k, at in enumerate(offsets)
        ]

    def _choose(self, whole: Callable[[], LLVMValue], each: Callable[[], LLVMValue]) -> LLVMValue:
        constant = self.stride is not None and self.stride.literal is not None
        if self.count is not None or self.index.lanes > 1 or constant:
            return each()
        if self.stride is None:
            return whole()
        return self.code.choose(self.b.icmp_signed("==", self.stride.value, WORD(1)), whole, each)

    def load(self) -> LLVMValue:
        b, code, zero = self.b, self.code, llvm_type(self.dtype)(None)

        def whole() -> LLVMValue:
            address, _, alignment = self._whole()
            return b.bitcast(self._kept_as_words(b.load(address, align=alignment)), self.vector)

        def lane(address: LLVMValue, active: LLVMValue) -> LLVMValue:
            load = partial(b.load, address)
            return load() if self.count is None else code.choose(active, load, lambda: zero)

        value = self._choose(whole, lambda: code.vector([lane(*place) for place in self._each()]))
        return code.convert(Typed(value, self.dtype, self.lanes), self.x.dtype)

    def store(self) -> None:
        b, code, mask, value = self.b, self.code, self.mask, self.code.convert(self.x, self.dtype)

        def whole() -> None:
            address, kind, alignment = self._whole()
            b.store(self._kept_as_words(b.bitcast(value, kind)), address, align=alignment)

        def each() -> None:
            wanted = [ir.IntType(1)(1)] * self.lanes if mask is None else code.lanes(mask.value)
            lanes = zip(self._each(), code.lanes(value), wanted, strict=True)
            for (address, active), lane, chosen in lanes:
                with b.if_then(b.and_(active, chosen)):
                    b.store(lane, address)

        if self.lanes == 1 or mask is not None:
            each()
        else:
            self._choose(whole, each)


def _merged(code: GpuCode, op: str, old: LLVMValue, x: Typed) -> LLVMValue:
    """The 16-bit floats go through float32, which has the digits for a correct rounding."""
    b = code.b
    if x.dtype not in (F16, BF16):
        return INTRINSICS[RENAMED.get(op, op)].build(code, Typed(old, x.dtype, 1), x)
    left, right = (
        code.half_to_float(y, 1)
        if x.dtype is F16
        else b.bitcast(b.shl(b.zext(y, _INT), _INT(16)), _FLOAT)
        for y in (old, x.value)
    )
    wide = _merged(code, op, left, Typed(right, F32, 1))
    return code.ptx(f"cvt.rn.{x.dtype.short}.f32 $0, $1;", "=h,f", _SHORT, wide)


def _compare_and_swap(code: GpuCode, op: str, address: LLVMValue, x: Typed) -> None:
    """A loop on the word that holds the element. A value that changes nothing costs one load."""
    b, bits = code.b, ir.IntType(8 * x.dtype.itemsize)
    kind = WORD if x.dtype.itemsize == 8 else _INT
    place = b.ptrtoint(address, WORD)
    word = b.inttoptr(b.and_(place, WORD(-4)), kind.as_pointer())
    shift = b.trunc(b.shl(b.and_(place, WORD(3)), WORD(3)), kind)
    first, before = b.load(word), b.block
    attempt, swap, done = (b.append_basic_block(name) for name in ("attempt", "swap", "done"))
    b.branch(attempt)
    b.position_at_end(attempt)
    assumed = b.phi(kind)
    old = b.trunc(b.lshr(assumed, shift), bits)
    new = b.bitcast(_merged(code, op, b.bitcast(old, x.value.type), x), bits)
    b.cbranch(b.icmp_unsigned("==", old, new), done, swap)
    b.position_at_end(swap)
    changed = b.xor(assumed, b.shl(b.zext(b.xor(old, new), kind), shift))
    found = b.extract_value(b.cmpxchg(word, assumed, changed, "monotonic", "monotonic"), 0)
    assumed.add_incoming(first, before)
    assumed.add_incoming(found, b.block)
    b.cbranch(b.icmp_unsigned("==", found, assumed), done, attempt)
    b.position_at_end(done)


def _atomic(op: str, code: GpuCode, pointer: Typed, index: Typed, x: Typed) -> None:
    """The hardware adds whole words, and finds the extremes of those that are integers."""
    address = code.b.gep(_Access(code, pointer, index, x).base, [index.value])
    if x.dtype.itemsize < 4 or op == "mul" or (x.dtype.is_floating_point and op != "add"):
        _compare_and_swap(code, op, address, x)
    elif x.dtype.is_floating_point:
        text, register = f"red.add.{x.dtype.short} [$0], $1;", "f" if x.dtype is F32 else "d"
        args = code.b.ptrtoint(address, WORD), x.value
        code.ptx(text, f"l,{register},~{{memory}}", ir.VoidType(), *args, effect=True)
    else:
        code.b.atomic_rmw(op, address, x.value, "monotonic")


def _shuffle(code: GpuCode, x: Typed, distance: Typed) -> LLVMValue:
    b, result = code.b, ir.LiteralStructType([_INT, ir.IntType(1)])
    butterfly, all_threads = _INT(3), _INT(-1)

    def word(value: LLVMValue) -> LLVMValue:
        args = all_threads, butterfly, value, b.trunc(distance.value, _INT), _INT(31)
        return b.extract_value(code.call("llvm.nvvm.shfl.sync.i32", result, *args), 0)

    def lane(value: LLVMValue) -> LLVMValue:
        if x.dtype.itemsize < 4:
            return b.trunc(word(b.zext(value, _INT)), value.type)
        words = b.bitcast(value, llvm_type(I32, x.dtype.itemsize // 4))
        return b.bitcast(code.by_lane(word, words), value.type)

    return code.by_lane(lane, x.value)


def _warp_wide(
    code: GpuCode, text: str, constraints: str, element: ir.Type, *args: LLVMValue
) -> LLVMValue:
    """An instruction with four results, which all the threads of a warp must run together."""
    found = code.ptx(text, constraints, ir.LiteralStructType([element] * 4), *args, effect=True)
    # A side effect alone would still let LLVM copy the call into the arms of a divergent branch.
    found.attributes.add("convergent")
    return code.vector([code.b.extract_value(found, k) for k in range(4)])


def _load_matrices(
    code: GpuCode, pointer: Typed, index: Typed, transposed: Typed, _: Typed
) -> LLVMValue:
    b = code.b
    generic = b.gep(b.bitcast(pointer.value, _SHORT.as_pointer()), [index.value])
    address = b.ptrtoint(b.addrspacecast(generic, _SHORT.as_pointer(_SHARED)), WORD)

    def load(modifier: str) -> LLVMValue:
        text = f"ldmatrix.sync.aligned.m8n8.x4{modifier}.shared.b16 {{$0, $1, $2, $3}}, [$4];"
        return _warp_wide(code, text, "=r,=r,=r,=r,l,~{memory}", _INT, address)

    return code.choose(transposed.value, partial(load, ".trans"), partial(load, ""))


def _mma(code: GpuCode, addend: Typed, a: Typed, b: Typed, element: Typed) -> LLVMValue:
    shape, kind = ("m16n8k8", "tf32") if element.dtype is F32 else ("m16n8k16", element.dtype.short)
    text = (
        f"mma.sync.aligned.{shape}.row.col.f32.{kind}.{kind}.f32 "
        "{$0, $1, $2, $3}, {$4, $5, $6, $7}, {$8, $9}, {$10, $11, $12, $13};"
    )
    args = (lane for x in (a, b, addend) for lane in code.lanes(x.value))
    return _warp_wide(code, text, "=f,=f,=f,=f,r,r,r,r,r,r,f,f,f,f", _FLOAT, *args)


def _shared_bytes(code: GpuCode, name: str, size: int) -> LLVMValue:
    """A size of 0 gives the dynamic shared memory, whose size the launch sets."""
    block = ir.GlobalVariable(code.b.module, ir.ArrayType(ir.IntType(8), size), name, _SHARED)
    block.align = 16
    if size:
        block.initializer, block.linkage = block.value_type(ir.Undefined), "internal"
    return code.b.addrspacecast(code.b.gep(block, [_INT(0), _INT(0)]), BYTES)


def _shared(code: GpuCode, length: Typed, element: Typed, number: Typed) -> LLVMValue:
    assert length.literal is not None
    return _shared_bytes(code, f"shared_{number.literal}", length.literal * element.dtype.itemsize)


def _register(name: str) -> Intrinsic:
    read = f"llvm.nvvm.read.ptx.sreg.{name}.x"
    return Intrinsic("index", lambda code: code.b.zext(code.call(read, _INT), WORD))


def _count_true(code: GpuCode, mask: Typed) -> LLVMValue:
    ones = [code.b.zext(x, _INT) for x in code.lanes(mask.value)]
    return code.b.zext(reduce(code.b.add, ones), WORD)


def _remainder(code: GpuCode, dtype: DType, *values: LLVMValue) -> LLVMValue:
    """LLVM's own floating-point remainder is not exact here."""
    if dtype in (F32, F64):
        return code.llvm("fmod", [], values[0].type, *values)
    return code.b.srem(*values) if dtype.is_signed else code.b.urem(*values)


def _absolute(code: GpuCode, dtype: DType, x: LLVMValue) -> LLVMValue:
    """A GPU's own `abs` may keep the sign of a NaN, and pivots are compared by their bits."""
    if not dtype.is_floating_point:
        return arithmetic.absolute(code, dtype, x)
    text = f"and.b{dtype.bits} $0, $1, {2 ** (dtype.bits - 1) - 1:#x};"
    registers = "=f,f" if dtype is F32 else "=d,d"
    return code.by_lane(lambda lane: code.ptx(text, registers, lane.type, lane), x)


def _power(code: GpuCode, dtype: DType, *values: LLVMValue) -> LLVMValue:
    return code.by_lane(partial(arithmetic.power, code, dtype), *values)


INTRINSICS = arithmetic.INTRINSICS | {
    "load": Intrinsic("named", lambda *args: _Access(*args).load()),
    "store": Intrinsic("none", lambda *args: _Access(*args).store()),
    **{f"atomic_{x}": Intrinsic("none", partial(_atomic, x)) for x in ("add", "mul", "min", "max")},
    "shuffle": Intrinsic("first", _shuffle),
    "load_matrices": Intrinsic("named", _load_matrices),
    "mma": Intrinsic("first", _mma),
    "barrier": Intrinsic("none", lambda code: code.call("llvm.nvvm.barrier0", ir.VoidType())),
    "shared": Intrinsic("pointer", _shared),
    "dynamic_shared": Intrinsic("bytes", lambda code: _shared_bytes(code, "dynamic_shared", 0)),
    "view": memory.INTRINSICS["view"],
    "after": memory.INTRINSICS["after"],
    "thread_number": _register("tid"),
    "block_number": _register("ctaid"),
    "block_count": _register("nctaid"),
    "count_true": Intrinsic("index", _count_true),
    "mul_high": arithmetic.uniform(lambda code, _, *x: code.call("llvm.nvvm.mulhi.ull", WORD, *x)),
    "absolute": arithmetic.uniform(_absolute),
    "rem": arithmetic.uniform(_remainder),
    "power": arithmetic.uniform(_power),
}
del INTRINSICS["compress"]
