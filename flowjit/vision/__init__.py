"""Datasets, transforms and ResNets, with torchvision's names."""

try:
    import PIL as _PIL  # noqa: F401
except ModuleNotFoundError as _error:
    _error.add_note("It comes with an extra: pip install 'flowjit[vision]'")
    raise

from flowjit.vision import datasets, models, transforms, utils
from flowjit.vision.datasets import ImageFolder

__all__ = ["ImageFolder", "datasets", "models", "transforms", "utils"]
