"""flowjit's checkpoint format: safetensors, with the containers as a JSON tree in the metadata."""

from __future__ import annotations

import json
import os
from argparse import Namespace
from functools import cache
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any, NamedTuple

import numpy as np

from flowjit.checkpoints import overlap, safetensors_io
from flowjit.checkpoints.common import (
    MAPPINGS,
    SEQUENCES,
    WalkLimits,
    as_leaf,
    is_data_attribute,
    set_attributes,
)
from flowjit.checkpoints.placeholder import Placeholder
from flowjit.checkpoints.source import Source, view_in
from flowjit.core import arguments
from flowjit.core.device import device
from flowjit.core.tensor import Tensor
from flowjit.core.transfer import readable
from flowjit.errors import CheckpointError
from flowjit.ir import dtypes
from flowjit.ir.affine import row_major
from flowjit.ops.interop import copy_pickle
from flowjit.ops.parameter import Parameter
from flowjit.ops.shape.complex_views import view_as_real

VERSION = "2"
_VERSION_KEY, _TREE_KEY = "flowjit.version", "flowjit.tree"
_PLAIN = (type(None), bool, int, float, str)
_FROM_TEXT: dict[str, Any] = {
    "bytes": bytes.fromhex, "dtype": dtypes.by_name, "device": device, "path": Path,
    "posix_path": PurePosixPath, "windows_path": PureWindowsPath,
}  # fmt: skip

Keys = tuple[Any, ...]


class _Attribute(str):
    """A key in a path that names an attribute, where a plain key names an item."""


def _where(path: Keys) -> str:
    return "obj" + "".join(f".{x}" if type(x) is _Attribute else f"[{x!r}]" for x in path)


class _Stored(NamedTuple):
    """A view, the first path to it, and the nodes of the tensors that are this view."""

    view: Tensor
    path: Keys
    nodes: list[list[Any]]


class _Encoder:
    def __init__(self) -> None:
        self.tensors: dict[str, safetensors_io.Values] = {}
        self.views: dict[object, _Stored] = {}
        self.numbers: dict[int, tuple[int, Tensor]] = {}  # Holding a tensor keeps its id unique.
        self.budget = WalkLimits(ValueError)

    def store(self, values: safetensors_io.Values, path: Keys, ending: str = "") -> str:
        name = (".".join(map(str, path)).encode(errors="replace").decode() or "tensor") + ending
        while name in self.tensors or name == "__metadata__":
            name = f"{name}#{len(self.tensors)}"
        self.tensors[name] = values
        return name

    def store_views(self) -> None:
        """Completes the tensors' nodes. This runs last, since any two tensors may overlap."""
        memory_of = overlap.shared_memory([x.view for x in self.views.values()])
        paths = {id(x.view): x.path for x in self.views.values()}
        names: dict[int, str] = {}
        for view, path, nodes in self.views.values():
            memory = memory_of.get(id(view), view)
            if (key := id(memory)) not in names:
                # safetensors has no complex128, so that is stored as a view of its parts.
                stored = view_as_real(memory) if memory.dtype is dtypes.C128 else memory
                names[key] = self.store(
                    stored, paths.get(key, path), "#memory" * (key not in paths)
                )
            for node in nodes:
                node[0] = names[key]
                if memory is not view:
                    offset = (view._address - memory._address) // view.itemsize
                    node[3]["view"] = [view.dtype.name, view.shape, view.stride(), offset]
                elif view.dtype is dtypes.C128:
                    node[3]["view"] = [view.dtype.name, view.shape, row_major(view.shape), 0]

    def attributes(self, owner: object, given: dict[str, Any], path: Keys) -> dict[str, Any]:
        for name, value in given.items():
            if not is_data_attribute(owner, name, value):
                raise TypeError(
                    f"a checkpoint cannot hold the attribute {name!r} of {_where(path)}"
                )
        return {name: self.node(x, (*path, _Attribute(name))) for name, x in given.items()}

    def tensor(self, x: Tensor, path: Keys) -> dict[str, Any]:
        if id(x) in self.numbers:
            return {"again": self.numbers[id(x)][0]}
        if type(x) not in (Tensor, Parameter):
            raise TypeError(
                f"{_where(path)} is a {type(x).__name__}, and a checkpoint holds no subclass of "
                "Tensor but Parameter; save its as_subclass(Tensor)"
            )
        self.numbers[id(x)] = len(self.numbers), x
        details: dict[str, Any] = {}
        view, node = readable(x).detach(), [None, x._layout.device, x.requires_grad, details]
        key = (view._address, view.dtype, view.shape, view.stride(), view._layout.device)
        stored = self.views.setdefault(key if x.numel() else id(x), _Stored(view, path, []))
        stored.nodes.append(node)
        if given := copy_pickle.attributes(x):
            details["attributes"] = self.attributes(x, given, path)
        return {"parameter" if type(x) is Parameter else "tensor": node}

    def node(self, x: Any, path: Keys) -> Any:
        self.budget.spend(len(path))
        if type(x) in _PLAIN:
            return x
        if isinstance(x, Tensor):
            return self.tensor(x, path)
        is_array = type(x) is np.ndarray
        if (is_array or isinstance(x, np.generic)) and x.dtype.name in safetensors_io.CODES:
            return {"array" if is_array else "scalar": self.store(np.asarray(x), path)}
        if isinstance(x, int | float | str):
            return x  # JSON writes a subclass as its base.
        if isinstance(x, bytes):
            return {"bytes": x.hex()}
        if isinstance(x, dtypes.DType):
            return {"dtype": x.name}
        if isinstance(x, device):
            return {"device": str(x)}
        if isinstance(x, PurePath):
            pure = "windows_path" if isinstance(x, PureWindowsPath) else "posix_path"
            return {"path" if isinstance(x, Path) else pure: os.fspath(x)}
        if type(x) is Namespace:
            return {"namespace": self.attributes(x, vars(x), path)}
        for name, kind in SEQUENCES.items():
            if isinstance(x, kind):
                return {name: [self.node(item, (*path, k)) for k, item in enumerate(x)]}
        for name, kind in MAPPINGS.items():
            if isinstance(x, kind):
                pairs = [[self.node(y, (*path, key)) for y in (key, x[key])] for key in x]
                return {name: pairs}
        if arguments.is_array(x) and not isinstance(x, np.ndarray):
            raise TypeError(f"{_where(path)} must be {arguments.mismatch('a Tensor', x)}")
        advice = "its state_dict()" if hasattr(type(x), "state_dict") else "tensors and plain data"
        kind = f"NumPy {x.dtype} array" if is_array else type(x).__name__
        raise TypeError(
            f"{_where(path)} is a {kind}, which a checkpoint cannot hold; save {advice}"
        )


def encoded(obj: Any) -> tuple[dict[str, safetensors_io.Values], Any]:
    """The arrays to store, by name, and the tree of everything else."""
    encoder = _Encoder()
    tree = encoder.node(obj, ())
    encoder.store_views()
    return encoder.tensors, tree


def write(path: Path, tensors: dict[str, safetensors_io.Values], tree: Any) -> None:
    # Hugging Face's loaders refuse metadata that does not name the conventions of the weights.
    metadata = {"format": "pt", _VERSION_KEY: VERSION}
    metadata[_TREE_KEY] = json.dumps(tree, separators=(",", ":"))
    safetensors_io.write(path, tensors, metadata)


class _Decoder:
    """Rebuilds an object from its tree. Version 1 has a subset of the nodes of version 2."""

    def __init__(self, file: safetensors_io.Reader) -> None:
        self.file, self.budget = file, WalkLimits(CheckpointError)
        self.memory = cache(file.tensor)
        self.tensors: list[Tensor] = []

    def with_attributes(self, owner: Any, nodes: dict[str, Any], depth: int) -> Any:
        set_attributes(owner, {name: self.value(x, depth + 1) for name, x in nodes.items()})
        return owner

    def tensor(self, content: list[Any], is_parameter: bool, depth: int) -> Any:
        name, place, requires_grad, details = content if len(content) == 4 else (*content, {})
        if isinstance(found := self.memory(name, place), Placeholder):
            raise CheckpointError(f"the file is inconsistent: tensor {name!r} is a {found}")
        if "view" in details:
            kind, *geometry = details["view"]
            if safetensors_io.CODES.get(kind) != self.file.codes[name]:
                found = found.view(-1).view(dtypes.by_name(kind))
            found = view_in(found, *geometry)
        self.tensors.append(leaf := as_leaf(found, requires_grad, is_parameter))
        return self.with_attributes(leaf, details.get("attributes", {}), depth)

    def value(self, node: Any, depth: int) -> Any:
        self.budget.spend(depth)
        if type(node) in _PLAIN:
            return node
        ((tag, content),) = node.items()
        if tag in SEQUENCES:
            return SEQUENCES[tag]([self.value(x, depth + 1) for x in content])
        if tag in MAPPINGS:
            pairs = ([self.value(x, depth + 1) for x in pair] for pair in content)
            return MAPPINGS[tag](dict(pairs))
        if tag in ("tensor", "parameter"):
            return self.tensor(content, tag == "parameter", depth)
        if tag == "again":
            return self.tensors[content]
        if tag == "namespace":
            return self.with_attributes(Namespace(), content, depth)
        if tag in ("array", "scalar"):
            array = self.file.array(content)
            return array[()] if tag == "scalar" else array
        return _FROM_TEXT[tag](content)


def has_signature(start: bytes) -> bool:
    return start[8:9] == b"{" and start[4:8] == bytes(4)


def read(source: Source) -> Any:
    """Returns what `save` wrote, or a dict of tensors for any other safetensors file."""
    with safetensors_io.reading(source) as file:
        version = file.metadata.get(_VERSION_KEY)
        if version is None and _TREE_KEY not in file.metadata:
            return {name: file.tensor(name, "cpu") for name in file.codes}
        if version is None or (version == VERSION and file.sums is None):
            lost = "version" if version is None else "checksum"
            raise CheckpointError(f"the file is damaged: its header has lost its {lost}")
        if version not in ("1", VERSION):
            raise CheckpointError(
                f"the file has format version {version!r}, and this flowjit reads 1 and {VERSION}; "
                "upgrade flowjit"
            )
        return _Decoder(file).value(json.loads(file.metadata[_TREE_KEY]), 0)
