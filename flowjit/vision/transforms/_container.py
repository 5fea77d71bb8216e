"""Transforms that call others."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from flowjit.core import arguments
from flowjit.core.generator import chooser
from flowjit.vision.transforms._base import Transform
from flowjit.vision.transforms._tensors import Normalize, ToTensor, converted


class Compose(Transform):
    """Each transform in turn. `ToTensor` and a `Normalize` right after it run as one kernel.

    >>> from PIL import Image
    >>> from flowjit.vision import transforms as t
    >>> recipe = t.Compose([t.CenterCrop(1), t.ToTensor(), t.Normalize(0.5, 0.5)])
    >>> recipe(Image.new("RGB", (4, 4), "red")).flatten()
    tensor([ 1., -1., -1.])
    """

    def __init__(self, transforms: Iterable[Callable[[Any], Any]]) -> None:
        self.transforms = list(transforms)
        for k, transform in enumerate(self.transforms):
            if not callable(transform) or isinstance(transform, type):
                wanted = "a function or an instance of a transform"
                raise arguments.wrong_type("Compose", f"transforms[{k}]", wanted, transform)

    def __call__(self, img: Any) -> Any:
        rest: list[Any] = self.transforms[::-1]
        while rest:
            transform = rest.pop()
            if type(transform) is ToTensor and rest and type(rest[-1]) is Normalize:
                img = converted(img, rest.pop())
            else:
                img = transform(img)
        return img


class RandomApply(Compose):
    """With probability `p`, all the transforms in turn."""

    def __init__(self, transforms: Iterable[Callable[[Any], Any]], p: float = 0.5) -> None:
        super().__init__(transforms)
        self.p = self._number("p", p, 0, 1)

    def __call__(self, img: Any) -> Any:
        return super().__call__(img) if chooser().random() < self.p else img


class RandomChoice(Compose):
    """One of the transforms, picked with the weights `p`."""

    def __init__(self, transforms: Iterable[Callable[[Any], Any]], p: Any = None) -> None:
        super().__init__(transforms)
        self.p = p

    def __call__(self, img: Any) -> Any:
        return chooser().choices(self.transforms, self.p)[0](img)


class RandomOrder(Compose):
    """All the transforms, in random order."""

    def __call__(self, img: Any) -> Any:
        return Compose(chooser().sample(self.transforms, len(self.transforms)))(img)


class Lambda(Transform):
    """A function as a transform."""

    def __init__(self, lambd: Callable[[Any], Any]) -> None:
        self.lambd = arguments.function("Lambda", "lambd", lambd)

    def __call__(self, img: Any) -> Any:
        return self.lambd(img)
