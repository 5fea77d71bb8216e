"""`flowjit precompile`: caches every kernel that the given ops can need, at any size or stride."""

import multiprocessing
import os
import runpy
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial
from itertools import product
from pathlib import Path
from threading import Thread
from typing import NamedTuple

import flowjit.nn.functional  # noqa: F401  (Its ops are listed once it is imported.)
from flowjit.compiler.fake_mode import FAKE_GPU, FakeMode, fake_leaf
from flowjit.core.executable import Executable, planned
from flowjit.core.modes import dispatch_mode
from flowjit.core.promotion import promote_types
from flowjit.core.registry import OPS
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import BOOL, F32, F64, I32, I64, DType, compute_type
from flowjit.ir.kernel import Program
from flowjit.lowering import scheduler
from flowjit.lowering.schedule import KernelVariant
from flowjit.lowering.target import Target
from flowjit.runtime import native_library, settings
from flowjit.runtime.array import layout
from flowjit.runtime.cache import keys, lookup, store
from flowjit.runtime.cache.store import Entry

COMMON_DTYPES = (BOOL, I32, I64, F32, F64)


@dataclass(frozen=True)
class FakeSamples:
    """`Samples` that are fake tensors, so that running the examples computes nothing."""

    dtype: DType
    device: str = "cpu"
    requires_grad: bool = False

    def __call__(self, *shape: int, dtype: DType | None = None) -> Tensor:
        made = fake_leaf(layout(dtype or self.dtype, shape, None, self.device))
        return made.requires_grad_(made.is_floating_point()).clone() if self.requires_grad else made

    def positions(self, *shape: int, below: int) -> Tensor:
        return self(*shape, dtype=I64)

    def invertible(self, batch: int, order: int) -> Tensor:
        return self(batch, order, order)


def has_gradient(name: str) -> bool:
    entry = OPS[name]
    if F32 not in entry.dtypes:
        return False
    with dispatch_mode(FakeMode()):
        results = entry.examples(entry.function, FakeSamples(F32, requires_grad=True))
    return any((x[0] if isinstance(x, tuple) else x).requires_grad for x in results)


def variants_for(
    names: Sequence[str], dtypes: Sequence[DType], target: Target
) -> dict[KernelVariant, str]:
    """Maps each kernel variant that these ops can need, at any mix of `dtypes`, to its op."""
    # Mixed operands are promoted, and results are often masks, positions or the default float.
    promoted = dict.fromkeys([*dtypes, *(promote_types(*pair) for pair in product(dtypes, dtypes))])
    copied = dict.fromkeys([*promoted, *map(compute_type, promoted), BOOL, I32, I64, F32])
    mode, samples = FakeMode(), partial(FakeSamples, device=FAKE_GPU if target.is_gpu else "cpu")
    with dispatch_mode(mode):
        for entry, dtype in product(map(OPS.__getitem__, names), promoted):
            if dtype in entry.dtypes:
                entry.examples(entry.function, samples(dtype))
        for source in copied:
            OPS["copy"].examples(OPS["copy"].function, samples(source))
            for dtype in copied:
                samples(source)(2).to(dtype)
    return variants_of(mode.log, target)


def all_variants(program: Program, target: Target) -> list[KernelVariant]:
    return [variant for x in program.kernels for variant in scheduler.variants(x, target)]


def run_script(path: Path, arguments: Sequence[str]) -> list[Executable]:
    """Runs a program as `python` would, and returns what it launched."""
    executables: list[Executable] = []
    before = sys.argv, sys.path
    sys.argv, sys.path = [str(path), *arguments], [str(path.resolve().parent), *sys.path]
    planned.append(executables)
    try:
        runpy.run_path(str(path), run_name="__main__")
    except SystemExit as stop:
        if stop.code not in (None, 0):
            raise
    finally:
        planned.pop()
        sys.argv, sys.path = before
    return executables


def variants_of(executables: Sequence[Executable], target: Target) -> dict[KernelVariant, str]:
    """The variants specialised for these calls' strides, and the general ones for any strides."""
    exact = {
        launch.variant: executable.name
        for executable in dict.fromkeys(executables)
        for launch in scheduler.schedule_program(executable.program(target), target)[1]
    }
    general = {
        variant: executable.name
        for executable in reversed(dict.fromkeys(executables))
        for variant in all_variants(executable.program(target), target)
    }
    return general | exact


class Job(NamedTuple):
    """An entry that the cache lacks. `build` runs in another process."""

    key: str
    label: str
    target: Target
    build: Callable[[], bytes]


def missing(variants: dict[KernelVariant, str], target: Target) -> tuple[list[Job], int]:
    """Returns the jobs still to compile, the runtime first, and the number of entries wanted."""
    jobs: dict[str, Job] = {}
    # A GPU's kernels are launched by native code on the host.
    host = settings.cpu_target() if target.is_gpu else target
    key = keys.runtime_key(host)
    jobs[key] = Job(key, "runtime", host, partial(native_library.build_runtime, host))
    wanted = set(jobs)
    for variant, label in variants.items():
        alias = keys.alias(variant.describe(), target)
        if (entry := store.read_alias(alias)) is not None:
            wanted.add(entry.key)
            continue
        key, build = lookup.key_and_builder(variant)
        wanted.add(key)
        jobs[key] = Job(key, label, target, build)
        store.write_alias(alias, key)
    return [job for job in jobs.values() if store.read(job.key) is None], len(wanted)


def _init_worker() -> None:
    """Makes a worker ignore Ctrl-C, which the parent reports, and exit if the parent is killed."""

    def exit_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=exit_with_parent, daemon=True).start()


def compile_all(jobs: Sequence[Job], processes: int) -> Iterator[Job]:
    store.make_folders()
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(max(min(processes, len(jobs)), 1), context, _init_worker)
    try:
        futures = {pool.submit(job.build): job for job in jobs}
        for future in as_completed(futures):
            job = futures[future]
            toolchain = keys.toolchain(job.target.is_gpu)
            store.write(Entry(job.key, job.label, job.target.name, toolchain, future.result()))
            yield job
    finally:
        pool.shutdown(cancel_futures=True)
