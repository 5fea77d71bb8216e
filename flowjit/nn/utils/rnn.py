"""Converts between sequences of different lengths, one padded tensor and a packed sequence."""

from __future__ import annotations

from typing import Any

import numpy as np

from flowjit._pickling import publish as _publish
from flowjit.core import arguments
from flowjit.core.composite import checked, require_choice, require_rank
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Number, Tensor
from flowjit.ir.dtypes import I64
from flowjit.nn.modules.packed import PackedSequence, invert_permutation
from flowjit.ops.creation import tensor
from flowjit.ops.shape.cat_split import stack
from flowjit.ops.shape.repeat_pad import constant_pad_nd

__all__ = [
    "PackedSequence", "invert_permutation", "pack_padded_sequence", "pack_sequence",
    "pad_packed_sequence", "pad_sequence", "unpack_sequence", "unpad_sequence",
]  # fmt: skip


@checked
def pad_sequence(
    sequences: Any,
    batch_first: bool = False,
    padding_value: Number = 0.0,
    padding_side: str = "right",
) -> Tensor:
    """Stacks tensors that differ in their first dimension, padded to the longest."""
    sequences = [
        arguments.tensor("pad_sequence", f"sequences[{k}]", x) for k, x in enumerate(sequences)
    ]
    require_choice("padding_side", padding_side, "left", "right")
    if not sequences:
        raise InvalidError("sequences is empty")
    longest, padded = max(x.size(0) for x in sequences), []
    for x in sequences:
        margins = (0, longest - x.shape[0])[:: 1 if padding_side == "right" else -1]
        amounts = (0, 0) * (x.ndim - 1) + margins
        padded.append(constant_pad_nd(x.to(sequences[0].dtype), amounts, padding_value))
    return stack(padded, 0 if batch_first else 1)


@checked
def unpad_sequence(
    padded_sequences: Tensor, lengths: Any, batch_first: bool = False
) -> list[Tensor]:
    """Undoes `pad_sequence`."""
    require_rank("padded_sequences", padded_sequences, 2)
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [row[: int(length)].clone() for row, length in zip(rows, lengths, strict=True)]


@checked
def pack_padded_sequence(
    input: Tensor, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Packs a padded batch. With `enforce_sorted`, it must be from the longest to the shortest."""
    require_rank("input", input, 2)
    x = input.transpose(0, 1) if batch_first else input
    listed = lengths.tolist() if isinstance(lengths, Tensor) else [int(n) for n in lengths]
    counts = np.array(listed, np.int64)
    if counts.shape != x.shape[1:2] or not x.numel() or counts.min() < 1 or counts.max() > len(x):
        raise InvalidError(f"lengths must be {x.shape[1]} numbers from 1 to {len(x)}, not {listed}")
    order = np.argsort(-counts, kind="stable")
    if enforce_sorted and (np.diff(counts) > 0).any():
        raise InvalidError(f"lengths {listed} must never grow, unless enforce_sorted=False")
    steps, ranks = np.nonzero(np.arange(counts.max())[:, None] < counts[order])
    data = x.flatten(0, 1).index_select(
        0, tensor(steps * len(order) + order[ranks], device=x.device)
    )
    orders = [] if enforce_sorted else [order, np.argsort(order)]
    sizes = tensor(np.bincount(steps), dtype=I64, device="cpu")
    return PackedSequence(data, sizes, *(tensor(k, device=x.device) for k in orders))


@checked
def pad_packed_sequence(
    sequence: Any,
    batch_first: bool = False,
    padding_value: Number = 0.0,
    total_length: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Undoes `pack_padded_sequence`. Returns the padded batch and the lengths."""
    if not isinstance(sequence, PackedSequence):
        raise arguments.wrong_type("pad_packed_sequence", "sequence", "a PackedSequence", sequence)
    sizes, data = np.array(sequence._sizes("pad_packed_sequence")), sequence.data
    length, batch = len(sizes) if total_length is None else total_length, int(sizes[0])
    if length < len(sizes):
        raise InvalidError(f"total_length {length} is less than the longest sequence, {len(sizes)}")
    steps, columns = np.nonzero(np.arange(batch) < sizes[:, None])
    if sequence.unsorted_indices is not None:
        columns = np.argsort(sequence.unsorted_indices.tolist())[columns]
    places = tensor(steps * batch + columns, device=data.device)
    padded = data.new_full((length * batch, *data.shape[1:]), padding_value)
    padded = padded.index_copy(0, places, data).unflatten(0, (length, batch))
    lengths = tensor(np.bincount(columns), dtype=I64, device="cpu")
    return padded.transpose(0, 1) if batch_first else padded, lengths


def pack_sequence(sequences: Any, enforce_sorted: bool = True) -> PackedSequence:
    """Packs tensors that differ in their first dimension."""
    lengths = [len(x) for x in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """Undoes `pack_sequence`."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))


_publish(__name__)
