"""As in `torch.nn.utils`."""

from flowjit._pickling import publish as _publish
from flowjit.nn.utils import rnn
from flowjit.nn.utils.clip_grad import clip_grad_norm_, clip_grad_value_
from flowjit.nn.utils.convert_parameters import parameters_to_vector, vector_to_parameters
from flowjit.nn.utils.quantization import QuantizedEmbedding, QuantizedLinear, quantize

__all__ = [
    "QuantizedEmbedding", "QuantizedLinear", "clip_grad_norm_", "clip_grad_value_",
    "parameters_to_vector", "quantize", "rnn", "vector_to_parameters",
]  # fmt: skip

_publish(__name__)
