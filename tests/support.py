"""Test data, sampling, and ways to run flowjit on other machines and in other processes."""

import os
import random
import subprocess
import sys
from itertools import combinations, product
from pathlib import Path
from zlib import crc32

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st

import flowjit as flow
import flowjit.nn.functional  # Its ops are listed once it is imported.
from flowjit.core.registry import OPS
from flowjit.ir import dtypes
from flowjit.lowering.target import Target, find_target

ROOT = Path(__file__).parent.parent
TIERS = "quick", "standard", "full"
TIER = os.environ.get("FLOWJIT_TEST_TIER", "standard")
assert TIER in TIERS, f"FLOWJIT_TEST_TIER must be one of {TIERS}, not {TIER!r}"
FULL = TIER == "full"
ON_GPU = os.environ.get("FLOWJIT_TEST_GPU") == "1"
SOAK = os.environ.get("FLOWJIT_TEST_SOAK") == "1"
SEED = int(os.environ.get("FLOWJIT_TEST_SEED", "0"))

ALL, FLOATS, INTEGERS, NUMBERS = (
    [dtype.name for dtype in group]
    for group in (dtypes.ALL, dtypes.FLOATS, dtypes.INTEGERS, dtypes.NUMBERS)
)


class _Wide(Target):
    """AVX-512's schedules, which LLVM builds from whatever this processor has."""

    vector_bytes = 64


def _machines():
    host = find_target("cpu")
    found = {"threaded": (host, 3), "serial": (host, 1)}
    for name, level in (("avx2", "cpu:x86-64-v3"), ("sse", "cpu:x86-64-v2")):
        if find_target(level).enabled <= host.enabled:
            found[name] = (find_target(level), 2)
    if host.vector_bytes < 64:
        # The extra feature changes nothing but the key in the cache.
        found["wide"] = (_Wide("cpu", host.triple, host.processor, host.features + ",+64bit"), 2)
    return found


MACHINES = _machines()
# `on_machine` takes this name too.
INTERPRETER = "interpreter"


def by_tier(quick, standard, full):
    return (quick, standard, full)[TIERS.index(TIER)]


def _sample_size(take):
    return max(take // 8, 1) if TIER == "quick" else take


def _covering(cases, size):
    """A covering array: few cases that include every combination of `size` values in `cases`."""
    chosen, covered = [], set()
    parts = [{*combinations(enumerate(case), size)} for case in cases]
    for least_new in range(len(parts[0]), 0, -1):
        for case, own in zip(cases, parts, strict=True):
            if len(own - covered) >= least_new:
                chosen.append(case)
                covered |= own
    return chosen


def matrix(*axes, take, valid=lambda *case: True):
    """A seeded sample of `take` `valid` combinations of the axes' values, as varied as possible.

    The quick tier has an eighth as many. The full tier has four times as many, or enough to cover
    every value of every axis if that is more. A `take` of 0 asks for just that cover in any tier.
    """
    everything = [case for case in product(*axes) if valid(*case)]
    shuffled = random.Random(SEED).sample(everything, len(everything))
    each_value = _covering(shuffled, 1)
    count = max(4 * take, len(each_value)) if FULL or not take else _sample_size(take)
    best_first = map(
        everything.index, [*each_value, *_covering(shuffled, 2)[:count], *shuffled[:count]]
    )
    return [everything[k] for k in sorted(list(dict.fromkeys(best_first))[:count])]


def interpreted_and_sampled(*axes, take, valid=lambda *case: True):
    """Cases with a machine last: all of them on the interpreter, and a `matrix` on `MACHINES`."""
    everything = [(*case, INTERPRETER) for case in product(*axes) if valid(*case)]
    return some(everything, len(everything)) + matrix(*axes, MACHINES, take=take, valid=valid)


def examples_on(machine):
    """Fewer examples for the interpreter, since many shapes are only needed to test schedules."""
    return settings(max_examples=4 if machine == INTERPRETER else settings.default.max_examples)


def some(cases, take):
    """A seeded sample of `take` cases: an eighth of that if quick, all if full or on a GPU."""
    cases = list(cases)
    count = len(cases) if FULL or ON_GPU else min(_sample_size(take), len(cases))
    return [cases[k] for k in sorted(random.Random(SEED).sample(range(len(cases)), count))]


def registered(take):
    """Names of ops, each with a dtype that it takes. The full tier has every op."""
    return matrix(OPS, ALL, take=take, valid=lambda name, x: dtypes.by_name(x) in OPS[name].dtypes)


def numpy_dtype(name):
    return dtypes.to_numpy(dtypes.by_name(name))


def values(rng, shape, dtype, special=True):
    """Mostly ordinary numbers, with ties; and with `special`, NaN, infinities, zeros and limits."""
    kind = numpy_dtype(dtype)
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if dtype in INTEGERS:
        limits = np.iinfo(kind)
        array, rare = rng.integers(max(limits.min, -20), 20, shape), [limits.min, limits.max, 0, 1]
    else:
        array, rare = rng.standard_normal(shape) * 3, [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, 2.0]
    array = np.asarray(array)
    if special:
        share = rng.choice([0, 0.2, 2 / max(array.size, 2)])
        array = np.where(rng.random(shape) < share, rng.choice(rare, shape), array)
    return array.astype(kind)


def scattered(rng, array, negative=True):
    """The same values in a view with shuffled, stepped and reversed dimensions."""
    if rng.random() < 0.4:
        return array.copy()
    order = rng.permutation(array.ndim)
    steps = rng.choice([1, 1, 1, 2, 3, -1, -2] if negative else [1, 1, 2, 3], array.ndim)
    margins = rng.integers(0, 2, array.ndim)
    extents = [array.shape[d] for d in order]
    base = np.ones(
        [n * abs(s) + m for n, s, m in zip(extents, steps, margins, strict=True)], array.dtype
    )
    view = base[(*(slice(m, None) for m in margins), ...)][
        (*(slice(None, None, s) for s in steps), ...)
    ]
    view = view.transpose(np.argsort(order))
    view[...] = array
    return view


def array(rng, shape, dtype, special=True):
    return scattered(rng, values(rng, shape, dtype, special))


def shape(rng, least_rank=0, empty=True):
    """Small, or across the edges of vectors, or large enough for threads."""
    rank = rng.integers(least_rank, 5)
    sizes = list(rng.choice([0, *[1, 2, 3, 4, 5] * 4] if empty else [1, 2, 3, 4, 5], rank))
    for long in rng.permutation([[7, 8, 9, 16, 17], [31, 33, 64, 65, 130]])[: rng.integers(3)]:
        if rank:
            sizes[rng.integers(rank)] = rng.choice(long)
    if rank and rng.random() < 0.15:
        dim = rng.integers(rank)
        sizes[dim] = 1
        sizes[dim] = int(rng.integers(60_000, 140_000)) // max(np.prod(sizes), 1) + 1
    return tuple(map(int, sizes))


def broadcastable(rng, full):
    """A shape that broadcasts to `full`."""
    if rng.random() < 0.5:
        return full
    return tuple(n if rng.random() < 0.6 else 1 for n in full[rng.integers(len(full) + 1) :])


def seeded(*numbers):
    """A generator that depends on the seed and on the running test, so tests differ in data."""
    test = os.environ.get("PYTEST_CURRENT_TEST", "")
    return np.random.default_rng([SEED, crc32(test.encode()), *numbers])


# Properties draw all their data from one of these, which keeps large arrays cheap.
generators = st.integers(0, 2**32).map(seeded)

# In units of the result's precision.
EPSILON = {"float16": 2.0**-10, "bfloat16": 2.0**-7, "float32": 2.0**-23, "float64": 2.0**-52}
_SMALLEST = {"float16": 2.0**-24, "bfloat16": 2.0**-133, "float32": 2.0**-149, "float64": 5e-324}


def assert_same(actual, expected, ulps=0, scale=None):
    """The same shape, dtype and values, to `ulps` roundings of each value or else of `scale`."""
    actual, expected = actual.numpy(), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    name = actual.dtype.name
    if name not in FLOATS:
        np.testing.assert_array_equal(actual, expected)
        return
    with np.errstate(all="ignore"):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        allowed = ulps * (
            EPSILON[name] * np.abs(expected if scale is None else scale) + _SMALLEST[name]
        )
        close = np.isfinite(expected) & (np.abs(actual - expected) <= allowed)
    right = close | (actual == expected) | (np.isnan(actual) & np.isnan(expected))
    assert right.all(), (
        f"{actual[~right][:5]} should be {expected[~right][:5]} at {np.argwhere(~right)[:5]}"
    )


def launches():
    stats = flow.cache.stats()
    return stats.compiled + stats.loaded + stats.reused


def ranks(count, *arguments, **options):
    """`python` under mpiexec. The ranks talk through shared memory."""
    mpiexec = [Path(sys.executable).with_name("mpiexec"), "-iface", "lo", "-n", count]
    return python(*arguments, launcher=mpiexec, UCX_TLS="self,sm", FI_PROVIDER="shm", **options)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except (FileNotFoundError, ProcessLookupError):
        return False


def python(*arguments, cache=None, check=True, launcher=(), timeout=600, **variables):
    """Runs Python in a new process that imports this checkout. A variable of None is unset."""
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | variables
    environment = {name: value for name, value in environment.items() if value is not None}
    if cache is not None:
        environment["FLOWJIT_CACHE_DIR"] = str(cache)
    command = list(map(str, [*launcher, sys.executable, *arguments]))
    # The time limit only ends a hang.
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=timeout)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def exact(x):
    """A float array in a wider type, in which to compute the expected values."""
    return (
        x.astype(np.longdouble if x.dtype == np.float64 else np.float64)
        if x.dtype.name in FLOATS
        else x
    )
