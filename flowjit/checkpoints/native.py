"""flowjit's own files: safetensors, with the containers as JSON in the metadata."""

from __future__ import annotations

import json
from functools import cache
from typing import Any

import ml_dtypes  # noqa: F401  (It teaches NumPy the name bfloat16, which safetensors asks for.)
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from flowjit.checkpoints.nesting import (
    MAPPINGS,
    SEQUENCES,
    Budget,
    CheckpointError,
    Placer,
    as_leaf,
    tensor_from,
)
from flowjit.core import host
from flowjit.core.device import device
from flowjit.core.parameter import Parameter
from flowjit.core.tensor import Tensor
from flowjit.ir import dtypes

VERSION = "1"
_VERSION_KEY, _TREE_KEY = "flowjit.version", "flowjit.tree"
_TENSOR_TYPES = ("BOOL", "U8", "I8", "I16", "I32", "I64", "F16", "BF16", "F32", "F64")
_PLAIN = (type(None), bool, int, float, str)


class _Writer:
    def __init__(self) -> None:
        self.arrays: dict[str, NDArray[Any]] = {}
        self.names: dict[tuple[Any, ...], str] = {}
        self.budget = Budget(ValueError)

    def store(self, array: NDArray[Any], path: tuple[Any, ...]) -> str:
        name = ".".join(map(str, path)).encode(errors="replace").decode() or "tensor"
        while name in self.arrays or name == "__metadata__":
            name = f"{name}#{len(self.arrays)}"
        self.arrays[name] = np.asarray(array, order="C")
        return name

    def tensor(self, x: Tensor, path: tuple[Any, ...]) -> dict[str, Any]:
        array = host.array_of(x)
        view = x._address, x._layout.tracked(False)
        if view not in self.names or not x.numel():
            self.names[view] = self.store(array, path)
        kind = "parameter" if isinstance(x, Parameter) else "tensor"
        return {kind: [self.names[view], x._layout.device, x.requires_grad]}

    def node(self, x: Any, path: tuple[Any, ...]) -> Any:
        self.budget.spend(len(path))
        if type(x) in _PLAIN:
            return x
        if isinstance(x, Tensor):
            return self.tensor(x, path)
        if (type(x) is np.ndarray or isinstance(x, np.generic)) and _is_storable(x.dtype):
            return {"array" if type(x) is np.ndarray else "scalar": self.store(np.asarray(x), path)}
        if isinstance(x, int | float | str):
            return x  # JSON writes a subclass as its base.
        if isinstance(x, bytes):
            return {"bytes": x.hex()}
        if isinstance(x, dtypes.DType):
            return {"dtype": x.name}
        if isinstance(x, device):
            return {"device": str(x)}
        for name, kind in SEQUENCES.items():
            if isinstance(x, kind):
                return {name: [self.node(item, (*path, k)) for k, item in enumerate(x)]}
        for name, kind in MAPPINGS.items():
            if isinstance(x, kind):
                pairs = [[self.node(y, (*path, key)) for y in (key, x[key])] for key in x]
                return {name: pairs}
        where = "obj" + "".join(f"[{key!r}]" for key in path)
        advice = "its state_dict()" if hasattr(x, "state_dict") else "tensors and plain containers"
        kind = f"NumPy {x.dtype} array" if type(x) is np.ndarray else type(x).__name__
        raise TypeError(f"{where} is a {kind}, which a checkpoint cannot hold; save {advice}")


def _is_storable(kind: np.dtype[Any]) -> bool:
    return kind.kind in "biu" or kind.name in ("bfloat16", "float16", "float32", "float64")


def encoded(obj: Any) -> bytes:
    writer = _Writer()
    tree = json.dumps(writer.node(obj, ()), separators=(",", ":"))
    try:
        return safetensors.numpy.save(writer.arrays, {_VERSION_KEY: VERSION, _TREE_KEY: tree})
    except safetensors.SafetensorError as error:
        raise ValueError(f"safetensors cannot hold this: {error}") from None


def _decoded(tree: Any, file: Any, tensor: Any) -> Any:
    budget = Budget(CheckpointError)

    def value(node: Any, depth: int) -> Any:
        budget.spend(depth)
        if type(node) in _PLAIN:
            return node
        ((tag, content),) = node.items()
        if tag in SEQUENCES:
            return SEQUENCES[tag]([value(x, depth + 1) for x in content])
        if tag in MAPPINGS:
            return MAPPINGS[tag]({value(k, depth + 1): value(x, depth + 1) for k, x in content})
        if tag in ("tensor", "parameter"):
            name, place, requires_grad = content
            return as_leaf(tensor(name, place), requires_grad, tag == "parameter")
        if tag in ("array", "scalar"):
            return file.get_tensor(content)[() if tag == "scalar" else ...]
        makers: dict[str, Any] = {"bytes": bytes.fromhex, "dtype": dtypes.by_name, "device": device}
        return makers[tag](content)

    return value(tree, 0)


def read(path: str, placed: Placer) -> Any:
    """A file of flowjit's gives what was saved, and any other a dict of its tensors."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return _contents(file, placed)
    except safetensors.SafetensorError as error:
        raise CheckpointError(f"the file is truncated or inconsistent: {error}") from None


def _contents(file: Any, placed: Placer) -> Any:
    @cache
    def tensor(name: str, place: str) -> Tensor:
        if (kind := file.get_slice(name).get_dtype()) not in _TENSOR_TYPES:
            raise CheckpointError(f"tensor {name!r} is of type {kind}, which flowjit does not have")
        return placed(tensor_from(file.get_tensor(name)), place)

    metadata = file.metadata() or {}
    if _VERSION_KEY not in metadata:
        return {name: tensor(name, "cpu") for name in file.offset_keys()}
    if metadata[_VERSION_KEY] != VERSION:
        raise CheckpointError(
            f"the file has format version {metadata[_VERSION_KEY]!r}, and this flowjit reads "
            f"{VERSION}; upgrade flowjit"
        )
    try:
        return _decoded(json.loads(metadata[_TREE_KEY]), file, tensor)
    except (AttributeError, KeyError, RecursionError, TypeError, ValueError) as error:
        raise CheckpointError(f"the file's description is inconsistent: {error!r}") from None
