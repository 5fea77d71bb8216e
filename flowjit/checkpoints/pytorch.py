"""Reads the zip files of `torch.save`, without importing or calling anything that they name.

The pickle only ever gets its hands on tuples and on functions made for this one reading, so
nothing that it calls or changes outlives it. Tensors are made afterwards.
"""

from __future__ import annotations

import io
import pickle
import zipfile
import zlib
from collections import Counter, OrderedDict
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from flowjit.checkpoints.nesting import (
    MAPPINGS,
    SEQUENCES,
    Budget,
    CheckpointError,
    Placer,
    as_leaf,
    tensor_from,
)
from flowjit.core.device import device
from flowjit.core.tensor import Size, Tensor
from flowjit.ir import dtypes

_STORAGES = {
    "BoolStorage": "bool", "ByteStorage": "uint8", "CharStorage": "int8", "ShortStorage": "int16",
    "IntStorage": "int32", "LongStorage": "int64", "HalfStorage": "float16",
    "BFloat16Storage": "bfloat16", "FloatStorage": "float32", "DoubleStorage": "float64",
}  # fmt: skip
_LARGEST_PICKLE = 100_000_000
_PLAIN = (type(None), bool, int, float, str, bytes)


class _Constant(NamedTuple):
    kind: str
    name: str


class _Storage(NamedTuple):
    dtype: str
    key: str
    place: str
    length: int


class _View(NamedTuple):
    storage: _Storage
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    requires_grad: bool = False
    is_parameter: bool = False


def _view(
    storage: Any, offset: Any, shape: Any, strides: Any, grad: Any, hooks: Any, marks: Any = None
) -> _View:
    if marks:
        raise CheckpointError(f"a tensor is marked as {marks}, which flowjit does not have")
    return _View(storage, offset, shape, strides, grad)


def _parameter(data: _View, requires_grad: bool, *_: Any) -> _View:
    return data._replace(requires_grad=requires_grad, is_parameter=True)


_MAKERS: dict[str, Any] = {
    "torch._utils._rebuild_tensor_v2": _view,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    # A tensor with attributes, which are dropped. Naming any other class has been refused by now.
    "torch._tensor._rebuild_from_type_v2": lambda make, kind, given, attributes: make(*given),
    "torch.Size": Size,
    "torch.device": lambda *parts: _Constant("device", ":".join(map(str, parts))),
    "collections.OrderedDict": OrderedDict,
    "collections.Counter": Counter,
    "__builtin__.set": set,
    "builtins.set": set,
    "__builtin__.bytes": lambda: b"",
    "_codecs.encode": lambda text, _: text.encode("latin1"),
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if maker := _MAKERS.get(f"{module}.{name}"):
            return lambda *given: maker(*given)
        if (module, name) == ("torch", "Tensor"):
            return _Constant("class", name)
        if module == "torch" and (name in _STORAGES or name in _STORAGES.values()):
            return _Constant("dtype", _STORAGES.get(name, name))
        raise CheckpointError(
            f"the file needs {f'{module}.{name}'!r}, but only plain containers and dense tensors "
            "of flowjit's dtypes are read, and no code is run; save it again without that "
            "object, or with a module's state_dict() in place of the module"
        )

    def persistent_load(self, described: Any) -> _Storage:
        _, kind, key, place, length = described
        return _Storage(kind.name, key, place, length)


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, placed: Placer) -> None:
        self.archive, self.placed, self.budget = archive, placed, Budget(CheckpointError)
        names = archive.namelist()
        pickles = [x for x in names if x.endswith("/data.pkl") and x.count("/") == 1]
        if len(pickles) != 1:
            raise CheckpointError(f"the zip file is no checkpoint of PyTorch's: it has {names[:3]}")
        self.folder = pickles[0].removesuffix("data.pkl")
        if f"{self.folder}constants.pkl" in names:
            raise CheckpointError("the file is a TorchScript program; save a state_dict() instead")
        marked = f"{self.folder}byteorder" in names
        if marked and (order := self.record("byteorder", range(7))) != b"little":
            raise CheckpointError(f"the file's byte order is {order!r}, not little-endian")
        self.elements = cache(self._elements)

    def record(self, name: str, sizes: range) -> bytes:
        if (size := self.archive.getinfo(self.folder + name).file_size) not in sizes:
            raise CheckpointError(f"the file is inconsistent: {name!r} cannot have {size} bytes")
        try:
            return self.archive.read(self.folder + name)
        except RuntimeError as error:  # It is encrypted, or one bit says so.
            raise CheckpointError(f"the zip file cannot be read: {error}") from None

    def _elements(self, storage: _Storage) -> Tensor:
        dtype = dtypes.by_name(storage.dtype)
        size = int(storage.length) * dtype.itemsize
        raw = self.record(f"data/{storage.key}", range(size, size + 1))
        return self.placed(tensor_from(np.frombuffer(raw, dtypes.to_numpy(dtype))), storage.place)

    def value(self, x: Any, depth: int) -> Any:
        self.budget.spend(depth)
        if type(x) in _PLAIN:
            return x
        if type(x) is _Constant and x.kind != "class":
            return dtypes.by_name(x.name) if x.kind == "dtype" else device(x.name)
        if type(x) is _View and type(x.storage) is _Storage:
            elements = self.elements(x.storage)
            try:
                view = elements.as_strided(x.shape, x.strides, x.offset)
            except RuntimeError as error:
                raise CheckpointError(f"the file is inconsistent: {error}") from None
            return as_leaf(view, x.requires_grad, x.is_parameter)
        if type(x) in SEQUENCES.values():
            return type(x)([self.value(item, depth + 1) for item in x])
        if type(x) in MAPPINGS.values():
            pairs = dict.items(x)  # The pickle may have set an attribute that hides the method.
            return type(x)({self.value(k, depth + 1): self.value(y, depth + 1) for k, y in pairs})
        raise CheckpointError(f"the file holds a {type(x).__name__.strip('_')}, which is not read")


def read(path: str, placed: Placer) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            reader = _Reader(archive, placed)
            source = io.BytesIO(reader.record("data.pkl", range(_LARGEST_PICKLE)))
            return reader.value(_Unpickler(source).load(), 0)
    except CheckpointError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError) as error:
        raise CheckpointError(f"the zip file is truncated or damaged: {error}") from None
    except (
        pickle.UnpicklingError, ArithmeticError, AttributeError, LookupError, TypeError, ValueError,
    ) as error:  # fmt: skip
        raise CheckpointError(f"the file is inconsistent: {error!r}") from None
