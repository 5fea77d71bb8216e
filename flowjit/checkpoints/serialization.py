"""`flow.save` and `flow.load`."""

from __future__ import annotations

import codecs
import io
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import IO, Any

from flowjit.checkpoints import flowjit_format, magic, shards, torch_formats, torch_writer
from flowjit.checkpoints.common import as_checkpoint_errors
from flowjit.checkpoints.source import Options, Source, copied
from flowjit.core import arguments
from flowjit.core import device as devices
from flowjit.core.tensor import Tensor
from flowjit.errors import CheckpointError
from flowjit.runtime.atomic_write import copying_to, replacing

File = str | os.PathLike[str] | IO[bytes]
Location = devices.DeviceLike | Mapping[str, str] | Callable[[Tensor, str], Tensor | None]


def _require_file(op: str, f: Any, method: str) -> None:
    if not hasattr(f, method) or hasattr(f, "encoding"):
        raise arguments.wrong_type(op, "f", "a path or a binary file", f)


def save(obj: Any, f: File, *, _use_new_zipfile_serialization: bool = True) -> None:
    """Writes tensors, numbers and strings, in any nesting of lists, tuples, sets and dicts.

    A name that ends in `.pt` or `.pth` gets PyTorch's format, and any other safetensors. The
    keyword is a hint from older programs, and changes nothing.

    >>> flow.save({"weights": flow.ones(2), "epoch": 3}, "run.pt")
    >>> flow.load("run.pt")
    {'weights': tensor([1., 1.]), 'epoch': 3}
    """
    is_path = isinstance(f, str | os.PathLike)
    if not is_path:
        _require_file("save", f, "write")
    with _errors_from("save", TypeError, ValueError):
        tensors, tree = flowjit_format.encoded(obj)
    name = os.fspath(f) if isinstance(f, str | os.PathLike) else getattr(f, "name", "")
    writer = torch_writer if str(name).endswith(torch_writer.SUFFIXES) else flowjit_format
    try:
        with (
            replacing(Path(f)) if isinstance(f, str | os.PathLike) else copying_to(f) as path,
            _errors_from("save", ValueError),
        ):
            writer.write(path, tensors, tree)
    except OSError as error:
        if not is_path:  # The stream may have raised it, with a class of its own.
            raise
        raise OSError(error.errno, f"save: {error.strerror}", error.filename) from None


def _map_location(where: Location) -> Callable[[Tensor, str], Tensor]:
    if not (where is None or callable(where) or isinstance(where, Mapping)):
        where = devices.place("load", where)

    def relocate(tensor: Tensor, saved_on: str) -> Tensor:
        if callable(where) and (moved := where(tensor, saved_on)) is not None:
            return arguments.tensor("load", "the result of map_location", moved)
        wanted = where.get(saved_on, saved_on) if isinstance(where, Mapping) else where
        try:
            place = devices.place(
                "load", saved_on if wanted is None or callable(wanted) else wanted
            )
        except RuntimeError as error:
            raise CheckpointError(
                f"no device for a tensor from {saved_on!r}; pass map_location='cpu' ({error})"
            ) from None
        return tensor.to(place)

    return relocate


def _reader(start: bytes) -> Callable[[Source], Any] | None:
    """Picks the reader from a file's first bytes. Returns None for an index of shards."""
    # This comes first, since its header's length can look like another format's magic number.
    if flowjit_format.has_signature(start):
        return flowjit_format.read
    if start.startswith(magic.PROGRAM):
        raise CheckpointError("the file is an exported program; read it with flowjit.export.load")
    if start.startswith(b"PK\x03\x04"):
        return torch_formats.read_zip
    if torch_formats.is_legacy(start):
        return torch_formats.read_legacy
    if start[257:262] == b"ustar":
        return torch_formats.read_tar
    if shards.is_index(start):
        return None
    if len(start) < 9:
        raise CheckpointError(f"the file is empty or truncated: it has {len(start)} bytes")
    if start.startswith(b"\x80"):
        raise CheckpointError("the file is a bare pickle, which only Python's pickle.load reads")
    raise CheckpointError(
        f"the file is neither safetensors nor PyTorch's: it starts {start[:40]!r}"
    )


def _read_file(file: IO[bytes], options: Options, path: str | None, index: Path | None) -> Any:
    """`index` is the path of the file, if that may be an index of shards."""

    def read_shard(path: Path) -> Any:
        with _errors_from(path.name, CheckpointError), path.open("rb") as file:
            return _read_file(file, options, str(path), None)

    # Other files may seek slowly, as a compressed one does, or may not start at offset 0.
    plain = isinstance(file, io.BytesIO | io.BufferedReader) and file.seekable() and not file.tell()
    with nullcontext(Source(file, options, path)) if plain else copied(file, options) as source:
        if reader := _reader(source.read(0, min(source.size, 512))):
            with as_checkpoint_errors():
                return reader(source)
    if index is None:
        raise CheckpointError("the file is JSON; give an index of shards by its path")
    return shards.read(index, read_shard)


@contextmanager
def _errors_from(place: str, *kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        error.args = (f"{place}: {error}",)
        raise


def load(
    f: File,
    map_location: Location = None,
    *,
    weights_only: bool | None = None,
    mmap: bool | None = None,
    encoding: str = "utf-8",
    errors: str = "strict",
) -> Any:
    """Reads a file of `save` or `torch.save`, any safetensors file, or a sharded model.

    It never runs code from the file, whatever `weights_only` is. With `mmap`, the tensors of
    PyTorch's files are private views of the file. `encoding` and `errors` are for the strings of
    Python 2.
    """
    for name, flag in (("weights_only", weights_only), ("mmap", mmap)):
        if flag is not None:
            arguments.flag("load", name, flag)
    try:
        codecs.lookup("latin1" if encoding == "bytes" else encoding), codecs.lookup_error(errors)
    except (LookupError, TypeError) as error:
        raise type(error)(f"load: encoding={encoding!r}, errors={errors!r}: {error}") from None
    options = Options(_map_location(map_location), False, encoding, errors)
    if not isinstance(f, str | os.PathLike):
        _require_file("load", f, "read")
        with _errors_from("load", CheckpointError):
            return _read_file(f, options, None, None)
    with _errors_from(f"load: {os.fspath(f)}", CheckpointError):
        path = shards.main_file(Path(f)) if os.path.isdir(f) else f
        with open(path, "rb") as file:
            return _read_file(file, options._replace(mmap=bool(mmap)), os.fspath(path), Path(path))
