"""The instructions and the registers of GEMMs at their real sizes. None of it is a speed.

Only the first block of each launch runs. It has a whole tile, so no other block does more.
"""

import re
from collections import Counter
from dataclasses import replace
from math import prod

import numpy as np
import pytest
from cuda.core import Linker, LinkerOptions, ObjectCode

import flowjit as flow
from flowjit.compiler.fake_mode import FakeMode
from flowjit.core.modes import dispatch_mode
from flowjit.lowering.target import find_target
from flowjit.runtime.cuda import driver
from tests.cuda.emulator import machine
from tests.support import FULL, some


@pytest.fixture
def counts(emulated, monkeypatch):
    def first_block(kernel, blocks, threads, *rest):
        launch = machine._Launch(kernel, blocks, threads, *rest)
        numbers = np.arange(threads)
        with np.errstate(all="ignore"):
            machine.Frame(launch, kernel.entry, 0 * numbers, numbers).run()
        return Counter({name: n * blocks for name, n in launch.counts.items()})

    target = replace(find_target("cuda:sm_90"), features="+emulated")
    monkeypatch.setattr(driver, "gpu_target", lambda major, minor: target)
    monkeypatch.setattr(machine.Kernel, "launch", first_block)
    return emulated.counts


def test_a_large_float32_product(counts):
    x = flow.empty(2048, 2048, device="cuda")
    x @ x
    print(f"{counts['instructions'] / 2048**3:.3f} instructions for each multiply-add")
    assert 1 <= counts["instructions"] / 2048**3 <= 1.4


@pytest.mark.parametrize("dtype", some([flow.float16, flow.bfloat16], 1))
def test_a_product_of_halves_runs_on_tensor_cores(dtype, counts):
    x = flow.empty(2048, 2048, dtype=dtype, device="cuda")
    x @ x.T
    assert counts["tensor multiply-adds"] == 2048**3 and not counts["multiply-adds"]


def resnet50_layers(batch):
    """Each kind of convolution, with its input's shape, and how often it occurs."""
    model, found, first = flow.vision.models.resnet50().eval(), Counter(), {}

    def note(layer, given, result):
        key = repr(layer), tuple(given[0].shape)
        found[first.setdefault(key, (layer, key[1]))] += 1

    for layer in model.modules():
        if isinstance(layer, flow.nn.Conv2d):
            layer.register_forward_hook(note)
    with dispatch_mode(FakeMode()), flow.no_grad():
        model(flow.empty(batch, 3, 224, 224))
    return found


@pytest.mark.slow(period=3)
@pytest.mark.parametrize(("batch", "most"), [(16, 2), *[(1, 2.25)] * FULL])
def test_the_convolutions_of_resnet50(batch, most, counts):
    """All three passes, with the copies that pad and the sums of split-K.

    One image takes small tiles to fill the device, and 7 × 7 or 14 × 14 pixels do not fill those.
    """
    instructions = multiply_adds = 0
    for (layer, shape), times in some(resnet50_layers(batch).items(), 3):
        x, weight = (flow.empty(n, device="cuda") for n in (shape, layer.weight.shape))
        wanted = [weight.requires_grad_(), *([x.requires_grad_()] if shape[1] > 3 else [])]
        counts.clear()
        y = flow.nn.functional.conv2d(x, weight, None, layer.stride, layer.padding)
        flow.autograd.grad(y, wanted, y.detach())
        instructions += times * counts["instructions"]
        multiply_adds += times * (1 + len(wanted)) * y.numel() * prod(weight.shape[1:])
        del x, y, weight, wanted
        flow.cuda.empty_cache()
    print(f"{instructions / multiply_adds:.3f} instructions for each multiply-add")
    assert 1 <= instructions / multiply_adds <= most


LAYOUTS = {
    "plain": lambda x: x @ x,
    "B transposed": lambda x: x @ x.T,
    "A transposed": lambda x: x.T @ x,
    "odd": lambda x: x[1:, 1:] @ x[1:, 1:],
}
CASES = [(x, y, z) for x in LAYOUTS for y in (flow.float32, flow.float16) for z in (80, 90, 120)]


@pytest.mark.parametrize(("layout", "dtype", "capability"), some(CASES, 3))
def test_a_large_product_spills_no_registers(layout, dtype, capability):
    x, architecture = flow.empty(4096, 4096, dtype=dtype), f"sm_{capability}"
    text = flow.dump(LAYOUTS[layout], x, stage="ptx", target=f"cuda:{architecture}")
    options = LinkerOptions(arch=architecture, ptxas_options="-v", verbose=True, no_cache=True)
    linker = Linker(ObjectCode.from_ptx(text.encode()), options=options)
    linker.link("cubin")
    assert re.findall(r"(\d+) bytes spill stores", linker.get_info_log()) == ["0"]
