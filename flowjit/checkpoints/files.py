"""`flow.save` and `flow.load`."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import IO, Any

from flowjit.checkpoints import native, pytorch
from flowjit.checkpoints.nesting import CheckpointError, Placer
from flowjit.core import arguments
from flowjit.core import device as devices
from flowjit.core.tensor import Tensor
from flowjit.runtime.files import replacing

File = str | os.PathLike[str] | IO[bytes]
Location = devices.DeviceLike | Mapping[str, str] | Callable[[Tensor, str], Tensor | None]


def _require_file(op: str, f: Any, method: str) -> None:
    if not hasattr(f, method) or hasattr(f, "encoding"):
        raise arguments.wrong_type(op, "f", "a path or a binary file", f)


def save(obj: Any, f: File) -> None:
    """Writes tensors, numbers and strings, in any nesting of lists, tuples, sets and dicts.

    >>> flow.save({"weights": flow.ones(2), "epoch": 3}, "run.pt")
    >>> flow.load("run.pt")
    {'weights': tensor([1., 1.]), 'epoch': 3}
    """
    try:
        content = native.encoded(obj)
    except (TypeError, ValueError) as error:
        error.args = (f"save: {error}",)
        raise
    if not isinstance(f, str | os.PathLike):
        _require_file("save", f, "write")
        rest = memoryview(content)
        while rest:  # An unbuffered file may take only a part.
            written = f.write(rest)
            rest = rest[len(rest) if written is None else written :]
        return
    try:
        with replacing(Path(f)) as file:
            file.write(content)
    except OSError as error:
        raise OSError(error.errno, f"save: {error.strerror}", error.filename) from None


def _placer(where: Location) -> Placer:
    if not (where is None or callable(where) or isinstance(where, Mapping)):
        where = devices.place("load", where)

    def placed(tensor: Tensor, saved_on: str) -> Tensor:
        if callable(where) and (moved := where(tensor, saved_on)) is not None:
            return arguments.tensor("load", "the result of map_location", moved)
        wanted = where.get(saved_on, saved_on) if isinstance(where, Mapping) else where
        try:
            place = devices.place(
                "load", saved_on if wanted is None or callable(wanted) else wanted
            )
        except RuntimeError as error:
            raise CheckpointError(
                f"a tensor from {saved_on!r} has nowhere to go; pass map_location='cpu' ({error})"
            ) from None
        return tensor.to(place)

    return placed


def _read(path: str, placed: Placer) -> Any:
    with open(path, "rb") as file:
        start = file.read(40)
    # This comes first, since one length of its header spells the start of a zip.
    if start[8:9] == b"{" and start[4:8] == bytes(4):
        return native.read(path, placed)
    if start.startswith(b"PK\x03\x04"):
        return pytorch.read(path, placed)
    if len(start) < 9:
        raise CheckpointError(f"the file is empty or truncated: it has {len(start)} bytes")
    if start.startswith(b"\x80"):
        raise CheckpointError(
            "the file is a bare pickle, or from a PyTorch before 1.6; save it again with torch.save"
        )
    raise CheckpointError(f"the file is neither safetensors nor PyTorch's zip: it starts {start!r}")


def load(f: File, map_location: Location = None, *, weights_only: bool | None = None) -> Any:
    """Reads a file of `save` or `torch.save`, or any safetensors file.

    It never runs code from the file, whatever `weights_only` is.
    """
    if weights_only is not None:
        arguments.flag("load", "weights_only", weights_only)
    placed, is_path = _placer(map_location), isinstance(f, str | os.PathLike)
    try:
        if isinstance(f, str | os.PathLike):
            return _read(os.fspath(f), placed)
        _require_file("load", f, "read")
        with NamedTemporaryFile() as copy:  # safetensors reads metadata only from a path.
            shutil.copyfileobj(f, copy)
            copy.flush()
            return _read(copy.name, placed)
    except CheckpointError as error:
        error.args = (f"load: {f'{f}: ' * is_path}{error}",)
        raise
