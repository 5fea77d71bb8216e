"""`save` and `load` for exported programs."""

from __future__ import annotations

import copyreg
import io
import os
import shlex
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import numpy as np

from flowjit.core import arguments, host
from flowjit.core.tensor import Tensor, wrap
from flowjit.core.transfer import readable
from flowjit.export import container
from flowjit.export.codec import FormatError, Reader, Writer
from flowjit.export.compiled import Case
from flowjit.export.container import Bytes, Contents
from flowjit.export.errors import ExportError
from flowjit.export.program import ExportedProgram, ProgramModule, Summary
from flowjit.export.program_schema import CASE, INDEX, Index, StoredCase, StoredTensor
from flowjit.export.verify_program import verify_case, verify_example, verify_index
from flowjit.ir.dtypes import BOOL
from flowjit.ir.scalar import IRError
from flowjit.runtime.array import LayoutError
from flowjit.runtime.array import layout as make_layout
from flowjit.runtime.storage import ForeignStorage

File = str | os.PathLike[str] | IO[bytes]
# `load` reads every case of a description up to this long, and verifies it at the example.
_EAGER_BYTES = 2**17


@contextmanager
def _reported(start: str) -> Iterator[None]:
    try:
        yield
    except (FormatError, IRError, LayoutError) as error:
        raise ExportError(f"{start}: {str(error).splitlines()[0]}") from None


class _StoredCases(Sequence[Case]):
    """Reads and verifies each case at its first use, since a server may never need most of them."""

    def __init__(self, description: bytes, place: str) -> None:
        self._reader, self._place = Reader(description), place
        self.stored: Index = self._reader.line(INDEX, len(self._reader.lines) - 1)
        verify_index(self.stored)
        self._tensors = {x.name: x for x in self.stored.tensors}
        self._cases: dict[StoredCase, Case] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self.stored.cases)

    def __getitem__(self, number: Any) -> Any:
        found = self.stored.cases[number]
        return list(map(self._case, found)) if isinstance(number, slice) else self._case(found)

    def _case(self, stored: StoredCase) -> Case:
        with self._lock, _reported(self._place):
            if stored not in self._cases:
                case, own = self._reader.line(CASE, stored.line), self.stored.interface
                module = replace(
                    case.module, name=own.name, symbols=own.symbols, requires=stored.requires
                )
                verify_case(case := case._replace(module=module), self.stored, self._tensors)
                self._cases[stored] = case
            return self._cases[stored]


def _description(program: ExportedProgram, extra_files: dict[str, Bytes]) -> bytes:
    writer, cases = Writer(), []
    for case in program.cases:
        bare = case._replace(module=replace(case.module, name="", symbols=(), requires=()))
        cases.append(StoredCase(case.module.requires, writer.line(CASE, bare)))
    tensors = [
        StoredTensor(k, x.dtype, x._layout.shape, x.stride()) for k, x in program.tensors.items()
    ]
    lengths = [(name, len(x)) for name, x in extra_files.items()]
    state = tuple(sorted(program.state))
    interface = replace(program.interface, device=program.interface.device.partition(":")[0])
    writer.line(INDEX, Index(interface, (*cases,), state, (*tensors,), (*lengths,)))
    return writer.finish()


def _memory(x: Tensor) -> Bytes:
    """Its bytes as they lie, in any order of its dimensions."""
    return host.raw_values(readable(x)).ravel("K").view(np.uint8)


def _require_file(op: str, f: Any, method: str) -> None:
    if not isinstance(f, str | os.PathLike) and (not hasattr(f, method) or hasattr(f, "encoding")):
        raise arguments.wrong_type(op, "f", "a path or a binary file", f)


def _require_dict(op: str, extra_files: Any) -> None:
    if not isinstance(extra_files, dict | None):
        raise arguments.wrong_type(op, "extra_files", "a dict", extra_files)


def _encoded(name: Any, content: Any) -> Bytes:
    arguments.string("export.save", "a key of extra_files", name)
    text = arguments.string("export.save", f"extra_files[{name!r}]", content)
    return np.frombuffer(text.encode(errors="surrogatepass"), np.uint8)


def save(ep: ExportedProgram, f: File, *, extra_files: dict[str, str] | None = None) -> None:
    """Writes a program, with its weights and its present state, to a path or a binary file.

    `extra_files` has more text to store, such as a vocabulary, by name. A path is replaced
    atomically, so a process that has loaded the old file goes on using that.

    >>> program = flow.export.export(flow.relu, (flow.ones(2),))
    >>> flow.export.save(program, "relu.flow")
    >>> flow.export.load("relu.flow").module()(flow.tensor([-1.0, 2.0]))
    tensor([0., 2.])
    """
    from flowjit.runtime.atomic_write import copying_to, replacing  # `load` need not wait for it.

    if not isinstance(ep, ExportedProgram):
        raise arguments.wrong_type("export.save", "ep", "an ExportedProgram", ep)
    _require_file("export.save", f, "write")
    _require_dict("export.save", extra_files)
    extra = {name: _encoded(name, x) for name, x in (extra_files or {}).items()}
    blocks = [*map(_memory, ep.tensors.values()), *extra.values()]
    with _reported(place := f"export.save: {ep.interface.name} cannot be saved"):
        description = _description(ep, extra)
        list(_StoredCases(description, place))  # Nothing is written that `load` would refuse.
        verify_example(ep)
        target = replacing(Path(f)) if isinstance(f, str | os.PathLike) else copying_to(f)
        with target as path, path.open("wb") as file:
            container.write(file, description, blocks)


def _tensor(stored: StoredTensor, contents: Contents) -> Tensor:
    layout = make_layout(stored.dtype, stored.shape, stored.strides)
    memory = contents.next_block(layout.nbytes)
    if stored.dtype is BOOL and memory.max(initial=0) > 1:  # Kernels assume 0 or 1.
        np.minimum(memory, 1, out=memory)
    return wrap(ForeignStorage(memory, memory.ctypes.data, memory.size), layout)


def _text(memory: Bytes) -> str:
    try:
        return memory.tobytes().decode(errors="surrogatepass")
    except UnicodeDecodeError:
        raise FormatError("an extra file is not UTF-8") from None


def load(f: File, *, extra_files: dict[str, Any] | None = None) -> ExportedProgram:
    """Reads a program that `save` wrote, and verifies it. It never runs Python from the file.

    The weights are mapped from a path of 8 MiB or more, which must then not be rewritten in place,
    as `cp` does. Those of a binary file are read into memory. The dict `extra_files` gets each text
    that was saved with the program. A program for a GPU moves to the current one at its first use.
    A damaged or foreign file raises `ExportError`.
    """
    _require_file("export.load", f, "read")
    _require_dict("export.load", extra_files)
    path = os.fsdecode(f) if isinstance(f, str | os.PathLike) else None
    place = "export.load" if path is None else f"export.load: {path}"
    with _reported(place), nullcontext(f) if path is None else open(path, "rb") as file:
        contents = Contents(file, maps=path is not None)
    with _reported(place := f"{place}: the file is malformed"):
        cases = _StoredCases(contents.description, place)
        index = cases.stored
        tensors = {x.name: _tensor(x, contents) for x in index.tensors}
        texts = {name: _text(contents.next_block(length)) for name, length in index.extra_files}
        contents.finish()
        summary = Summary([x.requires for x in index.cases], set(index.state))
        program = ExportedProgram(index.interface, cases, tensors, summary=summary)
        if len(contents.description) <= _EAGER_BYTES:
            list(cases)
            verify_example(program)
    if extra_files is not None:
        extra_files.update(texts)
    if path is not None:
        program.precompile = shlex.quote(f"./{path}" if path.startswith("-") else path)
    return program


def _loaded(data: bytes) -> ExportedProgram:
    return load(io.BytesIO(data))


def _reduced(program: ExportedProgram) -> Any:
    save(program, file := io.BytesIO())
    return _loaded, (file.getvalue(),)


# A pickle or a copy goes through the file's format, so later releases can read it too.
copyreg.pickle(ExportedProgram, _reduced)
copyreg.pickle(ProgramModule, lambda x: (ExportedProgram.module, (x.program,)))
