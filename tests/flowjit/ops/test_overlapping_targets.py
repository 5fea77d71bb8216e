"""Writes whose result would depend on their order, or on how an index is read, are refused."""

import itertools

import numpy as np
import pytest

import flowjit as flow
from flowjit.ir import affine

# Each has shape (3, 3).
TARGETS = {
    "expand": lambda x: x[:3].expand(3, 3),
    "unfold": lambda x: x[:5].unfold(0, 3, 1),
    "reversed": lambda x: x[:7].unfold(0, 3, 2)[::-1],
    "sparse": lambda x: x.as_strided((3, 3), (4, 8)),
    "numpy": lambda x: flow.from_numpy(np.lib.stride_tricks.as_strided(x.numpy(), (3, 3), (4, 8))),
}
WRITES = [
    "t.add_(1)",
    "t.__imul__(ones)",
    "t.neg_()",
    "t.clamp_(0, 1)",
    "t.addmm_(ones, ones)",
    "t.cumsum_(0)",
    "t.tril_()",
    "t.copy_(ones)",
    "t.copy_(1)",
    "t.normal_()",
    "t.masked_fill_(mask, 1)",
    "t.masked_scatter_(mask, ones)",
    "t.scatter_(0, rows[None, :1], 1.0)",
    "t.scatter_add_(0, rows[None], ones)",
    "t.index_add_(0, rows, ones)",
    "t.index_copy_(0, rows, ones)",
    "t.index_fill_(0, rows, 1)",
    "t.index_put_((rows, rows), ones[0], accumulate=True)",
    "t.put_(rows, ones[0])",
    "t.__setitem__(..., ones)",
    "t.__setitem__(mask, 1)",
    "t.__setitem__((rows, rows), 1)",
    "flow.add(ones, 1, out=t)",
    "flow.mm(ones, ones, out=t)",
    "flow.cat([ones], out=t)",
    "flow.sum(ones[None], 0, out=t)",
    "flow.nn.functional.relu(t, inplace=True)",
]


@pytest.mark.parametrize("write", WRITES)
def test_a_target_that_overlaps_itself_is_refused(write):
    names = {"flow": flow, "ones": flow.ones(3, 3), "rows": flow.tensor([0, 1, 2])}
    names["mask"] = flow.ones(3, 3, dtype=flow.bool)
    for view, run in itertools.product(TARGETS.values(), (eval, flow.compile(eval))):
        base = flow.tensor(np.arange(25, dtype=np.float32))
        with pytest.raises(RuntimeError, match="one memory location"):
            run(write, names | {"t": view(base)})
        assert base.tolist() == list(range(25))


def test_the_overlap_test_is_exact():
    rng = np.random.default_rng(0)
    for rank in rng.integers(0, 5, 2000):
        shape, strides = rng.integers(0, 5, rank).tolist(), rng.integers(-12, 13, rank).tolist()
        offsets = [np.dot(at, strides) for at in np.ndindex(*shape)]
        assert affine.overlaps(shape, strides) == (len(set(offsets)) < len(offsets))
    assert affine.overlaps((2**30, 2**30), (1, 1))
    assert not affine.overlaps((2**40, 3, 2), (8, 2, 3))


def test_targets_that_only_interleave_are_written():
    x = flow.zeros(8)
    x.as_strided((3, 2), (2, 3)).add_(1)
    assert x.tolist() == [1, 0, 1, 1, 1, 1, 0, 1]
    y, expected = flow.zeros(2, 3, 2), np.zeros((2, 3, 2))
    y[[0, 1], :, [1, 0]] = expected[[0, 1], :, [1, 0]] = 1
    assert y.tolist() == expected.tolist()


@pytest.mark.parametrize("name", ["expand", "unfold"])
def test_filling_has_one_result_and_is_allowed(name):
    for value in (2, flow.tensor(2.0)):
        target = TARGETS[name](flow.zeros(25))
        assert target.fill_(value).tolist() == [[2] * 3] * 3


@pytest.mark.parametrize(
    "make",
    [
        lambda: [[0, 1], [1, 2]],
        lambda: [[0, 1]],
        lambda: [(0, 1), range(2)],
        lambda: [0, [1, 2]],
        lambda: [np.array([0, 1]), np.array([1, 2])],
        lambda: [flow.tensor([0, 1]), flow.tensor([1, 2])],
        lambda: [flow.tensor(0), flow.tensor(1)],
        lambda: [[True, False, True]] * 3,
    ],
)
def test_a_list_that_could_be_a_tuple_is_refused(make):
    x = flow.zeros(3, 3)
    advice = r"ambiguous.*x\[\[0, 1\], \[1, 0\]\].*x\[tensor\("
    with pytest.raises(IndexError, match=advice):
        x[make()]
    with pytest.raises(IndexError, match=advice):
        x[make()] = 1
    assert x.tolist() == [[0] * 3] * 3


@pytest.mark.parametrize(
    "index", [([[0, 1], [1, 2]],), ([[0], [1]], [1, 2]), [[0, 1]] * 32, [np.int64(2), 0]]
)
def test_lists_with_one_reading_are_arrays(index):
    array = np.arange(9, dtype=np.float32).reshape(3, 3)
    assert flow.tensor(array)[index].tolist() == array[index].tolist()


@pytest.mark.mostly_interpreted
def test_a_traced_write_to_overlapping_windows():
    x = flow.ones(2, 5, requires_grad=True)
    with pytest.raises(RuntimeError, match=r"mul.*one memory location"):
        x.clone()[:, :3].unfold(1, 2, 1).mul_(2)
    apart = x.clone()
    apart.unfold(1, 2, 2).mul_(2)
    assert flow.autograd.grad(apart.sum(), x)[0].tolist() == [[2, 2, 2, 2, 1]] * 2
    filled = x.clone()
    filled[:, :3].unfold(1, 2, 1).fill_(3)
    assert flow.autograd.grad(filled.sum(), x)[0].tolist() == [[0, 0, 0, 1, 1]] * 2
