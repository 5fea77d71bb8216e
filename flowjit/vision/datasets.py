"""Image datasets. `ImageFolder` reads files with a folder for each class."""

from __future__ import annotations

import os
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from PIL import ExifTags, Image, UnidentifiedImageError

from flowjit._pickling import publish as _publish
from flowjit.core.generator import Generator
from flowjit.ir.dtypes import U8
from flowjit.ops.random import randint
from flowjit.utils.data import Dataset
from flowjit.vision._archives import CIFAR10, CIFAR100, KMNIST, MNIST, FashionMNIST, transformed
from flowjit.vision.transforms.functional import to_pil_image

__all__ = [
    "CIFAR10", "CIFAR100", "IMG_EXTENSIONS", "KMNIST", "MNIST", "FakeData", "FashionMNIST",
    "ImageFolder", "default_loader",
]  # fmt: skip

IMG_EXTENSIONS = (
    ".avif", ".bmp", ".gif", ".jfif", ".jpe", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif",
    ".tiff", ".webp",
)  # fmt: skip
# What archivers, file servers and notebooks leave behind, besides names that start with a dot.
_IGNORED = frozenset(["__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN"])
_EXIF_TRANSPOSES = {
    2: "FLIP_LEFT_RIGHT", 3: "ROTATE_180", 4: "FLIP_TOP_BOTTOM", 5: "TRANSPOSE", 6: "ROTATE_270",
    7: "TRANSVERSE", 8: "ROTATE_90",
}  # fmt: skip


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
        # Pillow's conversion would clip these, and leave nearly all of the picture white.
        image = image.convert("I").point(lambda value: value / 257 + 0.5)
    elif image.mode in ("I", "F"):
        raise ValueError(
            f"its 32-bit pixels (mode {image.mode}) have no known range; pass a loader"
        )
    elif image.mode == "P" and "transparency" in image.info:
        image = image.convert("RGBA")  # Converting straight to RGB warns.
    return image if image.mode == "RGB" else image.convert("RGB")


def _exif_transpose(image: Image.Image) -> Image.Transpose | None:
    """Pillow's `exif_transpose` also rewrites the other tags, and fails on malformed ones."""
    with suppress(Exception):  # An image with unreadable EXIF data is still usable.
        return Image.Transpose[_EXIF_TRANSPOSES[image.getexif()[ExifTags.Base.Orientation]]]
    return None


def default_loader(path: str | os.PathLike[str]) -> Image.Image:
    """The picture in RGB, turned upright by its EXIF orientation. Transparency is dropped."""
    try:
        with open(path, "rb") as file:
            image = Image.open(file)
            image.load()
            turn = _exif_transpose(image)
            return _to_rgb(image) if turn is None else _to_rgb(image).transpose(turn)
    except Exception as error:  # A damaged file can raise nearly anything in a decoder.
        unknown = isinstance(error, UnidentifiedImageError)
        reason = "it is not in a format that Pillow knows" if unknown else error
        kind = type(error) if isinstance(error, OSError) else OSError
        raise kind(f"ImageFolder: cannot read the image {os.fspath(path)!r}: {reason}") from error


def _sorted_visible(folder: str) -> list[os.DirEntry[str]]:
    """macOS stores accents as separate characters, which must not change a class's number."""
    with os.scandir(folder) as entries:
        visible = [x for x in entries if not x.name.startswith(".") and x.name not in _IGNORED]
    return sorted(visible, key=lambda x: (unicodedata.normalize("NFC", x.name), x.name))


def _files_under(folder: str, above: frozenset[str]) -> Iterator[str]:
    """Follows symbolic links, except those that lead to a folder in `above`."""
    if (real := os.path.realpath(folder)) in above:
        return
    entries = _sorted_visible(folder)
    yield from (x.path for x in entries if not x.is_dir())
    for entry in filter(os.DirEntry.is_dir, entries):
        yield from _files_under(entry.path, above | {real})


def _has_image_extension(path: str) -> bool:
    return path.lower().endswith(IMG_EXTENSIONS)


class ImageFolder(Dataset[tuple[Any, Any]]):
    """Pairs of an image and its class's number, from files such as `root/cat/1.jpg`."""

    def __init__(
        self,
        root: str | os.PathLike[str],
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        loader: Callable[[str], Any] = default_loader,
        is_valid_file: Callable[[str], bool] | None = None,
        allow_empty: bool = False,
    ) -> None:
        self.root = os.path.expanduser(root)
        self.transform, self.target_transform, self.loader = transform, target_transform, loader
        self.classes, self.class_to_idx = self.find_classes(self.root)
        self.samples: list[tuple[str, int]] = []
        above = frozenset([os.path.realpath(self.root)])
        for name, number in self.class_to_idx.items():
            files = list(_files_under(os.path.join(self.root, name), above))
            images = list(filter(is_valid_file or _has_image_extension, files))
            if not images and not allow_empty:
                kinds = sorted({os.path.splitext(x)[1].lower() for x in files})
                raise FileNotFoundError(
                    f"ImageFolder: the class folder {os.path.join(self.root, name)!r} has no image"
                    + f", only {kinds} files" * bool(files)
                    + "; pass allow_empty=True to keep it as a class"
                )
            self.samples += [(path, number) for path in images]
        self.imgs, self.targets = self.samples, [number for _, number in self.samples]

    def find_classes(self, directory: str) -> tuple[list[str], dict[str, int]]:
        """The names of the classes in order, and the number of each."""
        if not (names := [x.name for x in _sorted_visible(directory) if x.is_dir()]):
            raise FileNotFoundError(
                f"ImageFolder: {directory!r} has no class folders; images go in root/class/"
            )
        return names, {name: number for number, name in enumerate(names)}

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        path, target = self.samples[index]
        return transformed(self, self.loader(path), target)

    def __len__(self) -> int:
        return len(self.samples)

    def __repr__(self) -> str:
        return f"ImageFolder({self.root!r}: {len(self)} images in {len(self.classes)} classes)"


class FakeData(Dataset[tuple[Any, Any]]):
    """Images of noise with random classes. Each depends only on its index plus `random_offset`."""

    def __init__(
        self,
        size: int = 1000,
        image_size: tuple[int, int, int] = (3, 224, 224),
        num_classes: int = 10,
        transform: Callable[[Any], Any] | None = None,
        target_transform: Callable[[Any], Any] | None = None,
        random_offset: int = 0,
    ) -> None:
        self.size, self.image_size, self.num_classes = size, image_size, num_classes
        self.transform, self.target_transform = transform, target_transform
        self.random_offset = random_offset

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        if index >= self.size:
            raise IndexError(f"FakeData: index {index} is out of range for {self.size}")
        source = Generator().manual_seed(index + self.random_offset)
        image = to_pil_image(
            randint(256, self.image_size, generator=source, dtype=U8, device="cpu")
        )
        target = int(randint(self.num_classes, (), generator=source, device="cpu"))
        return transformed(self, image, target)

    def __len__(self) -> int:
        return self.size


_publish(__name__)
