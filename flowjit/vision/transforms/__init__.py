"""As in `torchvision.transforms`. They take Pillow images before `ToTensor`, and tensors after."""

from flowjit._pickling import publish as _publish
from flowjit.vision.transforms._augment import ColorJitter, RandAugment
from flowjit.vision.transforms._base import InterpolationMode
from flowjit.vision.transforms._container import Compose, Lambda
from flowjit.vision.transforms._geometry import (
    CenterCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    Resize,
)
from flowjit.vision.transforms._tensors import Normalize, RandomErasing, ToTensor

__all__ = [
    "CenterCrop", "ColorJitter", "Compose", "InterpolationMode", "Lambda", "Normalize",
    "RandAugment", "RandomErasing", "RandomHorizontalFlip", "RandomResizedCrop", "Resize",
    "ToTensor",
]  # fmt: skip

_publish(__name__)
