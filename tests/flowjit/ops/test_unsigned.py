"""uint16, uint32 and uint64, against NumPy. Machine code has only the signed types."""

import io
import operator
import pickle

import numpy as np
import pytest

import flowjit as flow
from tests.support import assert_same, matrix

NAMES = ["uint16", "uint32", "uint64"]


def numbers(name, seed=0):
    """Of every magnitude, with those around the sign bit."""
    rng, top = np.random.default_rng(seed), int(np.iinfo(name).max)
    edges = np.array([1, 2, 3, top // 2, top // 2 + 1, top // 2 + 2, top - 1, top], name)
    spread = rng.integers(0, top, 59, name, endpoint=True)
    spread >>= rng.choice([0, 0, 1, 7, 13], 59).astype(name)
    return rng.permutation(np.concatenate([edges, np.maximum(spread, 1)]))


def arithmetic(lib, x, y):
    return [x + y, x - y, x * y, x // y, x % y, x >> (y & 15), x << (y & 15), ~x ^ y, x // 3]


def order(lib, x, y):
    return [x < y, x >= y, lib.minimum(x, y), lib.maximum(x, y), x.max(), x.argmin(), abs(x)]


def movement(lib, x, y):
    return [x[x > y], x[[5, 0, 5]], lib.where(x > y, x, y), lib.concatenate([x, y])]


def casts(lib, x, y):
    def to(z, name):
        return z.astype(name) if lib is np else z.to(getattr(flow, name))

    there = [to(x, name) for name in ("bool", "int8", "int64", "float32", "float64", *NAMES)]
    name = str(x.dtype).removeprefix("flowjit.")
    return [*there, to(to(x, "float64") * 0.75, name), to(to(x, "int16"), name)]


PROGRAMS = {x.__name__: x for x in (arithmetic, order, movement, casts)}


def check(program, name, device="cpu", wrap=lambda f: f):
    x, y = numbers(name), numbers(name, 1)
    found = wrap(PROGRAMS[program])(flow, *(flow.tensor(z, device=device) for z in (x, y)))
    for own, wanted in zip(found, PROGRAMS[program](np, x, y), strict=True):
        assert_same(own.cpu(), np.asarray(wanted))


@pytest.mark.mostly_interpreted
@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("program", PROGRAMS)
def test_ops(program, name):
    check(program, name)


@pytest.mark.parametrize(("program", "name"), matrix(PROGRAMS, NAMES, take=4))
def test_machine_code(program, name):
    check(program, name, wrap=flow.compile)


@pytest.mark.slow(period=4)
@pytest.mark.parametrize("name", NAMES)
def test_sorting(name):
    assert_same(flow.tensor(numbers(name)).sort().values, np.sort(numbers(name)))


@pytest.mark.mostly_interpreted
@pytest.mark.parametrize("name", NAMES)
def test_storage(name):
    dtype, top = getattr(flow, name), int(np.iinfo(name).max)
    x = flow.tensor([0, top], dtype=dtype)
    assert (x.tolist(), x[1].item(), flow.iinfo(dtype).max) == ([0, top], top, top)
    assert flow.full((1,), top, dtype=dtype).tolist() == [top]
    assert repr(x[1:]) == f"tensor([{top}], dtype=flowjit.{name})"
    flow.save(x, file := io.BytesIO())
    copies = flow.load(io.BytesIO(file.getvalue())), pickle.loads(pickle.dumps(x))
    for copy in (*copies, flow.from_dlpack(np.from_dlpack(x)), flow.from_numpy(x.numpy())):
        assert_same(copy, np.array([0, top], name))


@pytest.mark.mostly_interpreted
def test_what_has_no_dtype_raises():
    x = flow.ones(2, dtype=flow.uint32)
    assert ((x + 1).dtype, (x + flow.ones(2)).dtype) == (flow.uint32, flow.float32)
    for other in (flow.int64, flow.uint8, flow.uint64, flow.bool):
        with pytest.raises(RuntimeError, match="no common dtype"):
            operator.add(x, flow.ones(2, dtype=other))
    with pytest.raises(IndexError):
        flow.ones(2)[x]
    with pytest.raises(RuntimeError, match="overflow"):
        flow.tensor([2**32], dtype=flow.uint32)
