"""The pointwise functions: their accuracy, their special values and their vector code."""

import re

import numpy as np
import pytest

import flowjit as flow
from flowjit import language as fl
from tests import accuracy
from tests.support import FULL, MACHINES, ROOT, assert_same, matrix


@pytest.mark.parametrize(
    ("name", "dtype", "machine"),
    matrix(
        accuracy.FUNCTIONS, ["float32", "float64"], sorted(MACHINES.keys() - {"serial"}), take=20
    ),
)
def test_the_error_is_within_its_bound(name, dtype, machine, on_machine):
    on_machine(machine)
    error, where = accuracy.worst_error(name, dtype, 300 if FULL else 60)
    assert error <= accuracy.FUNCTIONS[name][3], where


def test_the_manual_gives_every_bound():
    page = (ROOT / "docs" / "pytorch.md").read_text()
    rows = re.findall(r"(?m)^\| (`.*`) \| ([\d.]+) \| ([\d.]+) \|$", page)
    stated = {
        name: max(map(float, row[1:])) for row in rows for name in re.findall("`(.*?)`", row[0])
    }
    assert all(stated[name] <= entry[3] for name, entry in accuracy.FUNCTIONS.items())


IN_NUMPY = {
    **{x: x for x in "sin cos tan sinh cosh exp2 expm1 log2 log10 log1p floor ceil trunc".split()},
    **{f"a{x}": f"arc{x}" for x in "sin cos tan sinh cosh tanh tan2".split()},
    **{x: x for x in "hypot copysign nextafter logaddexp logaddexp2 signbit".split()},
    "round": "rint",
}


@pytest.mark.mostly_interpreted
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", IN_NUMPY)
def test_zeros_infinities_and_limits(name, dtype):
    info, exact = np.finfo(dtype), getattr(np, IN_NUMPY[name])
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        0.5,
        1,
        1.5,
        2.5,
        2**23 + 1,
        1e22,
        info.max,
        np.inf,
    ]
    edges = np.array([*sizes, *np.negative(sizes), np.nan], dtype)
    given = [edges] if exact.nin == 1 else np.broadcast_arrays(edges[:, None], edges)
    with np.errstate(all="ignore"):
        wanted = exact(*(x.astype(dtype if name == "nextafter" else np.float64) for x in given))
        wanted = wanted if name == "signbit" else wanted.astype(dtype)
    found = getattr(flow, name)(*map(flow.tensor, given))
    assert_same(found, wanted, 4)
    assert (np.signbit(found.numpy()) == np.signbit(wanted))[wanted == 0].all()


@pytest.mark.parametrize("name", ["sin", "atan", "erf", "lgamma", "log1p", "round"])
def test_functions_call_no_library_and_use_vectors(name):
    code = flow.dump(getattr(flow, name), flow.empty(999), stage="asm", target="cpu:x86-64-v3")
    assert "call" not in code and re.search(r"v(add|fmadd\d+)ps\s.*ymm", code)


@pytest.mark.mostly_interpreted
def test_a_definition_can_use_them():
    @flow.op
    def wave(x):
        return fl.sin(x) * fl.erf(x) + fl.floor(x)

    x = flow.linspace(-3, 3, 50, dtype=flow.float64).requires_grad_()
    wanted = x.sin() * x.erf() + x.floor()
    flow.testing.assert_close(wave(x), wanted)
    flow.testing.assert_close(*(flow.autograd.grad(y.sum(), x) for y in (wave(x), wanted)))
