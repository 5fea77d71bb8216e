"""Runs one call in PyTorch and in flowjit, and compares what comes of it."""

import warnings

import numpy as np
import pytest
import torch

import flowjit as flow
from tests import support


def to_torch(array):
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def to_numpy(tensor):
    if tensor.dtype is torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(support.numpy_dtype("bfloat16"))
    return tensor.numpy()


def _converted(convert, arguments):
    return [convert(x.copy(order="K")) if isinstance(x, np.ndarray) else x for x in arguments]


def assert_agree(call, *arguments, ulps=0, scale=None):
    """`call` takes the library, then the arguments with each array as a tensor of its own."""
    try:
        with warnings.catch_warnings(action="ignore"):
            expected = call(torch, *_converted(to_torch, arguments))
    except Exception as error:
        builtin = next(kind for kind in type(error).__mro__ if kind.__module__ == "builtins")
        with pytest.raises(builtin):
            call(flow, *_converted(flow.from_numpy, arguments))
        return
    actual = call(flow, *_converted(flow.from_numpy, arguments))
    if isinstance(expected, torch.Tensor):
        support.assert_same(actual, to_numpy(expected), ulps, scale)
    else:
        assert actual == expected
