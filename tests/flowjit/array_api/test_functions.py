"""The namespace's functions against array-api-strict."""

import warnings
from inspect import Parameter, isfunction, signature
from itertools import product
from operator import attrgetter

import array_api_strict as strict
import numpy as np
import pytest

import flowjit as flow
import flowjit.array_api as xp
from flowjit.core.modes import dispatch_mode
from tests.flowjit.array_api.arguments import ALL, FLOAT, REAL, SPECIAL, TABLE, Draw
from tests.interpreted import Interpreter
from tests.support import by_tier, seeded, some

CASES = [(name, dtypes, draw) for names, dtypes, draw in TABLE for name in names.split()]
NAMES = [
    *(
        x
        for x in strict.__all__
        if "strict" not in x.lower() and x not in ("Device", "__version__")
    ),
    *(f"fft.{x}" for x in strict.fft.__all__),
    *(f"linalg.{x}" for x in [*strict.linalg.__all__, "eig", "eigvals"]),
]
ELEMENTWISE = set(xp._elementwise.__all__)


@pytest.fixture
def interpreted():
    """Routines too, since the arrays are small. The ops have their own tests as machine code."""
    with dispatch_mode(Interpreter(takes_all=True)):
        yield


def convert(library, value):
    if isinstance(value, np.ndarray | np.generic):
        return library.asarray(np.asarray(value))
    if isinstance(value, list | tuple):
        return type(value)(convert(library, x) for x in value)
    return getattr(library, value.name) if isinstance(value, np.dtype) else value


def run(library, name, args, kwargs):
    options = {key: convert(library, x) for key, x in kwargs.items()}
    return attrgetter(name)(library)(*convert(library, args), **options)


def assert_agree(name, found, expected):
    if isinstance(expected, tuple):
        assert isinstance(found, tuple)
        for k, field in enumerate(getattr(expected, "_fields", ())):
            assert getattr(found, field) is found[k]
        for pair in zip(found, expected, strict=True):
            assert_agree(name, *pair)
        return
    if isinstance(expected, int):
        assert found == expected
        return
    found, expected = found.numpy(), np.from_dlpack(expected)
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    if name.startswith("empty"):
        return
    if expected.dtype.name not in FLOAT or name == "nextafter":
        np.testing.assert_array_equal(found, expected)
        return
    eps, finite = np.finfo(expected.dtype).eps, np.abs(expected[np.isfinite(expected)])
    # A sum may cancel, so its error is relative to its terms.
    scale = max(finite.max(initial=0), 8) if name not in ELEMENTWISE else name == "logaddexp"
    np.testing.assert_allclose(found, expected, 32 * eps, 32 * eps * scale)
    # The standard leaves open which zero the last four give.
    if name in ELEMENTWISE - {"maximum", "minimum", "sign", "clip"} and found.dtype.name in REAL:
        zeros = expected == 0
        np.testing.assert_array_equal(np.signbit(found[zeros]), np.signbit(expected[zeros]))


def check(name, args, kwargs):
    print(name, args, kwargs)
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # NumPy's, of NaNs.
        expected = run(strict, name, args, kwargs)
    assert_agree(name, run(xp, name, args, kwargs), expected)


@pytest.mark.parametrize(("name", "dtypes", "draw"), CASES, ids=[x[0] for x in CASES])
def test_a_function_agrees(name, dtypes, draw, interpreted):
    for k in range(by_tier(1, 3, 60)):
        check(name, *draw(Draw(seeded(k), dtypes)))


@pytest.mark.slow(period=16)
@pytest.mark.parametrize("first", range(8))
def test_functions_agree_as_machine_code(first):
    name, dtypes, draw = CASES[
        seeded().integers(first * len(CASES) // 8, (first + 1) * len(CASES) // 8)
    ]
    check(name, *draw(Draw(seeded(), dtypes)))


ON_REALS = sorted({x[0] for x in CASES if "float32" in x[1]} & ELEMENTWISE - {"clip", "where"})


@pytest.mark.parametrize(("name", "dtype"), some(product(ON_REALS, REAL), 50))
def test_every_pair_of_special_values(name, dtype, interpreted):
    values, count = np.array(SPECIAL, dtype), len(signature(getattr(xp, name)).parameters)
    check(name, (values, values[:, None])[:count], {})


def test_every_name_is_there_and_is_compared():
    functions = {x for x in NAMES if isfunction(attrgetter(x)(strict))}
    tested_below = {
        "can_cast",
        "finfo",
        "iinfo",
        "isdtype",
        "result_type",
        "__array_namespace_info__",
    }
    assert functions - {x[0] for x in CASES} == tested_below
    own = [*xp.__all__, *(f"{x}.{y}" for x in ("fft", "linalg") for y in getattr(xp, x).__all__)]
    assert {*own, "__array_api_version__"} == set(NAMES)
    assert xp.__array_api_version__ == strict.__array_api_version__
    assert (xp.e, xp.pi, xp.inf, xp.newaxis) == (np.e, np.pi, np.inf, None) and np.isnan(xp.nan)


def test_the_signatures_are_the_standards():
    def parameters(function):
        found = signature(function).parameters.values()
        return {x.name: (x.kind, None if "Undef" in repr(x.default) else x.default) for x in found}

    differing = {
        (name, key)
        for name in NAMES
        if isfunction(theirs := attrgetter(name)(strict))
        for key, _ in parameters(theirs).items() ^ parameters(attrgetter(name)(xp)).items()
    }
    # These take more: the default of earlier revisions, and the forms that scikit-learn calls.
    assert differing == {("expand_dims", "axis"), ("diff", "n"), ("where", "x1"), ("where", "x2")}
    assert signature(xp.diff).parameters["n"].kind is Parameter.POSITIONAL_OR_KEYWORD


def test_promotion_and_casting():
    for a, b in product(ALL, ALL):
        ours, theirs = ([getattr(x, a), getattr(x, b)] for x in (xp, strict))
        assert xp.can_cast(*ours) is strict.can_cast(*theirs)
        for k, other in enumerate([theirs[1], True, 1, 1.0, 1j]):
            try:
                expected = strict.result_type(theirs[0], other)
            except TypeError:
                continue  # The standard leaves it open.
            found = xp.result_type(xp.empty((), dtype=ours[0]), other if k else ours[1])
            assert getattr(strict, found.name) == expected


def test_limits_kinds_and_inspection():
    ours, theirs = xp.__array_namespace_info__(), strict.__array_namespace_info__()
    kinds = ["bool", "signed integer", "unsigned integer", "integral", "numeric"]
    for kind in [None, *kinds, "real floating", ("bool", "complex floating")]:
        assert ours.dtypes(kind=kind) == {x: getattr(xp, x) for x in theirs.dtypes(kind=kind)}
    assert ours.capabilities() == theirs.capabilities()
    assert {
        k: getattr(strict, x.name) for k, x in ours.default_dtypes().items()
    } == theirs.default_dtypes()
    assert ours.devices()[0] == ours.default_device() == xp.empty(1).device
    assert xp.isdtype(xp.int8, (xp.bool, xp.int8)) and not xp.isdtype(xp.int8, xp.int16)
    for name in ALL[1:]:
        info, more = ("finfo", ["eps", "smallest_normal"]) if name in FLOAT else ("iinfo", [])
        found, expected = (
            getattr(x, info)(x.empty(1, dtype=getattr(x, name))) for x in (xp, strict)
        )
        limits = attrgetter("bits", "min", "max", *more)
        assert limits(found) == limits(expected)
        assert getattr(strict, found.dtype.name) == expected.dtype


REFUSED = """
add(1, 2)
add(astype(i, uint8), -1)
add(astype(i, uint64), i)
add(x, x.mT)
arange(0, 3, 0)
argmax(x[:0, :])
asarray([1], copy=False)
asarray(x, dtype=int8, copy=False)
astype(x * 1j, float64)
broadcast_to(x, (-1, 3))
clip(i, 0.5)
concat([x, x[0, :0]])
cumulative_sum(x)
expand_dims(x, 3)
eye(-1)
finfo(int8)
isdtype(int8, "int")
linalg.cross(x, x[:, :1])
linalg.inv(x[:, :2] * 0)
linalg.qr(x, mode="thin")
linalg.vecdot(x, x[:, :1])
linspace(0, 1, -1, endpoint=False)
max(x[:0, :])
meshgrid(i, indexing="yx")
nonzero(i[0])
reshape(x.mT, (6,), copy=False)
result_type(1.0)
searchsorted(i, i, side="middle")
sort(i[0])
squeeze(x, 0)
roll(x, (1, 1, 1), axis=(0, 1))
stack([])
sum(i, axis=1)
sum(x, axis=(0, -2))
take(i, i + 1)
take(i, x[0, :])
take(x, i)
tensordot(x, x[:1, :])
zeros(2, dtype="float32")
fft.fft(x * 1j, norm="none")
""".strip().splitlines()


@pytest.mark.parametrize("line", REFUSED)
def test_what_array_api_strict_refuses_is_refused_by_name(line, interpreted):
    errors = ValueError, TypeError, IndexError, ArithmeticError
    name = line.partition("(")[0].rpartition(".")[2]
    # Before its own checks, array-api-strict may fail on a missing attribute.
    for library, kinds, text in (
        (strict, (*errors, AttributeError), None),
        (xp, errors, f"^{name}:"),
    ):
        scope = {x: getattr(library, x) for x in xp.__all__}
        scope |= {"x": library.ones((2, 3)), "i": library.arange(3)}
        with pytest.raises(kinds, match=text):
            eval(line, scope)


@pytest.mark.parametrize(
    "line",
    [
        "asarray(-1, dtype=uint8)",
        "asarray([[0], [-1]], dtype=uint64)",
        "asarray(range(-1, 1), dtype=uint16)",
        "asarray([128], dtype=int8)",
        "arange(-1, 2, dtype=uint8)",
        "full(2, -1, dtype=uint32)",
        "full_like(ones(2, dtype=uint8), -1)",
    ],
)
def test_an_int_that_does_not_fit_is_refused(line, interpreted):
    for library in (strict, xp):
        with pytest.raises(OverflowError, match="-1|128"):
            eval(line, {x: getattr(library, x) for x in xp.__all__})


def test_an_integer_linspace_rounds_down(interpreted):
    ends = [(-1, 1), (0.5, 9.5), (7, -2.5), (0, 30), (3, 3)]
    for (start, stop), num, endpoint in product(ends, (0, 1, 4, 23), (True, False)):
        check("linspace", (start, stop, num), {"dtype": np.dtype("int16"), "endpoint": endpoint})
    check("linspace", (0, 256, 4), {"dtype": np.dtype("uint8"), "endpoint": False})
    with pytest.raises(OverflowError, match="256 does not fit in uint8"):  # NumPy wraps it.
        xp.linspace(0, 256, 4, dtype=xp.uint8)


def test_copy_says_whether_memory_is_shared(interpreted):
    array = np.arange(6.0)
    x = xp.asarray(array)
    for copy in (None, False, True):
        results = [
            *(
                xp.asarray(y, copy=copy)
                for y in (x, array, memoryview(array), strict.asarray(array))
            ),
            *(xp.from_dlpack(y, copy=copy) for y in (x, array)),
            xp.reshape(x, (2, 3), copy=copy),
            xp.astype(x, xp.float64, copy=bool(copy)),
        ]
        for result in results:
            assert result.reshape(-1).tolist() == array.tolist()
            assert np.shares_memory(result.numpy(), array) is not bool(copy)
    assert xp.astype(x, xp.float64, copy=False) is x
    new = [xp.sum(x, axis=()), xp.max(x, axis=()), xp.take(x, xp.asarray(1)), *xp.meshgrid(x)]
    new += [f(x) for f in (xp.positive, xp.conj, xp.clip, xp.flip)] + [xp.tile(x, (1,))]
    assert not [y for y in new if np.shares_memory(y.numpy(), array)]


def test_where_array_api_strict_is_no_guide(interpreted):
    x, integers = xp.asarray([1.0, xp.nan, 3.0, xp.nan]), xp.arange(1, 4)
    # It ignores `invert`.
    assert xp.isin(x, 3.0, invert=True).tolist() == [True, True, False, True]
    assert xp.isnan(xp.var(x[::2], correction=2))  # NumPy gives inf.
    values, inverse = xp.unique_inverse(x)
    assert values.shape == (4,) and sorted(inverse.tolist()) == [0, 1, 2, 3]
    # Integers give NumPy's float64, and not PyTorch's float32.
    assert xp.divide(integers, 3).tolist() == [1 / 3, 2 / 3, 1]
    assert xp.mean(integers).dtype is xp.sqrt(integers).dtype is xp.float64
    assert xp.multiply(integers, 0.1).dtype is xp.float64
    assert xp.add(xp.ones((), dtype=xp.float32), 1e300) == xp.inf
    assert xp.clip(xp.astype(integers, xp.uint8), -1, 999).tolist() == [1, 2, 3]
    with pytest.raises(IndexError):
        xp.take(x, xp.asarray([2**64 - 1], dtype=xp.uint64))
    assert flow.get_default_dtype() is flow.tensor(0.5).dtype is flow.float32


@pytest.mark.parametrize("dtype", ["bool", "float32", "complex64"])
def test_isin_takes_more_than_integers(dtype, interpreted):
    draw = Draw(seeded(), [dtype])
    elements = draw.array((3, 4))
    table = np.append(elements[1], draw.array((2,)))
    found = xp.isin(xp.asarray(elements), xp.asarray(table))
    np.testing.assert_array_equal(found, (elements[..., None] == table).any(-1), strict=True)


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_finds_nan_where_sort_puts_it(side, interpreted):
    values = np.array([np.nan, 2.0, np.inf, -np.inf, np.nan, 2.0, np.nan])
    for table in (values, values[1:2], values[:1], values[:0]):
        order = np.argsort(table)
        check("searchsorted", (table[order], values), {"side": side})
        check("searchsorted", (table, values), {"side": side, "sorter": order})


def test_a_keyword_that_is_passed_by_position_is_named():
    with pytest.raises(TypeError, match="sum: takes 1 positional argument, not 2; .*: axis, dtype"):
        xp.sum(flow.empty(2), 0)


def test_solve_takes_a_matrix_that_could_be_a_batch_of_vectors(interpreted):
    rng = seeded()
    check("linalg.solve", (rng.random((3, 3, 3)) + 4 * np.eye(3), rng.random((3, 3))), {})
