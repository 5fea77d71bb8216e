"""The bytes of a program's file: a header with a checksum, a description, and aligned blocks.

It is not safetensors, which allows no gaps between tensors, and so cannot align them.
`docs/reference/program-file.md` describes it.
"""

from __future__ import annotations

import mmap
import os
import stat
import struct
from collections.abc import Iterable
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128

from flowjit.checkpoints.magic import PROGRAM
from flowjit.export.codec import FormatError

Bytes = NDArray[np.uint8]

VERSION = 1
ALIGNMENT = 64
MAX_DESCRIPTION_BYTES = 2**27
# Reading less takes a few milliseconds, and the copy is safe from any change to the file.
MIN_MAPPED_BYTES = 2**23
# The magic number, the version, the lengths of the file and of its description, and zeros.
_HEADER = struct.Struct("<12sIQQ32x")
_CHECKSUM_BYTES = 16
_CHUNK_BYTES = 1 << 19


def _padded(length: int) -> int:
    return length + -length % ALIGNMENT


def write(file: IO[bytes], description: bytes, blocks: Iterable[Bytes]) -> None:
    if len(description) > MAX_DESCRIPTION_BYTES:
        raise FormatError(f"the description has more than {MAX_DESCRIPTION_BYTES:,} bytes")
    parts = [memoryview(description), *(x.data for x in blocks)]
    length = _HEADER.size + sum(_padded(len(x)) for x in parts) + _CHECKSUM_BYTES
    checksum = xxh3_128()
    for part in (memoryview(_HEADER.pack(PROGRAM, VERSION, length, len(description))), *parts):
        for start in range(0, len(part), _CHUNK_BYTES):
            # It is a copy, so the checksum holds even if another thread is changing the state.
            chunk = bytes(part[start : start + _CHUNK_BYTES])
            chunk = chunk.ljust(_padded(len(chunk)), b"\0")
            checksum.update(chunk)
            file.write(chunk)
    file.write(checksum.digest())


def _other_kind(start: bytes) -> str:
    """What a file that lacks the magic number seems to be, and what to do about it."""
    again = "export the model with flowjit.export.export"
    if start[4:9] == b"\0\0\0\0{":
        return "a safetensors checkpoint, not an exported program; read it with flowjit.load"
    if start.startswith(b"PK\x03\x04") and b"/data.pkl" not in start:
        return f"a zip archive, as PyTorch's .pt2 is, not a program of flowjit's; {again}"
    if start.startswith((b"PK\x03\x04", b"\x80")):
        return "a PyTorch checkpoint or a pickle, not an exported program; try flowjit.load"
    # A protocol buffer whose first field is a small number, as ONNX's `ir_version` is.
    if len(start) > 2 and start[0] == 0x08 and start[1] < 0x40 and start[2] & 7 in (0, 2):
        return f"an ONNX model, it seems, not a program of flowjit's; {again}"
    if start.startswith(b"version https://git-lfs"):
        return "a Git LFS pointer; fetch the program with `git lfs pull`"
    if start.startswith(PROGRAM[:8]):
        return "damaged, as a copy in text mode would leave it"
    return f"not an exported program: it starts {start[:24]!r}"


def _lengths(start: bytes) -> tuple[int, int]:
    """Of the file and of its description, according to the header."""
    if not PROGRAM.startswith(start[: len(PROGRAM)]):
        raise FormatError(f"the file is {_other_kind(start)}")
    if len(start) < _HEADER.size:
        raise FormatError(f"the file is empty or truncated: it has {len(start)} bytes")
    _, version, length, described = _HEADER.unpack_from(start)
    if version != VERSION:
        raise FormatError(
            f"the file has format version {version}, but this flowjit reads only {VERSION}; "
            "upgrade flowjit"
        )
    return length, described


def _require_length(actual: int, length: int) -> None:
    if actual != length:
        problem = "truncated" if actual < length else "damaged"
        raise FormatError(f"the file is {problem}: it has {actual:,} of {length:,} bytes")


def _read(file: IO[bytes], start: bytes, length: int) -> Bytes:
    try:  # Memory that is never touched costs nothing, so the header may claim any length.
        memory = np.empty(max(length, len(start)) + ALIGNMENT, np.uint8)
    except (MemoryError, ValueError):
        raise FormatError(f"the file claims {length:,} bytes, which do not fit in memory") from None
    aligned, done, chunk = memory[-memory.ctypes.data % ALIGNMENT :], 0, start
    while chunk:
        aligned[done : done + len(chunk)] = np.frombuffer(chunk, np.uint8)
        done += len(chunk)
        chunk = file.read(max(min(_CHUNK_BYTES, length - done), 0))
    _require_length(done, length)
    return aligned[:length]


def _content(file: IO[bytes], start: bytes, length: int, maps: bool) -> Bytes:
    """The whole file, of which `start` has been read. Writes to the result never reach it."""
    if maps and stat.S_ISREG((status := os.fstat(file.fileno())).st_mode):
        _require_length(status.st_size, length)
        if length >= MIN_MAPPED_BYTES:
            return np.frombuffer(
                mmap.mmap(file.fileno(), length, access=mmap.ACCESS_COPY), np.uint8
            )
    return _read(file, start, length)


def _start(file: IO[bytes]) -> bytes:
    start = b""
    while chunk := file.read(2 * _HEADER.size - len(start)):  # A pipe may give only a part.
        start += chunk
    return start


class Contents:
    """A file whose checksum holds. With `maps`, a large regular file is mapped instead of read."""

    def __init__(self, file: Any, maps: bool) -> None:
        length, described = _lengths(start := _start(file))
        whole = _content(file, start, length, maps)
        if xxh3_128(whole[:-_CHECKSUM_BYTES].data).digest() != bytes(whole[-_CHECKSUM_BYTES:]):
            raise FormatError("the file is damaged: it fails its checksum")
        if described > MAX_DESCRIPTION_BYTES:
            raise FormatError(f"the description has more than {MAX_DESCRIPTION_BYTES:,} bytes")
        self._rest = whole[_HEADER.size : -_CHECKSUM_BYTES]
        self.description = self.next_block(described).tobytes()

    def next_block(self, length: int) -> Bytes:
        """Blocks follow one another, so no two can overlap."""
        if not 0 <= length <= len(self._rest):
            raise FormatError("it describes more data than it holds")
        block, self._rest = self._rest[:length], self._rest[_padded(length) :]
        return block

    def finish(self) -> None:
        if len(self._rest):
            raise FormatError("it holds more data than it describes")
