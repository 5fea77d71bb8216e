"""The random transforms, and the datasets that are read from archives."""

import gzip
import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import flowjit as flow
from flowjit.vision import datasets
from flowjit.vision import transforms as t
from flowjit.vision.transforms import functional as F
from tests.support import some

pytestmark = pytest.mark.mostly_interpreted(period=None)

PIXELS = np.random.default_rng(0).integers(10, 240, (4, 32, 32, 3), np.uint8)
# Each transform with no choice left, and the function that it must then equal.
CERTAIN = [
    (t.RandomCrop(36, 2, fill=7), lambda x: F.pad(x, 2, 7)),
    (t.Pad((1, 2), padding_mode="edge"), lambda x: F.pad(x, [1, 2, 1, 2], 0, "edge")),
    (t.RandomVerticalFlip(1), F.vflip),
    (t.RandomRotation((90, 90)), lambda x: F.affine(x, -90, (0, 0), 1, 0)),
    (t.RandomAffine(0, scale=(2, 2), shear=(9, 9)), lambda x: F.affine(x, 0, (0, 0), 2, 9)),
    (t.ColorJitter(contrast=(2, 2)), lambda x: F.adjust_contrast(x, 2)),
    (t.RandomGrayscale(1), t.Grayscale(3)),
    (t.GaussianBlur(3, 0.5), lambda x: F.gaussian_blur(x, 3, 0.5)),
    (t.RandomApply([F.hflip, t.RandomInvert(1)], 1), lambda x: F.invert(F.hflip(x))),
    (t.RandomChoice([F.hflip, F.vflip], [0, 1]), F.vflip),
    (t.RandomOrder([F.hflip, t.RandomSolarize(99, 1)]), lambda x: F.hflip(F.solarize(x, 99))),
    (t.RandomResizedCrop(8, (1, 1), (1, 1)), t.Resize(8)),
]


@pytest.mark.parametrize(("transform", "function"), some(CERTAIN, 6))
def test_a_transform_calls_its_function(transform, function):
    for image in (Image.fromarray(PIXELS[0]), F.pil_to_tensor(PIXELS[0])):
        found = pickle.loads(pickle.dumps(transform))(image)
        np.testing.assert_array_equal(np.asarray(found), np.asarray(function(image)), strict=True)


def test_random_choices_cover_their_ranges_and_follow_the_seed():
    image = Image.fromarray(PIXELS[0])
    flow.manual_seed(0)
    corners = {t.RandomCrop.get_params(image, (30, 31))[:2] for _ in range(99)}
    assert corners == {(top, left) for top in range(3) for left in range(2)}
    shifts = [
        t.RandomAffine.get_params((0, 0), (0.1, 0), None, None, (20, 9))[1] for _ in range(99)
    ]
    assert {*map(tuple, shifts)} == {(x, 0) for x in range(-2, 3)}
    assert t.RandomCrop(40, pad_if_needed=True)(image).size == (40, 40)
    with pytest.raises(ValueError, match="RandomCrop: size .* does not fit"):
        t.RandomCrop(40)(image)

    def augmented():
        flow.manual_seed(1)
        return [t.TrivialAugmentWide()(image).tobytes() for _ in range(40)]

    assert augmented() == augmented() and len({*augmented()}) > 20


def write_mnist(root, images, labels, compressed=False):
    (folder := Path(root, "MNIST", "raw")).mkdir(parents=True)
    for kind, array in (("images", images), ("labels", labels)):
        data = np.array([0x800 + array.ndim, *array.shape], ">i4").tobytes() + array.tobytes()
        path = folder / f"t10k-{kind}-idx{array.ndim}-ubyte{'.gz' * compressed}"
        path.write_bytes(gzip.compress(data) if compressed else data)


@pytest.mark.parametrize("compressed", [False, True])
def test_mnist(tmp_path, compressed):
    write_mnist(tmp_path, PIXELS[..., 0], np.array([7, 2, 1, 0], np.uint8), compressed)
    digits = datasets.MNIST(tmp_path, False, t.PILToTensor(), download=True)
    assert (len(digits), digits.targets.dtype, digits[1][1]) == (4, flow.int64, 2)
    assert digits[1][0].tolist() == [PIXELS[1, ..., 0].tolist()]
    with pytest.raises(RuntimeError, match="downloads nothing.*train-images-idx3-ubyte"):
        datasets.MNIST(tmp_path, download=True)
    (tmp_path / "MNIST/raw/t10k-images-idx3-ubyte").write_bytes(b"<html>")
    with pytest.raises(RuntimeError, match="not a whole IDX file"):
        datasets.MNIST(tmp_path, False)


def test_cifar(tmp_path):
    (folder := tmp_path / "cifar-10-batches-py").mkdir()
    batch = {"data": PIXELS.transpose(0, 3, 1, 2).reshape(4, -1), "labels": [1, 0, 1, 1]}
    (folder / "test_batch").write_bytes(pickle.dumps(batch, 2))
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": ["cat", "dog"]}, 2))
    (packed := tmp_path / "packed").mkdir()
    with tarfile.open(packed / "cifar-10-python.tar.gz", "w:gz") as archive:
        archive.add(folder, folder.name)
    for root in (tmp_path, packed):
        photos = datasets.CIFAR10(root, train=False)
        assert photos.class_to_idx == {"cat": 0, "dog": 1}
        assert (photos[2][0].tobytes(), photos[2][1]) == (PIXELS[2].tobytes(), 1)
    with pytest.raises(RuntimeError, match="data_batch_1"):
        datasets.CIFAR10(tmp_path)
    (folder / "test_batch").write_bytes(pickle.dumps(len))
    with pytest.raises(pickle.UnpicklingError, match="builtins.len"):
        datasets.CIFAR10(tmp_path, train=False)


def test_fake_data_depends_only_on_the_index():
    first, second = (list(datasets.FakeData(3, (1, 4, 5), 9, random_offset=k)) for k in (0, 1))
    assert first[1:] == second[:2] and first[0] != first[1]
    assert (first[0][0].size, first[0][0].mode) == ((5, 4), "L")
