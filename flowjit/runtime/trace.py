"""The Python side of `flowjit.runtime.native.trace`: encodes stubs, and decodes a trace's key."""

from array import array
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from flowjit.runtime import native_library
from flowjit.runtime.array import Array, Layout
from flowjit.runtime.cache.lookup import PrecompileHint
from flowjit.runtime.native import abi
from flowjit.runtime.plan import Encoded, Plan
from flowjit.runtime.storage import LazyStorage

HINT = PrecompileHint("compile", "copy")
_NO_HAZARD = (1, 0, 0)


def make_stub(
    step: object,
    device: str,
    operands: Sequence[Layout | type],
    results: Sequence[Layout],
    target: int | None,
    hazards: Mapping[int, tuple[int, ...]],
    result_type: type[Array],
    fallback: Plan | None,
) -> Plan:
    """A native function that appends `step` to a trace.

    `hazards` has the range and the harmless distance of each `Hazard`, by the operand read.
    """
    words = [0] * abi.STUB_HEADER
    words[abi.STEP], words[abi.STUB_DEVICE] = id(step), hash(device)
    words[abi.OPERANDS], words[abi.RESULTS] = len(operands), len(results)
    words[abi.TARGET], words[abi.FALLBACK] = -1 if target is None else target, id(fallback)
    words[abi.ARRAY_TYPE], words[abi.LAZY_STORAGE_TYPE] = id(result_type), id(LazyStorage)
    words[abi.ON_CPU] = device == "cpu"
    for k, kind in enumerate(operands):
        number = abi.AN_INT if kind is int else abi.ANY_NUMBER
        words.append(id(kind.dtype) if isinstance(kind, Layout) else number)
        words += hazards.get(k, _NO_HAZARD)
    for result in results:
        words += result.nbytes, id(result), id(result.dtype)
        words[abi.RESULT_BYTES] += min(result.nbytes, abi.MAX_COUNTED_BYTES)
    return native_library.get(HINT).bind_stub(Encoded.of(words, (step, results, fallback)))


def make_context(trace_address: int, *objects: object) -> Encoded:
    """`objects` are the fields of a context in `abi`, from `TRACER` on."""
    words = [trace_address, tuple.__basicsize__, *map(id, (True, None, Exception, *objects))]
    return Encoded.of(words, objects)


class Step(NamedTuple):
    position: int  # Of the op among the trace's values. Its results follow it.
    operands: list[tuple[int, int]]  # Each one's position, and its offset in bytes from that value.


def split_key(key: bytes) -> tuple[Sequence[int], Sequence[int], tuple[int, ...]]:
    """The first and second words of its pairs, and the results that were in use at the flush."""
    words = array("q", key).tolist()
    end = words[-1]
    return words[:end:2], words[1:end:2], tuple(words[end:-1])


def decode_steps(
    firsts: Sequence[int], seconds: Sequence[int], operand_counts: Mapping[int, int]
) -> list[Step]:
    """`operand_counts` is keyed by a step's position. A step that it lacks has no operands."""
    pairs = zip(firsts, seconds, strict=True)
    return [Step(at, list(islice(pairs, operand_counts.get(at, 0)))) for _, at in pairs]
