"""Writes and reads named tensors through safetensors, with their checksums in its metadata."""

from __future__ import annotations

import json
import mmap
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import ml_dtypes  # noqa: F401  (It registers bfloat16 with NumPy, where safetensors looks.)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, TensorSpec, safe_open, serialize_file

from flowjit.checkpoints import placeholder
from flowjit.checkpoints.source import CHUNK_BYTES, Source, copied, tensor_over
from flowjit.core import host
from flowjit.core.tensor import Tensor
from flowjit.errors import CheckpointError
from flowjit.ir import dtypes
from flowjit.runtime.array import layout

Values = Tensor | NDArray[Any]
Bytes = NDArray[np.uint8]

_HEADER_SUM, _TENSOR_SUMS = "flowjit.header_crc32", "flowjit.tensor_crc32"
_DTYPES = {
    TensorSpec(dtype=dtype.name, shape=[0], data_ptr=0, data_len=0).dtype: dtype
    for dtype in dtypes.KNOWN
    if dtype is not dtypes.C128  # The format lacks it.
}
CODES = {dtype.name: code for code, dtype in _DTYPES.items()}


def _bytes(values: Values) -> Bytes:
    """The bytes in row-major order and native byte order. They are copied only if need be."""
    array = host.array_of(values) if isinstance(values, Tensor) else values
    return np.ascontiguousarray(array, array.dtype.newbyteorder("=")).reshape(-1).view(np.uint8)


def _checksum(chunks: Iterable[Any]) -> str:
    crc = 0
    for chunk in chunks:
        crc = zlib.crc32(chunk, crc)
    return f"{crc:08x}"


def _header_checksum(metadata: dict[str, str], entries: list[tuple[str, str, list[int]]]) -> str:
    others = sorted(item for item in metadata.items() if item[0] != _HEADER_SUM)
    return _checksum([json.dumps([others, sorted(entries)], separators=(",", ":")).encode()])


def _is_writable_in_place(values: Values) -> bool:
    if isinstance(values, Tensor):
        return values._layout.device == "cpu" and values._layout.contiguous
    return values.flags.c_contiguous and values.dtype.isnative


def chunks(values: Values) -> Iterator[Bytes]:
    if values.nbytes <= CHUNK_BYTES:
        yield _bytes(values)
    elif rows := CHUNK_BYTES // (values.nbytes // len(values)):
        for start in range(0, len(values), rows):
            yield from chunks(values[start : start + rows])
    else:
        for row in range(len(values)):
            yield from chunks(values[row])


def _staged(tensors: dict[str, Values], folder: Path) -> dict[str, Bytes]:
    """Copies tensors to a mapped file, whose pages the system can drop when memory is short."""
    with TemporaryFile(dir=folder) as file:
        spans = {}
        for name, values in tensors.items():
            start = file.tell()
            for chunk in chunks(values):
                file.write(chunk.data)
            spans[name] = slice(start, file.tell())
        file.flush()
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.tell() else b""
    whole = np.frombuffer(mapped, np.uint8)
    return {name: whole[span] for name, span in spans.items()}


def _serialize(
    path: Path, tensors: dict[str, Values], memory: dict[str, Bytes], metadata: dict[str, str]
) -> dict[str, str]:
    """Returns the checksums, which were taken before the file was written."""
    specs = {
        name: TensorSpec(
            dtype=x.dtype.name, shape=x.shape, data_ptr=memory[name].ctypes.data, data_len=x.nbytes
        )
        for name, x in tensors.items()
    }
    sums = {name: _checksum([memory[name]]) for name in sorted(tensors)}
    metadata = metadata | {_TENSOR_SUMS: " ".join(sums.values())}
    entries = [(name, spec.dtype, spec.shape) for name, spec in specs.items()]
    try:
        serialize_file(specs, path, metadata | {_HEADER_SUM: _header_checksum(metadata, entries)})
    except SafetensorError as error:
        if code := re.search(r"\(os error (\d+)\)", str(error)):
            raise OSError(int(code[1]), os.strerror(int(code[1])), str(path)) from None
        raise ValueError(
            f"safetensors, which has 100 MB for all that is not in tensors, refuses this: {error}"
        ) from None
    return sums


def _written_checksums(path: Path, tensors: dict[str, Values]) -> dict[str, str]:
    """Reads the tensors at the end of the file in chunks. safetensors would read each whole."""
    with safe_open(path, "numpy", backend="pread") as opened:
        sizes = {name: tensors[name].nbytes for name in opened.offset_keys()}
    with path.open("rb") as file:
        file.seek(-sum(sizes.values()), os.SEEK_END)
        return {
            name: _checksum(file.read(min(CHUNK_BYTES, x)) for x in range(size, 0, -CHUNK_BYTES))
            for name, size in sizes.items()
        }


def write(path: Path, tensors: dict[str, Values], metadata: dict[str, str]) -> None:
    """Writes the file. Any temporary files go in the same folder."""
    memory = {name: _bytes(x) for name, x in tensors.items() if _is_writable_in_place(x)}
    live = {name: tensors[name] for name in memory}
    memory |= _staged({name: x for name, x in tensors.items() if name not in live}, path.parent)
    sums = _serialize(path, tensors, memory, metadata)
    if live and sums != _written_checksums(path, tensors):
        # Another thread changed a tensor during the write, so write again from private copies.
        path.unlink()
        _serialize(path, tensors, memory | _staged(live, path.parent), metadata)


class Reader:
    def __init__(self, file: Any, source: Source) -> None:
        self.file, self.relocate = file, source.options.relocate
        self.metadata: dict[str, str] = file.metadata() or {}
        parts = ((name, file.get_slice(name)) for name in file.offset_keys())
        entries = [(name, x.get_dtype(), x.get_shape()) for name, x in parts]
        self.codes = {name: code for name, code, _ in entries}
        self.sums: dict[str, str] | None = None
        if _HEADER_SUM in self.metadata:
            if _header_checksum(self.metadata, entries) != self.metadata[_HEADER_SUM]:
                raise CheckpointError("the file is damaged: its header fails its checksum")
            sums = self.metadata[_TENSOR_SUMS].split()
            self.sums = dict(zip(sorted(self.codes), sums, strict=True))

    def array(self, name: str) -> NDArray[Any]:
        if self.codes[name] not in CODES.values():
            raise CheckpointError(f"the file is inconsistent: array {name!r} is {self.codes[name]}")
        array: NDArray[Any] = self.file.get_tensor(name)
        if self.sums is not None and _checksum([_bytes(array)]) != self.sums[name]:
            raise CheckpointError(f"the file is damaged: tensor {name!r} fails its checksum")
        return array

    def tensor(self, name: str, saved_on: str) -> Tensor | placeholder.Placeholder:
        if (code := self.codes[name]) not in _DTYPES:
            return placeholder.for_tensor(code)
        array = self.array(name)
        return self.relocate(
            tensor_over(_bytes(array), layout(_DTYPES[code], array.shape)), saved_on
        )


@contextmanager
def reading(source: Source) -> Iterator[Reader]:
    source.file.seek(0)
    # safetensors opens only paths. Its mmap backend also copies each tensor, and keeps the file's
    # pages resident as well.
    on_disk = nullcontext(source) if source.path else copied(source.file, source.options)
    try:
        with on_disk as found, safe_open(str(found.path), "numpy", backend="pread") as file:
            yield Reader(file, source)
    except SafetensorError as error:
        raise CheckpointError(f"the file is truncated or inconsistent: {error!s:.400}") from None
