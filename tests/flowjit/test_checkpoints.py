"""`flow.save` and `flow.load`, on flowjit's own files and on plain safetensors."""

import io
import json
import os
import struct
from collections import Counter, OrderedDict
from math import inf

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

import flowjit as flow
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
    }
    assert repr(reloaded(given)) == repr(given)
    assert reloaded(np.arange(6, dtype=">u4").reshape(2, 3).T).tolist() == [[0, 3], [1, 4], [2, 5]]


def test_tied_tensors_stay_tied_and_like_names_stay_apart():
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


@pytest.mark.parametrize(
    ("file", "message"),
    [
        (io.BytesIO(), "empty"),
        (io.BytesIO(b"version https://git-lfs.github.com/spec/v1"), "neither.*git-lfs"),
        (io.BytesIO(b"\x80\x04" + bytes(20)), "bare pickle"),
        (by_hand(UNSIGNED, b"\x00"), "truncated"),
        (by_hand(UNSIGNED, bytes(2)), "'n' is of type U16"),
        (by_hand(described("1", version="2")), "version '2'.*upgrade"),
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


def test_saving_keeps_a_link_and_a_mode(tmp_path):
    (tmp_path / "real").touch(0o640)
    (tmp_path / "link").symlink_to("real")
    flow.save(3, str(tmp_path / "link"))
    assert flow.load(tmp_path / "real") == 3
    assert (tmp_path / "real").stat().st_mode & 0o777 == 0o640


def test_training_reaches_its_mark_and_resumes_bit_for_bit(tmp_path):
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


def test_a_header_whose_length_spells_the_start_of_a_zip(tmp_path):
    start = b"PK\x03\x04" + bytes(4)
    header = b'{"x":{"dtype":"U8","shape":[1],"data_offsets":[0,1]}}'
    (tmp_path / "x").write_bytes(start + header.ljust(int.from_bytes(start, "little")) + b"\7")
    assert flow.load(tmp_path / "x")["x"].tolist() == [7]
