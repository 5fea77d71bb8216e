"""The native launcher on a GPU: what runs between kernels, failures, threads and memory."""

import gc
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import flowjit as flow
from flowjit.errors import CudaError
from tests.cuda.fake_driver import CAPACITY, Status


def python_during_launches(fake, call):
    """The number of launches, and the names of flowjit's functions that ran between two of them."""
    events, package = [], flow.__path__[0]

    def note(frame, event, _):
        if event == "call" and frame.f_code.co_filename.startswith(package):
            events.append(frame.f_code.co_qualname)

    def launch_nothing(*args):
        events.append(None)
        return (Status.CUDA_SUCCESS,)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(fake, "cuLaunchKernel", launch_nothing)  # The emulator imports flowjit.
        sys.setprofile(note)
        try:
            call()
        finally:
            sys.setprofile(None)
    launches = [k for k, x in enumerate(events) if x is None]
    return len(launches), list(filter(None, events[launches[0] : launches[-1]]))


def _two_kernels(x):
    x.add_(1)
    return x - x.sum()


def test_no_python_runs_between_the_kernels_of_a_trace_or_a_step(emulated):
    params = [flow.ones(n, device="cuda") for n in (5000, 9)]
    for x in params:
        x.grad = flow.ones_like(x)
    optimizer, compiled = flow.optim.SGD(params, 0.5), flow.compile(_two_kernels)
    for call in (optimizer.step, lambda: compiled(params[0])):
        for _ in range(3):
            call()
        launches, between = python_during_launches(emulated, call)
        assert launches > 1 and between == []


def test_a_cached_plan_takes_misaligned_arguments_too(gpu):
    compiled, x = flow.compile(_two_kernels), flow.zeros(5004, device="cuda")
    expected = np.zeros(5004, np.float32)
    for start in (0, 4, 1, 0, 3, 1):
        part = expected[start : start + 5000]
        part += 1
        assert compiled(x[start : start + 5000]).tolist() == (part - part.sum()).tolist()
    assert x.tolist() == expected.tolist()


def test_a_profile_times_the_plan_that_ran(gpu):
    x = flow.ones(68, device="cuda")
    with flow.profile() as profile:
        for start in (0, 1, 0, 1, 1):
            x[start : start + 64].neg()
    assert sorted(row.calls for row in profile.kernels()) == [2, 3]
    assert all(row.seconds > 0 for row in profile.kernels())


@pytest.mark.parametrize("number", [0.1, -1e39, 1e-46, float("nan"), 3])
def test_numbers_are_rounded_to_float32_as_numpy_does(gpu, number):
    with np.errstate(over="ignore"):
        expected = np.ones(3, np.float32) * np.float64(number).astype(np.float32)
    np.testing.assert_array_equal((flow.ones(3, device="cuda") * number).cpu().numpy(), expected)


def test_nothing_is_launched_after_a_failed_check(emulated):
    x, index = flow.zeros(4, device="cuda"), flow.tensor([1, 4], device="cuda")
    for _ in range(2):
        before = emulated.counts["launches"]
        with pytest.raises(IndexError, match="index 4 is out of bounds"):
            x[index] = 1.0
    assert emulated.counts["launches"] - before <= 2  # The value's fill, and the check.
    index[1] = 3
    assert x.tolist() == [0] * 4
    x[index] = 1.0
    assert x.tolist() == [0, 1, 0, 1]


def test_a_trace_that_the_driver_refuses_half_way_is_not_run_again(emulated, monkeypatch):
    x, compiled = flow.zeros(5000, device="cuda"), flow.compile(_two_kernels)
    for _ in range(3):
        compiled(x)
    launch, outcomes = emulated.cuLaunchKernel, iter([None, Status.CUDA_ERROR_OUT_OF_MEMORY])

    def refuse_the_second(*args):
        return (status,) if (status := next(outcomes, None)) else launch(*args)

    monkeypatch.setattr(emulated, "cuLaunchKernel", refuse_the_second)
    with pytest.raises(CudaError, match="cuLaunchKernel failed with CUDA_ERROR_OUT_OF_MEMORY"):
        compiled(x)
    assert x.amax().item() == 4
    assert compiled(x).amax().item() == 5 - 5 * 5000


def test_a_failed_allocation_is_reported_as_the_driver_gave_it(emulated, monkeypatch):
    x = flow.ones(4, device="cuda")
    kept = x.neg()
    monkeypatch.setattr(emulated, "cuMemAlloc", lambda _: (Status.CUDA_ERROR_ILLEGAL_ADDRESS, None))
    for call in (x.neg, lambda: flow.empty(9, device="cuda")):
        with pytest.raises(CudaError, match="cuMemAlloc failed with CUDA_ERROR_ILLEGAL_ADDRESS"):
            call()
    assert flow.cuda.memory_allocated() == x.nbytes + kept.nbytes


@pytest.mark.parametrize("by_op", [False, True])
def test_garbage_is_collected_before_memory_runs_out(emulated, by_op):
    x = flow.ones(1000, device="cuda")
    kept = x.neg()
    gc.disable()
    try:
        cycle = [flow.empty(CAPACITY - 10_000, dtype=flow.uint8, device="cuda")]
        cycle.append(cycle)
        del cycle
        assert (x.neg() if by_op else flow.empty_like(x)).shape == kept.shape
    finally:
        gc.enable()
    assert flow.cuda.memory_reserved() == 3 * x.nbytes


def test_threads_launch_one_plan_at_once(gpu):
    compiled = flow.compile(lambda x, k: (x * k) - (x * k).sum())

    def work(k):
        x = flow.full((2100,), float(k), device="cuda")
        return [(compiled(x, float(k)) + k)[-1].item() for _ in range(4)]

    work(9)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(work, range(2, 6)))
    assert found == [[k * k * (1 - 2100) + k] * 4 for k in range(2, 6)]


def test_sizes_are_rounded_to_eight_classes_between_powers_of_two(emulated, monkeypatch):
    monkeypatch.setattr("flowjit.runtime.cuda.memory._SIZE_BITS", 4)
    monkeypatch.setattr("flowjit.runtime.cuda.memory._LEAST_BYTES", 512)
    for size, rounded in (0, 512), (513, 1024), (2**20, 2**20), (2**20 + 1, 2**20 + 2**17):
        x = flow.empty(size, dtype=flow.uint8, device="cuda")
        assert flow.cuda.memory_allocated() == rounded
        address, x = x.data_ptr(), None
        assert flow.empty(rounded, dtype=flow.uint8, device="cuda").data_ptr() == address
