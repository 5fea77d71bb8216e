"""As in `torch.nn.functional`."""

from flowjit.ops.elementary import sigmoid, tanh
from flowjit.ops.normalising import log_softmax, softmax
from flowjit.ops.repeating import pad

__all__ = ["log_softmax", "pad", "sigmoid", "softmax", "tanh"]
