"""As in `torch.nn.utils`."""

from flowjit._pickling import publish as _publish
from flowjit.nn.utils import parametrizations, parametrize, rnn
from flowjit.nn.utils.clip_grad import (
    clip_grad_norm_,
    clip_grad_value_,
    clip_grads_with_norm_,
    get_total_norm,
)
from flowjit.nn.utils.convert_parameters import parameters_to_vector, vector_to_parameters
from flowjit.nn.utils.fusion import (
    fuse_conv_bn_eval,
    fuse_conv_bn_weights,
    fuse_linear_bn_eval,
    fuse_linear_bn_weights,
)
from flowjit.nn.utils.init import skip_init
from flowjit.nn.utils.quantization import QuantizedEmbedding, QuantizedLinear, quantize
from flowjit.nn.utils.spectral_norm import SpectralNorm as SpectralNorm
from flowjit.nn.utils.spectral_norm import remove_spectral_norm, spectral_norm
from flowjit.nn.utils.weight_norm import WeightNorm as WeightNorm
from flowjit.nn.utils.weight_norm import remove_weight_norm, weight_norm

clip_grad_norm = clip_grad_norm_

__all__ = [
    "QuantizedEmbedding", "QuantizedLinear", "clip_grad_norm", "clip_grad_norm_",
    "clip_grad_value_", "clip_grads_with_norm_", "fuse_conv_bn_eval", "fuse_conv_bn_weights",
    "fuse_linear_bn_eval", "fuse_linear_bn_weights", "get_total_norm", "parameters_to_vector",
    "parametrizations", "parametrize", "quantize", "remove_spectral_norm", "remove_weight_norm",
    "rnn", "skip_init", "spectral_norm", "vector_to_parameters", "weight_norm",
]  # fmt: skip

_publish(__name__, "SpectralNorm", "WeightNorm")
