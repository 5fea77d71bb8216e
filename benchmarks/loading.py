"""The loader beside PyTorch's, over a folder of JPEGs. Each turn is an epoch, with new workers."""

import multiprocessing
import os
import re
import sys
import warnings
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.options import Options, Rows
from benchmarks.results import Row
from benchmarks.turns import Figures, against_fastest, in_turns, side

_WORKERS, _BATCH, _SIDE = (1, 4, 8), 32, 224
# ImageNet's usual size, and that of a photo from a camera, scaled down for the web.
_FOLDERS = {(500, 375): 1024, (1600, 1200): 512}
_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _write_photos(root: Path, size: tuple[int, int], count: int) -> None:
    """Mosaics of scikit-learn's two photos, so that a large one has as much detail as a small."""
    photos = import_module("sklearn.datasets").load_sample_images().images
    mosaic, rng = np.tile(np.concatenate(photos), (3, 4, 1)), np.random.default_rng(0)
    for k in range(count):
        (top, left), (width, height) = rng.integers(0, 800, 2), size[:: 1 if k % 4 else -1]
        (folder := root / f"class{k % 8}").mkdir(parents=True, exist_ok=True)
        part = mosaic[top : top + height, left : left + width]
        Image.fromarray(part).save(folder / f"{k}.jpg", quality=90)


class _PillowOnly:
    def __init__(self, root: str) -> None:
        self.paths = sorted(Path(root).glob("*/*.jpg"))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        with Image.open(self.paths[index]) as photo:
            pixels = np.asarray(photo.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR))
        return pixels.transpose(2, 0, 1).astype(np.float32, order="C"), index


def _recipe(package: str, root: str) -> Any:
    vision = import_module("torchvision" if package != "flowjit" else "flowjit.vision")
    if package == "timm":
        swin = import_module("timm.data.transforms_factory").transforms_imagenet_train(
            _SIDE, auto_augment="rand-m9-mstd0.5-inc1", color_jitter=0.4,
            force_color_jitter=True, re_prob=0.25, re_mode="pixel", interpolation="bicubic",
        )  # fmt: skip
        return vision.datasets.ImageFolder(root, swin)
    t = import_module("torchvision.transforms.v2") if package == "v2" else vision.transforms
    crop = t.RandomResizedCrop(_SIDE, interpolation=t.InterpolationMode.BICUBIC)
    middle = [t.RandomHorizontalFlip(), t.RandAugment(), t.ColorJitter(0.4, 0.4, 0.4)]
    last = [t.Normalize(_MEAN, _DEVIATION), t.RandomErasing(0.25, value="random")]
    if package == "v2":  # It resizes tensors more quickly, and does the rest so on Pillow's images.
        floats = t.ToDtype(import_module("torch").float32, scale=True)
        steps = [t.ToImage(), crop, t.ToPILImage(), *middle, t.ToImage(), floats, *last]
    else:
        steps = [crop, *middle, t.ToTensor(), *last]
    return vision.datasets.ImageFolder(root, t.Compose(steps))


def _mebibytes() -> float:
    """Of this process and its workers. A page that several share counts once."""
    numbers = [os.getpid(), *(child.pid for child in multiprocessing.active_children())]
    texts = [Path(f"/proc/{number}/smaps_rollup").read_text() for number in numbers]
    return sum(int(re.findall(r"^Pss:\s+(\d+)", text, re.M)[0]) for text in texts) / 1024


def _epochs(package: str, root: str, workers: int, recipe: bool, kept: bool) -> Iterator[Figures]:
    data = import_module(f"{'flowjit' if package == 'flowjit' else 'torch'}.utils.data")
    warnings.filterwarnings("ignore", "This DataLoader will create")
    dataset = _recipe(package, root) if recipe else _PillowOnly(root)
    loader = data.DataLoader(dataset, _BATCH, True, num_workers=workers, persistent_workers=kept)
    while True:
        start = perf_counter()
        # Each batch is read, since the first touch of shared memory has a price.
        total = sum(images.mean().item() for images, _ in loader)
        figures = {"time": (perf_counter() - start) / len(dataset), "resident": _mebibytes()}
        yield figures if recipe else figures | {"answer": total}


def _compared(name: str, root: str, recipe: bool, peers: dict[str, str], options: Options) -> Rows:
    python = options.vision_python if recipe else sys.executable
    for workers in _WORKERS:
        if options.wants(label := f"{name}, {workers} worker{'s' * (workers > 1)}", workers == 4):
            given = root, workers, recipe, False
            sides = [side(_epochs, package, *given, python=[python]) for package in peers.values()]
            ours, *theirs = in_turns([side(_epochs, "flowjit", *given), *sides], options.rounds)
            found = dict(zip(peers, theirs, strict=True))
            yield "loader", against_fastest(label, ours, found, least_speed=1.2 if recipe else 1)


def measure(options: Options) -> Rows:
    with TemporaryDirectory() as top:
        sizes = list(_FOLDERS)[: None if options.vision_python else 1]
        roots = {size: f"{top}/{size[0]}" for size in sizes}
        for size, root in roots.items():
            _write_photos(Path(root), size, _FOLDERS[size] // (2 if options.quick else 1))
        usual = roots[sizes[0]]
        yield from _compared("Pillow dataset", usual, False, {"PyTorch": "torch"}, options)
        for (width, height), root in roots.items() if options.vision_python else ():
            peers = {"torchvision": "torchvision", "torchvision v2": "v2", "timm": "timm"}
            yield from _compared(f"Swin recipe, {width}×{height}", root, True, peers, options)
        if options.wants(name := "Loader with 4 persistent workers, after 10 epochs", False):
            with side(_epochs, "flowjit", usual, 4, True, True) as turn:
                held = [turn()["resident"] for _ in range(10)]
            yield "memory", Row(name, held[-1:], held[:1], "after 1:", "MiB", least_speed=0.98)
