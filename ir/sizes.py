"""Sizes and ranges of offsets."""

from dataclasses import dataclass


@dataclass(slots=True, unsafe_hash=True)
class Span:
    """The offsets from `start` up to `stop`. Unlike a `range`, it may have symbolic ends."""

    start: int
    stop: int

    @property
    def size(self) -> int:
        return self.stop - self.start

    def __bool__(self) -> bool:
        return self.start < self.stop
