"""Tests on sample states that a user's combiner is commutative and associative, and that its
identity is neutral. A combiner that fails would give wrong results in vectors and threads.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from flowjit.custom.terms import Read, Subscript, Term, Trace
from flowjit.ir import dtypes
from flowjit.ir.combiners import Combiner
from flowjit.ir.interpreter.scalar import call

# The floats lie between 0 and 1, which most functions accept, and are exact in every dtype.
_SAMPLES = {
    "float": (0.75, 0.25, 0.625, 0.375, 0.875),
    "int": (3, 1, 6, 2, 5),
    "uint": (3, 1, 6, 2, 5),
    "bool": (True, False, True, True, False),
}
# For each of three states: which sample it starts from, and its sign.
_POSITIVE = ((0, 1), (1, 1), (2, 1))
_MIXED = ((0, -1), (1, 1), (2, -1))
_TIED = ((0, 1), (0, 1), (2, 1))

State = list[Any]


def _states(
    terms: Sequence[Term], axes: Sequence[int], trace: Trace, picks: Sequence[tuple[int, int]]
) -> list[State]:
    def sample(number: int, leaf: Term, state: int) -> Any:
        state = 0 if leaf.axes.isdisjoint(axes) else state
        (first, sign), choices = picks[state], _SAMPLES[leaf.dtype.kind]
        value = choices[(first + number) % len(choices)]
        value *= sign if isinstance(leaf, Read) and leaf.dtype.kind in ("float", "int") else 1
        return np.array(
            state if isinstance(leaf, Subscript) else value, dtypes.to_numpy(leaf.dtype)
        )

    exprs = [term.expr for term in terms]
    return [
        call(exprs, [sample(number, leaf, state) for number, leaf in enumerate(trace.leaves)])
        for state in range(3)
    ]


def _text(state: State) -> str:
    parts = ", ".join(f"{float(part):g}" for part in state)
    return parts if len(state) == 1 else f"({parts})"


def _differ(left: State, right: State) -> bool:
    pair = np.array([[float(part) for part in state] for state in (left, right)])
    return not np.allclose(pair[0], pair[1], rtol=1e-3, atol=1e-5)


def find_violation(
    combiner: Combiner, terms: Sequence[Term], axes: Sequence[int], trace: Trace, has_identity: bool
) -> str:
    for picks in (_POSITIVE, _MIXED, _TIED):
        # An identity may be meant for positive data alone, as 0 is for a maximum.
        tries_identity = has_identity and picks is _POSITIVE
        if message := _violation_on(combiner, _states(terms, axes, trace, picks), tries_identity):
            return message
    return ""


def _violation_on(combiner: Combiner, states: list[State], has_identity: bool) -> str:
    def merge(left: State, right: State) -> State:
        return call(combiner.merge, left + right)

    a, b, c = states
    ab, bc = merge(a, b), merge(b, c)
    ba, first, last = merge(b, a), merge(ab, c), merge(a, bc)
    if not all(np.isfinite(float(part)) for part in (*a, *b, *c, *ab, *ba, *first, *last)):
        return ""  # The samples are outside the definition's domain.
    if _differ(ab, ba):
        return (
            f"merge must not depend on the order of its states, but for {_text(a)} and "
            f"{_text(b)} it gives {_text(ab)} one way and {_text(ba)} the other"
        )
    if _differ(first, last):
        return (
            f"merge must not depend on the grouping of states, but for {_text(a)}, {_text(b)} and "
            f"{_text(c)} it gives {_text(first)} one way and {_text(last)} the other"
        )
    identity = call(combiner.identity, [])
    for state in (a, b, c, identity) if has_identity else ():
        for merged in (merge(identity, state), merge(state, identity)):
            if _differ(merged, state):
                return (
                    f"merging the identity {_text(identity)} with {_text(state)} must change "
                    f"nothing, but gives {_text(merged)}; fix it, or leave identity out"
                )
    return ""
