"""Writes PyTorch's own format: a zip file with a pickle and a record for each storage.

It starts from the tree of `flowjit_format`, so both formats take and refuse the same objects. The
pickle names PyTorch's functions, which need not be installed, so its opcodes are written here.
"""

from __future__ import annotations

import io
import pickle
import struct
import zipfile
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any

from flowjit.checkpoints import safetensors_io
from flowjit.checkpoints.safetensors_io import Values
from flowjit.checkpoints.source import view_in
from flowjit.checkpoints.torch_objects import STORAGES
from flowjit.core.tensor import Tensor
from flowjit.ir import affine, dtypes

SUFFIXES = (".pt", ".pth", ".pth.tar")
_ALIGNMENT = 64  # Of each record, so that `torch.load(mmap=True)` gives aligned tensors.
_STORAGE_CLASSES = {name: kind for kind, (name, _) in STORAGES.items() if kind != "Untyped"}
_FROM_TEXT: dict[str, Any] = {
    "bytes": bytes.fromhex, "path": Path, "posix_path": PurePosixPath,
    "windows_path": PureWindowsPath,
}  # fmt: skip
_MAPPINGS = {"counter": "collections.Counter", "ordered": "collections.OrderedDict"}


def _plain(value: Any) -> bytes:
    """Its opcodes, which leave the memo to the tensors."""
    pickler = pickle.Pickler(stream := io.BytesIO(), 2)
    pickler.fast = True
    pickler.dump(value)
    return stream.getvalue()[2:-1]


def _global(name: str) -> bytes:
    module, _, own = name.rpartition(".")
    return pickle.GLOBAL + f"{module}\n{own}\n".encode()


def _tuple(*items: bytes) -> bytes:
    return b"".join([pickle.MARK, *items, pickle.TUPLE])


def _list(items: list[bytes]) -> bytes:
    return b"".join([pickle.EMPTY_LIST, pickle.MARK, *items, pickle.APPENDS])


def _call(name: str, *args: bytes) -> bytes:
    return _global(name) + _tuple(*args) + pickle.REDUCE


_NO_HOOKS = _call("collections.OrderedDict")


class _Pickler:
    def __init__(self, stored: dict[str, Values]) -> None:
        self.stored, self.tensors, self.finished = stored, 0, set[int]()
        self.storages: dict[object, tuple[str, Tensor]] = {}  # Each with its record's name.

    def _items(self, empty: bytes, pairs: Any) -> bytes:
        items = (self.node(x) for pair in pairs for x in pair)
        return b"".join([empty, pickle.MARK, *items, pickle.SETITEMS])

    def _view(self, name: str, place: str, view: Any, requires_grad: bool) -> bytes:
        memory, key = self.stored[name], (name, place)
        assert isinstance(memory, Tensor)
        dtype, shape, strides, offset = view or (memory.dtype.name, memory.shape, None, 0)
        if dtype != memory.dtype.name or min(strides or [0]) < 0:
            # PyTorch has no such view of a storage, so this one gets its own.
            flat = memory.view(-1).view(dtypes.by_name(dtype))
            memory, key = view_in(flat, shape, strides, offset), (name, str(view))
            strides, offset = None, 0
        record, _ = self.storages.setdefault(key, (str(len(self.storages)), memory))
        kind = _STORAGE_CLASSES.get(dtype)
        storage = _tuple(
            _plain("storage"),
            _global(f"torch.{kind}Storage" if kind else "torch.storage.UntypedStorage"),
            *map(_plain, (record, place, memory.numel() if kind else memory.nbytes)),
        )
        geometry = offset, tuple(shape), tuple(strides or affine.row_major(shape)), requires_grad
        args = storage + pickle.BINPERSID, *map(_plain, geometry), _NO_HOOKS
        if kind:
            return _global("torch._utils._rebuild_tensor_v2") + _tuple(*args)
        return _global("torch._utils._rebuild_tensor_v3") + _tuple(*args, _global(f"torch.{dtype}"))

    def _tensor(self, content: list[Any], is_parameter: bool) -> bytes:
        name, place, requires_grad, details = content
        number, self.tensors = self.tensors, self.tensors + 1
        memo = pickle.LONG_BINPUT + struct.pack("<I", number)
        view = self._view(name, place, details.get("view"), requires_grad and not is_parameter)
        attributes = details.get("attributes", {})
        state = [self._items(pickle.EMPTY_DICT, attributes.items())] if attributes else []
        self.finished.add(number)
        if is_parameter:
            function = "torch._utils._rebuild_parameter" + "_with_state" * len(state)
            args = view + pickle.REDUCE, _plain(requires_grad), _NO_HOOKS, *state
            return _call(function, *args) + memo
        if not state:
            return view + pickle.REDUCE + memo
        rebuild, _, args_tuple = view.partition(pickle.MARK)
        args = rebuild, _global("torch.Tensor"), pickle.MARK + args_tuple, *state
        return _call("torch._tensor._rebuild_from_type_v2", *args) + memo

    def node(self, node: Any) -> bytes:
        if not isinstance(node, dict):
            return _plain(node)
        ((tag, content),) = node.items()
        match tag:
            case "tensor" | "parameter":
                return self._tensor(content, tag == "parameter")
            case "again":
                if content not in self.finished:
                    raise ValueError("PyTorch's format cannot hold a tensor in its own attribute")
                return pickle.LONG_BINGET + struct.pack("<I", content)
            case "tuple":
                return _tuple(*map(self.node, content))
            case "list":
                return _list([*map(self.node, content)])
            case "size" | "set":
                kind = "torch.Size" if tag == "size" else "builtins.set"
                return _call(kind, _list([*map(self.node, content)]))
            case "counter":
                return _call(_MAPPINGS[tag], self._items(pickle.EMPTY_DICT, content))
            case "dict" | "ordered":
                empty = pickle.EMPTY_DICT if tag == "dict" else _call(_MAPPINGS[tag])
                return self._items(empty, content)
            case "namespace":
                state = self._items(pickle.EMPTY_DICT, content.items())
                return _call("argparse.Namespace") + state + pickle.BUILD
            case "dtype":
                return _global(f"torch.{content}")
            case "device":
                return _call("torch.device", _plain(content))
            case "array" | "scalar":
                array: Any = self.stored[content]
                return _plain(array[()] if tag == "scalar" else array)
        return _plain(_FROM_TEXT[tag](content))


def write(path: Path, stored: dict[str, Values], tree: Any) -> None:
    pickler = _Pickler(stored)
    pickled = pickle.PROTO + b"\2" + pickler.node(tree) + pickle.STOP
    with path.open("wb") as file, zipfile.ZipFile(file, "w") as archive:
        for name, data in ("data.pkl", pickled), ("byteorder", b"little"), ("version", b"3\n"):
            archive.writestr(zipfile.ZipInfo(f"archive/{name}"), data)
        for name, memory in pickler.storages.values():
            record = zipfile.ZipInfo(f"archive/data/{name}")
            # The header has 30 bytes, the name, this field's own 4, and 20 for 64-bit sizes.
            padding = -(file.tell() + 54 + len(record.filename)) % _ALIGNMENT
            record.extra = struct.pack("<2sH", b"FB", padding) + bytes(padding)
            with archive.open(record, "w", force_zip64=True) as stream:
                for chunk in safetensors_io.chunks(memory):
                    stream.write(chunk.data)
