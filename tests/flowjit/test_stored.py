"""Files that a release stored open whole. `tests/stored/write.py` shows what was put in them."""

import pickle
from collections import Counter, OrderedDict
from math import inf, nan

import numpy as np
import pytest

import flowjit as flow
from flowjit.core.op import forget_plans
from flowjit.runtime.cache import eviction, lookup, store
from flowjit.tools import bundle
from tests.support import ALL, ROOT, assert_same, numpy_dtype

FOLDER = ROOT / "tests" / "stored" / "0.1.0"
GRID = np.arange(6).reshape(2, 3)


def opened(name):
    path = FOLDER / name
    return pickle.loads(path.read_bytes()) if path.suffix == ".pickle" else flow.load(path)


@pytest.fixture(params=["protocol2.pickle", "protocol5.pickle"])
def pickled(request):
    return opened(request.param)


@pytest.fixture(params=["checkpoint.safetensors", "protocol2.pickle", "protocol5.pickle"])
def stored(request):
    return opened(request.param)


def test_tensors(stored):
    found = stored["tensors"]
    expected = {name: GRID.astype(numpy_dtype(name)) for name in ALL} | {
        "transposed": GRID.T,
        "reversed": np.array([2, 1, 0]),
        "expanded": GRID[[1, 1]],
        "number": np.float32(2.5),
        "empty": np.empty((0, 3), np.float32),
        "leaf": np.float32([7]),
        "frozen": np.float32([8]),
        "tied": np.float32([1.5, -2]),
        "tied too": np.float32([1.5, -2]),
    }
    assert list(found) == list(expected)
    for name, tensor in found.items():
        assert_same(tensor.detach(), expected[name])
        assert tensor.requires_grad == (name in ("leaf", "tied", "tied too"))
        is_parameter = name in ("frozen", "tied", "tied too")
        assert type(tensor) is (flow.nn.Parameter if is_parameter else flow.Tensor)
    found["tied"].detach().numpy()[0] = 9
    assert found["tied too"].tolist() == [9, -2]


def test_plain_values(stored):
    expected = {
        1: (None, True, 2**70, -inf, 0.1, "é", b"\xff"),
        (2, "b"): OrderedDict(z=flow.Size([2, 3]), a={4}),
        "others": [Counter([3, 3]), flow.bfloat16, flow.device("cuda:1"), np.float64(2)],
        "numpy": [np.int8(-1), GRID.astype(np.uint16)],
    }
    assert repr(stored["plain"]) == repr(expected)


# The weights after a second step on the same gradient, worked out by hand.
@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("SGD", [1 - 0.25 * 2.5 * 2, 2 + 0.25 * 2.5 * 4]),
        ("Adam", [1 - 2 * 0.25, 2 + 2 * 0.25]),
        ("RMSprop", [0.5 - 0.25 / 0.4375**0.5, 2.5 + 0.25 / 0.4375**0.5]),
    ],
)
def test_training_goes_on(stored, name, expected):
    model, optimizer, scheduler = parts = stored["training"][name]
    if isinstance(model, dict):
        model = flow.nn.Linear(2, 1, bias=False)
        optimizer = getattr(flow.optim, name)(model.parameters(), lr=9)
        scheduler = flow.optim.lr_scheduler.StepLR(optimizer, 9)
        for part, state in zip((model, optimizer, scheduler), parts, strict=True):
            part.load_state_dict(state)
    model.weight.grad = flow.tensor([[2.0, -4.0]])
    optimizer.step()
    scheduler.step()
    np.testing.assert_allclose(model.weight.tolist(), [expected], 1e-5)
    assert scheduler.get_last_lr() == [optimizer.param_groups[0]["lr"]] == [0.125]


def test_attributes_results_and_generators(pickled):
    noted, marked = pickled["attributes"]
    assert (noted.unit, noted.tolist(), marked.no_decay, marked.tolist()) == ("metre", [1], 1, [2])
    assert (pickled["result"].values.tolist(), pickled["result"].indices.tolist()) == ([3], [1])
    fresh = flow.Generator().manual_seed(7)
    assert pickled["generator"].get_state().tolist() == fresh.get_state().tolist()


def test_modules(pickled):
    image, text, others, compiled = pickled["modules"].values()
    # (2 * 3 + 1 - 3) / sqrt(4), and a negative value that ReLU clears.
    assert image(flow.tensor([[[[3.0, -1.0]]]])).tolist() == [[2, 0]]
    assert text["head"].weight is text["embed"].weight is compiled.head.weight
    assert text["head"](text["embed"](flow.tensor([1]))).tolist() == [[11, 25]]
    nn = flow.nn
    fresh = [nn.LayerNorm(2), nn.GroupNorm(1, 2), nn.MultiheadAttention(2, 1), nn.Dropout(0.25)]
    for old, new in zip(others, fresh, strict=True):
        assert (repr(old), vars(old).keys()) == (repr(new), vars(new).keys())
        assert list(old.state_dict()) == list(new.state_dict())


@pytest.mark.parametrize("ids", [[2, 0], [1, 2, 2, 0, 1]])
def test_an_exported_program(ids):
    program = flow.export.load(
        FOLDER.with_name("program-1") / "program.flow", extra_files=(extra := {})
    )
    run, count = program.module(), len(ids)
    table, matrix = np.float32([[1, 2], [3, 5], [-1, 4]]), np.float32(np.eye(9) * 4 + np.tri(9))
    run(np.array(ids), matrix, scale=0.5)
    found, rows = run(np.array(ids), matrix, scale=0.5), table[ids]
    powers, joined = np.exp(rows @ table.T), np.array([rows.max(1), np.arange(count) / 2])
    expected = {
        "product": powers / powers.sum(1, keepdims=True),
        "joined": np.vstack([joined, joined.cumsum(1)]),
        "counts": np.bincount(ids, rows[:, 1] / count),
        "top": [5, 5],
        "sorted": np.sort(rows[:, 0]),
    }
    for name, values in expected.items():
        np.testing.assert_allclose(found[name].numpy(), values, 1e-5, err_msg=name)
    for inverse, n in zip(found["inverses"], (9, 2), strict=True):
        np.testing.assert_allclose(inverse.numpy(), np.linalg.inv(matrix[:n, :n]), atol=1e-6)
    assert found["random"].shape == (count,) and len({*found["random"].tolist()}) == count
    assert all(0 <= x < 1 for x in found["random"].tolist())
    assert (found["plain"], extra) == ((2, count // 2, None, -inf), {"note": "é"})
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        run(np.array([0, 3]), matrix, scale=0.5)


def test_a_cache_entry():
    (path,) = FOLDER.glob("*.kernel")
    entry = store.decode(path.read_bytes(), path.stem)
    assert (entry.label, entry.target, entry.code[:4]) == ("isnan", "cpu:x86-64-v2", b"\x7fELF")
    assert path.read_bytes().endswith(entry.code)
    assert f"flowjit_{path.stem[:32]}".encode() in entry.code


def test_a_bundle_is_used_only_by_its_own_toolchain(empty_cache, monkeypatch, on_machine):
    given = flow.tensor([1.0, nan])
    on_machine("sse")
    forget_plans()
    monkeypatch.setenv("FLOWJIT_CACHE_DIR", str(empty_cache))
    monkeypatch.setattr(lookup, "_by_variant", {})
    entries = bundle.import_(FOLDER / "bundle.zip")
    sound, faults = eviction.scan()
    assert sorted(sound.values()) == sorted(entries) and len(entries) == 2 and not faults
    compiled = flow.cache.stats().compiled
    assert given.isnan().tolist() == [False, True]
    assert any(map(eviction.is_current, entries)) or flow.cache.stats().compiled > compiled
