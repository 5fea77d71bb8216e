"""`flow.compile` on memory that NumPy or DLPack shares, and the memory that a trace holds."""

import ctypes
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import flowjit as flow
from flowjit.compiler.fake_mode import FakeMode
from flowjit.compiler.snapshot import Snapshot
from flowjit.core.modes import dispatch_mode
from flowjit.runtime import native_library
from flowjit.runtime.native import abi
from tests.support import launches


def _through_a_view():
    base = np.zeros(5, np.float32)
    return flow.from_numpy(base[1:4]), base[1:4]


def _read_only():
    base = np.zeros(3, np.float32)
    return flow.from_numpy(np.broadcast_to(base, (3,))), base


def _through_a_buffer():
    memory = bytearray(12)
    return flow.from_numpy(np.frombuffer(memory, np.float32)), np.frombuffer(memory, np.float32)


def _through_a_weak_reference():
    tensor = flow.from_numpy(array := np.zeros(3, np.float32))
    return tensor, weakref.proxy(array)


def _by_address(tensor):
    return np.asarray((ctypes.c_float * 3).from_address(tensor.data_ptr()))


def _by_dlpack(tensor):
    """NumPy 2.1 makes every array from DLPack read-only, even one of its own."""
    array = np.from_dlpack(tensor)
    interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
    return np.asarray(SimpleNamespace(__array_interface__=interface, base=array))


def _taken(share):
    return lambda: (share(array := np.zeros(3, np.float32)), array)


def _given(share, make=flow.zeros):
    return lambda: (tensor := make(3), share(tensor))


def _once_private(size):
    tensor = flow.from_numpy(np.zeros(size, np.float32))
    flow.compile(lambda: tensor + 1)()
    return tensor


PAIRS = {
    "from_numpy": _taken(flow.from_numpy),
    "as_tensor": _taken(flow.as_tensor),
    "from_dlpack": _taken(flow.from_dlpack),
    "data": _taken(lambda x: flow.from_numpy(x).data),
    "view": _through_a_view,
    "read-only": _read_only,
    "buffer": _through_a_buffer,
    "weak": _through_a_weak_reference,
    "numpy": _given(flow.Tensor.numpy),
    "__array__": _given(np.asarray),
    "__dlpack__": _given(_by_dlpack),
    "data_ptr": _given(_by_address),
    "compiled": _given(flow.Tensor.numpy, flow.compile(flow.zeros)),
    "private, then lent": _given(flow.Tensor.numpy, _once_private),
}


@pytest.fixture
def copies(monkeypatch):
    """The size of each copy that is made."""
    sizes, copy = [], Snapshot.of
    monkeypatch.setattr(Snapshot, "of", lambda x: sizes.append((made := copy(x)).nbytes) or made)
    return sizes


@pytest.mark.parametrize("inside", [False, True])
@pytest.mark.parametrize("way", PAIRS)
def test_a_read_sees_the_values_at_its_call(way, inside):
    @flow.compile
    def total(pair):
        (tensor, array), result = pair or PAIRS[way](), flow.zeros(3)
        for k in (1, 2, 3, 4):
            array[:] = k
            result += tensor
        array[:] = 100
        return result

    for _ in range(2):  # Native code takes the second call.
        assert total(None if inside else PAIRS[way]()).tolist() == [10] * 3


def test_reads_and_writes_from_both_sides_in_any_order():
    def program(seed):
        rng, array = np.random.default_rng(seed), np.arange(8.0)
        shared = [
            flow.from_numpy(array)[:4],
            flow.from_numpy(array[2:6]),
            flow.from_numpy(array)[4:],
        ]
        own, seen = flow.zeros(4, dtype=flow.float64), []

        def steps():
            for kind, k in rng.integers(0, [4, 3], (6, 2)):
                if kind == 0:
                    array[k::2] += 1
                elif kind == 1:
                    own.add_(shared[k])
                elif kind == 2:
                    shared[k].add_(own)
                seen.append(array.tolist())

        return steps, lambda: (seen, own.tolist())

    for seed in range(6):
        (eager, wanted), (steps, found) = program(seed), program(seed)
        eager(), flow.compile(steps)()
        assert found() == wanted()


@pytest.mark.parametrize("source", ["plain", "written", "computed", "shared"])
def test_a_repeated_op_checks_its_index_at_the_call(source):
    @flow.compile
    def lookup(table, position):
        array = np.array([0 if source == "written" else position])
        index = flow.from_numpy(array) if source == "shared" else flow.tensor(array)
        index = index * 1 if source == "computed" else index
        if source == "written":
            index += position
        try:
            return table.gather(0, index)
        except IndexError:
            return flow.zeros(1)
        finally:
            array[0] = 10**9

    table = flow.tensor([5.0, 7.0])
    assert [lookup(table, k).item() for k in [0, 1, 1, 2, 0, 10**9] * 2] == [5, 7, 7, 0, 5, 0] * 2


def test_an_index_that_changes_after_its_check():
    index = np.array([0, 2])

    @flow.compile
    def lookup(table):
        found = table[index], table[flow.from_numpy(index)]
        index[:] = 10**9
        return found

    assert [x.tolist() for x in lookup(flow.arange(3.0))] == [[0, 2]] * 2


def test_a_hook_that_changes_what_a_fused_backward_has_read():
    array = np.full(3, 2, np.float32)
    x = flow.ones(3, requires_grad=True)
    loss = flow.compile(lambda: (x * flow.from_numpy(array)).sum())()
    x.register_hook(lambda grad: array.fill(100))
    loss.backward()
    assert x.grad.tolist() == [2] * 3


def test_memory_that_nobody_else_can_reach_is_not_copied(copies):
    function = flow.compile(lambda x: x.add_(1).add_(1) * x)
    lent_before = flow.ones(3)
    lent_before.numpy()
    for x in (
        flow.from_numpy(np.ones(3, np.float32)),
        flow.from_numpy(np.ones(6, np.float32)[3:]),
        lent_before,
    ):
        before = launches()
        assert function(x).tolist() == [9] * 3 and launches() == before + 1
    constant = flow.from_numpy(np.frombuffer(bytes(12), np.float32))
    assert flow.compile(lambda: constant + 1)().tolist() == [1] * 3
    assert copies == []


def test_reads_of_unchanged_memory_share_a_copy_and_a_kernel(copies):
    array = np.arange(1000, dtype=np.float32)
    x, before = flow.from_numpy(array), launches()
    found = flow.compile(lambda: x[:-2] + x[2:] - x[1:-1])()
    assert launches() == before + 1 and copies == [array.nbytes]
    assert found.tolist() == array[1:-1].tolist()


def test_a_large_table_is_not_copied_for_a_lookup(copies):
    table = np.ones((100_000, 4), np.float32)

    @flow.compile
    def lookup(index):
        rows = flow.from_numpy(table)[index]
        table[:] = 0
        return rows

    assert lookup(flow.tensor([5, 7])).tolist() == [[1] * 4] * 2 and copies == []


def _live_bytes():
    return native_library.loaded.state[abi.LIVE_BYTES]


@pytest.mark.parametrize("make", [flow.tensor, flow.from_numpy])
def test_a_loop_over_batches_does_not_hold_them_all(make):
    array, held = np.empty((2048, 1024), np.float32), []

    @flow.compile
    def total(result):
        before = _live_bytes()
        for k in range(40):
            array[:] = k
            result += make(array)
            held.append(_live_bytes() - before)
        return result.numpy()

    assert (total(flow.zeros(array.shape)) == 780).all() and max(held) <= 8 * array.nbytes


def test_tensors_that_backward_frees_do_not_flush_its_trace():
    @flow.compile
    def step(x):
        y = x
        for _ in range(12):
            y = y.exp()
        y.data  # noqa: B018  (This runs the trace, and the saved results become inputs.)
        y.sum().backward()

    with dispatch_mode(mode := FakeMode()):
        step(flow.empty(2048, 1024, requires_grad=True))
    assert len(mode.log) == 2
