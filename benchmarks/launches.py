"""Counts what a ResNet-50 training step asks of a GPU, and times the host. It needs no GPU.

    python -m benchmarks.launches

The step is that of the other benchmarks, in float32 at 224x224, and is scheduled for an H100. The
driver is a stand-in whose functions return at once, so the host's time leaves out the real
driver's own, which is a few microseconds for each launch.
"""

from array import array
from collections import Counter
from collections.abc import Callable
from statistics import median
from time import thread_time
from typing import Any, NamedTuple

import click

import flowjit as flow
from benchmarks import counting_driver
from flowjit.core.executable import Executable, planned
from flowjit.runtime.native import abi
from flowjit.vision.models import resnet50

MOST_LAUNCHES, MOST_SECONDS, MOST_SCRATCH = 600, 0.008, 200 * 10**6
_WARM_UP = 4  # Plans, replays and the optimiser's list are all cached by then.


class Counts(NamedTuple):
    launches: int
    kinds: Counter[str]  # The launches, by the ops that are fused in them.
    seconds: list[float]  # Of the host's processor, for each step.
    workspace: int  # The bytes of temporaries in the largest plan.
    peak: int  # The most bytes in use, beyond the weights, their gradients and their momentum.


class Step:
    def __init__(self, batch: int) -> None:
        self.model = resnet50().cuda()
        self.optimizer = flow.optim.SGD(self.model.parameters(), 1e-4, 0.9)
        self.images = flow.empty(batch, 3, 224, 224, device="cuda")
        self.labels = flow.zeros(batch, dtype=flow.int64, device="cuda")

    def loss(self) -> Any:
        return flow.nn.functional.cross_entropy(self.model(self.images), self.labels)

    def gradients(self) -> Any:
        self.optimizer.zero_grad()
        (loss := self.loss()).backward()
        return loss

    def run(self) -> Any:
        loss = self.gradients()
        self.optimizer.step()
        return loss

    def saved_bytes(self) -> int:
        """What an eager forward pass keeps for backward."""
        before = flow.cuda.memory_allocated()
        loss = self.loss()
        return flow.cuda.memory_allocated() - before - loss.nbytes


def _workspace(work: Executable) -> int:
    plan = work.make_plan()
    return array("q", plan.__self__)[abi.WORKSPACE_BYTES]


def _timed(call: Callable[[], Any]) -> float:
    start = thread_time()
    call()
    return thread_time() - start


def count(step: Step, compiled: bool, runs: int = 0, by_kind: bool = False) -> Counts:
    call = flow.compile(step.run) if compiled else step.run
    planned.append(works := [])
    try:
        for _ in range(_WARM_UP):
            call()
    finally:
        planned.pop()
    flow.cuda.reset_peak_memory_stats()
    held, before = flow.cuda.memory_allocated(), counting_driver.launches()
    call()
    launches, peak = counting_driver.launches() - before, flow.cuda.max_memory_allocated() - held
    seconds, kinds = list(map(_timed, [call] * runs)), Counter[str]()
    if by_kind:
        with flow.profile() as profile:  # It would run the optimiser's ops one by one.
            (flow.compile(step.gradients) if compiled else step.gradients)()
        for row in profile.kernels():
            kinds[f"{row.schedule.partition('(')[0]}: {row.name}"] += row.calls
        kinds["the optimiser's step"] = launches - kinds.total()
    workspace = max(_workspace(x) for x in dict.fromkeys(works) if x.device != "cpu")
    return Counts(launches, kinds, seconds, workspace, peak)


def _verdict(value: float, most: float, text: Callable[[float], str]) -> str:
    return f"{text(value)} (target {text(most)}: {'met' if value <= most else 'missed'})"


def _report(batch: int, runs: int, by_kind: bool) -> None:
    step = Step(batch)
    eager, compiled = (count(step, x, runs, by_kind and x) for x in (False, True))
    saved = step.saved_bytes()

    def in_ms(seconds: float) -> str:
        return f"{1000 * seconds:.1f} ms"

    def in_gb(size: float) -> str:
        return f"{size / 1e9:.3f} GB"

    rows = {
        "Launches, compiled": _verdict(compiled.launches, MOST_LAUNCHES, str),
        "Launches, eager": eager.launches,
        "Host time, compiled, median": _verdict(median(compiled.seconds), MOST_SECONDS, in_ms),
        "Host time, compiled, least": in_ms(min(compiled.seconds)),
        "Host time, eager, median": in_ms(median(eager.seconds)),
        "Scratch: the largest workspace of one op": _verdict(eager.workspace, MOST_SCRATCH, in_gb),
        "Activations that are saved for backward": in_gb(saved),
        "The compiled plan's workspace, with those": in_gb(compiled.workspace),
        "Peak beyond weights and their state, compiled": in_gb(compiled.peak),
        "Peak beyond weights and their state, eager": in_gb(eager.peak),
    }
    click.echo(f"Batch {batch}")
    for name, value in (*rows.items(), *compiled.kinds.most_common()):
        click.echo(f"  {name:<48} {value}")


@click.command(help=__doc__)
@click.option("--batch", "batches", type=click.IntRange(1), multiple=True, default=(16, 1))
@click.option("--runs", type=click.IntRange(1), default=200, help="Steps to time.")
@click.option("--kinds", is_flag=True, help="List the compiled step's launches by kind.")
def main(batches: tuple[int, ...], runs: int, kinds: bool) -> None:
    for batch in batches:
        with counting_driver.counting():
            _report(batch, runs, kinds)


if __name__ == "__main__":
    main()
