"""Templates: the result of a run on symbolic sizes, as code that is evaluated for new sizes.

`Templates` is a cache for a function of sizes, such as the one that plans an op. It tries its
templates, and otherwise runs the function. Once it has seen which sizes change, it also runs the
function with symbols for those, and turns the guards and the result into a new template.
"""

from __future__ import annotations

import sys
from collections import Counter
from collections.abc import Callable, Hashable
from contextlib import suppress
from types import MethodType
from typing import Any

from flowjit.ir.relations import generalise
from flowjit.ir.sizes import ShapeEnv, Sizes, example
from flowjit.runtime import native_library
from flowjit.runtime.template_code import encode_template
from flowjit.runtime.words import Encoded

# It takes the sizes, and other values or objects that are always symbolic.
Builder = Callable[[Sizes, tuple[Any, ...]], Any]
Evaluator = Callable[[Sizes, tuple[Any, ...], Builder], Any]

# A program with two shapes, such as a full batch and a last one, gains nothing from a template.
_FEWEST_SAMPLES, _MOST_SAMPLES = 3, 8
_MAX_TEMPLATES, _MAX_CACHES = 48, 8192
_HITS_FOR_AN_ATTEMPT = 2  # A template costs about as much as two or three runs on ints.

# Counts the templates that were "made", "rejected" for not matching the run on ints, or "failed".
counts: Counter[str] = Counter()


def _evaluator(templates: list[Encoded], hits: bytearray, miss: Evaluator) -> Evaluator:
    assert native_library.loaded is not None
    return MethodType(native_library.loaded.evaluate, (templates, hits, miss))


class Templates:
    """`evaluate(sizes, given, build)` returns what `build(sizes, given)` does.

    That is nested tuples, whose structure the guards decide. It makes no template until the
    runtime's native code is loaded.
    """

    __slots__ = ("_hits", "attempts", "evaluate", "misses", "samples", "templates")

    def __init__(self) -> None:
        self.templates: list[Encoded] = []
        self._hits, self.misses, self.attempts = bytearray(8), 0, 0
        # Recent misses, by which sizes are 0, 1 or -1. Those make other code, so they stay ints.
        self.samples: dict[Sizes, list[Sizes]] = {}
        self.evaluate: Evaluator = self._miss
        self._go_native()

    def _go_native(self) -> bool:
        if native_library.loaded is not None:
            self.evaluate = _evaluator(self.templates, self._hits, self._miss)
        return native_library.loaded is not None

    @property
    def hits(self) -> int:
        return int.from_bytes(self._hits, sys.byteorder)

    def _miss(self, sizes: Sizes, given: tuple[Any, ...], build: Builder) -> Any:
        found = build(sizes, given)
        self.misses += 1
        samples = self._samples_with(sizes)
        # With no sizes to sample, only every few misses get a template, as one may be a rare case.
        is_due = len(samples) >= _FEWEST_SAMPLES if sizes else self.misses % _FEWEST_SAMPLES == 0
        # Attempts get rarer if templates have few hits, as when each layer takes another path.
        allowed = self.misses.bit_length() + self.hits // _HITS_FOR_AN_ATTEMPT
        if is_due and self.attempts < allowed and self._go_native():
            self.attempts += 1
            if made := make_template(samples, given, build, found):
                self.templates[:] = made, *self.templates[:_MAX_TEMPLATES]
        return found

    def _samples_with(self, sizes: Sizes) -> list[Sizes]:
        pattern = tuple([x if -2 < x < 2 else 2 if x > 0 else -2 for x in sizes])
        if len(self.samples) >= _MAX_TEMPLATES and pattern not in self.samples:
            self.samples.clear()
        samples = [*(x for x in self.samples.get(pattern, ()) if x != sizes), sizes]
        del samples[_MOST_SAMPLES // 2 : -_MOST_SAMPLES // 2]
        self.samples[pattern] = samples
        return samples


class EagerTemplates(Templates):
    """For sizes that are known to vary, and to be independent. Each miss makes a template.

    The function never runs on ints, so sizes that are equal by chance cannot change its result.
    """

    __slots__ = ()

    def _miss(self, sizes: Sizes, given: tuple[Any, ...], build: Builder) -> Any:
        if not sizes or not self._go_native():
            return build(sizes, given)
        self.misses += 1
        env = ShapeEnv()
        symbols = tuple(env.atom(None, ("sizes", k), x) for k, x in enumerate(sizes))
        result = build(symbols, tuple(env.atom(None, ("given", k), x) for k, x in enumerate(given)))
        with suppress(OverflowError):  # Such sizes are left to Python's ints.
            self.templates[:] = (
                encode_template(env, symbols, result),
                *self.templates[:_MAX_TEMPLATES],
            )
        return example(result)


_caches: dict[Hashable, Templates] = {}
forget = _caches.clear


def templates_for(structure: Hashable) -> Templates:
    """`structure` is all that the function's result depends on, apart from the sizes."""
    found = _caches.get(structure)
    if found is None:
        if len(_caches) >= _MAX_CACHES:
            forget()
        found = _caches[structure] = Templates()
    return found


def make_template(
    samples: list[Sizes], given: tuple[Any, ...], build: Builder, expected: Any
) -> Encoded | None:
    """A template around the last sample, unless it fails to give the `expected` result there.

    That happens where a size was hashed and is equal to another by chance.
    """
    env = ShapeEnv()
    sizes = generalise(env, samples)
    symbols = tuple(env.atom(None, ("given", k), x) for k, x in enumerate(given))
    try:
        result = build(sizes, symbols)
    except Exception as error:  # The same code has just run on ints, so a symbol is the cause.
        counts[f"failed: {error!r}"] += 1
        return None
    with suppress(OverflowError):  # Such sizes are left to Python's ints.
        template = encode_template(env, sizes, result)
        if run_template(template, samples[-1], given) == expected:
            counts["made"] += 1
            return template
    counts["rejected"] += 1
    return None


def run_template(template: Encoded, sizes: Sizes, given: tuple[Any, ...]) -> Any:
    """None for a miss."""
    return _evaluator([template], bytearray(8), lambda *_: None)(sizes, given, lambda *_: None)
