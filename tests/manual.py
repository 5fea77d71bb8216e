"""The manual's code: the examples in docstrings, and the blocks on its pages."""

import doctest
import re
from inspect import ismodule

import flowjit as flow
from tests.support import ROOT

PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}

# The tests that need PyTorch run these.
WITH_PYTORCH = ["torch-compile"]


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", PAGES[page].read_text())


def public_modules(module=flow):
    yield module
    for name in module.__all__:
        if ismodule(member := getattr(module, name)):
            yield from public_modules(member)


def _examples():
    owners = {x.__name__: (x, x.__all__) for x in MODULES} | {"Tensor": (flow.Tensor, ["backward"])}
    names = {}
    for title, (owner, members) in owners.items():
        for name in members:
            if ">>>" in (text := getattr(owner, name).__doc__ or ""):
                names.setdefault(text, f"{title}.{name}".removeprefix("flowjit."))
    return {name: text for text, name in names.items()}


MODULES = [
    x for root in (flow, *(getattr(flow, y) for y in flow._UNLISTED)) for x in public_modules(root)
]
EXAMPLES = _examples()


def check_example(name, library):
    example = doctest.DocTestParser().get_doctest(EXAMPLES[name], {"flow": library}, name, None, 0)
    said = []
    failed, attempted = doctest.DocTestRunner().run(example, out=said.append)
    assert attempted and not failed, "".join(said)
