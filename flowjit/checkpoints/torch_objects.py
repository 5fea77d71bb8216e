"""Builds plain data and tensors from the tree of calls in a pickle of `torch.save`."""

from __future__ import annotations

import re
from argparse import Namespace
from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from flowjit.checkpoints import numpy_objects, placeholder
from flowjit.checkpoints.common import WalkLimits, as_leaf, set_attributes
from flowjit.checkpoints.numpy_objects import text
from flowjit.checkpoints.placeholder import Placeholder
from flowjit.checkpoints.source import Options, view_in
from flowjit.checkpoints.unpickler import Call, class_of
from flowjit.core.device import device
from flowjit.core.tensor import Size, Tensor
from flowjit.errors import CheckpointError
from flowjit.ir import dtypes
from flowjit.runtime.array import Layout, layout

# The dtype and the item size of each storage class, keyed by its name without "Storage".
STORAGES = {
    "Bool": ("bool", 1), "Byte": ("uint8", 1), "Untyped": ("uint8", 1), "Char": ("int8", 1),
    "Short": ("int16", 2), "Int": ("int32", 4), "Long": ("int64", 8), "Half": ("float16", 2),
    "BFloat16": ("bfloat16", 2), "Float": ("float32", 4), "Double": ("float64", 8),
    "ComplexFloat": ("complex64", 8), "ComplexDouble": ("complex128", 16), "QInt8": ("qint8", 1),
    "QUInt8": ("quint8", 1), "QInt32": ("qint32", 4), "QUInt4x2": ("quint4x2", 1),
    "QUInt2x4": ("quint2x4", 1),
}  # fmt: skip
_DTYPES = {dtype.name: dtype for dtype in dtypes.KNOWN}
_ANY_DTYPE = re.compile(r"torch\.(bool|(q?u?int|b?float|complex|bits)\d\w*)")
_OLD_TENSOR = re.compile(r"torch\.(cuda\.)?(Byte|Char|Short|Int|Long|Half|Float|Double)Tensor")
_PARAMETER, _VARIABLE = "torch.nn.parameter.Parameter", "torch.autograd.variable.Variable"
_PLAIN = (type(None), bool, int, float, str, bytes, bytearray)
_OTHER_TENSORS = {
    "torch._utils._rebuild_sparse_tensor": "sparse",
    "torch._utils._rebuild_sparse_csr_tensor": "sparse",
    "torch._utils._rebuild_nested_tensor": "nested",
    "torch._utils._rebuild_meta_tensor_no_storage": "meta",
}


def _device(*parts: Any) -> device | Placeholder:
    name = ":".join(str(text(part)) for part in parts)
    try:
        return device(name)
    except RuntimeError:
        return placeholder.for_object(f"torch.device({name!r})")


def _path(*parts: Any) -> Path:
    return Path(*map(text, parts))


def _require_list(items: Any) -> Any:
    """Refuses other iterables, such as a range, which could have any length."""
    if type(items) not in (list, tuple):
        raise TypeError(f"the items of a container are a {type(items).__name__}")
    return items


def _bytearray(data: Any = b"", encoding: str | None = None) -> bytearray:
    return bytearray(data.encode("latin1") if encoding else memoryview(data))


# These are made from their arguments alone.
_VALUES: dict[str, Callable[..., Any]] = {
    "_codecs.encode": lambda string, _: string.encode("latin1"),
    "builtins.bytes": lambda: b"",
    "builtins.bytearray": _bytearray,
    "builtins.complex": complex,
    "builtins.range": range,
    "builtins.xrange": range,
    "builtins.slice": slice,
    "builtins.set": lambda items: set(_require_list(items)),
    "builtins.frozenset": lambda items: frozenset(_require_list(items)),
    "pathlib.Path": _path,
    "pathlib.PosixPath": _path,
    "pathlib.PurePosixPath": PurePosixPath,
    "pathlib.WindowsPath": PureWindowsPath,
    "pathlib.PureWindowsPath": PureWindowsPath,
    "torch.Size": lambda sizes: Size(_require_list(sizes)),
    "torch.device": _device,
    "torch.torch_version.TorchVersion": str.__str__,
}  # fmt: skip
_MAPPINGS: dict[str, Any] = {
    "collections.OrderedDict": OrderedDict,
    "collections.Counter": Counter,
    "collections.defaultdict": defaultdict,
}
# The factories that a defaultdict may have.
_FACTORIES: dict[str, Any] = {f"builtins.{x.__name__}": x for x in (dict, float, int, list, set)}
_FACTORIES["builtins.long"] = int  # Protocol 2 calls it that.


class Storage(NamedTuple):
    key: Any
    dtype: str
    itemsize: int
    length: int
    place: str
    start: int = 0  # In elements. Before PyTorch 0.4 a storage could be a part of another.

    @staticmethod
    def of(kind: Any, key: Any, place: Any, length: int) -> Storage:
        dtype, itemsize = STORAGES[kind.name.rpartition(".")[2].removesuffix("Storage")]
        if type(length) is not int or length < 0:
            raise ValueError(f"a storage cannot have {length!r} elements")
        return Storage(text(key), dtype, itemsize, length, text(place))

    @property
    def nbytes(self) -> int:
        return self.length * self.itemsize


class Builder:
    """Turns a tree of calls into objects. `read` returns a storage's elements, on the CPU."""

    def __init__(self, options: Options, read: Callable[[Any, Layout], Tensor]) -> None:
        self.options, self.read, self.budget = options, read, WalkLimits(CheckpointError)
        self.elements = cache(self._elements)
        self.built: dict[int, tuple[Any, Any]] = {}  # Holding a node keeps its id unique.

    def _elements(self, key: Any, nbytes: int, name: str, place: str) -> Tensor:
        wanted = layout(_DTYPES[name], (nbytes // _DTYPES[name].itemsize,))
        return self.options.relocate(self.read(key, wanted), place)

    def remember(self, described: Any, result: Any) -> Any:
        """Memoizes an object. Call this before building its parts, which may refer back to it."""
        self.built[id(described)] = described, result
        return result

    def value(self, x: Any, depth: int) -> Any:
        self.budget.spend(depth)
        if type(x) in _PLAIN:
            return x
        if id(x) in self.built:
            return self.built[id(x)][1]
        if type(x) in (tuple, set, frozenset):
            return type(x)([self.value(item, depth + 1) for item in x])
        if type(x) is list:
            result = self.remember(x, [])
            result += [self.value(item, depth + 1) for item in x]
            return result
        if type(x) is dict:
            return self.filled(self.remember(x, {}), x.items(), depth)
        if type(x) is Storage:
            return placeholder.for_object(f"a torch storage of {x.dtype}")
        if isinstance(x, Call):
            return self.remember(x, self.call(x, depth))
        if dtype := _ANY_DTYPE.fullmatch(x.name):
            return _DTYPES.get(dtype[1]) or self.remember(x, placeholder.for_dtype(dtype[1]))
        return self.remember(x, placeholder.for_object(x.name))

    def filled(self, mapping: Any, pairs: Any, depth: int) -> Any:
        for key, item in pairs:
            mapping[self.value(key, depth + 1)] = self.value(item, depth + 1)
        return mapping

    def with_attributes(self, x: Call, owner: Any, state: Any, depth: int) -> Any:
        self.remember(x, owner)
        # A pair has the attributes in `__dict__`, and those in slots.
        for part in state if type(state) is tuple else [state]:
            given = dict.items(part or {})
            set_attributes(owner, {text(k): self.value(item, depth + 1) for k, item in given})
        return owner

    def call(self, x: Call, depth: int) -> Any:
        if x.name in _VALUES:
            return _VALUES[x.name](*[self.value(item, depth) for item in x.args])
        if x.name in _MAPPINGS:
            return self.mapping(x, depth)
        if x.name == "argparse.Namespace":
            return self.with_attributes(x, Namespace(), x.state, depth)
        if x.name.startswith("numpy."):
            return self.numpy(x, depth)
        return self.tensor(x, depth)

    def mapping(self, x: Call, depth: int) -> Any:
        result, given = _MAPPINGS[x.name](), x.args[0] if x.args else []
        if type(result) is defaultdict and x.args:
            factory = _FACTORIES.get(given.name) if isinstance(given, type) else None  # type: ignore[attr-defined]
            result.default_factory, given = factory or self.value(given, depth + 1), []
        pairs = given.items() if type(given) is dict else given
        return self.filled(self.remember(x, result), [*pairs, *x.pairs], depth)

    def raw(self, data: Any) -> Any:
        """Python 2 kept bytes in strings, which have been decoded."""
        options = self.options
        return data.encode(options.encoding, options.errors) if type(data) is str else data

    def numpy(self, x: Call, depth: int) -> Any:
        if x.name == "numpy.dtype":
            if isinstance(kind := x.args[0], type):  # A third-party dtype, or a recarray's.
                return placeholder.for_object(class_of(kind))
            return numpy_objects.dtype(text(kind), self.value(x.state, depth + 1))
        if x.name == "numpy.core.multiarray._reconstruct":
            if (kind := x.args[0].name) != "numpy.ndarray":
                return placeholder.for_object(kind)
            shape, dtype, is_fortran, data = self.value(x.state[-4:], depth)
            rest = [shape, "F" if is_fortran else "C"]
        elif x.name == "numpy.core.numeric._frombuffer":
            data, dtype, *rest = self.value(x.args, depth)
        elif x.name == "numpy.core.multiarray.scalar":
            (dtype, data), rest = self.value(x.args, depth), [()]
        else:
            return placeholder.for_object(x.name)
        if isinstance(dtype, Placeholder):
            return dtype
        if not isinstance(dtype, np.dtype):
            raise TypeError(f"an array cannot have the dtype {dtype!r}")
        array = numpy_objects.array(self.raw(data), dtype, *rest)
        return array[()] if x.name.endswith("scalar") else array

    def view(self, geometry: Any, dtype: str | None = None, conj_or_neg: Any = None) -> Any:
        storage, (offset, shape, strides) = geometry[0], self.value(tuple(geometry[1:]), 0)
        if (name := dtype or storage.dtype) not in _DTYPES:
            return placeholder.for_tensor(name)
        if conj_or_neg:
            return placeholder.for_tensor(f"lazily negated or conjugated {name}")
        if type(storage) is not Storage:
            raise TypeError("a tensor has no storage")
        elements = self.elements(storage.key, storage.nbytes, name, storage.place)
        return view_in(elements, shape, strides, storage.start + offset)

    def tensor(self, x: Call, depth: int) -> Any:
        """Builds a tensor as any release of PyTorch has pickled it, or else a placeholder."""
        name, args, attributes = x.name, x.args, None
        if name in ("torch._tensor._rebuild_from_type_v2", "torch._tensor._rebuild_from_type"):
            make, kind, args, attributes = args
            if kind.name != "torch.Tensor":
                return placeholder.for_object(kind.name)
            name = make.name
        function = name.removeprefix("torch._utils._rebuild_") if "._rebuild_" in name else None
        is_parameter, requires_grad = name == _PARAMETER, False
        if function in ("tensor", "tensor_v2", "qtensor"):
            found = self.view(args[:4], conj_or_neg=args[6:7] and function != "qtensor" and args[6])
            requires_grad = function == "tensor_v2" and args[4]
        elif function == "tensor_v3":
            found = self.view(args[:4], args[6].name.removeprefix("torch."), args[7:8] and args[7])
            requires_grad = args[4]
        elif function in ("device_tensor_from_cpu_tensor", "parameter", "parameter_with_state"):
            found, is_parameter = self.value(args[0], depth + 1), function.startswith("parameter")
            requires_grad = args[1 if is_parameter else 3]
            attributes = args[3] if function == "parameter_with_state" else attributes
        elif name in (_PARAMETER, _VARIABLE):
            data, requires_grad = (x.state[0], x.state[3]) if x.state else (*args, True)[:2]
            found = self.value(data, depth + 1)
        elif _OLD_TENSOR.fullmatch(name) and x.state:
            found = self.view(x.state)
        elif name in _OTHER_TENSORS:
            return placeholder.for_tensor(_OTHER_TENSORS[name])
        else:
            return placeholder.for_object(class_of(x))
        if isinstance(found, Placeholder):
            return found
        leaf = as_leaf(found, bool(requires_grad), is_parameter)
        return self.with_attributes(x, leaf, attributes, depth)
