"""Programs that need a process of their own: `python -m tests.stress NAME`."""

import faulthandler
import gc
import hashlib
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np
import pytest

import flowjit as flow
from flowjit.core.modes import tracers
from flowjit.runtime import native_library
from flowjit.runtime.native import abi
from tests.support import FULL


def loss_of(x, weight):
    return ((x @ weight) * x + 1).sum()


def check_step(seed, rows, compiled):
    """Uses small integers, so that a sum is exact in any order."""
    rng = np.random.default_rng(seed)
    x, weight = (rng.integers(-2, 3, shape).astype("f8") for shape in ((rows, 24), (24, 24)))
    ours = flow.tensor(weight, requires_grad=True)
    loss = (flow.compile(loss_of) if compiled else loss_of)(flow.tensor(x), ours)
    loss.backward()
    # NumPy's own products go to OpenBLAS, which can hang after such a fork.
    assert loss.item() == np.einsum("ri,ij,rj", x, weight, x) + x.size
    assert np.array_equal(ours.grad.numpy(), np.einsum("ri,rj", x, x))
    with flow.no_grad():
        assert not (ours + flow.rand(24).double()).requires_grad


def keep_busy(number, stop):
    """Sizes keep changing to exercise the planner, and large ones use the thread pool."""
    for k in count():
        if stop.is_set():
            return k
        check_step(k, 9000 if k % 5 == 0 else 2 + (7 * k + number) % 300, compiled=(k + number) % 2)


def beside_busy_threads(work, threads):
    for rows in (9000, *range(2, 302, 9)):
        check_step(0, rows, compiled=False), check_step(0, rows, compiled=True)
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(threads) as pool:
        stop = threading.Event()
        busy = [pool.submit(keep_busy, k, stop) for k in range(threads)]
        try:
            work()
        finally:
            stop.set()
        assert all(future.result() > 0 for future in busy)


def threads():
    def work():
        for k in range(600 if FULL else 60):
            check_step(k, 50, compiled=k % 2)

    beside_busy_threads(work, 5)


def shared_parameter():
    """Backward from many threads adds up in one `.grad`, as it does in PyTorch."""
    sys.setswitchinterval(1e-6)
    weight = flow.zeros(200_000, requires_grad=True)
    for k in range(100 if FULL else 20):
        weight.grad, gate = None, threading.Barrier(4)

        def add(_, gate=gate, k=k):
            loss = (flow.compile(flow.sum) if k % 2 else flow.sum)(weight * 2)
            gate.wait()
            loss.backward()

        with ThreadPoolExecutor(4) as pool:
            list(pool.map(add, range(4)))
        assert weight.grad.amin() == weight.grad.amax() == 8


def rebinding():
    """A kernel keeps its inputs' memory, though another thread replaces their `.data`."""
    x, stop = flow.ones(1 << 21), threading.Event()

    def replace():
        while not stop.is_set():
            x.data = flow.ones(1 << 21)
            flow.empty(1 << 21)[-1] = 5  # This reuses the block that was just freed.

    with ThreadPoolExecutor(1) as pool:
        replacing = pool.submit(replace)
        greatest = {x.amax().item() for _ in range(300)}
        stop.set()
        replacing.result()
    assert greatest == {1}


def no_memory_while_tracing():
    """Python's allocator fails at each point in turn of an op that is being traced."""
    import _testcapi

    x, failures = flow.ones(3, 2), []

    @flow.compile
    def step(k):
        y = x + 1
        _testcapi.set_nomemory(k, k + 1)
        try:
            y * other
        except MemoryError:
            failures.append(k)
        finally:
            _testcapi.remove_mem_hooks()
        return y - 5

    other = flow.ones(3, 2)
    flow.compile(lambda: (x + 1) * other)()
    assert all(step(k).tolist() == [[-3, -3]] * 3 for k in range(20)) and len(failures) >= 3


def forks():
    def work():
        for k in range(300 if FULL else 30):
            if (child := os.fork()) == 0:
                status = 1
                try:
                    # Ends a hang on a lock whose owner does not exist in the child.
                    faulthandler.register(signal.SIGALRM, chain=True)
                    signal.alarm(120)
                    for rows, compiled in ((9000, k % 2), (301 + k, True), (601 + k, False)):
                        check_step(k, rows, compiled)
                    status = 0
                finally:
                    os._exit(status)
            assert os.waitpid(child, 0)[1] == 0

    beside_busy_threads(work, 3)


def fork_while_locks_are_held():
    """The locks are those of a closed tracer and of a profile."""

    def hold():
        with tracer.lock, profile._lock:
            held.set(), forked.wait()

    check_step(0, 5, compiled=True)
    tracer = flow.compile(lambda: tracers[threading.get_ident()])()
    held, forked, profile = threading.Event(), threading.Event(), flow.profile().__enter__()
    threading.Thread(target=hold).start()
    held.wait()
    if (child := os.fork()) == 0:
        signal.alarm(60)
        check_step(0, 6, compiled=True)
        profile.__exit__()
        os._exit(0)
    forked.set()
    assert os.waitpid(child, 0)[1] == 0


def interrupts():
    """Whenever Ctrl-C comes, an op has run whole or not at all, and autograd knows which."""
    x, weight = flow.zeros(1 << 21), flow.ones(1 << 21, requires_grad=True)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    steps = [lambda: x.add_(1), flow.compile(lambda: x.mul_(1).add_(1))]
    for k in range(400 if FULL else 60):
        steps[k % 2]()
        loss, before = (x * weight).sum(), x[0].item()
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 2e-5 * (1 + k % 40))
            while True:
                steps[k % 2]()
        assert x.amin() == x.amax() and flow.is_grad_enabled()
        if x[0] != before:
            with pytest.raises(RuntimeError, match="modified by an inplace operation"):
                loss.backward()
    check_step(0, 9000, compiled=True)


def exit_with_work_in_flight():
    x, started = flow.ones(600, 600), threading.Barrier(4)

    def work(step):
        step(x)
        started.wait()
        while True:
            step(x)

    for step in (lambda x: x @ x, flow.compile(lambda x: (x @ x).tanh()), lambda x: x[0] + 1):
        threading.Thread(target=work, args=(step,), daemon=True).start()
    started.wait()
    time.sleep(0.05)


def idle_pool():
    flow.set_num_threads(8)
    assert flow.ones(1 << 22).sum() == 1 << 22 and native_library.loaded.state[abi.WORKERS] == 7
    sleeping = (abi.SLEEPERS + abi.LINE * k for k in range(1, 8))
    beds, deadline = list(sleeping), time.monotonic() + 60
    while not all(native_library.loaded.state[k] for k in beds):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    before = time.process_time()
    time.sleep(0.5)
    assert time.process_time() - before < 0.05


def one_core():
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    assert flow.get_num_threads() == 1
    flow.set_num_threads(64)
    for k in range(10):
        check_step(k, 20_000, compiled=k % 2)


def _neighbours():
    import numba
    import scipy.linalg

    @numba.njit(parallel=True)
    def total(x):
        return (x * 2).sum() + np.linalg.norm(np.zeros(3)) + len(str(x.size))

    assert total(np.ones(1000)) == 2004 and scipy.linalg.det(2 * np.eye(3)) == 8


def neighbours_first():
    _neighbours()
    assert flow.ones(3).neg().tolist() == [-1] * 3
    _neighbours()


def neighbours_later():
    assert flow.ones(3).neg().tolist() == [-1] * 3
    _neighbours()
    assert flow.ones(3).abs().tolist() == [1] * 3


def fork_while_numba_compiles():
    from numba.core.compiler_lock import global_compiler_lock

    def compile_slowly():
        with global_compiler_lock:
            begun.set()
            time.sleep(0.5)

    x, begun = flow.ones(3), threading.Event()
    threading.Thread(target=compile_slowly).start()
    begun.wait()
    if (child := os.fork()) == 0:
        signal.alarm(60)
        os._exit(x.neg().tolist() != [-1] * 3)
    assert os.waitpid(child, 0)[1] == 0


def interrupt_while_compiling():
    """The error ends up in a cycle with LLVM's objects, which the collector frees in any order."""
    from flowjit.lowering.numba import machine_code

    def interrupted():
        with pytest.raises(KeyboardInterrupt) as caught:
            x.neg()
        assert caught.traceback

    x, run = flow.ones(3), machine_code._run_passes
    machine_code._run_passes = lambda *given: (run(*given), signal.default_int_handler(0, None))
    interrupted()
    machine_code._run_passes = run
    gc.collect()
    assert x.neg().tolist() == [-1] * 3


def beside_pytorch():
    """Both libraries have a thread pool, and they alternate on the same memory."""
    import torch

    theirs = torch.zeros(1 << 20)
    ours = flow.from_dlpack(theirs)

    def work():
        for _ in range(100):
            theirs.add_(1), ours.add_(2)

    beside_busy_threads(work, 2)
    assert theirs.amin().item() == ours.amax().item() == 300


def digests():
    """One line for each number of threads."""
    for number in (1, 2, 7):
        flow.set_num_threads(number)
        flow.manual_seed(0)
        x, weight = flow.randn(700, 901), flow.randn(901, 130, requires_grad=True)
        filters = flow.randn(8, 7, 3, 3, requires_grad=True)
        loss = flow.compile(lambda x=x, w=weight: (x @ w).softmax(0).square().sum())()
        image = flow.nn.functional.conv2d(x.view(4, 7, 25, 901), filters, padding=1)
        (loss + image.square().sum()).backward()
        sums = flow.zeros(9, 901).index_add_(0, flow.randint(9, (700,)), x)
        found = x.sum(), x.sum(0), x.var(), x.view(-1).cumsum(0), loss, weight.grad, filters.grad
        found += sums, image, flow.linalg.inv(x[:300, :300]), x @ x[0], x[:, 0] @ x
        print(hashlib.sha256(b"".join(x.detach().numpy().tobytes() for x in found)).hexdigest())


def _resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def many_small_ops():
    x, weight = flow.ones(4, 4), flow.ones(4, requires_grad=True)
    fused, sizes = flow.compile(lambda x, k: x * k + 1), []
    for _ in range(5):
        for k in range(20_000 if FULL else 2000):  # Ten ops each, with those of backward.
            (fused(x.T[1:], k * 1.0) * weight).sum().backward()
            x.add_(flow.tensor(0.0))[0, 0].item()
        sizes.append(_resident_megabytes())
    assert sizes[-1] - sizes[1] < 0.5, sizes


def many_shapes():
    """Plans and layouts are kept up to a limit, which the first three rounds reach."""
    x, sizes = flow.ones(200, 200, requires_grad=True), []
    fused, shapes = (
        flow.compile(lambda x: x * 2 + 1),
        ((r, c) for r in count(2) for c in range(2, 199)),
    )
    for _ in range(6):
        for _, (rows, columns) in zip(range(5000), shapes, strict=False):
            assert (fused(x.detach()[:rows, :columns]) - x[:rows, :columns])[0, 0] == 2
        sizes.append(_resident_megabytes())
    assert sizes[-1] - sizes[2] < 0.05 * sizes[2], sizes


def huge():
    """More elements than an int32 can count."""
    n = 2**31 + 77
    x = flow.ones(n, dtype=flow.int8)
    x[-3], x[2**31] = 9, -5
    assert (x.sum().item(), x.argmax().item(), x.argmin().item()) == (n + 2, n - 3, 2**31)
    assert x[flow.tensor([2**31, -3])].tolist() == x[2**31 :: 74].tolist() == [-5, 9]
    assert flow.compile(lambda: (x * 2 + 1).amax())().item() == 19
    assert (x != 1).nonzero().tolist() == [[2**31], [n - 3]] and x[x != 1].tolist() == [-5, 9]
    assert x[::-1].clone()[2] == 9 and x.masked_fill_(x == 9, 4)[-3] == 4
    table = x[-(2**31) :].view(2**16, 2**15)
    assert table.amax(1).argmax() == 2**16 - 1 and table.amax(0).argmax() == 2**15 - 3
    assert table.T.contiguous()[-3, -1] == 4
    assert x.index_add_(0, flow.tensor([n - 1]), x[:1].clone())[-1] == 2
    assert flow.ones(1).expand(2**33).count_nonzero() == 2**33


if __name__ == "__main__":
    globals()[sys.argv[1]]()
