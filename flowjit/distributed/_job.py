"""`init_process_group` and `destroy_process_group`, and ending the job when one rank fails."""

from __future__ import annotations

import atexit
import faulthandler
import os
import signal
import sys
import time
from contextlib import suppress
from datetime import timedelta
from functools import cache, partial
from importlib.util import find_spec
from typing import Any

from flowjit.core import arguments
from flowjit.core.composite import checked, require_choice
from flowjit.core.errors import InvalidError
from flowjit.core.op import forget_plans
from flowjit.distributed._process_group import LEAVING, DistError, ProcessGroup, Work, joined
from flowjit.runtime import settings, system
from flowjit.runtime.cuda import driver

# Launchers put the number of processes that they have started in one of these.
_SIZE_VARIABLES = ("WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS")
# When a rank aborts, the launcher drops any of its output that it has not yet forwarded.
_FLUSH_SECONDS = 0.3


class group:
    """`WORLD` is the group of all ranks."""

    WORLD: ProcessGroup | None = None
    NON_GROUP_MEMBER = -100  # What `new_group` gives a rank that is not in the group.


GroupMember = group
_OUTSIDE = group.NON_GROUP_MEMBER


# This rank's notices that it left earlier groups. Some ranks may not have received them yet.
_leave_calls: list[Work] = []
_failures: list[str] = []  # Of earlier groups. MPI may still hold their requests.


def _end_job() -> None:
    try:
        sys.stdout.flush()
        sys.stderr.flush()
        time.sleep(_FLUSH_SECONDS)
    finally:
        if (module := sys.modules.get("mpi4py.MPI")) and module.Is_initialized():
            module.COMM_WORLD.Abort(1)
        # Before a rank has joined, only a signal makes the launcher end the others.
        os.kill(os.getpid(), signal.SIGKILL)


def _report_and_end(process: int, report: Any, *error: Any) -> None:
    try:
        report(*error)
    finally:
        if os.getpid() == process:
            _end_job()


def _end_job_on_exceptions() -> None:
    sys.excepthook = partial(_report_and_end, os.getpid(), sys.excepthook)


# A rank may fail before it joins. The children of one that has joined have the second variable.
if os.environ.get("PMI_SIZE", "1") != "1" and "LOCAL_WORLD_SIZE" not in os.environ:
    _end_job_on_exceptions()


def _leave_at_exit(process: int) -> None:
    """Tells the other ranks that this one has gone, or they would wait for it for ever."""
    if os.getpid() != process or mpi().Is_finalized():
        return
    if hasattr(sys, "last_value"):  # An exception, which the program's own excepthook reported.
        _end_job()
    try:
        if group.WORLD is not None:
            destroy_process_group()
        for call in _leave_calls:
            call.wait()
    except BaseException as error:
        _failures.append(str(error))
    if _failures:
        print(f"flowjit: {_failures[0]}", file=sys.stderr)
        _end_job()


def _finalize(process: int) -> None:
    """mpi4py would do this in a forked child too, which leaves the rank itself to hang."""
    module = sys.modules.get("mpi4py.MPI")
    if os.getpid() == process and module and module.Is_initialized() and not module.Is_finalized():
        module.Finalize()


@cache
def mpi() -> Any:
    """Imports MPI on first use. The import joins the job, which a loader's workers must not do."""
    try:
        import mpi4py
    except ModuleNotFoundError as error:
        error.add_note("It comes with an extra: pip install 'flowjit[distributed]'")
        raise
    chosen = mpi4py.rc.finalize
    if "mpi4py.MPI" not in sys.modules:
        mpi4py.rc.finalize = False
        atexit.register(_finalize, os.getpid())
    try:
        from mpi4py import MPI
    finally:
        mpi4py.rc.finalize = chosen  # Only the import reads it.

    if MPI.COMM_WORLD.size > 1:
        _end_job_on_exceptions()
        atexit.register(_leave_at_exit, os.getpid())
    return MPI


def _check_launcher(world: Any, rank: int, world_size: int) -> None:
    """Refuses a launcher that MPI does not know, under which each process would train alone."""
    claims = {
        name: os.environ[name] for name in _SIZE_VARIABLES if world.size == 1 and name in os.environ
    }
    wrong = [f"{name} is {size}" for name, size in claims.items() if size != "1"]
    wrong += [f"world_size is {world_size}"] * (world_size not in (-1, world.size))
    wrong += [f"rank is {rank}"] * (rank not in (-1, world.rank))
    if wrong:
        raise ValueError(
            f"{wrong[0]}, but to MPI this is rank {world.rank} of {world.size}; start the program "
            "with the mpiexec of the MPI library that mpi4py loads: mpiexec -n 2 python train.py"
        )


def _configure_rank(world: Any) -> None:
    """Takes a share of the machine's cores, and sets the variables that `torchrun` would."""
    machine, cores = world.Split_type(mpi().COMM_TYPE_SHARED), system.allowed_cores()
    settings.share_cores(sum(bool(cores & other) for other in machine.allgather(cores)))
    forget_plans()
    driver.local_rank = machine.rank
    os.environ.update(
        RANK=str(world.rank),
        WORLD_SIZE=str(world.size),
        LOCAL_RANK=str(machine.rank),
        LOCAL_WORLD_SIZE=str(machine.size),
    )
    machine.Free()


def _seconds(op: str, timeout: timedelta | None) -> float:
    timeout = timedelta(minutes=30) if timeout is None else timeout
    if not isinstance(timeout, timedelta) or timeout <= timedelta():
        raise arguments.wrong_type(op, "timeout", "a positive timedelta", timeout)
    return timeout.total_seconds()


@checked
def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
) -> None:
    """Joins the ranks that `mpiexec` has started. Without it, this is the only rank.

    A collective raises if it has waited for `timeout`, which is 30 minutes by default.
    """
    require_choice("backend", backend, None, "mpi", "gloo")
    require_choice("init_method", init_method, None, "env://")
    seconds = _seconds("init_process_group", timeout)
    if group.WORLD is not None:
        raise ValueError("a group already exists; call destroy_process_group() first")
    if _failures:
        raise DistError(f"an earlier group has failed: {_failures[0]}")
    # MPI waits in native code for all ranks to join, so only this can limit the wait.
    faulthandler.dump_traceback_later(seconds, file=2, exit=True)
    try:
        world = mpi().COMM_WORLD
        _check_launcher(world, rank, world_size)
        while _leave_calls:
            _leave_calls[0].wait()
            old = _leave_calls.pop(0)._group
            old.control.Free(), old.data.Free()
        _configure_rank(world)
        group.WORLD = ProcessGroup(world, seconds, list(range(world.size)))
        joined.append(group.WORLD)
    finally:
        faulthandler.cancel_dump_traceback_later()


def get_group(op: str, given: object = None) -> ProcessGroup:
    if group.WORLD is None:
        raise ValueError(f"{op}: there is no process group; call init_process_group() first")
    if given is None:
        return group.WORLD
    if is_outside(given):
        raise ValueError(f"{op}: this rank is not in the group")
    if not isinstance(given, ProcessGroup):
        raise arguments.wrong_type(op, "group", "None or from new_group", given)
    if given not in joined:
        raise ValueError(f"{op}: the group has been destroyed")
    return given


def is_outside(given: object) -> bool:
    return type(given) is int and given == _OUTSIDE


@checked
def new_group(
    ranks: Any = None, timeout: timedelta | None = None, backend: str | None = None
) -> Any:
    """A group of these ranks, in ascending order. Every rank of the job must make the same call."""
    world, seconds = get_group("new_group"), _seconds("new_group", timeout)
    require_choice("backend", backend, None, "mpi", "gloo")
    members = sorted(
        arguments.integers("new_group", "ranks", [*(world.ranks if ranks is None else ranks)])
    )
    if len({*members} & {*world.ranks}) != len(members):
        raise ValueError(f"ranks must be distinct and from 0 to {world.size - 1}, not {members}")
    world.enqueue(f"calls new_group of {members}").wait()
    if not (part := world.control.Split(0 if world.rank in members else mpi().UNDEFINED)):
        return _OUTSIDE
    joined.append(ProcessGroup(part, seconds, members))
    part.Free()
    return joined[-1]


def _forget_group() -> None:
    group.WORLD = None
    settings.share_cores(1)
    forget_plans()


def destroy_process_group(group: object = None) -> None:
    """Leaves a subgroup, or by default all groups.

    It does not wait for the others, since an exception may be pending.
    """
    if is_outside(group):
        return
    leaving = [get_group("destroy_process_group", group)]
    if leaving[0] is GroupMember.WORLD:
        leaving = joined.copy()
        _forget_group()
    for left in leaving:
        joined.remove(left)
        with suppress(DistError):
            _leave_calls.append(left.enqueue(LEAVING))
            left.poll()
        if left.failure:
            _failures.append(left.failure)


def is_available() -> bool:
    """Whether mpi4py is installed."""
    return find_spec("mpi4py") is not None


def is_initialized() -> bool:
    return group.WORLD is not None


def get_rank(group: object = None) -> int:
    """This process's number in the group, from 0. It is -1 outside the group."""
    return -1 if is_outside(group) else get_group("get_rank", group).rank


def get_world_size(group: object = None) -> int:
    """The number of ranks. It is -1 outside the group."""
    return -1 if is_outside(group) else get_group("get_world_size", group).size


def get_process_group_ranks(group: object) -> list[int]:
    """The number in the job of each rank of the group."""
    return get_group("get_process_group_ranks", group).ranks.copy()


@checked
def get_global_rank(group: object, group_rank: int) -> int:
    """A rank's number in the job, from that in the group."""
    ranks = get_group("get_global_rank", group).ranks
    arguments.require_range("group_rank", group_rank, 0, len(ranks) - 1)
    return ranks[group_rank]


def position(group: ProcessGroup, name: str, rank: int) -> int:
    if rank not in group.ranks:
        is_range = group.ranks[-1] == group.size - 1
        wanted = f"a rank from 0 to {group.size - 1}" if is_range else f"one of {group.ranks}"
        raise InvalidError(f"{name} must be {wanted}, not {rank}")
    return group.ranks.index(rank)


@checked
def get_group_rank(group: object, global_rank: int) -> int:
    """A rank's number in the group, from that in the job."""
    return position(get_group("get_group_rank", group), "global_rank", global_rank)


def get_backend(group: object = None) -> str:
    get_group("get_backend", group)
    return "mpi"
