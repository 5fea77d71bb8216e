"""Optimisers, as in `torch.optim`."""

import sys as _sys
from typing import TYPE_CHECKING as _TYPE_CHECKING

from flowjit._missing import module_getattr as _module_getattr
from flowjit._pickling import publish as _publish
from flowjit.optim import adam as _adam
from flowjit.optim import lr_scheduler
from flowjit.optim.adadelta import Adadelta
from flowjit.optim.adafactor import Adafactor
from flowjit.optim.adagrad import Adagrad
from flowjit.optim.adam import Adam, Adamax, AdamW, NAdam, RAdam
from flowjit.optim.asgd import ASGD
from flowjit.optim.lbfgs import LBFGS
from flowjit.optim.muon import Muon
from flowjit.optim.optimizer import Optimizer
from flowjit.optim.rmsprop import RMSprop
from flowjit.optim.rprop import Rprop
from flowjit.optim.sgd import SGD
from flowjit.optim.sparse_adam import SparseAdam

__all__ = [
    "ASGD", "LBFGS", "SGD", "Adadelta", "Adafactor", "Adagrad", "Adam", "AdamW", "Adamax", "Muon",
    "NAdam", "Optimizer", "RAdam", "RMSprop", "Rprop", "SparseAdam", "lr_scheduler", "swa_utils",
]  # fmt: skip

# PyTorch has a module for each variant of Adam.
_sys.modules.update({f"{__name__}.{x}": _adam for x in ("adamax", "adamw", "nadam", "radam")})

if _TYPE_CHECKING:
    from flowjit.optim import swa_utils
else:
    __getattr__ = _module_getattr(__name__, "swa_utils")  # It needs `nn`.


_publish(__name__)
