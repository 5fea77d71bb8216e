"""As in `torchvision.transforms`. Most take both Pillow images and tensors."""

from flowjit._pickling import publish as _publish
from flowjit.vision.transforms._augment import (
    ColorJitter,
    GaussianBlur,
    Grayscale,
    RandAugment,
    RandomAdjustSharpness,
    RandomAutocontrast,
    RandomGrayscale,
    RandomInvert,
    RandomSolarize,
    TrivialAugmentWide,
)
from flowjit.vision.transforms._base import InterpolationMode
from flowjit.vision.transforms._container import (
    Compose,
    Lambda,
    RandomApply,
    RandomChoice,
    RandomOrder,
)
from flowjit.vision.transforms._geometry import (
    CenterCrop,
    Pad,
    RandomAffine,
    RandomCrop,
    RandomHorizontalFlip,
    RandomResizedCrop,
    RandomRotation,
    RandomVerticalFlip,
    Resize,
)
from flowjit.vision.transforms._tensors import (
    ConvertImageDtype,
    Normalize,
    PILToTensor,
    RandomErasing,
    ToPILImage,
    ToTensor,
)

__all__ = [
    "CenterCrop", "ColorJitter", "Compose", "ConvertImageDtype", "GaussianBlur", "Grayscale",
    "InterpolationMode", "Lambda", "Normalize", "PILToTensor", "Pad", "RandAugment",
    "RandomAdjustSharpness", "RandomAffine", "RandomApply", "RandomAutocontrast", "RandomChoice",
    "RandomCrop", "RandomErasing", "RandomGrayscale", "RandomHorizontalFlip", "RandomInvert",
    "RandomOrder", "RandomResizedCrop", "RandomRotation", "RandomSolarize", "RandomVerticalFlip",
    "Resize", "ToPILImage", "ToTensor", "TrivialAugmentWide",
]  # fmt: skip

_publish(__name__)

# These come last, since `v2` takes the names above.
from flowjit.vision.transforms import functional as functional  # noqa: E402
from flowjit.vision.transforms import v2 as v2  # noqa: E402

__all__ += ["functional", "v2"]
