"""Memory, threads and processes."""

from concurrent.futures import ThreadPoolExecutor

import pytest

import flowjit as flow
from flowjit.runtime import native_library
from flowjit.runtime.native import abi
from tests.support import python


def peak_bytes(call):
    call()
    state = native_library.loaded.state
    before = state[abi.PEAK_BYTES] = state[abi.LIVE_BYTES]
    call()
    assert state[abi.LIVE_BYTES] <= before
    return state[abi.PEAK_BYTES] - before


def test_masked_fill_in_place_allocates_nothing():
    x, mask = flow.zeros(1000, 1000), flow.ones(500, dtype=flow.bool)
    assert peak_bytes(lambda: x.T[1:, ::2].masked_fill_(mask, 1)) == 0


@pytest.mark.parametrize("dim", [0, 1, None])
def test_amin_of_a_strided_view_makes_no_copy(dim):
    view = flow.zeros(2000, 2000)[1:, ::2]
    assert peak_bytes(lambda: view.amin(dim)) < view.nbytes / 100


def test_a_freed_block_is_reused():
    addresses = {flow.empty(123_456).data_ptr() for _ in range(5)}
    assert len(addresses) == 1


def test_a_workspace_borrows_a_larger_idle_block():
    program = """
import flowjit as flow
from flowjit.runtime import native_library
from flowjit.runtime.native import abi
x = flow.ones(1, 8, 200, 200)
flow.empty(1 << 20)
before = native_library.loaded.state[abi.POOLED_BYTES]
result = flow.nn.functional.conv2d(x, x[:, :, :3, :3], padding=1)
print(native_library.loaded.state[abi.POOLED_BYTES] - before)
"""
    assert int(python("-c", program).stdout) < 100_000  # The padded input has 1.3 MB.


def test_python_threads_may_call_at_once(on_machine):
    on_machine("threaded")

    def work(k):
        x = flow.full((300 + k, 400), k)
        return {(x * 2).sum().item() for _ in range(30)}

    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, range(12))) == [{(300 + k) * 800 * k} for k in range(12)]


def test_a_forked_child_starts_threads_of_its_own():
    program = """
import os, flowjit as flow
x = flow.ones(1_000_000)
assert (x + x).sum().item() == 2e6  # Compiling could start other libraries' threads.
if os.fork() == 0:
    print((x + x).sum().item(), len(os.listdir("/proc/self/task")), flush=True)
    os._exit(0)
os.wait()
"""
    assert python("-c", program, FLOWJIT_NUM_THREADS="2").stdout == "2000000.0 2\n"


def test_the_number_of_threads_comes_from_the_environment():
    program = "-c", "import flowjit; print(flowjit.get_num_threads())"
    assert python(*program, FLOWJIT_NUM_THREADS="", OMP_NUM_THREADS="5").stdout == "5\n"
    assert python(*program, FLOWJIT_NUM_THREADS="3", OMP_NUM_THREADS="5").stdout == "3\n"
    assert "FLOWJIT_NUM_THREADS" in python(*program, FLOWJIT_NUM_THREADS="0", check=False).stderr
