import re
import shlex

import pytest
from PIL import Image

import flowjit as flow
from tests.manual import EXAMPLES, MODULES, PAGES, WITH_PYTORCH, blocks, check_example
from tests.support import ROOT, python, ranks

# Its code is run by the tests of the CUDA back end.
ON_CPU = [page for page in PAGES if page not in ("cuda", *WITH_PYTORCH)]


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_docstrings_example(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check_example(name, flow)


def test_the_main_names_have_examples():
    assert {"Tensor", "compile", "op", "save", "nn.Module", "linalg.inv"} <= EXAMPLES.keys()


def test_the_reference_lists_every_public_module():
    pages = "".join(path.read_text() for path in ROOT.glob("docs/reference/*.md"))
    assert set(re.findall(r"automodule:: (\S+)", pages)) == {x.__name__ for x in MODULES}


@pytest.mark.parametrize("name", ["README.md", "CHANGELOG.md"])
def test_the_links_into_the_manual_lead_somewhere(name):
    """Sphinx checks the links of the pages that it builds, which these two are not."""
    links = re.findall(r"\]\(([^#)]*)#?([^)]*)\)", (ROOT / name).read_text())
    assert links
    for path, anchor in links:
        headings = re.findall(r"(?m)^#+ (.*)", (ROOT / (path or name)).read_text())
        anchors = [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in headings]
        assert not anchor or anchor in anchors, path


@pytest.mark.parametrize("page", [x for x in ON_CPU if blocks(x, "python")])
def test_a_page_runs_and_shows_what_it_prints(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos" / "cat").mkdir(parents=True)
    Image.new("RGB", (300, 400)).save("photos/cat/1.jpg")
    (script := tmp_path / "page.py").write_text("\n".join(blocks(page, "python")))
    printed = (ranks(2, script) if page == "distributed" else python(script)).stdout
    shown = "".join(blocks(page, "text"))  # An excerpt may drop its indentation.
    assert not {*map(str.lstrip, shown.splitlines())} - {*map(str.lstrip, printed.splitlines())}
    assert all(word in printed for word in re.findall(r"`(v[a-z]+ps)`", PAGES[page].read_text()))


@pytest.mark.parametrize("page", [x for x in PAGES if blocks(x, "py")])
def test_a_quotation_is_in_the_source(page):
    """A block that is marked `py` is one, and a block that is marked `python` runs."""
    source = "".join(path.read_text() for path in ROOT.glob("flowjit/ops/**/*.py"))
    assert [block for block in blocks(page, "py") if block not in source] == []


COMMANDS = [
    line
    for page in ON_CPU
    for line in "".join(blocks(page, "sh")).splitlines()
    if line.startswith(("flowjit dump", "flowjit ops"))
]


@pytest.mark.parametrize("line", COMMANDS)
def test_a_command_that_shows_something(line):
    assert len(python("-m", *shlex.split(line, comments=True)).stdout.splitlines()) > 10
