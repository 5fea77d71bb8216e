"""The handle that registering a hook returns."""

from __future__ import annotations

from typing import Any


class RemovableHandle:
    def __init__(self, hooks: dict[object, Any]) -> None:
        self._hooks, self._key = hooks, object()

    def remove(self) -> None:
        self._hooks.pop(self._key, None)

    def __enter__(self) -> RemovableHandle:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()
