"""`flow.save` and `flow.load`, on flowjit's own files and on plain safetensors."""

import errno
import io
import json
import os
import resource
import struct
import tracemalloc
import zlib
from argparse import Namespace
from collections import Counter, OrderedDict
from math import inf
from pathlib import Path, PurePosixPath, PureWindowsPath

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import flowjit as flow
from flowjit.checkpoints import safetensors_io
from tests import support
from tests.support import ALL, assert_same


def reloaded(obj, **options):
    file = io.BytesIO()
    flow.save(obj, file)
    return flow.load(io.BytesIO(file.getvalue()), **options)


def by_hand(header, data=b""):
    text = json.dumps(header).encode()
    return io.BytesIO(struct.pack("<Q", len(text)) + text + data)


def described(tree, version="1"):
    return {"__metadata__": {"flowjit.version": version, "flowjit.tree": tree}}


@pytest.mark.parametrize("dtype", ALL)
def test_tensors_of_any_strides_come_back(dtype, tmp_path):
    rng = np.random.default_rng(0)
    arrays = [support.array(rng, shape, dtype) for shape in [(), (0, 3), (0, 3), (5, 1, 7), (4, 9)]]
    flow.save({"all": [flow.from_numpy(x) for x in arrays]}, tmp_path / "x")
    for actual, expected in zip(flow.load(tmp_path / "x")["all"], arrays, strict=True):
        assert_same(actual, expected)
    assert safetensors.numpy.load_file(tmp_path / "x")["all.4"].tobytes() == arrays[4].tobytes()


def test_containers_keep_their_types():
    given = {
        1: (None, True, 2**70, -inf, 0.1, "é\ud800", b"\xff"),
        (2, "b"): OrderedDict(z=flow.Size([2, 3]), a={4}),
        "tensor": [
            Counter([3, 3]),
            flow.bfloat16,
            flow.device("cuda:1"),
            np.float64(2),
            np.int8(1),
        ],
        "args": Namespace(lr=0.5, paths=[Path("a/b"), PurePosixPath("c"), PureWindowsPath("C:/d")]),
    }
    assert repr(reloaded(given)) == repr(given)
    assert reloaded(np.arange(6, dtype=">u4").reshape(2, 3).T).tolist() == [[0, 3], [1, 4], [2, 5]]


def test_tied_tensors_stay_tied_and_clashing_names_stay_apart():
    weight = flow.nn.Parameter(flow.ones(2))
    found = reloaded({"a.b": weight, "a": {"b": flow.zeros(2)}, "__metadata__": weight.detach()})
    assert type(found["a.b"]) is flow.nn.Parameter and found["a.b"].requires_grad
    found["__metadata__"].add_(1)
    assert (found["a.b"].tolist(), found["a"]["b"].tolist()) == ([2, 2], [0, 0])


def test_version_1_as_the_manual_describes_it():
    tree = '{"ordered":[["w",{"parameter":["w","cuda:0",true]}],[7,{"tuple":[1.5,null]}]]}'
    header = described(tree) | {"w": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]}}
    for where in ("cpu", flow.device("cpu"), {"cuda:0": "cpu"}, lambda x, _: x):
        found = flow.load(by_hand(header, struct.pack("<2f", 1, -2)), where, weights_only=True)
        assert (found["w"].tolist(), found["w"].requires_grad) == ([1, -2], True)
        assert found[7] == (1.5, None)


def test_a_published_file_gives_its_tensors():
    header = {"mask": {"dtype": "BOOL", "shape": [2], "data_offsets": [0, 2]}}
    assert flow.load(by_hand(header, b"\x00\x07"))["mask"].view(flow.uint8).tolist() == [0, 1]


UNSIGNED = {"n": {"dtype": "U16", "shape": [1], "data_offsets": [0, 2]}}


def with_byte(tensor):
    entry = {"b": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}
    return by_hand(described(f'{{"tensor":{tensor}}}') | entry, b"\0")


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (io.BytesIO(), "empty"),
        (io.BytesIO(b"version https://git-lfs.github.com/spec/v1"), "neither.*git-lfs"),
        (io.BytesIO(b"\x80\x04" + bytes(20)), "bare pickle"),
        (by_hand(UNSIGNED, b"\x00"), "truncated"),
        (by_hand(UNSIGNED, bytes(3)), "inconsistent.*not fully covered"),
        (by_hand(UNSIGNED | {"m": UNSIGNED["n"]}, bytes(2)), "inconsistent.*offset"),
        (by_hand({"n": UNSIGNED["n"] | {"shape": [2]}}, bytes(2)), "inconsistent.*shape"),
        (by_hand({"n": UNSIGNED["n"] | {"dtype": "NEW"}}, bytes(2)), "unknown variant `NEW`"),
        (by_hand({"__metadata__": {"flowjit.tree": "1"}}), "lost its version"),
        (by_hand(described("1", version="2")), "lost its checksum"),
        (by_hand(described("1", version="3")), "version '3'.*upgrade"),
        (io.BytesIO(b'{"weight_map": {}}'), "index of shards by its path"),
        (with_byte('["b","cpu",false,{"view":["uint8",[2],[1],0]}]'), "leave a storage of 1"),
        (with_byte('["b","cpu",false,{"view":["int64",[],[],0]}]'), "inconsistent"),
        (with_byte('["b","cpu",true,{}]'), "cannot require a gradient"),
        (with_byte('["b","cpu",false,{"attributes":{"_grad":1}}]'), "attribute '_grad'"),
        (by_hand(described('{"namespace":{"__array_interface__":1}}')), "__array_interface__"),
        (by_hand(described('{"tensor":["gone","cpu",false]}')), "inconsistent.*gone"),
        (by_hand(described('{"function":1}')), "inconsistent.*function"),
        (by_hand(described('{"list":[' * 200 + "]}" * 200)), "nested"),
        (by_hand(described("[" * 100_000)), "inconsistent"),
    ],
)
def test_a_bad_file_names_the_cause(file, message):
    with pytest.raises(RuntimeError, match=f"load: .*{message}"):
        flow.load(file)


def test_what_cannot_be_saved_leaves_the_old_file(tmp_path, monkeypatch):
    path, endless = tmp_path / "x", []
    endless += [endless, endless]
    flow.save("old", path)
    with pytest.raises(TypeError, match=r"save: obj\['net'\]\[0\] is a ReLU.*state_dict"):
        flow.save({"net": [flow.nn.ReLU()]}, path)
    with pytest.raises(ValueError, match="nested"):
        flow.save(endless, path)
    with pytest.raises(FileNotFoundError, match="missing"):
        flow.save(1, tmp_path / "missing" / "x")

    def interrupt(descriptor):
        raise KeyboardInterrupt

    monkeypatch.setattr(os, "fsync", interrupt)
    with pytest.raises(KeyboardInterrupt):
        flow.save("new", path)
    assert (flow.load(path), os.listdir(tmp_path)) == ("old", ["x"])


def test_training_reaches_its_accuracy_and_resumes_bit_for_bit(tmp_path):
    script = support.ROOT / "examples" / "train_digits.py"
    said = support.python(script, "--checkpoint", tmp_path / "whole").stdout.split()
    assert int(said[-5]) > 0.97 * int(said[-3])
    for until in (5, 12):
        support.python(script, "--checkpoint", tmp_path / "parts", "--until", until)
    whole, parts = (safetensors.numpy.load_file(tmp_path / name) for name in ("whole", "parts"))
    assert {k: x.tobytes() for k, x in whole.items()} == {k: x.tobytes() for k, x in parts.items()}


def test_an_array_that_could_not_be_loaded_is_not_saved():
    with pytest.raises(TypeError, match="NumPy float8_e5m2 array"):
        flow.save(np.zeros(2, ml_dtypes.float8_e5m2), io.BytesIO())


def test_a_header_whose_length_looks_like_zip_magic(tmp_path):
    start = b"PK\x03\x04" + bytes(4)
    header = b'{"x":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}'
    (tmp_path / "x").write_bytes(start + header.ljust(int.from_bytes(start, "little")) + b"\7")
    assert flow.load(tmp_path / "x")["x"].tolist() == [7]


def test_version_2_as_the_manual_describes_it(tmp_path):
    flat = flow.tensor(np.arange(6, dtype=np.float32))
    given = {"w": flat[2:].view(2, 2).T, "flat": flat, "mask": flow.tensor([True]), "too": flat}
    flow.save(given, path := tmp_path / "x")
    with safetensors.safe_open(path, "numpy") as file:
        metadata, arrays = file.metadata(), {x: file.get_tensor(x) for x in file.offset_keys()}
    assert {name: x.tolist() for name, x in arrays.items()} == {"flat": [*range(6)], "mask": [True]}
    sums = [f"{zlib.crc32(arrays[name].tobytes()):08x}" for name in ("flat", "mask")]
    assert (metadata["flowjit.version"], metadata["flowjit.tensor_crc32"]) == ("2", " ".join(sums))
    digits, entries = (
        metadata.pop("flowjit.header_crc32"),
        [["flat", "F32", [6]], ["mask", "BOOL", [1]]],
    )
    covered = json.dumps([sorted(metadata.items()), entries], separators=(",", ":"))
    assert f"{zlib.crc32(covered.encode()):08x}" == digits
    assert json.loads(metadata["flowjit.tree"])["dict"] == [
        ["w", {"tensor": ["flat", "cpu", False, {"view": ["float32", [2, 2], [1, 2], 2]}]}],
        ["flat", {"tensor": ["flat", "cpu", False, {}]}],
        ["mask", {"tensor": ["mask", "cpu", False, {}]}],
        ["too", {"again": 1}],
    ]


def test_other_readers_find_views_that_do_not_overlap(tmp_path):
    array = np.arange(12).reshape(3, 4)
    fused, parts = flow.tensor(array), {"q": np.s_[:2, :2], "k": np.s_[:2, 2:], "b": np.s_[2]}
    flow.save({name: fused[part] for name, part in parts.items()}, tmp_path / "x")
    found = safetensors.numpy.load_file(tmp_path / "x")
    assert {k: x.tolist() for k, x in found.items()} == {
        k: array[x].tolist() for k, x in parts.items()
    }


def test_overlapping_views_are_stored_once_even_from_two_storages():
    array = np.arange(10_000)
    flow.save([flow.from_numpy(array[k : k + 9_000]) for k in range(20)], file := io.BytesIO())
    assert array.nbytes > len(file.getvalue()) > 9_000 * 8
    found = flow.load(io.BytesIO(file.getvalue()))
    found[0].numpy()[19] = -1
    assert found[19][:2].tolist() == [-1, 20]


def test_any_changed_byte_is_an_error(tmp_path):
    x, path = flow.tensor([1.0, 2.0]), tmp_path / "x"
    flow.save({"x": x, "view": x[1:], "lr": 0.25, "n": np.int8(3), "b": flow.tensor(True)}, path)
    whole = path.read_bytes()
    changes = [
        whole[:place] + bytes([new]) + whole[place + 1 :]
        for place, old in enumerate(whole)
        for new in {old ^ 1, old ^ 3, old ^ 0x20, ord("2")} - {old}
    ]
    for changed in [*changes, whole[:-1], whole + b"\0"]:
        with pytest.raises(RuntimeError, match="^load: "):
            flow.load(io.BytesIO(changed))
    path.write_bytes(whole[:-3] + b"\0" + whole[-2:])
    with pytest.raises(RuntimeError, match="tensor 'x' fails its checksum"):
        flow.load(path, mmap=True)


@pytest.mark.parametrize(
    ("old", "new"), [(b'"F32"', b'"I32"'), (b"[2,3]", b"[3,2]"), (b'sion":"2"', b'sion":"1"')]
)
def test_a_changed_header_that_is_still_valid_is_an_error(old, new):
    flow.save(flow.tensor(np.ones((2, 3), np.float32)), file := io.BytesIO())
    with pytest.raises(RuntimeError, match="header fails its checksum"):
        flow.load(io.BytesIO(file.getvalue().replace(old, new)))


def peak_of(action):
    tracemalloc.start()
    try:
        action()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("by_path", [True, False])
def test_saving_and_loading_stream(tmp_path, by_path):
    array = np.arange(1 << 21).reshape(2, 1 << 10, 1 << 10)
    given = [flow.from_numpy(array), flow.from_numpy(array.copy()).mT, array[:, ::-1]]
    flow.save(1, path := tmp_path / "x")
    with path.open("wb") as file:
        assert peak_of(lambda: flow.save(given, path if by_path else file)) < array.nbytes / 4
    found = []
    assert peak_of(lambda: found.extend(flow.load(path))) < 3.25 * array.nbytes
    assert all(map(np.array_equal, found, [array, array.mT, array[:, ::-1]]))


def test_a_stream_may_take_a_few_bytes_at_a_time_and_never_seek():
    class Narrow:
        data = b""

        def write(self, data):
            self.data += data[:5]
            return len(data[:5])

    flow.save(flow.tensor([1, 2, 3]), stream := Narrow())
    after_prefix = io.BytesIO(b"abc" + stream.data)
    after_prefix.seek(3)
    assert flow.load(after_prefix).tolist() == [1, 2, 3]


@pytest.mark.parametrize("change_is_undone", [False, True])
def test_a_tensor_that_changes_during_a_save_still_loads(tmp_path, monkeypatch, change_is_undone):
    def meddling(*args):
        array[0] += 1
        safetensors.serialize_file(*args)
        array[0] -= change_is_undone

    array = np.array([0, 7])
    monkeypatch.setattr(safetensors_io, "serialize_file", meddling)
    flow.save({"w": flow.from_numpy(array), "reversed": np.arange(3)[::-1]}, tmp_path / "x")
    found = flow.load(tmp_path / "x")
    assert found["w"].tolist() in ([0, 7], [1, 7]) and found["reversed"].tolist() == [2, 1, 0]


@pytest.mark.parametrize("step", [1, 2])
def test_a_full_disk_is_an_os_error_and_leaves_the_old_file(tmp_path, step):
    flow.save("old", path := tmp_path / "x")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, limits[1]))
    try:
        with pytest.raises(OSError, match="save: ") as caught:
            flow.save(np.zeros(1 << 20)[::step], path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (caught.value.errno, caught.value.filename) == (errno.EFBIG, str(path))
    assert (flow.load(path), os.listdir(tmp_path)) == ("old", ["x"])


def test_a_header_that_is_too_large_is_refused():
    with pytest.raises(ValueError, match="save: .*100 MB.*too large"):
        flow.save("x" * 100_000_000, io.BytesIO())


def test_writes_under_mmap_never_reach_the_file(tmp_path):
    x, path = flow.tensor([1.0, 2.0, 3.0]), tmp_path / "x"
    flow.save([x, x[1:], x[:0]], path)
    whole, part, empty = flow.load(path, mmap=True)
    part.zero_()
    assert (whole.tolist(), empty.shape) == ([1, 0, 0], (0,))
    assert flow.load(path)[0].tolist() == [1, 2, 3]
    flow.save([whole], path)
    assert flow.load(path)[0].tolist() == whole.tolist() == [1, 0, 0]


@pytest.mark.parametrize(("code", "length"), [("F8_E4M3", 8), ("F4", 16)])
def test_only_the_use_of_a_dtype_that_we_lack_fails(code, length):
    header = {
        "odd": {"dtype": code, "shape": [length], "data_offsets": [0, 8]},
        "weight": {"dtype": "F32", "shape": [1, 1], "data_offsets": [8, 12]},
    }
    state = flow.load(by_hand(header, bytes(8) + struct.pack("<f", 5)))
    model = flow.nn.Linear(1, 1, bias=False)
    assert model.load_state_dict(state, strict=False) == ([], ["odd"])
    assert model.weight.tolist() == [[5]]
    odd = state["odd"]
    for use in (
        lambda: odd.shape,
        lambda: odd * 2,
        lambda: model.weight + odd,
        lambda: flow.exp(odd),
        lambda: flow.tensor(odd),
        lambda: np.asarray(odd),
        lambda: model.load_state_dict({"weight": odd}),
        lambda: flow.save(state, io.BytesIO()),
    ):
        with pytest.raises((RuntimeError, TypeError), match=code):
            use()


@pytest.mark.parametrize("option", [{"mmap": "r"}, {"encoding": "nothing"}, {"errors": 3}])
def test_a_bad_option_is_named(option):
    with pytest.raises((TypeError, LookupError), match=f"load: .*{next(iter(option))}"):
        reloaded(1, **option)
