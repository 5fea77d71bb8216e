"""`flow.load` of a sharded model, given as its folder or its index."""

import json

import numpy as np
import pytest
import safetensors.numpy

import flowjit as flow

INDEX = "model.safetensors.index.json"
WEIGHT_MAP = {"a": "1.safetensors", "é": "2.safetensors", "c": "1.safetensors"}
EXPECTED = [("a", [1]), ("é", [2]), ("c", [3])]


@pytest.fixture
def folder(tmp_path):
    safetensors.numpy.save_file({"a": np.int8([1]), "c": np.int8([3])}, tmp_path / "1.safetensors")
    safetensors.numpy.save_file({"é": np.int8([2])}, tmp_path / "2.safetensors")
    write_index(tmp_path / INDEX, WEIGHT_MAP)
    return tmp_path


def write_index(path, weight_map, encoding="utf-8"):
    index = {"metadata": {"total_size": 3}, "weight_map": weight_map}
    path.write_text("\r\n" + json.dumps(index, indent=2, ensure_ascii=False), encoding)


def loaded(path, **options):
    return [(name, x.tolist()) for name, x in flow.load(path, **options).items()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("name", [INDEX, "index.json", "model.safetensors.index.fp16.json"])
def test_the_folder_or_its_index(folder, name, encoding):
    (folder / INDEX).unlink()
    write_index(folder / name, WEIGHT_MAP, encoding)
    assert loaded(str(folder)) == loaded(folder / name, mmap=True) == EXPECTED


def test_a_cache_in_which_each_file_is_a_link(folder):
    files, snapshot = list(folder.iterdir()), folder / "snapshot"
    snapshot.mkdir()
    for number, path in enumerate(files):
        (snapshot / path.name).symlink_to(path.rename(folder / f"blob{number}"))
    assert loaded(snapshot) == loaded(snapshot / INDEX) == EXPECTED


def test_the_form_that_was_downloaded_is_chosen(folder):
    write_index(folder / "pytorch_model.bin.index.json", {"a": "1.safetensors"})
    assert loaded(folder) == EXPECTED
    (folder / "2.safetensors").unlink()
    assert loaded(folder) == [("a", [1]), ("c", [3])]


def test_a_folder_with_one_file(folder):
    (folder / INDEX).unlink()
    with pytest.raises(RuntimeError, match="load: .*no index.json"):
        flow.load(folder)
    for name in ("a.index.json", "b.index.json"):
        write_index(folder / name, WEIGHT_MAP)
    with pytest.raises(RuntimeError, match="a.index.json.*b.index.json"):
        flow.load(folder)
    (folder / "2.safetensors").rename(folder / "model.safetensors")
    assert loaded(folder) == [("é", [2])]


@pytest.mark.parametrize(
    ("weight_map", "error", "message"),
    [
        ({"a": "gone"}, FileNotFoundError, r"missing: \['gone'\]"),
        ({"a": "2.safetensors"}, RuntimeError, "puts 'a' in 2.safetensors"),
        ({"a": "../1.safetensors"}, RuntimeError, "not in the folder"),
        ({"a": "/1.safetensors"}, RuntimeError, "not in the folder"),
        ({"a": INDEX}, RuntimeError, f"{INDEX}: the file is JSON"),
        (None, RuntimeError, "no 'weight_map'"),
    ],
)
def test_a_bad_index_names_the_cause(folder, weight_map, error, message):
    write_index(folder / INDEX, weight_map)
    with pytest.raises(error, match=f"load: .*{message}"):
        flow.load(folder)


def test_a_damaged_shard_is_named(folder):
    (shard := folder / "2.safetensors").write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(RuntimeError, match="2.safetensors: the file is truncated"):
        flow.load(folder)
