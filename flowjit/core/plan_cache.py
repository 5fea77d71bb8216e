"""`PlanCache`: the specializations of an op, or the compiled traces, and which of them to drop."""

import random
from collections import deque
from collections.abc import Hashable, Sequence
from typing import Any, Protocol, TypeVar

_MAX_GHOSTS = 8192
_rng = random.Random(0)


class Entry(Protocol):
    key: Any
    weight: int
    lasts: bool  # Whether it is kept until an eviction, and not just briefly.

    def release(self) -> None:
        """Takes it out of other tables, and breaks its reference cycles."""


E = TypeVar("E", bound=Entry)


class PlanCache(dict[Hashable, E]):
    """A 2Q cache. An entry that may not recur is soon dropped, and leaves a hash, its ghost.

    So shapes that never recur hold no memory and give the garbage collector no work.
    """

    def __init__(self, max_entries: int, max_weight: int) -> None:
        self.max_entries, self.max_weight = max_entries, max_weight
        self._weight = 0  # At least that of the entries that last.
        self._recent: deque[tuple[E, int]] = deque()
        self._ghosts: set[int] = set()

    def keep(self, entry: E) -> None:
        """Keeps an entry until an eviction. It does not replace another that has its key."""
        if entry.lasts and entry.key in self:
            return
        self._make_room()
        self.setdefault(entry.key, entry)
        self._weight += entry.weight
        entry.lasts = True

    def keep_briefly(self, entry: E, ghost: int, count: int) -> None:
        """For an entry that is cheap to make again: it stays among the last `count`, unless it
        has been here before."""
        ghosts, recent = self._ghosts, self._recent
        if ghost in ghosts:
            return self.keep(entry)
        self._make_room()
        self[entry.key] = entry
        recent.append((entry, ghost))
        while len(recent) > count:
            try:
                entry, ghost = recent.popleft()
            except IndexError:  # Other threads have emptied it.
                return
            if not entry.lasts:
                if len(ghosts) >= _MAX_GHOSTS:
                    ghosts.clear()
                ghosts.add(ghost)
                self.pop(entry.key, entry).release()

    def _make_room(self) -> None:
        while self and (len(self) >= self.max_entries or self._weight > self.max_weight):
            self.evict()

    def evict(self) -> None:
        """At random, so that a program which cycles through too many entries still finds most."""
        entries = list(self.values())
        for entry in _rng.sample(entries, -(-len(entries) // 16)):
            self.pop(entry.key, None)
            entry.release()
        self._weight = sum(entry.weight for entry in list(self.values()))

    def clear(self) -> None:
        super().clear()
        self._recent.clear()
        self._weight = 0


def evict_down_to(total: int, caches: Sequence[PlanCache[Any]]) -> None:
    """Evicts from the largest cache first, so that an op with a few plans keeps them."""
    while sum(map(len, caches)) > total:
        max(caches, key=len).evict()
