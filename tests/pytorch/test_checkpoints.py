"""Reading the files of `torch.save`."""

import io
import os
import zipfile

import numpy as np
import pytest
import torch

import flowjit as flow
from tests.pytorch.peer import to_numpy
from tests.support import ALL, assert_same


def saved(obj, **options):
    file = io.BytesIO()
    torch.save(obj, file, **options)
    return io.BytesIO(file.getvalue())


def altered(file, ending, change):
    result = io.BytesIO()
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            new.writestr(name, change(old.read(name)) if name.endswith(ending) else old.read(name))
    return io.BytesIO(result.getvalue())


@pytest.mark.parametrize("dtype", ALL)
def test_views_of_every_dtype(dtype):
    base = torch.arange(24).view(4, 6).to(getattr(torch, dtype))
    given = [base, base.T[1::2], base[2, 3], base[:0], base[0].expand(2, 6)]
    found = flow.load(saved(given))
    for actual, expected in zip(found, given, strict=True):
        assert_same(actual, to_numpy(expected))
    found[2].zero_()
    assert not found[0][2, 3]


@pytest.mark.parametrize("protocol", [2, 5])
def test_plain_containers(protocol):
    given = {1: (None, 2.5, b"\xff", b"", {3}), "what": [torch.Size([2]), torch.device("cuda", 1)]}
    found = flow.load(saved(given | {"t": torch.float16}, pickle_protocol=protocol))
    assert found == given | {"what": [(2,), flow.device("cuda:1")], "t": flow.float16}
    assert type(flow.load(saved(torch.nn.Parameter(torch.ones(2))))) is flow.nn.Parameter


def test_training_goes_on_from_pytorchs_checkpoint():
    def make(lib):
        model = lib.nn.Sequential(
            lib.nn.Linear(3, 4), lib.nn.Tanh(), lib.nn.BatchNorm1d(4)
        ).double()
        optimizer = lib.optim.AdamW(model.parameters(), 0.1)
        return model, optimizer, lib.optim.lr_scheduler.MultiStepLR(optimizer, [3])

    def train(lib, model, optimizer, scheduler):
        for seed in range(2):
            optimizer.zero_grad()
            model(lib.tensor(np.random.default_rng(seed).random((5, 3)))).exp().sum().backward()
            optimizer.step()
            scheduler.step()

    theirs, ours = make(torch), make(flow)
    train(torch, *theirs)
    for part, state in zip(ours, flow.load(saved([x.state_dict() for x in theirs])), strict=True):
        part.load_state_dict(state)
    train(torch, *theirs)
    train(flow, *ours)
    for name, expected in theirs[0].state_dict().items():
        np.testing.assert_allclose(ours[0].state_dict()[name].numpy(), expected.numpy(), 1e-9)


@pytest.mark.parametrize("weights_only", [True, False])
def test_no_code_is_run(tmp_path, weights_only):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(RuntimeError, match="mkdir.*no code is run"):
        flow.load(saved([Maker()]), weights_only=weights_only)
    assert not os.listdir(tmp_path)


def longer(pickled):
    assert pickled.count(b"K\x07\x85") == 1
    return pickled.replace(b"K\x07\x85", b"K\x08\x85")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: saved(torch.nn.ReLU()), "ReLU.*state_dict"),
        (lambda: saved(torch.ones(2, dtype=torch.complex64)), "ComplexFloatStorage"),
        (lambda: saved(torch.ones(2)._neg_view()), "neg"),
        (lambda: saved(1, _use_new_zipfile_serialization=False), "before 1.6"),
        (lambda: io.BytesIO(saved(torch.ones(7)).read(600)), "truncated"),
        (lambda: altered(saved(torch.ones(7)), "data/0", lambda x: x[4:]), "24 bytes"),
        (lambda: altered(saved(torch.ones(7)), "data.pkl", longer), "inconsistent"),
        (lambda: altered(saved(torch.ones(7)), "data.pkl", lambda x: x[:30]), "truncated"),
        (lambda: altered(saved(1), "byteorder", lambda x: b"big"), "byte order"),
    ],
)
def test_a_bad_file_names_the_cause(make, message):
    with pytest.raises(RuntimeError, match=f"load: .*{message}"):
        flow.load(make())


def test_a_tensor_with_attributes_is_read_without_them():
    assert flow.load(saved(torch.nn.Buffer(torch.ones(2)))).tolist() == [1, 1]


def test_a_string_of_a_subclass_is_saved_as_a_string():
    file = io.BytesIO()
    flow.save(torch.__version__, file)
    found = flow.load(io.BytesIO(file.getvalue()))
    assert type(found) is str and found == str(torch.__version__)


@pytest.mark.parametrize("mask", [0x01, 0x55, 0x80])
def test_any_changed_byte_is_refused_or_harmless(mask):
    whole = saved([torch.arange(3.0)]).read()
    for place in range(len(whole)):
        changed = bytearray(whole)
        changed[place] ^= mask
        try:
            assert flow.load(io.BytesIO(changed))[0].tolist() == [0, 1, 2]
        except RuntimeError as error:
            assert str(error).startswith("load: ")
