"""Support for decorators that also work on generator functions."""

from collections.abc import Callable
from inspect import isgeneratorfunction
from typing import Any, TypeVar

Function = Callable[..., Any]
F = TypeVar("F", bound=Function)


def decorate_body(function: Function, decorate: Callable[[Function], Function]) -> Function:
    """`decorate(function)`. A generator's body runs later, so each resumption is decorated."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        generator = function(*args, **kwargs)
        send, throw = decorate(generator.send), decorate(generator.throw)
        resume, sent = send, None
        while True:
            try:
                item = resume(sent)
            except StopIteration as stop:
                return stop.value
            try:
                resume, sent = send, (yield item)
            except BaseException as error:
                resume, sent = throw, error

    return wrapper if isgeneratorfunction(function) else decorate(function)
