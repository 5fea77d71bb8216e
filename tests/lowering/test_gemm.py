"""The CPU's GEMM with each packer. Sums of small whole numbers are exact in any order."""

import numpy as np
import pytest

import flowjit as flow
from flowjit.core.modes import dispatch_mode
from flowjit.core.op import Op
from flowjit.core.vjp import NO_GRADIENT
from flowjit.lowering.cpu.gemm import Gemm
from flowjit.lowering.cpu.gemm.dot import DotProducts
from flowjit.nn import functional as F
from flowjit.ops.nn import conv_kernels
from flowjit.ops.nn.quantized import quantized_linear
from tests.lowering.checking_mode import CheckingMode
from tests.support import MACHINES, matrix, seeded

_windows = np.lib.stride_tricks.sliding_window_view


def _convolved(x, weight):
    return np.einsum("nchwij,ocij->nohw", _windows(x, weight.shape[2:], (2, 3)), weight)


def _matmul(a, b):
    return a @ b


def _transposed_matmul(a, b):
    return a.T @ b.T


def _in_float16(a, b):
    return (a.half() @ b.half()).float()


def _define_channels_last(x, weight):
    """Its result is row-major, as the interpreter's always is."""
    conv = conv_kernels.Geometry((1, 1), ((0, 0), (0, 0)), (1, 1), 1)
    sizes = conv_kernels.output_sizes(x.shape, weight.shape, conv)
    return conv_kernels._channels_last(x, weight, conv, sizes)


def _with_channels_last(x, weight):
    op = Op("conv", _define_channels_last, vjp=NO_GRADIENT)
    found = op.run((), x.contiguous(memory_format=flow.channels_last), weight)
    return found.flatten(3).permute(0, 3, 1, 2)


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
    "indirect": (
        _with_channels_last,
        _convolved,
        (2, 65, 3, 6),
        (19, 65, 2, 3),
    ),
    "evaluated": (_in_float16, _matmul, (19, 389), (389, 37)),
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


@pytest.mark.parametrize(("packer", "machine"), matrix([*PACKERS][:-1], MACHINES, take=3))
def test_a_long_epilogue_runs_once_after_the_last_block_of_k(packer, machine, on_machine):
    on_machine(machine)
    call, reference, *shapes = PACKERS[packer]
    arrays = _operands(shapes)

    def epilogue(c):
        return abs(abs(abs(c * 2 + 1) - 9) * 3 - 20) - c

    fused = flow.compile(lambda *operands: epilogue(call(*operands)))
    with flow.profile() as profile:
        found = fused(*map(flow.tensor, arrays))
    assert [x.schedule for x in profile.kernels() if "abs" in x.name] == ["Gemm"]
    np.testing.assert_array_equal(found, epilogue(reference(*arrays)))


def _quantized(rng, bits, columns, groups, size):
    """The operands, and the weight that they stand for."""
    scales, offsets = rng.integers(-2, 3, (2, columns, groups, 1)).astype(np.float32)
    if bits == 8:
        codes = rng.integers(-128, 128, (columns, groups, size), np.int8)
        return (codes, scales[..., 0]), codes * scales
    codes = rng.integers(0, 256, (columns, groups, size // 2), np.uint8)
    weight = np.concatenate([codes % 16, codes // 16], -1) * scales + offsets
    return (codes, scales[..., 0], offsets[..., 0]), weight


@pytest.mark.parametrize(
    ("rows", "bits", "size", "machine"),
    matrix([1, 2, 3, 7, 35], [8, 4], [26, 64], MACHINES, take=10),
)
def test_a_prologue_with_several_axes(rows, bits, size, machine, on_machine):
    on_machine(machine)
    (x,), rng = _operands([(rows, 7 * size)]), seeded()
    parts, weight = _quantized(rng, bits, 13, 7, size)
    with dispatch_mode(mode := CheckingMode(MACHINES[machine][0])):
        found = quantized_linear(flow.tensor(x), 7 * size, None, *map(flow.tensor, parts))
    (launch,) = mode.launches
    assert type(launch.variant.schedule) is (Gemm if rows > 32 else DotProducts)
    np.testing.assert_array_equal(found, x @ weight.reshape(13, -1).T)


@pytest.mark.parametrize(
    ("rows", "dtype", "transposed", "machine"),
    matrix([1, 2, 5, 35], ["float32", "float16", "bfloat16"], range(4), MACHINES, take=10),
)
def test_a_product_is_one_kernel_that_sums_in_float32(rows, dtype, transposed, machine, on_machine):
    """A sum in a half's own precision would lose the ones that follow 4,096."""
    on_machine(machine)
    a, b = np.ones((rows, 77), np.float32), np.sign(_operands([(77, 21)])[0])
    a[:, [0, -1]], b[0], b[-1] = 4096, 1, -1
    given = [flow.tensor(x).to(getattr(flow, dtype)) for x in (a, b)]
    given = [x.T.contiguous().T if transposed >> k & 1 else x for k, x in enumerate(given)]
    with flow.profile() as profile:
        found = given[0] @ given[1]
    assert len(profile.kernels()) == 1
    np.testing.assert_array_equal(found.float(), a @ b)
