# Generated from the ops' definitions by `make stubs`. Do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"
from flowjit.core.composite import Ints
from flowjit.core.tensor import AnyNumber, Number, Tensor
from flowjit.ir.dtypes import DType
from typing import Any, overload

def adaptive_avg_pool1d(input: Tensor, output_size: Any) -> Tensor:
    """Average pooling, with the windows chosen to give a result of `output_size`."""
def adaptive_avg_pool2d(input: Tensor, output_size: Any) -> Tensor:
    """Average pooling, with the windows chosen to give a result of `output_size`."""
def adaptive_max_pool1d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """Max pooling, with the windows chosen to give a result of `output_size`."""
def adaptive_max_pool2d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """Max pooling, with the windows chosen to give a result of `output_size`."""
def avg_pool1d(input: Tensor, kernel_size: Ints, stride: Any = None, padding: Ints = 0, ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None) -> Tensor:
    """Average pooling: the mean of each window."""
def avg_pool2d(input: Tensor, kernel_size: Ints, stride: Any = None, padding: Ints = 0, ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None) -> Tensor:
    """Average pooling: the mean of each window."""
def batch_norm(input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, weight: Tensor | None = None, bias: Tensor | None = None, training: bool = False, momentum: float = 0.1, eps: float = 1e-05) -> Tensor:
    """Normalises each channel. Training uses batch statistics, and updates the running ones."""
def binary_cross_entropy(input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = 'mean') -> Tensor:
    """The binary cross-entropy of probabilities. Their logarithms are clamped to at least -100."""
def binary_cross_entropy_with_logits(input: Tensor, target: Tensor, weight: Tensor | None = None, *, reduction: str = 'mean', pos_weight: Tensor | None = None) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, in a numerically stable form."""
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input`, or `alpha * expm1(input / alpha)` where it is negative."""
def conv1d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1, padding: Any = 0, dilation: Ints = 1, groups: int = 1, *, out: Tensor | None = None) -> Tensor:
    """Convolves `input` with the filters in `weight`. As in PyTorch, they are not flipped."""
def conv2d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1, padding: Any = 0, dilation: Ints = 1, groups: int = 1, *, out: Tensor | None = None) -> Tensor:
    """Convolves `input` with the filters in `weight`. As in PyTorch, they are not flipped."""
def conv_transpose1d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1, padding: Ints = 0, output_padding: Ints = 0, groups: int = 1, dilation: Ints = 1, *, out: Tensor | None = None) -> Tensor:
    """A transposed convolution: the input gradient of the convolution with these arguments."""
def conv_transpose2d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1, padding: Ints = 0, output_padding: Ints = 0, groups: int = 1, dilation: Ints = 1, *, out: Tensor | None = None) -> Tensor:
    """A transposed convolution: the input gradient of the convolution with these arguments."""
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-08, *, axis: int = 1) -> Tensor:
    """The cosine similarity of the vectors along `dim`. Norms are clamped to at least `eps`."""
def cross_entropy(input: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = 'mean', label_smoothing: float = 0.0) -> Tensor:
    """`nll_loss` of `log_softmax`. `target` holds classes, or a probability for each class."""
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zeroes each element with probability `p`, and scales the others to keep the mean."""
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels, for an input of shape (N, C, L) or (C, L)."""
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels, which are the second dimension."""
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input`, or `alpha * expm1(input)` where it is negative."""
def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None, max_norm: float | None = None, norm_type: float = 2.0, scale_grad_by_freq: bool = False, sparse: bool = False) -> Tensor:
    """Looks up the rows of `weight` indexed by `input`. Row `padding_idx` gets no gradient."""
def gelu(input: Tensor, approximate: str = 'none') -> Tensor:
    """GELU: `input` times the standard normal CDF, or its "tanh" approximation."""
def glu(input: Tensor, dim: int = -1, *, axis: int = -1) -> Tensor:
    """The gated linear unit: the first half along `dim`, times the sigmoid of the second half."""
def group_norm(input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-05) -> Tensor:
    """`layer_norm` of each group of channels, with a weight and a bias for each channel."""
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`relu6(input + 3) / 6`."""
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`."""
def hardtanh(input: Tensor, min_val: Number = -1.0, max_val: Number = 1.0, inplace: bool = False) -> Any:
    """`clamp`, with no gradient at the limits themselves."""
def huber_loss(input: Tensor, target: Tensor, reduction: str = 'mean', delta: float = 1.0) -> Tensor:
    """The Huber loss, which is `delta` times `smooth_l1_loss` with `beta=delta`."""
def interpolate(input: Tensor, size: Any = None, scale_factor: Any = None, mode: str = 'nearest', align_corners: bool | None = None, recompute_scale_factor: bool | None = None, antialias: bool = False) -> Tensor:
    """Resizes the dimensions after the second, to `size` or by `scale_factor`."""
def kl_div(input: Tensor, target: Tensor, *, reduction: str = 'mean', log_target: bool = False) -> Tensor:
    """The KL divergence, with `input` in log space. Use "batchmean" for the mean per sample."""
def l1_loss(input: Tensor, target: Tensor, *, reduction: str = 'mean') -> Tensor:
    """The mean absolute error, or with another `reduction` the sum or each absolute error."""
def layer_norm(input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-05) -> Tensor:
    """Normalises the last dimensions to mean 0 and variance 1, then applies `weight` and `bias`."""
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input`, times `negative_slope` where it is negative."""
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None, *, out: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
@overload
def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """`log(softmax(input, dim))`, computed without underflow."""
@overload
def log_softmax(input: Tensor, *, axis: int, dtype: DType | None = None) -> Tensor:
    """`log(softmax(input, dim))`, computed without underflow."""
def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(input))`, computed without underflow."""
def max_pool1d(input: Tensor, kernel_size: Ints, stride: Any = None, padding: Ints = 0, dilation: Ints = 1, ceil_mode: bool = False, return_indices: bool = False) -> Any:
    """Max pooling. `return_indices` adds each first maximum's index in its flattened plane."""
def max_pool2d(input: Tensor, kernel_size: Ints, stride: Any = None, padding: Ints = 0, dilation: Ints = 1, ceil_mode: bool = False, return_indices: bool = False) -> Any:
    """Max pooling. `return_indices` adds each first maximum's index in its flattened plane."""
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`."""
def mse_loss(input: Tensor, target: Tensor, *, reduction: str = 'mean') -> Tensor:
    """The mean squared error, or with another `reduction` the sum or each squared error."""
def nll_loss(input: Tensor, target: Tensor, weight: Tensor | None = None, *, ignore_index: int = -100, reduction: str = 'mean') -> Tensor:
    """The negative log-likelihood of the classes in `target`. `input` holds log-probabilities."""
def normalize(input: Tensor, p: float = 2.0, dim: Ints | None = 1, eps: float = 1e-12, *, out: Tensor | None = None, axis: Ints | None = 1) -> Tensor:
    """Divides `input` by its `p`-norm along `dim`, or by `eps` if that is greater."""
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """The one-hot encoding of class indices, along a new last dimension."""
def pad(input: Tensor, pad: Ints, mode: str = 'constant', value: AnyNumber | None = None, *, out: Tensor | None = None) -> Tensor:
    """Pads dimensions by (before, after) pairs, last dimension first. Negative amounts crop."""
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-06, keepdim: bool = False, *, keepdims: bool = False) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dimension."""
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu`, with one slope or one for each channel."""
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input`, or 0 where it is negative."""
def relu6(input: Tensor, inplace: bool = False) -> Any:
    """`hardtanh` from 0 to 6."""
def rms_norm(input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """Divides by the root of the mean square over the last dimensions, and then scales."""
def scaled_dot_product_attention(query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, dropout_p: float = 0.0, is_causal: bool = False, *, scale: float | None = None, enable_gqa: bool = False) -> Tensor:
    """`softmax(query @ key.mT * scale) @ value`. In a bool mask, True means attend."""
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """The scaled ELU, whose constants preserve a mean of 0 and a variance of 1."""
def sigmoid(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`1 / (1 + exp(-input))`."""
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
def smooth_l1_loss(input: Tensor, target: Tensor, *, reduction: str = 'mean', beta: float = 1.0) -> Tensor:
    """The smooth L1 loss: quadratic for absolute errors below `beta`, and linear above."""
@overload
def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """`exp(input)`, scaled so that it sums to 1 along `dim`."""
@overload
def softmax(input: Tensor, *, axis: int, dtype: DType | None = None) -> Tensor:
    """`exp(input)`, scaled so that it sums to 1 along `dim`."""
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, or `input` where the exponent is over `threshold`."""
def softsign(input: Tensor) -> Tensor:
    """`input / (1 + abs(input))`."""
def tanh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic tangent."""
