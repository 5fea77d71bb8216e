"""No kernel goes out of bounds, whatever memory and values it is given."""

import ctypes
import gc
import re
import signal

import numpy as np
import pytest

import flowjit as flow
from flowjit.core.registry import OPS
from flowjit.ir import dtypes
from tests.samples import Samples
from tests.support import FULL, INTEGERS, ROOT, python, registered, some

_OP_TESTS = """
    pointwise/test_where.py pointwise/test_accuracy.py pointwise/test_pointwise.py
    index/test_getitem.py linalg/test_inverse.py linalg/test_matmul.py linalg/test_solvers.py
    reduce/test_reductions.py test_random.py test_sort.py index/test_scatter.py
    linalg/test_einsum.py reduce/test_norm.py
""".split()


@pytest.mark.parametrize("file", _OP_TESTS if FULL else _OP_TESTS[:1])
def test_the_op_tests_between_guard_pages(file):
    """These run at the standard tier, even in a full run."""
    done = python(
        "-m", "pytest", "-q", "-p", "no:cacheprovider", ROOT / "tests/flowjit/ops" / file,
        FLOWJIT_TEST_GUARDS="1", FLOWJIT_TEST_TIER="standard",
    )  # fmt: skip
    assert " passed" in done.stdout


_EXAMPLES = """
import sys, flowjit as flow
from tests import guards, samples, support
guard = guards.install(shortfall=int(sys.argv[1]))
for name, dtype in support.registered(take=12):
    before = guard.launches
    entry = support.OPS[name]
    print(name, dtype, flush=True)
    entry.examples(entry.function, samples.Samples(getattr(flow, dtype)))
    assert guard.launches > before
print(True)
"""


def test_each_ops_examples_between_guard_pages():
    assert python("-c", _EXAMPLES, 0).stdout.endswith("True\n")
    assert python("-c", _EXAMPLES, 1, check=False).returncode == -signal.SIGSEGV


_SEARCH = """
import numpy as np, flowjit as flow
from tests import guards
guards.install()
for dtype in ("bool", "uint8", "int8"):
    table, values = np.sort(np.arange(37).astype(dtype)), np.arange(45).astype(dtype)
    found = flow.searchsorted(flow.tensor(table), flow.tensor(values))
    print(found.tolist() == np.searchsorted(table, values).tolist())
"""


def test_a_tail_of_bytes_in_a_kernel_that_spills_its_masks():
    assert python("-c", _SEARCH).stdout.split() == ["True"] * 3


@pytest.mark.parametrize("narrow", [flow.bool, flow.int8, flow.int16])
def test_llvm_is_left_no_masked_access_to_widen(narrow):
    """It would lose the mask's upper bits only in some kernels, and only with AVX-512."""
    x, y = flow.zeros(45, dtype=flow.float64), flow.zeros(45, dtype=narrow)
    text = flow.dump(lambda x, y: (x * y).to(narrow), x, y, stage="llvm", target="cpu:x86-64-v4")
    accesses = re.findall(r"llvm\.masked\.(load|store)\.v(\d+)[if](\d+)", text)
    assert {kind for kind, _, _ in accesses} == {"load", "store"}
    assert min(int(lanes) * int(bits) for _, lanes, bits in accesses) >= 128


class _Awkward(Samples):
    """The same values, at odd addresses, and with bools that are any byte but 0."""

    def _tensor(self, data):
        data = np.asarray(data)
        array = np.zeros(data.nbytes + 1, np.uint8)[1:].view(data.dtype).reshape(data.shape)
        array[...] = data
        if data.dtype == bool:
            array.reshape(-1).view(np.uint8)[...] *= np.resize(
                np.uint8([2, 255, 128, 1]), data.size
            )
        return flow.from_numpy(array)


def _plain(results):
    parts = [x for result in results for x in (result if isinstance(result, tuple) else [result])]
    return str([x.tolist() for x in parts])


_BOOL_OPS = [(name, "bool") for name, entry in OPS.items() if flow.bool in entry.dtypes]


@pytest.mark.parametrize(("name", "dtype"), sorted({*registered(take=12), *some(_BOOL_OPS, 10)}))
def test_unaligned_memory_and_odd_bools_change_no_result(name, dtype):
    entry, kind = OPS[name], dtypes.by_name(dtype)
    found = []
    for samples in (Samples(kind), _Awkward(kind)):
        flow.manual_seed(0)
        found.append(_plain(entry.examples(entry.function, samples)))
    assert found[0] == found[1]


@pytest.mark.parametrize("wrap", [lambda function: function, flow.compile])
@pytest.mark.parametrize("dtype", some([x for x in INTEGERS if x != "uint8"], 2))
def test_integer_division_never_traps(dtype, wrap):
    least = np.iinfo(dtype).min
    x = flow.full((37,), least, dtype=getattr(flow, dtype))
    forms = {
        flow.floor_divide: least, flow.remainder: 0, flow.fmod: 0,
        lambda x, y: flow.div(x, y, rounding_mode="trunc"): least,
    }  # fmt: skip
    for divide, expected in forms.items():
        for divisor in (-1, flow.full_like(x, -1)):
            assert wrap(divide)(x, divisor).tolist() == [expected] * 37
        for divisor in (0, (flow.arange(37) - 36).to(x.dtype)):
            with pytest.raises(ZeroDivisionError):
                wrap(divide)(x, divisor)


_X = flow.zeros(4)
_WIDE = _X[:1].expand(2**40)


@pytest.mark.parametrize(
    "call",
    [
        lambda: flow.empty(2**32, 2**32),
        lambda: flow.empty(2**62, 4, dtype=flow.bool),
        lambda: flow.empty(2**64),
        lambda: _X.view(2**62 + 1, 4),
        lambda: _X.expand(2**62, 4),
        lambda: _X.repeat(2**62),
        lambda: _X.repeat_interleave(2**62),
        lambda: _X.repeat_interleave(flow.full((4,), 2**62)),
        lambda: _X.repeat_interleave(flow.tensor([2**63 - 1, 2**63 - 1, 3, 0])),
        lambda: _WIDE[:, None] + _WIDE,
        lambda: flow.outer(_WIDE, _WIDE),
        lambda: flow.cat([_X[:1].expand(2**59)] * 32),
        lambda: flow.arange(0, 2**63 - 1),
        lambda: flow.eye(2**32),
        lambda: flow.bincount(flow.tensor([2**63 - 1])),
        lambda: flow.nn.functional.pad(_X, (2**63 - 2, 2**63 - 2)),
        lambda: flow.nn.functional.one_hot(flow.arange(4), 2**62),
        lambda: flow.nn.functional.conv1d(_X.view(1, 1, 4), _X.view(1, 1, 4), padding=2**62),
        lambda: _X.as_strided((2,), (4,)),
        lambda: _X.as_strided((2,), (-1,)),
        lambda: _X.as_strided((1,), (1,), 4),
        lambda: _X.as_strided((1,), (1,), -1),
        lambda: _X.as_strided((5,), (2**62,)),
        lambda: _X.as_strided((2, 2), (2**63 - 1, 2**63 - 1), 2),
        lambda: _X.unfold(0, 5, 1),
        lambda: _X[flow.tensor([-(2**63)])],
        lambda: _X.view(2, 2)[flow.tensor([2**63 - 1]), flow.tensor([1])],
        lambda: _X.view(2, 2)[flow.tensor([2**62]), flow.tensor([1])],
    ],
)
def test_sizes_and_places_that_overflow_are_refused(call):
    for wrapped in (call, flow.compile(call)):
        with pytest.raises((RuntimeError, IndexError, OverflowError), match=r"^[\w.]+: "):
            wrapped()


def test_a_traced_op_keeps_its_source_array_alive():
    @flow.compile
    def doubled():
        result = flow.from_numpy(np.full(1 << 20, 3.0)[::-1]) * 2
        return result, [np.zeros(1 << 20) + 9 for _ in range(3)]

    assert doubled()[0].amax().item() == 6


def _words_in(capsule):
    """A versioned DLPack capsule starts with its version, two pointers and its flags."""
    pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return (ctypes.c_uint64 * 4).from_address(pointer(capsule, b"dltensor_versioned"))


def test_a_capsule_of_another_major_version_is_not_read():
    capsule = np.ones(3).__dlpack__(max_version=(1, 0))
    _words_in(capsule)[0] = 2
    with pytest.raises(BufferError, match="from_dlpack: .*DLPack 2"):
        flow.from_dlpack(capsule)


def test_a_capsule_says_whether_it_is_a_copy():
    for x, copy, flags in [(_X, None, 0), (_X, True, 2), (_X[::-1], None, 2)]:
        capsule = x.__dlpack__(max_version=(1, 0), copy=copy)
        assert _words_in(capsule)[3] == flags


def test_a_garbage_collection_during_a_launch_cannot_free_an_input():
    """Allocating the result may start one, and its callbacks and finalizers can do anything."""
    x, kept, dropped, before = flow.ones(4), [], [], gc.get_threshold()

    def replace_memory(phase, info):
        dropped.append(x.numpy())
        x.data = flow.from_numpy(np.ones(4, np.float32))
        dropped[-1][:] = 7  # As the next user of freed memory would.

    x.neg()
    gc.callbacks.append(replace_memory)
    try:
        for threshold in range(1, 6):
            gc.set_threshold(threshold)
            kept += [x.neg() for _ in range(20)]
    finally:
        gc.callbacks.remove(replace_memory)
        gc.set_threshold(*before)
    assert [y.tolist() for y in kept] == [[-1] * 4] * 100


_FAILING_ALLOCATOR = """
import _testcapi, flowjit as flow
x = flow.ones(3)
compiled = flow.compile(lambda: x + x)
for step in (lambda: flow.empty(3), compiled):
    step(), step()
    errors = set()
    for k in list(range(20)) * 8:
        _testcapi.set_nomemory(k, k + 1)
        try:
            step()
        except Exception as error:
            errors.add(isinstance(error, MemoryError))
        finally:
            _testcapi.remove_mem_hooks()
    print(errors)
"""


def test_native_code_reports_a_failure_of_pythons_allocator_as_a_memory_error():
    assert python("-c", _FAILING_ALLOCATOR).stdout == "{True}\n{True}\n"
