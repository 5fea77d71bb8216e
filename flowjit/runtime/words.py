"""Tables of 64-bit words, in which Python hands plans, stubs and templates to native code."""

import struct
from array import array
from collections.abc import Sequence
from typing import cast

from flowjit.ir import sizes


class Encoded(bytes):
    """Words for native code. `kept` keeps alive the objects whose addresses they contain."""

    kept: object

    @classmethod
    def of(cls, words: Sequence[int] | bytes, kept: object) -> "Encoded":
        encoded = cls(words if type(words) is bytes else array("q", words))
        encoded.kept = kept
        return encoded


def pack(*words: int) -> bytes:
    try:
        return struct.pack(f"{len(words)}q", *words)
    except struct.error:  # Only a size that could never be allocated overflows a word.
        return struct.pack(f"{len(words)}q", *(min(word, 2**63 - 1) for word in words))


def packed(words: Sequence[int]) -> bytes:
    """`pack`, for words that may be symbolic."""
    return cast(bytes, sizes.call(pack, *words))


def address(thing: object) -> int:
    """`id`, for an object that may be symbolic."""
    return cast(int, sizes.call(id, thing))
