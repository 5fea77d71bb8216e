"""Data-parallel training, as in `torch.nn.parallel`."""

from flowjit.nn.parallel.distributed import DistributedDataParallel

__all__ = ["DistributedDataParallel"]
