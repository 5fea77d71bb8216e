"""Templates: the result of a run on symbolic sizes, as a function that is evaluated for new sizes.

`Templates` is a cache for a function of sizes, such as the one that plans an op. It tries its
templates, and otherwise runs the function. Once it has seen which sizes change, it also runs the
function with symbols for those, and turns the guards and the result into a new template.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

from flowjit.ir.relations import generalise
from flowjit.ir.sizes import Guard, ShapeEnv, Sizes, Symbolic

# Both take the sizes, and values that are always symbolic. A template returns None for a miss.
Builder = Callable[[Sizes, tuple[Any, ...]], Any]
Template = Builder

# A program with two shapes, such as a full batch and a last one, gains nothing from a template.
_FEWEST_SAMPLES, _MOST_SAMPLES = 3, 8
_MAX_TEMPLATES, _MAX_CACHES = 48, 8192
_HITS_FOR_AN_ATTEMPT = 2  # A template costs about as much as two or three runs on ints.
# Functions of two arguments that are quicker written out than called.
_SYNTAX: dict[Any, str] = {
    operator.floordiv: "{} // {}",
    operator.mod: "{} % {}",
    operator.getitem: "{}[{}]",
    operator.ge: "{} >= {}",
    min: "{0} if {0} < {1} else {1}",
    max: "{0} if {0} > {1} else {1}",
}

# Counts the templates that were "made", "rejected" for not matching the run on ints, or "failed".
counts: Counter[str] = Counter()


class Templates:
    __slots__ = ("attempts", "hits", "misses", "samples", "templates")

    def __init__(self) -> None:
        self.templates: list[Template] = []
        self.hits = self.misses = self.attempts = 0
        # Recent misses, by which sizes are 0, 1 or -1. Those make other code, so they stay ints.
        self.samples: dict[Sizes, list[Sizes]] = {}

    def evaluate(self, sizes: Sizes, given: tuple[Any, ...], build: Builder) -> Any:
        """What `build(sizes, given)` returns: nested tuples, whose structure the guards decide."""
        for template in self.templates:
            found = template(sizes, given)
            if found is not None:
                self.hits += 1
                return found
        found = build(sizes, given)
        self.misses += 1
        samples = self._samples_with(sizes)
        # Attempts grow rare if they do not pay, as when each layer of a model takes another path.
        allowed = self.misses.bit_length() + self.hits // _HITS_FOR_AN_ATTEMPT
        if self.attempts < allowed and (len(samples) >= _FEWEST_SAMPLES or not sizes):
            self.attempts += 1
            if made := make_template(samples, given, build, found):
                self.templates = [made, *self.templates[: _MAX_TEMPLATES - 1]]
        return found

    def _samples_with(self, sizes: Sizes) -> list[Sizes]:
        pattern = tuple([x if -2 < x < 2 else 2 if x > 0 else -2 for x in sizes])
        if len(self.samples) >= _MAX_TEMPLATES and pattern not in self.samples:
            self.samples.clear()
        samples = [*(x for x in self.samples.get(pattern, ()) if x != sizes), sizes]
        del samples[_MOST_SAMPLES // 2 : -_MOST_SAMPLES // 2]
        self.samples[pattern] = samples
        return samples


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
) -> Template | None:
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
    template = _Writer(env).template(sizes, result)
    matches = template(samples[-1], given) == expected
    counts["made" if matches else "rejected"] += 1
    return template if matches else None


class _Writer:
    """Writes a template as straight-line Python. Only numbers and made-up names reach its text."""

    def __init__(self, env: ShapeEnv) -> None:
        self.env = env
        self.lines: list[str] = []
        self.names: dict[int, str] = {}  # By the `id` of a polynomial or of a constant.
        self.constants: dict[str, Any] = {}
        self.computed: set[int] = set()  # Atoms.

    def _constant(self, value: Any) -> str:
        name = self.names.setdefault(id(value), f"c{len(self.names)}")
        self.constants[name] = value
        return name

    def _atom(self, number: int) -> str:
        if number not in self.computed:
            atom = self.env.atoms[number]
            if atom.function is None:
                value = "{}[{}]".format(*atom.arguments)
            elif atom.function in _SYNTAX and len(atom.arguments) == 2:
                value = _SYNTAX[atom.function].format(*map(self._text, atom.arguments))
            else:
                arguments = ", ".join(map(self._text, atom.arguments))
                value = f"{self._constant(atom.function)}({arguments})"
            self.lines.append(f"a{number} = {value}")
            self.computed.add(number)
        return f"a{number}"

    def _text(self, value: Any) -> str:
        """An expression for `value`. It first appends the lines that this depends on."""
        if type(value) is int:
            return f"({value})" if value < 0 else str(value)
        if type(value) is tuple:
            return f"({''.join(f'{self._text(x)}, ' for x in value)})"
        if type(value) is not Symbolic:
            return self._constant(value)
        if id(value) not in self.names:
            products = (
                [*[str(c)] * (c != 1 or not monomial), *map(self._atom, monomial)]
                for monomial, c in value.terms.items()
            )
            name = text = " + ".join(map(" * ".join, products))
            if not text.isidentifier():
                self.lines.append(f"{(name := f'p{len(self.names)}')} = {text}")
            self.names[id(value)] = name
        return self.names[id(value)]

    def _check(self, guard: Guard) -> None:
        name, low, high = self._text(guard.subject), guard.least, guard.greatest
        excluded = {
            x for x in guard.excluded if (low is None or low <= x) and (high is None or x <= high)
        }
        tests = [f"{name} < {low}"] * (low is not None) + [f"{name} > {high}"] * (high is not None)
        tests += [f"{name} in {excluded}"] * bool(excluded)
        if guard.is_pinned:
            tests = [f"{name} != {self._text(guard.subject.value)}"]
        self.lines += [f"if {' or '.join(tests)}: return None"] * bool(tests)

    def template(self, sizes: Sizes, result: Any) -> Template:
        """Guards go in the order of their atoms, so no atom is computed where it is undefined."""

        def last_atom(guard: Guard) -> int:
            return max(k for monomial in guard.subject.terms for k in monomial)

        guards = sorted(self.env.guards.values(), key=last_atom)
        inputs = sum(atom.function is None for atom in self.env.atoms)
        # The quick tests come first, since most templates that are tried do not match.
        for guard in (x for x in guards if last_atom(x) < inputs):
            self._check(guard)
        self.lines += [f"if sizes != {self._text(sizes)}: return None"] * bool(sizes)
        for guard in (x for x in guards if last_atom(x) >= inputs):
            self._check(guard)
        self.lines.append(f"return {self._text(result)}")
        exec("\n    ".join(["def template(sizes, given):", *self.lines]), self.constants)
        template: Template = self.constants.pop("template")
        return template
