"""Discrete Fourier transforms, as in `torch.fft`."""

__all__: list[str] = []
