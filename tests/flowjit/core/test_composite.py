"""A composite's annotations are read at its first call, so no import shows a wrong one."""

from __future__ import annotations

import gc
from types import FunctionType

import pytest

from flowjit.core.composite import _Checker, checked
from tests.manual import MODULES


def test_every_annotation_has_a_check():
    code = checked(lambda: None).__code__
    gc.unfreeze()  # `get_objects` leaves out what conftest.py has frozen.
    gc.collect()
    found = [x for x in gc.get_objects() if type(x) is FunctionType and x.__code__ is code]
    gc.freeze()
    ours = [x for x in found if x.__module__.startswith("flowjit")]
    names = {_Checker(x.__name__, x.__wrapped__).op for x in ours}
    assert "flowjit.distributed" in {x.__name__ for x in MODULES}
    assert {"trace", "init_process_group", "all_reduce"} <= names


def test_an_unknown_annotation_is_refused():
    @checked
    def scaled(factor: complex):
        return factor

    with pytest.raises(TypeError, match=r"no check is known for .*factor"):
        scaled(1)
