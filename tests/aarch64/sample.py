"""A sample of each schedule and of the native runtime against NumPy, for `make test-aarch64`.

It runs on the host first, so that `flowjit precompile` can build its kernels for AArch64. With
names as arguments, it runs only those checks.
"""

import multiprocessing
import os
import sys
import threading
import time

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import flowjit as flow
import flowjit.nn.functional as F
from tests import stress
from tests.support import assert_same, seeded, values

rng = seeded()
ours = flow.from_numpy
CHECKS = {}


def check(function):
    CHECKS[function.__name__] = function
    return function


def normal(*shape, dtype="float32"):
    return values(rng, shape, dtype, special=False)


def whole(*shape, dtype="float32"):
    """Small integers, whose sums are exact in any order."""
    return rng.integers(-3, 4, shape).astype(dtype)


@check
def pointwise():
    for n in [*range(1, 70), 100_003]:
        x, y = values(rng, n, "float32"), values(rng, n, "float32")
        assert_same(ours(x) + ours(y), x + y)
        assert_same(flow.maximum(ours(x), ours(y)), np.maximum(x, y))
        assert_same(ours(x).isnan(), np.isnan(x))
        room = np.zeros(n + 32, "float32")  # A tail must not write past its end.
        ours(room)[16:-16].masked_fill_(ours(x > 0), 2)
        assert np.array_equal(room, np.pad(2.0 * (x > 0), 16))


@check
def strides():
    x, y = normal(37, 131), normal(131, 37)
    assert_same(ours(x) + ours(y).T, x + y.T)
    assert_same(ours(x[::-1, ::2]) + ours(x[0, ::2]), x[::-1, ::2] + x[0, ::2])
    assert_same(ours(y).T.contiguous(), y.T)


@check
def functions():
    for dtype in ("float32", "float64"):
        x = values(rng, 1001, dtype)
        for name in ("exp", "log", "sin", "tanh"):
            expected = getattr(np, name)(x.astype(np.longdouble)).astype(dtype)
            assert_same(getattr(flow, name)(ours(x)), expected, ulps=4)


@check
def integers():
    """`char` is unsigned on AArch64, its division does not trap, and its float casts saturate."""
    x, y = values(rng, 203, "int8"), rng.choice([-128, -7, -1, 3, 127], 203).astype("int8")
    assert_same(ours(x) // ours(y), x // y)
    assert_same(ours(x) < ours(y), x < y)
    with pytest.raises((ZeroDivisionError, RuntimeError), match="(?i)zero"):
        ours(x) // ours(y * 0)
    floats = np.array([np.nan, np.inf, -np.inf, 3e9, -2.7, 2.7] * 5, "float32")
    assert ours(floats).int().tolist() == [*[-(2**31)] * 4, -2, 2] * 5


@check
def halves():
    for dtype in map(np.dtype, (np.float16, ml_dtypes.bfloat16)):
        every = np.arange(2**16).astype("uint16").view(dtype)
        assert_same(ours(every).float(), every.astype("float32"))
        wide = rng.integers(0, 2**32, 100_003, "uint32").view("float32")
        assert_same(ours(wide).to(ours(every).dtype), wide.astype(dtype))
        other = rng.permutation(every)
        product = (every.astype("float32") * other.astype("float32")).astype(dtype)
        assert_same(ours(every[3:]) * ours(other[3:]), product[3:])


@check
def reductions():
    for shape in ((5, 3), (67, 131), (3, 70_001), (9001, 19)):
        x, special = whole(*shape), values(rng, shape, "float32")
        for dim in (0, 1, None):
            assert_same(ours(x).sum(dim), x.sum(dim))
            assert_same(ours(special).argmax(dim), special.argmax(dim))
        assert_same(ours(x).cumsum(1), x.cumsum(1))
        powers = np.exp(x.astype("float64"))
        shares = (powers / powers.sum(1)[:, None]).astype("float32")
        assert_same(ours(x).softmax(1), shares, ulps=128)  # A lane adds 256 terms in a row.


@check
def indexing():
    x, rows = normal(301, 67), rng.integers(-301, 301, 77)
    assert_same(ours(x)[ours(rows)], x[rows])
    assert_same(ours(x)[ours(x > 1)], x[x > 1])
    with pytest.raises(IndexError):
        ours(x)[ours(rows + 602)]


@check
def gemm():
    for m, k, n in ((1, 70, 33), (33, 70, 1), (7, 5, 3), (131, 517, 67)):
        a, b = whole(m, k), whole(k, n)
        expected = np.einsum("mk,kn", a, b)
        assert_same(ours(a) @ ours(b), expected)
        assert_same(ours(a.T.copy()).T @ ours(b.T.copy()).T, expected)


@check
def convolution():
    for channels, size, stride in ((3, 5, 2), (32, 3, 1)):
        x, weight = whole(2, channels, 19, 23), whole(32, channels, size, size)
        padded = np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)])
        windows = sliding_window_view(padded, (size, size), (2, 3))[:, :, ::stride, ::stride]
        expected = np.einsum("ncyxij,ocij->noyx", windows, weight)
        for form in (flow.contiguous_format, flow.channels_last):
            found = F.conv2d(ours(x).contiguous(memory_format=form), ours(weight), None, stride, 1)
            assert_same(found, expected, ulps=16, scale=abs(expected).max())


@check
def attention():
    q, k, v = (normal(2, 3, 37, 16) / 3 for _ in range(3))
    powers = np.exp(np.einsum("bhid,bhjd->bhij", q, k, dtype="float64") / 4)
    expected = np.einsum("bhij,bhjd->bhid", powers / powers.sum(-1, keepdims=True), v)
    found = F.scaled_dot_product_attention(ours(q), ours(k), ours(v))
    assert_same(found, expected.astype("float32"), ulps=16, scale=1)


@check
def sort():
    for shape in ((50, 7), (3, 1001), (70_001,)):
        x = values(rng, shape, "float32")
        found, positions = ours(x).sort(stable=True)
        assert_same(found, np.sort(x))
        assert_same(positions, np.argsort(x, kind="stable"))


@check
def fft():
    for n in (64, 60, 37):
        x = normal(5, n)
        expected = np.fft.rfft(x.astype("float64"))
        assert abs(flow.fft.rfft(ours(x)).numpy() - expected).max() < 1e-6 * abs(expected).max()


@check
def inverse():
    for shape in ((33, 3, 3), (40, 40)):
        x = normal(*shape, dtype="float64") + 40 * np.eye(shape[-1])
        assert_same(flow.linalg.inv(ours(x)), np.linalg.inv(x), ulps=64, scale=1 / 40)


@check
def compiled():
    step = flow.compile(lambda x, y: (x * y + 1).relu().sum(1))
    for rows in (3, 50, 51, 52, 53, 9001):  # The later ones come from a template.
        x, y = whole(rows, 37), whole(37)
        assert_same(step(ours(x), ours(y)), np.maximum(x * y + 1, 0).sum(1))


@check
def pool():
    """Workers join and leave thousands of jobs, and now and then fall asleep between two."""
    x = flow.zeros(1 << 17)
    for k in range(2000):
        x.add_(1)
        time.sleep(0.02 * (k % 100 == 0))
    assert_same(x, np.full(1 << 17, 2000, "float32"))
    threads = flow.get_num_threads()
    stress.idle_pool()
    flow.set_num_threads(threads)


@check
def threads():
    stress.threads()


@check
def fork():
    """The child starts a pool of its own."""
    assert flow.ones(1 << 22).sum() == 1 << 22
    child = multiprocessing.get_context("fork").Process(target=pool)
    # qemu 7.2 aborts when a child starts a thread, unless the parent's latest thread forked it.
    (latest := threading.Thread(target=child.start)).start()
    latest.join(), child.join(300)
    assert child.exitcode == 0


if __name__ == "__main__":
    flow.set_num_threads(3)
    np.seterr(all="ignore")
    for name in sys.argv[1:] or CHECKS:
        CHECKS[name]()
        print(f"{name} passed on {os.uname().machine}", flush=True)
    print(flow.cache.stats())
