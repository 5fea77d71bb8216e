"""The short-time Fourier transform and its inverse."""

from __future__ import annotations

import warnings

from flowjit.core.arguments import require_range
from flowjit.core.composite import composite, require_rank, require_shape
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.ops.creation import ones
from flowjit.ops.fft.transforms import fourier
from flowjit.ops.shape.complex_views import view_as_real
from flowjit.ops.shape.repeat_pad import constant_pad_nd, pad
from flowjit.ops.shape.views import reversed_view
from flowjit.ops.value_checks import holds

_ONE_SIDED_AND_COMPLEX = "onesided cannot be True when the signal or the window is complex"
_LEAST_ENVELOPE = 1e-11


def _framing(
    input: Tensor, n_fft: int, hop: int | None, length: int | None, window: Tensor | None
) -> tuple[int, int, Tensor]:
    """The hop, the window's length, and the window in the middle of `n_fft` samples."""
    hop, length = n_fft // 4 if hop is None else hop, n_fft if length is None else length
    require_range("n_fft", n_fft, 1)
    require_range("hop_length", hop, 1)
    require_range("win_length", length, 1, n_fft)
    if window is None:
        window = ones(length, dtype=input.dtype.real, device=input.device)
    require_shape("window", window, (length,))
    if window.device != input.device:
        raise RuntimeError(f"input is on {input.device}, but window is on {window.device}")
    return hop, length, _widened(window, n_fft - length)


def _widened(x: Tensor, by: int) -> Tensor:
    return constant_pad_nd(x, (by // 2, by - by // 2)) if by else x


@composite("function method")
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """The transform of each frame of `n_fft` samples, times `window`, as ([batch,] bins, frames).

    Frames are `hop_length` apart, by default `n_fft // 4`. With `center`, the signal is padded so
    that each is centred on its time. A real signal needs `return_complex`, and by default has only
    the first `n_fft // 2 + 1` bins.

    >>> flow.stft(flow.ones(4), 2, 2, window=flow.ones(2), center=False, return_complex=True)
    tensor([[2.+0.j, 2.+0.j],
            [0.+0.j, 0.+0.j]])
    """
    require_rank("input", input, 1, 2)
    if not input.dtype.is_differentiable:
        raise RuntimeError(f"input must be floating-point or complex, not {input.dtype.name}")
    is_complex = input.is_complex() or (window is not None and window.is_complex())
    if return_complex is None and not is_complex:
        raise InvalidError("return_complex must be given for a real input")
    if onesided and is_complex:
        raise InvalidError(_ONE_SIDED_AND_COMPLEX)
    if center and align_to_window is not None:
        raise InvalidError("align_to_window can only be given when center is False")
    hop, length, weights = _framing(input, n_fft, hop_length, win_length, window)
    if center:
        input = pad(input, (n_fft // 2, n_fft // 2), pad_mode)
    require_range("n_fft", n_fft, 1, input.shape[-1])
    frames = _widened(input, n_fft - length if align_to_window else 0).unfold(-1, n_fft, hop)
    is_halved = not is_complex and onesided is not False
    norm = "ortho" if normalized else None
    spectra = fourier(frames * weights, None, (-1,), norm, real="input" if is_halved else None)
    return view_as_real(spectra.mT) if return_complex is False else spectra.mT


def _overlap_add(frames: Tensor, hop: int) -> Tensor:
    """A sum and not a scatter, so that its order is fixed on a GPU too."""
    *batch, count, width = frames.shape
    parts = -(-width // hop)
    pieces = constant_pad_nd(frames, (0, parts * hop - width)) if width % hop else frames
    pieces = constant_pad_nd(pieces.unflatten(-1, (parts, hop)), (0, 0, 0, 0, parts - 1, parts - 1))
    # Hop t of the result is the sum over j of piece j of frame t - j, which is a diagonal.
    diagonals = reversed_view(pieces, pieces.ndim - 2).unfold(-3, parts, 1).diagonal(0, -3, -1)
    return diagonals.sum(-1).flatten(len(batch))[..., : (count - 1) * hop + width]


@composite("function method")
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The signal whose `stft` with these arguments is nearest to `input`, in least squares.

    It is cut, or padded with zeros, to `length`. Each sample must be in a window that is not 0.
    """
    if not input.is_complex():
        raise RuntimeError(f"input must be a complex tensor, not {input.dtype.name}")
    require_rank("input", input, 2, 3)
    hop, width, weights = _framing(input, n_fft, hop_length, win_length, window)
    require_range("hop_length", hop, 1, width)
    bins, count = input.shape[-2:]
    onesided = bins != n_fft if onesided is None else onesided
    if bins != (wanted := n_fft // 2 + 1 if onesided else n_fft) or not input.numel():
        raise InvalidError(f"input must hold frames of {wanted} bins, not {list(input.shape)}")
    if return_complex and onesided:
        raise InvalidError(_ONE_SIDED_AND_COMPLEX)
    if weights.is_complex() and not return_complex:
        raise InvalidError("return_complex must be True when the window is complex")
    start, whole = n_fft // 2 if center else 0, (count - 1) * hop + n_fft
    length = whole - 2 * start if length is None else length
    require_range("length", length, 1)
    norm = "ortho" if normalized else None
    frames = fourier(input.mT, (n_fft,), (-1,), norm, True, None if return_complex else "output")
    signal, envelope = (
        _overlap_add(x, hop)[..., start : start + length]
        for x in (frames * weights, (weights * weights).expand(count, n_fft))
    )
    problem = "the windows are 0 at a sample of the signal, so it cannot be recovered"
    if not holds(~(envelope.detach().abs() < _LEAST_ENVELOPE), f"istft: {problem}"):
        raise InvalidError(problem)
    if (missing := start + length - whole) > 0:
        text = f"istft: length is {length}, so its last {missing} samples are padded with zeros"
        warnings.warn(text, stacklevel=3)
        return constant_pad_nd(signal / envelope, (0, missing))
    return signal / envelope
