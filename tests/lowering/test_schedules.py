"""Every op's graph means the same at each level, and in machine code."""

import re
from dataclasses import replace
from functools import partial

import numpy as np
import pytest

import flowjit as flow
from flowjit.core.interception import intercepting
from flowjit.core.registry import OPS
from flowjit.ir import dtypes
from flowjit.ir.interpreter.graph import run_graph
from flowjit.lowering import cpu
from flowjit.lowering.numba.emit import emit
from flowjit.lowering.target import find_target
from flowjit.runtime import objects
from flowjit.tools.precompile import units_for
from flowjit.tools.rehearsal import Performance
from tests.samples import Samples
from tests.stages import assert_same_outcome, run_as_kernels, run_as_loops
from tests.support import ALL, MACHINES, registered


class Witness(Performance):
    """Checks each launch against the interpreter, which also checks every access's bounds."""

    def __init__(self, target):
        super().__init__()
        self.target = target

    def run(self, instance, operands):
        graph = instance.graph
        data = [x.numpy().copy("K") if isinstance(x, flow.Tensor) else x for x in operands]
        result = super().run(instance, operands)
        if sum(np.size(x) for x in data) > 5000:
            return result  # Too slow to interpret.
        expected = run_graph(graph, data)
        assert_same_outcome(run_as_kernels(graph, data), expected)
        assert_same_outcome(run_as_loops(graph, data, self.target), expected)
        if not instance.op.placed_by_caller:
            outputs = (result if isinstance(result, tuple) else [result])[: len(graph.outputs)]
            written = {k: operands[k].numpy() for k in instance.written}
            assert_same_outcome((0, [x.numpy() for x in outputs], written), expected)
        return result


@pytest.mark.parametrize(("name", "dtype"), registered(take=80))
def test_all_levels_agree(name, dtype):
    entry, targets = OPS[name], [target for target, _ in MACHINES.values()]
    witness = Witness(targets[(len(name) + ALL.index(dtype)) % len(targets)])
    with intercepting(witness):
        entry.examples(entry.function, Samples(dtypes.by_name(dtype)))
    assert witness.instances


@pytest.mark.parametrize("level", ["v2", "v3", "v4"])
def test_each_kind_of_schedule_compiles_for_each_level(level):
    target = find_target(f"cpu:x86-64-{level}")
    names = ["masked_fill_", "argmax", "sum", "softmax", "matmul", "linalg.inv", "getitem"]
    kinds = {type(unit.schedule): unit for unit in units_for(names, [flow.float32], target)}
    assert {cpu.contract.Tiled, cpu.compact.Append, cpu.routine.InLanes} < kinds.keys()
    for unit in kinds.values():
        assert objects.compile_kernel(emit(unit.loops()), "kernel", target).startswith(b"\x7fELF")


@pytest.mark.parametrize(
    ("call", "instruction"),
    [
        (flow.isnan, "vcmpunordps"),
        (flow.exp, "vfmadd...ps"),
        (lambda x: x.amin(1), "vminps"),
        (lambda x: x @ x, "vfmadd...ps"),
        (lambda x: x.view(-1, 4, 4).inverse(), "vdivps"),
    ],
)
@pytest.mark.parametrize(("level", "register"), [("v3", "ymm"), ("v4", "zmm")])
def test_float32_kernels_use_whole_vectors_and_no_doubles(call, instruction, level, register):
    assembly = flow.dump(call, flow.empty(256, 256), stage="asm", target=f"cpu:x86-64-{level}")
    assert re.search(rf"{instruction}\s.*%{register}", assembly)
    assert not re.search(r"\sv(add|mul|div|fmadd...|cvtps2)[ps]d\s", assembly)


@pytest.mark.parametrize(("side", "copies"), [(8, 0), (64, 1), (4096, 1), (4097, 0)])
def test_a_transposed_operand_of_middling_size_is_copied_by_a_kernel_on_the_menu(side, copies):
    x = flow.empty(side, side, dtype=flow.float32)
    assert flow.dump(flow.add, x, x.T, stage="loops").count("Transposing()") == copies
    units = units_for(["add"], [flow.float32], find_target("cpu"))
    assert cpu.transpose.Transposing() in {unit.schedule for unit in units}


def test_code_that_calls_an_unknown_helper_is_refused():
    fmod = flow.dump(flow.fmod, flow.empty(3).double(), 2.0, stage="numba")
    code = objects.compile_kernel(fmod, "kernel", find_target("cpu"))
    with pytest.raises(RuntimeError, match="would call xmod"):
        objects.checked(code.replace(b"fmod\0", b"xmod\0"))


@pytest.mark.parametrize("dtype", ["bool", "float16", "float32", "int64"])
def test_stores_that_bypass_the_cache_land_at_any_alignment(dtype, monkeypatch, on_machine):
    zen = replace(find_target("cpu"), processor="znver2")
    monkeypatch.setitem(MACHINES, "zen", (zen, 2))
    monkeypatch.setattr(cpu.nest, "_CACHED_BYTES", 0)
    on_machine("zen")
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


@pytest.mark.parametrize("machine", MACHINES)
@pytest.mark.parametrize("stride", [1, 2])
def test_a_sliding_window_stays_in_bounds(stride, machine):
    x, weight = flow.arange(2 * 10 * 37.0).view(1, 2, 10, 37) % 7, flow.ones(2, 1, 2, 3)
    convolve = partial(flow.nn.functional.conv2d, x, weight, flow.ones(2), stride, groups=2)
    assert "Sliding(" in flow.dump(convolve, stage="loops")
    with intercepting(Witness(MACHINES[machine][0])):
        found = convolve()
    windows = np.lib.stride_tricks.sliding_window_view(x.numpy(), (2, 3), (2, 3))
    np.testing.assert_array_equal(found, windows[:, :, ::stride, ::stride].sum((4, 5)) + 1)
