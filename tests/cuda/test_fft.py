"""Fourier transforms on a GPU."""

import numpy as np
import pytest

import flowjit as flow
from tests.support import seeded


def assert_close(ours, expected):
    assert ours.is_cuda and ours.shape == expected.shape
    found = ours.detach().cpu().numpy()
    assert np.linalg.norm(found - expected) < 6 * np.finfo(found.dtype).eps * np.linalg.norm(
        expected
    )


# The last is too long for shared memory.
@pytest.mark.parametrize(
    ("n", "dtype"),
    [
        (22, "float64"),
        (105, "float64"),
        pytest.param(3072, "float32", marks=pytest.mark.slow(period=8)),
    ],
)
def test_each_kind_and_a_gradient(gpu, n, dtype):
    x = seeded().standard_normal((2, n)).astype(dtype)
    leaf, exact = flow.tensor(x, device="cuda", requires_grad=True), x.astype(np.float64)
    assert_close(half := flow.fft.rfft(leaf), np.fft.rfft(exact))
    assert_close(flow.fft.irfft(half, n), exact)
    assert_close(whole := flow.fft.fft(leaf, norm="ortho"), np.fft.fft(exact, norm="ortho"))
    assert_close(flow.fft.ifft(whole, norm="ortho"), exact)
    whole.backward(whole.detach())  # The transform is unitary.
    assert_close(leaf.grad, exact)


@pytest.mark.slow(period=8)
def test_istft_undoes_stft(gpu):
    x = seeded().standard_normal(40)
    window = flow.hann_window(8, dtype=flow.float64, device="cuda")
    spectra = flow.stft(flow.tensor(x, device="cuda"), 8, window=window, return_complex=True)
    assert_close(flow.istft(spectra, 8, window=window), x)
    with pytest.raises(RuntimeError, match="stft: input is on cpu, but window is on cuda:0"):
        flow.stft(flow.tensor(x), 8, window=window, return_complex=True)
