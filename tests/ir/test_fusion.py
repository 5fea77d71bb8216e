"""Each pass of fusion, on programs that are written out here and run in the interpreter."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings

from flowjit.ir import combiners
from flowjit.ir.dtypes import I64
from flowjit.ir.fusion import fuse_program
from flowjit.ir.fusion.convert import to_step
from flowjit.ir.fusion.dce import eliminate_dead_code
from flowjit.ir.fusion.group import Unfusible
from flowjit.ir.fusion.limits import Limits
from flowjit.ir.fusion.linker import Linker
from flowjit.ir.fusion.producer import fuse_producers
from flowjit.ir.fusion.rename import rename_overwritten
from flowjit.ir.fusion.sibling import fuse_siblings
from flowjit.ir.interpreter.kernel import run_program
from flowjit.ir.interpreter.loops import Pointer
from flowjit.ir.kernel import (
    Access,
    Axis,
    Body,
    Kernel,
    Memory,
    Program,
    Reduction,
    Store,
    TileLoop,
)
from flowjit.ir.kernel import read as read_operand
from flowjit.ir.kernel import state as state_of
from flowjit.ir.scalar import IRError
from flowjit.ir.verify import verify_program
from flowjit.lowering import scheduler
from flowjit.lowering.target import find_target
from tests.support import by_tier, generators, seeded

LIMITS = Limits(rows=2, block_bytes=2**20)


class Builder:
    """Builds a program of int64, in which every order of a sum gives the same result.

    An operand is a tuple: a buffer, an offset, and then a stride for each axis.
    """

    def __init__(self):
        self.buffers, self.kernels = [], []

    def buffer(self, role, length):
        self.buffers.append(Memory(role, len(self.buffers), I64, range(length)))
        return len(self.buffers) - 1

    def add(self, name, extents, target, function, *sources, summed=()):
        """`target = function(*sources)`, summed over the axes in `summed`."""
        operands = [*sources, target]
        value, reductions = function(*(read_operand(k, I64) for k in range(len(sources)))), ()
        if summed:
            value, reductions = state_of(0, 0, I64), (Reduction(combiners.sum_(I64), (value,)),)
        body = Body((I64,) * len(operands), (), reductions, (Store(len(sources), value),))
        axes = [
            Axis(n, k in summed, tuple(x[2 + k] for x in operands)) for k, n in enumerate(extents)
        ]
        axes.sort(key=lambda axis: axis.reduced)
        accesses = tuple(Access(*x[:2]) for x in operands)
        self.kernels.append(Kernel(tuple(axes), accesses, (), body, ops=(name,)))

    def steps(self):
        return [to_step(kernel, number) for number, kernel in enumerate(self.kernels)]

    def fused(self, limits=LIMITS):
        """The fused program, which must leave what the original does in inputs and outputs."""
        original = Program(tuple(self.buffers), tuple(self.kernels))
        verify_program(original, after="building")
        fused = fuse_program(original, limits)
        np.testing.assert_equal(_outcome(fused), _outcome(original))
        # Whatever fusion makes, each back end must be able to take.
        scheduler.schedule_program(fused, find_target("cpu"))
        return fused


def _outcome(program):
    arrays = [seeded(k).integers(-9, 10, len(x.span)) for k, x in enumerate(program.buffers)]
    assert run_program(program, list(map(Pointer, arrays)), ()) == 0
    return [a for a, x in zip(arrays, program.buffers, strict=True) if x.role != "temporary"]


def names(program):
    return [" ".join(kernel.ops) for kernel in program.kernels]


def same(x):
    return x


def triple(x):
    return x * 3


def minus(x, y):
    return x - y


def costly(x):
    for _ in range(20):
        x = x * x + 1
    return x


def three_buffers(*lengths):
    b = Builder()
    return b, *map(b.buffer, ("input", "temporary", "output"), lengths)


def test_joining_moves_accesses_and_widens_an_input_to_all_that_is_touched():
    b, x, _, out = three_buffers(4, 0, 4)
    b.add("", [4], (out, 0, 1), triple, (x, 0, 1))
    part = Program((b.buffers[x], b.buffers[1], b.buffers[out]._replace(number=0)), (*b.kernels,))
    linker = Linker()
    shared = linker.buffer(Memory("input", 0, I64, range(0)))
    for name, start in (("late", 9), ("early", 2)):
        result = linker.buffer(Memory("output", 0, I64, range(4)))
        linker.add(name, part, {0: Access(shared, start)}, [], [result])
    program = linker.program()
    assert program.buffers[shared].span == range(2, 13)
    assert [x.accesses[0] for x in program.kernels] == [Access(shared, 9), Access(shared, 2)]
    assert names(program) == ["late", "early"]


def test_pruning_drops_what_only_dead_kernels_read():
    b, x, first, out = three_buffers(8, 8, 8)
    b.add("feeds the dead", [8], (first, 0, 1), triple, (x, 0, 1))
    b.add("dead", [8], (b.buffer("temporary", 8), 0, 1), triple, (first, 0, 1))
    b.add("live", [8], (out, 0, 1), triple, (x, 0, 1))
    b.add("writes an input", [8], (x, 0, 1), triple, (x, 0, 1))
    steps = b.steps()
    assert eliminate_dead_code(steps, b.buffers) == steps[2:]


@pytest.mark.parametrize(
    ("length", "stride", "renamed"), [(8, 1, True), (7, 1, False), (4, 2, False)]
)
def test_a_value_is_renamed_only_if_all_of_it_is_overwritten(length, stride, renamed):
    b, x, _, out = three_buffers(8, 0, 8)
    b.add("first", [8], (out, 0, 1), triple, (x, 0, 1))
    b.add("second", [length], (out, 0, stride), triple, (out, 0, stride))
    first, second = rename_overwritten(b.steps(), list(b.buffers))
    assert (out not in first.writes) == renamed and second.reads.keys() == first.writes.keys()
    b.fused()


@pytest.mark.parametrize(
    ("extents", "view"),
    [([6, 4], (0, 1, 6)), ([24], (23, -1)), ([2, 12], (0, 12, 1)), ([4], (0, 7)), ([4], (5, 5))],
    ids=["transposed", "reversed", "reshaped", "diagonal", "antidiagonal"],
)
def test_a_producer_is_inlined_through_a_view(extents, view):
    b, x, made, out = three_buffers(40, 24, 24)
    b.add("make", [4, 6], (made, 0, 6, 1), minus, (x, 0, 10, 1), (x, 3, 0, 1))
    b.add("use", extents, (out, 0, *[*extents[1:], 1]), triple, (made, *view))
    assert names(b.fused()) == ["make use"]


@pytest.mark.parametrize(
    ("function", "rows", "count"), [(costly, 1, 1), (triple, 1, 1), (costly, 9, 2), (triple, 9, 2)]
)
def test_a_producer_is_not_computed_again_for_each_row(function, rows, count):
    b, x, made, out = three_buffers(8, 8, 72)
    b.add("make", [8], (made, 0, 1), function, (x, 0, 1))
    extents, view, dense = ([rows, 8], (0, 1), (8, 1)) if rows > 1 else ([8], (1,), (1,))
    b.add("use", extents, (out, 0, *dense), triple, (made, 0, *view))
    assert len(fuse_producers(b.steps(), b.buffers, LIMITS)) == count


def test_a_producer_is_not_inlined_past_a_write_to_its_source():
    b, x, made, out = three_buffers(8, 8, 8)
    b.add("make", [8], (made, 0, 1), triple, (x, 0, 1))
    b.add("overwrite", [8], (x, 0, 1), triple, (x, 0, 1))
    b.add("use", [8], (out, 0, 1), minus, (made, 7, -1), (x, 7, -1))
    assert len(fuse_producers(b.steps(), b.buffers, LIMITS)) == 3
    b.fused()


def test_a_producer_is_not_inlined_into_a_shifted_write_of_its_source():
    b, x, made, _ = three_buffers(9, 8, 0)
    b.add("make", [8], (made, 0, 1), triple, (x, 0, 1))
    b.add("shift", [8], (x, 1, 1), same, (made, 0, 1))
    assert names(b.fused()) == ["make", "shift"]


@pytest.mark.parametrize(("length", "count"), [(4096, 1), (4097, 2)])
def test_a_single_row_is_passed_over_twice_only_if_it_is_short(length, count):
    b, x, total, out = three_buffers(length, 1, length)
    b.add("sum", [length], (total, 0, 0), same, (x, 0, 1), summed=[0])
    b.add("centre", [length], (out, 0, 1), minus, (x, 0, 1), (total, 0, 0))
    assert len(b.fused().kernels) == count


@pytest.mark.parametrize(("axis", "count"), [(1, 1), (0, 2)])
def test_sibling_sums_merge_only_along_the_same_axes(axis, count):
    b, x, _, out = three_buffers(25, 0, 5)
    b.add("rows", [5, 5], (out, 0, 1, 0), same, (x, 0, 5, 1), summed=[1])
    other = b.buffer("output", 5), 0, axis, 1 - axis
    b.add("other", [5, 5], other, triple, (x, 0, 5, 1), summed=[axis])
    assert len(b.fused().kernels) == count


def test_a_sum_does_not_merge_with_one_over_more_axes():
    b, x, _, out = three_buffers(24, 0, 6)
    b.add("inner", [2, 3, 4], (out, 0, 3, 1, 0), same, (x, 0, 12, 4, 1), summed=[2])
    other = b.buffer("output", 2), 0, 1, 0, 0
    b.add("both", [2, 3, 4], other, triple, (x, 0, 12, 4, 1), summed=[1, 2])
    assert names(b.fused()) == ["inner", "both"]


@pytest.mark.parametrize(("rank", "count"), [(2, 1), (3, 2)])
def test_a_row_that_is_passed_over_twice_has_two_axes_at_most(rank, count):
    b, x, total, out = three_buffers(64, 1, 64)
    extents, gapped, none = [3] * rank, (16, 4, 1)[-rank:], (0,) * rank
    b.add("sum", extents, (total, 0, *none), same, (x, 0, *gapped), summed=range(rank))
    b.add("centre", extents, (out, 0, *gapped), minus, (x, 0, *gapped), (total, 0, *none))
    assert len(b.fused().kernels) == count


def test_a_long_chain_is_cut_into_kernels_of_bounded_size():
    b, x, _, _ = three_buffers(8, 0, 0)
    for _ in range(30):
        b.add("step", [8], (x, 0, 1), costly, (x, 0, 1))
    sizes = [len(kernel.body.nodes) for kernel in b.fused().kernels]
    assert 1 < len(sizes) < 10 and max(sizes) <= 240


def _sums_of_pairs(rows):
    """The table of pairs is far larger than what it is made from."""
    b, x, table, out = three_buffers(3 * rows, 40 * rows, rows)
    pairs = (x, 0, 3, 0, 1), (b.buffer("input", 120), 0, 0, 3, 1)
    b.add("pairs", [rows, 40, 3], (table, 0, 40, 1, 0), minus, *pairs, summed=[2])
    b.add("sums", [rows, 40], (out, 0, 1, 0), lambda x: x * x, (table, 0, 40, 1), summed=[1])
    return b.fused(Limits(rows=2, block_bytes=4096)), table


@pytest.mark.parametrize("rows", [96, 97, 211])
def test_a_large_temporary_is_made_a_block_at_a_time(rows):
    program, table = _sums_of_pairs(rows)
    assert isinstance(program.steps[0], TileLoop) and program.steps[0].iterations > 1
    assert len(program.buffers[table].span) < 40 * rows / 4


def test_a_sweep_with_one_turn_too_many_is_refused():
    program, _ = _sums_of_pairs(97)
    longer = replace(program.steps[0], iterations=program.steps[0].iterations + 1)
    with pytest.raises(IRError, match="leaves its buffer"):
        verify_program(replace(program, steps=(longer,)), after="stretching")


# Of a 4 by 4 matrix inside 25 elements: the offset and the strides.
_VIEWS = [(0, 4, 1), (0, 4, 1), (0, 1, 4), (15, -4, -1), (1, 4, 1), (0, 5, 1), (6, 5, 1)]


@settings(max_examples=by_tier(40, 200, 2000))
@given(generators)
def test_any_reads_and_writes_of_overlapping_views_keep_their_meaning(rng):
    def pick(choices):
        return choices[rng.integers(len(choices))]

    b = Builder()
    known = [b.buffer("input", 25) for _ in range(2)]
    for _ in range(rng.integers(2, 8)):
        sources = [(pick(known[-3:]), *pick([*_VIEWS, (0, 1, 0), (0, 0, 1)])) for _ in "ab"]
        if rng.random() < 0.5:
            known.append(b.buffer(pick(["temporary", "temporary", "output"]), 25))
            b.add("fill", [25], (known[-1], 0, 1), triple, (pick(known[:-1]), 0, 1))
        target, summed = (pick(known), *pick(_VIEWS)), pick([(), (), (), [0], [1]])
        if summed:
            target = target[0], 0, summed[0], 1 - summed[0]
        # One kernel may read what it writes only at the very element that it writes.
        if all(x[0] != target[0] or (x == target and not summed) for x in sources):
            b.add("step", [4, 4], target, minus, *sources, summed=summed)
    b.add("last", [25], (b.buffer("output", 25), 0, 1), same, (known[-1], 0, 1))
    b.fused()


@pytest.mark.parametrize(("length", "most"), [(8, 12), (2**20, 4)])
def test_a_sum_over_a_loop_keeps_few_large_terms_alive(length, most):
    b = Builder()
    x, total = b.buffer("input", 2 * length), b.buffer("input", length)
    for iteration in range(12):
        term, later = b.buffer("temporary", length), b.buffer("temporary", length)
        b.add("scan", [length], (term, 0, 1), triple, (x, iteration, 1))
        b.add("minus", [length], (later, 0, 1), minus, (total, 0, 1), (term, 0, 1))
        total = later
    b.buffers[total] = b.buffers[total]._replace(role="output")
    steps = b.steps()
    scans = zip(b.kernels[::2], steps[::2], strict=True)
    steps[::2] = [Unfusible(kernel, x.reads, x.writes) for kernel, x in scans]
    terms = {k for step in steps[::2] for k in step.writes}
    fused = fuse_siblings(fuse_producers(steps, b.buffers, LIMITS), b.buffers, LIMITS)
    assert max(len(terms & step.reads.keys()) for step in fused) == most
