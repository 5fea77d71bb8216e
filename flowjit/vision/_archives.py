"""MNIST, CIFAR and their relatives, from the files that torchvision keeps."""

from __future__ import annotations

import gzip
import math
import os
import pickle
import tarfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from flowjit.ops.creation import tensor
from flowjit.utils.data import Dataset


def transformed(dataset: Any, image: Any, target: Any) -> tuple[Any, Any]:
    """A sample after the dataset's `transform` and `target_transform`."""
    return (
        image if dataset.transform is None else dataset.transform(image),
        target if dataset.target_transform is None else dataset.target_transform(target),
    )


class _InMemory(Dataset[tuple[Any, Any]]):
    data: Any
    targets: Any
    classes: list[str]

    def __init__(
        self,
        root: str | os.PathLike[str],
        train: bool = True,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        download: bool = False,
    ) -> None:
        self.root, self.train = os.path.expanduser(root), train
        self.transform, self.target_transform = transform, target_transform
        self._load()
        self.class_to_idx = {name: number for number, name in enumerate(self.classes)}
        if len(self.data) != len(self.targets):
            counts = f"{len(self.data)} images but {len(self.targets)} labels"
            raise RuntimeError(f"{type(self).__name__}: the files have {counts}")

    def _load(self) -> None:
        raise NotImplementedError

    def _first_present(self, *paths: Path) -> Path:
        for path in paths:
            if path.exists():
                return path
        raise RuntimeError(
            f"{type(self).__name__}: the dataset was not found, and flowjit downloads nothing, "
            f"even with download=True; put it at {' or '.join(map(str, paths))}"
        )

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        image, target = Image.fromarray(np.asarray(self.data[index])), int(self.targets[index])
        return transformed(self, image, target)

    def __len__(self) -> int:
        return len(self.data)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.root!r}, train={self.train}: {len(self)} images)"


class MNIST(_InMemory):
    """Handwritten digits, from the four IDX files in `root/MNIST/raw`. They may be gzipped."""

    classes = [  # noqa: RUF012
        f"{k} - {name}"
        for k, name in enumerate("zero one two three four five six seven eight nine".split())
    ]

    @property
    def raw_folder(self) -> str:
        return os.path.join(self.root, type(self).__name__, "raw")

    def _read(self, kind: str, rank: int) -> NDArray[np.uint8]:
        name = f"{'train' if self.train else 't10k'}-{kind}-idx{rank}-ubyte"
        path = self._first_present(*(Path(self.raw_folder, name + x) for x in ("", ".gz")))
        data = gzip.decompress(path.read_bytes()) if path.suffix else path.read_bytes()
        magic, *shape = (int.from_bytes(data[4 * k : 4 * k + 4]) for k in range(rank + 1))
        if magic != 0x800 + rank or len(data) != 4 * (rank + 1) + math.prod(shape):
            raise RuntimeError(f"{type(self).__name__}: {path} is not a whole IDX file of bytes")
        return np.frombuffer(data, np.uint8, offset=4 * (rank + 1)).reshape(shape)

    def _load(self) -> None:
        self.data = tensor(self._read("images", 3), device="cpu")
        self.targets = tensor(self._read("labels", 1).astype(np.int64), device="cpu")


class FashionMNIST(MNIST):
    """Clothes in the format of `MNIST`, from `root/FashionMNIST/raw`."""

    classes = "T-shirt/top Trouser Pullover Dress Coat Sandal Shirt Sneaker Bag".split()
    classes += ["Ankle boot"]


class KMNIST(MNIST):
    """Japanese characters in the format of `MNIST`, from `root/KMNIST/raw`."""

    classes = "o ki su tsu na ha ma ya re wo".split()


class _ArrayUnpickler(pickle.Unpickler):
    """CIFAR's files are pickles. This builds only NumPy's arrays, so a file can run no code."""

    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core", "numpy._core")
        if f"{module}.{name}" not in (
            *("numpy.ndarray", "numpy.dtype", "_codecs.encode"),
            *("numpy._core.multiarray._reconstruct", "numpy._core.numeric._frombuffer"),
        ):
            raise pickle.UnpicklingError(f"a file of CIFAR must not refer to {module}.{name}")
        return getattr(import_module(module), name)


def _unpickled(file: IO[bytes] | None) -> Any:
    if file is None:
        raise RuntimeError("a part of the CIFAR archive is not a file")
    with file:
        return _ArrayUnpickler(file, encoding="latin1").load()


class CIFAR10(_InMemory):
    """Small photos of 10 classes, from `root/cifar-10-batches-py` or its `.tar.gz` archive."""

    base_folder, filename = "cifar-10-batches-py", "cifar-10-python.tar.gz"
    _train_files = tuple(f"data_batch_{k}" for k in range(1, 6))
    _test_file, _meta_file, _prefix = "test_batch", "batches.meta", ""

    def _load(self) -> None:
        files = [*(self._train_files if self.train else [self._test_file]), self._meta_file]
        path = self._first_present(*(Path(self.root, x) for x in (self.base_folder, self.filename)))
        if path.is_dir():
            parts = [_unpickled(self._first_present(path / x).open("rb")) for x in files]
        else:
            with tarfile.open(path) as archive:
                parts = [_unpickled(archive.extractfile(f"{self.base_folder}/{x}")) for x in files]
        self.classes = parts.pop()[f"{self._prefix}label_names"]
        planes = np.concatenate([x["data"] for x in parts]).reshape(-1, 3, 32, 32)
        self.data = np.ascontiguousarray(planes.transpose(0, 2, 3, 1))
        self.targets = [label for x in parts for label in x[f"{self._prefix}labels"]]


class CIFAR100(CIFAR10):
    """Small photos of 100 classes, from `root/cifar-100-python` or its `.tar.gz` archive."""

    base_folder, filename = "cifar-100-python", "cifar-100-python.tar.gz"
    _train_files = ("train",)
    _test_file, _meta_file, _prefix = "test", "meta", "fine_"
