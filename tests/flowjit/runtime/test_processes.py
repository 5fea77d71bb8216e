"""Threads, forks, signals and long runs. `tests/stress.py` has the programs and assertions."""

import os

import pytest

from flowjit.runtime import system
from tests.support import FULL, python, some

QUICK = "threads shared_parameter rebinding forks interrupts idle_pool one_core many_small_ops"
QUICK += " fork_while_locks_are_held"
SLOW = "many_shapes huge no_memory_while_tracing beside_pytorch"


def stress(name, **options):
    return python("-W", "ignore::DeprecationWarning", "-m", "tests.stress", name, **options)


@pytest.mark.slow
@pytest.mark.parametrize("name", some(QUICK.split(), 5) + SLOW.split() * FULL)
def test_under_stress(name):
    assert stress(name, FLOWJIT_NUM_THREADS=None, OMP_NUM_THREADS=None).stderr == ""


@pytest.mark.slow
def test_an_exit_with_work_in_flight():
    for _ in range(10 if FULL else 3):
        assert stress("exit_with_work_in_flight").stderr == ""


FORK_DURING_AN_IMPORT = """
import os, signal, sys, threading, time
import flowjit as flow

def pause_in_a_module(event, args):
    if event == "exec" and args[0].co_filename.endswith("pinning.py"):
        begun.set(), time.sleep(0.2)

begun = threading.Event()
sys.addaudithook(pause_in_a_module)
threading.Thread(target=lambda: flow.Tensor.is_pinned).start()
assert begun.wait(60)
if os.fork() == 0:
    signal.alarm(60)
    os._exit(flow.Tensor.is_pinned.__name__ != "is_pinned")
print(os.wait()[1])
"""


def test_a_child_has_the_op_that_another_thread_was_importing():
    assert python("-c", FORK_DURING_AN_IMPORT).stdout == "0\n"


COLD = "neighbours_later neighbours_first fork_while_numba_compiles interrupt_while_compiling"


@pytest.mark.slow
@pytest.mark.parametrize("name", some(COLD.split(), 2))
def test_under_stress_with_an_empty_cache(name, empty_cache):
    assert stress(name, cache=empty_cache).stderr == ""


def test_numbas_own_settings_change_no_kernel():
    program = "import flowjit as f; print(f.dump(f.neg, f.ones(9), stage='asm'))"
    names = "DISABLE_JIT DEBUG_JIT BOUNDSCHECK DEBUGINFO OPT".split()
    unusual = python("-c", program, **{f"NUMBA_{name}": "1" for name in names})
    assert unusual.stdout.endswith(python("-c", program).stdout)


@pytest.mark.slow(period=2)
def test_bits_depend_neither_on_the_run_nor_on_the_threads():
    lines = [
        line for seed in "12" for line in stress("digests", PYTHONHASHSEED=seed).stdout.split()
    ]
    assert len(lines) == 6 and len(set(lines)) == 1


@pytest.mark.parametrize(
    "own, files, cores, memory",
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, 3, None),
        ("0::/", {"cpu.max": "50000 100000", "memory.max": "4096\n"}, 1, 4096),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max\n"}, 8, None),
        (
            "3:cpu,cpuacct:/docker/1\n2:memory:/docker/1",
            {
                "cpu/cpu.cfs_quota_us": "200000", "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": "8192",
            },
            2, 8192,
        ),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8, None),
    ],
)  # fmt: skip
def test_a_containers_limits_count(own, files, cores, memory, tmp_path, monkeypatch):
    for name, text in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(system, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(system, "_GROUPS", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    assert (system.usable_cores(), system.usable_memory()) == (cores, memory or physical)


def test_the_cores_without_cgroups(monkeypatch, tmp_path):
    monkeypatch.setattr(system, "_OWN_GROUPS", tmp_path / "absent")
    assert system.usable_cores() == len(os.sched_getaffinity(0))


def test_shared_memory_is_on_no_disk_even_if_python_lacks_memfd_create(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)
    with open(system.anonymous_file("test"), "r+b") as file:
        assert os.readlink(f"/proc/self/fd/{file.fileno()}").startswith("/memfd:test")
        assert not os.get_inheritable(file.fileno()) and file.write(b"x") == 1
    with pytest.raises(OSError, match="Invalid argument"):
        system.anonymous_file("x" * 1000)
