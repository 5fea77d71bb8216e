"""Image folders, transforms and ResNets, with torchvision's names."""

from importlib.util import find_spec as _find_spec

if _find_spec("PIL") is None:
    raise ImportError("flowjit.vision needs flowjit's vision extra: pip install 'flowjit[vision]'")

from flowjit.vision import datasets, models, transforms
from flowjit.vision.datasets import ImageFolder

__all__ = ["ImageFolder", "datasets", "models", "transforms"]
