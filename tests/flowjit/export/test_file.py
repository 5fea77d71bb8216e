"""`export.save` and `export.load`: paths and streams, mapping, damage and foreign files."""

import copy
import io
import os
import pickle
import re
import shlex
import threading
import zipfile
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest

import flowjit as flow
from flowjit.errors import CheckpointError
from flowjit.export import Dim, ExportError, container, export, load, save
from tests.program_files import assembled, loaded, parts, saved
from tests.support import ALL, assert_same, numpy_dtype, python


class Counting(flow.nn.Module):
    def __init__(self, step=1.0):
        super().__init__()
        self.step = flow.nn.Parameter(flow.full((3,), step))
        self.register_buffer("total", flow.zeros(3))

    def forward(self, x):
        self.total += self.step
        return x + self.total


def counting(step=1.0):
    return export(Counting(step), (flow.zeros(2, 3),), dynamic_shapes=[{0: Dim("rows")}])


def answer(program):
    return program.module()(flow.zeros(2, 3))[0, 0].item()


@pytest.fixture
def path(tmp_path):
    save(counting(), tmp_path / "model.flow")
    return tmp_path / "model.flow"


@pytest.fixture
def mapped(monkeypatch):
    monkeypatch.setattr(container, "MIN_MAPPED_BYTES", 0)


def test_paths_files_and_pipes_give_the_same_program(path):
    assert path.read_bytes() == saved(counting())
    read, write = os.pipe()

    def send():
        with open(write, "wb", buffering=0) as stream:
            save(counting(), stream)

    (sender := threading.Thread(target=send)).start()
    with path.open("rb") as file, open(read, "rb", buffering=0) as pipe:
        assert [answer(load(x)) for x in (path, str(path), file, pipe)] == [1] * 4
    sender.join()


def test_a_stream_may_hold_more():
    stream = io.BytesIO(b"head" + saved(counting(2.0)) + saved(counting(3.0)))
    stream.read(4)
    assert [answer(load(stream)), answer(load(stream))] == [2, 3]


def test_extra_files():
    given, found = {"vocabulary.txt": "é\n\0\udc80", "": ""}, {"other": 1}
    assert answer(loaded(saved(counting(), extra_files=given), extra_files=found)) == 1
    assert found == given | {"other": 1}


@pytest.mark.parametrize("dtype", ALL)
def test_weights_of_each_dtype_and_order(dtype):
    values = np.arange(24).reshape(2, 3, 4).astype(numpy_dtype(dtype))
    weights = [flow.tensor(values), flow.tensor(values).permute(2, 0, 1).clone()]
    weights += [flow.tensor(values[:0]), flow.tensor(values[1, 1, 1])]
    program = export(
        lambda x: [flow.where(x, w, w.flip(())) for w in weights], (flow.tensor(True),)
    )
    results = loaded(saved(program)).module()(flow.tensor(True))
    expected = values, values.transpose(2, 0, 1), values[:0], values[1, 1, 1]
    for x, y in zip(results, expected, strict=True):
        assert_same(x, y)


Pair = namedtuple("Pair", "low high")


def test_constants_keep_their_types_and_bits():
    constants = [None, True, 1, 1.0, -0.0, float("inf"), float("nan"), 2**80, "1", (), {}]
    program = export(lambda x, y: {3: Pair(x + 1, y), "3": constants}, (flow.ones(1), "é"))
    result = loaded(saved(program)).module()(flow.ones(1), y="é")
    assert repr(result["3"]) == repr(constants)
    assert (type(result[3]).__name__, result[3].low.item(), result[3].high) == ("Pair", 2, "é")


def test_large_weights_are_mapped_and_aligned(tmp_path):
    small, large = flow.ones(3, dtype=flow.int8), flow.ones(container.MIN_MAPPED_BYTES // 4)
    save(export(lambda x: (x + small, x + large), (flow.ones(1),)), path := tmp_path / "large.flow")
    tensors = load(path).state_dict.values()
    (line,) = [x for x in Path("/proc/self/maps").read_text().splitlines() if str(path) in x]
    start, stop = (int(x, 16) for x in line.split()[0].split("-"))
    assert len(tensors) == 2
    assert all(start <= x.data_ptr() < stop and x.data_ptr() % 64 == 0 for x in tensors)
    assert all(x.data_ptr() % 64 == 0 for x in loaded(path.read_bytes()).state_dict.values())


def test_state_is_saved_and_never_changes_the_file(path, mapped):
    before, program = path.read_bytes(), load(path)
    assert [answer(program), answer(program), answer(load(path))] == [1, 2, 1]
    assert path.read_bytes() == before and program.state == {"total"}
    save(program, path)
    assert answer(load(path)) == 3


def test_saving_over_a_mapped_file_is_harmless(path, mapped):
    program = load(path)
    save(counting(5.0), path)
    assert (answer(program), answer(load(path))) == (1, 5)


def test_a_small_file_may_be_rewritten_in_place(path):
    program = load(path)
    path.write_bytes(b"")
    assert answer(program) == 1


def test_a_failed_save_leaves_the_old_file(path):
    program = counting(5.0)
    program.tensors["total"] = flow.zeros(2)
    with pytest.raises(ExportError, match=r"cannot be saved: .*no tensor for .*'total'"):
        save(program, path)
    assert answer(load(path)) == 1 and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("name", ["it's a model.flow", "-model.flow"])
def test_the_path_is_quoted_for_precompile(path, name, monkeypatch):
    monkeypatch.chdir(path.parent)
    (word,) = shlex.split(load(path.rename(name)).precompile)
    assert Path(word).samefile(name) and not word.startswith("-")


def test_any_changed_byte_or_length_is_refused(path):
    data = saved(export(lambda x: x + Counting().step, (flow.ones(3),)), extra_files={"a": "b"})
    for k in range(len(data)):
        for damaged in (data[:k], data[:k] + bytes([data[k] ^ 1 << k % 8]) + data[k + 1 :]):
            with pytest.raises(ExportError, match=r"^export.load: the file "):
                loaded(damaged)
    path.write_bytes(data + b"\n")
    with pytest.raises(ExportError, match="the file is damaged: it has"):
        load(path)


def zipped(*names):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in names:
            archive.writestr(name, "pt2")
    return file.getvalue()


def checkpoint():
    flow.save({"a": flow.ones(1)}, file := io.BytesIO())
    return file.getvalue()


FOREIGN = {
    "is empty or truncated: it has 0 bytes": lambda data: b"",
    "is truncated: it has 300 of": lambda data: data[:300],
    "safetensors checkpoint.*flowjit.load": lambda data: checkpoint(),
    "as PyTorch's .pt2 is": lambda data: zipped("model/archive_format", "model/data/weights/0"),
    "PyTorch checkpoint": lambda data: zipped("archive/data.pkl"),
    "or a pickle": lambda data: pickle.dumps([1] * 99),
    "an ONNX model": lambda data: b"\x08\x0a\x12\x07pytorch\x1a\x042.13" * 9,
    "git lfs pull": lambda data: b"version https://git-lfs.github.com/spec/v1\n",
    "text mode": lambda data: data.replace(b"\r\n", b"\n"),
    "not an exported program: it starts b'<html>": lambda data: b"<html>" * 99,
    "version 2, but this flowjit reads only 1": lambda data: assembled(*parts(data), version=2),
}


@pytest.mark.parametrize("message", FOREIGN)
def test_a_foreign_file_gets_one_sentence(path, message):
    path.write_bytes(FOREIGN[message](path.read_bytes()))
    with pytest.raises(ExportError, match=f"^export.load: {re.escape(str(path))}: .*{message}.*$"):
        load(path)


def test_the_checkpoint_reader_names_this_one(path):
    with pytest.raises(
        CheckpointError, match=r"exported program; read it with flowjit.export.load"
    ):
        flow.load(path)


def test_wrong_arguments(path):
    with pytest.raises(TypeError, match="ep must be an ExportedProgram"):
        save(Counting(), path)
    with pytest.raises(TypeError, match="f must be a path or a binary file"):
        load(io.StringIO())
    with pytest.raises(TypeError, match=r"extra_files\['a'\] must be a str"):
        save(counting(), path, extra_files={"a": 1})
    with pytest.raises(FileNotFoundError):
        load(path.with_name("missing"))


def test_loading_imports_neither_the_exporter_nor_numba(path):
    script = f"import sys, flowjit; flowjit.export.load({str(path)!r}); print(*sys.modules)"
    modules = set(python("-c", script).stdout.split())
    assert "flowjit.export.serialization" in modules
    assert not modules & {"flowjit.export.exporter", "numba", "safetensors", "torch"}


def test_lazy_names_have_public_paths():
    assert b"flowjit.export\nDim" in pickle.dumps(Dim("n"), 0)
    assert {x.__module__ for x in (export, load, save, ExportError)} == {"flowjit.export"}
    assert set(flow.export.__all__) <= set(dir(flow.export))


def test_a_pickle_or_a_copy_has_the_state_and_then_its_own():
    program = counting()
    assert answer(program) == 1
    pickled = pickle.dumps(program.module(), 2)
    assert not re.search(rb"flowjit\.export\.", pickled)
    assert [answer(copy.deepcopy(program)), answer(pickle.loads(pickled).program)] == [2, 2]
    assert answer(program) == 2
