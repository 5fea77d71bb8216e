"""`Builder.fused` also checks in the interpreter that each pass keeps the results."""

import pytest

from tests.ir.fusion.builder import LIMITS, Builder, names, same, triple
from tests.support import seeded

ON_GPU = LIMITS._replace(launch_points=16)


def _in_place(b, name, buffer, length, function=triple):
    b.add(name, [length], (buffer, 0, 1), function, (buffer, 0, 1))


def test_only_small_equal_maps_are_merged():
    b = Builder()
    for name, length in zip("abcdef", (8, 9, 8, 17, 17, 9), strict=True):
        _in_place(b, name, b.buffer("input", length), length)
    _in_place(b, "g", b.buffer("input", 8), 8, lambda x: x + 1)
    assert sorted(names(b.fused(ON_GPU))) == ["a c", "b f", "d", "e", "g"]
    assert names(b.fused()) == list("abcdefg")


def test_a_map_does_not_pass_its_reader():
    b = Builder()
    first, second, total = b.buffer("input", 8), b.buffer("input", 8), b.buffer("output", 8)
    _in_place(b, "a", first, 8)
    b.add("reverse", [8], (total, 7, -1), same, (first, 0, 1))
    b.add("sum", [4], (second, 0, 0), same, (first, 1, 2), summed=[0])
    _in_place(b, "b", second, 8)
    assert not any({"a", "b"} <= set(x.split()) for x in names(b.fused(ON_GPU)))


def test_a_kernel_has_a_limited_number_of_operands():
    b = Builder()
    for _ in range(30):
        _in_place(b, "a", b.buffer("input", 8), 8)
    assert [len(x.ops) for x in b.fused(ON_GPU).kernels] == [16, 14]


@pytest.mark.parametrize("seed", range(10))
def test_random_maps_over_a_few_buffers(seed):
    b, rng = Builder(), seeded(seed)
    buffers = [b.buffer("input", 12) for _ in range(8)]
    for _ in range(24):
        target, source = ((int(k), int(rng.integers(7)), 1) for k in rng.choice(buffers, 2, False))
        b.add("map", [int(rng.integers(4, 6))], target, triple, source)
    assert len(b.fused(ON_GPU).kernels) <= len(b.fused().kernels)
