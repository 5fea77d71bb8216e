"""The three formats of `torch.save` (zip, legacy and tar): finds their pickle and storages."""

from __future__ import annotations

import io
import pickle
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any

from flowjit.checkpoints import unpickler
from flowjit.checkpoints.numpy_objects import text
from flowjit.checkpoints.source import CHUNK_BYTES, Source
from flowjit.checkpoints.torch_objects import Builder, Storage
from flowjit.core.tensor import Tensor
from flowjit.errors import CheckpointError
from flowjit.runtime.array import MAX_DIMENSIONS, Layout

_MAGIC = 0x1950A86A20F9469CFC6C
_SIGNATURES = tuple(pickle.dumps(_MAGIC, protocol) for protocol in range(6))
_MAX_PICKLE_BYTES = 100_000_000


def _require_little_endian(is_little: bool) -> None:
    if not is_little:
        raise CheckpointError("the file's byte order is not little-endian")


class _Zip:
    def __init__(self, source: Source, archive: zipfile.ZipFile) -> None:
        self.source, self.archive, names = source, archive, archive.namelist()
        found = [x for x in names if x.endswith("/data.pkl") and x.count("/") == 1]
        if len(found) != 1:
            raise CheckpointError(f"the zip file is not a PyTorch checkpoint: it has {names[:3]}")
        self.folder = found[0].removesuffix("data.pkl")
        if f"{self.folder}constants.pkl" in names:
            raise CheckpointError("the file is a TorchScript program; save a state_dict() instead")
        # With its checksums switched off, PyTorch writes zero for all of them.
        self.has_checksums = any(x.CRC for x in archive.infolist())
        if not self.has_checksums:
            for record in archive.infolist():
                record.CRC = None  # type: ignore[assignment]
        if f"{self.folder}byteorder" in names:
            _require_little_endian(b"".join(self.chunks("byteorder", range(7))) == b"little")

    def record(self, name: str, sizes: range) -> zipfile.ZipInfo:
        record = self.archive.getinfo(self.folder + name)
        if record.file_size not in sizes:
            raise CheckpointError(
                f"the file is inconsistent: {name!r} cannot have {record.file_size} bytes"
            )
        return record

    def chunks(self, name: str, sizes: range) -> Iterator[bytes]:
        record = self.record(name, sizes)
        try:
            stream = self.archive.open(record)
        except RuntimeError as error:  # It is encrypted, or damage has set that flag.
            raise CheckpointError(f"the zip file cannot be read: {error}") from None
        with stream:
            while chunk := stream.read(CHUNK_BYTES):
                yield chunk

    def tensor(self, key: str, wanted: Layout) -> Tensor:
        size = wanted.nbytes
        name, sizes = f"data/{key}", range(size, size + 1)
        record = self.record(name, sizes)
        if record.compress_type != zipfile.ZIP_STORED:
            return self.source.tensor(wanted, None, self.chunks(name, sizes))
        # The data follows a header of 30 bytes, which ends in the lengths of two more fields.
        lengths = struct.unpack("<HH", self.source.read(record.header_offset + 26, 4))
        verified = self.chunks(name, sizes) if self.has_checksums else None
        return self.source.tensor(wanted, record.header_offset + 30 + sum(lengths), verified)

    def contents(self) -> Any:
        sizes, options = range(max(_MAX_PICKLE_BYTES, self.source.size)), self.source.options
        stream = io.BytesIO(b"".join(self.chunks("data.pkl", sizes)))
        described = unpickler.read(stream, options, lambda given: Storage.of(*given[1:]))
        return Builder(options, self.tensor).value(described, 0)


def read_zip(source: Source) -> Any:
    """The format since PyTorch 1.6."""
    try:
        with zipfile.ZipFile(source.file) as archive:
            return _Zip(source, archive).contents()
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError) as error:
        raise CheckpointError(f"the zip file is truncated or damaged: {error}") from None


class _Storages:
    """The storages of the legacy and tar formats. Each follows a count of its elements."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.spans: dict[Any, range] = {}

    def skip(self, storage: Storage) -> Storage:
        """Records where the next storage lies, and returns it with the length in the file."""
        file = self.source.file
        storage = storage._replace(
            length=int.from_bytes(self.source.read(file.tell(), 8), "little")
        )
        span = self.spans[storage.key] = range(file.tell(), file.tell() + storage.nbytes)
        self.source.require(span.stop)
        file.seek(span.stop)
        return storage

    def tensor(self, key: Any, wanted: Layout) -> Tensor:
        if len(span := self.spans[key]) != wanted.nbytes:
            raise CheckpointError(
                f"the file is inconsistent: storage {key!r} cannot have {len(span)} bytes"
            )
        return self.source.tensor(wanted, span.start)


def is_legacy(start: bytes) -> bool:
    return start.startswith(_SIGNATURES)


def read_legacy(source: Source) -> Any:
    """The format before PyTorch 1.6: five pickles, and then the storages."""
    file, options, storages = source.file, source.options, _Storages(source)
    named: dict[Any, Storage] = {}

    def persistent(given: tuple[Any, ...]) -> Any:
        if text(given[0]) == "module":  # The class of a module, with its source.
            return given[1]
        storage, part = Storage.of(*given[1:5]), given[5]
        named[storage.key] = storage
        return storage if part is None else storage._replace(start=part[1])

    file.seek(0)
    _, version, system = (unpickler.read(file, options) for _ in range(3))
    if version != 1001:
        raise CheckpointError(f"the file is inconsistent: its protocol is {version!r:.20}")
    _require_little_endian({text(key): x for key, x in system.items()}["little_endian"])
    described = unpickler.read(file, options, persistent)
    for key in unpickler.read(file, options):
        storages.skip(named[text(key)])
    return Builder(options, storages.tensor).value(described, 0)


def _tar_tensor(source: Source, storages: dict[Any, Storage]) -> tuple[Any, unpickler.Call]:
    key, storage, kind = unpickler.read(source.file, source.options)
    (rank,) = struct.unpack("<i4x", source.file.read(8))
    if not 0 <= rank <= MAX_DIMENSIONS:
        raise CheckpointError(f"the file is inconsistent: a tensor has {rank} dimensions")
    *sizes, offset = struct.unpack(f"<{2 * rank + 1}q", source.file.read(8 * (2 * rank + 1)))
    tensor = kind()
    # There were no 0-d tensors then: one without dimensions was empty.
    tensor.state = storages[storage], offset, sizes[:rank] or [0], sizes[rank:] or [1]
    return key, tensor


def read_tar(source: Source) -> Any:
    """PyTorch's first format, in which torchvision's first weights were published."""
    file, options, storages = source.file, source.options, _Storages(source)
    file.seek(0)
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            starts = {member.name: member.offset_data for member in archive}
    except tarfile.TarError as error:
        raise CheckpointError(f"the tar file is truncated or damaged: {error}") from None
    if not starts.keys() >= {"storages", "tensors", "pickle"}:
        raise CheckpointError(f"the tar file is not a PyTorch checkpoint: it has {[*starts][:3]}")
    named: dict[Any, Any] = {}
    file.seek(starts["storages"])
    for _ in range(unpickler.read(file, options)):
        key, place, kind = unpickler.read(file, options)
        named[key] = storages.skip(Storage.of(kind, key, place, 0))
    for key, whole, start, _ in unpickler.read(file, options):
        named[key] = named[whole]._replace(start=start)
    file.seek(starts["tensors"])
    named.update([_tar_tensor(source, named) for _ in range(unpickler.read(file, options))])
    file.seek(starts["pickle"])
    described = unpickler.read(file, options, lambda x: x[0] if type(x) is tuple else named[int(x)])
    return Builder(options, storages.tensor).value(described, 0)
