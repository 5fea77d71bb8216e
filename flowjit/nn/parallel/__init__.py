"""Data-parallel training, as in `torch.nn.parallel`."""

from flowjit._pickling import publish as _publish
from flowjit.nn.parallel.distributed import DistributedDataParallel

__all__ = ["DistributedDataParallel"]

_publish(__name__)
