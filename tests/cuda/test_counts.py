"""What the emulator counts: global traffic and launches. None of it is a speed."""

import pytest

import flowjit as flow

# Each call, with the least bytes that it could move for an element, and the most launches.
CALLS = {
    "masked_fill_": (lambda x, mask: x.masked_fill_(mask, 1), 9, 1),
    "isnan": (lambda x, mask: x.isnan(), 5, 1),
    "amin of rows": (lambda x, mask: x.amin(1), 4, 1),
    "amin of columns": (lambda x, mask: x.amin(0), 4, 2),
    "amin": (lambda x, mask: x.amin(), 4, 2),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_headline_op_is_coalesced(name, emulated):
    call, least, launches = CALLS[name]
    x = flow.randn(128, 1024, generator=flow.Generator().manual_seed(0))
    given = x.cuda(), (x > 0).cuda()
    emulated.counts.clear()
    call(*given)
    # A masked write may skip the one sector in 256 that has no element under the mask.
    assert 0.99 <= emulated.counts["sector bytes"] / (least * x.numel()) <= 1.1
    assert emulated.counts["launches"] <= launches
