"""What each fusion pass does and refuses to do, on small programs run in the interpreter."""

from dataclasses import replace

import pytest
from hypothesis import given, settings

from flowjit.ir import fusion
from flowjit.ir.fusion import fuse_program
from flowjit.ir.fusion.dce import eliminate_dead_code
from flowjit.ir.fusion.group import Unfusible
from flowjit.ir.fusion.limits import Limits
from flowjit.ir.fusion.producer import fuse_producers
from flowjit.ir.fusion.rename import rename_overwritten
from flowjit.ir.fusion.sibling import fuse_siblings
from flowjit.ir.kernel import (
    TileLoop,
)
from flowjit.ir.scalar import IRError
from flowjit.ir.verify import verify_program
from tests.ir.fusion.builder import (
    LIMITS,
    Builder,
    costly,
    minus,
    names,
    same,
    three_buffers,
    triple,
)
from tests.support import by_tier, generators


def test_dce_drops_what_only_dead_kernels_read():
    b, x, first, out = three_buffers(8, 8, 8)
    b.add("feeds the dead", [8], (first, 0, 1), triple, (x, 0, 1))
    b.add("dead", [8], (b.buffer("temporary", 8), 0, 1), triple, (first, 0, 1))
    b.add("live", [8], (out, 0, 1), triple, (x, 0, 1))
    b.add("writes an input", [8], (x, 0, 1), triple, (x, 0, 1))
    steps = b.steps()
    assert eliminate_dead_code(steps, b.buffers, LIMITS) == steps[2:]


@pytest.mark.parametrize(
    ("length", "stride", "renamed"), [(8, 1, True), (7, 1, False), (4, 2, False)]
)
def test_a_value_is_renamed_only_if_all_of_it_is_overwritten(length, stride, renamed):
    b, x, _, out = three_buffers(8, 0, 8)
    b.add("first", [8], (out, 0, 1), triple, (x, 0, 1))
    b.add("second", [length], (out, 0, stride), triple, (out, 0, stride))
    first, second = rename_overwritten(b.steps(), list(b.buffers), LIMITS)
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
    """The table of pairs is much larger than the inputs that it is computed from."""
    b, x, table, out = three_buffers(3 * rows, 40 * rows, rows)
    pairs = (x, 0, 3, 0, 1), (b.buffer("input", 120), 0, 0, 3, 1)
    b.add("pairs", [rows, 40, 3], (table, 0, 40, 1, 0), minus, *pairs, summed=[2])
    b.add("sums", [rows, 40], (out, 0, 1, 0), lambda x: x * x, (table, 0, 40, 1), summed=[1])
    return b.fused(Limits(rows=2, block_bytes=4096)), table


@pytest.mark.parametrize("rows", [96, 97, 211])
def test_a_large_temporary_is_computed_a_block_at_a_time(rows):
    program, table = _sums_of_pairs(rows)
    assert isinstance(program.steps[0], TileLoop) and program.steps[0].iterations > 1
    assert program.buffers[table].span.size < 40 * rows / 4


def test_the_verifier_refuses_a_tile_loop_with_an_extra_iteration():
    program, _ = _sums_of_pairs(97)
    longer = replace(program.steps[0], iterations=program.steps[0].iterations + 1)
    with pytest.raises(IRError, match="leaves its buffer"):
        verify_program(replace(program, steps=(longer,)), after="stretching")


@pytest.mark.parametrize("position", range(len(fusion.PASSES)))
def test_a_verifier_error_names_the_faulty_pass(position, monkeypatch):
    def overrun(steps, buffers, limits):
        return [replace(step, extents=(9,)) for step in steps]

    b, x, _, out = three_buffers(8, 0, 8)
    b.add("copy", [8], (out, 0, 1), same, (x, 0, 1))
    passes = (*fusion.PASSES[:position], overrun, *fusion.PASSES[position:])
    monkeypatch.setattr(fusion, "PASSES", passes)
    with pytest.raises(IRError, match=r"(?s)^after overrun: operand 0 leaves .* i0 in 0..9"):
        fuse_program(b.program(), LIMITS)


# The offset and strides of some 4 by 4 views of 25 elements.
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
        # One kernel may read what it writes only at the same element that it writes.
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
    steps[::2] = [Unfusible(kernel, {*x.reads}, {*x.writes}) for kernel, x in scans]
    terms = {k for step in steps[::2] for k in step.writes}
    fused = fuse_siblings(fuse_producers(steps, b.buffers, LIMITS), b.buffers, LIMITS)
    assert max(len(terms & step.reads.keys()) for step in fused) == most
