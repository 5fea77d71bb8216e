"""Sharing memory with PyTorch, which only a real GPU can show."""

import pytest

import flowjit as flow
from tests.support import ON_GPU

pytestmark = pytest.mark.skipif(not ON_GPU, reason="needs a GPU: run `make gpu`")


@pytest.mark.parametrize("protocol", ["from_dlpack", "as_tensor"])
def test_work_on_another_stream_is_ordered_with_ours(gpu, protocol):
    import torch

    ours = flow.zeros(2**27, device="cuda")
    for _ in range(20):
        ours += 1
    with torch.cuda.stream(torch.cuda.Stream()):
        theirs = torch.from_dlpack(ours)
        for _ in range(20):
            theirs += 1
        if protocol == "as_tensor":
            torch.cuda.synchronize()  # PyTorch's array interface names no stream.
        back = getattr(flow, protocol)(theirs)
    assert back.data_ptr() == ours.data_ptr()
    assert back.amin().item() == back.amax().item() == 40
