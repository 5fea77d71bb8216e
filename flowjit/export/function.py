"""`CapturedFunction`: captures a function again and again, and refuses one that has state."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from flowjit.compiler.dry_run import undone
from flowjit.compiler.module_builder import memory_of
from flowjit.compiler.sources import Names
from flowjit.core.grad_mode import no_grad
from flowjit.core.tensor import Tensor
from flowjit.export import trees
from flowjit.export.capture import Captured, Options, capture
from flowjit.export.interface import Interface
from flowjit.export.python_state import StateJournal, first_difference
from flowjit.export.symbolic import Refused
from flowjit.ir import affine, sizes
from flowjit.ir.dtypes import DType
from flowjit.ir.sizes import Sizes
from flowjit.runtime.array import Layout
from flowjit.runtime.array import layout as make_layout
from flowjit.runtime.cache.lookup import NotCompiledError
from flowjit.runtime.storage import Storage

# In bytes. At sizes that the user never gave, a larger constant is not computed.
_MAX_COMPUTED = 2**26
_NOWHERE = "", 0
_ADVICE = (
    "A program keeps no Python state: pass the value in and return it, or keep it in a buffer and "
    "update that in place, as copy_ does"
)


class NewState(BaseException):
    """The function writes to a tensor that earlier captures took for a constant."""


def _identities(value: Any, depth: int = 0) -> list[Any]:
    """The objects in an argument, and where each tensor's elements are."""
    if isinstance(value, Tensor):
        return [value, value._storage, value._layout.with_requires_grad(False)]
    if not isinstance(value, tuple | list | dict) or depth > trees.MAX_DEPTH:
        return [value]
    items = [*value, *value.values()] if isinstance(value, dict) else value
    return [value, *(x for item in items for x in _identities(item, depth + 1))]


def _with_gaps(dtype: DType, shape: Sizes, device: str) -> Layout:
    """Column-major too, so that `reshape` and `contiguous` must copy."""
    strides = affine.dense_strides(shape, range(len(shape))[::-1])
    return make_layout(dtype, shape, tuple(2 * x for x in strides), device)


def _written_inputs(found: Captured) -> set[str]:
    return {x.name for x in found.module.inputs if x in found.module.written}


class CapturedFunction:
    def __init__(self, fn: Callable[..., Any], interface: Interface) -> None:
        self.fn, self.interface, self.journal = fn, interface, StateJournal(fn)
        self.names = Names(self.journal.reached)
        # Both are by `id`: what the function writes to, and what it assigns other tensors over.
        self.state: dict[int, Storage] = {}
        self.replaced: dict[int, Storage] = {}

    def _call(self, tensors: list[Tensor]) -> Any:
        named = trees.unflatten(self.interface.arguments, iter(tensors), lambda x: x)
        before = {name: _identities(x) for name, x in named.items()}
        args, count = list(named.values()), self.interface.positional
        with no_grad():
            result = self.fn(*args[:count], **dict(list(named.items())[count:]))
        for name, x in named.items():
            if list(map(id, before[name])) != list(map(id, _identities(x))):
                raise Refused(
                    f"changes its argument {name}, and not only a tensor's elements. The caller "
                    "would not see that: change a copy, and return it",
                    _NOWHERE,
                )
        return result

    def _capture(
        self, given: Sizes, answers: list[bool], has_gaps: bool = False, **more: bool
    ) -> Captured:
        own: Interface = self.interface
        arranged: Callable[..., Layout] = _with_gaps if has_gaps else make_layout
        inputs = [
            (x.name, arranged(x.dtype, x.shape_at(given), device=own.device)) for x in own.inputs
        ]
        is_example = tuple(map(sizes.example, given)) == own.example
        options = Options(2**62 if is_example else _MAX_COMPUTED, answers, self.state, **more)
        before, positions = self.journal.random_states(), self.journal.iterator_states()
        found = capture(self.journal, self.names, own.name, self._call, inputs, options, own.device)
        if self.journal.random_states() != before:
            text = "draws from Python's or NumPy's random numbers. Use flowjit's, such as `rand`"
            raise Refused(text, _NOWHERE)
        if self.journal.iterator_states() != positions:
            raise Refused(f"advances an iterator. {_ADVICE}", _NOWHERE)
        written = (memory_of(x) for v, x in found.values.items() if v in found.module.written)
        if new := {id(x): x for x in written if id(x) not in self.state}:
            self.state |= new
            raise NewState
        return found

    def _check_stateless(self, point: Sizes, **more: bool) -> Captured:
        """The first call may fill a cache. The second must do the same, and change nothing."""
        with undone(journal := self.journal):
            first = self._capture(point, [], logs=True, **more)
            self.replaced |= {id(x): x for x in journal.replaced_by_results()}
            filled = journal.snapshot()
            second = self._capture(point, [], logs=True, **more)
            if changed := first_difference(filled, journal.snapshot()):
                raise Refused(f"changes {changed} at each call. {_ADVICE}", _NOWHERE)
            if first.behaviour != second.behaviour:
                raise Refused(f"does something else in its second call. {_ADVICE}", _NOWHERE)
        return first

    def check_example(self) -> None:
        """Raises what the function raises."""
        if not (written := _written_inputs(self._check_stateless(self.interface.example))):
            return
        # A program takes its inputs as contiguous, and copies what it writes back to any other.
        strided = self.attempt(self.interface.example, [], has_gaps=True)
        if isinstance(strided, Captured) and (lost := written - _written_inputs(strided)):
            raise Refused(
                f"writes to {min(lost)} only if that is contiguous, through `reshape` or the like. "
                "Use `view` to write to it always, or `clone` to write to it never",
                _NOWHERE,
            )

    def attempt(
        self, given: Sizes, answers: list[bool], checks_state: bool = False, **more: bool
    ) -> Captured | Exception:
        """The capture, or the error that the function raises at these sizes."""
        try:
            # A warning would be about sizes that the user may never give.
            with undone(self.journal), warnings.catch_warnings(action="ignore"):
                found = self._capture(given, answers, **more)
                has_changes = checks_state and self.journal.has_changes()
            if has_changes and given != self.interface.example:
                self._check_stateless(given, **more)
        except (MemoryError, NotCompiledError):
            raise
        except Exception as error:
            return error
        return found

    def check_across(self, cases: Sequence[Captured]) -> None:
        """One call may store a tensor for a later call, at other sizes, to read."""
        for variable, tensor in (pair for case in cases for pair in case.values.items()):
            if id(memory_of(tensor)) in self.replaced:
                text = f"reads {variable.name}, and also assigns a new tensor to it. {_ADVICE}"
                raise Refused(text, _NOWHERE)
