"""Takes back what a dump's function does to gradients, optimisers and schedulers.

Its kernels do not run, so what it left there would be a step that never happened.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from threading import get_ident
from typing import Any, TypeVar, cast

F = TypeVar("F", bound=Callable[..., Any])

# By thread. Hot paths test only whether it is empty.
journals: dict[int, ExitStack] = {}


@contextmanager
def rolled_back() -> Iterator[None]:
    thread = get_ident()
    outer = journals.get(thread)
    with ExitStack() as journals[thread]:
        try:
            yield
        finally:
            if outer is None:
                del journals[thread]
            else:
                journals[thread] = outer


def remember(owner: object, name: str) -> None:
    """Call this before an attribute is assigned."""
    if (journal := journals.get(get_ident())) is not None:
        journal.callback(setattr, owner, name, getattr(owner, name))


def _remember_contents(found: object, journal: ExitStack, seen: set[int]) -> None:
    held = vars(found) if isinstance(found, Stepped) else found
    if isinstance(held, dict | list) and id(held) not in seen:
        seen.add(id(held))
        journal.callback(held.update if isinstance(held, dict) else held.extend, held.copy())
        journal.callback(held.clear)
        for item in held.values() if isinstance(held, dict) else held:
            _remember_contents(item, journal, seen)


def _undoable(step: F) -> F:
    @wraps(step)
    def remembering(self: "Stepped", *args: Any, **kwargs: Any) -> Any:
        if journals and (journal := journals.get(get_ident())) is not None:
            _remember_contents(self, journal, set())
        return step(self, *args, **kwargs)

    return cast(F, remembering)


class Stepped:
    """Its attributes, and the dicts and lists in them, are remembered before each `step`."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if callable(step := vars(cls).get("step")):
            cast(Any, cls).step = _undoable(step)
