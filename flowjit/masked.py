"""Reductions under a mask, as in `torch.masked`."""

__all__: list[str] = []
