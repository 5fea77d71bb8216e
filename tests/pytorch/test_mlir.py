"""`mlir-runner` gives flowjit's results for random programs. PyTorch only helps to write them."""

import random
import re

import pytest
import torch

import flowjit as flow
from tests import mlir
from tests.pytorch.forms import FORMS, HELPERS, blanks
from tests.pytorch.programs import flipped, random_program, write
from tests.pytorch.test_programs import assert_agree, batches
from tests.support import SEED, some

pytestmark = pytest.mark.mostly_interpreted(period=None)
PROGRAMS = 400  # Each seed samples these, all of which the full tier runs.


def _drawn(lib, name, *arguments):
    """It does not seed the generator, whose state is an argument in MLIR."""
    if name[-1] == "_":
        return flow.empty(*arguments).exponential_()
    return getattr(flow, name)(*arguments)


def _names(**more):
    own = {"lib": flow, "F": flow.nn.functional, "flipped": flipped, "write": write}
    return own | HELPERS | {"drawn": _drawn} | more


def capture(program):
    """Its views are taken inside the function, since MLIR's arguments do not share memory."""
    bases = [f"base{k}" for k in range(len(program.arrays))]
    views = [x for x in program.setup if not x.startswith("base")]
    views = [re.sub(r"lib\.from_numpy\(arrays\[(\d+)\](.*?)\)", r"base\1\2", x) for x in views]
    body = [*views, *program.lines, f"return [{', '.join(program.results + bases)}]"]
    made = [x for x in program.setup if x.startswith("base")]
    names = _names(arrays=[x.copy() for x in program.arrays])
    exec("\n".join([*made, "\n    ".join([f"def function({', '.join(bases)}):", *body])]), names)
    return mlir.capture(names["function"], *(names[x] for x in bases))


@pytest.mark.parametrize("seeds", batches((10, PROGRAMS, 0, PROGRAMS), 5), ids=lambda x: x[0])
def test_random_programs(seeds):
    programs = {seed: random_program(seed) for seed in seeds}
    captured = {seed: capture(x) for seed, x in programs.items()}
    runs = {seed: run for seed, (run, _) in captured.items()}
    for seed in [seed for seed, run in runs.items() if "func.call @library." in run.text]:
        mlir.lower({seed: runs.pop(seed).text})  # It cannot run, as that function has no body.
    for seed, found in mlir.execute(runs).items():
        assert not isinstance(found, mlir.Failure), f"{found} in\n{programs[seed]}"
        ours, expected = ([flow.tensor(x) for x in side] for side in (found, captured[seed][1]))
        expected = [flow.view_as_real(x) if x.is_complex() else x for x in expected]
        assert_agree(programs[seed], ours, expected)


def _call(form, rng):
    """The form as a function, with arguments that PyTorch accepts."""
    for shape in [(3, 4), (4,), (4, 4), (3, 3), (2, 3, 4, 4)]:
        text = form.text.format(**blanks(rng, "x", shape), y="s", s="s")
        dtype = rng.choice(form.dtypes)
        given = [
            (torch.randperm(torch.Size(shape).numel()) % 7).view(shape).to(dtype) for _ in "xs"
        ]
        function = f"lambda x, s: {text}"
        try:
            eval(function, _names(lib=torch, F=torch.nn.functional, **HELPERS))(*given)
        except (RuntimeError, IndexError, ValueError, UserWarning):
            continue
        kind = getattr(flow, str(dtype).removeprefix("torch."))
        return eval(function, _names()), *(flow.tensor(x.tolist(), dtype=kind) for x in given)
    raise AssertionError(f"PyTorch refuses {form.text} at each shape")


SAMPLED = some(FORMS, 24)


@pytest.mark.parametrize("first", range(0, len(SAMPLED), 12))
def test_the_composite_ops_are_verified_and_lowered(first):
    rng = random.Random(f"{SEED} {first}")
    torch.manual_seed(SEED)
    mlir.lower({x.text: mlir.text_of(*_call(x, rng)) for x in SAMPLED[first : first + 12]})
