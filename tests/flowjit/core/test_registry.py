"""One decorator gives an op all its forms."""

from __future__ import annotations

import pytest

import flowjit as flow
from flowjit import Tensor
from flowjit.core import registry
from flowjit.core.composite import composite
from flowjit.core.pointwise import TypeRules, binary

pytestmark = pytest.mark.mostly_interpreted


@pytest.fixture
def names(monkeypatch):
    """An empty registry. The methods that a test adds go to a subclass of Tensor."""
    monkeypatch.setattr(registry, "NAMESPACES", {x: registry.Table() for x in registry.NAMESPACES})
    monkeypatch.setattr(registry, "OPS", registry.Table())
    monkeypatch.setattr(registry, "EXPORTED", {})
    monkeypatch.setattr(registry, "Tensor", type("Extended", (Tensor,), {}))
    return lambda: {form: sorted(x) for form, x in registry.NAMESPACES.items() if x}


def test_a_composite_gets_its_forms(names):
    @composite("function method in_place out", aliases="twice twice_ special.doubled")
    def double_up(input: Tensor) -> Tensor:
        return input * 2

    assert names() == {
        "function": ["double_up", "twice"],
        "method": ["double_up", "double_up_", "twice", "twice_"],
        "special": ["doubled"],
    }
    x, out = registry.Tensor([1.0, 3.0]), registry.Tensor(2)
    assert x.twice(out=out) is out and out.tolist() == [2, 6]
    assert x.twice_() is x and x.tolist() == [2, 6]
    assert not registry.OPS


def test_a_pointwise_op_gets_operators_and_examples(names):
    @binary(TypeRules(), "special in_place", operators="__or__ __ror__ __ior__")
    def gap(x, y):
        return x - 2 * y

    x = registry.Tensor([1.0, 3.0])
    assert ((x | 1).tolist(), (1 | x).tolist()) == ([-1, 1], [-1, -5])
    same = x
    x |= 2
    assert x is same and x.tolist() == [-3, -1]
    assert registry.OPS["special.gap"].function is gap


def test_mistakes_in_a_listing_are_refused(names):
    def nothing():
        pass

    with pytest.raises(ValueError, match="'fucntion' is not one of the forms"):
        registry.public("fucntion")
    with pytest.raises(ValueError, match="both dtypes and examples"):
        registry.public("function", [flow.float32])
    registry.public("function")(nothing)
    with pytest.raises(ValueError, match="nothing is listed twice"):
        registry.public("function")(nothing)
    module = {}
    assert registry.export("function", module) == ["nothing"] and module == {"nothing": nothing}
    with pytest.raises(ValueError, match="late is imported too late"):
        registry.public("function", name="late")(nothing)
