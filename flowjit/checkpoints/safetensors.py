"""Reads and writes safetensors, a chunk at a time, with flowjit's checksums in the metadata.

The format's own library can neither stream nor map a file, and refuses one whole for a dtype that
it does not know.
"""

from __future__ import annotations

import json
import zlib
from collections.abc import Callable, Iterator
from math import prod
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from flowjit.checkpoints import placeholder
from flowjit.checkpoints.nesting import CheckpointError
from flowjit.checkpoints.source import CHUNK_BYTES, Source, fill
from flowjit.core import host
from flowjit.core.tensor import Tensor
from flowjit.ir import dtypes
from flowjit.runtime.array import layout

Values = Tensor | NDArray[Any]

METADATA = "__metadata__"
_HEADER_SUM, _TENSOR_SUMS = "flowjit.header_crc32", "flowjit.tensor_crc32"
_LARGEST_HEADER = 100_000_000
CODES = {
    "bool": "BOOL", "uint8": "U8", "uint16": "U16", "uint32": "U32", "uint64": "U64", "int8": "I8",
    "int16": "I16", "int32": "I32", "int64": "I64", "float16": "F16", "bfloat16": "BF16",
    "float32": "F32", "float64": "F64",
}  # fmt: skip
_DTYPES = {CODES[dtype.name]: dtype for dtype in dtypes.ALL}
_UNSIGNED = {"U16": "uint16", "U32": "uint32", "U64": "uint64"}


def _row_major(values: Values) -> Iterator[bytes]:
    """Copies, so that a checksum fits what is written even if another thread changes the values."""
    if values.nbytes <= CHUNK_BYTES:
        array = host.array_of(values) if isinstance(values, Tensor) else values
        yield array.astype(array.dtype.newbyteorder("="), copy=False).tobytes()
    elif rows := CHUNK_BYTES // (values.nbytes // len(values)):
        for start in range(0, len(values), rows):
            yield from _row_major(values[start : start + rows])
    else:
        for row in range(len(values)):
            yield from _row_major(values[row])


def _sum_field(digits: str) -> bytes:
    return f'"{_HEADER_SUM}":"{digits}"'.encode(errors="replace")


_BLANK = _sum_field("0" * 8)


class Writer:
    """Making one checks all that can be refused. The values are read as they are written."""

    def __init__(self, tensors: dict[str, Values], metadata: dict[str, str]) -> None:
        # With the widest elements first, every tensor is aligned.
        self.tensors = dict(sorted(tensors.items(), key=lambda item: -item[1].itemsize))
        self.metadata = metadata
        self.blank = self._header([0] * len(tensors))
        if len(self.blank) - 8 > _LARGEST_HEADER:
            raise ValueError(
                f"what is not in tensors takes {len(self.blank):,} bytes, and safetensors has room "
                f"for {_LARGEST_HEADER:,}"
            )

    def _header(self, sums: list[int]) -> bytes:
        own = {_HEADER_SUM: "0" * 8, _TENSOR_SUMS: " ".join(f"{x:08x}" for x in sums)}
        header: dict[str, Any] = {METADATA: own | self.metadata}
        stop = 0
        for name, x in self.tensors.items():
            offsets = stop, (stop := stop + x.nbytes)
            header[name] = {"dtype": CODES[x.dtype.name], "shape": x.shape, "data_offsets": offsets}
        text = json.dumps(header, separators=(",", ":")).encode()
        text += b" " * (-len(text) % 8)
        whole = len(text).to_bytes(8, "little") + text
        return whole.replace(_BLANK, _sum_field(f"{zlib.crc32(whole):08x}"), 1)

    def _tensors_to(self, write: Callable[[bytes], object]) -> list[int]:
        sums = []
        for values in self.tensors.values():
            checksum = 0
            for chunk in _row_major(values):
                checksum = zlib.crc32(chunk, checksum)
                write(chunk)
            sums.append(checksum)
        return sums

    def write_new(self, file: IO[bytes]) -> None:
        """Goes back to put in the checksums, so `file` must be empty and able to seek."""
        file.write(self.blank)
        sums = self._tensors_to(file.write)
        file.seek(0)
        file.write(self._header(sums))

    def write_stream(self, file: IO[bytes]) -> None:
        """The checksums come before the values, so this reads those twice."""

        def write(data: bytes) -> None:
            while data:  # An unbuffered file may take only a part.
                written = file.write(data)
                data = data[len(data) if written is None else written :]

        sums = self._tensors_to(lambda chunk: None)
        write(self._header(sums))
        for name, before, after in zip(self.tensors, sums, self._tensors_to(write), strict=True):
            if before != after:
                raise RuntimeError(
                    f"save: tensor {name!r} changed while it was written, so the file will not "
                    "load; save a copy of it, or save to a path"
                )


class _Entry(NamedTuple):
    offset: int
    size: int
    code: str
    shape: tuple[int, ...]


def has_signature(start: bytes) -> bool:
    return start[8:9] == b"{" and start[4:8] == bytes(4)


def _entry(name: str, described: dict[str, Any], data_start: int) -> _Entry:
    code, shape, (start, stop) = (described[key] for key in ("dtype", "shape", "data_offsets"))
    sound = all(type(x) is int and x >= 0 for x in (*shape, start, stop - start))
    if sound and (code in _DTYPES or code in _UNSIGNED):
        sound = stop - start == prod(shape) * _numpy_dtype(code).itemsize
    if not sound:
        raise CheckpointError(f"the file is inconsistent: tensor {name!r} is {described!r:.200}")
    return _Entry(data_start + start, stop - start, code, tuple(shape))


def _numpy_dtype(code: str) -> np.dtype[Any]:
    return np.dtype(_UNSIGNED[code]) if code in _UNSIGNED else dtypes.to_numpy(_DTYPES[code])


class Reader:
    def __init__(self, source: Source) -> None:
        self.source, length = source, int.from_bytes(source.read(0, 8), "little")
        if length > _LARGEST_HEADER:
            raise CheckpointError(f"the file is inconsistent: its header has {length:,} bytes")
        whole = source.read(0, 8 + length)
        header = json.loads(whole[8:].decode())
        self.metadata: dict[str, str] = header.pop(METADATA, None) or {}
        self.has_checksums = _HEADER_SUM in self.metadata
        self.sums: dict[str, str] = {}
        if self.has_checksums:
            digits = self.metadata[_HEADER_SUM]
            if f"{zlib.crc32(whole.replace(_sum_field(digits), _BLANK, 1)):08x}" != digits:
                raise CheckpointError("the file is damaged: its header fails its checksum")
            self.sums = dict(zip(header, self.metadata[_TENSOR_SUMS].split(), strict=True))
        entries = {name: _entry(name, x, len(whole)) for name, x in header.items()}
        self.entries = dict(sorted(entries.items(), key=lambda item: item[1][:2]))
        stop = len(whole)
        for name, entry in self.entries.items():
            if entry.offset != stop:
                raise CheckpointError(
                    f"the file is inconsistent: tensor {name!r} is not where the one before it ends"
                )
            stop += entry.size
        source.require(stop)
        if stop < source.size:
            raise CheckpointError(
                f"the file is inconsistent: {source.size - stop:,} bytes follow its last tensor"
            )

    def _verified(self, name: str) -> Iterator[bytes]:
        checksum = 0
        for chunk in self.source.chunks(*self.entries[name][:2]):
            checksum = zlib.crc32(chunk, checksum)
            yield chunk
        if f"{checksum:08x}" != self.sums[name]:
            raise CheckpointError(f"the file is damaged: tensor {name!r} fails its checksum")

    def tensor(self, name: str, saved_on: str) -> Tensor | placeholder.Placeholder:
        offset, _, code, shape = self.entries[name]
        if code not in _DTYPES:
            return placeholder.for_tensor(
                f"{code} ({_UNSIGNED[code]})" if code in _UNSIGNED else code
            )
        verified = self._verified(name) if self.has_checksums else None
        found = self.source.tensor(layout(_DTYPES[code], shape), offset, verified)
        return self.source.options.placed(found, saved_on)

    def array(self, name: str) -> NDArray[Any]:
        offset, size, code, shape = self.entries[name]
        array = np.empty(shape, _numpy_dtype(code))
        fill(
            array, self._verified(name) if self.has_checksums else self.source.chunks(offset, size)
        )
        return array

    def dtype_name(self, name: str) -> str:
        return _DTYPES[self.entries[name].code].name
