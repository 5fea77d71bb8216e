"""A safe unpickler. It imports and calls nothing, and returns a tree of the calls in a pickle."""

from __future__ import annotations

import io
import pickle
import pickletools
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, ClassVar

from flowjit.checkpoints.common import MAX_ITEMS
from flowjit.checkpoints.source import Options
from flowjit.errors import CheckpointError

_MAX_OPCODES = 4 * MAX_ITEMS
_SYNONYMS = {
    "__builtin__": "builtins",
    "copy_reg": "copyreg",
    "numpy._core.multiarray": "numpy.core.multiarray",
    "numpy._core.numeric": "numpy.core.numeric",
    "pathlib._local": "pathlib",
}


class Call:
    """A call that a pickle asks for. Each class or function that it names becomes a subclass."""

    name: ClassVar[str]
    args: tuple[Any, ...]
    state: Any
    pairs: list[tuple[Any, Any]]

    def __new__(cls, /, *args: Any, **options: Any) -> Any:
        if cls.name == "builtins.getattr":  # Protocol 2 names a nested class or a method this way.
            return _named(f"{class_of(args[0]):.200}.{args[1]:.200}")
        call = super().__new__(cls)
        call.args, call.state, call.pairs = args, None, []
        return call

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        return _named(class_of(self))()

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def __setitem__(self, key: Any, value: Any) -> None:
        self.pairs.append((key, value))

    def extend(self, items: Iterable[Any]) -> None:
        """Only classes that become placeholders are filled in this way."""

    append = add = extend


def _named(name: str) -> type[Call]:
    return type("Call", (Call,), {"name": name})


def class_of(x: Any) -> str:
    indirect = "copyreg._reconstructor", "copyreg.__newobj__"
    first = x.args[0] if isinstance(x, Call) and x.name in indirect else x
    return str(getattr(first, "name", type(first).__name__))


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, options: Options, storage: Callable[[Any], Any]) -> None:
        super().__init__(io.BytesIO(data), encoding=options.encoding, errors=options.errors)
        self.named, self.storage = cache(_named), storage

    def find_class(self, module: str, name: str) -> Any:
        return self.named(f"{_SYNONYMS.get(module, module)}.{name}")

    def persistent_load(self, described: Any) -> Any:
        return self.storage(described)


def _checked(file: Any) -> bytes:
    """The next pickle's bytes, checked. `Unpickler` would grow its memo to fit any bad index."""
    start = file.tell()
    try:
        for count, (opcode, argument, _) in enumerate(pickletools.genops(file)):
            if count > _MAX_OPCODES:
                raise CheckpointError(f"there are more than {MAX_ITEMS:,} items outside tensors")
            is_bad_index = opcode.name.endswith("PUT") and int(argument or 0) > count + 256
            # An extension code would get an object from a cache, without `find_class`.
            if is_bad_index or opcode.name.startswith("EXT"):
                raise ValueError(f"it has the opcode {opcode.name} {argument}")
    except (DeprecationWarning, MemoryError, OverflowError, ValueError) as error:
        raise CheckpointError(
            f"the file's pickle is truncated or damaged: {error!s:.200}"
        ) from None
    size = file.tell() - start
    file.seek(start)
    return bytes(file.read(size))


def _no_storage(described: Any) -> Any:
    raise CheckpointError("the file is inconsistent: a tensor is in the wrong part of it")


def read(file: Any, options: Options, storage: Callable[[Any], Any] = _no_storage) -> Any:
    """The next pickle in `file`. `storage` gives the object for a persistent id."""
    try:
        return _Unpickler(_checked(file), options, storage).load()
    except UnicodeDecodeError as error:
        raise CheckpointError(
            f"a string is not {error.encoding}; if the file is from Python 2, pass "
            "encoding='latin1'"
        ) from None
