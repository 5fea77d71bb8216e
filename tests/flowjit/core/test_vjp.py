"""The op record is the only way to attach a gradient."""

import ast

import pytest

import flowjit as flow
from flowjit.core.custom_vjp import custom_vjp
from flowjit.core.node import ViewGeometry
from flowjit.core.op import Op
from flowjit.core.vjp import NO_GRADIENT, NOT_IMPLEMENTED, Vjp, same
from flowjit.ir import build
from tests.support import ROOT

pytestmark = pytest.mark.mostly_interpreted


def leaf(*values):
    return flow.tensor(values, dtype=flow.float64, requires_grad=True)


def callers_of(name):
    """The top-level definitions in the package that call `name`, or pass it to `__new__`."""
    found = set()
    for path in (ROOT / "flowjit").rglob("*.py"):
        if name not in (text := path.read_text()):
            continue
        for statement in ast.parse(text).body:
            for call in (x for x in ast.walk(statement) if isinstance(x, ast.Call)):
                callee = ast.unparse(call.func)
                callee = (
                    ast.unparse(call.args[0]) if callee.endswith(("_new", "__new__")) else callee
                )
                if callee.rpartition(".")[2] == name:
                    found.add(f"{path.stem}.{getattr(statement, 'name', '')}")
    return found


def test_only_make_node_constructs_a_node():
    assert callers_of("Node") == {"autograd_graph.make_node"}


def test_no_op_calls_make_node_itself():
    names = "record", "attach_view", "make_leaf", "rebase_history"
    ours = {f"autograd_graph.{name}" for name in names}
    assert callers_of("make_node") == {"function.Function", *ours}


def product(x, y):
    return build.map_(lambda a, b: a * b, x, y)


def test_an_op_must_state_its_derivative():
    with pytest.raises(TypeError, match="vjp"):
        Op("product", product)
    x = leaf(2, 3)
    assert not Op("product", product, vjp=NO_GRADIENT).run((), x, x).requires_grad


@pytest.mark.parametrize("vjp", [NOT_IMPLEMENTED, Vjp("x y", x=lambda grad, y: grad * y)])
def test_a_missing_rule_raises_only_if_it_is_needed(vjp):
    in_ir = Op("product", product, vjp=vjp)
    for op in (lambda x, y: in_ir.run((), x, y), custom_vjp("product", vjp)(flow.mul)):
        x, y = leaf(2, 3).detach(), leaf(4, 5)
        with pytest.raises(NotImplementedError, match="product: its gradient is not implemented"):
            op(x, y)
        with flow.no_grad():
            assert op(x, y).tolist() == [8, 15]


def test_several_results_and_an_auxiliary_one():
    def rule(grads, scale):
        assert grads[0] is None and not scale.requires_grad
        return grads[1] * scale

    @custom_vjp("pair", Vjp("x", x=rule, results="double triple", aux="scale"))
    def pair(x):
        return 2 * x, 3 * x, flow.full_like(x, 3)

    x = leaf(1, 2)
    double, triple, scale = pair(x)
    assert double.grad_fn is triple.grad_fn and not scale.requires_grad
    assert flow.autograd.grad(triple.sum(), x, create_graph=True)[0].tolist() == [3, 3]


def test_a_joint_rule_is_told_which_of_any_number_of_gradients_are_wanted():
    seen = []

    def rule(grad, weight, terms_shapes, wanted):
        seen.append((terms_shapes, wanted))
        return [grad * weight] * len(terms_shapes)

    total = custom_vjp("total", Vjp("weight *terms", rule))(lambda w, *terms: w * sum(terms))
    a, b = leaf(1, 2), leaf(3)
    (found,) = flow.autograd.grad(total(5, a, a.detach(), b).sum(), b)
    assert found.tolist() == [10]
    assert seen == [([(2,), (2,), (1,)], [False, False, True])]


def test_only_what_the_active_rules_name_is_saved():
    vjp = Vjp("x y", x=lambda grad, y: grad * y, y=same)
    op, x, y = custom_vjp("mixed", vjp)(flow.mul), leaf(2), leaf(3)
    node = op(x, y).grad_fn
    assert node.template.names == ["y"] and node.saved[0]._storage is y._storage
    assert op(x.detach(), y).grad_fn.saved == ()


def test_the_node_of_a_view_holds_its_two_geometries():
    view = flow.zeros(3, 4, requires_grad=True)[1:, 2]
    assert view.grad_fn.template.constants == {
        "outer": ViewGeometry((3, 4), (4, 1), 0),
        "inner": ViewGeometry((2,), (4,), 6),
    }
