"""Runs exported programs in the IR interpreter, and compares them with the functions."""

from contextlib import contextmanager
from unittest.mock import patch

import numpy as np

import flowjit as flow
from flowjit.core.modes import DispatchMode, dispatch_mode
from flowjit.core.tensor import allocated
from flowjit.export.compiled import Constants
from flowjit.runtime.native import abi
from tests.interpreted import _interpret, _is_refused


class _Interpreter(DispatchMode):
    """Unlike `interpreting`, it takes routines too, so it suits only small tensors."""

    def run(self, work, operands):
        signature = work.signature(program := work.program())
        is_placed = any(isinstance(x, int) for x in signature.outputs)
        if is_placed or _is_refused(program, signature, operands):
            return (work.plan or work.first_plan())(*operands)
        with dispatch_mode(None):
            results = tuple(allocated(x, work.name) for x in signature.outputs)
        if status := _interpret(program, operands, results):
            return signature.handlers[abi.FAILED_CHECK - abi.OVERLAP + status - 1](*operands)
        if not results:
            return operands[signature.returned_position]
        return results[0] if len(results) == 1 else results


def _compute(self, work):
    given = [self.tensors[x.name] for x in work.case.module.parameters]
    made = _Interpreter().run(work, (*given, None))
    return made if isinstance(made, tuple) else [made]


@contextmanager
def without_compiling():
    """Interprets eager ops, exported programs, and the folding of their constants."""
    with (
        dispatch_mode(_Interpreter(), all_threads=True),
        patch.object(Constants, "compute", _compute),
    ):
        yield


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
