"""Probability distributions, as in `torch.distributions`."""

__all__: list[str] = []
