"""What `copy`, `deepcopy`, `pickle` and checkpoints keep: sharing, classes and attributes."""

import copy
import io
import pickle
import pickletools

import numpy as np
import pytest

import flowjit as flow
from flowjit.utils.data import DataLoader
from tests import support


def pickled(obj):
    return pickle.loads(pickle.dumps(obj))


def saved(obj):
    flow.save(obj, file := io.BytesIO())
    return flow.load(io.BytesIO(file.getvalue()))


in_memory = pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled])
every_way = pytest.mark.parametrize("duplicate", [copy.deepcopy, pickled, saved])


@every_way
@pytest.mark.parametrize("size", [10, 100_000])
@pytest.mark.parametrize("order", [["flat", "w"], ["w", "flat"]])
def test_a_view_follows_its_base(duplicate, size, order):
    flat = flow.zeros(size)
    given = {"flat": flat, "w": flat[2:8].view(2, 3).T}
    found = duplicate({name: given[name] for name in order})
    found["flat"].numpy()[:10] = range(10)
    assert found["w"].tolist() == [[2, 5], [3, 6], [4, 7]] and found["w"].stride() == (1, 3)
    assert not flat.numpy().any()


def random_view(rng, memory):
    """The same view of the bytes as a tensor and as an array, from anywhere in their first 256."""
    dtype = rng.choice(["uint8", "int32", "int64"])
    tensor, array = memory.view(getattr(flow, dtype)), memory.numpy().view(dtype)
    size = array.itemsize
    while True:
        shape = tuple(rng.integers(0 if rng.random() < 0.1 else 1, 5, rng.integers(0, 3)).tolist())
        strides = tuple(rng.choice([-4, -1, 0, 1, 1, 1, 2, 4], len(shape)).tolist())
        offset = int(rng.integers(256 // size))
        if offset + sum(min(0, (n - 1) * s) for n, s in zip(shape, strides, strict=True)) >= 0:
            steps = [stride * size for stride in strides]
            expected = np.ndarray(shape, dtype, array, offset * size, steps)
            return tensor.as_strided(shape, strides, offset), expected


@every_way
def test_any_views_share_the_bytes_that_their_originals_do(duplicate):
    rng = np.random.default_rng(support.SEED)
    for _ in range(40):
        memory = flow.tensor(rng.integers(0, 256, rng.choice([512, 1 << 17]), np.uint8))
        views, arrays = zip(*(random_view(rng, memory) for _ in range(12)), strict=True)
        found = [x.numpy() for x in duplicate(views)]
        assert not any(np.shares_memory(x, memory.numpy()) for x in found)
        for written, original in zip(found, arrays, strict=True):
            assert [x.tolist() for x in found] == [x.tolist() for x in arrays]
            assert written.flags.aligned
            written[...] = original[...] = rng.integers(256)


@every_way
def test_a_view_as_bools_leaves_the_bytes_alone(duplicate):
    data = flow.tensor([0, 7, 1], dtype=flow.uint8)
    bools, found = duplicate([data.view(flow.bool), data])
    assert (bools.tolist(), found.tolist()) == ([False, True, True], [0, 7, 1])


@every_way
def test_ties_survive_in_a_state_dict(duplicate):
    model = flow.nn.Sequential(flow.nn.Embedding(3, 2), flow.nn.Linear(2, 3, bias=False))
    model[1].weight = model[0].weight
    state = duplicate(model.state_dict())
    state["0.weight"].fill_(4)
    assert state["1.weight"].tolist() == [[4, 4]] * 3 != model[0].weight.tolist()
    first, second = duplicate(model.state_dict(keep_vars=True)).values()
    assert first is second and type(first) is flow.nn.Parameter


@in_memory
def test_an_optimiser_trains_the_copy_of_a_flat_buffer(duplicate):
    model = flow.nn.Module()
    model.a, model.b = flow.nn.Parameter(flow.ones(2)), flow.nn.Parameter(flow.ones(2))
    flat = flow.arange(100_000.0)
    model.a.data, model.b.data = flat.data[:2], flat[2:4]
    twin, optimizer, whole = duplicate((model, flow.optim.SGD(model.parameters(), 1), flat))
    (twin.a * twin.b).sum().backward()
    optimizer.step()
    assert (whole[:5].tolist(), flat[:5].tolist()) == ([-2, -2, 2, 2, 4], [0, 1, 2, 3, 4])


def test_deep_copies_of_gradients_share_too():
    x, grads = flow.ones(2, requires_grad=True), flow.zeros(4)
    x.grad = grads[1:3]
    y, found = copy.deepcopy((x, grads))
    (y * 3).sum().backward()
    assert (found.tolist(), grads.tolist()) == ([0, 3, 3, 0], [0] * 4)


@pytest.mark.parametrize("duplicate", [pickled, saved])
def test_small_views_of_a_large_buffer_stay_small(duplicate):
    data = flow.arange(1_000_000).view(1000, 1000)
    for views in ([data[7]], [data[:, 7]], [data[7, :-1], data[7, 1:]], [data[0], data[-1]]):
        found = duplicate(views)
        assert [x.tolist() for x in found] == [x.tolist() for x in views]
        assert max(x._storage.nbytes for x in found) < 32_000 > len(pickle.dumps(views))


@in_memory
def test_a_chain_of_windows_takes_few_launches(duplicate):
    data = flow.arange(100_000)
    windows, before = [data[k : k + 4] for k in range(500)], support.launches()
    found = duplicate(windows)
    assert support.launches() - before < 5 * len(windows)
    found[0].numpy()[3] = -1
    assert (found[3].tolist(), found[-1].tolist()) == ([-1, 4, 5, 6], [499, 500, 501, 502])


def test_one_pickler_gives_each_dump_its_current_values():
    array, file = np.zeros(6, np.int64), io.BytesIO()
    tensor, pickler = flow.from_numpy(array), pickle.Pickler(file)
    parts = [slice(0, 2), slice(1, 4), slice(3, 5), slice(3, 5), slice(None)]
    for array[:], part in zip([0, 0, 1, 2, 3], parts, strict=True):
        pickler.dump(tensor[part])
    unpickler = pickle.Unpickler(io.BytesIO(file.getvalue()))
    found = [unpickler.load() for _ in parts]
    assert [x.tolist() for x in found] == [[0, 0], [0, 0, 0], [1, 1], [2, 2], [3] * 6]


@in_memory
def test_copies_in_a_compiled_function(duplicate):
    @flow.compile
    def step(x):
        doubled = x * 2
        part, whole = duplicate([doubled[1:], doubled])
        whole += 1
        return part, doubled

    assert [x.tolist() for x in step(flow.arange(3.0))] == [[3, 5], [0, 2, 4]]


@pytest.mark.parametrize("size", [4, 20_000])
def test_a_worker_sends_views_with_their_sharing(size):
    tokens = flow.arange(1_000_000)
    x, y = tokens[5 : 5 + size], tokens[6 : 6 + size]
    x.unit = "token"
    ((first, second),) = DataLoader([(x, y)], batch_size=None, num_workers=1)
    first.numpy()[1] = -1
    assert (first.unit, second[:2].tolist(), second[-1].item()) == ("token", [-1, 7], 5 + size)
    assert first._storage.nbytes < 64 * size


class Image(flow.Tensor):
    __slots__ = ("mode",)


class Scaled(flow.nn.Parameter):
    def __init__(self, data, scale):
        super().__init__(data)
        self.scale = scale


class Cached(flow.nn.Parameter):
    def __getstate__(self):
        return {name: x for name, x in vars(self).items() if name != "cache"}

    def __setstate__(self, state):
        vars(self).update(state, cache=self.tolist())


class Windowed:
    def __getstate__(self):
        return {"data": self.data}

    def __setstate__(self, state):
        self.data = state["data"]
        self.head, self.array = self.data[:1], self.data.numpy()


@in_memory
@pytest.mark.parametrize("step", [1, 3])
def test_a_view_that_is_taken_while_copying_follows_its_tensor(duplicate, step):
    flat, holder = flow.arange(100_000), Windowed()
    holder.data = flat[4 : 4 + 2 * step : step]
    found, whole = duplicate((holder, flat))
    found.data += 10
    assert (found.head.tolist(), found.array.tolist()) == ([14], [14, 14 + step])
    # PyTorch's deep copies keep the sharing with the base, and its pickles do not.
    assert whole[4].item() == (4 if duplicate is pickled else 14)


class OneView(Windowed):
    def __setstate__(self, state):
        self.data = state["data"]
        self.head = self.data[:1]


def test_a_single_view_that_is_taken_while_unpickling_is_noticed():
    flat, holder = flow.arange(100_000), OneView()
    holder.data = flat[4:6]
    found, _ = pickled((holder, flat))
    found.data += 10
    assert found.head.tolist() == [14]


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled])
def test_subclasses_are_kept(duplicate):
    image, scaled, cached = Image([1.0]), Scaled(flow.ones(1), 2), Cached(flow.ones(1))
    image.mode, image.path, cached.cache = "RGB", "a.png", lambda: 0
    image, scaled, cached = map(duplicate, (image, scaled, cached))
    assert (type(image), image.mode, image.path, image.tolist()) == (Image, "RGB", "a.png", [1])
    assert (type(scaled), scaled.scale, scaled.requires_grad) == (Scaled, 2, True)
    cached.sum().backward()
    assert (type(cached), cached.cache, cached.grad.tolist()) == (Cached, [1], [1])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickled, saved])
@pytest.mark.parametrize("kind", [flow.Tensor, flow.nn.Parameter])
def test_attributes_are_kept(duplicate, kind):
    x = kind(flow.ones(2))
    x.no_decay, x.std, x._mine, x.itself = True, 0.5, [flow.zeros(1)], x
    y = duplicate(x)
    assert (type(y), y.no_decay, y.std, y._mine[0].tolist()) == (kind, True, 0.5, [0])
    assert y.itself is (x if duplicate is copy.copy else y)


def test_a_checkpoint_refuses_by_name_what_it_cannot_keep():
    with pytest.raises(TypeError, match=r"obj\['w'\] is a Scaled.*as_subclass"):
        saved({"w": Scaled(flow.ones(1), 2)})
    x = flow.ones(1)
    x.owner = flow.nn.ReLU()
    with pytest.raises(TypeError, match=r"obj\[0\]\.owner is a ReLU"):
        saved([x])


def test_a_pickle_names_only_public_modules():
    data = pickle.dumps([flow.ones(1, dtype=flow.bfloat16), flow.nn.Parameter(flow.ones(1))], 2)
    names = {name for op, name, _ in pickletools.genops(data) if op.name == "GLOBAL"}
    ours = {name for name in names if not name.startswith(("numpy", "_"))}
    assert ours == {"flowjit _rebuild_tensor", "flowjit Tensor", "flowjit.nn Parameter"}


@pytest.mark.parametrize(
    ("values", "expected"), [({"0": 1, "1": 2}, 2), ({"0": 1}, 1), ({"1": 2}, 2)]
)
def test_assigning_a_state_dict_keeps_the_ties_of_the_model(values, expected):
    model = flow.nn.Sequential(flow.nn.Linear(1, 1), flow.nn.Linear(1, 1))
    model[1].weight = model[0].weight
    model[0].register_buffer("mask", flow.zeros(1))
    model[1].register_buffer("mask", model[0].mask, persistent=False)
    state = {f"{name}.weight": flow.tensor([[float(x)]]) for name, x in values.items()}
    model.load_state_dict(state | {"0.mask": (mask := flow.ones(1))}, strict=False, assign=True)
    assert model[0].weight is model[1].weight and model[0].weight.tolist() == [[expected]]
    assert model[0].mask is model[1].mask is mask and len(list(model.parameters())) == 3


def test_assigning_integers_to_a_weight_changes_nothing():
    model = flow.nn.Linear(1, 1)
    weight, state = model.weight, {"weight": flow.ones(1, 1), "bias": flow.tensor([1])}
    with pytest.raises(RuntimeError, match="bias requires a gradient"):
        model.load_state_dict(state, assign=True)
    assert model.weight is weight
