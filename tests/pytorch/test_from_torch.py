"""`flow.export.from_torch` agrees with the module that PyTorch exported."""

import copy

import pytest
import torch
from torch import nn
from torch.export import Dim, export
from torch.utils._pytree import tree_map_only

import flowjit as flow
from tests.manual import WITH_PYTORCH, blocks
from tests.support import python

pytestmark = [
    pytest.mark.mostly_interpreted(period=4),
    pytest.mark.filterwarnings("ignore::FutureWarning"),
]


def call(program, *args, **kwargs):
    args, kwargs = tree_map_only(torch.Tensor, flow.from_dlpack, (args, kwargs))
    return tree_map_only(flow.Tensor, torch.from_dlpack, program.module()(*args, **kwargs))


def test_a_saved_convolutional_model_at_new_sizes(tmp_path):
    model = nn.Sequential(
        nn.Conv2d(3, 16, 3), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten()
    ).eval()
    model[1].running_mean.normal_()
    exported = export(model, (torch.randn(2, 3, 8, 8),), dynamic_shapes=[{0: Dim("n", max=9)}])
    flow.export.save(flow.export.from_torch(exported), tmp_path / "model.flow")
    program = flow.export.load(tmp_path / "model.flow")
    for x in torch.randn(1, 3, 8, 8), torch.randn(5, 3, 8, 8):
        torch.testing.assert_close(call(program, x), model(x))
    with pytest.raises(RuntimeError, match=r"input must have shape .* from 0 to 9"):
        call(program, torch.randn(10, 3, 8, 8))


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))
        self.scale = torch.tensor([1.0, 2.0, 3.0])

    def forward(self, pair, count, *, shift):
        before = self.total.clone()
        self.total += pair[0].sum(0) * self.scale
        pair[1].mul_(count)
        return {"before": before, "both": [pair[0] + pair[1][1:] + shift, None, 7]}


def test_state_writes_and_nested_arguments():
    def given(n):
        return [torch.randn(n, 3), torch.randn(n + 1, 3)], 2

    model, n, shift = Stateful(), Dim("n", max=20), torch.ones(())
    shapes = [[{0: n}, {0: n + 1}], None, None]
    program = flow.export.from_torch(
        export(model, given(4), {"shift": shift}, dynamic_shapes=shapes)
    )
    for count in 2, 6:
        theirs = copy.deepcopy(ours := given(count))
        torch.testing.assert_close(call(program, *ours, shift=shift), model(*theirs, shift=shift))
        torch.testing.assert_close(ours, theirs)


class Spectrum(nn.Module):
    def forward(self, x):
        return torch.linalg.eigvalsh(x)


def test_a_missing_op_is_named():
    with pytest.raises(flow.export.ExportError, match="convert these ops: aten._linalg_eigh"):
        flow.export.from_torch(export(Spectrum(), (torch.eye(3),)))
    with pytest.raises(TypeError, match="from_torch: exported must be a program of torch.export"):
        flow.export.from_torch(Spectrum())


@pytest.mark.parametrize("page", WITH_PYTORCH)
def test_the_manuals_page_shows_what_it_prints(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert python("-c", "\n".join(blocks(page, "python"))).stdout == "".join(blocks(page, "text"))


class Padded(nn.Module):
    def forward(self, x, position):
        return (torch.cat([x, x[:1]]) if x.shape[0] % 2 else x * 2) + position


def test_sizes_that_pytorchs_guards_refuse_are_refused():
    exported = export(Padded(), (torch.ones(4), 3), dynamic_shapes=[{0: Dim.AUTO}, Dim.DYNAMIC])
    program = flow.export.from_torch(exported)
    assert call(program, torch.ones(6), 0).tolist() == [2] * 6
    with pytest.raises(RuntimeError, match="no program for x_dim0=5"):
        call(program, torch.ones(5), 3)


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
def test_upsampling(mode):
    model, x = nn.Upsample(scale_factor=2.0, mode=mode), torch.randn(2, 3, 4, 5)
    torch.testing.assert_close(call(flow.export.from_torch(export(model, (x,))), x), model(x))
