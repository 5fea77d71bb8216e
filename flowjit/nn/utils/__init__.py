"""As in `torch.nn.utils`."""

from flowjit._pickling import publish as _publish
from flowjit.nn.utils import rnn
from flowjit.nn.utils.parameters import (
    clip_grad_norm_,
    clip_grad_value_,
    parameters_to_vector,
    vector_to_parameters,
)

__all__ = [
    "clip_grad_norm_", "clip_grad_value_", "parameters_to_vector", "rnn", "vector_to_parameters",
]  # fmt: skip

_publish(__name__)
