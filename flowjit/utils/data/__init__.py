"""Datasets, samplers and the loader, as in `torch.utils.data`."""

from flowjit._pickling import publish as _publish
from flowjit.utils.data._collate import default_collate, default_convert
from flowjit.utils.data._worker import WorkerInfo as WorkerInfo
from flowjit.utils.data._worker import get_worker_info
from flowjit.utils.data.dataloader import DataLoader
from flowjit.utils.data.dataset import *
from flowjit.utils.data.dataset import _MismatchError as _MismatchError
from flowjit.utils.data.distributed import DistributedSampler
from flowjit.utils.data.sampler import *

__all__ = [
    "BatchSampler", "ChainDataset", "ConcatDataset", "DataLoader", "Dataset", "DistributedSampler",
    "IterableDataset", "RandomSampler", "Sampler", "SequentialSampler", "Subset",
    "SubsetRandomSampler", "TensorDataset", "WeightedRandomSampler", "default_collate",
    "default_convert", "get_worker_info", "random_split",
]  # fmt: skip

_publish(__name__, "WorkerInfo", "_MismatchError")
