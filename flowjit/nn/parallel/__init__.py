"""Data-parallel training, as in `torch.nn.parallel`."""

from flowjit._pickling import publish as _publish
from flowjit.nn.modules.data_parallel import DataParallel
from flowjit.nn.parallel.distributed import DistributedDataParallel

__all__ = ["DataParallel", "DistributedDataParallel"]

_publish(__name__)
