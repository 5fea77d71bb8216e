"""Grad mode: `no_grad` and the other per-thread switches that turn autograd on and off."""

import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, cast

from flowjit.core.decorators import F, decorate_body


class _Mode(threading.local):
    enabled = True
    inference = False


mode = _Mode()


def is_grad_enabled() -> bool:
    """Whether ops on tensors that require a gradient are being recorded."""
    return mode.enabled


def is_inference_mode_enabled() -> bool:
    return mode.inference


class _Switch:
    """A context manager, and a decorator of functions and generators."""

    def __init__(self, enabled: bool | None, inference: bool | None = None) -> None:
        self._enabled, self._inference = enabled, inference
        self._before: list[tuple[bool, bool]] = []

    def __enter__(self) -> None:
        self._before.append((mode.enabled, mode.inference))
        if self._inference is not None:
            mode.inference = self._inference
        mode.enabled = bool(self._enabled) and not mode.inference

    def __exit__(self, *error: object) -> None:
        mode.enabled, mode.inference = self._before.pop()

    def _around(self, function: Callable[..., Any]) -> Callable[..., Any]:
        def switched(*args: Any, **kwargs: Any) -> Any:
            with _Switch(self._enabled, self._inference):
                return function(*args, **kwargs)

        return switched

    def __call__(self, function: F) -> F:
        return cast(F, wraps(function)(decorate_body(function, self._around)))


class _BareDecorator(_Switch):
    """A switch that also works as a decorator without parentheses."""

    def __new__(cls, mode: Any = None) -> Any:
        return cls()(mode) if callable(mode) else super().__new__(cls)


class no_grad(_BareDecorator):
    """Turns off gradient recording. Inside, tensors that require grad may be changed in place.

    >>> with flow.no_grad():
    ...     (flow.ones(2, requires_grad=True) * 2).requires_grad
    False
    """

    def __init__(self) -> None:
        super().__init__(False)


class enable_grad(_BareDecorator):
    """Turns gradient recording back on inside `no_grad`."""

    def __init__(self) -> None:
        super().__init__(True)


class inference_mode(_BareDecorator):
    """Like `no_grad`, but `enable_grad` does not undo it."""

    def __init__(self, mode: bool = True) -> None:
        super().__init__(not mode, mode)


class set_grad_enabled(_Switch):
    """Sets grad mode at once. As a context manager or decorator, it restores the mode on exit."""

    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(f"set_grad_enabled: mode must be a bool, not {mode!r}")
        super().__init__(mode)
        super().__enter__()

    def __enter__(self) -> None:
        if not self._before:
            super().__enter__()

    def __call__(self, function: F) -> F:
        self.__exit__()
        return super().__call__(function)
