"""Kernels compile and link to cubins with no GPU, and their PTX holds what it should."""

import re
from functools import cache

import pytest

import flowjit as flow
from flowjit.compiler.fake_mode import FakeMode
from flowjit.core.modes import dispatch_mode
from flowjit.core.registry import OPS
from flowjit.ir import dtypes
from flowjit.ir.kernel import RoutineKernel
from flowjit.lowering import scheduler
from flowjit.lowering.numba.emit import emit
from flowjit.lowering.target import find_target
from flowjit.runtime import object_code
from flowjit.tools.precompile import FakeSamples
from tests.support import python, registered, some

TARGETS = [find_target("cuda:sm_80"), find_target("cuda:sm_90")]
# These are defined in float64 on every device: an FFT for its tables, and the others throughout.
WIDE_BY_DEFINITION = ("arange", "linspace", "fft.fftn", "igamma", "special.chebyshev_polynomial_t")
WIDE_BY_DEFINITION += (
    "_standard_gamma",
    "_standard_gamma_grad",
    "binomial",
    "poisson",
    "von_mises",
)
FLOAT64_ARITHMETIC = r"\b(add|sub|mul|div|fma|sqrt|rcp|cvt|setp)(\.\w+)*\.f64\b"


def programs(name, dtype, device="cpu"):
    with dispatch_mode(mode := FakeMode()):
        OPS[name].examples(OPS[name].function, FakeSamples(dtypes.by_name(dtype), device))
    return [work.program() for work in dict.fromkeys(mode.log)]


def launches(name, dtype, device):
    schedules = (scheduler.schedule_program(p, TARGETS[0]) for p in programs(name, dtype, device))
    return [launch for _, own in schedules for launch in own]


@cache
def check_variant(variant, in_float32):
    source = emit(variant.loops())
    for target in TARGETS:
        cubin = object_code.compile_kernel(source, "entry_point", target)
        assert cubin.startswith(b"\x7fELF") and b".text.entry_point\0" in cubin
    if in_float32:
        assert not re.search(
            FLOAT64_ARITHMETIC, object_code.gpu_compiler().ptx(source, "k", target)
        )


@pytest.mark.parametrize(("name", "dtype"), registered(take=8))
def test_every_op(name, dtype, emulated):
    on_gpu = launches(name, dtype, "cuda:0")
    assert on_gpu
    # An optimiser corrects for its step count in float64, as PyTorch does, but in one element.
    large = {x.variant for x in on_gpu if isinstance(x.kernel, RoutineKernel) or x.kernel.axes}
    in_float32 = dtype == "float32" and name not in WIDE_BY_DEFINITION
    # `precompile --script` schedules a CPU's tensors for a GPU too.
    for variant in some(dict.fromkeys(x.variant for x in on_gpu + launches(name, dtype, "cpu")), 4):
        check_variant(variant, in_float32 and variant in large)


def test_fake_samples_are_on_their_device():
    assert FakeSamples(dtypes.F32, "cuda:0")(2).is_cuda


@pytest.mark.parametrize(
    "name",
    some(["masked_fill_", "argmax", "softmax", "matmul", "cumsum", "getitem", "linalg.inv_ex"], 2),
)
def test_every_schedule(name):
    kernels = [kernel for program in programs(name, "float32") for kernel in program.kernels]
    variants = {
        repr(variant.schedule): variant
        for x in kernels
        for variant in scheduler.variants(x, TARGETS[0])
    }
    assert variants
    for variant in some(variants.values(), 4):
        check_variant(variant, in_float32=True)


@pytest.mark.parametrize(
    ("call", "wanted"),
    [
        (lambda x: x + x, ["ld.global.v4.f32", "st.global.v4.f32"]),
        (lambda x: x.masked_fill_(x.isnan(), 0), ["ld.global.v4.f32", "st.global.v4.f32"]),
        (lambda x: x.half().exp(), ["ld.global.v4.u32", "cvt.f32.f16", "st.global.v4.u32"]),
        (lambda x: x.amin(1), ["ld.global.v4.f32", "shfl.sync.bfly", "st.shared", "bar.sync"]),
        (lambda x: x.amin(0), ["ld.global.v4.f32", "ld.shared.v4.f32", "bar.sync"]),
        (lambda x: x.cumsum(1), ["shfl.sync.bfly", "ld.shared"]),
        (lambda x: x @ x, ["ld.shared.v4.f32", "fma.rn.f32", "bar.sync"]),
        (lambda x: x[x[0].long()], ["ld.global.v4.f32", "st.global.v4.f32"]),
        (lambda x: x.index_put_((x[0].long(),), x, True), ["red.add.f32"]),
        (lambda x: x.view(-1, 4, 4).inverse(), ["ld.shared.f32", "div.rn.f32"]),
    ],
)
def test_ptx(call, wanted):
    ptx = flow.dump(call, flow.empty(2048, 2048), stage="ptx", target="cuda:sm_90")
    assert [instruction for instruction in wanted if instruction not in ptx] == []
    assert ".local" not in ptx and not re.search(FLOAT64_ARITHMETIC, ptx)


def test_the_instructions_of_a_whole_warp_are_convergent():
    x = flow.empty(64, 64, dtype=flow.float16)
    text = flow.dump(flow.matmul, x, x, stage="llvm", target="cuda:sm_90")
    for name in ("mma.sync", "ldmatrix.sync"):
        calls = [line for line in text.splitlines() if name in line]
        assert calls and all(line.endswith(" convergent") for line in calls)


def test_products_and_sums_are_not_contracted_to_fma():
    ptx = flow.dump(flow.add, *[flow.empty(99)] * 2, alpha=3, stage="ptx", target="cuda:sm_80")
    assert "mul.rn.f32" in ptx and "add.rn.f32" in ptx and "fma" not in ptx


@pytest.mark.parametrize("dtype", [flow.float32, flow.float64])
def test_abs_avoids_the_instruction_that_may_keep_the_sign_of_a_nan(dtype):
    source = flow.dump(
        flow.linalg.inv_ex, flow.empty(9, 9, dtype=dtype), stage="numba", target="cuda:sm_90"
    )
    assert "absolute(" in source and "abs.f" not in object_code.gpu_compiler().ptx(
        source, "k", TARGETS[1]
    )
    assert object_code.compile_kernel(source, "k", TARGETS[1]).startswith(b"\x7fELF")


@pytest.mark.slow(period=4)
def test_a_machine_with_no_gpu_can_fill_the_cache(empty_cache):
    command = "-m", "flowjit", "precompile", "isnan", "--dtype", "float32", "--target", "cuda:sm_90"
    built = python(*command, cache=empty_cache).stdout.split()[1]
    assert (
        f"for cuda:sm_90: {int(built) - 1}\n"  # The other entry is the host's launcher.
        in python("-m", "flowjit", "cache", "info", cache=empty_cache).stdout
    )
    # The fake driver loads the real cubins here, and launches nothing.
    program = """
import sys, flowjit as flow
from flowjit.runtime.cuda import driver
from tests.cuda.fake_driver import OK, FakeDriver
class Loader(FakeDriver):
    def cuModuleLoadData(self, image):
        return OK, image
    def cuModuleGetFunction(self, image, name):
        assert b".text." + name in image
        return OK, 1
    def cuLaunchKernel(self, *args):
        return (OK,)
driver._bindings = Loader
x = flow.tensor([[1.0] * 64] * 3, device="cuda")
for view in (x, x[1:, 4:], x.T, x[0, 1:], flow.zeros(5, device="cuda")):
    view.isnan().cpu()
print(flow.cache.stats().compiled, "numba" in sys.modules)
"""
    assert python("-c", program, cache=empty_cache, FLOWJIT_NO_COMPILE="1").stdout == "0 False\n"
