"""The emulator's fragment layouts, against two sources: NVIDIA's PTX manual, and CUTLASS."""

import numpy as np
import pytest

from tests.cuda.emulator.machine import Kernel
from tests.cuda.emulator.memory import REGION_SHIFT
from tests.cuda.emulator.tensor_cores import a_layout, b_layout, c_layout

# The manual puts each element at some distance from the thread's group and its place in that.
# CUTLASS's `MMA_Traits` give extents and strides, for the thread's number and then the element's,
# to an offset in which M varies fastest, or N for B.
LAYOUTS = {
    "A of halves": (
        a_layout(2),
        (2, [0, 0, 8, 8, 0, 0, 8, 8], [0, 1, 0, 1, 8, 9, 8, 9]),
        ((4, 8, 2, 2, 2), (32, 1, 16, 8, 128)),
    ),
    "B of halves": (b_layout(2)[::-1], (2, [0] * 4, [0, 1, 8, 9]), ((4, 8, 2, 2), (16, 1, 8, 64))),
    "A of TF32": (a_layout(1), (1, [0, 8, 0, 8], [0, 0, 4, 4]), ((4, 8, 2, 2), (16, 1, 8, 64))),
    "B of TF32": (b_layout(1)[::-1], (1, [0, 0], [0, 4]), ((4, 8, 2), (8, 1, 32))),
    "C": (c_layout(), (2, [0, 0, 8, 8], [0, 1, 0, 1]), ((4, 8, 2, 2), (32, 1, 16, 8))),
}


def offsets(extents, strides):
    """By thread and by element."""
    digits = np.unravel_index(np.arange(np.prod(extents)), extents, order="F")
    return np.dot(strides, digits).reshape(-1, 32).T


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_fragment_of_mma(name):
    (lines, others), (apart, down, across), traits = LAYOUTS[name]
    lane = np.arange(32)[:, None]
    assert (lines == (lane >> 2) + down).all() and (others == lane % 4 * apart + across).all()
    assert (lines + (lines.max() + 1) * others == offsets(*traits)).all()


@pytest.mark.parametrize(
    ("modifier", "traits"),
    [("", ((32, 2, 4), (2, 1, 64))), (".trans", ((4, 8, 2, 4), (16, 1, 8, 64)))],
)
def test_ldmatrix(modifier, traits):
    """Each element is its own offset. The transposed layout is that of CUTLASS's `Copy_Traits`."""
    elements = np.arange(256, dtype=np.uint16)
    text = f"""
.visible .entry k(.param .u64 k_param_0)
{{
    .shared .align 16 .b8 tile[512];
    ld.param.u64 %rd1, [k_param_0];
    mov.u32 %r0, %tid.x;
    mad.wide.u32 %rd2, %r0, 16, %rd1;
    mad.wide.u32 %rd3, %r0, 16, tile;
    ld.global.v4.u32 {{%r1, %r2, %r3, %r4}}, [%rd2];
    st.shared.v4.u32 [%rd3], {{%r1, %r2, %r3, %r4}};
    bar.sync 0;
    ldmatrix.sync.aligned.m8n8.x4{modifier}.shared.b16 {{%r1, %r2, %r3, %r4}}, [%rd3];
    st.global.v4.u32 [%rd2], {{%r1, %r2, %r3, %r4}};
    ret;
}}
"""
    Kernel(text).launch(1, 32, 0, [99 << REGION_SHIFT], {99: elements.view(np.uint8)}.get)
    assert (elements.reshape(32, 8) == offsets(*traits)).all()
