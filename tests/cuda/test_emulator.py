"""The emulator computes what the PTX specification says, and reports each kind of fault."""

import numpy as np
import pytest

from tests.cuda.emulator.machine import Kernel
from tests.cuda.emulator.memory import REGION_SHIFT, Fault

# %rd1 is the array, %rd2 this thread's word of it, and %rd3 its word of shared memory.
_TEMPLATE = """
.visible .entry k(.param .u64 k_param_0)
{
    .shared .align 16 .b8 tile[256];
    ld.param.u64 %rd1, [k_param_0];
    mov.u32 %r1, %tid.x;
    mad.wide.u32 %rd2, %r1, 4, %rd1;
    mov.u64 %rd3, tile;
    mad.wide.u32 %rd3, %r1, 4, %rd3;
    BODY
    ret;
}
"""


def run(body, blocks=1):
    words = np.arange(64, dtype=np.uint32)
    find = {99: words.view(np.uint8)}.get
    counts = Kernel(_TEMPLATE.replace("BODY", body)).launch(
        blocks, 64, 0, [99 << REGION_SHIFT], find
    )
    return words, counts


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        ("shr.s32 %r9, -8, 40", 0xFFFFFFFF),
        ("shl.b32 %r9, 1, 32", 0),
        ("div.s32 %r9, -7, 2", 2**32 - 3),
        ("rem.s32 %r9, -7, 2", 2**32 - 1),
        ("mul.hi.s64 %r9, -3, 5", 0xFFFFFFFF),
        ("mul.hi.u64 %r9, -1, -1", 0xFFFFFFFE),
        ("bfi.b32 %r9, 0xFF, 0, 4, 4", 0xF0),
        ("bfe.s32 %r9, 0x80, 4, 4", 2**32 - 8),
        ("prmt.b32 %r9, 0x33221180, 0x77665544, 0x8740", 0xFF774480),
        ("shf.l.wrap.b32 %r9, 0x80000000, 1, 33", 3),
        ("clz.b32 %r9, 0x10000", 15),
        ("cvt.s32.s8 %r9, 0x80", 2**32 - 128),
        ("cvt.rzi.s32.f32 %r9, 0f7F800000", 2**31 - 1),
        ("cvt.rzi.s32.f32 %r9, 0f7FC00000", 0),
        ("cvt.rn.f16.f32 %r9, 0f3F800000", 0x3C00),
        # (1 + 2^-23)(1 - 2^-23) - 1 is -2^-46, which a rounded product would lose.
        ("fma.rn.f32 %r9, 0f3F800001, 0f3F7FFFFE, 0fBF800000", 0xA8800000),
        ("add.rz.f32 %r9, 0f3F800000, 0f80800000", 0x3F7FFFFF),
        ("add.rp.f32 %r9, 0f3F800000, 0f00800000", 0x3F800001),
        ("add.ftz.f32 %r9, 0f00000001, 0f00000001", 0),
        ("copysign.f32 %r9, 0f80000000, 0f3F800000", 0xBF800000),
        ("setp.ne.f32 %r9, 0f7FC00000, 0f00000000", 0),
        ("setp.neu.f32 %r9, 0f7FC00000, 0f00000000", 1),
        ("mov.b32 %r9, {1, 2}", 0x20001),
    ],
)
def test_an_instruction(instruction, expected):
    assert (run(f"{instruction}; st.global.u32 [%rd2], %r9;")[0] == expected).all()


_EXCHANGE = """
    st.shared.u32 [%rd3], %r1; BARRIER xor.b64 %rd4, %rd3, 128; ld.shared.u32 %r2, [%rd4];
    shfl.sync.bfly.b32 %r3|%p1, %r2, 1, 31, -1; st.global.u32 [%rd2], %r3;
"""


def test_a_barrier_and_a_shuffle():
    words, counts = run(_EXCHANGE.replace("BARRIER", "bar.sync 0;"))
    assert (words == np.arange(64) ^ 33).all()
    assert counts == {
        "launches": 1,
        "instructions": 12 * 64,
        "bytes stored": 256,
        "sector bytes": 256,
    }


def test_a_loop_that_diverges_and_atomics():
    loop = "$L: red.add.u32 [%rd1], 1; sub.s32 %r1, %r1, 1; setp.ge.s32 %p1, %r1, 0; @%p1 bra $L;"
    assert run(loop, blocks=2)[0][0] == 64 * 65


def test_a_strided_read_counts_whole_sectors():
    counts = run("and.b64 %rd4, %rd2, -32; ld.global.u8 %r2, [%rd4];")[1]
    assert (counts["bytes loaded"], counts["sector bytes"]) == (64, 256)


@pytest.mark.parametrize(
    ("body", "blocks", "message"),
    [
        ("ld.global.u32 %r2, [%rd2+4];", 1, "out of bounds"),
        ("ld.global.u32 %r2, [%rd2+-4];", 1, "out of bounds"),
        ("st.shared.u32 [%rd3+4], 0;", 1, "out of bounds .* tile"),
        ("ld.global.v2.u32 {%r2, %r3}, [%rd1+4];", 1, "misaligned"),
        (_EXCHANGE.replace("BARRIER", ""), 1, "race with another thread's write"),
        ("ld.global.u8 %r2, [%rd1+1]; st.global.u32 [%rd2], 7;", 1, "race with .* read"),
        ("st.global.u32 [%rd1], %r1;", 1, "race between"),
        ("ld.global.u32 %r2, [%rd2]; bar.sync 0; st.global.u32 [%rd2], 0;", 2, "race with .* read"),
        ("setp.lt.u32 %p1, %r1, 32; @%p1 bra $L; bar.sync 0; $L:", 1, "divergent"),
        (
            "setp.lt.u32 %p1, %r1, 5; @%p1 bra $L; shfl.sync.bfly.b32 %r2, 0, 1, 31, -1; $L:",
            1,
            "divergent",
        ),
    ],
)
def test_a_fault(body, blocks, message):
    with pytest.raises(Fault, match=message):
        run(body, blocks)
