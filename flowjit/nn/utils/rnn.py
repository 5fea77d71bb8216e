"""Converts between sequences of different lengths and one padded tensor."""

from __future__ import annotations

from typing import Any

from flowjit.core import arguments
from flowjit.core.composite import checked, require_choice, require_rank
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Number, Tensor
from flowjit.ops.shape.cat_split import stack
from flowjit.ops.shape.repeat_pad import constant_pad_nd

__all__ = ["pad_sequence", "unpad_sequence"]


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
    return [row[: int(length)] for row, length in zip(rows, lengths, strict=True)]
