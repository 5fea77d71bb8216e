"""Compiles run on threads, show progress on a terminal, and stop at Ctrl-C."""

import gc
import io
import os
import signal
import sys
import threading

import pytest

import flowjit as flow
from flowjit.lowering.target import find_target
from flowjit.runtime import native_library, object_code, settings, system
from flowjit.runtime.cache import progress, workers
from flowjit.runtime.cache.lookup import PrecompileHint
from flowjit.runtime.interrupts import interrupts_deferred
from tests.support import python

PATIENCE = 120  # In seconds. It only ends a hang.


@pytest.fixture(autouse=True)
def _two_threads_and_ctrl_c(monkeypatch):
    monkeypatch.setattr(settings, "_threads", 2)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
    workers.join()
    assert gc.isenabled()


def run_all(*jobs):
    results = {}
    with interrupts_deferred():
        workers.run_all(jobs, "add", results.__setitem__)
    return [results[k] for k in range(len(jobs))]


def test_jobs_run_side_by_side_on_no_more_threads_than_allowed():
    both, before = threading.Barrier(2, timeout=PATIENCE), threading.active_count()
    used = run_all(*[lambda: (both.wait(), threading.get_ident())[1]] * 6)
    assert len(set(used)) == 2 and threading.active_count() == before


def test_threads_make_the_same_code_as_one_does():
    x, target = flow.empty(40, 40), find_target("cpu")
    sources = [flow.dump(op, x, stage="numba") for op in (flow.neg, flow.tanh, flow.abs)]
    jobs = [lambda s=s: object_code.compile_kernel(s, "kernel", target) for s in sources]
    assert run_all(*jobs * 2) == [job() for job in jobs] * 2


def test_the_parts_of_a_job_run_side_by_side_and_keep_their_order():
    both = threading.Barrier(2, timeout=PATIENCE)
    parts = [lambda k=k: (both.wait(), k)[1] for k in range(4)]
    assert run_all(lambda: workers.side_by_side(parts)) == [[0, 1, 2, 3]]
    with pytest.raises(ZeroDivisionError):
        run_all(lambda: workers.side_by_side([bytes, lambda: 1 / 0]))


def test_the_parts_of_the_runtime_share_one_state():
    entry = native_library.runtime_entry(settings.cpu_target(), PrecompileHint("runtime", ""))
    parts = list(object_code._objects(entry.code))
    imports = ["flowjit_runtime_state" in system.undefined_symbols(part) for part in parts]
    assert imports == [False, True, True, True]


def test_a_jobs_error_is_raised_in_the_caller():
    with pytest.raises(ZeroDivisionError):
        run_all(bytes, lambda: 1 / 0)


def test_the_caller_compiles_if_no_thread_can_start(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert run_all(threading.get_ident, threading.get_ident) == [threading.get_ident()] * 2


def test_the_caller_compiles_if_it_holds_numbas_lock():
    from numba.core.compiler_lock import global_compiler_lock

    with global_compiler_lock:
        assert run_all(threading.get_ident) == [threading.get_ident()]


def test_ctrl_c_does_not_wait_for_a_job_and_starts_no_more(monkeypatch):
    monkeypatch.setattr(settings, "_threads", 1)
    may_end, ended = threading.Event(), []

    def job():
        signal.raise_signal(signal.SIGINT)
        ended.append(may_end.wait(PATIENCE))

    with pytest.raises(KeyboardInterrupt):
        run_all(job, job)
    assert not ended and run_all(bytes) == [b""]
    may_end.set()
    workers.join()
    assert ended == [True]


def test_ctrl_c_waits_if_the_caller_defers_it():
    with pytest.raises(KeyboardInterrupt), interrupts_deferred():
        results = run_all(lambda: signal.raise_signal(signal.SIGINT), bytes, bytes)
    assert results == [None, b"", b""]


def test_a_programs_own_handler_waits_for_the_compile():
    events = []
    signal.signal(signal.SIGINT, lambda *_: events.append("handler"))
    with interrupts_deferred():
        jobs = [lambda: signal.raise_signal(signal.SIGINT), bytes]
        workers.run_all(jobs, "add", lambda *_: events.append("job"))
    assert events == ["job", "job", "handler"]


class Terminal(io.StringIO):
    def isatty(self):
        return True


def shown_on(stream, monkeypatch, seconds_each, gap=0.0, term="xterm", kernels=1):
    """What five ops write, when each compiles this many kernels."""
    now = [0.0]

    def finished(*_):
        now[0] += seconds_each

    monkeypatch.setattr(progress, "monotonic", lambda: now[0])
    monkeypatch.setattr(progress, "_wait", progress._Wait())
    monkeypatch.setattr(sys, "stderr", stream)
    monkeypatch.setitem(os.environ, "TERM", term)
    for _ in range(5):
        with interrupts_deferred():
            workers.run_all([bytes] * kernels, "add", finished)
        now[0] += gap
    return stream.getvalue()


def test_progress_is_shown_after_two_seconds_and_then_erased(monkeypatch):
    text = shown_on(Terminal(), monkeypatch, 0.75)
    assert "compiling kernel 4 (add), 2 s" in text and "kernel 3" not in text
    assert text.endswith("\x1b[K") and "\n" not in text and "\r" not in text


def test_progress_gives_the_total_if_it_is_known(monkeypatch):
    text = shown_on(Terminal(), monkeypatch, 1.0, kernels=3)
    assert "compiling kernel 3 of 3 (add), 2 s" in text and "kernel 4 of 6" in text


def test_a_dumb_terminal_gets_one_plain_line(monkeypatch):
    text = shown_on(Terminal(), monkeypatch, 0.75, term="dumb")
    assert text.count("compiling") == 1 and "\x1b" not in text


def test_short_waits_and_pipes_show_nothing(monkeypatch):
    assert shown_on(Terminal(), monkeypatch, 0.25) == ""
    assert shown_on(Terminal(), monkeypatch, 0.75, gap=5) == ""
    assert shown_on(io.StringIO(), monkeypatch, 10) == ""


AT_EXIT = """
import atexit, flowjit as flow
atexit.register(lambda: print(flow.op(lambda x: x * x - 0.625)(flow.ones(1)).item()))
"""


@pytest.mark.slow
def test_a_kernel_can_be_compiled_at_exit(empty_cache):
    done = python("-c", AT_EXIT, cache=empty_cache)
    assert (done.stdout, done.stderr) == ("0.375\n", "")


# The next compile gets Ctrl-C, and goes on until `may_end` is set.
STALLED = """
import os, signal, threading, numpy as np, flowjit as flow
from flowjit.runtime import object_code
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
x, may_end, compile_kernel = flow.tensor([1.0, 2.0]), threading.Event(), object_code.compile_kernel

def stalled(*given):
    object_code.compile_kernel = compile_kernel
    os.kill(os.getpid(), signal.SIGINT)
    may_end.wait()
    return compile_kernel(*given)

object_code.compile_kernel = stalled
"""
CARRY_ON = """
kept = []
def function():
    kept.append(x.mul_(2).sin())
try:
    {call}
except KeyboardInterrupt:
    print(x.tolist(), [np.allclose(y.numpy(), np.sin([2, 4])) for y in kept])
may_end.set()
if not os.fork():
    os._exit((x - x).tolist() != [0, 0])
{call}
print(os.wait()[1], np.allclose(kept[-1].numpy(), np.sin(x.numpy())))
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("call", "left"),
    [("function()", "[1.0, 2.0] []"), ("flow.compile(function)()", "[2.0, 4.0] [True]")],
    ids=["eager", "compiled"],
)
def test_a_program_can_go_on_after_ctrl_c_has_stopped_a_compile(empty_cache, call, left):
    program = STALLED + CARRY_ON.format(call=call)
    done = python("-c", program, cache=empty_cache, timeout=PATIENCE)
    assert done.stdout == f"{left}\n0 True\n"


@pytest.mark.slow
def test_ctrl_c_ends_a_program_without_waiting_for_the_compile(empty_cache):
    done = python("-c", STALLED + "x.sin()", cache=empty_cache, check=False, timeout=PATIENCE)
    assert done.returncode == -signal.SIGINT and done.stderr.endswith("KeyboardInterrupt\n")
