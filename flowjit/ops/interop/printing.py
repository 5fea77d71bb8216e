"""Prints tensors as PyTorch does."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from flowjit.core import host, promotion
from flowjit.core.batching import physical
from flowjit.core.composite import composite, require_choice
from flowjit.core.registry import public
from flowjit.core.tensor import Tensor, has_values
from flowjit.ir.dtypes import BOOL, I64, complex_type

if TYPE_CHECKING:
    from numpy.typing import NDArray

_PREFIX = "tensor("


@dataclass
class _Options:
    precision: int = 4
    threshold: float = 1000
    edgeitems: int = 3
    linewidth: int = 80
    sci_mode: bool | None = None


_options = _Options()
_PROFILES: dict[str, dict[str, Any]] = {
    "default": {},
    "short": {"precision": 2, "edgeitems": 2},
    "full": {"threshold": float("inf")},
}


@composite("function")
def set_printoptions(
    precision: int | None = None,
    threshold: float | None = None,
    edgeitems: int | None = None,
    linewidth: int | None = None,
    profile: str | None = None,
    sci_mode: Any = None,
) -> None:
    """Sets how tensors print: the precision, the summarisation threshold and the line width."""
    require_choice("profile", profile, None, *_PROFILES)
    changes = vars(_Options(**_PROFILES[profile])) if profile else {}
    given = {"precision": precision, "edgeitems": edgeitems, "linewidth": linewidth}
    changes |= {name: max(x, 0) for name, x in given.items() if x is not None}
    if threshold is not None:
        changes["threshold"] = threshold
    vars(_options).update(changes, sci_mode=sci_mode)


def _number_format(shown: NDArray[Any], floating: bool) -> tuple[Callable[[Any], str], int]:
    """Picks one notation for all of `shown`. Returns the formatter and the column width."""
    if not floating:
        return str, max(len(str(x)) for x in shown.ravel().tolist())
    values = shown.astype(np.float64)
    values = values[np.isfinite(values) & (values != 0)]
    sizes, whole = np.abs(values), bool((values == np.ceil(values)).all())
    scientific = _options.sci_mode
    if scientific is None:
        least, most = (float(sizes.min()), float(sizes.max())) if sizes.size else (1.0, 1.0)
        scientific = most / least > 1000 or most > 1e8 or least < 1e-4

    def text(x: float) -> str:
        if scientific or not whole:
            return f"{x:.{_options.precision}{'e' if scientific else 'f'}}"
        return f"{x:.0f}" + "." * bool(np.isfinite(x))

    return text, max((len(text(x)) for x in values.tolist()), default=1)


def _complex_format(shown: NDArray[Any]) -> tuple[Callable[[Any], str], int]:
    (real, width), (imag, more) = (_number_format(x, True) for x in (shown.real, shown.imag))

    def text(z: complex) -> str:
        second = imag(z.imag)
        return f"{real(z.real).rjust(width)}{'' if second[0] == '-' else '+'}{second}j"

    return text, width + more + 1


def _body(array: NDArray[Any], floating: bool) -> str:
    edge, shape = _options.edgeitems, array.shape
    abridged = [array.size > _options.threshold and extent > 2 * edge for extent in shape]
    kept = [
        [*range(edge), *range(n - edge, n)] if cut else range(n)
        for n, cut in zip(shape, abridged, strict=True)
    ]
    shown = array[np.ix_(*kept)] if any(abridged) else array
    is_complex = array.dtype.kind == "c"
    choose = _complex_format if is_complex else partial(_number_format, floating=floating)
    text, width = choose(shown) if shown.size else (str, 1)

    def nested(values: Any, dim: int) -> str:
        if dim == len(shape):
            return text(values).rjust(0 if is_complex else width)
        parts, indent = [nested(part, dim + 1) for part in values], len(_PREFIX) + dim
        if abridged[dim]:
            parts.insert(edge, "..." if dim < len(shape) - 1 else " ...")
        if dim == len(shape) - 1:
            per_line = max(1, (_options.linewidth - indent) // (width + 2))
            parts = [", ".join(parts[k : k + per_line]) for k in range(0, len(parts), per_line)]
        gap = "," + "\n" * max(len(shape) - dim - 1, 1) + " " * (indent + 1)
        return f"[{gap.join(parts)}]"

    return nested(shown.tolist(), 0)


@public("method", name="__repr__")
def _repr(self: Tensor) -> str:
    if levels := self._layout.levels:
        return f"BatchedTensor(levels={list(levels)}, value={physical(self)!r})"
    shows_values = self.numel() > 0 and has_values(self)
    notes = [] if self.is_cpu else [f"device='{self.device}'"]
    if not shows_values and self.shape != (0,):
        notes.append(f"size={tuple(self.shape)}")
    is_evident = shows_values and self.dtype in (I64, BOOL, complex_type(promotion.default_float()))
    if self.dtype is not promotion.default_float() and not is_evident:
        notes.append(f"dtype={self.dtype}")
    if self.requires_grad:
        notes.append("requires_grad=True" if self.is_leaf else f"grad_fn={self.grad_fn}")
    if shows_values:
        text = _PREFIX + _body(host.array_of(self), self.is_floating_point())
    else:
        text = _PREFIX + ("..." if self.numel() else "[]")
    used = len(text) - text.rfind("\n") + 1
    for note in notes:
        fits = used + len(note) + 2 <= _options.linewidth
        text += ", " + note if fits else ",\n" + " " * len(_PREFIX) + note
        used = len(note) + (used + 2 if fits else len(_PREFIX))
    return text + ")"


@public("method", name="__format__")
def _format(self: Tensor, format_spec: str) -> str:
    if self.ndim == 0 and not self._layout.levels and has_values(self):
        return format(self.item(), format_spec)
    return object.__format__(self, format_spec)
