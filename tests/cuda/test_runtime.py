import pickle
import sys
from concurrent.futures import ThreadPoolExecutor
from inspect import getfile, signature
from types import SimpleNamespace

import numpy as np
import pytest

import flowjit as flow
from flowjit.core.tensor import view_of
from flowjit.runtime.cache import keys
from tests import support
from tests.cuda.fake_driver import CAPACITY, real
from tests.manual import blocks
from tests.support import ALL, assert_same, python


@pytest.mark.parametrize("dtype", ALL)
def test_a_round_trip_to_the_device(gpu, dtype):
    rng = np.random.default_rng(0)
    for shape in [(), (0, 2), (5,), (3, 4, 5)]:
        array = support.array(rng, shape, dtype)
        x = flow.from_numpy(array).cuda()
        assert (x.device, x.is_cuda, x.cuda() is x) == (flow.device("cuda", 0), True, True)
        assert_same(x.cpu(), array)
        assert_same(pickle.loads(pickle.dumps(x)).to("cpu"), array)


def test_python_sees_values(gpu):
    x = flow.tensor([[1, 2], [3, 4]], device="cuda")
    assert (x.T.tolist(), x[1, 0].item(), bool(x[0, 0])) == ([[1, 3], [2, 4]], 3, True)
    assert repr(x[0]) == "tensor([1, 2], device='cuda:0')"
    with pytest.raises(TypeError, match=r"call \.cpu\(\) first"):
        np.asarray(x)


def test_the_manuals_example(gpu, capsys):
    exec("".join(blocks("cuda", "python")), {})
    assert capsys.readouterr().out == "tensor([1., 1., 1., 1.])\n"


def test_what_may_come_from_the_cpu(gpu):
    x = flow.zeros(4, device="cuda")
    x[:2] = flow.tensor([1, 2])
    x[flow.tensor([3])] = [4]
    assert (x * flow.tensor(2.0))[flow.tensor([True, True, False, True])].tolist() == [2, 4, 8]
    assert flow.ones_like(x).is_cuda and flow.zeros(4).copy_(x).tolist() == [1, 2, 0, 4]


@pytest.mark.parametrize(
    "call",
    [
        lambda x, y: x + y,
        lambda x, y: x @ y,
        lambda x, y: x.masked_fill_(y > 0, 1),
        lambda x, y: y[x.long()],
        lambda x, y: flow.exp(x, out=y),
        lambda x, y: flow.exp(x, out=y[:0]),
        lambda x, y: y[0].add_(x[0]),
    ],
)
def test_tensors_on_different_devices_are_refused(gpu, call):
    with pytest.raises(RuntimeError, match="cpu.*cuda:0"):
        call(flow.zeros(3, device="cuda"), flow.zeros(3))


def test_memory_is_pooled_and_running_out_is_explained(gpu):
    before = flow.cuda.memory_allocated()
    addresses = {flow.empty(100_000, device="cuda").data_ptr() for _ in range(3)}
    assert (
        len(addresses) == 1 and flow.cuda.memory_allocated() == before < flow.cuda.memory_reserved()
    )
    for call in (
        lambda: flow.empty(2**42, device="cuda"),
        flow.zeros(1, device="cuda").expand(2**42).neg,
    ):
        with pytest.raises(
            flow.cuda.OutOfMemoryError, match=r"cuda:0 has [\d,]+ of [\d,]+ bytes free"
        ):
            call()


def test_events(gpu):
    start, end = (flow.cuda.Event(enable_timing=True) for _ in "ab")
    with pytest.raises(ValueError, match="record"):
        start.elapsed_time(end)
    start.record()
    flow.ones(1000, device="cuda")
    end.record()
    end.synchronize()
    assert end.query() and start.elapsed_time(end) > 0


@pytest.mark.parametrize("dtype", [flow.float32, flow.bfloat16, flow.bool])
def test_both_protocols_share_device_memory(gpu, dtype):
    x = flow.ones(4, 6, dtype=dtype, device="cuda")[1:, ::2]
    producer = SimpleNamespace(__dlpack__=x.__dlpack__, __dlpack_device__=x.__dlpack_device__)
    described = SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)
    for y in (flow.from_dlpack(producer), flow.as_tensor(described)):
        assert (y.data_ptr(), y.stride(), y.dtype, y.device) == (
            x.data_ptr(),
            (6, 2),
            dtype,
            x.device,
        )
        assert y.tolist() == [[1] * 3] * 3
    assert not hasattr(x.cpu(), "__cuda_array_interface__")
    assert np.from_dlpack(x.float(), device="cpu").sum() == 9


def names(fake):
    return [call[0] for call in fake.log if not call[0].startswith("cuCtxP")]


def test_only_checks_wait_for_the_gpu(emulated):
    x, positions = flow.ones(8, device="cuda"), flow.tensor([1], device="cuda")
    for _ in range(2):
        emulated.log.clear()
        (x + x).amin()
    assert names(emulated) == ["cuLaunchKernel"] * 2
    for _ in range(2):
        emulated.log.clear()
        x[positions]
    assert names(emulated) == [
        "cuMemsetD32Async",
        "cuLaunchKernel",
        "cuMemcpyDtoH",
        "cuLaunchKernel",
    ]


def test_streams_are_ordered_as_the_protocols_require(emulated):
    def waits():
        found = [emulated.calls.pop(name, None) for name in ("cuEventRecord", "cuStreamWaitEvent")]
        return found[0] and (found[0][1], found[1][0])

    x, asked = flow.ones(8, device="cuda"), []
    x.__dlpack__(stream=77)
    assert waits() == (1, 77)
    for stream in (None, -1, 1):
        x.__dlpack__(stream=stream)
        assert waits() is None
    flow.as_tensor(
        SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__ | {"stream": 88})
    )
    assert waits() == (88, 1)

    def export(**options):
        asked.append(options["stream"])
        return x.__dlpack__()

    borrowed = flow.from_dlpack(
        SimpleNamespace(__dlpack__=export, __dlpack_device__=x.__dlpack_device__)
    )
    assert asked == [1] and x.__cuda_array_interface__["stream"] == 1
    emulated.log.clear()
    del borrowed
    assert names(emulated) == ["cuCtxSynchronize"]
    address, x.data = x.data_ptr(), flow.zeros(1)
    assert flow.empty(8, device="cuda").data_ptr() == address
    assert names(emulated) == ["cuCtxSynchronize"] * 2


def test_freeing_runs_no_python_in_which_a_handlers_exit_would_be_lost(emulated):
    x, called = flow.empty(8, device="cuda"), []
    held = [flow.empty(8, device="cuda"), flow.from_dlpack(x.__dlpack__()), x, flow.cuda.Event()]
    del x
    sys.setprofile(lambda frame, event, _: event == "call" and called.append(frame.f_code))
    held.clear()
    sys.setprofile(None)
    assert {code.co_filename for code in called} == {getfile(type(emulated))}
    assert flow.cuda.memory_allocated() == 0


def test_the_pool_is_emptied_when_memory_is_short(emulated):
    flow.empty(CAPACITY // 8, device="cuda")
    assert flow.empty(3 * CAPACITY // 16, device="cuda").nbytes == flow.cuda.memory_reserved()
    flow.cuda.empty_cache()
    assert not emulated.memory


def test_the_pool_is_emptied_to_load_a_kernel_too(emulated, monkeypatch):
    load, full = emulated.cuModuleLoadData, (real.CUresult.CUDA_ERROR_OUT_OF_MEMORY, None)
    x = flow.tensor([1.0], device="cuda")
    flow.empty(1000, device="cuda")
    monkeypatch.setattr(
        emulated,
        "cuModuleLoadData",
        lambda image: full if len(emulated.memory) > 1 else load(image),
    )
    kept = -x
    assert kept.tolist() == [-1]
    with pytest.raises(flow.cuda.OutOfMemoryError, match="bytes free"):
        x.abs()


def test_the_emulator_sees_an_overrun_of_one_element(emulated):
    x = flow.zeros(5, device="cuda")
    with pytest.raises(AssertionError, match="out of bounds"):
        view_of(x, (6,), (1,)).zero_()


def test_dlpack_copies_between_devices_unless_that_is_forbidden(gpu):
    x = flow.from_dlpack(np.arange(3), device="cuda")
    assert x.is_cuda and flow.from_dlpack(x.__dlpack__(), device="cpu").numpy().sum() == 3
    with pytest.raises(ValueError, match="on cuda:0, so device='cpu' needs a copy"):
        flow.from_dlpack(x.__dlpack__(), device="cpu", copy=False)


def test_a_debugger_finds_no_array_over_device_memory_to_print(gpu):
    x, arrays = flow.zeros(4, device="cuda"), []
    described = SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)

    def look(frame, event, result):
        values = frame.f_locals.values()
        arrays.extend(v.ctypes.data for v in values if isinstance(v, np.ndarray))

    sys.setprofile(look)
    try:
        shared = [flow.as_tensor(described), flow.from_dlpack(x.__dlpack__())]
    finally:
        sys.setprofile(None)
    assert [y.data_ptr() for y in shared] == [x.data_ptr()] * 2
    assert x.data_ptr() not in arrays


def test_two_devices(emulated):
    x = flow.arange(3, device="cuda:0")
    y = x.to("cuda:1") * 2
    assert (y.device.index, y.tolist(), flow.cuda.device_count()) == (1, [0, 2, 4], 2)
    with pytest.raises(RuntimeError, match="cuda:0 and cuda:1"):
        x + y
    with pytest.raises(RuntimeError, match="no device cuda:2"):
        x.cuda(2)


def test_calls_match_the_real_bindings(emulated):
    test_two_devices(emulated)
    test_events(None)
    test_only_checks_wait_for_the_gpu(emulated)
    test_streams_are_ordered_as_the_protocols_require(emulated)
    assert flow.cuda.get_device_name() == "Emulator" and len(emulated.calls) > 20
    for name, args in emulated.calls.items():
        signature(getattr(real, name)).bind(*args)


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ("sys.modules['cuda'] = None", "pip install 'flowjit[cuda]'"),
        ("os.environ['CUDA_VISIBLE_DEVICES'] = ''", "device 'cuda' cannot be used: CUDA "),
    ],
)
def test_without_the_extra_or_a_gpu(setup, message):
    program = f"""
import os, sys; {setup}
import flowjit as flow
print(flow.cuda.is_available(), flow.cuda.device_count())
flow.zeros(1, device="cuda")
"""
    done = python("-c", program, check=False)
    assert done.stdout == "False 0\n" and message in done.stderr.splitlines()[-1]


def test_a_launch_holds_the_memory_of_an_argument_that_is_replaced_meanwhile(emulated, monkeypatch):
    x, other, kept = flow.ones(4, device="cuda"), flow.ones(4, device="cuda"), []
    launch = emulated.cuLaunchKernel

    def replace_then_launch(*args):
        x.data = other
        kept.append(flow.tensor([7.0] * 4, device="cuda"))
        return launch(*args)

    x.neg()
    monkeypatch.setattr(emulated, "cuLaunchKernel", replace_then_launch)
    assert x.neg().tolist() == [-1] * 4 and kept


def test_the_current_device_belongs_to_a_thread(emulated):
    def indices():
        return {flow.zeros(1, device="cuda").device.index for _ in range(9)}

    assert indices() == {0}
    with flow.cuda.device(0):
        flow.cuda.set_device("cuda:1")
        assert indices() == {1} == {flow.cuda.current_device(), flow.ones(1).cuda().device.index}
        with ThreadPoolExecutor() as pool:
            assert pool.submit(indices).result() == {0}
        with pytest.raises(RuntimeError, match="cuda.set_device: .* no device cuda:2"):
            flow.cuda.set_device(2)
    assert indices() == {0}


def test_peak_memory(gpu):
    kept = flow.empty(1024, device="cuda")
    flow.cuda.empty_cache()
    flow.cuda.reset_peak_memory_stats()
    before = flow.cuda.memory_allocated()
    assert flow.cuda.max_memory_allocated() == before >= kept.nbytes
    for length in 4096, 2048:
        flow.empty(length, device="cuda")
    assert flow.cuda.max_memory_allocated() == before + 4 * 4096
    assert flow.cuda.max_memory_reserved() == before + 4 * (4096 + 2048)


def test_the_cache_key_is_the_same_with_the_systems_nvvm(tmp_path, monkeypatch):
    """Only the wheels that are in `tmp_path` are installed, as far as the key can tell."""

    def key_with(*wheels):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        for name, version in (x.split("==") for x in wheels):
            (info := folder / f"{name.replace('-', '_')}-{version}.dist-info").mkdir(parents=True)
            (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n")
        with monkeypatch.context() as patch:
            patch.setattr(sys, "path", [str(folder)])
            return keys.toolchain.__wrapped__(True)

    keys.toolchain(True), keys.toolchain(for_gpu=False)  # These need the real path.
    alone = key_with("numba-cuda==0.30.4")
    assert alone == key_with(
        "numba-cuda==0.30.4", "nvidia-nvvm==13.0.1", "nvidia-nvjitlink==13.0.1"
    )
    assert alone != key_with("numba-cuda==0.31.0")
