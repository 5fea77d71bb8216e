"""Compares plans that come from templates with plans made from scratch. It compiles nothing."""

import sys
from array import array
from collections import Counter, defaultdict
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from unittest.mock import patch

import flowjit as flow
from flowjit.compiler.trace_cache import CompiledTrace
from flowjit.core.op import Specialization, forget_plans
from flowjit.core.specialization import Lowering
from flowjit.ir.sizes import Symbolic
from flowjit.lowering import scheduler
from flowjit.runtime import plan, settings, steps, templates
from flowjit.runtime.cache import lookup

# Where sizes are hashed. These files treat sizes that hash apart as different, which is safe there.
MAY_HASH = {"sizes.py", "scalar.py", "form_kernels.py", "trace_cache.py", "link.py"}

# Every small size, and both sides of each power of two and of its multiple of 3.
SIZES = sorted(
    {*range(20), *((m << k) + d for m in (2, 3) for k in range(3, 17) for d in (-1, 0, 1))}
)


class Checker:
    def __init__(self):
        self.counts, self.hashed_in = Counter(), set()

    def check(self, work):
        if isinstance(work, Specialization):
            work = self._respecialized(work)
        elif not isinstance(work, CompiledTrace):
            return
        hits = work.plan_templates.hits
        bound = work.make_plan().__self__
        if work.plan_templates.hits == hits:
            self.counts[type(work), "planned"] += 1
            return
        self.counts[type(work), "rebound"] += 1
        program = work.program()
        fresh = plan.encode(program, work.signature(program), bound.kept, work.precompile_hint())
        assert array("q", bound).tolist() == array("q", fresh).tolist(), (work.name, work.sizes)

    def _respecialized(self, work):
        work = Specialization(work.op, work.key)
        fresh = Lowering(work.op, work.attributes, work.kinds)
        described = [[(x.form, x.shape, x.strides) for x in y.outputs] for y in (work, fresh)]
        assert described[0] == described[1], (work.name, work.sizes)
        if work.can_defer and len(work.written) < 2:
            stub = work.stub.__self__
            assert stub == work._encode_stub(work.sizes, stub.kept), (work.name, work.sizes)
        facts = fresh.facts()
        assert tuple(getattr(work, name) for name in facts._fields) == facts
        return work

    def share_rebound(self, kind):
        rebound = self.counts[kind, "rebound"]
        return rebound / (rebound + self.counts[kind, "planned"])


@contextmanager
def checking(target=None, threads=2):
    """Yields a `Checker`. No plan may run in the block, since kernels get made-up addresses."""
    checker, addresses = Checker(), defaultdict(count(1).__next__)
    target = target or settings.cpu_target()

    def schedule(program, hint, load, _, **options):
        return scheduler.schedule_program(program, target, **options)

    def logged_hash(size):
        frame = sys._getframe(1)
        while "flowjit" not in (path := Path(frame.f_code.co_filename)).parts:
            frame = frame.f_back
        if path.parent.name != "fusion":
            checker.hashed_in.add(path.name)
        return object.__hash__(size)

    flow.zeros(1)  # Loads the runtime.
    forget_plans()
    templates.counts.clear()
    try:
        with (
            patch.object(steps, "schedule_and_load", schedule),
            patch.object(lookup, "address_of", lambda variant, hint: addresses[variant]),
            patch.object(settings, "threads", lambda: threads),
            patch.object(Symbolic, "__hash__", logged_hash),
        ):
            yield checker
    finally:
        forget_plans()
    assert checker.hashed_in <= MAY_HASH, checker.hashed_in
    assert templates.counts.keys() <= {"made", "rejected"}, templates.counts
