"""Turns each instruction into a function that runs it for the active threads of a `Frame`."""

import operator

import numpy as np

from tests.cuda.emulator import arithmetic, tensor_cores
from tests.cuda.emulator.arithmetic import TYPES, U32, U64, unsigned
from tests.cuda.emulator.parser import Address
from tests.cuda.emulator.tensor_cores import WARP


def _type_of(instruction):
    return [TYPES[x] for x in instruction.modifiers if x in TYPES][-1]


def _listed(operand):
    return operand if isinstance(operand, list) else [operand]


def _compute(instruction):
    target, *sources = instruction.operands
    function, types = arithmetic.semantics(instruction.name, instruction.modifiers, len(sources))
    return lambda frame: frame.write(target, function(*map(frame.read, sources, types)))


def _move(instruction):
    """It also packs a vector into a register, or unpacks one. An address is the same everywhere."""
    targets, sources = map(_listed, instruction.operands)
    bits = 8 * _type_of(instruction).itemsize
    part = TYPES[f"u{bits // max(len(targets), len(sources))}"]

    def move(frame):
        if len(sources) > 1:
            parts = (frame.read(x, part).astype(U64) for x in sources)
            frame.write(targets[0], sum(x << k * 8 * part.itemsize for k, x in enumerate(parts)))
        else:
            whole = frame.read(sources[0], U64)
            for k, target in enumerate(targets):
                frame.write(target, (whole >> k * 8 * part.itemsize).astype(part))

    return move


def _load(instruction):
    (targets, address), dtype = instruction.operands, _type_of(instruction)
    if "param" in instruction.modifiers:
        return lambda frame: frame.write(targets, frame.read(address.base, dtype))

    def load(frame):
        values = frame.load(address, unsigned(dtype), len(_listed(targets))).view(dtype)
        for k, target in enumerate(_listed(targets)):
            frame.write(target, values[:, k])

    return load


def _store(instruction):
    (address, sources), dtype = instruction.operands, unsigned(_type_of(instruction))
    if "param" in instruction.modifiers:
        return lambda frame: frame.write(address.base, frame.read(sources, dtype))
    return lambda frame: frame.store(
        address, np.stack([frame.each(x, dtype) for x in _listed(sources)], 1)
    )


_ATOMICS = {
    "add": operator.add,
    "cas": lambda old, expected, new: np.where(old == expected, new, old),
    "exch": lambda old, new: new,
    "max": np.maximum,
    "min": np.minimum,
}


def _atomic(instruction):
    *targets, address = instruction.operands[: 1 + (instruction.name == "atom")]
    sources, dtype = instruction.operands[len(targets) + 1 :], _type_of(instruction)
    (function,) = (_ATOMICS[x] for x in instruction.modifiers if x in _ATOMICS)
    if dtype == TYPES["f32"]:  # In global memory it flushes subnormals.
        function, _ = arithmetic.semantics("add", ["ftz", "f32"], 2)

    def atomic(frame):
        old = frame.update(address, function, [frame.each(x, dtype) for x in sources])
        for target in targets:
            frame.write(target, old)

    return atomic


def _shuffle(instruction):
    """The scheduler has made sure that whole warps are here."""
    targets, value, distance, bounds, members = instruction.operands
    (target, *in_range), mode = targets.split("|"), instruction.modifiers[1]

    def shuffle(frame):
        if (frame.read(members, U32) != 2**WARP - 1).any() or mode != "bfly":
            raise NotImplementedError("only butterflies of whole warps are emulated")
        values = frame.each(value, U32)
        lane, limits = np.arange(len(values)) % WARP, frame.read(bounds, U32)
        segment = limits >> 8 & 31
        other = lane ^ frame.read(distance, U32) & 31
        is_valid = other <= (lane & segment | limits & 31 & ~segment)
        frame.write(target, values[np.arange(len(values)) - lane + np.where(is_valid, other, lane)])
        for predicate in in_range:
            frame.write(predicate, is_valid)

    return shuffle


def _call(instruction):
    *results, name, arguments = instruction.operands
    return lambda frame: frame.call(name, arguments, results[0] if results else [])


_BUILDERS = {
    **{"mov": _move, "cvta": _move, "ld": _load, "st": _store, "call": _call},
    **{"atom": _atomic, "red": _atomic, "shfl": _shuffle},
    **{"mma": tensor_cores.mma, "ldmatrix": tensor_cores.load_matrices},
    # The scheduler does what these do.
    **dict.fromkeys(["bar", "bra", "ret"], lambda instruction: lambda frame: None),
}


def executor(instruction):
    if "param" in instruction.modifiers and any(
        isinstance(x, Address) and x.offset for x in instruction.operands
    ):
        raise NotImplementedError(f"a parameter that is a structure: {instruction.text}")
    try:
        return _BUILDERS.get(instruction.name, _compute)(instruction)
    except KeyError:
        raise NotImplementedError(f"the emulator lacks {instruction.text}") from None
