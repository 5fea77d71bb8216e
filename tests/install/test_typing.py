"""What a user's type checker knows."""

import re
from operator import attrgetter

import pytest

import flowjit as flow
from tests.support import ROOT, python

TYPES = {
    "x.masked_fill_(x.isnan(), 0).amin(1).T": "Tensor",
    "x.tril_(1).std(0, keepdim=True).mH": "Tensor",
    "x.max()": "Tensor",
    "x.max(1).indices": "Tensor",
    "x.scatter_add(0, x.long(), x).new_zeros(2)": "Tensor",
    "(1 - x @ x)[0]": "Tensor",
    "flow.compile(flow.tril)(x)": "Tensor",
    "flow.where(x > 0, x, 0)": "Tensor",
    "x.size(0)": "int",
    "x.shape[1:][0]": "int",
    "x.sum(axis=0, keepdims=True)": "Tensor",
    "flow.std(x, axis=0, keepdims=True, out=flow.empty(0))": "Tensor",
    "x.max(axis=1, keepdims=True).indices": "Tensor",
    "flow.max(x, out=flow.empty(()))": "Tensor",
    "flow.sort(x, axis=0, out=(x.clone(), x.long())).values": "Tensor",
    "x.gather(axis=0, index=x.long())": "Tensor",
    "x.clone().cumsum_(axis=0).unsqueeze_(axis=0)": "Tensor",
    "x.clip(0, 1, out=x)": "Tensor",
    "flow.cat([x, x], axis=1)": "Tensor",
    "flow.linalg.norm(x, axis=0, keepdims=True)": "Tensor",
    "flow.linalg.slogdet(x).sign": "Tensor",
    "flow.special.logsumexp(x, axis=0, out=flow.empty(2))": "Tensor",
    "flow.special.expit(x, out=x)": "Tensor",
    "flow.nn.functional.softmax(x, axis=0)": "Tensor",
    "flow.nn.functional.linear(x, x, out=x.clone())": "Tensor",
    "flow.nn.functional.conv1d(x, x[None])": "Tensor",
    "flow.FloatTensor([1.0])": "Tensor",
    "flow.equal(x, x)": "bool",
}
MISTAKES = [
    "x.amin_of()",
    "x.tril_('1')",
    "x.sin(1)",
    "flow.sine(x)",
    "x.unsqueeze_()",
    "x.sum(axes=0)",
    "x.sum(axis='rows')",
    "x.cumsum(0, keepdims=True)",
    "x.softmax()",
    "x.tril_(out=x)",
    "flow.isnan(x, out=x)",
    "flow.tril(x, out=1)",
    "x.new_zeros(2, dtpye=flow.int8)",
    "flow.linalg.norm(x, keep_dims=True)",
    "flow.linalg.eigen(x)",
    "flow.special.ndtr(x, output=x)",
    "flow.nn.functional.gelu(x, out=x)",
]


@pytest.mark.mostly_interpreted(period=None)
def test_the_checker_is_asked_about_calls_that_work_and_calls_that_fail():
    for call in TYPES:
        eval(call, {"flow": flow, "x": flow.ones(2, 2)})
    for call in MISTAKES:
        with pytest.raises((TypeError, AttributeError)):
            eval(call, {"flow": flow, "x": flow.ones(2, 2)})


def test_mypy_knows_the_methods(tmp_path):
    names = [f"x.{x}" for x in dir(flow.Tensor) if x[0] != "_" and hasattr(flow.Tensor, x)]
    names += [f"flow.{name}" for name in flow.__all__]
    for module in ("linalg", "special", "nn.functional"):
        names += [f"flow.{module}.{name}" for name in attrgetter(module)(flow).__all__]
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
