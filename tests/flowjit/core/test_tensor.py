"""Creation, views, and the exchange of memory with NumPy."""

import copy
import gc
import pickle

import numpy as np
import pytest
from hypothesis import given

import flowjit as flow
from tests import support
from tests.support import ALL, assert_same, generators

pytestmark = pytest.mark.mostly_interpreted


@pytest.mark.parametrize("dtype", ALL)
def test_numpy_and_dlpack_share_memory(dtype):
    array = support.values(np.random.default_rng(0), (4, 6), dtype)[1:, ::2]
    tensor = flow.from_numpy(array)
    others = [np.asarray(tensor), tensor.numpy(), flow.from_dlpack(tensor.__dlpack__()).numpy()]
    for other in others:
        assert (other.ctypes.data, other.strides, other.dtype) == (
            array.ctypes.data,
            array.strides,
            array.dtype,
        )
    assert all(other.flags.writeable for other in others)
    assert not np.shares_memory(np.array(tensor), array)
    assert not np.shares_memory(flow.tensor(array).numpy(), array)


def test_memory_outlives_its_first_owner():
    array, tensor = flow.full((1000,), 3).numpy(), flow.from_numpy(np.full(1000, 4))
    exported = np.from_dlpack(flow.full((1000,), 5))
    gc.collect()
    clutter = [make((1000,), 9) for make in (flow.full, np.full) * 4]
    assert (array.sum(), tensor.sum().item(), exported.sum(), len(clutter)) == (3000, 4000, 5000, 8)


def test_a_read_only_array_stays_so():
    tensor = flow.from_numpy(np.frombuffer(b"\1\2\3\4", np.uint8))
    assert (tensor + 1).tolist() == [2, 3, 4, 5] and not tensor.numpy().flags.writeable
    for write in (tensor[1:].zero_, lambda: tensor.add_(1), lambda: tensor.__setitem__([0], 1)):
        with pytest.raises(RuntimeError, match="read-only"):
            write()


def test_awkward_arrays():
    unaligned = np.zeros(401, np.uint8)[1:].view(np.float32)
    assert flow.from_numpy(unaligned).add_(1).sum().item() == 100
    odd_bools = flow.from_numpy(np.uint8([0, 2, 255] * 50).view(bool))
    assert odd_bools.sum().item() == (odd_bools == True).sum().item() == 100  # noqa: E712
    assert flow.tensor(np.array([1, 2], ">i4")).tolist() == [1, 2]
    with pytest.raises(ValueError, match="byte order"):
        flow.from_numpy(np.zeros(2, ">i4"))
    with pytest.raises(ValueError, match="multiples"):
        flow.from_numpy(np.zeros(2, "f4,u1")["f0"])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: flow.tensor([1j], dtype=flow.float32), TypeError, "complex numbers"),
        (lambda: flow.from_numpy(np.zeros(2, "M8[s]")), TypeError, "datetime64"),
        (lambda: flow.tensor([1, None]), TypeError, "made of numbers"),
        (lambda: flow.tensor([[1], [2, 3]]), ValueError, "tensor: data is not rectangular"),
        (lambda: flow.tensor([2**63]), RuntimeError, "overflow"),
        (lambda: flow.tensor([1, 2**70]), OverflowError, "64 bits"),
        (lambda: flow.tensor(np.ma.masked_equal([1, 2], 1)), TypeError, "mask"),
        (lambda: flow.from_numpy(np.ma.masked_equal([1, 2], 1)), TypeError, "without a mask"),
        (lambda: flow.zeros(2, dtype="float32"), TypeError, "zeros: dtype"),
        (lambda: flow.zeros(2, pinned=True), TypeError, "pinned"),
        (lambda: flow.zeros([1] * 65), RuntimeError, "limit is 64"),
        (lambda: flow.zeros(2**40, 2**40), RuntimeError, "zeros: .* too large"),
        (lambda: flow.zeros(2**58), RuntimeError, "zeros: not enough memory"),
        (lambda: flow.zeros(1).expand(2**58) + 1, RuntimeError, "add: not enough memory"),
        (lambda: flow.zeros(4).as_strided((3,), (2,)), RuntimeError, "leave a storage of 4"),
        (lambda: flow.zeros(4).as_strided((2,), (-1,)), RuntimeError, "leave a storage of 4"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_list_that_holds_itself_is_refused():
    nested = []
    nested += [nested, nested]
    with pytest.raises(ValueError, match="nested"):
        flow.tensor(nested)


def test_creation():
    assert_same(flow.tensor([[1, 2.5]]), np.float32([[1, 2.5]]))
    assert_same(flow.arange(10, 0, -3), [10, 7, 4, 1])
    assert_same(flow.linspace(0, 1, 5), np.float32([0, 0.25, 0.5, 0.75, 1]))
    assert_same(flow.eye(2, 3, dtype=flow.int8), np.eye(2, 3, dtype=np.int8))
    assert_same(flow.full_like(flow.ones(2), 7), np.float32([7, 7]))
    assert flow.empty(3).data_ptr() % 64 == 0


@given(generators)
def test_reshape_keeps_the_order_of_elements(rng):
    x = support.array(rng, support.shape(rng, empty=False), "int32")
    shape = tuple(map(int, rng.permutation([*x.shape[2:], np.prod(x.shape[:2], dtype=int), 1])))
    assert_same(flow.from_numpy(x).reshape(shape), x.reshape(shape))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_have_memory_of_their_own(duplicate):
    x = flow.arange(6, dtype=flow.bfloat16)[::-2]
    y = duplicate(x)
    x.zero_()
    assert (y.tolist(), y.dtype) == ([5, 3, 1], flow.bfloat16)


def test_printing():
    assert repr(flow.tensor([[1.5, float("nan")], [-2, 0]], dtype=flow.float64)) == (
        "tensor([[ 1.5000,     nan],\n        [-2.0000,  0.0000]], dtype=flowjit.float64)"
    )
    assert repr(flow.arange(5000)) == "tensor([   0,    1,    2,  ..., 4997, 4998, 4999])"


def test_all_public_names_exist():
    assert all(hasattr(flow, name) for name in flow.__all__)
    assert {"amin", "masked_fill_", "linalg"} <= set(flow.__all__)


def test_numpy_computes_its_own_in_place_operators_and_functions():
    array = alias = np.zeros(3, np.float32)
    array += flow.ones(3)
    assert array is alias and alias.tolist() == [1, 1, 1]
    assert np.cos(flow.zeros(2)).tolist() == [1, 1]
    tensor = flow.ones(3)
    tensor += array
    assert_same(array < tensor, [True] * 3)


def test_elements_keep_their_digits_and_dtypes():
    assert flow.tensor([2**53 + 1, 1.0], dtype=flow.int64).tolist() == [2**53 + 1, 1]
    assert flow.tensor([flow.tensor(1, dtype=flow.bfloat16)]).dtype is flow.bfloat16
    assert flow.as_tensor(np.uint16([7]), dtype=flow.int64).tolist() == [7]
    assert flow.linspace(0, float("inf"), 1).tolist() == [0]


def test_assigning_data_takes_over_its_memory():
    x, y = flow.zeros(2), flow.ones(3)
    x.data = y
    y.add_(1)
    assert x.tolist() == [2, 2, 2]


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: flow.tensor([2**63 + 1, -1]), RuntimeError),
        (lambda: flow.arange(0, 3, 0.5, dtype=flow.int64), ValueError),
        (lambda: flow.arange(0, 2**64, 2**62), OverflowError),
        (lambda: flow.arange(0, 1e-200, -1e-200), RuntimeError),
        (lambda: flow.ones(1) < 1j, NotImplementedError),
        (lambda: flow.ones(1).size(True), TypeError),
        (lambda: (a := flow.zeros(1).expand(2**25, 2**25)) @ a, MemoryError),
        (lambda: flow.ones(1).expand(2**22, 2**22).inverse(), MemoryError),
    ],
)
def test_what_has_no_right_answer_raises(call, error):
    with pytest.raises(error):
        call()


@pytest.mark.parametrize("index", [1.5, True, "0"])
def test_a_device_index_is_an_integer(index):
    assert str(flow.device("cuda", np.int64(1))) == "cuda:1"
    with pytest.raises(TypeError, match="device: index must be an int"):
        flow.device("cuda", index)


@pytest.mark.parametrize("name", ["can_cast", "promote_types"])
@pytest.mark.parametrize("dtypes", [("float32", flow.int8), (flow.int8, np.dtype("float32"))])
def test_promotion_refuses_what_is_not_a_dtype(name, dtypes):
    with pytest.raises(TypeError, match=f"{name}: each argument must be a flowjit dtype"):
        getattr(flow, name)(*dtypes)
