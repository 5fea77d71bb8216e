"""What a user's type checker knows."""

import re

import flowjit as flow
from tests.support import ROOT, python

TYPES = {
    "x.masked_fill_(x.isnan(), 0).amin(1).T": "Tensor",
    "x.tril_(1).std(0).mH": "Tensor",
    "x.max()": "Tensor",
    "x.max(1).indices": "Tensor",
    "x.scatter_add(0, x.long(), x).new_zeros(2)": "Tensor",
    "(1 - x @ x)[0]": "Tensor",
    "flow.compile(flow.tril)(x)": "Tensor",
    "flow.where(x > 0, x, 0)": "Tensor",
    "x.size(0)": "int",
    "x.shape[1:][0]": "int",
}
MISTAKES = ["x.amin_of()", "x.tril_('1')", "x.sin(1)", "flow.sine(x)", "x.unsqueeze_()"]


def test_mypy_knows_the_methods(tmp_path):
    names = [f"x.{name}" for name in dir(flow.Tensor) if not name.startswith("_")]
    names += [f"flow.{name}" for name in flow.__all__]
    lines = ["import flowjit as flow; x = flow.ones(2, 2)", *MISTAKES]
    lines += [f"reveal_type({x})" for x in [*TYPES, *names]]
    (tmp_path / "user.py").write_text("\n".join(lines))
    given = "--config-file=", "--follow-imports=silent", f"--cache-dir={tmp_path}"
    said = python(
        "-m", "mypy", *given, tmp_path / "user.py", check=False, MYPYPATH=str(ROOT)
    ).stdout
    assert {lines[int(n) - 1] for n in re.findall(r":(\d+): error", said)} == set(MISTAKES)
    revealed = dict(zip([*TYPES, *names], re.findall(r'type is "(.*)"', said), strict=True))
    assert {x: revealed[x].rpartition(".")[2] for x in TYPES} == TYPES
    assert [x for x in names if revealed[x] == "Any"] == []
