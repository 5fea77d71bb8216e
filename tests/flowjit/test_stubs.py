"""The generated type stubs are those of today's ops."""

import ast
import re
import runpy
from inspect import signature

import pytest

import flowjit as flow
from flowjit.compiler.fake_mode import FakeMode
from flowjit.core.modes import dispatch_mode
from tests.support import ROOT

STUBS = runpy.run_path(str(ROOT / "scripts/generate_stubs.py"))["stubs"]()


def test_the_stubs_are_current():
    stale = [path.name for path, text in STUBS.items() if path.read_text() != text]
    assert not stale, f"run `make stubs`, which rewrites {', '.join(stale)}"


def test_the_stub_of_tensor_imports_no_op():
    """import-linter reads no stubs."""
    (text,) = (text for path, text in STUBS.items() if path.parent.name == "core")
    assert set(re.findall(r"(?m)^(?:from|import) flowjit\.?(\w*)", text)) == {"core", "ir"}


def takes(function, keyword):
    """Python refuses an unknown keyword before it misses an argument."""
    first = next(iter(signature(function).parameters), None)
    arguments = [flow.empty(2, 2)] if first in ("self", "input") else []
    try:
        with dispatch_mode(FakeMode()):
            function(*arguments, **{keyword: None})
    except (TypeError, RuntimeError) as error:
        return not re.search("unexpected keyword|keyword .* is not supported", str(error))
    return True


@pytest.mark.parametrize(
    ("name", "owner"),
    [
        ("_functions", flow),
        ("tensor_methods", flow.Tensor),
        ("linalg", flow.linalg),
        ("special", flow.special),
        ("functional", flow.nn.functional),
    ],
)
@pytest.mark.filterwarnings("ignore:.*dim is not given")
def test_a_stub_has_the_keywords_that_work(name, owner):
    (text,) = (text for path, text in STUBS.items() if path.stem == name)
    declared = {}
    for node in ast.walk(ast.parse(text)):
        is_function = type(node) is ast.FunctionDef and callable(getattr(owner, node.name))
        if is_function and not node.args.kwarg and not node.name.startswith("_"):
            keywords = declared.setdefault(node.name, set())
            keywords.update(x.arg for x in [*node.args.args, *node.args.kwonlyargs])
    assert len(declared) > 20
    wrong = [
        (op, keyword)
        for op, keywords in declared.items()
        for keyword in ("axis", "keepdims", "out")
        if takes(getattr(owner, op), keyword) != (keyword in keywords)
    ]
    assert wrong == []
