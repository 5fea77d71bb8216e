"""Temporaries that are in use together never overlap, and the others share memory."""

import random
from itertools import chain, combinations

import flowjit as flow
from flowjit.ir.kernel import Memory
from flowjit.ir.sizes import Span
from flowjit.runtime import native_library
from flowjit.runtime.workspace import place_temporaries
from tests.support import SEED


def temporaries(lengths):
    return [Memory("temporary", k, flow.uint8, Span(0, n)) for k, n in enumerate(lengths)]


def test_a_chain_needs_two_blocks():
    placement = place_temporaries(temporaries([100] * 5), [[0], [0, 1], [1, 2], [2, 3], [3, 4]])
    assert placement.offsets == {0: 0, 1: 128, 2: 0, 3: 128, 4: 0}
    assert placement.ends == [128, 256, 256, 256, 256]


def test_random_lifetimes_in_native_code_and_in_python(monkeypatch):
    flow.zeros(1)
    rng = random.Random(SEED)
    for _ in range(300):
        lengths = [rng.choice([0, 64, 128, 640, 2**40]) for _ in range(12)]
        uses = [rng.choices(range(12), k=rng.randrange(4)) for _ in range(rng.randrange(14))]
        offsets, ends = placement = place_temporaries(temporaries(lengths), uses)
        for time, end in enumerate(ends):
            live = {*chain(*uses[: time + 1])} & {*chain(*uses[time:])}
            blocks = [(offsets[k], offsets[k] + lengths[k]) for k in live]
            assert end == max([stop for _, stop in blocks], default=0)
            assert all(a[1] <= b[0] or b[1] <= a[0] for a, b in combinations(blocks, 2))
        with monkeypatch.context() as patch:
            patch.setattr(native_library, "loaded", None)
            assert place_temporaries(temporaries(lengths), uses) == placement
