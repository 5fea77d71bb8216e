"""A fuzzer for the reader of exported programs: it mutates a file's description, and runs that.

As a script, it takes a seed and a number of mutants to run as machine code.
"""

import copy
import random
import signal
import sys
import traceback
from collections import Counter
from contextlib import contextmanager, nullcontext
from functools import cache
from itertools import cycle, islice
from math import prod
from unittest import mock

import numpy as np

import flowjit as flow
from flowjit.core.errors import CHECK_ERRORS
from flowjit.core.modes import dispatch_mode
from flowjit.core.tensor import allocated
from flowjit.export import Dim, ExportError, export
from flowjit.export.compiled import BoundCase
from flowjit.ir.dtypes import to_numpy
from flowjit.ir.kernel import Kernel
from flowjit.runtime.array import LayoutError
from flowjit.runtime.native import abi
from tests.guards import Guard
from tests.interpreted import _interpret
from tests.program_files import assembled, loaded, parts, places, saved

NUMBERS = [0, 1, -1, 2, 3, 7, 64, 1000, 2**31, 2**40, 2**62, 2**63 - 1, -(2**63), 2**64, 0.5, 2.0]
OTHERS = [
    None,
    True,
    "",
    "load",
    "a b",
    "x\n",
    [],
    {},
    [[]],
    {"size": 0},
    {"bits": "7ff8" + "0" * 12},
]
MOST_ELEMENTS = 2**16


class Stateful(flow.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.out = flow.nn.Embedding(5, 4), flow.nn.Linear(4, 3)
        self.register_buffer("total", flow.zeros(3))

    def forward(self, ids, scale=2):
        y = self.out(flow.nn.functional.dropout(self.embed(ids), 0.5)).softmax(1)
        self.total += y.sum(0)
        return {"y": flow.cat([y * scale, y.cumsum(1)], 1), "rows": ids.shape[0] // 2}


def indexing(x, at):
    x.scatter_add_(1, at, x.gather(1, at // 2))
    return (at << at) % (at + 1), x.argmax(1), x.scatter_reduce(1, at, x + 1, "amax")


@cache
def seeds():
    """Small files that have every kind of statement, value and loop between them."""
    flow.manual_seed(0)
    rows, ids = [{0: Dim("rows", min=2)}], flow.zeros(3, 4, dtype=flow.int64)
    programs = [
        export(Stateful(), (ids[0], 3), dynamic_shapes=[*rows, None]),
        export(indexing, (flow.ones(3, 4), ids), dynamic_shapes=rows * 2),
        export(lambda x: (x.sort(1), x.topk(2)), (flow.ones(2, 9),), dynamic_shapes=rows),
        export(flow.linalg.inv_ex, (flow.ones(2, 3, 3),)),
        export(flow.linalg.inv_ex, (flow.ones(9, 9),)),
    ]
    return [parts(saved(x)) for x in programs]


def mutated(rng, lines):
    """Most changes keep a value's type, or else the reader would refuse nearly all at once."""
    lines = copy.deepcopy(lines)
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        everywhere = list(places(lines))
        owner, key = rng.choice(everywhere)
        old, dice = owner[key], rng.random()
        alike = [x[k] for x, k in everywhere if k == key and type(x[k]) is type(old)]
        if dice < 0.08:
            owner[key] = copy.deepcopy(rng.choice(OTHERS + NUMBERS))
        elif type(old) is bool:
            owner[key] = not old
        elif type(old) is int and dice < 0.8:
            owner[key] = old + rng.choice([-2, -1, 1, 2]) if dice < 0.5 else rng.choice(NUMBERS)
        elif type(old) is list and old and dice < 0.6:
            taken = old.pop(rng.randrange(len(old))) if dice < 0.4 else rng.choice(old)
            old[(k := rng.randrange(len(old) + 1)) : k] = [copy.deepcopy(taken)] * (dice > 0.25)
        else:
            owner[key] = copy.deepcopy(rng.choice(alike))
    return lines


class TooLarge(BaseException):
    """A valid program may take any time or memory. It is no `Exception`, so nothing catches it."""


class Unsafe(BaseException):
    """The interpreter has found what machine code would get wrong."""


@contextmanager
def time_limit(seconds):
    def stop(*_):
        raise TooLarge

    old = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, old)


def interpreted_plan(work, timer=None):
    program = work.program()
    signature = work.signature(program)
    counts = [x.span.size for x in program.buffers] + [x.numel for x in signature.outputs]
    for x in program.kernels:
        is_plain = isinstance(x, Kernel)
        counts += [prod(max(y.extent, 1) for y in x.axes)] if is_plain else [x.batch]
        counts += [] if is_plain else [length for _, length in x.scratch]
    if max(counts, default=0) > MOST_ELEMENTS:
        raise TooLarge

    def plan(*operands):
        results = tuple(allocated(x, "fuzz") for x in signature.outputs)
        try:
            status = _interpret(program, operands, results)
        except (AssertionError, IndexError) as error:
            raise Unsafe from error
        if status:
            signature.handlers[abi.FAILED_CHECK - abi.OVERLAP + status - 1](*operands)
        return results[0] if len(results) == 1 else results

    return plan


class PlannedGuard(Guard):
    def run(self, work, operands):
        work.plan or work.first_plan()  # It reports what cannot be scheduled, as any call does.
        return super().run(work, operands)


def call(program, rng):
    """At the example's sizes or near them, with indices that are mostly in range."""
    own = program.interface
    sizes = [x + rng.choice([0, 0, 1, 2]) for x in own.example]
    shapes = [x.shape_at(sizes) for x in own.inputs]
    if any(min(x, default=0) < 0 or prod(max(n, 1) for n in x) > MOST_ELEMENTS for x in shapes):
        raise TooLarge
    values = np.random.default_rng(rng.getrandbits(32))
    arrays = [
        np.asarray(values.uniform(0, 4, shape)).astype(to_numpy(x.dtype))
        for x, shape in zip(own.inputs, shapes, strict=True)
    ]
    program.module()._run((), *map(flow.tensor, arrays))


def outcome(data, rng, in_interpreter=True):
    """Raises unless the file runs, or fails with an error that a caller can expect."""
    interpreting = mock.patch.object(BoundCase, "make_plan", interpreted_plan)
    try:
        program = loaded(data)
    except ExportError:
        return "refused by load"
    try:
        with interpreting if in_interpreter else dispatch_mode(PlannedGuard(), all_threads=True):
            with time_limit(2) if in_interpreter else nullcontext():
                str(program)
                call(program, rng)
    except ExportError as error:
        return "stopped in a routine" if "was stopped" in str(error) else "refused by a call"
    except (*CHECK_ERRORS.values(), LayoutError) as error:
        # A check's message is the file's, but an error from inside has no such frame.
        if type(error) is IndexError and "_check_failed" not in frames(error):
            raise
        return "failed a check"
    except TooLarge:
        return "too large"
    return "ran"


def frames(error):
    return [frame.f_code.co_name for frame, _ in traceback.walk_tb(error.__traceback__)]


def mutant(seed):
    """An odd seed changes only routines, if there are any. No verifier proves their bounds."""
    lines, blocks = (rng := random.Random(seed)).choice(seeds())
    chosen = [k for k, x in enumerate(lines) if "arrays" in x and seed % 2] or range(len(lines))
    new = dict(zip(chosen, mutated(rng, [lines[k] for k in chosen]), strict=True))
    return assembled([new.get(k, x) for k, x in enumerate(lines)], blocks)


def fuzz(numbers):
    found = Counter()
    for seed in numbers:
        try:
            found[outcome(mutant(seed), random.Random(seed))] += 1
        except BaseException as error:
            error.add_note(f"The mutant's seed is {seed}.")
            raise
    return found


def fuzz_machine_code(first, count):
    """Runs mutants between guard pages, so that any access outside a buffer crashes.

    Machine code cannot be interrupted, so it gets only those that the interpreter finishes. One may
    end otherwise here, as when it reads memory that it never wrote, or cannot be vectorised.
    """
    wanted = cycle(["ran", "stopped in a routine"])
    numbers = iter(range(first + 1, first + 10**6, 2))
    for expected in islice(wanted, count):
        seed = next(x for x in numbers if outcome(mutant(x), random.Random(x)) == expected)
        print(f"{seed}: {expected}, and then", end=" ", flush=True)
        print(outcome(mutant(seed), random.Random(seed), in_interpreter=False))


if __name__ == "__main__":
    fuzz_machine_code(*map(int, sys.argv[1:]))
