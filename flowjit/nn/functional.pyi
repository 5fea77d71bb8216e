# Generated from the ops' definitions by `make stubs`. Do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"
from flowjit.core.composite import Ints
from flowjit.core.tensor import AnyNumber, Number, Operand, Tensor
from flowjit.ir.dtypes import DType
from typing import Any

def adaptive_avg_pool1d(input: Tensor, output_size: Any) -> Tensor:
    """Average pooling, with the windows chosen to give a result of `output_size`."""
def adaptive_avg_pool2d(input: Tensor, output_size: Any) -> Tensor:
    """Average pooling, with the windows chosen to give a result of `output_size`."""
def adaptive_avg_pool3d(input: Tensor, output_size: Any) -> Tensor:
    """Average pooling, with the windows chosen to give a result of `output_size`."""
def adaptive_max_pool1d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """Max pooling, with the windows chosen to give a result of `output_size`."""
def adaptive_max_pool1d_with_indices(input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """The pooling of that name, which returns the indices whatever `return_indices` is."""
def adaptive_max_pool2d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """Max pooling, with the windows chosen to give a result of `output_size`."""
def adaptive_max_pool2d_with_indices(input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """The pooling of that name, which returns the indices whatever `return_indices` is."""
def adaptive_max_pool3d(input: Tensor, output_size: Any, return_indices: bool = False) -> Any:
    """Max pooling, with the windows chosen to give a result of `output_size`."""
def adaptive_max_pool3d_with_indices(input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """The pooling of that name, which returns the indices whatever `return_indices` is."""
def affine_grid(theta: Tensor, size: Ints, align_corners: bool | None = None) -> Tensor:
    """The grid with which `grid_sample` applies a batch of affine maps, for a result of `size`."""
def alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """The dropout for SELU networks, which keeps a mean of 0 and a variance of 1."""
def avg_pool1d(input: Tensor, kernel_size: Ints, stride: Any = None, padding: Ints = 0, ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None) -> Tensor:
    """Average pooling: the mean of each window."""
def avg_pool2d(input: Tensor, kernel_size: Ints, stride: Any = None, padding: Ints = 0, ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None) -> Tensor:
    """Average pooling: the mean of each window."""
def avg_pool3d(input: Tensor, kernel_size: Ints, stride: Any = None, padding: Ints = 0, ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None) -> Tensor:
    """Average pooling: the mean of each window."""
def batch_norm(input: Tensor, running_mean: Tensor | None, running_var: Tensor | None, weight: Tensor | None = None, bias: Tensor | None = None, training: bool = False, momentum: float = 0.1, eps: float = 1e-05) -> Tensor:
    """Normalises each channel. Training uses batch statistics, and updates the running ones."""
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output `k`, over the last dimensions."""
def binary_cross_entropy(input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Any = None, reduce: Any = None, reduction: str = 'mean') -> Tensor:
    """The binary cross-entropy of probabilities. Their logarithms are clamped to at least -100."""
def binary_cross_entropy_with_logits(input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Any = None, reduce: Any = None, reduction: str = 'mean', pos_weight: Tensor | None = None) -> Tensor:
    """`binary_cross_entropy` of `sigmoid(input)`, in a numerically stable form."""
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input`, or `alpha * expm1(input / alpha)` where it is negative."""
def celu_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`celu`, in place."""
def channel_shuffle(input: Tensor, groups: int, *, out: Tensor | None = None) -> Tensor:
    """Interleaves the channels of `groups` equal groups."""
def conv1d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1, padding: Any = 0, dilation: Ints = 1, groups: int = 1, *, out: Tensor | None = None) -> Tensor:
    """Convolves `input` with the filters in `weight`. As in PyTorch, they are not flipped."""
def conv2d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1, padding: Any = 0, dilation: Ints = 1, groups: int = 1, *, out: Tensor | None = None) -> Tensor:
    """Convolves `input` with the filters in `weight`. As in PyTorch, they are not flipped."""
def conv3d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1, padding: Any = 0, dilation: Ints = 1, groups: int = 1, *, out: Tensor | None = None) -> Tensor:
    """Convolves `input` with the filters in `weight`. As in PyTorch, they are not flipped."""
def conv_tbc(input: Tensor, weight: Tensor, bias: Tensor, pad: int = 0) -> Any:
    """`conv1d` of (time, batch, channels), with a weight of (taps, inputs, outputs)."""
def conv_transpose1d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1, padding: Ints = 0, output_padding: Ints = 0, groups: int = 1, dilation: Ints = 1, *, out: Tensor | None = None) -> Tensor:
    """A transposed convolution: the input gradient of the convolution with these arguments."""
def conv_transpose2d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1, padding: Ints = 0, output_padding: Ints = 0, groups: int = 1, dilation: Ints = 1, *, out: Tensor | None = None) -> Tensor:
    """A transposed convolution: the input gradient of the convolution with these arguments."""
def conv_transpose3d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1, padding: Ints = 0, output_padding: Ints = 0, groups: int = 1, dilation: Ints = 1, *, out: Tensor | None = None) -> Tensor:
    """A transposed convolution: the input gradient of the convolution with these arguments."""
def cosine_embedding_loss(input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, size_average: Any = None, reduce: Any = None, reduction: str = 'mean') -> Tensor:
    """`1 - cosine` where `target` is 1, and `max(0, cosine - margin)` where it is -1."""
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-08, *, axis: int = 1) -> Tensor:
    """The cosine similarity of the vectors along `dim`. Norms are clamped to at least `eps`."""
def cross_entropy(input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Any = None, ignore_index: int = -100, reduce: Any = None, reduction: str = 'mean', label_smoothing: float = 0.0) -> Tensor:
    """`nll_loss` of `log_softmax`. `target` holds classes, or a probability for each class."""
def ctc_loss(log_probs: Tensor, targets: Tensor, input_lengths: Any, target_lengths: Any, blank: int = 0, reduction: str = 'mean', zero_infinity: bool = False) -> Tensor:
    """The CTC loss of (time, batch, classes). `targets` are padded rows, or joined end to end."""
def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """Zeroes each element with probability `p`, and scales the others to keep the mean."""
def dropout1d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels, for an input of shape (N, C, L) or (C, L)."""
def dropout2d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels, which are the second dimension."""
def dropout3d(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """`dropout` of whole channels, for an input of shape (N, C, D, H, W) or (C, D, H, W)."""
def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input`, or `alpha * expm1(input)` where it is negative."""
def elu_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`elu`, in place."""
def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None, max_norm: float | None = None, norm_type: float = 2.0, scale_grad_by_freq: bool = False, sparse: bool = False) -> Tensor:
    """Looks up the rows of `weight` indexed by `input`. Row `padding_idx` gets no gradient.

    The gradient is dense, whatever `sparse` is."""
def embedding_bag(input: Tensor, weight: Tensor, offsets: Tensor | None = None, max_norm: float | None = None, norm_type: float = 2.0, scale_grad_by_freq: bool = False, mode: str = 'mean', sparse: bool = False, per_sample_weights: Tensor | None = None, include_last_offset: bool = False, padding_idx: int | None = None) -> Tensor:
    """The sum, mean or maximum of each bag's embeddings. A bag is a row, or starts at an offset."""
def feature_alpha_dropout(input: Tensor, p: float = 0.5, training: bool = False, inplace: bool = False) -> Tensor:
    """`alpha_dropout` of whole channels, which are the second dimension."""
def fold(input: Tensor, output_size: Ints, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1, *, out: Tensor | None = None) -> Tensor:
    """col2im: adds each column to the patch of an image that `unfold` would take it from."""
def fractional_max_pool2d(input: Tensor, kernel_size: Ints, output_size: Ints | None = None, output_ratio: Any = None, return_indices: bool = False, _random_samples: Tensor | None = None) -> Any:
    """Max pooling with random steps, which give `output_size` or shrink by `output_ratio`."""
def fractional_max_pool2d_with_indices(input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """The pooling of that name, which returns the indices whatever `return_indices` is."""
def fractional_max_pool3d(input: Tensor, kernel_size: Ints, output_size: Ints | None = None, output_ratio: Any = None, return_indices: bool = False, _random_samples: Tensor | None = None) -> Any:
    """Max pooling with random steps, which give `output_size` or shrink by `output_ratio`."""
def fractional_max_pool3d_with_indices(input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """The pooling of that name, which returns the indices whatever `return_indices` is."""
def gaussian_nll_loss(input: Tensor, target: Tensor, var: Operand, full: bool = False, eps: float = 1e-06, reduction: str = 'mean') -> Tensor:
    """The Gaussian negative log-likelihood, for the means in `input` and the variances in `var`."""
def gelu(input: Tensor, approximate: str = 'none') -> Tensor:
    """GELU: `input` times the standard normal CDF, or its "tanh" approximation."""
def glu(input: Tensor, dim: int = -1, *, axis: int = -1) -> Tensor:
    """The gated linear unit: the first half along `dim`, times the sigmoid of the second half."""
def grid_sample(input: Tensor, grid: Tensor, mode: str = 'bilinear', padding_mode: str = 'zeros', align_corners: bool | None = None) -> Tensor:
    """Interpolates images or volumes at the (x, y) or (x, y, z) in `grid`, which span -1 to 1."""
def group_norm(input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-05) -> Tensor:
    """`layer_norm` of each group of channels, with a weight and a bias for each channel."""
def gumbel_softmax(logits: Tensor, tau: Any = 1, hard: bool = False, eps: float = 1e-10, dim: int = -1, *, axis: int = -1) -> Tensor:
    """Samples a relaxed one-hot vector. With `hard` it is one-hot, but keeps the soft gradient."""
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`input`, or 0 where it is within `lambd` of 0."""
def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """`relu6(input + 3) / 6`."""
def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * hardsigmoid(input)`."""
def hardtanh(input: Tensor, min_val: Number = -1.0, max_val: Number = 1.0, inplace: bool = False) -> Any:
    """`clamp`, with no gradient at the limits themselves."""
def hardtanh_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`hardtanh`, in place."""
def hinge_embedding_loss(input: Tensor, target: Tensor, margin: float = 1.0, size_average: Any = None, reduce: Any = None, reduction: str = 'mean') -> Tensor:
    """`input` where `target` is 1, and `max(0, margin - input)` where it is -1."""
def huber_loss(input: Tensor, target: Tensor, reduction: str = 'mean', delta: float = 1.0) -> Tensor:
    """The Huber loss, which is `delta` times `smooth_l1_loss` with `beta=delta`."""
def instance_norm(input: Tensor, running_mean: Tensor | None = None, running_var: Tensor | None = None, weight: Tensor | None = None, bias: Tensor | None = None, use_input_stats: bool = True, momentum: float = 0.1, eps: float = 1e-05) -> Tensor:
    """Normalises each channel of each sample, or else by the running statistics."""
def interpolate(input: Tensor, size: Any = None, scale_factor: Any = None, mode: str = 'nearest', align_corners: bool | None = None, recompute_scale_factor: bool | None = None, antialias: bool = False) -> Tensor:
    """Resizes the dimensions after the second, to `size` or by `scale_factor`."""
def kl_div(input: Tensor, target: Tensor, size_average: Any = None, reduce: Any = None, reduction: str = 'mean', log_target: bool = False) -> Tensor:
    """The KL divergence, with `input` in log space. Use "batchmean" for the mean per sample."""
def l1_loss(input: Tensor, target: Tensor, size_average: Any = None, reduce: Any = None, reduction: str = 'mean') -> Tensor:
    """The mean absolute error, or with another `reduction` the sum or each absolute error."""
def layer_norm(input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-05) -> Tensor:
    """Normalises the last dimensions to mean 0 and variance 1, then applies `weight` and `bias`."""
def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """`input`, times `negative_slope` where it is negative."""
def leaky_relu_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`leaky_relu`, in place."""
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None, *, out: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias`."""
def linear_cross_entropy(input: Tensor, linear_weight: Tensor, target: Tensor, *, linear_bias: Tensor | None = None, weight: Tensor | None = None, reduction: str = 'mean', ignore_index: int | None = None, label_smoothing: float = 0.0, options: Any = None) -> Tensor:
    """`cross_entropy` of `linear`. It stores all the logits, whatever chunks `options` asks for."""
def local_response_norm(input: Tensor, size: int, alpha: float = 0.0001, beta: float = 0.75, k: float = 1.0) -> Tensor:
    """Divides by `(k + alpha * m) ** beta`, where `m` is the mean square of `size` channels."""
def log_softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None, *, axis: int | None = None) -> Tensor:
    """`flowjit.log_softmax`, with the `dim` of `softmax`."""
def logsigmoid(input: Tensor) -> Tensor:
    """`log(sigmoid(input))`, computed without underflow."""
def lp_pool1d(input: Tensor, norm_type: float, kernel_size: Ints, stride: Any = None, ceil_mode: bool = False) -> Any:
    """Power-average pooling: the `norm_type`-th root of each window's sum of such powers."""
def lp_pool2d(input: Tensor, norm_type: float, kernel_size: Ints, stride: Any = None, ceil_mode: bool = False) -> Any:
    """Power-average pooling: the `norm_type`-th root of each window's sum of such powers."""
def lp_pool3d(input: Tensor, norm_type: float, kernel_size: Ints, stride: Any = None, ceil_mode: bool = False) -> Any:
    """Power-average pooling: the `norm_type`-th root of each window's sum of such powers."""
def margin_ranking_loss(input1: Tensor, input2: Tensor, target: Tensor, margin: float = 0.0, size_average: Any = None, reduce: Any = None, reduction: str = 'mean') -> Tensor:
    """`max(0, margin - target * (input1 - input2))`, for a `target` of 1 or -1."""
def max_pool1d(input: Tensor, kernel_size: Ints, stride: Any = None, padding: Ints = 0, dilation: Ints = 1, ceil_mode: bool = False, return_indices: bool = False) -> Any:
    """Max pooling. `return_indices` adds each first maximum's index in its flattened plane."""
def max_pool1d_with_indices(input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """The pooling of that name, which returns the indices whatever `return_indices` is."""
def max_pool2d(input: Tensor, kernel_size: Ints, stride: Any = None, padding: Ints = 0, dilation: Ints = 1, ceil_mode: bool = False, return_indices: bool = False) -> Any:
    """Max pooling. `return_indices` adds each first maximum's index in its flattened plane."""
def max_pool2d_with_indices(input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """The pooling of that name, which returns the indices whatever `return_indices` is."""
def max_pool3d(input: Tensor, kernel_size: Ints, stride: Any = None, padding: Ints = 0, dilation: Ints = 1, ceil_mode: bool = False, return_indices: bool = False) -> Any:
    """Max pooling. `return_indices` adds each first maximum's index in its flattened plane."""
def max_pool3d_with_indices(input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """The pooling of that name, which returns the indices whatever `return_indices` is."""
def max_unpool1d(input: Tensor, indices: Tensor, kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0, output_size: Ints | None = None) -> Tensor:
    """Puts each value back at its index from max pooling, among zeros."""
def max_unpool2d(input: Tensor, indices: Tensor, kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0, output_size: Ints | None = None) -> Tensor:
    """Puts each value back at its index from max pooling, among zeros."""
def max_unpool3d(input: Tensor, indices: Tensor, kernel_size: Ints, stride: Ints | None = None, padding: Ints = 0, output_size: Ints | None = None) -> Tensor:
    """Puts each value back at its index from max pooling, among zeros."""
def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * tanh(softplus(input))`."""
def mse_loss(input: Tensor, target: Tensor, size_average: Any = None, reduce: Any = None, reduction: str = 'mean') -> Tensor:
    """The mean squared error, or with another `reduction` the sum or each squared error."""
def multi_head_attention_forward(query: Tensor, key: Tensor, value: Tensor, embed_dim_to_check: int, num_heads: int, in_proj_weight: Tensor | None, in_proj_bias: Tensor | None, bias_k: Tensor | None, bias_v: Tensor | None, add_zero_attn: bool, dropout_p: float, out_proj_weight: Tensor, out_proj_bias: Tensor | None, training: bool = True, key_padding_mask: Tensor | None = None, need_weights: bool = True, attn_mask: Tensor | None = None, use_separate_proj_weight: bool = False, q_proj_weight: Tensor | None = None, k_proj_weight: Tensor | None = None, v_proj_weight: Tensor | None = None, static_k: Tensor | None = None, static_v: Tensor | None = None, average_attn_weights: bool = True, is_causal: bool = False) -> Any:
    """`nn.MultiheadAttention` as a function, of inputs that are (length, batch, features)."""
def multi_margin_loss(input: Tensor, target: Tensor, p: int = 1, margin: float = 1.0, weight: Tensor | None = None, size_average: Any = None, reduce: Any = None, reduction: str = 'mean') -> Tensor:
    """The hinge loss of each wrong class against the right one, averaged over all classes."""
def multilabel_margin_loss(input: Tensor, target: Tensor, size_average: Any = None, reduce: Any = None, reduction: str = 'mean') -> Tensor:
    """The hinge loss of each wrong class against each right one. A -1 ends a row of `target`."""
def multilabel_soft_margin_loss(input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Any = None, reduce: Any = None, reduction: str = 'mean') -> Tensor:
    """The binary cross-entropy of logits, averaged over the classes in the last dimension."""
def nll_loss(input: Tensor, target: Tensor, weight: Tensor | None = None, size_average: Any = None, ignore_index: int = -100, reduce: Any = None, reduction: str = 'mean') -> Tensor:
    """The negative log-likelihood of the classes in `target`. `input` holds log-probabilities."""
def normalize(input: Tensor, p: float = 2.0, dim: Ints | None = 1, eps: float = 1e-12, *, out: Tensor | None = None, axis: Ints | None = 1) -> Tensor:
    """Divides `input` by its `p`-norm along `dim`, or by `eps` if that is greater."""
def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """The one-hot encoding of class indices, along a new last dimension."""
def pad(input: Tensor, pad: Ints, mode: str = 'constant', value: AnyNumber | None = None, *, out: Tensor | None = None) -> Tensor:
    """Pads dimensions by (before, after) pairs, last dimension first. Negative amounts crop."""
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-06, keepdim: bool = False, *, keepdims: bool = False) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dimension."""
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The `p`-norm distance of each pair of rows, in the order of a matrix's upper triangle."""
def pixel_shuffle(input: Tensor, upscale_factor: int, *, out: Tensor | None = None) -> Tensor:
    """Turns each group of `upscale_factor ** 2` channels into a square of pixels."""
def pixel_unshuffle(input: Tensor, downscale_factor: int, *, out: Tensor | None = None) -> Tensor:
    """Undoes `pixel_shuffle`."""
def poisson_nll_loss(input: Tensor, target: Tensor, log_input: bool = True, full: bool = False, size_average: Any = None, eps: float = 1e-08, reduce: Any = None, reduction: str = 'mean') -> Tensor:
    """The Poisson negative log-likelihood. `full` adds Stirling's estimate of `log(target!)`."""
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu`, with one slope or one for each channel."""
def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input`, or 0 where it is negative."""
def relu6(input: Tensor, inplace: bool = False) -> Any:
    """`hardtanh` from 0 to 6."""
def relu_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`relu`, in place."""
def rms_norm(input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """Divides by the root of the mean square over the last dimensions, and then scales."""
def rrelu(input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False) -> Tensor:
    """`leaky_relu`, whose slopes are random in training, and otherwise their mean."""
def rrelu_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`rrelu`, in place."""
def scaled_dot_product_attention(query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None, dropout_p: float = 0.0, is_causal: bool = False, *, scale: float | None = None, enable_gqa: bool = False) -> Tensor:
    """`softmax(query @ key.mT * scale) @ value`. In a bool mask, True means attend."""
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """The scaled ELU, whose constants preserve a mean of 0 and a variance of 1."""
def selu_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`selu`, in place."""
def sigmoid(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`1 / (1 + exp(-input))`."""
def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """`input * sigmoid(input)`."""
def smooth_l1_loss(input: Tensor, target: Tensor, size_average: Any = None, reduce: Any = None, reduction: str = 'mean', beta: float = 1.0) -> Tensor:
    """The smooth L1 loss: quadratic for absolute errors below `beta`, and linear above."""
def soft_margin_loss(input: Tensor, target: Tensor, size_average: Any = None, reduce: Any = None, reduction: str = 'mean') -> Tensor:
    """The logistic loss, `log(1 + exp(-target * input))`, for a `target` of 1 or -1."""
def softmax(input: Tensor, dim: int | None = None, dtype: DType | None = None, *, axis: int | None = None) -> Tensor:
    """`flowjit.softmax`. Without `dim`, it warns and takes 0 or 1, as PyTorch does."""
def softmin(input: Tensor, dim: int | None = None, *, dtype: DType | None = None, axis: int | None = None) -> Tensor:
    """`softmax(-input, dim)`."""
def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """`log(1 + exp(beta * input)) / beta`, or `input` where the exponent is over `threshold`."""
def softshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """Moves each element towards 0 by `lambd`, but not past it."""
def softsign(input: Tensor) -> Tensor:
    """`input / (1 + abs(input))`."""
def tanh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic tangent."""
def tanhshrink(input: Tensor) -> Tensor:
    """`input - tanh(input)`."""
def threshold(input: Tensor, threshold: Number, value: Number, inplace: bool = False) -> Tensor:
    """`input` where it is above `threshold`, and otherwise `value`."""
def threshold_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`threshold`, in place."""
def triplet_margin_loss(anchor: Tensor, positive: Tensor, negative: Tensor, margin: float = 1.0, p: float = 2.0, eps: float = 1e-06, swap: bool = False, size_average: Any = None, reduce: Any = None, reduction: str = 'mean') -> Tensor:
    """`triplet_margin_with_distance_loss`, with the `p`-norm as its distance."""
def triplet_margin_with_distance_loss(anchor: Tensor, positive: Tensor, negative: Tensor, *, distance_function: Any = None, margin: float = 1.0, swap: bool = False, reduction: str = 'mean') -> Tensor:
    """`max(0, margin + distance(anchor, positive) - distance(anchor, negative))`."""
def unfold(input: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1, *, out: Tensor | None = None) -> Tensor:
    """im2col: each patch of an image becomes a column, indexed by channel and then position."""
def upsample(input: Tensor, size: Any = None, scale_factor: Any = None, mode: str = 'nearest', align_corners: bool | None = None) -> Tensor:
    """The old name of `interpolate`."""
def upsample_bilinear(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    """`interpolate` with `mode="bilinear"` and `align_corners=True`."""
def upsample_nearest(input: Tensor, size: Any = None, scale_factor: Any = None) -> Tensor:
    """`interpolate` with `mode="nearest"`."""
native_channel_shuffle = channel_shuffle
