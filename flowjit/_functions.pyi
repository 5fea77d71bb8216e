# Generated from the ops' definitions by `make stubs`. Do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"
from collections.abc import Sequence
from flowjit.core import device as devices
from flowjit.core.arguments import Options
from flowjit.core.composite import Ints, Tensors
from flowjit.core.device import DeviceLike
from flowjit.core.generator import Generator
from flowjit.core.return_types import Histogram, HistogramDD, MantissaAndExponent, MinAndMax, QAndR, Reflections, SignAndLogarithm, SingularColumns, SolutionAndCoefficients, Unpacked, ValuesAndIndices
from flowjit.core.tensor import AnyNumber, Number, Operand, Size, Tensor
from flowjit.ir.dtypes import DType
from numpy.typing import NDArray
from typing import Any, Unpack, overload

BFloat16Tensor = Tensor
BoolTensor = Tensor
ByteTensor = Tensor
CharTensor = Tensor
DoubleTensor = Tensor
FloatTensor = Tensor
HalfTensor = Tensor
IntTensor = Tensor
LongTensor = Tensor
ShortTensor = Tensor
def _foreach_abs(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`abs` of each tensor. An argument that is a list has an item for each."""
def _foreach_abs_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`abs_` of each tensor. An argument that is a list has an item for each."""
def _foreach_acos(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`acos` of each tensor. An argument that is a list has an item for each."""
def _foreach_acos_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`acos_` of each tensor. An argument that is a list has an item for each."""
def _foreach_add(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`add` of each tensor. An argument that is a list has an item for each."""
def _foreach_add_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`add_` of each tensor. An argument that is a list has an item for each."""
def _foreach_addcdiv(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`addcdiv` of each tensor. An argument that is a list has an item for each."""
def _foreach_addcdiv_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`addcdiv_` of each tensor. An argument that is a list has an item for each."""
def _foreach_addcmul(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`addcmul` of each tensor. An argument that is a list has an item for each."""
def _foreach_addcmul_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`addcmul_` of each tensor. An argument that is a list has an item for each."""
def _foreach_asin(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`asin` of each tensor. An argument that is a list has an item for each."""
def _foreach_asin_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`asin_` of each tensor. An argument that is a list has an item for each."""
def _foreach_atan(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`atan` of each tensor. An argument that is a list has an item for each."""
def _foreach_atan_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`atan_` of each tensor. An argument that is a list has an item for each."""
def _foreach_ceil(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`ceil` of each tensor. An argument that is a list has an item for each."""
def _foreach_ceil_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`ceil_` of each tensor. An argument that is a list has an item for each."""
def _foreach_clamp_max(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`clamp_max` of each tensor. An argument that is a list has an item for each."""
def _foreach_clamp_max_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`clamp_max_` of each tensor. An argument that is a list has an item for each."""
def _foreach_clamp_min(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`clamp_min` of each tensor. An argument that is a list has an item for each."""
def _foreach_clamp_min_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`clamp_min_` of each tensor. An argument that is a list has an item for each."""
def _foreach_copy_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`copy_` of each tensor. An argument that is a list has an item for each."""
def _foreach_cos(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`cos` of each tensor. An argument that is a list has an item for each."""
def _foreach_cos_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`cos_` of each tensor. An argument that is a list has an item for each."""
def _foreach_cosh(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`cosh` of each tensor. An argument that is a list has an item for each."""
def _foreach_cosh_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`cosh_` of each tensor. An argument that is a list has an item for each."""
def _foreach_div(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`div` of each tensor. An argument that is a list has an item for each."""
def _foreach_div_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`div_` of each tensor. An argument that is a list has an item for each."""
def _foreach_erf(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`erf` of each tensor. An argument that is a list has an item for each."""
def _foreach_erf_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`erf_` of each tensor. An argument that is a list has an item for each."""
def _foreach_erfc(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`erfc` of each tensor. An argument that is a list has an item for each."""
def _foreach_erfc_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`erfc_` of each tensor. An argument that is a list has an item for each."""
def _foreach_exp(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`exp` of each tensor. An argument that is a list has an item for each."""
def _foreach_exp_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`exp_` of each tensor. An argument that is a list has an item for each."""
def _foreach_expm1(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`expm1` of each tensor. An argument that is a list has an item for each."""
def _foreach_expm1_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`expm1_` of each tensor. An argument that is a list has an item for each."""
def _foreach_floor(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`floor` of each tensor. An argument that is a list has an item for each."""
def _foreach_floor_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`floor_` of each tensor. An argument that is a list has an item for each."""
def _foreach_frac(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`frac` of each tensor. An argument that is a list has an item for each."""
def _foreach_frac_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`frac_` of each tensor. An argument that is a list has an item for each."""
def _foreach_lerp(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`lerp` of each tensor. An argument that is a list has an item for each."""
def _foreach_lerp_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`lerp_` of each tensor. An argument that is a list has an item for each."""
def _foreach_lgamma(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`lgamma` of each tensor. An argument that is a list has an item for each."""
def _foreach_lgamma_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`lgamma_` of each tensor. An argument that is a list has an item for each."""
def _foreach_log(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`log` of each tensor. An argument that is a list has an item for each."""
def _foreach_log10(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`log10` of each tensor. An argument that is a list has an item for each."""
def _foreach_log10_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`log10_` of each tensor. An argument that is a list has an item for each."""
def _foreach_log1p(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`log1p` of each tensor. An argument that is a list has an item for each."""
def _foreach_log1p_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`log1p_` of each tensor. An argument that is a list has an item for each."""
def _foreach_log2(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`log2` of each tensor. An argument that is a list has an item for each."""
def _foreach_log2_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`log2_` of each tensor. An argument that is a list has an item for each."""
def _foreach_log_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`log_` of each tensor. An argument that is a list has an item for each."""
def _foreach_max(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`max` of each tensor. An argument that is a list has an item for each."""
def _foreach_maximum(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`maximum` of each tensor. An argument that is a list has an item for each."""
def _foreach_maximum_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`maximum_` of each tensor. An argument that is a list has an item for each."""
def _foreach_minimum(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`minimum` of each tensor. An argument that is a list has an item for each."""
def _foreach_minimum_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`minimum_` of each tensor. An argument that is a list has an item for each."""
def _foreach_mul(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`mul` of each tensor. An argument that is a list has an item for each."""
def _foreach_mul_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`mul_` of each tensor. An argument that is a list has an item for each."""
def _foreach_neg(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`neg` of each tensor. An argument that is a list has an item for each."""
def _foreach_neg_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`neg_` of each tensor. An argument that is a list has an item for each."""
def _foreach_norm(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`norm` of each tensor. An argument that is a list has an item for each."""
def _foreach_pow(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`pow` of each tensor. An argument that is a list has an item for each."""
def _foreach_pow_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`pow_` of each tensor. An argument that is a list has an item for each."""
def _foreach_reciprocal(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`reciprocal` of each tensor. An argument that is a list has an item for each."""
def _foreach_reciprocal_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`reciprocal_` of each tensor. An argument that is a list has an item for each."""
def _foreach_round(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`round` of each tensor. An argument that is a list has an item for each."""
def _foreach_round_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`round_` of each tensor. An argument that is a list has an item for each."""
def _foreach_rsqrt(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`rsqrt` of each tensor. An argument that is a list has an item for each."""
def _foreach_rsqrt_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`rsqrt_` of each tensor. An argument that is a list has an item for each."""
def _foreach_sigmoid(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`sigmoid` of each tensor. An argument that is a list has an item for each."""
def _foreach_sigmoid_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`sigmoid_` of each tensor. An argument that is a list has an item for each."""
def _foreach_sign(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`sign` of each tensor. An argument that is a list has an item for each."""
def _foreach_sign_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`sign_` of each tensor. An argument that is a list has an item for each."""
def _foreach_sin(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`sin` of each tensor. An argument that is a list has an item for each."""
def _foreach_sin_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`sin_` of each tensor. An argument that is a list has an item for each."""
def _foreach_sinh(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`sinh` of each tensor. An argument that is a list has an item for each."""
def _foreach_sinh_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`sinh_` of each tensor. An argument that is a list has an item for each."""
def _foreach_sqrt(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`sqrt` of each tensor. An argument that is a list has an item for each."""
def _foreach_sqrt_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`sqrt_` of each tensor. An argument that is a list has an item for each."""
def _foreach_sub(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`sub` of each tensor. An argument that is a list has an item for each."""
def _foreach_sub_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`sub_` of each tensor. An argument that is a list has an item for each."""
def _foreach_tan(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`tan` of each tensor. An argument that is a list has an item for each."""
def _foreach_tan_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`tan_` of each tensor. An argument that is a list has an item for each."""
def _foreach_tanh(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`tanh` of each tensor. An argument that is a list has an item for each."""
def _foreach_tanh_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`tanh_` of each tensor. An argument that is a list has an item for each."""
def _foreach_trunc(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`trunc` of each tensor. An argument that is a list has an item for each."""
def _foreach_trunc_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`trunc_` of each tensor. An argument that is a list has an item for each."""
def _foreach_zero_(tensors: Tensors, *args: Any, **kwargs: Any) -> tuple[Tensor, ...]:
    """`zero_` of each tensor. An argument that is a list has an item for each."""
def _sample_dirichlet(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Dirichlet samples for the concentrations along the last dimension, with gradients."""
def _standard_gamma(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Gamma samples with the shapes `input` and a rate of 1. They have implicit gradients."""
def _standard_gamma_grad(input: Tensor, output: Tensor) -> Tensor:
    """The derivative of the gamma sample `output` by its shape `input`, at a fixed quantile."""
def abs(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The absolute value."""
def abs_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.abs_`."""
def acos(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse cosine."""
def acos_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.acos_`."""
def acosh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic cosine."""
def acosh_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.acosh_`."""
def adaptive_avg_pool1d(input: Tensor, output_size: Any) -> Tensor:
    """Average pooling, with the windows chosen to give a result of `output_size`."""
def adaptive_max_pool1d(input: Tensor, output_size: Any) -> tuple[Tensor, ...]:
    """`nn.functional.adaptive_max_pool1d`, with the indices."""
def add(input: Operand, other: Operand, *, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    """`input + alpha * other`."""
def addbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2).sum(0)`."""
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: AnyNumber = 1, out: Tensor | None = None) -> Tensor:
    """`input + value * tensor1 / tensor2`."""
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: AnyNumber = 1, out: Tensor | None = None) -> Tensor:
    """`input + value * tensor1 * tensor2`."""
def addmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    """`beta * input + alpha * mm(mat1, mat2)`."""
def addmv(input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    """`beta * input + alpha * mv(mat, vec)`."""
def addmv_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.addmv_`."""
def addr(input: Tensor, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    """`beta * input + alpha * outer(vec1, vec2)`."""
def adjoint(input: Tensor) -> Tensor:
    """The conjugate, with the last two dimensions swapped."""
def alias_copy(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """A contiguous copy."""
def all(input: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False, *, out: Tensor | None = None, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
    """Whether every element over `dim`, or over all dimensions, is nonzero."""
def allclose(input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> bool:
    """Whether `isclose` holds everywhere."""
def alpha_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """`nn.functional.alpha_dropout`."""
def alpha_dropout_(input: Tensor, p: float, train: bool) -> Tensor:
    """`nn.functional.alpha_dropout`, in place."""
def amax(input: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False, *, out: Tensor | None = None, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
    """The maximum over `dim`, or over all dimensions. Any NaN makes the result NaN."""
def amin(input: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False, *, out: Tensor | None = None, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
    """The minimum over `dim`, or over all dimensions. Any NaN makes the result NaN."""
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False, out: Sequence[Tensor] | None = None, axis: int | None = None, keepdims: bool = False) -> MinAndMax:
    """`amin` and `amax`."""
def angle(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The angle of a complex number, in radians. A negative real number has π, and others 0."""
def any(input: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False, *, out: Tensor | None = None, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
    """Whether some element over `dim`, or over all dimensions, is nonzero."""
def arange(start: Number | None = None, end: Number | None = None, step: Number = 1, **options: Unpack[Options]) -> Tensor:
    """`arange(end)` or `arange(start, end, step)`: the values in [start, end), `step` apart."""
def arccos_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.arccos_`."""
def arccosh_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.arccosh_`."""
def arcsin_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.arcsin_`."""
def arcsinh_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.arcsinh_`."""
def arctan_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.arctan_`."""
def arctanh_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.arctanh_`."""
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Tensor | None = None, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The index of the first maximum or NaN along `dim`, or in the flattened tensor."""
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Tensor | None = None, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The index of the first minimum or NaN along `dim`, or in the flattened tensor."""
def argsort(input: Tensor, dim: int = -1, descending: bool = False, stable: bool | None = False, *, out: Tensor | None = None, axis: int = -1) -> Tensor:
    """The indices of `sort`."""
def argwhere(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The indices of the nonzero elements, one row each. The same as `nonzero`."""
def as_strided(input: Tensor, size: Any, stride: Any, storage_offset: int | None = None) -> Tensor:
    """A view with any size, strides and offset that stay within the storage of `input`."""
def as_strided_(input: Tensor, size: Ints, stride: Ints, storage_offset: int | None = None) -> Tensor:
    """`as_strided`, in place. It has no gradient."""
def as_strided_copy(input: Tensor, *args: Any, out: Tensor | Sequence[Tensor] | None = None, **kwargs: Any) -> Any:
    """`as_strided`, as a contiguous copy."""
def as_strided_scatter(input: Tensor, src: Tensor, size: Ints, stride: Ints, storage_offset: int | None = None) -> Tensor:
    """A copy of `input` whose `as_strided` is `src`. The copy has the same strides and offset."""
def as_tensor(data: Any, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Like `tensor`, but shares the memory of a tensor, a NumPy array or a CUDA array if it can."""
def asarray(obj: Any, *, dtype: DType | None = None, device: Any = None, copy: bool | None = None, requires_grad: bool | None = None) -> Tensor:
    """A tensor from any array, buffer or list. With `copy=False`, it raises if it must copy."""
def asin(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse sine."""
def asin_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.asin_`."""
def asinh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic sine."""
def asinh_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.asinh_`."""
def atan(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse tangent."""
def atan2(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The arctangent of `input / other`, in the quadrant of the point (`other`, `input`)."""
def atan_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.atan_`."""
def atanh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse hyperbolic tangent."""
def atanh_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.atanh_`."""
def atleast_1d(*tensors: Any) -> Any:
    """Each tensor, with dimensions of length 1 added until it has 1."""
def atleast_2d(*tensors: Any) -> Any:
    """Each tensor, with dimensions of length 1 added until it has 2."""
def atleast_3d(*tensors: Any) -> Any:
    """Each tensor, with dimensions of length 1 added until it has 3."""
def avg_pool1d(input: Tensor, kernel_size: Ints, stride: Any = None, padding: Ints = 0, ceil_mode: bool = False, count_include_pad: bool = True, divisor_override: int | None = None) -> Tensor:
    """Average pooling: the mean of each window."""
def baddbmm(input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    """`beta * input + alpha * bmm(batch1, batch2)`."""
def bartlett_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """A triangle that starts at 0."""
def batch_norm(input: Tensor, weight: Tensor | None, bias: Tensor | None, running_mean: Tensor | None, running_var: Tensor | None, training: bool, momentum: float, eps: float, cudnn_enabled: bool) -> Tensor:
    """`nn.functional.batch_norm`, with the parameters before the statistics."""
def bernoulli(input: Tensor, p: float | None = None, *, generator: Generator | None = None, out: Tensor | None = None) -> Tensor:
    """Bernoulli samples: 1 with probability `input`, or `p` if that is given, and otherwise 0."""
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input1 @ weight[k] @ input2 + bias[k]` for each output `k`, over the last dimensions."""
def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """Counts the occurrences of each non-negative integer, or sums their `weights`."""
def binomial(count: Tensor, prob: Tensor, generator: Generator | None = None) -> Tensor:
    """The number of successes in `count` trials, each with the probability `prob`."""
def bitwise_and(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input & other`."""
def bitwise_left_shift(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input << other`, and 0 if the count is out of range."""
def bitwise_not(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`~input`."""
def bitwise_or(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input | other`."""
def bitwise_right_shift(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input >> other`. If the count is out of range, only the sign is left."""
def bitwise_xor(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input ^ other`."""
def blackman_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """Blackman's sum of three cosines."""
def block_diag(*tensors: Tensor) -> Tensor:
    """The block-diagonal matrix of these matrices."""
def bmm(input: Tensor, mat2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The batched matrix product of two 3-D tensors. It does not broadcast."""
def broadcast_shapes(*shapes: Any) -> Size:
    """The shape that these broadcast to."""
def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Each tensor, expanded to the shape that they broadcast to."""
def broadcast_to(input: Tensor, size: Any) -> Tensor:
    """`input.expand(size)`."""
def bucketize(input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False, out: Tensor | None = None) -> Tensor:
    """`searchsorted` in one vector of `boundaries`."""
def cartesian_prod(*tensors: Tensor) -> Tensor:
    """The Cartesian product of vectors, with a row for each combination."""
def cat(tensors: Tensors, dim: int = 0, *, out: Tensor | None = None, axis: int = 0) -> Tensor:
    """Concatenates the tensors along `dim`."""
def cdist(x1: Tensor, x2: Tensor, p: float = 2.0, compute_mode: str = 'use_mm_for_euclid_dist_if_necessary', *, out: Tensor | None = None) -> Tensor:
    """The `p`-norm distance from each row of `x1` to each of `x2`. `compute_mode` is ignored."""
def ceil(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Rounds up to an integer."""
def ceil_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.ceil_`."""
def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """`input`, or `alpha * expm1(input / alpha)` where it is negative."""
def celu_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`celu`, in place."""
def channel_shuffle(input: Tensor, groups: int, *, out: Tensor | None = None) -> Tensor:
    """Interleaves the channels of `groups` equal groups."""
def cholesky(input: Tensor, upper: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The Cholesky factor L with `L @ L.mH = input`, or `L.mH` if `upper`. Reads that triangle."""
def cholesky_inverse(input: Tensor, upper: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is `input`."""
def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False, *, out: Tensor | None = None) -> Tensor:
    """Solves `A @ X = input`, given the Cholesky factor `input2` of `A`."""
def chunk(input: Tensor, chunks: int, dim: int = 0, *, axis: int = 0) -> tuple[Tensor, ...]:
    """`split` into at most `chunks` views."""
def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None, *, out: Tensor | None = None) -> Tensor:
    """Clamps each element to the range from `min` to `max`, in that order. NaN propagates."""
def clamp_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.clamp_`."""
def clamp_max(input: Tensor, max: Operand, *, out: Tensor | None = None) -> Tensor:
    """`clamp` with an upper limit."""
def clamp_max_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.clamp_max_`."""
def clamp_min(input: Tensor, min: Operand, *, out: Tensor | None = None) -> Tensor:
    """`clamp` with a lower limit."""
def clamp_min_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.clamp_min_`."""
def clip_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.clip_`."""
def clone(input: Tensor, *, memory_format: devices.memory_format = ...) -> Tensor:
    """A copy in new memory."""
def column_stack(tensors: Tensors, *, out: Tensor | None = None) -> Tensor:
    """`cat` along the second dimension. A vector is a column."""
def combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    """A row for each choice of `r` elements, in the order of `itertools.combinations`."""
def complex(real: Tensor, imag: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The complex numbers with these real and imaginary parts."""
def conj(input: Tensor) -> Tensor:
    """The complex conjugate, in new memory. For a real tensor, it is `input` itself."""
def conj_physical(input: Tensor) -> Tensor:
    """The same as `conj`."""
def conj_physical_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.conj_physical_`."""
def constant_pad_nd(input: Tensor, pad: Ints, value: AnyNumber = 0, *, out: Tensor | None = None) -> Tensor:
    """`nn.functional.pad` with a constant."""
def conv1d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1, padding: Any = 0, dilation: Ints = 1, groups: int = 1, *, out: Tensor | None = None) -> Tensor:
    """Convolves `input` with the filters in `weight`. As in PyTorch, they are not flipped."""
def conv2d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1, padding: Any = 0, dilation: Ints = 1, groups: int = 1, *, out: Tensor | None = None) -> Tensor:
    """Convolves `input` with the filters in `weight`. As in PyTorch, they are not flipped."""
def conv3d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1, padding: Any = 0, dilation: Ints = 1, groups: int = 1, *, out: Tensor | None = None) -> Tensor:
    """Convolves `input` with the filters in `weight`. As in PyTorch, they are not flipped."""
def conv_transpose1d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1, padding: Ints = 0, output_padding: Ints = 0, groups: int = 1, dilation: Ints = 1, *, out: Tensor | None = None) -> Tensor:
    """A transposed convolution: the input gradient of the convolution with these arguments."""
def conv_transpose2d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1, padding: Ints = 0, output_padding: Ints = 0, groups: int = 1, dilation: Ints = 1, *, out: Tensor | None = None) -> Tensor:
    """A transposed convolution: the input gradient of the convolution with these arguments."""
def conv_transpose3d(input: Tensor, weight: Tensor, bias: Tensor | None = None, stride: Ints = 1, padding: Ints = 0, output_padding: Ints = 0, groups: int = 1, dilation: Ints = 1, *, out: Tensor | None = None) -> Tensor:
    """A transposed convolution: the input gradient of the convolution with these arguments."""
def copysign(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The magnitude of `input` with the sign of `other`."""
def corrcoef(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The matrix of Pearson correlation coefficients of the rows."""
def cos(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The cosine of an angle in radians."""
def cos_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.cos_`."""
def cosh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic cosine."""
def cosh_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.cosh_`."""
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-08, *, axis: int = 1) -> Tensor:
    """The cosine similarity of the vectors along `dim`. Norms are clamped to at least `eps`."""
def count_nonzero(input: Tensor, dim: Ints | None = None, *, out: Tensor | None = None, axis: Ints | None = None) -> Tensor:
    """The number of nonzero elements over `dim`, or over all dimensions."""
def cov(input: Tensor, *, correction: float = 1, fweights: Tensor | None = None, aweights: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    """The covariance matrix of the rows, with optional frequency and reliability weights."""
def cross(input: Tensor, other: Tensor, dim: int | None = None, *, out: Tensor | None = None, axis: int | None = None) -> Tensor:
    """The cross products of the vectors along `dim`: by default the first of size 3."""
@overload
def cummax(input: Tensor, dim: int, *, out: Sequence[Tensor] | None = None) -> ValuesAndIndices:
    """The cumulative maximum along `dim`, and its index. Ties give the last index."""
@overload
def cummax(input: Tensor, *, axis: int, out: Sequence[Tensor] | None = None) -> ValuesAndIndices:
    """The cumulative maximum along `dim`, and its index. Ties give the last index."""
@overload
def cummin(input: Tensor, dim: int, *, out: Sequence[Tensor] | None = None) -> ValuesAndIndices:
    """The cumulative minimum along `dim`, and its index. Ties give the last index."""
@overload
def cummin(input: Tensor, *, axis: int, out: Sequence[Tensor] | None = None) -> ValuesAndIndices:
    """The cumulative minimum along `dim`, and its index. Ties give the last index."""
@overload
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None, out: Tensor | None = None) -> Tensor:
    """The running product along `dim`. Bools and integers give int64."""
@overload
def cumprod(input: Tensor, *, axis: int, dtype: DType | None = None, out: Tensor | None = None) -> Tensor:
    """The running product along `dim`. Bools and integers give int64."""
@overload
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None, out: Tensor | None = None) -> Tensor:
    """The running sum along `dim`. Bools and integers give int64."""
@overload
def cumsum(input: Tensor, *, axis: int, dtype: DType | None = None, out: Tensor | None = None) -> Tensor:
    """The running sum along `dim`. Bools and integers give int64."""
def cumulative_trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1, out: Tensor | None = None, axis: int = -1) -> Tensor:
    """The cumulative integral of `y` along `dim`, by the trapezoidal rule."""
def deg2rad(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Converts degrees to radians."""
def deg2rad_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.deg2rad_`."""
def det(A: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The determinant of each matrix in the last two dimensions."""
def detach(input: Tensor) -> Tensor:
    """A tensor that shares this one's memory, and is not part of the autograd graph."""
def detach_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.detach_`."""
def detach_copy(input: Tensor, *args: Any, out: Tensor | Sequence[Tensor] | None = None, **kwargs: Any) -> Any:
    """`detach`, as a contiguous copy."""
def diag(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """The matrix with a vector on that diagonal, or that diagonal of a matrix."""
def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1, *, out: Tensor | None = None) -> Tensor:
    """Diagonal matrices in `dim1` and `dim2`, filled from the last dimension of `input`."""
def diagflat(input: Tensor, offset: int = 0, *, out: Tensor | None = None) -> Tensor:
    """The matrix with the flattened `input` on that diagonal."""
def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """The diagonal of two dimensions, `offset` above the main one, as the last dimension."""
def diagonal_copy(input: Tensor, *args: Any, out: Tensor | Sequence[Tensor] | None = None, **kwargs: Any) -> Any:
    """`diagonal`, as a contiguous copy."""
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1, *, out: Tensor | None = None) -> Tensor:
    """A copy of `input` whose `diagonal` is `src`."""
def diff(input: Tensor, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None, *, out: Tensor | None = None, axis: int = -1) -> Tensor:
    """The `n`th forward difference along `dim`. For bools, the difference is `!=`."""
def digamma(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The derivative of `lgamma`."""
def dist(input: Tensor, other: Tensor, p: float = 2, *, out: Tensor | None = None) -> Tensor:
    """The `p`-norm of `input - other`."""
def div(input: Operand, other: Operand, *, rounding_mode: str | None = None, out: Tensor | None = None) -> Tensor:
    """`input / other`, exact or rounded by "floor" or "trunc"."""
def dot(input: Tensor, tensor: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inner product of two vectors."""
def dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """`nn.functional.dropout`."""
def dropout_(input: Tensor, p: float, train: bool) -> Tensor:
    """`nn.functional.dropout`, in place."""
def dsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """`tensor_split` along the third dimension. Sections must be equal."""
def dstack(tensors: Tensors, *, out: Tensor | None = None) -> Tensor:
    """`cat` along the third dimension."""
def einsum(*given: Any) -> Tensor:
    """Einstein summation, as in `einsum("ij,jk->ik", a, b)`.

    It contracts the operands in pairs, starting with the pair whose result is smallest."""
def embedding(weight: Tensor, indices: Tensor, padding_idx: int = -1, scale_grad_by_freq: bool = False, sparse: bool = False) -> Tensor:
    """`nn.functional.embedding`, with the table first. A negative `padding_idx` is none."""
def empty(*sizes: Any, size: Any = None, **options: Unpack[Options]) -> Tensor:
    """An uninitialised tensor."""
def empty_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    """`empty`, with the shape, dtype, device and memory format of `input`."""
def empty_permuted(size: Ints, physical_layout: Ints, **options: Unpack[Options]) -> Tensor:
    """An uninitialised tensor whose dimensions lie in memory in the order `physical_layout`."""
def empty_strided(size: Ints, stride: Ints, **options: Unpack[Options]) -> Tensor:
    """An uninitialised tensor with these strides."""
def eq(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input == other`."""
def equal(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes and all elements are equal."""
def erf(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The error function."""
def erf_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.erf_`."""
def erfc(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`1 - erf(input)`, computed without cancellation."""
def erfc_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.erfc_`."""
def erfinv(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse of `erf`."""
def exp(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """e to the power of each element."""
def exp2(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """2 to the power of each element."""
def exp2_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.exp2_`."""
def exp_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.exp_`."""
def expand_copy(input: Tensor, *args: Any, out: Tensor | Sequence[Tensor] | None = None, **kwargs: Any) -> Any:
    """`expand`, as a contiguous copy."""
def expm1(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`exp(input) - 1`, accurate near 0."""
def expm1_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.expm1_`."""
def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    """The `n` by `m` identity matrix. `m` defaults to `n`."""
def feature_alpha_dropout(input: Tensor, p: float, train: bool) -> Tensor:
    """`nn.functional.feature_alpha_dropout`."""
def feature_alpha_dropout_(input: Tensor, p: float, train: bool) -> Tensor:
    """`nn.functional.feature_alpha_dropout`, in place."""
def fill(input: Tensor, value: Operand) -> Tensor:
    """`Tensor.fill_` on a copy."""
def fill_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.fill_`."""
def fix_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.fix_`."""
def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merges the dimensions from `start_dim` to `end_dim`."""
def flip(input: Tensor, *listed: Any, dims: Any = None, out: Tensor | None = None) -> Tensor:
    """A copy with these dimensions in reverse."""
def fliplr(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`flip` of the second dimension."""
def flipud(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`flip` of the first dimension."""
def float_power(input: Operand, exponent: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input ** exponent`, in float64 or complex128."""
def floor(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Rounds down to an integer."""
def floor_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.floor_`."""
def floor_divide(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input // other`, rounded down."""
def fmax(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The elementwise maximum. If just one operand is NaN, the result is the other."""
def fmin(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The elementwise minimum. If just one operand is NaN, the result is the other."""
def fmod(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The remainder with the sign of `input`."""
def frac(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`input - trunc(input)`."""
def frac_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.frac_`."""
def frexp(input: Tensor, *, out: Sequence[Tensor] | None = None) -> MantissaAndExponent:
    """Splits each element into a mantissa, of magnitude in [0.5, 1), and a base-2 exponent."""
def from_dlpack(ext_tensor: Any, *, device: DeviceLike = None, copy: bool | None = None) -> Tensor:
    """A tensor that shares the memory of another library's array, or of a DLPack capsule.

    It is a copy if `copy` is true, or if `device` is another one; `copy=False` then raises. Memory
    that its library holds to be immutable, as JAX does, gives a tensor that refuses writes."""
def from_numpy(ndarray: NDArray[Any]) -> Tensor:
    """A tensor that shares the array's memory. A read-only array gives a read-only tensor."""
def frombuffer(buffer: Any, *, dtype: DType, count: int = -1, offset: int = 0, requires_grad: bool = False) -> Tensor:
    """A vector over the bytes of `buffer`. They are copied if read-only or not aligned."""
def full(size: Any, fill_value: Operand, **options: Unpack[Options]) -> Tensor:
    """A tensor filled with `fill_value`. The default dtype is inferred from that value."""
def full_like(input: Tensor, fill_value: Operand, **options: Unpack[Options]) -> Tensor:
    """`full`, with the shape, dtype, device and memory format of `input`."""
@overload
def gather(input: Tensor, dim: int, index: Tensor, *, sparse_grad: bool = False, out: Tensor | None = None) -> Tensor:
    """Gathers along `dim`. For `dim=1`, `result[i, j] = input[i, index[i, j]]`."""
@overload
def gather(input: Tensor, *, axis: int, index: Tensor, sparse_grad: bool = False, out: Tensor | None = None) -> Tensor:
    """Gathers along `dim`. For `dim=1`, `result[i, j] = input[i, index[i, j]]`."""
def gcd(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The greatest common divisor, and 0 for two zeros."""
def gcd_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.gcd_`."""
def ge(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input >= other`."""
def geqrf(input: Tensor, *, out: Sequence[Tensor] | None = None) -> Reflections:
    """The QR decomposition in LAPACK's form: R, with Householder vectors below it, and scales."""
def get_default_dtype() -> DType:
    """The default floating-point dtype, which Python floats are converted to."""
def get_device(input: Tensor) -> int:
    """The index of the tensor's GPU, or -1 on the CPU."""
def gradient(input: Tensor, *, spacing: Any = None, dim: Ints | None = None, edge_order: int = 1, axis: Ints | None = None) -> tuple[Tensor, ...]:
    """Estimates the derivative along each of `dim` by second-order central differences."""
def grid_sampler(input: Tensor, grid: Tensor, interpolation_mode: int, padding_mode: int, align_corners: bool) -> Tensor:
    """`nn.functional.grid_sample`, with numbers for the modes."""
def group_norm(input: Tensor, num_groups: int, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-05, cudnn_enabled: bool = True) -> Tensor:
    """`nn.functional.group_norm`."""
def gt(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input > other`."""
def hamming_window(window_length: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **options: Unpack[Options]) -> Tensor:
    """`alpha`, minus `beta` times one period of a cosine."""
def hann_window(window_length: int, periodic: bool = True, **options: Unpack[Options]) -> Tensor:
    """A raised cosine. A `periodic` window suits `stft`, and a symmetric one a filter."""
def hardshrink(input: Tensor, lambd: float = 0.5) -> Tensor:
    """`input`, or 0 where it is within `lambd` of 0."""
def heaviside(input: Tensor, values: Tensor, *, out: Tensor | None = None) -> Tensor:
    """0 where `input` is negative, `values` where it is zero, and 1 where it is positive."""
def histc(input: Tensor, bins: int = 100, min: float = 0, max: float = 0, *, out: Tensor | None = None) -> Tensor:
    """A histogram of `bins` equal bins from `min` to `max`, by default the range of `input`."""
def histogram(input: Tensor, bins: Any = 100, *, range: Any = None, weight: Tensor | None = None, density: bool = False, out: Sequence[Tensor] | None = None) -> Histogram:
    """The count, or the sum of `weight`, in each bin. `bins` is their number or their edges."""
def histogramdd(input: Tensor, bins: Any, *, range: Any = None, weight: Tensor | None = None, density: bool = False) -> HistogramDD:
    """`histogram` of points whose coordinates lie along the last dimension."""
def hsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """`tensor_split` along the second dimension, or the only one. Sections must be equal."""
def hstack(tensors: Tensors, *, out: Tensor | None = None) -> Tensor:
    """`cat` along the second dimension, or the only one."""
def hypot(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`sqrt(input ** 2 + other ** 2)`, computed without overflow."""
def i0(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The modified Bessel function of the first kind and order 0."""
def i0_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.i0_`."""
def igamma(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The regularised lower incomplete gamma function. Only `other` has a gradient."""
def igammac(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`1 - igamma(input, other)`, computed without cancellation in the upper tail."""
def imag(input: Tensor) -> Tensor:
    """A view of the imaginary part of a complex tensor."""
@overload
def index_add(input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    """Adds `alpha` times the slices of `source` to the slices along `dim` that `index` lists."""
@overload
def index_add(input: Tensor, *, axis: int, index: Tensor, source: Tensor, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    """Adds `alpha` times the slices of `source` to the slices along `dim` that `index` lists."""
@overload
def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Writes the slices of `source` to the slices along `dim` that `index` lists."""
@overload
def index_copy(input: Tensor, *, axis: int, index: Tensor, source: Tensor, out: Tensor | None = None) -> Tensor:
    """Writes the slices of `source` to the slices along `dim` that `index` lists."""
@overload
def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand, *, out: Tensor | None = None) -> Tensor:
    """Sets the slices along `dim` that `index` lists to `value`."""
@overload
def index_fill(input: Tensor, *, axis: int, index: Tensor, value: Operand, out: Tensor | None = None) -> Tensor:
    """Sets the slices along `dim` that `index` lists to `value`."""
def index_put(input: Tensor, indices: Tensors, values: Tensor, accumulate: bool = False) -> Tensor:
    """`index_put_` on a copy."""
def index_put_(input: Tensor, indices: Tensors, values: Tensor, accumulate: bool = False) -> Tensor:
    """`input[indices] = values`, or with `accumulate`, `+=`. Duplicate indices all accumulate.

    As in those, `values` is cast to the dtype of `input`, but is not added to a lower kind."""
@overload
def index_reduce(input: Tensor, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True, out: Tensor | None = None) -> Tensor:
    """`scatter_reduce`, for the slices along `dim` that `index` lists."""
@overload
def index_reduce(input: Tensor, *, axis: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True, out: Tensor | None = None) -> Tensor:
    """`scatter_reduce`, for the slices along `dim` that `index` lists."""
@overload
def index_select(input: Tensor, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Selects the slices along `dim` at the indices in `index`."""
@overload
def index_select(input: Tensor, *, axis: int, index: Tensor, out: Tensor | None = None) -> Tensor:
    """Selects the slices along `dim` at the indices in `index`."""
def inner(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inner product over the last dimension of each operand."""
def instance_norm(input: Tensor, weight: Tensor | None, bias: Tensor | None, running_mean: Tensor | None, running_var: Tensor | None, training: bool, momentum: float, eps: float, cudnn_enabled: bool) -> Tensor:
    """`nn.functional.instance_norm`, with the parameters before the statistics."""
def inverse(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The inverse of each matrix. An alias of `linalg.inv`."""
def is_complex(input: Tensor) -> bool:
    """Whether the dtype is a complex one."""
def is_conj(input: Tensor) -> bool:
    """False, since no tensor defers a conjugation or a negation."""
def is_floating_point(input: Tensor) -> bool:
    """Whether the dtype is a floating-point one."""
def is_nonzero(input: Tensor) -> bool:
    """Whether the only element is not zero."""
def is_same_size(input: Tensor, other: Tensor) -> bool:
    """Whether the shapes are equal."""
def is_signed(input: Tensor) -> bool:
    """Whether the dtype has negative numbers."""
def is_tensor(obj: object) -> bool:
    """Whether `obj` is a flowjit Tensor."""
def isclose(input: Tensor, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> Tensor:
    """Whether `abs(input - other) <= atol + rtol * abs(other)`, or the two are equal."""
def isfinite(input: Tensor) -> Tensor:
    """Whether each element is neither infinite nor NaN."""
def isin(elements: Operand, test_elements: Operand, *, assume_unique: bool = False, invert: bool = False, out: Tensor | None = None) -> Tensor:
    """Whether each of `elements` is one of `test_elements`."""
def isinf(input: Tensor) -> Tensor:
    """Whether each element is infinite, of either sign."""
def isnan(input: Tensor) -> Tensor:
    """Whether each element is NaN."""
def isneginf(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Whether each element is negative infinity."""
def isposinf(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Whether each element is positive infinity."""
def isreal(input: Tensor) -> Tensor:
    """Whether the imaginary part of each element is zero."""
def istft(input: Tensor, n_fft: int, hop_length: int | None = None, win_length: int | None = None, window: Tensor | None = None, center: bool = True, normalized: bool = False, onesided: bool | None = None, length: int | None = None, return_complex: bool = False) -> Tensor:
    """The signal whose `stft` with these arguments is nearest to `input`, in least squares.

    It is cut, or padded with zeros, to `length`. Each sample must be in a window that is not 0."""
def kaiser_window(window_length: int, periodic: bool = True, beta: float = 12.0, **options: Unpack[Options]) -> Tensor:
    """Kaiser's window, which narrows as `beta` grows."""
def kron(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The Kronecker product: a block of `other` for each element of `input`."""
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False, *, out: Sequence[Tensor] | None = None, axis: int = -1, keepdims: bool = False) -> ValuesAndIndices:
    """The `k`th smallest element along `dim`, counted from 1, and its index."""
def layer_norm(input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, bias: Tensor | None = None, eps: float = 1e-05, cudnn_enable: bool = True) -> Tensor:
    """`nn.functional.layer_norm`."""
def lcm(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The least common multiple, or 0 if either operand is 0."""
def lcm_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.lcm_`."""
def ldexp(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input * 2 ** other`."""
def ldexp_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.ldexp_`."""
def le(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input <= other`."""
def lerp(input: Tensor, end: Tensor, weight: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input + weight * (end - input)`."""
def lgamma(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of the absolute value of the gamma function."""
def linspace(start: AnyNumber, end: AnyNumber, steps: int, **options: Unpack[Options]) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`."""
def log(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The natural logarithm."""
def log10(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm to base 10."""
def log10_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.log10_`."""
def log1p(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`log(1 + input)`, accurate near 0."""
def log1p_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.log1p_`."""
def log2(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm to base 2."""
def log2_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.log2_`."""
def log_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.log_`."""
@overload
def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """`log(softmax(input, dim))`, computed without underflow."""
@overload
def log_softmax(input: Tensor, *, axis: int, dtype: DType | None = None) -> Tensor:
    """`log(softmax(input, dim))`, computed without underflow."""
def logaddexp(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`log(exp(input) + exp(other))`, computed without overflow."""
def logaddexp2(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`log2(2 ** input + 2 ** other)`, computed without overflow."""
@overload
def logcumsumexp(input: Tensor, dim: int, *, out: Tensor | None = None) -> Tensor:
    """`log(cumsum(exp(input), dim))`, computed without overflow."""
@overload
def logcumsumexp(input: Tensor, *, axis: int, out: Tensor | None = None) -> Tensor:
    """`log(cumsum(exp(input), dim))`, computed without overflow."""
def logdet(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of `det`: NaN if that is real and negative."""
def logical_and(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Whether both elements are nonzero."""
def logical_not(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Whether each element is zero."""
def logical_or(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Whether either element is nonzero."""
def logical_xor(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """Whether exactly one element is nonzero."""
def logit(input: Tensor, eps: float | None = None, *, out: Tensor | None = None) -> Tensor:
    """The inverse of `sigmoid`. With `eps`, `input` is first clamped to [eps, 1 - eps]."""
def logit_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.logit_`."""
def logspace(start: AnyNumber, end: AnyNumber, steps: int, base: float = 10.0, **options: Unpack[Options]) -> Tensor:
    """`base` to the power of each value of `linspace`."""
@overload
def logsumexp(input: Tensor, dim: Ints, keepdim: bool = False, *, out: Tensor | None = None, keepdims: bool = False) -> Tensor:
    """`log(exp(input).sum(dim))`, computed without overflow."""
@overload
def logsumexp(input: Tensor, *, axis: Ints, keepdim: bool = False, out: Tensor | None = None, keepdims: bool = False) -> Tensor:
    """`log(exp(input).sum(dim))`, computed without overflow."""
def lt(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input < other`."""
def lu(A: Tensor, pivot: bool = True, get_infos: bool = False, *, out: Sequence[Tensor] | None = None) -> tuple[Tensor, ...]:
    """`linalg.lu_factor`, or with `get_infos`, `linalg.lu_factor_ex`. Neither raises here."""
def lu_solve(input: Tensor, LU_data: Tensor, LU_pivots: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`linalg.lu_solve`, with the right-hand side first."""
def lu_unpack(LU_data: Tensor, LU_pivots: Tensor, unpack_data: bool = True, unpack_pivots: bool = True, *, out: Sequence[Tensor] | None = None) -> Unpacked:
    """Unpacks the results of `linalg.lu_factor` into `P`, `L` and `U`."""
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """A copy of `input` with `value` where `mask` is true. The two tensors broadcast together."""
def masked_fill_(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """Writes `value` to `input` where `mask` is true. `mask` broadcasts to the shape of `input`."""
def masked_scatter(input: Tensor, mask: Tensor, source: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`masked_scatter_` on a copy. `input` and `mask` broadcast together."""
def masked_select(input: Tensor, mask: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The elements where `mask` is true, as a 1-D tensor. `input` and `mask` broadcast together."""
def matmul(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The matrix product over the last two dimensions. It accepts vectors, and broadcasts batches."""
def matrix_exp(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The matrix exponential, by scaling and squaring with a Taylor series."""
def matrix_power(input: Tensor, n: int, *, out: Tensor | None = None) -> Tensor:
    """The `n`th power of a square matrix. A negative `n` gives powers of the inverse."""
@overload
def max(input: Tensor, dim: int, keepdim: bool = False, *, out: Sequence[Tensor] | None = None, keepdims: bool = False) -> ValuesAndIndices:
    """The maximum; with `dim`, the maxima and their first indices; with `other`, `maximum`."""
@overload
def max(input: Tensor, *, axis: int, keepdim: bool = False, out: Sequence[Tensor] | None = None, keepdims: bool = False) -> ValuesAndIndices:
    """The maximum; with `dim`, the maxima and their first indices; with `other`, `maximum`."""
@overload
def max(input: Tensor, other: Tensor = ..., *, out: Tensor | None = None) -> Tensor:
    """The maximum; with `dim`, the maxima and their first indices; with `other`, `maximum`."""
def max_pool1d(input: Tensor, kernel_size: Ints, stride: Any = None, padding: Ints = 0, dilation: Ints = 1, ceil_mode: bool = False, return_indices: bool = False) -> Any:
    """Max pooling. `return_indices` adds each first maximum's index in its flattened plane."""
def max_pool2d(input: Tensor, kernel_size: Ints, stride: Any = None, padding: Ints = 0, dilation: Ints = 1, ceil_mode: bool = False, return_indices: bool = False) -> Any:
    """Max pooling. `return_indices` adds each first maximum's index in its flattened plane."""
def max_pool3d(input: Tensor, kernel_size: Ints, stride: Any = None, padding: Ints = 0, dilation: Ints = 1, ceil_mode: bool = False, return_indices: bool = False) -> Any:
    """Max pooling. `return_indices` adds each first maximum's index in its flattened plane."""
def maximum(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The elementwise maximum. NaN propagates."""
def mean(input: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False, *, dtype: DType | None = None, out: Tensor | None = None, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
    """The mean over `dim`, or over all dimensions."""
def median(input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Tensor | Sequence[Tensor] | None = None, axis: int | None = None, keepdims: bool = False) -> Any:
    """The lower median; or with `dim`, the medians and their indices. Any NaN gives NaN."""
def meshgrid(*tensors: Any, indexing: str | None = None) -> tuple[Tensor, ...]:
    """Coordinate grids from vectors. `indexing="xy"` swaps the first two dimensions."""
@overload
def min(input: Tensor, dim: int, keepdim: bool = False, *, out: Sequence[Tensor] | None = None, keepdims: bool = False) -> ValuesAndIndices:
    """The minimum; with `dim`, the minima and their first indices; with `other`, `minimum`."""
@overload
def min(input: Tensor, *, axis: int, keepdim: bool = False, out: Sequence[Tensor] | None = None, keepdims: bool = False) -> ValuesAndIndices:
    """The minimum; with `dim`, the minima and their first indices; with `other`, `minimum`."""
@overload
def min(input: Tensor, other: Tensor = ..., *, out: Tensor | None = None) -> Tensor:
    """The minimum; with `dim`, the minima and their first indices; with `other`, `minimum`."""
def minimum(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The elementwise minimum. NaN propagates."""
def mm(input: Tensor, mat2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The product of two matrices."""
def mode(input: Tensor, dim: int = -1, keepdim: bool = False, *, out: Sequence[Tensor] | None = None, axis: int = -1, keepdims: bool = False) -> ValuesAndIndices:
    """The most frequent value along `dim`, and its last index. Ties give the smallest value."""
def movedim(input: Tensor, source: Ints, destination: Ints) -> Tensor:
    """Moves dimensions to other places. The rest keep their order."""
def msort(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The values of `sort` along the first dimension."""
def mul(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input * other`."""
def multinomial(input: Tensor, num_samples: int, replacement: bool = False, *, generator: Generator | None = None, out: Tensor | None = None) -> Tensor:
    """Samples indices from each row of weights. Without replacement, zero weights come last."""
def mv(input: Tensor, vec: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The product of a matrix and a vector."""
def mvlgamma(input: Tensor, p: int, *, out: Tensor | None = None) -> Tensor:
    """The logarithm of the multivariate gamma function of dimension `p`."""
def nan_to_num(input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None, *, out: Tensor | None = None) -> Tensor:
    """Replaces NaN and the infinities: by default with 0 and the most extreme finite numbers."""
def nan_to_num_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.nan_to_num_`."""
def nanmean(input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None, out: Tensor | None = None, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    """`mean` of the elements that are not NaN."""
def nanmedian(input: Tensor, dim: int | None = None, keepdim: bool = False, *, out: Tensor | Sequence[Tensor] | None = None, axis: int | None = None, keepdims: bool = False) -> Any:
    """`median` of the elements that are not NaN."""
def nanquantile(input: Tensor, q: Operand, dim: int | None = None, keepdim: bool = False, *, interpolation: str = 'linear', out: Tensor | None = None, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """`quantile` of the elements that are not NaN."""
def nansum(input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None, out: Tensor | None = None, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    """`sum` of the elements that are not NaN."""
def narrow(input: Tensor, dim: int, start: int, length: int) -> Tensor:
    """`length` elements along `dim`, from `start` on."""
@overload
def narrow_copy(input: Tensor, dim: int, start: int, length: int, *, out: Tensor | None = None) -> Tensor:
    """`narrow`, as a contiguous copy."""
@overload
def narrow_copy(input: Tensor, *, axis: int, start: int, length: int, out: Tensor | None = None) -> Tensor:
    """`narrow`, as a contiguous copy."""
def native_batch_norm(input: Tensor, weight: Tensor | None, bias: Tensor | None, running_mean: Tensor | None, running_var: Tensor | None, training: bool, momentum: float, eps: float, *, out: Sequence[Tensor] | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """`batch_norm`; and in training, the means and the reciprocals of the standard deviations."""
def native_group_norm(input: Tensor, weight: Tensor | None, bias: Tensor | None, N: int, C: int, HxW: int, group: int, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """`group_norm`, the means, and the reciprocals of the standard deviations."""
def native_layer_norm(input: Tensor, normalized_shape: Ints, weight: Tensor | None, bias: Tensor | None, eps: float) -> tuple[Tensor, Tensor, Tensor]:
    """`layer_norm`, the means, and the reciprocals of the standard deviations."""
def ne(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input != other`."""
def neg(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`-input`."""
def neg_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.neg_`."""
def negative_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.negative_`."""
def nextafter(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """The next representable value after `input` in the direction of `other`."""
def nonzero(input: Tensor, *, as_tuple: bool = False, out: Tensor | Sequence[Tensor] | None = None) -> Any:
    """The indices of the nonzero elements: one row each, or with `as_tuple` one vector per dim."""
def nonzero_static(input: Tensor, *, size: int, fill_value: int = -1, out: Tensor | None = None) -> Tensor:
    """`nonzero`, cut or padded to `size` rows. So its shape does not depend on the values."""
def norm(input: Tensor, p: Any = 'fro', dim: Ints | None = None, keepdim: bool = False, dtype: DType | None = None, *, out: Tensor | None = None, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
    """`linalg.vector_norm`; or if `p` is "nuc", `linalg.matrix_norm`."""
def normal(mean: Operand = 0.0, std: Operand = 1.0, size: Any = None, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """Normal samples for each `mean` and `std`, or of shape `size`. They have no gradient."""
def numel(input: Tensor) -> int:
    """The number of elements."""
def ones(*sizes: Any, size: Any = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of ones."""
def ones_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    """`ones`, with the shape, dtype, device and memory format of `input`."""
def orgqr(input: Tensor, input2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`linalg.householder_product`."""
def ormqr(input: Tensor, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False, *, out: Tensor | None = None) -> Tensor:
    """`Q @ input3`, or `input3 @ Q`, where Q is the product of the reflections from `geqrf`."""
def outer(input: Tensor, vec2: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The outer product of two vectors."""
def pairwise_distance(x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-06, keepdim: bool = False, *, keepdims: bool = False) -> Tensor:
    """The `p`-norm of `x1 - x2 + eps` along the last dimension."""
def pca_lowrank(A: Tensor, q: int | None = None, center: bool = True, niter: int = 2) -> tuple[Tensor, Tensor, Tensor]:
    """`svd_lowrank` of the rows of `A`, less their mean. The columns of `V` are the components."""
def pdist(input: Tensor, p: float = 2.0) -> Tensor:
    """The `p`-norm distance of each pair of rows, in the order of a matrix's upper triangle."""
def permute(input: Tensor, dims: Any) -> Tensor:
    """Puts the dimensions in the order `dims`."""
def permute_copy(input: Tensor, *args: Any, out: Tensor | Sequence[Tensor] | None = None, **kwargs: Any) -> Any:
    """`permute`, as a contiguous copy."""
def pinverse(input: Tensor, rcond: float = 1e-15, *, out: Tensor | None = None) -> Tensor:
    """The Moore-Penrose pseudoinverse. See `linalg.pinv`."""
def pixel_shuffle(input: Tensor, upscale_factor: int, *, out: Tensor | None = None) -> Tensor:
    """Turns each group of `upscale_factor ** 2` channels into a square of pixels."""
def pixel_unshuffle(input: Tensor, downscale_factor: int, *, out: Tensor | None = None) -> Tensor:
    """Undoes `pixel_shuffle`."""
def poisson(input: Tensor, generator: Generator | None = None) -> Tensor:
    """Poisson samples, with each element of `input` as a rate. They have no gradient."""
def polar(abs: Tensor, angle: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The complex numbers with these absolute values and angles."""
def polygamma(n: int, input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The `n`th derivative of `digamma`."""
def positive(input: Tensor) -> Tensor:
    """`+input`."""
def pow(input: Operand, exponent: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input ** exponent`."""
def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`leaky_relu`, with one slope or one for each channel."""
def prod(input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DType | None = None, out: Tensor | None = None, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The product along `dim`, or of all elements. Bools and integers give int64."""
def put(input: Tensor, index: Tensor, source: Tensor, accumulate: bool = False, *, out: Tensor | None = None) -> Tensor:
    """Writes `source` at these indices of the flattened `input`, or with `accumulate` adds it."""
def qr(input: Tensor, some: bool = True, *, out: Sequence[Tensor] | None = None) -> QAndR:
    """The QR decomposition: reduced if `some`, and otherwise complete. See `linalg.qr`."""
def quantile(input: Tensor, q: Operand, dim: int | None = None, keepdim: bool = False, *, interpolation: str = 'linear', out: Tensor | None = None, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The `q`th quantile over `dim`. If `q` is a vector, it gives the result's first dimension."""
def rad2deg(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Converts radians to degrees."""
def rad2deg_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.rad2deg_`."""
def rand(*sizes: Any, size: Any = None, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """Random numbers from the uniform distribution on [0, 1)."""
def rand_like(input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """`rand`, with the shape, dtype, device and memory format of `input`."""
def randint(*given: Any, low: Any = None, high: Any = None, size: Any = None, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """`randint(high, size)` or `randint(low, high, size)`: uniform integers in [low, high)."""
def randint_like(input: Tensor, *given: Any, low: Any = None, high: Any = None, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """`randint`, with the shape, dtype, device and memory format of `input`."""
def randn(*sizes: Any, size: Any = None, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """Random numbers from the standard normal distribution."""
def randn_like(input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """`randn`, with the shape, dtype, device and memory format of `input`."""
def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """A random permutation of the integers from 0 to `n - 1`."""
def ravel(input: Tensor) -> Tensor:
    """The elements as a contiguous vector."""
def real(input: Tensor) -> Tensor:
    """A view of the real part. For a real tensor, it is `input` itself."""
def reciprocal(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`1 / input`."""
def reciprocal_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.reciprocal_`."""
def relu(input: Tensor) -> Tensor:
    """`input`, or 0 where it is negative."""
def relu_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.relu_`."""
def remainder(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input % other`, with the sign of `other`."""
@overload
def renorm(input: Tensor, p: float, dim: int, maxnorm: float, *, out: Tensor | None = None) -> Tensor:
    """Scales down each slice along `dim` whose `p`-norm is over `maxnorm`."""
@overload
def renorm(input: Tensor, p: float, *, axis: int, maxnorm: float, out: Tensor | None = None) -> Tensor:
    """Scales down each slice along `dim` whose `p`-norm is over `maxnorm`."""
def repeat_interleave(input: Tensor, repeats: Any = None, dim: int | None = None, *, output_size: int | None = None, out: Tensor | None = None, axis: int | None = None) -> Tensor:
    """Repeats each slice along `dim`, or each element of the flattened tensor, `repeats` times."""
def reshape(input: Tensor, shape: Any) -> Tensor:
    """The same elements in another shape: a view if there is one, and otherwise a copy."""
def resize_as_(input: Tensor, the_template: Tensor, *, memory_format: Any = ...) -> Tensor:
    """`resize_` to the shape of another tensor."""
def resolve_conj(input: Tensor) -> Tensor:
    """`input` itself, since no tensor defers a conjugation or a negation."""
def result_type(tensor1: Operand, tensor2: Operand) -> DType:
    """The dtype of arithmetic between two tensors or numbers."""
def rms_norm(input: Tensor, normalized_shape: Ints, weight: Tensor | None = None, eps: float | None = None) -> Tensor:
    """Divides by the root of the mean square over the last dimensions, and then scales."""
def roll(input: Tensor, shifts: Ints, dims: Ints | None = None, *, out: Tensor | None = None) -> Tensor:
    """Shifts the elements circularly along `dims`, or along the flattened tensor."""
def rot90(input: Tensor, k: int = 1, dims: Ints = (0, 1), *, out: Tensor | None = None) -> Tensor:
    """Rotates by 90 degrees `k` times, from the first of `dims` towards the second."""
def round(input: Tensor, *, decimals: int = 0, out: Tensor | None = None) -> Tensor:
    """Rounds to `decimals` decimal places, with ties to even."""
def round_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.round_`."""
def rrelu(input: Tensor, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False, inplace: bool = False) -> Tensor:
    """`leaky_relu`, whose slopes are random in training, and otherwise their mean."""
def rrelu_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`rrelu`, in place."""
def rsqrt(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`1 / sqrt(input)`."""
def rsqrt_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.rsqrt_`."""
def rsub(input: Tensor, other: Operand, *, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    """`other - alpha * input`."""
def scalar_tensor(s: Number, **options: Unpack[Options]) -> Tensor:
    """A 0-d tensor that holds `s`. Its dtype defaults to the default floating-point dtype."""
@overload
def scatter(input: Tensor, dim: int, index: Tensor, src: Operand | None = None, *, value: Operand | None = None, reduce: str | None = None, out: Tensor | None = None) -> Tensor:
    """Writes each element of `src` to the position along `dim` that `index` gives for it."""
@overload
def scatter(input: Tensor, *, axis: int, index: Tensor, src: Operand | None = None, value: Operand | None = None, reduce: str | None = None, out: Tensor | None = None) -> Tensor:
    """Writes each element of `src` to the position along `dim` that `index` gives for it."""
@overload
def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Adds each element of `src` at the position along `dim` that `index` gives for it."""
@overload
def scatter_add(input: Tensor, *, axis: int, index: Tensor, src: Tensor, out: Tensor | None = None) -> Tensor:
    """Adds each element of `src` at the position along `dim` that `index` gives for it."""
@overload
def scatter_reduce(input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True, out: Tensor | None = None) -> Tensor:
    """`scatter` that reduces the values at an index by "sum", "prod", "mean", "amax" or "amin"."""
@overload
def scatter_reduce(input: Tensor, *, axis: int, index: Tensor, src: Tensor, reduce: str, include_self: bool = True, out: Tensor | None = None) -> Tensor:
    """`scatter` that reduces the values at an index by "sum", "prod", "mean", "amax" or "amin"."""
def searchsorted(sorted_sequence: Tensor, input: Operand, *, out_int32: bool = False, right: bool = False, side: str | None = None, sorter: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    """Each value's insertion index in its sorted row: before equal ones, or after if `right`."""
@overload
def select(input: Tensor, dim: int, index: int) -> Tensor:
    """The slice at `index` along `dim`."""
@overload
def select(input: Tensor, *, axis: int, index: int) -> Tensor:
    """The slice at `index` along `dim`."""
def select_copy(input: Tensor, *args: Any, out: Tensor | Sequence[Tensor] | None = None, **kwargs: Any) -> Any:
    """`select`, as a contiguous copy."""
@overload
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int, *, out: Tensor | None = None) -> Tensor:
    """A copy of `input` whose `select` is `src`."""
@overload
def select_scatter(input: Tensor, src: Tensor, *, axis: int, index: int, out: Tensor | None = None) -> Tensor:
    """A copy of `input` whose `select` is `src`."""
def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """The scaled ELU, whose constants preserve a mean of 0 and a variance of 1."""
def selu_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`selu`, in place."""
def set_default_dtype(d: DType) -> None:
    """Sets the default floating-point dtype, for all threads."""
def set_printoptions(precision: int | None = None, threshold: float | None = None, edgeitems: int | None = None, linewidth: int | None = None, profile: str | None = None, sci_mode: Any = None) -> None:
    """Sets how tensors print: the precision, the summarisation threshold and the line width."""
def sgn(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`sign`, or for a complex number, that number over its absolute value. 0 gives 0."""
def sigmoid(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`1 / (1 + exp(-input))`."""
def sigmoid_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.sigmoid_`."""
def sign(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The sign of each element: -1, 0 or 1. NaN gives 0."""
def signbit(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Whether the sign bit is set, as it is for -0.0."""
def sin(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The sine of an angle in radians."""
def sin_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.sin_`."""
def sinc(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`sin(π input) / (π input)`, and 1 at 0."""
def sinc_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.sinc_`."""
def sinh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic sine."""
def sinh_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.sinh_`."""
def slice(input: Tensor, slice_tup_list: Sequence[Sequence[int | None]]) -> Tensor:
    """A view that slices each leading dimension by a `(start, stop, step)` triple."""
def slice_copy(input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1, *, out: Tensor | None = None, axis: int = 0) -> Tensor:
    """A slice along `dim`, as a contiguous copy."""
def slice_scatter(input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1, *, out: Tensor | None = None, axis: int = 0) -> Tensor:
    """A copy of `input` whose slice along `dim` is `src`."""
def slice_update(input: Tensor, update: Tensor, slice_tup_list: Sequence[Sequence[int | None]]) -> Tensor:
    """Writes `update` to `slice(input, slice_tup_list)`, and returns `input`."""
def slogdet(A: Tensor, *, out: Sequence[Tensor] | None = None) -> SignAndLogarithm:
    """The sign of the determinant, and the logarithm of its absolute value."""
@overload
def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """`exp(input)`, scaled so that it sums to 1 along `dim`."""
@overload
def softmax(input: Tensor, *, axis: int, dtype: DType | None = None) -> Tensor:
    """`exp(input)`, scaled so that it sums to 1 along `dim`."""
def sort(input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool | None = False, out: Sequence[Tensor] | None = None, axis: int = -1) -> ValuesAndIndices:
    """The sorted elements along `dim`, and their original indices. The sort is always stable."""
def split(tensor: Tensor, split_size_or_sections: Any, dim: int = 0, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Splits along `dim` into views of one size (the last may be smaller), or of listed sizes."""
def split_copy(input: Tensor, *args: Any, out: Tensor | Sequence[Tensor] | None = None, **kwargs: Any) -> Any:
    """`split`, as a contiguous copy."""
def split_with_sizes(input: Tensor, split_sizes: Any, dim: int = 0, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Splits along `dim` into views of these sizes."""
def split_with_sizes_copy(input: Tensor, *args: Any, out: Tensor | Sequence[Tensor] | None = None, **kwargs: Any) -> Any:
    """`split_with_sizes`, as a contiguous copy."""
def sqrt(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The square root."""
def sqrt_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.sqrt_`."""
def square(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """`input ** 2`."""
def square_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.square_`."""
def squeeze(input: Tensor, dim: Any = None, *, axis: Any = None) -> Tensor:
    """Drops the dimensions of length 1, or those of them that `dim` names."""
def squeeze_copy(input: Tensor, *args: Any, out: Tensor | Sequence[Tensor] | None = None, **kwargs: Any) -> Any:
    """`squeeze`, as a contiguous copy."""
def stack(tensors: Tensors, dim: int = 0, *, out: Tensor | None = None, axis: int = 0) -> Tensor:
    """Joins tensors of the same shape along a new dimension."""
def std(input: Tensor, dim: Any = None, unbiased: bool | None = None, keepdim: bool = False, *, correction: float | None = None, out: Tensor | None = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The standard deviation over `dim`. The divisor is N - `correction` (default 1)."""
def std_mean(input: Tensor, dim: Any = None, unbiased: bool | None = None, keepdim: bool = False, *, correction: float | None = None, out: Sequence[Tensor] | None = None, axis: Any = None, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """`std` and `mean`."""
def stft(input: Tensor, n_fft: int, hop_length: int | None = None, win_length: int | None = None, window: Tensor | None = None, center: bool = True, pad_mode: str = 'reflect', normalized: bool = False, onesided: bool | None = None, return_complex: bool | None = None, align_to_window: bool | None = None) -> Tensor:
    """The transform of each frame of `n_fft` samples, times `window`, as ([batch,] bins, frames).

    Frames are `hop_length` apart, by default `n_fft // 4`. With `center`, the signal is padded so
    that each is centred on its time. A real signal needs `return_complex`, and by default has only
    the first `n_fft // 2 + 1` bins."""
def sub(input: Operand, other: Operand, *, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
    """`input - alpha * other`."""
def sum(input: Tensor, dim: int | Sequence[int] | None = None, keepdim: bool = False, *, dtype: DType | None = None, out: Tensor | None = None, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
    """The sum over `dim`, or over all dimensions. Bools and integers give int64."""
def svd(input: Tensor, some: bool = True, compute_uv: bool = True, *, out: Sequence[Tensor] | None = None) -> SingularColumns:
    """`linalg.svd`, with the transpose of `Vh`. Without `compute_uv`, `U` and `V` are zeros."""
def svd_lowrank(A: Tensor, q: int | None = 6, niter: int | None = 2, M: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """`U`, `S` and `V` for about the `q` largest singular values of `A - M`."""
def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """Swaps two dimensions. An alias of `transpose`."""
def t(input: Tensor) -> Tensor:
    """The transpose of a tensor of at most two dimensions."""
def t_copy(input: Tensor, *args: Any, out: Tensor | Sequence[Tensor] | None = None, **kwargs: Any) -> Any:
    """`t`, as a contiguous copy."""
def take(input: Tensor, index: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The elements at these positions of the flattened `input`."""
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None, *, out: Tensor | None = None, axis: int | None = None) -> Tensor:
    """`gather`, with the other dimensions broadcast. Without `dim`, both are flattened."""
def tan(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The tangent of an angle in radians."""
def tan_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.tan_`."""
def tanh(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The hyperbolic tangent."""
def tanh_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.tanh_`."""
def tensor(data: Any, *, dtype: DType | None = None, device: DeviceLike = None, requires_grad: bool = False) -> Tensor:
    """A copy of a number, nested sequences, an array or a tensor."""
def tensor_split(input: Tensor, indices_or_sections: Any, dim: int = 0, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Splits along `dim` into that many views of nearly equal size, or at the listed indices."""
def tensordot(a: Tensor, b: Tensor, dims: Any = 2, *, out: Tensor | None = None) -> Tensor:
    """Contracts the last `dims` dimensions of `a` with the first of `b`, or two lists of dims."""
def threshold(input: Tensor, threshold: Number, value: Number, inplace: bool = False) -> Tensor:
    """`input` where it is above `threshold`, and otherwise `value`."""
def threshold_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`threshold`, in place."""
def tile(input: Tensor, *sizes: Any, dims: Any = None) -> Tensor:
    """`repeat`, with a count of 1 for leading dimensions that have none."""
def topk(input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True, *, out: Sequence[Tensor] | None = None, axis: int = -1) -> ValuesAndIndices:
    """The `k` largest or smallest elements along `dim`, always sorted, and their indices."""
def trace(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The sum of a matrix's diagonal."""
def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swaps two dimensions."""
def transpose_copy(input: Tensor, *args: Any, out: Tensor | Sequence[Tensor] | None = None, **kwargs: Any) -> Any:
    """`transpose`, as a contiguous copy."""
def trapezoid(y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1, out: Tensor | None = None, axis: int = -1) -> Tensor:
    """Integrates `y` along `dim` by the trapezoidal rule, at points `x` or with spacing `dx`."""
def triangular_solve(input: Tensor, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False, *, out: Sequence[Tensor] | None = None) -> SolutionAndCoefficients:
    """`linalg.solve_triangular`, and a copy of `A`."""
def tril(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """The lower triangle of each matrix, from `diagonal` down. The main diagonal is 0."""
def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The row and column indices of a matrix's lower triangle, as a 2 by N tensor."""
def triu(input: Tensor, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
    """The upper triangle of each matrix, from `diagonal` up. The main diagonal is 0."""
def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The row and column indices of a matrix's upper triangle, as a 2 by N tensor."""
def true_divide(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input / other`. Integers are promoted to the default floating-point dtype."""
def trunc(input: Tensor, *, out: Tensor | None = None) -> Tensor:
    """Rounds towards zero to an integer."""
def trunc_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.trunc_`."""
def unbind(input: Tensor, dim: int = 0, *, axis: int = 0) -> tuple[Tensor, ...]:
    """Each slice along `dim`, as a view."""
def unbind_copy(input: Tensor, *args: Any, out: Tensor | Sequence[Tensor] | None = None, **kwargs: Any) -> Any:
    """`unbind`, as a contiguous copy."""
@overload
def unflatten(input: Tensor, dim: int, sizes: Ints) -> Tensor:
    """Divides `dim` into several. One of `sizes` may be -1."""
@overload
def unflatten(input: Tensor, *, axis: int, sizes: Ints) -> Tensor:
    """Divides `dim` into several. One of `sizes` may be -1."""
def unfold_copy(input: Tensor, *args: Any, out: Tensor | Sequence[Tensor] | None = None, **kwargs: Any) -> Any:
    """`unfold`, as a contiguous copy."""
def unique(input: Tensor, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None, *, axis: int | None = None) -> Any:
    """The distinct elements, or slices along `dim`, always in order. No NaN equals another."""
def unique_consecutive(input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None, *, axis: int | None = None) -> Any:
    """The first of each run of equal elements, or of equal slices along `dim`."""
def unravel_index(indices: Tensor, shape: Ints) -> tuple[Tensor, ...]:
    """Converts flat indices to a tuple of coordinates in a tensor of this `shape`."""
def unsafe_chunk(input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """`chunk`. Autograd tracks writes to its results all the same."""
def unsafe_split(input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """`split`. Autograd tracks writes to its results all the same."""
def unsafe_split_with_sizes(input: Tensor, *args: Any, **kwargs: Any) -> Any:
    """`split_with_sizes`. Autograd tracks writes to its results all the same."""
@overload
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Adds a dimension of length 1."""
@overload
def unsqueeze(input: Tensor, *, axis: int) -> Tensor:
    """Adds a dimension of length 1."""
def unsqueeze_copy(input: Tensor, *args: Any, out: Tensor | Sequence[Tensor] | None = None, **kwargs: Any) -> Any:
    """`unsqueeze`, as a contiguous copy."""
def vander(x: Tensor, N: int | None = None, increasing: bool = False, *, out: Tensor | None = None) -> Tensor:
    """The Vandermonde matrix: a row of `N` powers for each element."""
def var(input: Tensor, dim: Any = None, unbiased: bool | None = None, keepdim: bool = False, *, correction: float | None = None, out: Tensor | None = None, axis: Any = None, keepdims: bool = False) -> Tensor:
    """The variance over `dim`. The divisor is N - `correction` (default 1)."""
def var_mean(input: Tensor, dim: Any = None, unbiased: bool | None = None, keepdim: bool = False, *, correction: float | None = None, out: Sequence[Tensor] | None = None, axis: Any = None, keepdims: bool = False) -> tuple[Tensor, Tensor]:
    """`var` and `mean`."""
def vdot(input: Tensor, other: Tensor, *, out: Tensor | None = None) -> Tensor:
    """The dot product of two vectors. The first is conjugated."""
def view_as_complex(input: Tensor) -> Tensor:
    """The inverse of `view_as_real`. The two parts of each number must be adjacent in memory."""
def view_as_real(input: Tensor) -> Tensor:
    """A view of a complex tensor as reals, with a last dimension for the two parts."""
def view_copy(input: Tensor, size: Any, *, out: Tensor | None = None) -> Tensor:
    """`view` of a contiguous copy, so any strides will do."""
def vsplit(input: Tensor, indices_or_sections: Any) -> tuple[Tensor, ...]:
    """`tensor_split` along the first dimension. Sections must be equal."""
def vstack(tensors: Tensors, *, out: Tensor | None = None) -> Tensor:
    """`cat` along the first dimension. A vector is a row."""
@overload
def where(condition: Tensor) -> tuple[Tensor, ...]:
    """`input` where `condition` is true, else `other`. With neither, the true elements' indices."""
@overload
def where(condition: Tensor, input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input` where `condition` is true, else `other`. With neither, the true elements' indices."""
def xlogy(input: Operand, other: Operand, *, out: Tensor | None = None) -> Tensor:
    """`input * log(other)`, but 0 where `input` is 0 and `other` is not NaN."""
def xlogy_(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """`Tensor.xlogy_`."""
def zero_(input: Tensor) -> Tensor:
    """Sets every element to 0."""
def zeros(*sizes: Any, size: Any = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of zeros."""
def zeros_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    """`zeros`, with the shape, dtype, device and memory format of `input`."""
absolute = abs
arccos = acos
arccosh = acosh
arcsin = asin
arcsinh = asinh
arctan = atan
arctan2 = atan2
arctanh = atanh
clip = clamp
concat = cat
concatenate = cat
divide = div
fix = trunc
ger = outer
greater = gt
greater_equal = ge
grid_sampler_2d = grid_sampler
grid_sampler_3d = grid_sampler
is_neg = is_conj
less = lt
less_equal = le
moveaxis = movedim
multiply = mul
negative = neg
not_equal = ne
resolve_neg = resolve_conj
row_stack = vstack
subtract = sub
swapdims = transpose
trapz = trapezoid
