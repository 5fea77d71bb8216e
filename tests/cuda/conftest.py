import gc
import os
import sys
from dataclasses import replace

import pytest

import flowjit as flow
from flowjit.core.op import forget_plans
from flowjit.lowering.target import find_target
from flowjit.runtime import object_code
from flowjit.runtime.cuda import driver, memory
from tests.cuda.fake_driver import FakeDriver
from tests.support import ON_GPU

# A device so small that even small reductions are split, and grid-stride loops repeat.
_EMULATED = replace(
    find_target("cuda:sm_90"), features="+emulated", resident_threads=2048, max_blocks=2
)


def _use(bindings, monkeypatch):
    gc.collect()
    forget_plans()
    monkeypatch.setattr(driver, "_bindings", bindings)
    monkeypatch.setattr(driver, "devices", {})
    driver.api.cache_clear()


@pytest.fixture(autouse=True)
def _no_padding(monkeypatch):
    """Allocates exact sizes, so that an overrun is caught. Atomics need whole words."""
    monkeypatch.setattr(memory, "_SIZE_BITS", 64)
    monkeypatch.setattr(memory, "_LEAST_BYTES", 4)


def use_emulator(monkeypatch):
    """Returns the fake driver. The layers above it are real, but a "cubin" is the kernel's PTX."""
    fake, compile_kernel = FakeDriver(), object_code.compile_kernel

    def ptx_or_code(source, symbol, target):
        return (
            object_code.gpu_compiler().ptx(source, symbol, target).encode()
            if target.features == "+emulated"
            else compile_kernel(source, symbol, target)
        )

    monkeypatch.setattr(object_code, "compile_kernel", ptx_or_code)
    monkeypatch.setattr(driver, "gpu_target", lambda major, minor: _EMULATED)
    _use(lambda: fake, monkeypatch)
    gc.freeze()  # Otherwise each collection walks all that the GPU's compiler has kept so far.
    return fake


@pytest.fixture
def emulated(monkeypatch):
    real_bindings = driver._bindings
    yield (fake := use_emulator(monkeypatch))
    assert not fake.contexts
    _use(real_bindings, monkeypatch)


@pytest.fixture
def gpu(request):
    """A real GPU under `FLOWJIT_TEST_GPU=1`, and otherwise the emulator."""
    if not ON_GPU:
        request.getfixturevalue("emulated")
    yield
    if ON_GPU and driver.devices and "PYTEST_XDIST_WORKER" in os.environ:
        try:
            flow.cuda.synchronize()
        except driver.CudaError as error:
            # After a kernel's fault, every call in this process fails. xdist starts a new one.
            request.config.pluginmanager.getplugin("capturemanager").suspend()
            print(f"{request.node.nodeid}: {error}", file=sys.stderr, flush=True)
            os._exit(1)


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: uses the fixture `gpu`, so `make gpu` runs it")


def pytest_itemcollected(item):
    if "gpu" in item.fixturenames:
        item.add_marker("gpu")
    # The GPU's compiler and the emulator are slow, so the standard tier takes half of these tests.
    if not item.get_closest_marker("slow"):
        item.add_marker(pytest.mark.slow(period=2))
