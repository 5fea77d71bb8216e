"""Real ranks, on this machine. `tests/ranks.py` has what they run, and its assertions."""

import time

import pytest

from tests.support import FULL, is_running, python, ranks

pytestmark = pytest.mark.slow

PROGRAMS = [
    "cores collectives bad_arguments two_models",
    "training accumulation gradients_go_during_backward unused_parameters buffers_and_dtypes",
]
_NO_THREADS_SET = {"FLOWJIT_NUM_THREADS": None, "OMP_NUM_THREADS": None}


@pytest.mark.parametrize("count", [2, 3] if FULL else [2])
@pytest.mark.parametrize("programs", PROGRAMS)
def test_on_ranks(programs, count):
    done = ranks(count, "-m", "tests.ranks", *programs.split(), **_NO_THREADS_SET)
    assert done.stdout.count("done") == count


def test_subgroups_and_messages_between_two_ranks():
    done = ranks(3, "-m", "tests.ranks", "subgroups", "rooted_collectives", "point_to_point")
    assert done.stdout.count("done") == 3


def test_a_process_without_a_launcher_is_the_only_rank():
    assert python("-m", "tests.ranks", "unused_parameters", "accumulation").stdout == "done\n"


def test_another_launcher_is_refused():
    done = python("-m", "tests.ranks", "cores", check=False, WORLD_SIZE="4")
    assert done.returncode and "WORLD_SIZE is 4, but to MPI this is rank 0 of 1" in done.stderr


@pytest.mark.parametrize(
    "fault, words",
    [
        ("exception", "a fault in one rank"),
        ("own hook", "a fault in one rank"),
        ("finally", "a fault in one rank"),
        ("backward", "a fault in one rank"),
        ("kill", "signal 9"),
        ("exit", "but rank 1 leaves the group"),
        ("fewer steps", "but rank 1 leaves the group"),
        ("other call", "rank 0 calls barrier, but rank 1 averages bucket 0"),
        ("other shape", "shape [2], but rank 1 calls all_reduce with SUM of a float32 tensor"),
        ("timeout", "rank 0 calls barrier, and has waited over 0.5 seconds"),
    ],
)
def test_a_fault_in_one_rank_ends_the_job(fault, words):
    done = ranks(2, "-m", "tests.ranks", "fault", fault, check=False)
    assert done.returncode and words in done.stdout + done.stderr, done.stderr
    *pids, began = done.stdout.splitlines()[0].split()
    deadline = float(began) + 60  # Against the ten minutes for which the other rank sleeps.
    while any(map(is_running, pids)) and time.time() < deadline:
        time.sleep(0.05)
    assert time.time() < deadline


@pytest.mark.parametrize(
    "first, fault, seconds, words",
    [
        ("", "1 / 0", 600, "ZeroDivisionError"),
        ("", "exit(3)", 1, "Timeout"),
        # Here only mpiexec can end the other rank, and on a busy machine MPICH's can fail to.
        *[("from mpi4py import MPI", "exit(3)", 1, "Timeout")] * FULL,
    ],
)
def test_a_rank_that_never_joins_ends_the_job(first, fault, seconds, words):
    program = f"""if True:
        import datetime, os, flowjit.distributed as dist
        {first}
        if os.environ["PMI_RANK"] == "1":
            {fault}
        dist.init_process_group(timeout=datetime.timedelta(seconds={seconds}))
    """
    done = ranks(2, "-c", program, check=False, timeout=90)
    assert done.returncode and words in done.stderr and ("Timeout" in done.stderr) == (seconds == 1)


def test_a_ranks_forked_child_may_exit():
    program = """if True:
        import os, signal, sys, flowjit.distributed as dist
        dist.init_process_group()
        child = os.fork()
        signal.alarm(60)
        if not child:
            sys.exit()
        status = os.waitpid(child, 0)[1]
        dist.barrier()
        print(f"status {status}")
    """
    assert ranks(2, "-W", "ignore", "-c", program).stdout.count("status 0") == 2


def test_nn_alone_does_not_touch_the_job():
    program = "import sys, flowjit.nn; print('flowjit.distributed' in sys.modules)"
    assert python("-c", program).stdout == "False\n"
