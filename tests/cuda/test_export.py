"""Exported programs on a GPU: from the export, and from a file."""

import io

import numpy as np
import pytest

import flowjit as flow
from flowjit import nn
from flowjit.export import Dim, ExportError, export
from tests.cuda.test_launcher import python_during_launches
from tests.support import python, some


def _reloaded(program):
    flow.export.save(program, file := io.BytesIO())
    return flow.export.load(io.BytesIO(file.getvalue()))


@pytest.fixture(params=[lambda program: program, _reloaded], ids=["exported", "loaded"])
def stored(request):
    return request.param


def _normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def test_a_perceptron_at_any_batch(gpu, stored):
    model = nn.Sequential(nn.Linear(12, 20), nn.ReLU(), nn.Linear(20, 5), nn.Softmax(1))
    w1, b1, w2, b2 = (x.detach().numpy().copy() for x in model.parameters())
    example, rows = (flow.ones(3, 12, device="cuda"),), Dim("rows", min=2, max=64)
    program = stored(export(model.cuda(), example, dynamic_shapes=[{0: rows}]))
    with flow.no_grad():
        model[0].weight.zero_()  # The program has a copy.
    for x in (_normal(3, 12), _normal(7, 12), _normal(12, 7).T):
        found = program.module()(flow.tensor(x.T, device="cuda").T)
        scores = np.exp(np.maximum(x @ w1.T + b1, 0) @ w2.T + b2)
        assert found.is_cuda
        np.testing.assert_allclose(found.cpu().numpy(), scores / scores.sum(1)[:, None], 1e-5)
    assert all(x.is_cuda for x in program.state_dict.values())
    with pytest.raises(RuntimeError, match="input must be on cuda:0, not cpu"):
        program.module()(flow.ones(3, 12))


def test_a_convolution_with_a_folded_batch_norm(gpu, stored):
    model = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU()).eval()
    model[1].running_mean.add_(0.25), model[1].running_var.mul_(3)
    x = flow.tensor(_normal(2, 3, 5, 6))
    expected = model(x).detach().numpy()
    program = stored(export(model.cuda(), (x.cuda(),)))
    np.testing.assert_allclose(program.module()(x.cuda()).cpu().numpy(), expected, 1e-5, 1e-6)
    assert "1.running_var" not in program.state_dict


class _Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("counts", flow.zeros(4))

    def forward(self, index):
        self.counts[index] += flow.tensor([1.0, 2.0], device="cuda")
        return self.counts * flow.tensor(2.0) + flow.arange(4).cuda()


def test_state_and_a_check_that_stops_the_write(gpu, stored):
    program = stored(export(_Counter().cuda(), (flow.tensor([0, 1], device="cuda"),)))
    counts = program.state_dict["counts"]
    assert program.module()(flow.tensor([3, 1], device="cuda")).tolist() == [0, 5, 2, 5]
    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        program.module()(flow.tensor([0, 4], device="cuda"))
    assert counts.tolist() == _reloaded(program).state_dict["counts"].tolist() == [0, 2, 0, 1]


def test_an_int_that_varies_and_indices_from_the_cpu(gpu, stored):
    def reversed_head(x, count):
        return x[count - 1 - flow.arange(count)]

    x = flow.arange(9.0, device="cuda")
    program = stored(export(reversed_head, (x, 3), dynamic_shapes=[None, Dim("n", min=2, max=8)]))
    assert program.module()(x, 5).tolist() == [4, 3, 2, 1, 0]


def test_random_numbers_a_written_input_and_a_profile(gpu, stored):
    def noisy(x):
        return x.add_(1) + flow.rand_like(x)

    module = stored(export(noisy, (flow.zeros(2, 3, device="cuda"),))).module()
    flow.manual_seed(3)
    expected, x = noisy(flow.zeros(2, 3)).tolist(), flow.zeros(3, 2, device="cuda").T
    flow.manual_seed(3)
    assert module(x).tolist() == expected and x.tolist() == [[1] * 3] * 2
    with flow.profile() as profile:
        flow.compile(lambda: module(flow.zeros(2, 3, device="cuda") + 1))()
    assert {row.device for row in profile.kernels()} == {"cuda:0"}


def test_routines(gpu, stored):
    x = _normal(3, 4, 4) + 4 * np.eye(4, dtype=np.float32)
    given = flow.tensor(x, device="cuda")
    program = stored(
        export(lambda x: (x.inverse(), x.sort(2).values, x.flatten().topk(3).values), (given,))
    )
    inverse, ordered, best = program.module()(given)
    np.testing.assert_allclose(inverse.cpu().numpy(), np.linalg.inv(x), 1e-4, 1e-6)
    assert ordered.tolist() == np.sort(x, 2).tolist()
    assert best.tolist() == np.sort(x, None)[:-4:-1].tolist()


@pytest.mark.parametrize(
    ("function", "count", "lengths"),
    [
        (lambda x: x.topk(5, largest=False).indices, 5, (9, 300, 16500)),
        (lambda x: x.argsort(), None, (9, 300, 2100, 4100)),
    ],
    ids=["topk", "argsort"],
)
@pytest.mark.parametrize("greatest", some([20000, None], 1))
def test_a_sort_of_a_length_that_varies(gpu, function, count, lengths, greatest):
    example, length = (flow.ones(1, 300, device="cuda"),), Dim("n", min=8, max=greatest)
    module = _reloaded(export(function, example, dynamic_shapes=[{1: length}])).module()
    for x in (_normal(1, n) for n in lengths):
        expected = np.argsort(x, kind="stable")[:, :count]
        assert module(flow.tensor(x, device="cuda")).tolist() == expected.tolist()


def test_no_python_runs_between_its_kernels(emulated, stored):
    x, index = flow.ones(5000, device="cuda"), flow.tensor([7], device="cuda")
    module = stored(export(lambda x, k: x - x.sum() + x[k], (x, index))).module()
    assert module(x, index)[0].item() == -4998
    launches, between = python_during_launches(emulated, lambda: module(x, index))
    assert launches > 2 and between == []


def test_a_loaded_program_takes_the_current_gpu(emulated):
    program = export(nn.Linear(2, 2).cuda(), (flow.ones(2, device="cuda"),))
    expected = program.module()(flow.ones(2, device="cuda")).tolist()
    with flow.cuda.device(1):
        found = _reloaded(program).module()(flow.ones(2, device="cuda"))
    assert (found.device.index, found.tolist()) == (1, expected)


def test_a_program_has_one_device(gpu):
    x = flow.ones(2, device="cuda")
    with pytest.raises(RuntimeError, match="one device, but other is on cpu and input is on cuda"):
        export(lambda input, other: input + other, (x, flow.ones(())))
    with pytest.raises(ExportError, match="returns a tensor on cpu"):
        export(lambda x: x.cpu(), (x,))
    with pytest.raises(ExportError, match="uses a tensor on cuda:0"):
        export(lambda y: (y.cuda() + x).cpu(), (flow.ones(2),))


@pytest.mark.slow(period=4)
def test_a_file_is_precompiled_and_dumped_without_a_gpu(emulated, tmp_path, empty_cache):
    model = nn.Sequential(nn.Linear(4, 4), nn.Softmax(1)).cuda()
    flow.export.save(export(model, (flow.ones(3, 4, device="cuda"),)), path := tmp_path / "a.flow")
    options = "--target", "cuda:sm_90"
    assert ".entry" in python("-m", "flowjit", "dump", path, "--stage", "ptx", *options).stdout
    python("-m", "flowjit", "precompile", path, *options, cache=empty_cache)
    program = f"""
import flowjit as flow
from flowjit.runtime.cuda import driver
from tests.cuda.fake_driver import OK, FakeDriver
class Loader(FakeDriver):
    cuModuleLoadData = cuModuleGetFunction = lambda *args: (OK, 1)
    cuLaunchKernel = lambda *args: (OK,)
driver._bindings = Loader
print(flow.export.load({str(path)!r}).module()(flow.tensor([[1.0] * 4] * 3, device="cuda")).shape)
"""
    done = python("-c", program, cache=empty_cache, FLOWJIT_NO_COMPILE="1")
    assert done.stdout == "flowjit.Size([3, 4])\n"


def test_a_program_keeps_tf32_at_sizes_that_vary(gpu, stored, monkeypatch):
    """TF32 has ten bits of fraction, so it rounds this number to 1."""
    x, weight = flow.full((3, 4), 1 + 2**-12, device="cuda"), flow.ones(4, 2, device="cuda")
    with monkeypatch.context() as patch:
        patch.setattr(flow.backends.cuda.matmul, "allow_tf32", True)
        program = export(lambda x: x @ weight, (x,), dynamic_shapes=[{0: Dim("rows", min=2)}])
    assert stored(program).module()(x[:2]).tolist() == [[4, 4]] * 2
    assert (x @ weight).tolist() == [[4 + 2**-10] * 2] * 3
