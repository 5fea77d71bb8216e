"""Runs exported programs in the IR interpreter, and compares them with the functions."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np
import pytest

import flowjit as flow
from flowjit.core.modes import dispatch_mode
from flowjit.export.compiled import Constants
from tests.interpreted import Interpreter


def _compute(self, work, names):
    given = [self.tensors[name] for name in names]
    made = Interpreter(takes_all=True).run(work, (*given, None))
    return made if isinstance(made, tuple) else [made]


@contextmanager
def without_compiling():
    """Interprets eager ops, exported programs, and the folding of their constants."""
    with (
        dispatch_mode(Interpreter(takes_all=True), all_threads=True),
        patch.object(Constants, "compute", _compute),
    ):
        yield


@pytest.fixture(autouse=True)
def compiles_nothing():
    """Applies to every test of a module that imports it."""
    with without_compiling():
        yield


def numbers(*shape):
    return flow.tensor(np.random.default_rng(shape).integers(-9, 10, shape) / 4, dtype=flow.float32)


def assert_same(actual, expected, tolerance=1e-5):
    """`expected` may hold the tensors of any library, or NumPy arrays."""
    if isinstance(expected, dict):
        assert list(actual) == list(expected)
        actual, expected = list(actual.values()), list(expected.values())
    if isinstance(expected, tuple | list):
        for ours, theirs in zip(actual, expected, strict=True):
            assert_same(ours, theirs, tolerance)
    elif not hasattr(expected, "dtype"):
        assert (type(actual), actual) == (type(expected), expected)
    else:
        described = [(tuple(x.shape), str(x.dtype).split(".")[-1]) for x in (actual, expected)]
        assert described[0] == described[1]
        allowed = tolerance * actual.is_floating_point()
        ours, theirs = (np.array(x.tolist(), np.float64) for x in (actual, expected))
        np.testing.assert_allclose(ours, theirs, allowed, allowed)


def assert_like_eager(program, function, *args, tolerance=1e-5):
    """Returns False if the function raises, as the program then must."""
    try:
        flow.manual_seed(5)
        with flow.no_grad():
            expected = function(*args)
    except (RuntimeError, IndexError, ValueError, ZeroDivisionError) as error:
        try:
            program.module()(*args)
        except (RuntimeError, IndexError):
            return False
        raise AssertionError(f"the program did not raise {error!r}") from None
    flow.manual_seed(5)
    assert_same(program.module()(*args), expected, tolerance)
    return True
