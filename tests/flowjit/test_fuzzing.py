"""Any input to a parser of ours either works or gets a clean error."""

import io
import random
from contextlib import suppress

import numpy as np
import pytest
from click.testing import CliRunner

import flowjit as flow
from flowjit.cli import main
from flowjit.core.registry import NAMESPACES, OPS
from flowjit.errors import CheckpointError
from tests.interpreted import interpreted
from tests.support import FULL, SEED

ROUNDS = 6000 if FULL else 600
_WORDS = """
    float32:3x4 float32:4x4 float32:4 int64:4 bool:3x4 float64: int8:0x2 float32:2x2x4x4
    bfloat16:4 float32:9999999999x9999999999 float32:x f32:2 0 1 -1 2 1.5 -inf nan 1e999
    99999999999999999999 1j True None ... () [] {} {1} [0,1] (1,) [[1],[2,3]] ::2 1:2:0
    [::2,int64:4] [:,[:,[:]]] [: ] '' 'a' b'a' \0 é float32 dim=0 dim=9 dim=[0,0] dim=float32:1
    keepdim=True out=float32:3x4 dtype=int8 = x= device=cuda generator=1 --stage=kernel --stage -x
    __import__('os')
""".split()


# A warning, such as that of `std` for a single value, does not stop the real command.
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_command_line():
    rng, names, worked = random.Random(SEED), sorted(OPS), 0
    names += [x for x in NAMESPACES["function"] if not x.startswith("set_")]
    for _ in range(ROUNDS):
        words = [
            *rng.choices(_WORDS[:9], k=rng.randint(0, 2)),
            *rng.choices(_WORDS, k=rng.randint(0, 2)),
        ]
        outcome = CliRunner().invoke(main, ["dump", name := rng.choice(names), *words])
        assert isinstance(outcome.exception, SystemExit | None), (name, words, outcome.exception)
        assert outcome.exit_code == 0 or "Error: " in outcome.output
        worked += outcome.exit_code == 0
    assert worked > ROUNDS / 50


def test_einsum_equations():
    rng, worked = random.Random(SEED), 0
    pieces = [*"iijjkkA", "...", " ", ".", "-", ">", "->", ",", "é", "1", "\0"]
    for _ in range(ROUNDS * 3):
        terms = [
            "".join(rng.choices(pieces[: 9 if rng.random() < 0.9 else None], k=rng.randint(0, 3)))
            for _ in range(3)
        ]
        count = rng.randint(1, 2)
        equation = ",".join(terms[:count]) + f"->{terms[2]}" * rng.randint(0, 1)
        ranks = [
            sum(map(str.isalpha, term)) + ("..." in term) * rng.randint(0, 1)
            for term in terms[:count]
        ]
        arrays = [np.arange(2.0**rank).reshape([2] * rank) + 1 for rank in ranks]
        try:
            found = interpreted(flow.einsum)(equation, *map(flow.tensor, arrays))
        except (RuntimeError, ValueError) as error:
            assert str(error).startswith("einsum: "), equation
            continue
        with suppress(ValueError):  # NumPy does not sum over an ellipsis.
            expected, worked = np.einsum(equation, *arrays), worked + 1
            assert found.tolist() == expected.tolist(), equation
    assert worked > ROUNDS / 2


def damaged_copies(sound, rounds):
    rng = random.Random(SEED)
    for _ in range(rounds):
        data = bytearray(sound)
        for _ in range(rng.randint(1, 3)):
            at, new = (
                rng.randrange(len(data)),
                rng.choice([rng.randbytes(1), *(bytes([x]) for x in b'0129-[]{}",\xff')]),
            )
            data[at : at + 1] = new
        yield bytes(data[: rng.randrange(len(data))] if rng.random() < 0.1 else data)


def assert_loads_or_is_refused(sound, rounds, repack=lambda data: data):
    refused = 0
    for data in damaged_copies(sound, rounds):
        try:
            repr(flow.load(io.BytesIO(repack(data))))  # It reads every tensor.
        except CheckpointError as error:
            refused += str(error).startswith("load: ")
    assert refused > rounds / 2


def test_checkpoints():
    x = flow.arange(4.0).view(2, 2)
    flow.save({"a": [x, x, (1, 2.5, None)], 3: {"b": x.T.long()}, "c": {"é"}}, file := io.BytesIO())
    assert_loads_or_is_refused(file.getvalue(), ROUNDS * 3)
