"""Tuning is data in the target's description, and schedules read nothing else of a processor."""

import ast
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import flowjit as flow
from flowjit import lowering
from flowjit.compiler.fake_mode import FakeMode
from flowjit.core.modes import dispatch_mode
from flowjit.lowering import scheduler
from flowjit.lowering.numba.emit import emit
from flowjit.lowering.target import cpu_target, find_target
from tests.support import MACHINES, some

HOST = find_target("cpu")


def _names_read(source):
    """The lines that read LLVM's description of a target, or a name other than to build one."""
    nodes = list(ast.walk(ast.parse(source)))
    formatted = {x.value for x in nodes if isinstance(x, ast.FormattedValue)}
    attributes = [x for x in nodes if isinstance(x, ast.Attribute) and x not in formatted]
    return [x.lineno for x in attributes if x.attr in ("name", "processor", "triple", "features")]


def test_no_schedule_reads_the_name_of_a_processor_or_a_combiner():
    assert _names_read('target.processor == "znver5"\ncombiner.name in ("min", "max")') == [1, 2]
    folder = Path(lowering.__file__).parent
    # The description itself, and the code that hands it to LLVM, are no schedules.
    files = [x for x in folder.rglob("*.py") if x.name != "target.py" and x.parent.name != "numba"]
    assert folder / "cuda" / "reduce.py" in files
    assert [(x.name, line) for x in files for line in _names_read(x.read_text())] == []


@pytest.mark.parametrize(
    ("processor", "tuning"),
    [
        ("skylake-avx512", (1024, None, True)),
        ("znver2", (0, 2**24, True)),
        ("znver5", (0, 2**24, False)),
    ],
)
def test_each_processor_gets_its_tuning(processor, tuning):
    target = cpu_target("cpu", HOST.triple, processor, "")
    assert (target.prefetch_bytes, target.nontemporal_bytes, target.interleaves_rows) == tuning


def _launch(call, **tuning):
    with dispatch_mode(mode := FakeMode()):
        call(flow.empty(256, 2**14))
    return scheduler.schedule_program(mode.log[0].program(), replace(HOST, **tuning))[1][0]


@pytest.mark.parametrize(
    ("field", "off", "word"),
    [("prefetch_bytes", 0, "prefetch_l1"), ("nontemporal_bytes", None, "nontemporal")],
)
def test_tuning_that_changes_the_code_changes_its_alias_in_the_cache(field, off, word):
    plain = {"prefetch_bytes": 0, "nontemporal_bytes": None}
    without, tuned = (_launch(flow.neg, **plain | {field: x}).variant for x in (off, 512))
    assert word in emit(tuned.loops()) and word not in emit(without.loops())
    assert tuned.describe() != without.describe()


def test_interleaving_rows_changes_only_the_arguments():
    on, off = (_launch(lambda x: x.sum(0), interleaves_rows=x) for x in (True, False))
    assert emit(on.variant.loops()) == emit(off.variant.loops())
    assert on.params.sizes != off.params.sizes


@pytest.mark.parametrize("dtype", some(["bool", "float16", "float32", "int64"], 2))
def test_nontemporal_stores_work_at_any_alignment(dtype, monkeypatch, on_machine):
    tuned = replace(HOST, prefetch_bytes=0, nontemporal_bytes=0)
    monkeypatch.setitem(MACHINES, "tuned", (tuned, 2))
    on_machine("tuned")
    array = np.random.default_rng(0).integers(0, 9, (97, 1001)).astype(dtype)
    x = flow.tensor(array)
    assert "movnt" in flow.dump(flow.clone, x, stage="asm")
    for start in (0, 1, 8):
        wanted, room = np.zeros((97, 1024), dtype), flow.zeros(97, 1024, dtype=x.dtype)
        wanted[:, start : start + 1001] = np.maximum(array, array[::-1])
        flow.maximum(x, x.flip(0), out=room[:, start : start + 1001])
        np.testing.assert_array_equal(room.numpy(), wanted)
    powers = np.exp(array.astype(np.float64))
    np.testing.assert_allclose(x.float().softmax(1), powers / powers.sum(1)[:, None], 1e-6)
