"""Memory planning in native code, since a long trace needs it at each new shape."""

from flowjit.runtime.native import abi
from flowjit.runtime.native import c_api as c
from flowjit.runtime.native import object_abi as o
from flowjit.runtime.native.intrinsics import native, peek, poke
from flowjit.runtime.native.objects import items, number


@native
def first_fit(unused: int, args: int, count: int) -> int:
    """As in `flowjit.runtime.workspace`. The sum of the lengths must fit in a word."""
    events, lengths = peek(args, 0), peek(args, 1)
    blocks, total = peek(lengths, o.LENGTH), peek(events, o.LENGTH)
    # The blocks in use are a list in the order of their offsets, which begins at `blocks`.
    starts = c.PyMem_Malloc(24 * (blocks + 1))
    made = c.PyTuple_New(total - blocks) if starts != 0 else c.PyErr_NoMemory()
    ends, following, steps = starts + 8 * (blocks + 1), starts + 16 * (blocks + 1), 0
    if made != 0:
        poke(ends, blocks, 0)
        poke(following, blocks, -1)
    for k in range(total if made != 0 else 0):
        event, last = number(events, k), blocks
        length = number(lengths, event) if event >= 0 else 0
        while peek(following, last) >= 0:
            other = peek(following, last)
            fits = event >= 0 and peek(starts, other) >= peek(ends, last) + length
            if fits or other == abi.END_OF_STEP - 1 - event:
                break
            last = other
        if event < abi.END_OF_STEP:
            poke(following, last, peek(following, peek(following, last)))
            continue
        if event >= 0:
            poke(starts, event, peek(ends, last))
            poke(ends, event, peek(ends, last) + length)
            poke(following, event, peek(following, last))
            poke(following, last, event)
        else:
            event, steps = blocks + steps, steps + 1
        poke(items(made), event, c.PyLong_FromLongLong(peek(ends, last)))
    c.PyMem_Free(starts)
    return made if c.PyErr_Occurred() == 0 else c.Py_DecRef(made)
