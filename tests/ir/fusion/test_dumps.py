"""A dump before and after each fusion pass. A line with - is before only, one with + after only."""

from textwrap import dedent

from flowjit.ir.fusion import after_each_pass
from flowjit.ir.fusion.limits import Limits
from flowjit.ir.printer import print_program
from tests.ir.fusion.builder import LIMITS, minus, same, three_buffers, triple


def check(b, name, diff, limits=LIMITS):
    """Compares the program before the first run of the pass `name`, and after it, with `diff`."""
    lines = dedent(diff).strip("\n").splitlines()
    names, programs = zip(*after_each_pass(b.program(), limits), strict=True)
    around = (b.program(), *programs)[names.index(name) :][:2]
    for program, other in zip(around, "+-", strict=True):
        assert print_program(program).splitlines() == [x[2:] for x in lines if x[0] != other]


def test_rename_overwritten():
    b, x, _, _ = three_buffers(8, 0, 0)
    b.add("first", [8], (x, 0, 1), same, (x, 0, 1))
    b.add("second", [8], (x, 0, 1), same, (x, 0, 1))
    diff = """
      kernel @main.0 of first {
        i0 in 0..8 parallel
        %x0 = input0[i0] : i64
    -   %x1 = input0[i0] : i64
    +   %x1 = temporary3[i0] : i64
        %0 = read %x0 : i64
        store %0 to %x1
      }
      kernel @main.1 of second {
        i0 in 0..8 parallel
    -   %x0 = input0[i0] : i64
    +   %x0 = temporary3[i0] : i64
        %x1 = input0[i0] : i64
        %0 = read %x0 : i64
        store %0 to %x1
      }
    """
    check(b, "rename_overwritten", diff)


def test_eliminate_dead_code():
    b, x, unread, out = three_buffers(8, 8, 8)
    b.add("live", [8], (out, 0, 1), same, (x, 0, 1))
    b.add("dead", [8], (unread, 0, 1), same, (x, 0, 1))
    diff = """
      kernel @main.0 of live {
        i0 in 0..8 parallel
        %x0 = input0[i0] : i64
        %x1 = output2[i0] : i64
        %0 = read %x0 : i64
        store %0 to %x1
      }
    - kernel @main.1 of dead {
    -   i0 in 0..8 parallel
    -   %x0 = input0[i0] : i64
    -   %x1 = temporary1[i0] : i64
    -   %0 = read %x0 : i64
    -   store %0 to %x1
    - }
    """
    check(b, "eliminate_dead_code", diff)


def test_fuse_producers():
    b, x, made, out = three_buffers(8, 8, 8)
    b.add("triple", [8], (made, 0, 1), triple, (x, 0, 1))
    b.add("flip", [8], (out, 0, 1), same, (made, 7, -1))
    diff = """
    - kernel @main.0 of triple {
    + kernel @main.0 of triple, flip {
        i0 in 0..8 parallel
    -   %x0 = input0[i0] : i64
    -   %x1 = temporary1[i0] : i64
    +   %x0 = input0[-1*i0 + 7] : i64
    +   %x1 = output2[i0] : i64
        %0 = read %x0 : i64
        %1 = mul %0, 3 : i64
        store %1 to %x1
      }
    - kernel @main.1 of flip {
    -   i0 in 0..8 parallel
    -   %x0 = temporary1[-1*i0 + 7] : i64
    -   %x1 = output2[i0] : i64
    -   %0 = read %x0 : i64
    -   store %0 to %x1
    - }
    """
    check(b, "fuse_producers", diff)


def test_fuse_siblings():
    b, x, _, out = three_buffers(8, 0, 8)
    b.add("copy", [8], (out, 0, 1), same, (x, 0, 1))
    b.add("triple", [8], (b.buffer("output", 8), 0, 1), triple, (x, 0, 1))
    diff = """
    - kernel @main.0 of copy {
    + kernel @main.0 of copy, triple {
        i0 in 0..8 parallel
        %x0 = input0[i0] : i64
        %x1 = output2[i0] : i64
    +   %x2 = output3[i0] : i64
        %0 = read %x0 : i64
    +   %1 = mul %0, 3 : i64
        store %0 to %x1
    +   store %1 to %x2
      }
    - kernel @main.1 of triple {
    -   i0 in 0..8 parallel
    -   %x0 = input0[i0] : i64
    -   %x1 = output3[i0] : i64
    -   %0 = read %x0 : i64
    -   %1 = mul %0, 3 : i64
    -   store %1 to %x1
    - }
    """
    check(b, "fuse_siblings", diff)


def test_form_tile_loops():
    """The temporary has rows of 800 bytes, and a block may take a quarter of the limit: 2 rows."""
    b, x, table, out = three_buffers(20, 1000, 10)
    pairs = (x, 0, 2, 0, 1), (b.buffer("input", 200), 0, 0, 2, 1)
    b.add("inner", [10, 100, 2], (table, 0, 100, 1, 0), minus, *pairs, summed=[2])
    b.add("outer", [10, 100], (out, 0, 1, 0), same, (table, 0, 100, 1), summed=[1])
    *_, (_, before), (name, after), _ = after_each_pass(b.program(), Limits(2, block_bytes=6400))

    def outline(program):
        lines = print_program(program).splitlines()
        return [x for x in lines if x.lstrip().startswith(("for", "kernel", "i0", "%x"))]

    assert name == "form_tile_loops"
    assert outline(before) == [
        "kernel @main.0 of inner {",
        "  i0 in 0..10 parallel",
        "  %x0 = input0[2*i0 + i2] : i64",
        "  %x1 = input3[2*i1 + i2] : i64",
        "  %x2 = temporary1[100*i0 + i1] : i64",
        "kernel @main.1 of outer {",
        "  i0 in 0..10 parallel",
        "  %x0 = temporary1[100*i0 + i1] : i64",
        "  %x1 = output2[i0] : i64",
    ]
    assert outline(after) == [
        "for iteration in 0..5 {",
        "  kernel @main.0 of inner {",
        "    i0 in 0..2 parallel",
        "    %x0 = input0[2*i0 + i2 + 4*iteration] : i64",
        "    %x1 = input3[2*i1 + i2] : i64",
        "    %x2 = temporary1[100*i0 + i1] : i64",
        "  kernel @main.1 of outer {",
        "    i0 in 0..2 parallel",
        "    %x0 = temporary1[100*i0 + i1] : i64",
        "    %x1 = output2[i0 + 2*iteration] : i64",
    ]
