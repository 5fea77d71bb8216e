"""The generated type stubs are those of today's ops."""

import re
import runpy

from tests.support import ROOT

STUBS = runpy.run_path(str(ROOT / "scripts/generate_stubs.py"))["stubs"]()


def test_the_stubs_are_current():
    stale = [path.name for path, text in STUBS.items() if path.read_text() != text]
    assert not stale, f"run `make stubs`, which rewrites {', '.join(stale)}"


def test_the_stub_of_tensor_imports_no_op():
    """import-linter reads no stubs."""
    (text,) = (text for path, text in STUBS.items() if path.parent.name == "core")
    assert set(re.findall(r"(?m)^(?:from|import) flowjit\.?(\w*)", text)) == {"core", "ir"}
