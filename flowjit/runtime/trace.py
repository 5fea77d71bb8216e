"""The Python side of `flowjit.runtime.native.trace`: encodes stubs, and decodes a trace's key."""

from array import array
from bisect import bisect
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import compress, repeat
from typing import NamedTuple

from flowjit.ir.sizes import minimum
from flowjit.runtime import native_library
from flowjit.runtime.array import Array, Layout
from flowjit.runtime.cache.lookup import PrecompileHint
from flowjit.runtime.native import abi
from flowjit.runtime.plan import Plan
from flowjit.runtime.storage import LazyStorage
from flowjit.runtime.words import Encoded, address, packed

HINT = PrecompileHint("compile", "copy")
_NO_HAZARD = (1, 0, 0)


def encode_stub(
    objects: Sequence[object],
    device: str,
    operands: Sequence[Layout | type],
    results: Sequence[Layout],
    target: int | None,
    hazards: Mapping[int, tuple[int, ...]],
) -> bytes:
    """`objects` are the step, the fallback, the type of a result and the results' layouts.

    They and the sizes may be symbolic. `hazards` has the range and the harmless distance of each
    `Hazard`, by the operand read.
    """
    words, (step, fallback, kind, *layouts) = [0] * abi.STUB_HEADER, map(address, objects)
    words[abi.STEP], words[abi.STUB_DEVICE] = step, hash(device)
    words[abi.OPERANDS], words[abi.RESULTS] = len(operands), len(results)
    words[abi.TARGET], words[abi.FALLBACK] = -1 if target is None else target, fallback
    words[abi.ARRAY_TYPE], words[abi.LAZY_STORAGE_TYPE] = kind, id(LazyStorage)
    words[abi.ON_CPU] = device == "cpu"
    for k, operand in enumerate(operands):
        number = abi.AN_INT if operand is int else abi.ANY_NUMBER
        words.append(id(operand.dtype.real) if isinstance(operand, Layout) else number)
        words += hazards.get(k, _NO_HAZARD)
    for result, layout in zip(results, layouts, strict=True):
        words += result.nbytes, layout, id(result.dtype.real)
        words[abi.RESULT_BYTES] += minimum(result.nbytes, abi.MAX_COUNTED_BYTES)
    return packed(words)


def stub_from(words: bytes, objects: object) -> Plan:
    """A native function that appends the step to a trace."""
    return (native_library.loaded or native_library.get(HINT)).bind_stub(Encoded.of(words, objects))


def empty_stub(layout: Layout, result_type: type[Array], fallback: Plan | None) -> Plan:
    """The stub of a call of `empty`, whose step is the result's layout."""
    objects = layout, fallback, result_type, layout
    return stub_from(encode_stub(objects, layout.device, (), [layout], None, {}), objects)


def make_context(trace_address: int, *objects: object) -> Encoded:
    """`objects` are the fields of a context in `abi`, from `TRACER` on."""
    words = [trace_address, tuple.__basicsize__, *map(id, (True, None, Exception, *objects))]
    return Encoded.of(words, objects)


class Step(NamedTuple):
    position: int  # Of the op among the trace's values. Its results follow it.
    operands: list[tuple[int, int]]  # Each one's position, and its offset in bytes from that value.


class Structure:
    """What a trace's key says apart from addresses and offsets. Positions are among its values."""

    def __init__(self, positions: bytes, live: bytes) -> None:
        self.key, self._positions = (positions, live), array("q", positions).tolist()
        self.is_operand = [at >= 0 for at in self._positions]
        self.step_positions = [~at for at in self._positions if at < 0]
        # The tensors and numbers from outside. Each comes right after the first step that uses it.
        steps = self.steps(repeat(0))
        self.arguments = sorted({at for x in steps for at, _ in x.operands if at > x.position})
        # The results that were in use at the flush, each with its step's number and its own.
        self.live = array("q", live).tolist()
        makers = [bisect(self.step_positions, at) - 1 for at in self.live]
        pairs = zip(makers, self.live, strict=True)
        self.sources = [(k, at - self.step_positions[k] - 1) for k, at in pairs]

    def steps(self, offsets: Iterator[int]) -> list[Step]:
        steps: list[Step] = []
        for at in self._positions:
            if at < 0:
                steps.append(Step(~at, []))
            else:
                steps[-1].operands.append((at, next(offsets)))
        return steps


_structure = lru_cache(maxsize=64)(Structure)


def decode_key(key: bytes) -> tuple[Structure, Iterator[int]]:
    """A trace's structure, and the offsets of its operands."""
    words = array("q", key)
    end = words[-1]
    structure = _structure(words[:end:2].tobytes(), words[end:-1].tobytes())
    return structure, compress(words[1:end:2], structure.is_operand)
