import numpy as np
import pytest
from hypothesis import given

import flowjit as flow
from flowjit.ops.index.advanced import _select_by_mask, selection
from flowjit.ops.index.parse import split
from tests import support
from tests.indices import as_tensors, random_index
from tests.support import (
    ALL,
    MACHINES,
    assert_same,
    examples_on,
    generators,
    interpreted_and_sampled,
    matrix,
)


@given(generators)
def test_basic_indexing_is_numpys_view_and_launches_nothing(rng):
    for _ in range(20):
        x = support.array(rng, support.shape(rng), "int16")
        index, tensor, before = random_index(rng, x.shape), flow.from_numpy(x), support.launches()
        view, expected = tensor[index], x[index if ... in index else (*index, ...)]
        assert support.launches() == before and view is not tensor
        assert_same(view, expected)
        assert expected.size == 0 or view.data_ptr() == expected.ctypes.data


@pytest.mark.parametrize(("dtype", "machine"), interpreted_and_sampled(ALL, take=3))
def test_arrays_and_masks_read_and_write_as_in_numpy(dtype, machine, on_machine):
    on_machine(machine)

    @examples_on(machine)
    @given(generators)
    def check(rng):
        for _ in range(4):
            x = support.array(rng, support.shape(rng), dtype)
            # NumPy places the result otherwise if ints or an empty ... stand among arrays.
            index = random_index(rng, x.shape, arrays=True, ints=False)
            tensor, expected = flow.from_numpy(x), x.copy()
            assert_same(tensor[as_tensors(rng, index, flow.from_numpy)], x[index])
            shape = support.broadcastable(rng, np.shape(x[index]))
            value = support.array(rng, shape, dtype)
            expected[index] = np.broadcast_to(value, np.shape(x[index])).copy()
            tensor[as_tensors(rng, index, flow.from_numpy)] = flow.from_numpy(value)
            assert_same(tensor, expected)

    check()


@pytest.mark.parametrize(("dtype", "machine"), matrix(ALL, MACHINES, take=4))
def test_a_whole_mask_selects_in_logical_order(dtype, machine, on_machine):
    on_machine(machine)

    @given(generators)
    def check(rng):
        x = support.array(rng, support.shape(rng, least_rank=1), dtype)
        mask = support.scattered(rng, rng.random(x.shape) < rng.choice([0, 0.02, 0.5, 1]))
        assert_same(flow.from_numpy(x)[flow.from_numpy(mask)], x[mask])

    check()


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_mask_selects_floats_on_every_machine(dtype, machine, on_machine):
    """LLVM aborts on some vectors of floats that it must compress without an instruction."""
    on_machine(machine)
    x = np.arange(101, dtype=dtype) / -4
    mask = np.arange(101) % 3 != 1
    assert_same(flow.from_numpy(x)[flow.from_numpy(mask)], x[mask])


@pytest.fixture
def cube():
    return flow.arange(24).view(2, 3, 4)


def test_where_array_dimensions_go(cube):
    assert cube[0, :, [0, 1]].shape == (3, 2)
    assert cube[[0], :, [0, 1, 2, 3, 0]].shape == (5, 3)
    assert cube[:, [0], ..., [1, 2, 3, 0, 1]].shape == (2, 5)
    assert cube[:, [0], None, [1, 2, 3, 0, 1]].shape == (5, 2, 1)


def test_kinds_of_index(cube):
    assert cube[np.int8(1), flow.tensor(2), flow.tensor(1) : np.int64(2**62)].tolist() == [
        21,
        22,
        23,
    ]
    assert cube[0, 0, -(2**70) : 2**70 : 2**70].tolist() == [0]
    assert cube[0, 0, ::-1].stride() == (-1,)
    assert cube[[]].shape == cube[flow.tensor([], dtype=flow.int64)].shape == (0, 3, 4)
    assert cube[0, 0, range(1, 3)].tolist() == [1, 2]
    assert cube[[[0, 1], [1, 0]], ...].shape == (2, 2, 3, 4)
    assert cube[True].shape == cube[flow.tensor(True)].shape == (1, 2, 3, 4)
    assert cube[False].shape == (0, 2, 3, 4)
    for dtype in (flow.int8, flow.int16, flow.int32):
        assert cube[0, 0][flow.tensor([-1, 1], dtype=dtype)].tolist() == [3, 1]
    assert cube[0, 0][np.uint32([2])].tolist() == [2]
    assert [row.tolist() for row in cube[0, :, 0]] == [0, 4, 8]


@pytest.mark.parametrize(
    "index",
    [
        2,
        -3,
        2**70,
        [0, 2],
        [-3],
        [2**70],
        [2**63],
        ([0], [3]),
        ([5], slice(0, 0)),
        ([0, 1], [0, 1, 2]),
        (0, 0, 0, 0),
        (..., ...),
        1.0,
        [1.0],
        "a",
        ["a"],
        [[0], [0, 1]],
        [True, False, True],
        np.ones((2, 1), bool),
        flow.tensor([1.0]),
        flow.tensor([1], dtype=flow.uint8),
        flow.tensor([-(2**63)]),
    ],
    ids=repr,
)
def test_a_bad_index_is_an_index_error_and_writes_nothing(cube, index):
    with pytest.raises(IndexError):
        cube[index]
    with pytest.raises(IndexError):
        cube[index] = -1
    assert cube.flatten().tolist() == list(range(24))


def test_other_errors(cube):
    point = cube[0, 0, 0]
    for call, error, message in [
        (
            lambda: cube[:, [1, 7]],
            IndexError,
            "index 7 is out of bounds for dimension 1 with size 3",
        ),
        (lambda: cube[::0], ValueError, "step"),
        (lambda: cube[1.0:], TypeError, "slice"),
        (lambda: cube.__delitem__(0), TypeError, "deleted"),
        (lambda: point[0], IndexError, "0-d"),
        (lambda: point[:], IndexError, "0-d"),
        (lambda: len(point), TypeError, "0-d"),
        (lambda: iter(point), TypeError, "0-d"),
        (lambda: cube.__setitem__(0, flow.ones(2, 3, 4)), RuntimeError, "broadcast"),
        (lambda: cube.__setitem__([0], flow.ones(5)), RuntimeError, "broadcast"),
        (lambda: cube.__setitem__(cube > 20, flow.ones(2)), RuntimeError, "broadcast"),
        (lambda: cube.__setitem__(0, float("nan")), RuntimeError, "overflow"),
        (lambda: cube.__setitem__(0, "a"), TypeError, "setitem: value"),
        (lambda: point.expand(3).__setitem__(slice(None), 1), RuntimeError, "one memory location"),
    ]:
        with pytest.raises(error, match=message):
            call()
    assert cube.flatten().tolist() == list(range(24))


def test_kinds_of_value():
    x = flow.zeros(6, dtype=flow.int32)
    x[:2] = [1, 2]
    x[[2]] = flow.tensor([[[3.9]]])
    x[flow.arange(6) == 3] = np.float64([-4.9])
    x[4:] = flow.tensor([[5, 6]], dtype=flow.uint8)
    assert x.tolist() == [1, 2, 3, -4, 5, 6]
    half = flow.zeros(2, dtype=flow.float16)
    half[0] = half[flow.tensor([False, True])] = -1e9
    assert half.isneginf().all()


@pytest.mark.parametrize(
    ("target", "source"),
    [
        (np.s_[1:], np.s_[:-1]),
        (np.s_[:, 1:], np.s_[:, :-1]),
        (np.s_[:], np.s_[::-1, ::-1]),
        (np.s_[list(range(1, 70))], np.s_[:-1]),
    ],
)
def test_an_overlapping_source_is_read_first(target, source):
    expected = np.arange(70 * 70).reshape(70, 70)
    x = flow.tensor(expected)
    expected[target] = expected[source].copy()
    x[target] = x[source]
    assert_same(x, expected)


def test_a_tensor_can_index_itself():
    x = flow.tensor([*range(1, 100), 0])
    x[x] = flow.arange(1000, 1100)
    assert x.tolist() == [1099, *range(1000, 1099)]


def test_repeated_indices():
    x = flow.zeros(2)
    x[[0, 0]] = flow.tensor([1.0, 2.0])
    x[[0, 0]] += 1
    assert x.tolist() == [3, 0]
    many = flow.ones(200_000, dtype=flow.int64)
    assert x.index_put_((many,), flow.tensor(1.0), accumulate=True).tolist() == [3, 200_000]


@pytest.mark.mostly_interpreted(period=None)
def test_index_put_casts_as_assignment_does_but_adds_no_fraction_to_an_integer():
    x, at = flow.tensor([1, 2]), (flow.tensor([0, 0]),)
    assert x.index_put(at, flow.tensor(7.5)).tolist() == [7, 2]
    assert x.index_put(at, flow.tensor(3, dtype=flow.int8), accumulate=True).tolist() == [7, 2]
    with pytest.raises(RuntimeError, match="index_put_: float32 values cannot be added to int64"):
        x.index_put_(at, flow.tensor([0.5, 0.5]), accumulate=True)


def test_slice_and_slice_update(cube):
    triples = [(None, None, None), (1, 3, 1), (None, None, 3)]
    assert flow.slice(cube, triples).tolist() == [[[4, 7], [8, 11]], [[16, 19], [20, 23]]]
    assert flow.slice_update(cube, flow.tensor([-1, -2]), triples)[1, 2].tolist() == [
        -1,
        21,
        22,
        -2,
    ]


@pytest.mark.parametrize("room", [0, 5, 70_001])
def test_a_mask_that_has_grown_since_it_was_counted_overruns_nothing(room):
    values, result = flow.arange(100_000), flow.full((100_000,), -1)
    _select_by_mask.run((), values >= 0, values, room, result.data_ptr())
    assert result.tolist() == [*range(room), *[-1] * (100_000 - room)]


@pytest.mark.mostly_interpreted(period=2)
@pytest.mark.parametrize("rows", [slice(None), slice(None, None, -1)])
def test_indexing_an_empty_dimension_stays_inside_the_storage(rows):
    x = flow.zeros(300_000, 0)[rows]
    row, nothing = flow.tensor([5]), flow.zeros(0, dtype=flow.bool)
    assert selection(*split(x, (row, nothing))).table.numel() == 0
    assert x[row, nothing].shape == x[row, nothing.long()].shape == (0,)
    x[row, nothing] = 1
    x.index_put_((row, nothing.long()), flow.ones(()), accumulate=True)
    with pytest.raises(IndexError, match="index 0 is out of bounds for dimension 1 with size 0"):
        x[row, flow.tensor([0])]
