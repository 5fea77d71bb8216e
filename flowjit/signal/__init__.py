"""Signal processing, as in `torch.signal`."""

__all__: list[str] = []
