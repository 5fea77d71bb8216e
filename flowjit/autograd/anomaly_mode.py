"""Anomaly detection: backward raises at the first node that gives a NaN."""

from collections.abc import Sequence
from contextlib import ContextDecorator

from flowjit.core.node import Node
from flowjit.core.tensor import Tensor
from flowjit.ops.value_checks import holds

checks_nan = [False]  # For all threads.


def check(node: Node, grads: Sequence[Tensor | None]) -> None:
    for number, grad in enumerate(grads):
        message = f"{node.name()} returned NaN in the gradient of its input {number}"
        if grad is not None and not holds(~grad.isnan(), message):
            raise RuntimeError(message)


class detect_anomaly(ContextDecorator):
    """A block in which backward checks each gradient for NaN. That is slow."""

    def __init__(self, check_nan: bool = True) -> None:
        self._wanted, self._before = check_nan, checks_nan[0]

    def __enter__(self) -> None:
        checks_nan[0] = self._wanted

    def __exit__(self, *error: object) -> None:
        checks_nan[0] = self._before


class set_detect_anomaly(detect_anomaly):
    """Turns `detect_anomaly` on or off at once, or for a block."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        super().__init__(mode and check_nan)
        self.__enter__()
