"""Reading the files of `torch.save`."""

import argparse
import collections
import copy
import enum
import io
import os
import pathlib
import pickle
import struct
import tarfile
import warnings
import zipfile

import ml_dtypes
import numpy as np
import pytest
import torch

import flowjit as flow
from tests.pytorch.peer import to_numpy
from tests.support import ALL, assert_same

LEGACY = {"_use_new_zipfile_serialization": False}
both_formats = pytest.mark.parametrize("form", [{}, LEGACY], ids=["zip", "legacy"])
protocols = pytest.mark.parametrize("protocol", [2, 4, 5])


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


@both_formats
@pytest.mark.parametrize("dtype", ALL)
def test_views_of_every_dtype(dtype, form):
    base = torch.arange(24).view(4, 6).to(getattr(torch, dtype))
    given = [base, base.T[1::2], base[2, 3], base[:0], base[0].expand(2, 6)]
    found = flow.load(saved(given, **form))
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


@both_formats
@pytest.mark.parametrize("weights_only", [True, False])
def test_no_code_is_run(tmp_path, weights_only, form):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (found,) = flow.load(saved([Maker()], **form), weights_only=weights_only)
    with pytest.raises(RuntimeError, match="mkdir.*never runs code"):
        found()
    assert not os.listdir(tmp_path)


def longer(pickled):
    assert pickled.count(b"K\x07\x85") == 1
    return pickled.replace(b"K\x07\x85", b"K\x08\x85")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: io.BytesIO(saved(torch.ones(7), **LEGACY).read()[:-1]), "truncated"),
        (lambda: io.BytesIO(saved(torch.ones(7), **LEGACY).read(200)), "truncated"),
        (lambda: io.BytesIO(longer(saved(torch.ones(7), **LEGACY).read())), "inconsistent"),
        (lambda: altered(saved(1), "data.pkl", lambda x: b"Nr\xff\xff\xff\x7f."), "LONG_BINPUT"),
        (lambda: altered(saved(1), "data.pkl", lambda x: b"\x82\x01."), "EXT1"),
        (lambda: altered(saved(1), "data.pkl", lambda x: b"N" + b"\x85" * 200 + b"."), "nested"),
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


@both_formats
def test_tensors_keep_their_attributes_and_their_identity(form):
    weight, buffer = torch.nn.Parameter(torch.ones(1)), torch.nn.Buffer(torch.ones(2))
    weight.no_decay, weight.partner = True, buffer
    weight, again, buffer = flow.load(saved([weight, weight, buffer], **form))
    assert weight is again and weight.partner is buffer and weight.no_decay and weight.requires_grad
    assert (type(buffer), buffer.tolist(), buffer.persistent) == (flow.Tensor, [1, 1], True)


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


def test_a_damaged_legacy_file_gives_only_our_errors():
    whole, refused = saved({"w": torch.ones(3), "n": np.ones(1)}, **LEGACY).read(), 0
    for place in range(len(whole)):
        for mask in (0x01, 0x03, 0x80):
            changed = bytearray(whole)
            changed[place] ^= mask
            try:
                repr(flow.load(io.BytesIO(changed)))
            except RuntimeError as error:
                assert str(error).startswith("load: ")
                refused += 1
    assert refused > len(whole)


@both_formats
@protocols
def test_what_training_scripts_put_beside_the_weights(form, protocol):
    given = {
        "args": argparse.Namespace(lr=0.1, out=pathlib.Path("/runs/é"), sizes=range(3)),
        "paths": [pathlib.PureWindowsPath("C:/data"), pathlib.PurePosixPath("a")],
        "history": collections.defaultdict(list, loss=[np.float32(0.5), np.float64(0.25)]),
        "counts": collections.defaultdict(int, a=1),
        "scalars": [np.int64(3), np.bool_(True), np.str_("é"), np.str_(""), np.complex64(1j)],
        "others": [frozenset([1]), bytearray(b"\xff"), bytearray(), 1j, slice(1, None)],
        "rng": np.random.RandomState(0).get_state(),
    }
    found = flow.load(saved(given | {"v": torch.__version__}, pickle_protocol=protocol, **form))
    assert repr(found) == repr(given | {"v": str(torch.__version__)})


@protocols
def test_numpy_arrays(protocol):
    cube = np.arange(24.0).reshape(2, 3, 4)
    given = [
        *(cube, cube.T, cube.transpose(1, 0, 2), cube[:, ::2], cube[:0], np.array(2, np.uint16)),
        cube.astype(">i4"),
        np.array(["a", "béta"]),
        np.array([b"x"]),
        np.array([{"a": 1}, None, [1, 2]], object),
        np.array(["2020-01-02"], "M8[D]"),
        np.ones(2, [("box", "f4", (2,)), ("label", "i1")]),
    ]
    for found, array in zip(flow.load(saved(given, pickle_protocol=protocol)), given, strict=True):
        assert (found.dtype, found.shape) == (array.dtype, array.shape) and found.flags.writeable
        assert np.array_equal(found, array)


class Config(dict):
    pass


class Labels(list):
    pass


class Mode(enum.Enum):
    TRAIN = 1


class Image(torch.Tensor):
    pass


class Trainer:
    class Settings:
        pass

    class History(list):
        pass


@both_formats
@protocols
def test_an_object_of_any_other_class_is_a_placeholder(form, protocol):
    others = {
        "Config": Config(lr=0.1, w=torch.ones(2)),
        "Labels": Labels([1, 2]),
        "Mode": Mode.TRAIN,
        "Image": torch.ones(2).as_subclass(Image),
        "Linear": torch.nn.Linear(1, 1),
        "MaskedArray|_mareconstruct": np.ma.array([1]),
        "relu": torch.nn.functional.relu,
        "Trainer.Settings": Trainer.Settings(),
        "Trainer.History": Trainer.History([1.5]),
        "str.format": "epoch {}".format,
        "ml_dtypes.bfloat16": np.ones(2, ml_dtypes.bfloat16),
    }
    found, last = flow.load(saved([others, torch.arange(2)], pickle_protocol=protocol, **form))
    assert last.tolist() == [0, 1]
    for name, x in copy.deepcopy(found).items():
        uses = [bool, len, iter, float, pickle.dumps, lambda x: x(), lambda x: x["lr"]]
        uses += [lambda x: getattr(x, "lr", 0), lambda x: x == 1, lambda x: setattr(x, "lr", 0)]
        for use in uses:
            with pytest.raises(RuntimeError, match=f"placeholder for .*({name})"):
                use(x)


@both_formats
def test_only_the_use_of_a_tensor_that_we_lack_fails(form):
    with warnings.catch_warnings(action="ignore"):
        odd = {
            "complex64": torch.ones(2, dtype=torch.complex64).conj(),
            "negated": torch.ones(2)._neg_view(),
            "float8_e4m3fn": torch.nn.Parameter(torch.ones(2, dtype=torch.float8_e4m3fn)),
            "qint8": torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8),
            "sparse": torch.eye(2).to_sparse(),
            "meta": torch.ones(2, device="meta"),
            "complex32": torch.complex32,
        }
        file = saved(odd | {"w": torch.arange(3.0)}, **form)
    found = flow.load(file)
    assert found.pop("w").tolist() == [0, 1, 2] and list(found) == list(odd)
    for name, x in found.items():
        with pytest.raises(RuntimeError, match=name):
            x.float()


@pytest.mark.parametrize("mmap", [False, True])
def test_a_file_with_its_checksums_switched_off(tmp_path, mmap):
    torch.serialization.set_crc32_options(False)
    try:
        torch.save({"w": torch.arange(3.0)}, tmp_path / "x")
    finally:
        torch.serialization.set_crc32_options(True)
    assert flow.load(tmp_path / "x", mmap=mmap)["w"].tolist() == [0, 1, 2]


@both_formats
def test_mmap(tmp_path, form):
    x, path = torch.arange(4, dtype=torch.uint8), tmp_path / "x"
    torch.save([x, x[2:], x.double()], path, **form)
    whole, part, wide = flow.load(path, mmap=True)
    assert str(path) in pathlib.Path("/proc/self/maps").read_text()
    part.zero_()
    assert (whole.tolist(), wide.tolist()) == ([0, 1, 0, 0], [0, 1, 2, 3])
    assert wide.data_ptr() % 8 == 0 and torch.load(path)[0].tolist() == [0, 1, 2, 3]


def test_a_changed_tensor_is_noticed_under_mmap(tmp_path):
    whole = saved(torch.tensor(list(b"values"), dtype=torch.uint8)).read()
    (tmp_path / "x").write_bytes(whole.replace(b"values", b"valves"))
    with pytest.raises(RuntimeError, match="damaged"):
        flow.load(tmp_path / "x", mmap=True)


def test_a_file_that_was_zipped_again(tmp_path):
    with zipfile.ZipFile(saved(torch.arange(3))) as old:
        with zipfile.ZipFile(tmp_path / "x", "w", zipfile.ZIP_DEFLATED) as new:
            for name in old.namelist():
                new.writestr(name, old.read(name))
    assert flow.load(tmp_path / "x", mmap=True).tolist() == [0, 1, 2]


# Today's PyTorch cannot write the files below, but it reads them, so it is still the oracle.
def string(data):
    """As Python 2 pickled one."""
    return b"U" + bytes([len(data)]) + data


def from_python_2(body):
    """The file has one storage, which holds 0, 1, 2, 3."""
    start = [0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}]
    return io.BytesIO(
        b"".join(pickle.dumps(x, 2) for x in start)
        + b"\x80\x02" + body + b"."
        + b"\x80\x02]" + string(b"7") + b"a."
        + struct.pack("<q4f", 4, 0, 1, 2, 3)
    )  # fmt: skip


def old_tensor(part=b"N"):
    storage = b"(" + string(b"storage") + b"ctorch\nFloatStorage\n" + string(b"7")
    storage += string(b"cuda:0") + b"K\x04" + part + b"tQ"
    return b"ctorch._utils\n_rebuild_tensor\n(" + storage + b"K\x01K\x02\x85K\x01\x85tR"


def test_the_tensors_of_pytorch_0_3():
    part = string(b"8") + b"K\x01K\x03\x87"
    pairs = b"](](" + string(b"a") + old_tensor() + b"e](" + string(b"b") + old_tensor(part) + b"ee"
    body = b"ccollections\nOrderedDict\n" + pairs + b"\x85R"
    for lib in (torch, flow):
        found = lib.load(from_python_2(body), "cpu", weights_only=False)
        assert [(k, x.tolist()) for k, x in found.items()] == [("a", [1, 2]), ("b", [2, 3])]


@pytest.mark.parametrize(("encoding", "name"), [("latin1", "é"), ("bytes", b"\xe9")])
def test_the_strings_of_python_2(encoding, name):
    kind = b"cnumpy\ndtype\n" + string(b"f4") + b"K\x00K\x01\x87R(K\x03" + string(b"<")
    kind += b"NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
    scalar = b"cnumpy.core.multiarray\nscalar\n" + kind + string(struct.pack("<f", 1.5)) + b"\x86R"
    body = string(b"\xe9") + scalar + old_tensor() + b"\x87"
    found = flow.load(from_python_2(body), "cpu", encoding=encoding)
    assert (*found[:2], found[2].tolist()) == (name, 1.5, [1, 2])
    if encoding == "latin1":
        theirs = torch.load(from_python_2(body), "cpu", weights_only=False, encoding=encoding)
        assert theirs[:2] == found[:2]
    with pytest.raises(RuntimeError, match="load: .*encoding='latin1'"):
        flow.load(from_python_2(body), "cpu")


def test_the_tar_files_of_the_first_published_weights(tmp_path):
    def dumps(*objects):
        return b"".join(pickle.dumps(x, 2) for x in objects)

    parameter = b"ctorch.nn.parameter\nParameter\n)\x81(" + string(b"12") + b"QNN\x88\x89tb"
    members = {
        "sys_info": dumps({"little_endian": True}),
        "pickle": b"\x80\x02" + string(b"11") + b"Q" + parameter + b"\x86.",
        "tensors": dumps(2, (11, 1, torch.FloatTensor))
        + struct.pack("<ii5q", 2, 0, 2, 2, 1, 2, 0)
        + dumps((12, 2, torch.FloatTensor))
        + struct.pack("<ii3q", 1, 0, 2, 1, 1),
        "storages": dumps(1, (1, "cpu", torch.FloatStorage))
        + struct.pack("<q4f", 4, 0, 1, 2, 3)
        + dumps([(2, 1, 1, 3)]),
    }
    with tarfile.open(tmp_path / "x", "w", format=tarfile.PAX_FORMAT) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    for lib in (torch, flow):
        with warnings.catch_warnings(action="ignore"):
            matrix, bias = lib.load(tmp_path / "x", weights_only=False)
        assert (matrix.tolist(), bias.tolist()) == ([[0, 2], [1, 3]], [2, 3])
        assert type(bias) is lib.nn.Parameter and bias.requires_grad


def test_saving_a_tensor_of_pytorchs_says_how_to_convert_it():
    with pytest.raises(TypeError, match=r"save: obj\['w'\] .* PyTorch tensor.*from_dlpack"):
        flow.save({"w": torch.ones(1)}, io.BytesIO())


def test_a_namespace_that_was_filled_from_a_configuration_module():
    given = argparse.Namespace(lr=0.1, __name__="config", __file__="config.py", __doc__=None)
    found = flow.load(saved(given))
    assert found == given
    flow.save(found, file := io.BytesIO())
    assert flow.load(io.BytesIO(file.getvalue())) == given


def test_load_state_dict_names_the_key_of_a_placeholder():
    bias = torch.ones(1, dtype=torch.float8_e5m2)
    state = flow.load(saved({"weight": torch.ones(1, 1), "bias": bias}))
    with pytest.raises(RuntimeError, match="bias must be a Tensor.*placeholder for a float8_e5m2"):
        flow.nn.Linear(1, 1).load_state_dict(state)
