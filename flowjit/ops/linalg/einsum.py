"""`einsum`, as a series of matrix products."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache
from itertools import combinations
from math import prod
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

from flowjit.core import arguments
from flowjit.core.composite import composite
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ir.sizes import example

_LETTERS = ascii_uppercase + ascii_lowercase
_MOST_OPERANDS = 64
# Each label is a letter's index, or a negative index into the dimensions of the ellipsis.
Labels = tuple[int, ...]


class _Term(NamedTuple):
    tensor: Tensor
    labels: Labels

    def arranged(self, *groups: list[int]) -> Tensor:
        return self.tensor.permute([self.labels.index(x) for group in groups for x in group])


def _labels(text: str, rank: int | None, hidden: int = 0) -> Labels:
    """Parses subscripts. An ellipsis covers the rest of `rank`, or in the output `hidden` dims."""
    before, dots, after = text.partition("...")
    if wrong := [x for x in before + after if x not in _LETTERS]:
        raise InvalidError(f"the subscript {wrong[0]!r} in {text!r} is not a letter or one '...'")
    if rank is not None:
        hidden = rank - len(before + after)
        if hidden < 0 or (hidden and not dots):
            raise InvalidError(f"the subscripts {text!r} do not suit {rank} dimensions")
    start, end = (map(_LETTERS.index, part) for part in (before, after))
    return (*start, *range(-hidden if dots else 0, 0), *end)


@lru_cache(1024)
def _parse(equation: str, ranks: tuple[int, ...]) -> tuple[list[Labels], Labels]:
    left, arrow, right = equation.replace(" ", "").partition("->")
    if len(texts := left.split(",")) != len(ranks):
        raise InvalidError(f"the equation names {len(texts)} operands, but there are {len(ranks)}")
    inputs = list(map(_labels, texts, ranks))
    counts = Counter(x for labels in inputs for x in labels)
    if not arrow:
        return inputs, tuple(sorted(x for x, count in counts.items() if x < 0 or count == 1))
    output = _labels(right, None, -min(0, *counts, 0))
    if len(set(output)) != len(output) or not set(output) <= set(counts):
        raise InvalidError(
            f"each subscript of the output {right!r} must occur once, and in an operand"
        )
    return inputs, output


def _from_lists(given: tuple[Any, ...]) -> tuple[Any, ...]:
    """Converts the form `einsum(a, [0, 1], b, [1, 2], [0, 2])` to an equation and operands."""

    def text(numbers: Any) -> str:
        if not isinstance(numbers, tuple | list):
            raise arguments.wrong_type("einsum", "a list of subscripts", "a list", numbers)
        if wrong := [x for x in numbers if x is not ... and x not in range(len(_LETTERS))]:
            raise InvalidError(f"the subscript {wrong[0]} is not from 0 to {len(_LETTERS) - 1}")
        return "".join("..." if x is ... else _LETTERS[x] for x in numbers)

    output = f"->{text(given[-1])}" if len(given) % 2 else ""
    return ",".join(map(text, given[1::2])) + output, *given[:-1:2]


def _simplify(tensor: Tensor, labels: Labels, sizes: dict[int, int]) -> _Term:
    """Takes diagonals for repeated labels, drops dimensions of size 1, and updates `sizes`."""
    for label, extent in zip(labels, tensor.shape, strict=True):
        known = sizes.get(label, 1)
        repeated = tensor.shape[labels.index(label)]
        if extent != repeated or (1 not in (known, extent) and known != extent):
            name = "..." if label < 0 else _LETTERS[label]
            other = known if extent == repeated else repeated
            raise InvalidError(f"the subscript {name} has both the sizes {other} and {extent}")
        sizes[label] = known if extent == 1 else extent
    kept = [x for x, extent in zip(labels, tensor.shape, strict=True) if extent != 1]
    tensor = tensor if len(kept) == len(labels) else tensor.squeeze()
    while twice := [x for x in kept if kept.count(x) > 1]:
        first = kept.index(twice[0])
        second = kept.index(twice[0], first + 1)
        tensor = tensor.diagonal(0, first, second)
        kept = [x for k, x in enumerate(kept) if k not in (first, second)] + twice[:1]
    return _Term(tensor, tuple(kept))


def _sum_out(term: _Term, needed: set[int]) -> _Term:
    dims = [k for k, x in enumerate(term.labels) if x not in needed]
    if not dims:
        return term
    return _Term(term.tensor.sum(dims), tuple(x for x in term.labels if x in needed))


def _contract_pair(a: _Term, b: _Term, needed: set[int], sizes: dict[int, int]) -> _Term:
    a, b = _sum_out(a, needed | set(b.labels)), _sum_out(b, needed | set(a.labels))
    shared = [x for x in a.labels if x in b.labels]
    batch, summed = [x for x in shared if x in needed], [x for x in shared if x not in needed]
    rows, columns = ([x for x in term.labels if x not in shared] for term in (a, b))
    m, k, n = (prod(sizes[x] for x in group) for group in (rows, summed, columns))
    outer, labels = [sizes[x] for x in batch], (*batch, *rows, *columns)
    left = a.arranged(batch, rows, summed).reshape([*outer, m, k])
    right = b.arranged(batch, summed, columns).reshape([*outer, k, n])
    product = left @ right if summed else left * right
    return _Term(product.view([sizes[x] for x in labels]), labels)


@composite("function replayed")
def einsum(*given: Any) -> Tensor:
    """Einstein summation, as in `einsum("ij,jk->ik", a, b)`.

    It contracts the operands in pairs, starting with the pair whose result is smallest.

    >>> rows = flow.tensor([[1.0, 2.0], [3.0, 4.0]])
    >>> flow.einsum("ij,ij->i", rows, rows)
    tensor([ 5., 25.])
    """
    if len(given) < 2:
        raise InvalidError("needs an equation and at least one operand")
    equation, *operands = _from_lists(given) if isinstance(given[0], Tensor) else given
    if not isinstance(equation, str):
        raise arguments.wrong_type("einsum", "the equation", "a str", equation)
    if len(operands) == 1 and isinstance(operands[0], tuple | list):
        operands = list(operands[0])
    if len(operands) > _MOST_OPERANDS:
        raise InvalidError(f"there are {len(operands)} operands; the limit is {_MOST_OPERANDS}")
    ranks = tuple(arguments.tensor("einsum", "each operand", x).ndim for x in operands)
    (inputs, output), sizes = _parse(equation, ranks), dict[int, int]()
    terms = [_simplify(x, labels, sizes) for x, labels in zip(operands, inputs, strict=True)]

    def needed_after(pair: tuple[int, int]) -> set[int]:
        return set(output).union(*(term.labels for k, term in enumerate(terms) if k not in pair))

    def cost(pair: tuple[int, int]) -> tuple[int, int]:
        labels = {x for k in pair for x in terms[k].labels}
        # The example decides for a dynamic size, so that each order is not a case of a program.
        kept, whole = (prod(sizes[x] for x in own) for own in (labels & needed_after(pair), labels))
        return example(kept), example(whole)

    while len(terms) > 1:
        i, j = min(combinations(range(len(terms)), 2), key=cost) if len(terms) > 2 else (0, 1)
        terms[i] = _contract_pair(terms[i], terms[j], needed_after((i, j)), sizes)
        del terms[j]
    last = _sum_out(terms[0], set(output))
    return last.arranged([x for x in output if x in last.labels]).view([sizes[x] for x in output])
