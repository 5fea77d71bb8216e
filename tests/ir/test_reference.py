"""Keeps `docs/reference/ir.md` in step with the IR."""

import inspect
import re

import pytest

import flowjit as flow
from flowjit.ir import dtypes, fusion, graph, kernel, loops, module, scalar
from tests.support import ROOT

PAGE = (ROOT / "docs/reference/ir.md").read_text()
EXAMPLES = re.findall(r"(?s)```python\n(.*?)```\n\n```text\n(.*?)```", PAGE)


def section(title):
    return re.search(rf"(?ms)^(#+) {title}\n.*?(?=^\1 |\Z)", PAGE)[0]


def first_column(text):
    """The names in the first cell of each row of the tables."""
    return [x for cell in re.findall(r"(?m)^\| (`.*?) \|", text) for x in re.findall(r"\w+", cell)]


def test_the_tables_list_exactly_the_scalar_ops_and_leaves():
    source = inspect.getsource(scalar) + inspect.getsource(kernel)
    ops = {*scalar.OPS, *re.findall(r'node\("(\w+)"', source), "var"}
    assert {*first_column(section("Scalar expressions")), "const"} == ops
    assert all(f'"{dtype.short}"' in section("Scalar expressions") for dtype in dtypes.ALL)


@pytest.mark.parametrize("level", [graph, module, kernel, loops], ids=lambda level: level.__name__)
def test_each_level_describes_its_node_types(level):
    text = section(level.__name__.split(".")[-1].title())
    defined = set(re.findall(r"(?m)^class (\w+)", inspect.getsource(level)))
    assert set(first_column(text)) <= defined <= set(re.findall(r"`(\w+)`", text))


def test_every_pass_is_listed_and_those_of_fusion_are_in_order():
    assert first_column(section("Fusion")) == [run.__name__ for run in fusion.PASSES]
    titles = "On a module", "From a graph to kernels", "In a target"
    others = first_column("".join(map(section, titles)))
    assert set(others) == {path.stem for path in ROOT.glob("ir/passes/[a-z]*.py")}


@pytest.mark.parametrize("level", range(3))
def test_an_example_is_what_dump_prints(level):
    code, shown = EXAMPLES[level]
    printed = eval(code, {"flow": flow})
    assert shown.strip(".\n") in printed if shown.startswith("...") else shown == printed
