"""Sharded models, as on Hugging Face: a folder with an index that maps tensors to files."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from pathlib import Path, PurePath
from typing import Any

from flowjit.errors import CheckpointError

_MAX_INDEX_BYTES = 100_000_000
# A repository may have the same weights in several forms. These are in order of preference.
_USUAL_NAMES = [
    f"{name}{ending}"
    for name in (
        "model.safetensors",
        "diffusion_pytorch_model.safetensors",
        "pytorch_model.bin",
        "diffusion_pytorch_model.bin",
    )
    for ending in ("", ".index.json")
]


def is_index(start: bytes) -> bool:
    """Whether this starts a JSON object, after any byte order mark."""
    return start.lstrip(b"\xef\xbb\xbf\xff\xfe\0 \t\r\n").startswith(b"{")


def _weight_map(index: Path) -> dict[str, str]:
    if (size := index.stat().st_size) > _MAX_INDEX_BYTES:
        raise CheckpointError(f"an index has at most {_MAX_INDEX_BYTES:,} bytes, not {size:,}")
    try:
        found = json.loads(index.read_bytes()).get("weight_map")
    except (AttributeError, RecursionError, ValueError) as error:
        raise CheckpointError(f"{index.name} is not a JSON object: {error}") from None
    if not isinstance(found, dict) or not found:
        raise CheckpointError(f"{index.name} is not a shard index: it has no 'weight_map'")
    for name, shard in found.items():
        if not isinstance(shard, str) or os.path.isabs(shard) or ".." in PurePath(shard).parts:
            raise CheckpointError(f"the shard of {name!r} is {shard!r}, which is not in the folder")
    return found


def _missing_shards(index: Path, weight_map: dict[str, str]) -> list[str]:
    return [x for x in dict.fromkeys(weight_map.values()) if not os.path.isfile(index.parent / x)]


def main_file(folder: Path) -> Path:
    """The index in the folder, or the file of a model that is not sharded."""
    if usual := [folder / name for name in _USUAL_NAMES if (folder / name).is_file()]:
        # A download often has the indexes of all forms, and the shards of only one.
        whole = (x for x in usual if x.suffix != ".json" or not _missing_shards(x, _weight_map(x)))
        return next(whole, usual[0])
    names = sorted(x.name for x in folder.glob("*index*.json") if not x.name.startswith("."))
    if len(names) != 1:
        found = f"the indexes {names}" if names else "no index.json and no model.safetensors"
        raise CheckpointError(f"the folder has {found}; give the path of the file to read")
    return folder / names[0]


def read(index: Path, read_shard: Callable[[Path], Any]) -> dict[str, Any]:
    """One dict, in the order of the index. Tensors that it does not list come last."""
    weight_map = _weight_map(index)
    if missing := _missing_shards(index, weight_map):
        raise FileNotFoundError(f"load: {index}: these shards are missing: {missing}")
    shards = {name: read_shard(index.parent / name) for name in dict.fromkeys(weight_map.values())}
    state = {}
    for name, shard in weight_map.items():
        if not isinstance(shards[shard], dict) or name not in shards[shard]:
            raise CheckpointError(f"the index puts {name!r} in {shard}, which does not have it")
        state[name] = shards[shard][name]
    for tensors in shards.values():
        state.update({name: x for name, x in tensors.items() if name not in state})
    return state
