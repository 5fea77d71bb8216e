import gc
from dataclasses import replace

import pytest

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


@pytest.fixture
def emulated(monkeypatch):
    """The fake driver. The layers above it are real, but a "cubin" is the kernel's PTX."""
    fake, real_bindings, compile_kernel = FakeDriver(), driver._bindings, object_code.compile_kernel

    def ptx_or_code(source, symbol, target):
        return (
            object_code.gpu_compiler().ptx(source, symbol, target).encode()
            if target.features == "+emulated"
            else compile_kernel(source, symbol, target)
        )

    monkeypatch.setattr(object_code, "compile_kernel", ptx_or_code)
    monkeypatch.setattr(driver, "gpu_target", lambda major, minor: _EMULATED)
    _use(lambda: fake, monkeypatch)
    yield fake
    assert not fake.contexts
    _use(real_bindings, monkeypatch)


@pytest.fixture
def gpu(request):
    """A real GPU under `FLOWJIT_TEST_GPU=1`, and otherwise the emulator."""
    if not ON_GPU:
        request.getfixturevalue("emulated")
