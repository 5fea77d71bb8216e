"""Decorates a generator function, by decorating each resumption of its body."""

from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


def wrap_generator(function: Function, decorate: Callable[[Function], Function]) -> Function:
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

    return wrapper
