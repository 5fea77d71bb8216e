"""Core calls no op. import-linter cannot see that, since ops are attached to Tensor as methods."""

import ast
import sys
from pathlib import Path

import numpy as np
import pytest

import flowjit as flow
from flowjit.core.registry import NAMESPACES
from flowjit.ir import scalar
from flowjit.runtime.array import Layout

CORE = Path(flow.core.__file__).parent
METHODS = NAMESPACES["method"]


def test_core_names_no_method_that_the_ops_attach():
    # The source does not say what these are called on, so they are left to the next test.
    ambiguous = {name for x in (str, set, np, np.ndarray, scalar, Layout) for name in dir(x)}
    names = METHODS.keys() - ambiguous - {"sub", "type"}  # As in `re.sub` and `device.type`.
    assert {"clone", "to", "copy_", "expand", "fill_", "detach", "requires_grad"} <= names
    found = [
        f"{path.name}:{node.lineno}: {ast.unparse(node)}"
        for path in CORE.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Attribute) and node.attr in names
    ]
    assert not found


@pytest.mark.mostly_interpreted
def test_core_calls_no_method_or_operator_at_run_time(monkeypatch):
    callers = set()

    def spy(name, function):
        def call(*args, **kwargs):
            callers.add((Path(sys._getframe(1).f_code.co_filename), name))
            return function(*args, **kwargs)

        return call

    for name, member in METHODS.items():
        if isinstance(member, property):
            monkeypatch.setattr(flow.Tensor, name, member.getter(spy(name, member.fget)))
        elif callable(member):
            monkeypatch.setattr(flow.Tensor, name, spy(name, member))

    x = flow.tensor(np.arange(1, 7), dtype=flow.float32).requires_grad_()
    y = x.view(2, 3).t() * 2
    y[1].mul_(y[1])  # A saved operand is overwritten, through a view.
    y.logit_(flow.tensor(0.25))  # A composite in place, with a tensor for a number.
    (y.floor() + flow.cat([y, y])[flow.tensor([0, 4, 1])]).sum().backward()
    plain = flow.arange(6.0)
    plain[1:].add_(plain[:-1])  # The operands overlap.
    flow.add(plain, 1, out=flow.empty(0, dtype=flow.float64))
    flow.add(plain, 1, out=flow.empty(6)[:0])
    flow.trace(plain.view(2, 3), out=flow.empty(()))
    flow.set_rng_state(flow.get_rng_state())

    assert (Path(__file__), "__add__") in callers
    assert not [(path.name, name) for path, name in callers if path.parent == CORE]
