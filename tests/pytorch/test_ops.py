"""Values, dtypes, strides and exception types, with PyTorch as the oracle."""

import operator
import re

import numpy as np
import pytest
import torch
from hypothesis import given

import flowjit as flow
from tests import support
from tests.indices import random_index
from tests.pytorch.peer import assert_agree, to_numpy, to_torch
from tests.support import ALL, FLOATS, INTEGERS, generators, matrix

pytestmark = pytest.mark.mostly_interpreted(full_period=4)

OPERATORS = (
    "add sub mul truediv floordiv mod pow and_ or_ xor lshift rshift eq ne lt le gt ge".split()
)
UNARY = """neg abs sign square reciprocal sqrt rsqrt exp log tanh sigmoid isnan isinf
isfinite isposinf isneginf logical_not bitwise_not""".split()
REDUCTIONS = "amin amax argmin argmax sum mean any all".split()
NUMBERS = [True, 0, 2, 3, -1, 7, 0.5, -2.0, 1.7]


def sample(dtype, shape=(37,), seed=0, nonzero=False):
    x = support.values(np.random.default_rng(seed), shape, dtype, special=False)
    return np.where(x == 0, np.ones((), x.dtype), x) if nonzero else x


def test_promotion_table():
    for left in ALL:
        for right in ALL:
            ours, theirs = ([getattr(lib, name) for name in (left, right)] for lib in (flow, torch))
            assert f"torch.{flow.promote_types(*ours).name}" == str(torch.promote_types(*theirs))
            assert flow.can_cast(*ours) == torch.can_cast(*theirs)


@pytest.mark.parametrize(("name", "left", "right"), matrix(OPERATORS, ALL, ALL, take=120))
def test_operators_between_tensors(name, left, right):
    function, x = getattr(operator, name), sample(left)
    ulps = 2 if name == "pow" else 0
    for shape in ((2, 37), (37,), ()):
        y = sample(right, shape, seed=1, nonzero=True)
        if name == "floordiv" and {left, right} & {"float16", "bfloat16"}:
            continue  # PyTorch rounds each step of this to a half, and so can be out by one.
        assert_agree(lambda lib, a, b: function(a, b), x, y, ulps=ulps)
        if in_place := getattr(operator, f"i{name.strip('_')}", None):
            assert_agree(lambda lib, a, b: in_place(a, b), x, y, ulps=ulps)


@pytest.mark.parametrize(("name", "dtype"), matrix(OPERATORS, ALL, take=50))
def test_operators_with_numbers(name, dtype):
    function, x = getattr(operator, name), sample(dtype, nonzero=True)
    ulps = 2 if name in ("pow", "truediv") else 0
    for number in NUMBERS:
        assert_agree(lambda lib, a, b: function(a, b), x, number, ulps=ulps)
        assert_agree(lambda lib, a, b: function(b, a), x, number, ulps=ulps)


@pytest.mark.parametrize(("name", "dtype"), matrix(UNARY, ALL, take=50))
def test_unary(name, dtype):
    x = support.values(np.random.default_rng(2), (300,), dtype)
    x[:3] = [np.nan, np.inf, -np.inf] if dtype in FLOATS else 0
    assert_agree(lambda lib, a: getattr(lib, name)(a), x, ulps=3)


@pytest.mark.parametrize(("name", "dtype"), matrix(REDUCTIONS, ALL, take=24))
def test_reductions(name, dtype):
    for shape in ((), (0,), (3, 0), (4, 5, 6)):
        x = sample(dtype, shape)
        scale = np.abs(x.astype(np.float64)).sum() if name in ("sum", "mean") else None
        # With two faults in one call, either error would be right.
        defined = dtype in FLOATS if name == "mean" else dtype != "bool" or "arg" not in name
        sound = x.size and defined
        if "arg" in name and not (x.size or defined):
            continue
        for dim in (0, -1, (), *([3, (0, 1), (0, -x.ndim)] if sound else [])):
            for keep in (False, True):
                assert_agree(
                    lambda lib, a, d, k: getattr(a, name)(d, k), x, dim, keep, ulps=1, scale=scale
                )
        assert_agree(lambda lib, a: getattr(a, name)(), x, ulps=1, scale=scale)


@pytest.mark.parametrize("dtype", ALL)
def test_conversion_of_fill_values(dtype):
    x, mask = sample(dtype, (3,)), np.array([True, False, True])
    limits = [127, 128, -128, -129, 255, 256, -255, -256, 65504, 65520, 2**31, 2**63 - 1, 2**64]
    for value in [*limits, True, -2.7, -1.0, 255.5, 1e9, 1e39, np.nan, -np.inf, "1"]:
        assert_agree(lambda lib, a, m, v: a.masked_fill_(m, v), x, mask, value)


@pytest.mark.parametrize(("source", "target"), matrix(FLOATS, INTEGERS, take=6))
def test_casts_of_floats_in_range(source, target):
    x = np.array([0.9, -0.9, -1.5, 100.7, -100.7] * 9).astype(support.numpy_dtype(source))
    assert_agree(lambda lib, a: a.to(getattr(lib, target)), x)


@given(generators)
def test_mixed_indices(rng):
    for _ in range(10):
        x = sample("float32", support.shape(rng))
        index = random_index(rng, x.shape, arrays=True, negative=False)

        def read(lib, a, index=index):
            return a[tuple(lib.from_numpy(i) if isinstance(i, np.ndarray) else i for i in index)]

        assert_agree(read, x)


@given(generators)
def test_results_have_pytorchs_strides(rng):
    for _ in range(5):
        shape = tuple(rng.integers(2, 5, rng.integers(1, 5)))
        x = support.scattered(rng, sample("float32", shape), negative=False)
        y = support.scattered(
            rng, sample("float32", support.broadcastable(rng, shape)), negative=False
        )
        for call in (
            lambda lib, a, b: b * a,
            lambda lib, a, b: a.isnan(),
            lambda lib, a, b: a.clone(),
            lambda lib, a, b: a.double(),
            lambda lib, a, b: lib.zeros_like(a),
            lambda lib, a, b: a.masked_fill(b > 0, 1),
            lambda lib, a, b: a.sum(0),
            lambda lib, a, b: a.softmax(-1),
        ):
            ours, theirs = (
                call(lib, lib.from_numpy(x), lib.from_numpy(y)) for lib in (flow, torch)
            )
            assert ours.stride() == theirs.stride()


@given(generators)
def test_view_succeeds_exactly_when_pytorchs_does(rng):
    for _ in range(20):
        factors = rng.choice([1, 2, 2, 3], 5)
        old, new = (
            [
                int(np.prod(part))
                for part in np.split(rng.permutation(factors), np.sort(rng.integers(0, 6, 2)))
            ]
            for _ in "ab"
        )
        x = support.scattered(rng, sample("int32", old), negative=False)
        assert_agree(lambda lib, x=x, new=new: lib.from_numpy(x).view(new))
        assert_agree(lambda lib, x=x, new=new: lib.from_numpy(x).reshape(-1, *new[1:]))


@pytest.mark.parametrize(
    "source",
    """
    x.char().add(1, alpha=300) | x.byte() ** 256 | x.half().add(x.half(), alpha=1e5)
    lib.add(1, x[0, 1].char(), alpha=2) | lib.mean(x * 7000, dtype=lib.half) | x.cumsum(1)
    lib.tensor([x[0, :1], x[1, :1]]) | x.bool().cumsum(0) | x[0, 1].cumsum(0) | x.view(size=[12])
    x[0][torch.tensor([True])] | x[torch.tensor([1])] | x.softmax(axis=0).argmax()
    lib.tensor([1, 2.5]) | lib.tensor([True, 2]) | lib.tensor([]) | lib.tensor([[], []])
    lib.tensor(3) | lib.tensor([np.float64(1), 2.0]) | lib.tensor(np.float16(1))
    lib.tensor([x[0, 0], x[1, 1]]) | lib.tensor([[1], [2, 3]]) | lib.tensor([300], dtype=lib.uint8)
    lib.tensor([-1], dtype=lib.uint8) | lib.tensor([1.9], dtype=lib.int8) | lib.tensor([1e39])
    lib.tensor(range(3)) | lib.tensor("a") | lib.tensor([2**53 + 1])
    lib.as_tensor(np.arange(3), dtype=lib.half) | lib.Tensor([1, 2]) | lib.zeros(2, 0)
    lib.ones(()) | lib.ones(size=[2], dtype=int) | lib.zeros(-1) | lib.zeros(2.0) | lib.empty(2**40)
    lib.empty(2**40, 2**40) | lib.zeros() | lib.full((2,), True) | lib.full([2], 7)
    lib.full_like(x, 1e39) | lib.eye(2, 3) | lib.eye(-1) | lib.eye(0)
    lib.ones_like(x, dtype=lib.int8) | lib.arange(5) | lib.arange(1, 2, 0.25) | lib.arange(5, 0, -2)
    lib.arange(0) | lib.arange(3, 1) | lib.arange(0, 1, 0) | lib.arange(2**60, 2**60 + 3)
    lib.arange(4, dtype=lib.bfloat16) | lib.linspace(0, 1, 5) | lib.linspace(3, 9, 1)
    lib.linspace(0, 1, 0) | lib.linspace(0, 1, -1) | x.view(-1, 2) | x.view(5, -1) | x.view(-1, -1)
    x[:0].view(-1, 0) | x.T.view(-1) | x.view(lib.int16) | x.T.view(lib.int8) | x.view(lib.float64)
    x.flatten() | x[0, 0].flatten() | x[None].squeeze(0) | x.squeeze(1) | x.unsqueeze(-1)
    x.unsqueeze(3) | x.permute(1, 0) | x.permute(0, 0) | x.permute(0) | x.transpose(0, -1) | x.t()
    x[None].t() | x.mT | x[0].mT | x[:1].expand(2, 5, -1) | x.expand(4) | x.expand(-1, 3, 4)
    x.narrow(1, -3, 2) | x.narrow(1, 3, 2) | x.narrow(0, 4, 0) | x.select(1, -1) | x.select(1, 4)
    x.diagonal(1) | x.diagonal(-5) | x.diagonal(0, 1, 1) | x.as_strided((2, 2), (1, 3), 2)
    x.as_strided((13,), (1,)) | x[1].as_strided((2,), (4,)) | x.size(-1) | x.size(2)
    x[1:].storage_offset() | x.item() | bool(x) | int(x[1, 1]) | x.tolist() | 5 in x | x == None
    f"{x[1, 1]:.2f}" | x.T.is_contiguous() | x.add(x, alpha=2) | x.sub(3, alpha=0.5)
    x.long().add(1, alpha=0.5) | x.add_(x[0] * 2, alpha=-1) | lib.add(1, 2) | lib.sub(1, x)
    lib.eq(1, x) | lib.maximum(x, 1) | x.long() ** -1 | x.int().fmod(-5)
    x.div(-5, rounding_mode="trunc") | x.int().div(-5, rounding_mode="floor") | x.byte() // 256
    lib.where(x > 4, 1, 0.5) | lib.where(x > 4, x.byte(), 300) | x.where(x > 4, x.long())
    lib.where(x.long(), x, x) | x.sum(dtype=lib.int8) | x.int().mean(0, dtype=lib.float64)
    lib.sum(x, 0, out=lib.empty(4).double()) | x[0, 0].softmax(0) | x.long().softmax(0)
    x.bool() @ x.T.bool() | x.char() @ x.T.char() | x.copy_(x[0].long()) | x.copy_(x.T)
    x[0].expand(2, 4).fill_(1) | x.to("cpu", lib.int8) | x.to(x.long())
    x.view(1, 3, 2, 2).contiguous(memory_format=lib.channels_last).stride()
    """.strip()
    .replace("\n", " | ")
    .split(" | "),
    ids=str.strip,
)
def test_expression(source):
    x = np.arange(12, dtype=np.float32).reshape(3, 4)
    assert_agree(
        lambda lib, x: eval(source.strip(), {"lib": lib, "x": x, "np": np, "torch": torch}), x
    )


@pytest.mark.parametrize("dtype", ALL)
def test_printing(dtype):
    rng = np.random.default_rng(0)
    for shape in [
        (),
        (0,),
        (2, 0),
        (3,),
        (30,),
        (2, 3),
        (2, 2, 9),
        (2000,),
        (40, 40),
        (11, 11, 11),
    ]:
        for scale in (1, 1e-6, 1000) if dtype in FLOATS else (1,):
            x = support.values(rng, shape, dtype)
            x = np.asarray(x.astype(np.float64) * scale).astype(x.dtype) if dtype in FLOATS else x
            for array in (x, np.asarray(np.round(x)) if dtype in FLOATS else x):
                # The library's name is longer, so the dtype may go to a line of its own sooner.
                ours, theirs = (
                    re.sub(r",\s+dtype=\w+", ", dtype=", repr(convert(array)))
                    for convert in (flow.from_numpy, to_torch)
                )
                assert ours == theirs


@pytest.mark.parametrize("dtype", ALL)
def test_dlpack_shares_memory_both_ways(dtype):
    theirs = to_torch(sample(dtype, (4, 6)))[1:, ::2]
    ours = flow.from_dlpack(theirs)
    support.assert_same(ours, to_numpy(theirs))
    back = torch.from_dlpack(ours)
    assert (back.data_ptr(), back.stride(), back.dtype) == (
        theirs.data_ptr(),
        theirs.stride(),
        theirs.dtype,
    )
    assert torch.equal(torch.from_dlpack(ours[::-1]), theirs.flip(0))
    support.assert_same(flow.from_dlpack(torch.utils.dlpack.to_dlpack(theirs)), to_numpy(theirs))


@pytest.mark.parametrize("n", [2, 8, 30, 90])
def test_the_failing_pivot_is_pytorchs(n):
    a = sample("float64", (n, n, n))
    a[np.arange(1, n), :, np.arange(1, n)] = 0
    assert_agree(lambda lib, x: lib.linalg.inv_ex(x).info, a)
