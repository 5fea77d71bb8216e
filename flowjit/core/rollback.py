"""Hooks that tell a thread's rollback journals (`flowjit.compiler.journal`) what will change."""

from __future__ import annotations

from functools import wraps
from threading import get_ident
from typing import Any, Protocol

from flowjit.runtime.storage import Storage


class Journal(Protocol):
    for_dump: bool

    def remember(self, owner: Any) -> None: ...
    def remember_version(self, storage: Storage) -> None: ...
    def mark_new(self, owner: object) -> None: ...


# Each open journal, with its thread. Hot paths test only whether it is empty.
journals: dict[Journal, int] = {}


def open_journals() -> list[Journal]:
    return [journal for journal, thread in list(journals.items()) if thread == get_ident()]


def remember(owner: object) -> None:
    """Call this before the attributes of a tensor, an optimiser or the like change."""
    if journals:
        for journal in open_journals():
            journal.remember(owner)


def mark_new(owner: object) -> None:
    """Call this on a new object, which has no earlier state to restore."""
    if journals:
        for journal in open_journals():
            journal.mark_new(owner)


def is_dumping() -> bool:
    return bool(journals) and any(journal.for_dump for journal in open_journals())


class Journaled:
    """Open journals save its attributes, and the dicts and lists in them, before each `step`."""

    def __init_subclass__(cls: Any, **options: Any) -> None:
        super().__init_subclass__(**options)
        if not callable(step := vars(cls).get("step")):
            return

        @wraps(step)
        def remembering(self: Journaled, *args: Any, **kwargs: Any) -> Any:
            if journals:
                remember(self)
            return step(self, *args, **kwargs)

        cls.step = remembering
