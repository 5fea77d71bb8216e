"""The CPU's GEMM with each packer. Sums of small whole numbers are exact in any order."""

import numpy as np
import pytest

import flowjit as flow
from flowjit.core.modes import dispatch_mode
from flowjit.lowering.cpu.gemm import Gemm
from flowjit.nn import functional as F
from tests.lowering.checking_mode import CheckingMode
from tests.support import MACHINES, matrix, seeded

_windows = np.lib.stride_tricks.sliding_window_view


def _convolved(x, weight):
    return np.einsum("nchwij,ocij->nohw", _windows(x, weight.shape[2:], (2, 3)), weight)


def _matmul(a, b):
    return a @ b


def _transposed_matmul(a, b):
    return a.T @ b.T


# For each packer: the call, the same in NumPy, and the shapes. No size is a multiple of a tile's,
# and wherever B is packed, K takes two blocks.
PACKERS = {
    "none": (_matmul, _matmul, (2, 11, 9), (2, 9, 37)),
    "b": (_matmul, _matmul, (7, 389), (389, 37)),
    "ab": (_transposed_matmul, _transposed_matmul, (389, 49), (5, 389)),
    "im2col": (F.conv2d, _convolved, (1, 65, 4, 11), (3, 65, 2, 3)),
    # With a large stride B is denser along K, as it is in a weight's gradient.
    "im2col_transposed": (
        lambda x, weight: F.conv2d(x, weight, stride=3),
        lambda x, weight: _convolved(x, weight)[..., ::3, ::3],
        (1, 9, 5, 29),
        (3, 9, 2, 23),
    ),
}


def _operands(shapes):
    rng = seeded()
    return [rng.integers(-4, 5, shape).astype(np.float32) for shape in shapes]


@pytest.mark.parametrize(("packer", "machine"), matrix(PACKERS, MACHINES, take=len(PACKERS)))
def test_each_packer_stays_in_bounds_and_agrees_with_numpy(packer, machine, on_machine):
    on_machine(machine)
    call, reference, *shapes = PACKERS[packer]
    arrays = _operands(shapes)
    with dispatch_mode(mode := CheckingMode(MACHINES[machine][0])):
        found = call(*map(flow.tensor, arrays))
    schedules = [launch.variant.schedule for launch in mode.launches]
    assert [x.packer for x in schedules if isinstance(x, Gemm)] == [packer]
    np.testing.assert_array_equal(found, reference(*arrays))


@pytest.mark.parametrize(("packer", "machine"), matrix(PACKERS, MACHINES, take=3))
def test_a_long_epilogue_runs_once_after_the_last_block_of_k(packer, machine, on_machine):
    on_machine(machine)
    call, reference, *shapes = PACKERS[packer]
    arrays = _operands(shapes)

    def epilogue(c):
        return abs(abs(abs(c * 2 + 1) - 9) * 3 - 20) - c

    fused = flow.compile(lambda *operands: epilogue(call(*operands)))
    with flow.profile() as profile:
        found = fused(*map(flow.tensor, arrays))
    assert [row.schedule for row in profile.kernels()] == ["Gemm"]
    np.testing.assert_array_equal(found, epilogue(reference(*arrays)))
