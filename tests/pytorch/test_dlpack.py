import pytest
import torch

import flowjit as flow
from tests.support import python

_WITH_JAX = """
import jax.numpy as jnp, pytest, flowjit as flow

for dtype in (jnp.float32, jnp.bfloat16, jnp.bool_):
    theirs = jnp.ones(4, dtype)
    for source in (theirs, theirs.__dlpack__()):
        ours = flow.from_dlpack(source)
        assert ours.data_ptr() == theirs.unsafe_buffer_pointer()
        with pytest.raises(RuntimeError, match="read-only"):
            ours.zero_()
    assert flow.from_dlpack(theirs, copy=True).zero_().tolist() == [0] * 4
    print(theirs.tolist() == jnp.from_dlpack(ours).tolist() == [1] * 4)
"""


def test_a_jax_array_is_shared_and_never_written():
    """In a process of its own, since JAX warns of every later fork."""
    assert python("-c", _WITH_JAX).stdout.split() == ["True"] * 3


def test_a_pytorch_tensor_is_written_through_either_kind_of_capsule():
    theirs = torch.zeros(2)
    for source in (theirs, torch.utils.dlpack.to_dlpack(theirs)):
        flow.from_dlpack(source).add_(1)
    assert theirs.tolist() == [2, 2]


def test_a_lazily_negated_tensor_does_not_lose_its_sign():
    theirs = torch.tensor([1 + 2j]).conj().imag
    for convert in (flow.from_dlpack, flow.asarray):
        with pytest.raises(BufferError, match="resolve_neg"):
            convert(theirs)
        assert convert(theirs.resolve_neg()).tolist() == [-2]
