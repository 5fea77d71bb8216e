"""Pointwise ops against NumPy, over shapes, strides, dtypes and aliasing."""

import numpy as np
import pytest
from hypothesis import given

import flowjit as flow
from tests import support
from tests.support import (
    ALL,
    FLOATS,
    INTEGERS,
    MACHINES,
    NUMBERS,
    assert_same,
    examples_on,
    generators,
    interpreted_and_sampled,
    matrix,
)

BITS = ["bool", *INTEGERS]

# The oracle, the dtypes, and the roundings by which a result may differ from the exact one.
UNARY = {
    "neg": (np.negative, NUMBERS, 0),
    "abs": (np.abs, NUMBERS, 0),
    "square": (np.square, NUMBERS, 0),
    "reciprocal": (np.reciprocal, FLOATS, 0),
    "sqrt": (np.sqrt, FLOATS, 0),
    "rsqrt": (lambda x: 1 / np.sqrt(x), FLOATS, 2),
    "exp": (np.exp, FLOATS, 2),
    "log": (np.log, FLOATS, 2),
    "tanh": (np.tanh, FLOATS, 2),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), FLOATS, 3),
    "isnan": (np.isnan, ALL, 0),
    "isinf": (np.isinf, ALL, 0),
    "isfinite": (np.isfinite, ALL, 0),
    "isposinf": (lambda x: x == np.inf, ALL, 0),
    "isneginf": (lambda x: x == -np.inf, ALL, 0),
    "logical_not": (np.logical_not, ALL, 0),
    "bitwise_not": (np.invert, BITS, 0),
}
BINARY = {
    "add": (np.add, ALL, 0),
    "sub": (np.subtract, NUMBERS, 0),
    "mul": (np.multiply, ALL, 0),
    "div": (np.divide, FLOATS, 0),
    "floor_divide": (np.floor_divide, NUMBERS, 0),
    "remainder": (np.remainder, NUMBERS, 0),
    "fmod": (np.fmod, NUMBERS, 0),
    "pow": (np.power, FLOATS, 1),
    "minimum": (np.minimum, ALL, 0),
    "maximum": (np.maximum, ALL, 0),
    "eq": (np.equal, ALL, 0),
    "ne": (np.not_equal, ALL, 0),
    "lt": (np.less, ALL, 0),
    "le": (np.less_equal, ALL, 0),
    "gt": (np.greater, ALL, 0),
    "ge": (np.greater_equal, ALL, 0),
    "logical_and": (np.logical_and, ALL, 0),
    "logical_or": (np.logical_or, ALL, 0),
    "logical_xor": (np.logical_xor, ALL, 0),
    "bitwise_and": (np.bitwise_and, BITS, 0),
    "bitwise_or": (np.bitwise_or, BITS, 0),
    "bitwise_xor": (np.bitwise_xor, BITS, 0),
    "bitwise_left_shift": (np.left_shift, INTEGERS, 0),
    "bitwise_right_shift": (np.right_shift, INTEGERS, 0),
}


def cases(table, take):
    def valid(name, dtype, machine=None):
        return dtype in table[name][1]

    return interpreted_and_sampled(table, ALL, take=take, valid=valid)


def oracle(function, ulps, *arrays):
    dtype = arrays[0].dtype
    if dtype.name in FLOATS:
        working = np.float64 if ulps or dtype == np.float64 else np.float32
        arrays = [x.astype(working) for x in arrays]
    with np.errstate(all="ignore"):
        result = np.asarray(function(*arrays))
        return result.astype(dtype) if result.dtype.kind == "f" else result


@pytest.mark.parametrize(("name", "dtype", "machine"), cases(UNARY, take=14))
def test_unary(name, dtype, machine, on_machine):
    on_machine(machine)
    function, _, ulps = UNARY[name]

    @examples_on(machine)
    @given(generators)
    def check(rng):
        x = support.array(rng, support.shape(rng), dtype)
        assert_same(getattr(flow, name)(flow.from_numpy(x)), oracle(function, ulps, x), ulps)

    check()


@pytest.mark.parametrize(("name", "dtype", "machine"), cases(BINARY, take=18))
def test_binary_in_every_form(name, dtype, machine, on_machine):
    on_machine(machine)
    function, _, ulps = BINARY[name]

    @examples_on(machine)
    @given(generators)
    def check(rng):
        shape = support.shape(rng)
        x, y = (support.array(rng, s, dtype) for s in (shape, support.broadcastable(rng, shape)))
        if dtype in INTEGERS and name in ("floor_divide", "remainder", "fmod"):
            y[y == 0] = 7 if dtype == "uint8" else -1
        expected, tensors = oracle(function, ulps, x, y), (flow.from_numpy(x), flow.from_numpy(y))
        assert_same(getattr(flow, name)(*tensors), expected, ulps)
        out = flow.from_numpy(support.array(rng, shape, expected.dtype.name))
        assert getattr(flow, name)(*tensors, out=out) is out
        assert_same(out, expected, ulps)
        if hasattr(flow.Tensor, f"{name}_"):
            assert getattr(tensors[0], f"{name}_")(tensors[1]) is tensors[0]
            assert_same(tensors[0], expected.astype(x.dtype), ulps)

    check()


def _edges(dtype):
    if dtype in FLOATS:
        sizes = [0.0, 0.5, 1, 2, 7, np.inf]
        return np.array([*sizes, *np.negative(sizes), np.nan], support.numpy_dtype(dtype))
    if dtype == "bool":
        return np.array([False, True])
    limits = np.iinfo(dtype)
    return np.array([limits.min, limits.min + 1, -7, -1, 0, 1, 2, 7, limits.max]).astype(dtype)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ALL)
def test_every_op_as_machine_code_at_the_edges(dtype):
    """Fused, they take so few kernels that no op or dtype need be left to a sample."""
    x, y = (grid.ravel() for grid in np.meshgrid(_edges(dtype), _edges(dtype)))
    divisor = y if dtype in FLOATS else np.where(y == 0, np.ones_like(y), y)
    operands = {name: [x] for name in UNARY} | {name: [x, y] for name in BINARY}
    operands |= {name: [x, divisor] for name in ("floor_divide", "remainder", "fmod")}
    table = {name: entry for name, entry in (UNARY | BINARY).items() if dtype in entry[1]}
    tensors = {id(array): flow.tensor(array) for array in (x, y, divisor)}

    @flow.compile
    def all_of_them():
        return [getattr(flow, name)(*(tensors[id(a)] for a in operands[name])) for name in table]

    for found, (name, (function, _, ulps)) in zip(all_of_them(), table.items(), strict=True):
        print(name)  # pytest shows the last of these with a failure.
        assert_same(found, oracle(function, ulps, *operands[name]), ulps)


@pytest.mark.parametrize(
    ("source", "target", "machine"), interpreted_and_sampled(ALL, ALL, take=14)
)
def test_cast(source, target, machine, on_machine):
    on_machine(machine)

    @examples_on(machine)
    @given(generators)
    def check(rng):
        undefined = source in FLOATS and target in INTEGERS
        x = support.array(rng, support.shape(rng), source, special=not undefined)
        x = np.asarray(np.abs(x)) if undefined and target == "uint8" else x
        # PyTorch reaches the halves by way of float32.
        route = np.float32 if {source, target} & {"float16", "bfloat16"} else x.dtype
        with np.errstate(all="ignore"):
            expected = x.astype(route).astype(support.numpy_dtype(target))
        assert_same(flow.from_numpy(x).to(getattr(flow, target)), expected)

    check()


@pytest.mark.parametrize(("dtype", "machine"), matrix(["float16", "bfloat16"], MACHINES, take=10))
def test_every_half_survives_float32_and_ties_round_to_even(dtype, machine, on_machine):
    on_machine(machine)
    halves = np.arange(2**16, dtype=np.uint16).view(support.numpy_dtype(dtype))
    with np.errstate(all="ignore"):
        wide = halves.astype(np.float32)
        between = wide[:-1] / 2 + wide[1:] / 2
        probes = np.concatenate(
            [between, *(np.nextafter(between, end) for end in np.float32([0, np.inf]))]
        )
        expected = probes.astype(halves.dtype)
    assert_same(flow.from_numpy(halves).float(), wide)
    assert_same(flow.from_numpy(probes).to(getattr(flow, dtype)), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["exp", "log", "tanh", "sigmoid"])
def test_accuracy_over_the_whole_range(name, dtype):
    rng = np.random.default_rng(1)
    any_bits = rng.integers(0, 256, 800_000, np.uint8).view(dtype)
    x = np.concatenate(
        [any_bits, *(rng.uniform(-r, r, 100_000) for r in (2, 110, 750))], dtype=dtype
    )
    function, _, ulps = UNARY[name]
    with np.errstate(all="ignore"):
        expected = function(x.astype(np.longdouble)).astype(dtype)
    assert_same(getattr(flow, name)(flow.from_numpy(x)), expected, ulps)


@given(generators)
def test_a_write_acts_as_if_its_inputs_were_copied_first(rng):
    n = int(rng.choice([3, 40, 300]))
    base = support.values(rng, (n + 2, n + 2), "int32")
    ours = flow.tensor(base)

    def window():
        rows, columns = (slice(k, k + n) for k in rng.integers(0, 3, 2))
        flips, turn, one_row = rng.choice([1, 1, -1], 2), rng.random() < 0.3, rng.random() < 0.2

        def pick(x, is_target=False):
            x = x[rows, columns][:: int(flips[0]), :: int(flips[1])]
            x = x.T if turn else x
            return x[:1] if one_row and not is_target else x

        return pick

    out, left, right = window(), window(), window()
    out(base, True)[...] = np.broadcast_to(left(base, True) - right(base), (n, n)).copy()
    flow.sub(left(ours, True), right(ours), out=out(ours, True))
    assert_same(ours, base)


@pytest.mark.parametrize(
    ("dtype", "machine"), matrix(["float32", "int64", "int16"], MACHINES, take=2)
)
def test_transposed_operands(dtype, machine, on_machine):
    on_machine(machine)
    rng = np.random.default_rng(support.SEED)
    fused = flow.compile(lambda x, y: (x + y).mul_(y))
    for shape in [(8, 33), (67, 300), (3, 17, 40), (40, 2, 9, 21)]:
        x, y = (rng.integers(-9, 9, s).astype(dtype) for s in (shape, shape[::-1]))
        across = flow.from_numpy(y).permute(*reversed(range(y.ndim)))
        for part in [(), (..., slice(1)), (..., slice(1), slice(None))]:
            a, b, other = flow.tensor(x), across[part], y.T[part]
            assert_same(a - b, x - other)
            assert_same(fused(a, b), (x + other) * other)
            assert_same(flow.stack([b, b], -1), np.stack([other, other], -1))
            assert_same(flow.sub(b, across, out=a), other - y.T)
            assert_same(a.add_(b), 2 * other - y.T)


@given(generators)
def test_where(rng):
    shape = support.shape(rng)
    condition = support.array(rng, shape, "bool")
    x, y = (support.array(rng, support.broadcastable(rng, shape), "float32") for _ in "xy")
    tensors = [flow.from_numpy(a) for a in (condition, x, y)]
    assert_same(flow.where(*tensors), np.where(condition, x, y))
    assert_same(flow.where(*tensors[:2], 0.5), np.where(condition, x, np.float32(0.5)))


def test_overlap_is_found_between_separate_imports_of_one_array():
    memory = np.arange(100, dtype=np.int64)
    flow.from_numpy(memory[1:]).add_(flow.from_numpy(memory[:-1]))
    assert memory.tolist() == [0, *range(1, 199, 2)]


def test_numpy_operands_work_on_either_side():
    x = flow.tensor([1.0, 2.0])
    assert_same(np.float32([1, 1]) - x, np.float32([0, -1]))
    assert_same(np.float64(3) * x, np.float32([3, 6]))
    assert_same(x > np.int8(1), [False, True])


@pytest.mark.parametrize("name", ["floor_divide_", "remainder_", "fmod_"])
def test_division_by_an_integer_zero_writes_nothing(name):
    x, divisor = flow.arange(100_000), flow.full((100_000,), 2)
    divisor[-1] = 0
    with pytest.raises(RuntimeError, match="ZeroDivisionError"):
        getattr(x, name)(divisor)
    assert_same(x, np.arange(100_000))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: x + flow.ones(4), RuntimeError, r"add: shapes \[2, 3\] and \[4\]"),
        (lambda x: x[0].add_(x), RuntimeError, r"add: a result of shape \[2, 3\]"),
        (lambda x: x.long().mul_(0.5), RuntimeError, "mul: a float32 result .* int64"),
        (lambda x: x[:1].expand(2, 3).add_(1), RuntimeError, "one memory location"),
        (lambda x: x + "a", TypeError, "unsupported operand"),
        (lambda x: flow.mul(x, "1"), TypeError, "mul: other must be .* '1'"),
        (lambda x: x.long() + 2**64, OverflowError, "add: 18446744073709551616"),
        (lambda x: x & x, NotImplementedError, "bitwise_and: not defined for float32"),
        (lambda x: flow.isnan(1.0), TypeError, "isnan: input must be a Tensor"),
        (lambda x: flow.isinf(x.numpy()), TypeError, "isinf: input must be a Tensor"),
        (lambda x: flow.isnan(x, out=x), TypeError, "out"),
        (lambda x: flow.exp(x, out=[]), TypeError, "exp: out must be a Tensor"),
        (lambda x: flow.div(x, x, rounding_mode="up"), RuntimeError, "rounding_mode .* 'up'"),
    ],
)
def test_bad_input(call, error, message):
    x = flow.ones(2, 3)
    with pytest.raises(error, match=message):
        call(x)
    assert x.tolist() == [[1, 1, 1]] * 2


def test_an_out_of_another_shape_is_resized():
    out = flow.empty(0, dtype=flow.float64)
    assert_same(flow.add(flow.ones(2), 1, out=out), np.float64([2, 2]))
    with pytest.warns(UserWarning, match="resized"):
        flow.add(flow.ones(3), 2, out=out)
    assert_same(out, np.float64([3, 3, 3]))


def test_a_resized_out_keeps_its_memory_if_there_is_enough():
    base = flow.zeros(7)
    flow.add(flow.ones(2, 3), 1, out=base[1:1])
    assert base.tolist() == [0, 2, 2, 2, 2, 2, 2]


@pytest.mark.mostly_interpreted
def test_integers_without_a_tolerance_are_compared_exactly():
    left, right = flow.tensor([2**24, 5]), flow.tensor([2**24 + 1, 5])
    assert flow.isclose(left, right, rtol=0, atol=0).tolist() == [False, True]
