# Generated from the ops' definitions by `make stubs`. Do not edit.
# mypy: disable-error-code="misc, override, overload-overlap"
from collections.abc import Callable, Iterator, Sequence
from flowjit.core import device as devices
from flowjit.core.arguments import Options
from flowjit.core.composite import Ints, Tensors
from flowjit.core.device import DeviceLike
from flowjit.core.generator import Generator
from flowjit.core.node import Node, RemovableHandle
from flowjit.core.return_types import Histogram, MantissaAndExponent, MinAndMax, QAndR, Reflections, SignAndLogarithm, SingularColumns, SolutionAndCoefficients, ValuesAndIndices
from flowjit.core.tensor import AnyNumber, Number, Operand, Tensor
from flowjit.ir.dtypes import DType
from numpy.typing import NDArray
from typing import Any, Unpack, overload

class _Conversions:
    def bool(self, *, memory_format: devices.memory_format = ...) -> Tensor:
        """This tensor as bool."""
    def float(self, *, memory_format: devices.memory_format = ...) -> Tensor:
        """This tensor as float32."""
    def int(self, *, memory_format: devices.memory_format = ...) -> Tensor:
        """This tensor as int32."""

class TensorMethods(_Conversions):
    @property
    def H(self) -> Tensor:
        """The conjugate transpose of a matrix."""
    @property
    def T(self) -> Tensor:
        """The dimensions in reverse order."""
    def __abs__(self, *, out: Tensor | None = None) -> Tensor:
        """The absolute value."""
    def __add__(self, other: Any) -> Tensor: ...
    def __and__(self, other: Any) -> Tensor: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]: ...
    def __array_function__(self, func: Any, types: Any, args: Any, kwargs: Any) -> Any:
        """Without it, `np.max(x, 1)` would call `x.max`, and get the indices as well as the values."""
    def __array_namespace__(self, /, *, api_version: str | None = None) -> Any:
        """`flowjit.array_api`. Its newest revision serves the earlier ones too."""
    def __array_ufunc__(self, ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
        """Other calls, such as `np.sin(tensor)` and `array += tensor`, are NumPy's to compute."""
    def __bool__(self) -> bool: ...
    def __complex__(self) -> complex: ...
    def __contains__(self, element: Operand) -> bool: ...
    def __copy__(self) -> Tensor: ...
    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        """The CUDA array interface, version 3. A consumer must synchronise with its `stream`."""
    def __deepcopy__(self, memo: dict[Any, Any]) -> Tensor: ...
    def __delitem__(self, index: Any) -> None: ...
    def __div__(self, other: Operand) -> Tensor: ...
    def __dlpack__(self, *, stream: int | None = None, max_version: Any = None, dl_device: Any = None, copy: bool | None = None) -> Any:
        """A DLPack capsule.

        It holds a copy if a stride is negative, which PyTorch cannot take, or if the memory is
        read-only and the consumer's version cannot say so."""
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __eq__(self, other: Any) -> Tensor: ...
    def __float__(self) -> float: ...
    def __floordiv__(self, other: Any) -> Tensor: ...
    def __format__(self, format_spec: str) -> str: ...
    def __ge__(self, other: Any) -> Tensor: ...
    def __getitem__(self, index: Any) -> Tensor:
        """Ints, slices, None and ... give a view. Arrays of integers and masks give a copy."""
    def __gt__(self, other: Any) -> Tensor: ...
    def __iadd__(self, other: Any) -> Tensor:
        """`add`, in place."""
    def __iand__(self, other: Any) -> Tensor:
        """`bitwise_and`, in place."""
    def __ifloordiv__(self, other: Any) -> Tensor:
        """`floor_divide`, in place."""
    def __ilshift__(self, other: Any) -> Tensor:
        """`bitwise_left_shift`, in place."""
    def __imod__(self, other: Any) -> Tensor:
        """`remainder`, in place."""
    def __imul__(self, other: Any) -> Tensor:
        """`mul`, in place."""
    def __index__(self) -> int: ...
    def __init__(self, *given: Any, device: DeviceLike = None) -> None:
        """`Tensor(2, 3)` is `empty(2, 3)`. `Tensor(data)` is `tensor(data)`, as floats."""
    def __init_subclass__(self, /, **options: Any) -> None: ...
    def __int__(self) -> int: ...
    def __invert__(self, *, out: Tensor | None = None) -> Tensor:
        """`~input`."""
    def __ior__(self, other: Any) -> Tensor:
        """`bitwise_or`, in place."""
    def __ipow__(self, exponent: Any) -> Tensor: ...
    def __irshift__(self, other: Any) -> Tensor:
        """`bitwise_right_shift`, in place."""
    def __isub__(self, other: Any) -> Tensor:
        """`sub`, in place."""
    def __iter__(self) -> Iterator[Tensor]: ...
    def __itruediv__(self, other: Any) -> Tensor:
        """`true_divide`, in place."""
    def __ixor__(self, other: Any) -> Tensor:
        """`bitwise_xor`, in place."""
    def __le__(self, other: Any) -> Tensor: ...
    def __lshift__(self, other: Any) -> Tensor: ...
    def __lt__(self, other: Any) -> Tensor: ...
    def __matmul__(self, other: Any) -> Tensor: ...
    def __mod__(self, other: Any) -> Tensor: ...
    def __mul__(self, other: Any) -> Tensor: ...
    def __ne__(self, other: Any) -> Tensor: ...
    def __neg__(self, *, out: Tensor | None = None) -> Tensor:
        """`-input`."""
    def __new__(self, *args: Any, **kwargs: Any) -> Tensor:
        """A subclass with its own `__new__` expects the tensor to be complete here, as in PyTorch."""
    def __or__(self, other: Any) -> Tensor: ...
    def __pos__(self) -> Tensor:
        """`+input`."""
    def __pow__(self, other: Any) -> Tensor: ...
    def __radd__(self, other: Any) -> Tensor: ...
    def __rand__(self, other: Any) -> Tensor: ...
    def __rdiv__(self, other: Any) -> Tensor: ...
    def __reduce__(self) -> tuple[Any, ...]:
        """`__reduce__`. A pickle holds this view's values, but neither `grad_fn` nor `grad`."""
    def __repr__(self) -> str: ...
    def __reversed__(self) -> Tensor: ...
    def __rfloordiv__(self, other: Any) -> Tensor: ...
    def __rlshift__(self, other: Any) -> Tensor: ...
    def __rmatmul__(self, other: Any) -> Tensor: ...
    def __rmod__(self, other: Any) -> Tensor: ...
    def __rmul__(self, other: Any) -> Tensor: ...
    def __ror__(self, other: Any) -> Tensor: ...
    def __rpow__(self, other: Any) -> Tensor: ...
    def __rrshift__(self, other: Any) -> Tensor: ...
    def __rshift__(self, other: Any) -> Tensor: ...
    def __rsub__(self, other: Any) -> Tensor: ...
    def __rtruediv__(self, other: Any) -> Tensor: ...
    def __rxor__(self, other: Any) -> Tensor: ...
    def __setitem__(self, index: Any, value: Any) -> None:
        """Assigns `value`, broadcast and cast. It may overlap the target. An error writes nothing."""
    def __sub__(self, other: Any) -> Tensor: ...
    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any: ...
    def __truediv__(self, other: Any) -> Tensor: ...
    def __xor__(self, other: Any) -> Tensor: ...
    def _make_subclass(self, data: Tensor, require_grad: bool = False) -> Any: ...
    def abs(self, *, out: Tensor | None = None) -> Tensor:
        """The absolute value."""
    def abs_(self) -> Tensor:
        """`abs`, in place."""
    def acos(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse cosine."""
    def acos_(self) -> Tensor:
        """`acos`, in place."""
    def acosh(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse hyperbolic cosine."""
    def acosh_(self) -> Tensor:
        """`acosh`, in place."""
    def add(self, other: Operand, *, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
        """`input + alpha * other`."""
    def add_(self, other: Operand, *, alpha: Number = 1) -> Tensor: ...
    def addbmm(self, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
        """`beta * input + alpha * bmm(batch1, batch2).sum(0)`."""
    def addbmm_(self, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
        """`addbmm`, in place."""
    def addcdiv(self, tensor1: Tensor, tensor2: Tensor, *, value: AnyNumber = 1, out: Tensor | None = None) -> Tensor:
        """`input + value * tensor1 / tensor2`."""
    def addcdiv_(self, tensor1: Tensor, tensor2: Tensor, *, value: AnyNumber = 1) -> Tensor: ...
    def addcmul(self, tensor1: Tensor, tensor2: Tensor, *, value: AnyNumber = 1, out: Tensor | None = None) -> Tensor:
        """`input + value * tensor1 * tensor2`."""
    def addcmul_(self, tensor1: Tensor, tensor2: Tensor, *, value: AnyNumber = 1) -> Tensor: ...
    def addmm(self, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
        """`beta * input + alpha * mm(mat1, mat2)`."""
    def addmm_(self, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
        """`addmm`, in place."""
    def addmv(self, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
        """`beta * input + alpha * mv(mat, vec)`."""
    def addmv_(self, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
        """`addmv`, in place."""
    def addr(self, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
        """`beta * input + alpha * outer(vec1, vec2)`."""
    def addr_(self, vec1: Tensor, vec2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
        """`addr`, in place."""
    def adjoint(self) -> Tensor:
        """The conjugate, with the last two dimensions swapped."""
    def all(self, dim: int | Sequence[int] | None = None, keepdim: bool = False, *, out: Tensor | None = None, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
        """Whether every element over `dim`, or over all dimensions, is nonzero."""
    def allclose(self, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> bool:
        """Whether `isclose` holds everywhere."""
    def amax(self, dim: int | Sequence[int] | None = None, keepdim: bool = False, *, out: Tensor | None = None, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
        """The maximum over `dim`, or over all dimensions. Any NaN makes the result NaN."""
    def amin(self, dim: int | Sequence[int] | None = None, keepdim: bool = False, *, out: Tensor | None = None, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
        """The minimum over `dim`, or over all dimensions. Any NaN makes the result NaN."""
    def aminmax(self, *, dim: int | None = None, keepdim: bool = False, out: Sequence[Tensor] | None = None, axis: int | None = None, keepdims: bool = False) -> MinAndMax:
        """`amin` and `amax`."""
    def angle(self, *, out: Tensor | None = None) -> Tensor:
        """The angle of a complex number, in radians. A negative real number has π, and others 0."""
    def any(self, dim: int | Sequence[int] | None = None, keepdim: bool = False, *, out: Tensor | None = None, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
        """Whether some element over `dim`, or over all dimensions, is nonzero."""
    def apply_(self, callable: Callable[[Any], Any]) -> Tensor:
        """Replaces each element by the result of a Python function of it."""
    def arccos_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`Tensor.acos_`."""
    def arccosh_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`Tensor.acosh_`."""
    def arcsin_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`Tensor.asin_`."""
    def arcsinh_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`Tensor.asinh_`."""
    def arctan2_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`Tensor.atan2_`."""
    def arctan_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`Tensor.atan_`."""
    def arctanh_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`Tensor.atanh_`."""
    def argmax(self, dim: int | None = None, keepdim: bool = False, *, out: Tensor | None = None, axis: int | None = None, keepdims: bool = False) -> Tensor:
        """The index of the first maximum or NaN along `dim`, or in the flattened tensor."""
    def argmin(self, dim: int | None = None, keepdim: bool = False, *, out: Tensor | None = None, axis: int | None = None, keepdims: bool = False) -> Tensor:
        """The index of the first minimum or NaN along `dim`, or in the flattened tensor."""
    def argsort(self, dim: int = -1, descending: bool = False, stable: bool | None = False, *, out: Tensor | None = None, axis: int = -1) -> Tensor:
        """The indices of `sort`."""
    def argwhere(self, *, out: Tensor | None = None) -> Tensor:
        """The indices of the nonzero elements, one row each. The same as `nonzero`."""
    def as_strided(self, size: Any, stride: Any, storage_offset: int | None = None) -> Tensor:
        """A view with any size, strides and offset that stay within the storage of `input`."""
    def as_strided_(self, size: Ints, stride: Ints, storage_offset: int | None = None) -> Tensor:
        """`as_strided`, in place. It has no gradient."""
    def as_strided_scatter(self, src: Tensor, size: Ints, stride: Ints, storage_offset: int | None = None) -> Tensor:
        """A copy of `input` whose `as_strided` is `src`. The copy has the same strides and offset."""
    def as_subclass(self, cls: type[Any]) -> Any:
        """A view of this tensor that has the class `cls`."""
    def asin(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse sine."""
    def asin_(self) -> Tensor:
        """`asin`, in place."""
    def asinh(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse hyperbolic sine."""
    def asinh_(self) -> Tensor:
        """`asinh`, in place."""
    def atan(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse tangent."""
    def atan2(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The arctangent of `input / other`, in the quadrant of the point (`other`, `input`)."""
    def atan2_(self, other: Operand) -> Tensor:
        """`atan2`, in place."""
    def atan_(self) -> Tensor:
        """`atan`, in place."""
    def atanh(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse hyperbolic tangent."""
    def atanh_(self) -> Tensor:
        """`atanh`, in place."""
    def backward(self, gradient: Tensor | None = None, retain_graph: bool | None = None, create_graph: bool = False, inputs: Tensor | Sequence[Tensor] | None = None) -> None:
        """Adds the gradient of this tensor to the `.grad` of each leaf that it depends on."""
    def baddbmm(self, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
        """`beta * input + alpha * bmm(batch1, batch2)`."""
    def baddbmm_(self, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1) -> Tensor:
        """`baddbmm`, in place."""
    def bernoulli(self, p: float | None = None, *, generator: Generator | None = None, out: Tensor | None = None) -> Tensor:
        """Bernoulli samples: 1 with probability `input`, or `p` if that is given, and otherwise 0."""
    def bernoulli_(self, p: Operand = 0.5, *, generator: Generator | None = None) -> Tensor:
        """Fills with 1 with probability `p`, and otherwise 0."""
    def bfloat16(self, *, memory_format: devices.memory_format = ...) -> Tensor:
        """This tensor as bfloat16."""
    def bincount(self, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
        """Counts the occurrences of each non-negative integer, or sums their `weights`."""
    def bitwise_and(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """`input & other`."""
    def bitwise_and_(self, other: Operand) -> Tensor:
        """`bitwise_and`, in place."""
    def bitwise_left_shift(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """`input << other`, and 0 if the count is out of range."""
    def bitwise_left_shift_(self, other: Operand) -> Tensor:
        """`bitwise_left_shift`, in place."""
    def bitwise_not(self, *, out: Tensor | None = None) -> Tensor:
        """`~input`."""
    def bitwise_not_(self) -> Tensor:
        """`bitwise_not`, in place."""
    def bitwise_or(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """`input | other`."""
    def bitwise_or_(self, other: Operand) -> Tensor:
        """`bitwise_or`, in place."""
    def bitwise_right_shift(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """`input >> other`. If the count is out of range, only the sign is left."""
    def bitwise_right_shift_(self, other: Operand) -> Tensor:
        """`bitwise_right_shift`, in place."""
    def bitwise_xor(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """`input ^ other`."""
    def bitwise_xor_(self, other: Operand) -> Tensor:
        """`bitwise_xor`, in place."""
    def bmm(self, mat2: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The batched matrix product of two 3-D tensors. It does not broadcast."""
    def broadcast_to(self, size: Any) -> Tensor:
        """`input.expand(size)`."""
    def byte(self, *, memory_format: devices.memory_format = ...) -> Tensor:
        """This tensor as uint8."""
    def cauchy_(self, median: float = 0, sigma: float = 1, *, generator: Generator | None = None) -> Tensor:
        """Fills with samples from a Cauchy distribution."""
    def cdouble(self, *, memory_format: devices.memory_format = ...) -> Tensor:
        """This tensor as complex128."""
    def ceil(self, *, out: Tensor | None = None) -> Tensor:
        """Rounds up to an integer."""
    def ceil_(self) -> Tensor:
        """`ceil`, in place."""
    def cfloat(self, *, memory_format: devices.memory_format = ...) -> Tensor:
        """This tensor as complex64."""
    def char(self, *, memory_format: devices.memory_format = ...) -> Tensor:
        """This tensor as int8."""
    def cholesky(self, upper: bool = False, *, out: Tensor | None = None) -> Tensor:
        """The Cholesky factor L with `L @ L.mH = input`, or `L.mH` if `upper`. Reads that triangle."""
    def cholesky_inverse(self, upper: bool = False, *, out: Tensor | None = None) -> Tensor:
        """The inverse of the matrix whose Cholesky factor is `input`."""
    def cholesky_solve(self, input2: Tensor, upper: bool = False, *, out: Tensor | None = None) -> Tensor:
        """Solves `A @ X = input`, given the Cholesky factor `input2` of `A`."""
    def chunk(self, chunks: int, dim: int = 0, *, axis: int = 0) -> tuple[Tensor, ...]:
        """`split` into at most `chunks` views."""
    def clamp(self, min: Operand | None = None, max: Operand | None = None, *, out: Tensor | None = None) -> Tensor:
        """Clamps each element to the range from `min` to `max`, in that order. NaN propagates."""
    def clamp_(self, min: Operand | None = None, max: Operand | None = None) -> Tensor: ...
    def clamp_max(self, max: Operand, *, out: Tensor | None = None) -> Tensor:
        """`clamp` with an upper limit."""
    def clamp_max_(self, max: Operand) -> Tensor: ...
    def clamp_min(self, min: Operand, *, out: Tensor | None = None) -> Tensor:
        """`clamp` with a lower limit."""
    def clamp_min_(self, min: Operand) -> Tensor: ...
    def clone(self, *, memory_format: devices.memory_format = ...) -> Tensor:
        """A copy in new memory."""
    def conj(self) -> Tensor:
        """The complex conjugate, in new memory. For a real tensor, it is `input` itself."""
    def conj_physical(self) -> Tensor:
        """The same as `conj`."""
    def conj_physical_(self) -> Tensor:
        """`conj_physical`, in place."""
    def contiguous(self, memory_format: devices.memory_format = ...) -> Tensor:
        """This tensor if it is contiguous in `memory_format`, and otherwise a copy that is."""
    def copy_(self, src: Operand, non_blocking: bool = False) -> Tensor:
        """Overwrites this tensor with `src`, broadcast and cast."""
    def copysign(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The magnitude of `input` with the sign of `other`."""
    def copysign_(self, other: Operand) -> Tensor:
        """`copysign`, in place."""
    def corrcoef(self, *, out: Tensor | None = None) -> Tensor:
        """The matrix of Pearson correlation coefficients of the rows."""
    def cos(self, *, out: Tensor | None = None) -> Tensor:
        """The cosine of an angle in radians."""
    def cos_(self) -> Tensor:
        """`cos`, in place."""
    def cosh(self, *, out: Tensor | None = None) -> Tensor:
        """The hyperbolic cosine."""
    def cosh_(self) -> Tensor:
        """`cosh`, in place."""
    def count_nonzero(self, dim: Ints | None = None, *, out: Tensor | None = None, axis: Ints | None = None) -> Tensor:
        """The number of nonzero elements over `dim`, or over all dimensions."""
    def cov(self, *, correction: float = 1, fweights: Tensor | None = None, aweights: Tensor | None = None, out: Tensor | None = None) -> Tensor:
        """The covariance matrix of the rows, with optional frequency and reliability weights."""
    def cpu(self) -> Tensor:
        """This tensor on the CPU."""
    def cross(self, other: Tensor, dim: int | None = None, *, out: Tensor | None = None, axis: int | None = None) -> Tensor:
        """The cross products of the vectors along `dim`: by default the first of size 3."""
    def cuda(self, device: DeviceLike = None, non_blocking: bool = False) -> Tensor:
        """This tensor on a GPU: by default the one that it is on, or else the first."""
    @overload
    def cummax(self, dim: int, *, out: Sequence[Tensor] | None = None) -> ValuesAndIndices:
        """The cumulative maximum along `dim`, and its index. Ties give the last index."""
    @overload
    def cummax(self, *, axis: int, out: Sequence[Tensor] | None = None) -> ValuesAndIndices:
        """The cumulative maximum along `dim`, and its index. Ties give the last index."""
    @overload
    def cummin(self, dim: int, *, out: Sequence[Tensor] | None = None) -> ValuesAndIndices:
        """The cumulative minimum along `dim`, and its index. Ties give the last index."""
    @overload
    def cummin(self, *, axis: int, out: Sequence[Tensor] | None = None) -> ValuesAndIndices:
        """The cumulative minimum along `dim`, and its index. Ties give the last index."""
    @overload
    def cumprod(self, dim: int, *, dtype: DType | None = None, out: Tensor | None = None) -> Tensor:
        """The running product along `dim`. Bools and integers give int64."""
    @overload
    def cumprod(self, *, axis: int, dtype: DType | None = None, out: Tensor | None = None) -> Tensor:
        """The running product along `dim`. Bools and integers give int64."""
    @overload
    def cumprod_(self, dim: int, *, dtype: DType | None = None) -> Tensor:
        """`cumprod`, in place."""
    @overload
    def cumprod_(self, *, axis: int, dtype: DType | None = None) -> Tensor:
        """`cumprod`, in place."""
    @overload
    def cumsum(self, dim: int, *, dtype: DType | None = None, out: Tensor | None = None) -> Tensor:
        """The running sum along `dim`. Bools and integers give int64."""
    @overload
    def cumsum(self, *, axis: int, dtype: DType | None = None, out: Tensor | None = None) -> Tensor:
        """The running sum along `dim`. Bools and integers give int64."""
    @overload
    def cumsum_(self, dim: int, *, dtype: DType | None = None) -> Tensor:
        """`cumsum`, in place."""
    @overload
    def cumsum_(self, *, axis: int, dtype: DType | None = None) -> Tensor:
        """`cumsum`, in place."""
    @property
    def data(self) -> Tensor:
        """Like `detach()`, but backward does not notice writes to it."""
    @data.setter
    def data(self, source: Tensor) -> None: ...
    def data_ptr(self) -> int:
        """The address of the first element."""
    def deg2rad(self, *, out: Tensor | None = None) -> Tensor:
        """Converts degrees to radians."""
    def deg2rad_(self) -> Tensor:
        """`deg2rad`, in place."""
    def det(self, *, out: Tensor | None = None) -> Tensor:
        """The determinant of each matrix in the last two dimensions."""
    def detach(self) -> Tensor:
        """A tensor that shares this one's memory, and is not part of the autograd graph."""
    def detach_(self) -> Tensor: ...
    def diag(self, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
        """The matrix with a vector on that diagonal, or that diagonal of a matrix."""
    def diag_embed(self, offset: int = 0, dim1: int = -2, dim2: int = -1, *, out: Tensor | None = None) -> Tensor:
        """Diagonal matrices in `dim1` and `dim2`, filled from the last dimension of `input`."""
    def diagflat(self, offset: int = 0, *, out: Tensor | None = None) -> Tensor:
        """The matrix with the flattened `input` on that diagonal."""
    def diagonal(self, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
        """The diagonal of two dimensions, `offset` above the main one, as the last dimension."""
    def diagonal_scatter(self, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1, *, out: Tensor | None = None) -> Tensor:
        """A copy of `input` whose `diagonal` is `src`."""
    def diff(self, n: int = 1, dim: int = -1, prepend: Tensor | None = None, append: Tensor | None = None, *, out: Tensor | None = None, axis: int = -1) -> Tensor:
        """The `n`th forward difference along `dim`. For bools, the difference is `!=`."""
    def digamma(self, *, out: Tensor | None = None) -> Tensor:
        """The derivative of `lgamma`."""
    def digamma_(self) -> Tensor:
        """`digamma`, in place."""
    def dim_order(self) -> tuple[int, ...]:
        """The dimensions, from the outermost in memory to the innermost."""
    def dist(self, other: Tensor, p: float = 2, *, out: Tensor | None = None) -> Tensor:
        """The `p`-norm of `input - other`."""
    def div(self, other: Operand, *, rounding_mode: str | None = None, out: Tensor | None = None) -> Tensor:
        """`input / other`, exact or rounded by "floor" or "trunc"."""
    def div_(self, other: Operand, *, rounding_mode: str | None = None) -> Tensor: ...
    def dot(self, tensor: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The inner product of two vectors."""
    def double(self, *, memory_format: devices.memory_format = ...) -> Tensor:
        """This tensor as float64."""
    def dsplit(self, indices_or_sections: Any) -> tuple[Tensor, ...]:
        """`tensor_split` along the third dimension. Sections must be equal."""
    def eq(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """`input == other`."""
    def eq_(self, other: Operand) -> Tensor:
        """`eq`, in place."""
    def equal(self, other: Tensor) -> bool:
        """Whether the shapes and all elements are equal."""
    def erf(self, *, out: Tensor | None = None) -> Tensor:
        """The error function."""
    def erf_(self) -> Tensor:
        """`erf`, in place."""
    def erfc(self, *, out: Tensor | None = None) -> Tensor:
        """`1 - erf(input)`, computed without cancellation."""
    def erfc_(self) -> Tensor:
        """`erfc`, in place."""
    def erfinv(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse of `erf`."""
    def erfinv_(self) -> Tensor:
        """`erfinv`, in place."""
    def exp(self, *, out: Tensor | None = None) -> Tensor:
        """e to the power of each element."""
    def exp2(self, *, out: Tensor | None = None) -> Tensor:
        """2 to the power of each element."""
    def exp2_(self) -> Tensor:
        """`exp2`, in place."""
    def exp_(self) -> Tensor:
        """`exp`, in place."""
    def expand(self, *sizes: Any, size: Any = None) -> Tensor:
        """A view broadcast to a larger shape, using strides of 0. A size of -1 is left unchanged."""
    def expand_as(self, other: Tensor) -> Tensor: ...
    def expm1(self, *, out: Tensor | None = None) -> Tensor:
        """`exp(input) - 1`, accurate near 0."""
    def expm1_(self) -> Tensor:
        """`expm1`, in place."""
    def exponential_(self, lambd: float = 1, *, generator: Generator | None = None) -> Tensor:
        """Fills with samples from the exponential distribution with rate `lambd`."""
    def fill_(self, value: Operand) -> Tensor:
        """Sets every element to `value`."""
    def fill_diagonal_(self, fill_value: Operand, wrap: bool = False) -> Tensor:
        """Sets the main diagonal. With `wrap`, that of a tall matrix starts again after a gap."""
    def flatten(self, start_dim: int = 0, end_dim: int = -1) -> Tensor:
        """Merges the dimensions from `start_dim` to `end_dim`."""
    def flip(self, *listed: Any, dims: Any = None, out: Tensor | None = None) -> Tensor:
        """A copy with these dimensions in reverse."""
    def fliplr(self, *, out: Tensor | None = None) -> Tensor:
        """`flip` of the second dimension."""
    def flipud(self, *, out: Tensor | None = None) -> Tensor:
        """`flip` of the first dimension."""
    def float_power(self, exponent: Operand, *, out: Tensor | None = None) -> Tensor:
        """`input ** exponent`, in float64 or complex128."""
    def float_power_(self, exponent: Operand) -> Tensor:
        """`float_power`, in place. The tensor must have the result's dtype."""
    def floor(self, *, out: Tensor | None = None) -> Tensor:
        """Rounds down to an integer."""
    def floor_(self) -> Tensor:
        """`floor`, in place."""
    def floor_divide(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """`input // other`, rounded down."""
    def floor_divide_(self, other: Operand) -> Tensor:
        """`floor_divide`, in place."""
    def fmax(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The elementwise maximum. If just one operand is NaN, the result is the other."""
    def fmin(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The elementwise minimum. If just one operand is NaN, the result is the other."""
    def fmod(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The remainder with the sign of `input`."""
    def fmod_(self, other: Operand) -> Tensor:
        """`fmod`, in place."""
    def frac(self, *, out: Tensor | None = None) -> Tensor:
        """`input - trunc(input)`."""
    def frac_(self) -> Tensor:
        """`frac`, in place."""
    def frexp(self, *, out: Sequence[Tensor] | None = None) -> MantissaAndExponent:
        """Splits each element into a mantissa, of magnitude in [0.5, 1), and a base-2 exponent."""
    @overload
    def gather(self, dim: int, index: Tensor, *, sparse_grad: bool = False, out: Tensor | None = None) -> Tensor:
        """Gathers along `dim`. For `dim=1`, `result[i, j] = input[i, index[i, j]]`."""
    @overload
    def gather(self, *, axis: int, index: Tensor, sparse_grad: bool = False, out: Tensor | None = None) -> Tensor:
        """Gathers along `dim`. For `dim=1`, `result[i, j] = input[i, index[i, j]]`."""
    def gcd(self, other: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The greatest common divisor, and 0 for two zeros."""
    def gcd_(self, other: Tensor) -> Tensor:
        """`gcd`, in place."""
    def ge(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """`input >= other`."""
    def ge_(self, other: Operand) -> Tensor:
        """`ge`, in place."""
    def geometric_(self, p: float, *, generator: Generator | None = None) -> Tensor:
        """Fills with geometric samples: the number of trials up to a success of probability `p`."""
    def geqrf(self, *, out: Sequence[Tensor] | None = None) -> Reflections:
        """The QR decomposition in LAPACK's form: R, with Householder vectors below it, and scales."""
    def get_device(self) -> int:
        """The index of the tensor's GPU, or -1 on the CPU."""
    @property
    def grad(self) -> Tensor | None: ...
    @grad.setter
    def grad(self, given: Tensor | None) -> None: ...
    @grad.deleter
    def grad(self) -> None: ...
    @property
    def grad_fn(self) -> Node | None:
        """The autograd node of the op that made this tensor, or None for a leaf."""
    def greater_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`Tensor.gt_`."""
    def greater_equal_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`Tensor.ge_`."""
    def gt(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """`input > other`."""
    def gt_(self, other: Operand) -> Tensor:
        """`gt`, in place."""
    def half(self, *, memory_format: devices.memory_format = ...) -> Tensor:
        """This tensor as float16."""
    def hardshrink(self, lambd: float = 0.5) -> Tensor:
        """`input`, or 0 where it is within `lambd` of 0."""
    def heaviside(self, values: Tensor, *, out: Tensor | None = None) -> Tensor:
        """0 where `input` is negative, `values` where it is zero, and 1 where it is positive."""
    def heaviside_(self, values: Tensor) -> Tensor:
        """`heaviside`, in place."""
    def histc(self, bins: int = 100, min: float = 0, max: float = 0, *, out: Tensor | None = None) -> Tensor:
        """A histogram of `bins` equal bins from `min` to `max`, by default the range of `input`."""
    def histogram(self, bins: Any = 100, *, range: Any = None, weight: Tensor | None = None, density: bool = False, out: Sequence[Tensor] | None = None) -> Histogram:
        """The count, or the sum of `weight`, in each bin. `bins` is their number or their edges."""
    def hsplit(self, indices_or_sections: Any) -> tuple[Tensor, ...]:
        """`tensor_split` along the second dimension, or the only one. Sections must be equal."""
    def hypot(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """`sqrt(input ** 2 + other ** 2)`, computed without overflow."""
    def hypot_(self, other: Operand) -> Tensor:
        """`hypot`, in place."""
    def i0(self, *, out: Tensor | None = None) -> Tensor:
        """The modified Bessel function of the first kind and order 0."""
    def i0_(self) -> Tensor:
        """`i0`, in place."""
    def igamma(self, other: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The regularised lower incomplete gamma function. Only `other` has a gradient."""
    def igamma_(self, other: Tensor) -> Tensor:
        """`igamma`, in place."""
    def igammac(self, other: Tensor, *, out: Tensor | None = None) -> Tensor:
        """`1 - igamma(input, other)`, computed without cancellation in the upper tail."""
    def igammac_(self, other: Tensor) -> Tensor:
        """`igammac`, in place."""
    @property
    def imag(self) -> Tensor:
        """A view of the imaginary part of a complex tensor."""
    @imag.setter
    def imag(self, value: Operand) -> None: ...
    @overload
    def index_add(self, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
        """Adds `alpha` times the slices of `source` to the slices along `dim` that `index` lists."""
    @overload
    def index_add(self, *, axis: int, index: Tensor, source: Tensor, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
        """Adds `alpha` times the slices of `source` to the slices along `dim` that `index` lists."""
    @overload
    def index_add_(self, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1) -> Tensor:
        """Adds `alpha` times the slices of `source` to the slices along `dim` that `index` lists."""
    @overload
    def index_add_(self, *, axis: int, index: Tensor, source: Tensor, alpha: Number = 1) -> Tensor:
        """Adds `alpha` times the slices of `source` to the slices along `dim` that `index` lists."""
    @overload
    def index_copy(self, dim: int, index: Tensor, source: Tensor, *, out: Tensor | None = None) -> Tensor:
        """Writes the slices of `source` to the slices along `dim` that `index` lists."""
    @overload
    def index_copy(self, *, axis: int, index: Tensor, source: Tensor, out: Tensor | None = None) -> Tensor:
        """Writes the slices of `source` to the slices along `dim` that `index` lists."""
    @overload
    def index_copy_(self, dim: int, index: Tensor, source: Tensor) -> Tensor:
        """Writes the slices of `source` to the slices along `dim` that `index` lists."""
    @overload
    def index_copy_(self, *, axis: int, index: Tensor, source: Tensor) -> Tensor:
        """Writes the slices of `source` to the slices along `dim` that `index` lists."""
    @overload
    def index_fill(self, dim: int, index: Tensor, value: Operand, *, out: Tensor | None = None) -> Tensor:
        """Sets the slices along `dim` that `index` lists to `value`."""
    @overload
    def index_fill(self, *, axis: int, index: Tensor, value: Operand, out: Tensor | None = None) -> Tensor:
        """Sets the slices along `dim` that `index` lists to `value`."""
    @overload
    def index_fill_(self, dim: int, index: Tensor, value: Operand) -> Tensor:
        """Sets the slices along `dim` that `index` lists to `value`."""
    @overload
    def index_fill_(self, *, axis: int, index: Tensor, value: Operand) -> Tensor:
        """Sets the slices along `dim` that `index` lists to `value`."""
    def index_put(self, indices: Tensors, values: Tensor, accumulate: bool = False) -> Tensor:
        """`index_put_` on a copy."""
    def index_put_(self, indices: Tensors, values: Tensor, accumulate: bool = False) -> Tensor:
        """`input[indices] = values`, or with `accumulate`, `+=`. Duplicate indices all accumulate.

        As in those, `values` is cast to the dtype of `input`, but is not added to a lower kind."""
    @overload
    def index_reduce(self, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True, out: Tensor | None = None) -> Tensor:
        """`scatter_reduce`, for the slices along `dim` that `index` lists."""
    @overload
    def index_reduce(self, *, axis: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True, out: Tensor | None = None) -> Tensor:
        """`scatter_reduce`, for the slices along `dim` that `index` lists."""
    @overload
    def index_reduce_(self, dim: int, index: Tensor, source: Tensor, reduce: str, *, include_self: bool = True) -> Tensor:
        """`index_reduce`, in place."""
    @overload
    def index_reduce_(self, *, axis: int, index: Tensor, source: Tensor, reduce: str, include_self: bool = True) -> Tensor:
        """`index_reduce`, in place."""
    @overload
    def index_select(self, dim: int, index: Tensor, *, out: Tensor | None = None) -> Tensor:
        """Selects the slices along `dim` at the indices in `index`."""
    @overload
    def index_select(self, *, axis: int, index: Tensor, out: Tensor | None = None) -> Tensor:
        """Selects the slices along `dim` at the indices in `index`."""
    def inner(self, other: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The inner product over the last dimension of each operand."""
    def inverse(self, *, out: Tensor | None = None) -> Tensor:
        """The inverse of each matrix. An alias of `linalg.inv`."""
    def is_conj(self) -> bool:
        """False, since no tensor defers a conjugation or a negation."""
    def is_contiguous(self, memory_format: devices.memory_format = ...) -> bool: ...
    @property
    def is_ipu(self) -> bool:
        """False, for any tensor."""
    @property
    def is_leaf(self) -> bool: ...
    @property
    def is_maia(self) -> bool:
        """False, for any tensor."""
    @property
    def is_meta(self) -> bool:
        """False, for any tensor."""
    @property
    def is_mkldnn(self) -> bool:
        """False, for any tensor."""
    @property
    def is_mps(self) -> bool:
        """False, for any tensor."""
    @property
    def is_mtia(self) -> bool:
        """False, for any tensor."""
    @property
    def is_nested(self) -> bool:
        """False, for any tensor."""
    def is_nonzero(self) -> bool:
        """Whether the only element is not zero."""
    def is_pinned(self) -> bool: ...
    def is_same_size(self, other: Tensor) -> bool:
        """Whether the shapes are equal."""
    def is_set_to(self, tensor: Tensor) -> bool:
        """Whether both have the same memory, offset, shape and strides."""
    def is_signed(self) -> bool:
        """Whether the dtype has negative numbers."""
    @property
    def is_sparse_csr(self) -> bool:
        """False, for any tensor."""
    @property
    def is_vulkan(self) -> bool:
        """False, for any tensor."""
    @property
    def is_xla(self) -> bool:
        """False, for any tensor."""
    @property
    def is_xpu(self) -> bool:
        """False, for any tensor."""
    def isclose(self, other: Tensor, rtol: float = 1e-05, atol: float = 1e-08, equal_nan: bool = False) -> Tensor:
        """Whether `abs(input - other) <= atol + rtol * abs(other)`, or the two are equal."""
    def isfinite(self) -> Tensor:
        """Whether each element is neither infinite nor NaN."""
    def isinf(self) -> Tensor:
        """Whether each element is infinite, of either sign."""
    def isnan(self) -> Tensor:
        """Whether each element is NaN."""
    def isneginf(self, *, out: Tensor | None = None) -> Tensor:
        """Whether each element is negative infinity."""
    def isposinf(self, *, out: Tensor | None = None) -> Tensor:
        """Whether each element is positive infinity."""
    def isreal(self) -> Tensor:
        """Whether the imaginary part of each element is zero."""
    def istft(self, n_fft: int, hop_length: int | None = None, win_length: int | None = None, window: Tensor | None = None, center: bool = True, normalized: bool = False, onesided: bool | None = None, length: int | None = None, return_complex: bool = False) -> Tensor:
        """The signal whose `stft` with these arguments is nearest to `input`, in least squares.

        It is cut, or padded with zeros, to `length`. Each sample must be in a window that is not 0."""
    def item(self) -> Number:
        """The only element, as a Python number."""
    def kron(self, other: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The Kronecker product: a block of `other` for each element of `input`."""
    def kthvalue(self, k: int, dim: int = -1, keepdim: bool = False, *, out: Sequence[Tensor] | None = None, axis: int = -1, keepdims: bool = False) -> ValuesAndIndices:
        """The `k`th smallest element along `dim`, counted from 1, and its index."""
    def lcm(self, other: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The least common multiple, or 0 if either operand is 0."""
    def lcm_(self, other: Tensor) -> Tensor:
        """`lcm`, in place."""
    def ldexp(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """`input * 2 ** other`."""
    def ldexp_(self, other: Operand) -> Tensor:
        """`ldexp`, in place."""
    def le(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """`input <= other`."""
    def le_(self, other: Operand) -> Tensor:
        """`le`, in place."""
    def lerp(self, end: Tensor, weight: Operand, *, out: Tensor | None = None) -> Tensor:
        """`input + weight * (end - input)`."""
    def lerp_(self, end: Tensor, weight: Operand) -> Tensor: ...
    def less_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`Tensor.lt_`."""
    def less_equal_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`Tensor.le_`."""
    def lgamma(self, *, out: Tensor | None = None) -> Tensor:
        """The logarithm of the absolute value of the gamma function."""
    def lgamma_(self) -> Tensor:
        """`lgamma`, in place."""
    def log(self, *, out: Tensor | None = None) -> Tensor:
        """The natural logarithm."""
    def log10(self, *, out: Tensor | None = None) -> Tensor:
        """The logarithm to base 10."""
    def log10_(self) -> Tensor:
        """`log10`, in place."""
    def log1p(self, *, out: Tensor | None = None) -> Tensor:
        """`log(1 + input)`, accurate near 0."""
    def log1p_(self) -> Tensor:
        """`log1p`, in place."""
    def log2(self, *, out: Tensor | None = None) -> Tensor:
        """The logarithm to base 2."""
    def log2_(self) -> Tensor:
        """`log2`, in place."""
    def log_(self) -> Tensor:
        """`log`, in place."""
    def log_normal_(self, mean: float = 1, std: float = 2, *, generator: Generator | None = None) -> Tensor:
        """Fills with log-normal samples. `mean` and `std` are those of their logarithms."""
    @overload
    def log_softmax(self, dim: int, dtype: DType | None = None) -> Tensor:
        """`log(softmax(input, dim))`, computed without underflow."""
    @overload
    def log_softmax(self, *, axis: int, dtype: DType | None = None) -> Tensor:
        """`log(softmax(input, dim))`, computed without underflow."""
    def logaddexp(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """`log(exp(input) + exp(other))`, computed without overflow."""
    def logaddexp2(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """`log2(2 ** input + 2 ** other)`, computed without overflow."""
    @overload
    def logcumsumexp(self, dim: int, *, out: Tensor | None = None) -> Tensor:
        """`log(cumsum(exp(input), dim))`, computed without overflow."""
    @overload
    def logcumsumexp(self, *, axis: int, out: Tensor | None = None) -> Tensor:
        """`log(cumsum(exp(input), dim))`, computed without overflow."""
    def logdet(self, *, out: Tensor | None = None) -> Tensor:
        """The logarithm of `det`: NaN if that is real and negative."""
    def logical_and(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """Whether both elements are nonzero."""
    def logical_and_(self, other: Operand) -> Tensor:
        """`logical_and`, in place."""
    def logical_not(self, *, out: Tensor | None = None) -> Tensor:
        """Whether each element is zero."""
    def logical_not_(self) -> Tensor:
        """`logical_not`, in place."""
    def logical_or(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """Whether either element is nonzero."""
    def logical_or_(self, other: Operand) -> Tensor:
        """`logical_or`, in place."""
    def logical_xor(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """Whether exactly one element is nonzero."""
    def logical_xor_(self, other: Operand) -> Tensor:
        """`logical_xor`, in place."""
    def logit(self, eps: float | None = None, *, out: Tensor | None = None) -> Tensor:
        """The inverse of `sigmoid`. With `eps`, `input` is first clamped to [eps, 1 - eps]."""
    def logit_(self, eps: float | None = None) -> Tensor:
        """`logit`, in place."""
    @overload
    def logsumexp(self, dim: Ints, keepdim: bool = False, *, out: Tensor | None = None, keepdims: bool = False) -> Tensor:
        """`log(exp(input).sum(dim))`, computed without overflow."""
    @overload
    def logsumexp(self, *, axis: Ints, keepdim: bool = False, out: Tensor | None = None, keepdims: bool = False) -> Tensor:
        """`log(exp(input).sum(dim))`, computed without overflow."""
    def long(self, *, memory_format: devices.memory_format = ...) -> Tensor:
        """This tensor as int64."""
    def lt(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """`input < other`."""
    def lt_(self, other: Operand) -> Tensor:
        """`lt`, in place."""
    def lu(self, pivot: bool = True, get_infos: bool = False, *, out: Sequence[Tensor] | None = None) -> tuple[Tensor, ...]:
        """`linalg.lu_factor`, or with `get_infos`, `linalg.lu_factor_ex`. Neither raises here."""
    def lu_solve(self, LU_data: Tensor, LU_pivots: Tensor, *, out: Tensor | None = None) -> Tensor:
        """`linalg.lu_solve`, with the right-hand side first."""
    @property
    def mH(self) -> Tensor:
        """The conjugate, with the last two dimensions swapped."""
    @property
    def mT(self) -> Tensor:
        """The last two dimensions swapped."""
    def masked_fill(self, mask: Tensor, value: Operand) -> Tensor:
        """A copy of `input` with `value` where `mask` is true. The two tensors broadcast together."""
    def masked_fill_(self, mask: Tensor, value: Operand) -> Tensor:
        """Writes `value` to `input` where `mask` is true. `mask` broadcasts to the shape of `input`."""
    def masked_scatter(self, mask: Tensor, source: Tensor, *, out: Tensor | None = None) -> Tensor:
        """`masked_scatter_` on a copy. `input` and `mask` broadcast together."""
    def masked_scatter_(self, mask: Tensor, source: Tensor) -> Tensor:
        """Copies the elements of `source`, in order, to the positions where `mask` is true."""
    def masked_select(self, mask: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The elements where `mask` is true, as a 1-D tensor. `input` and `mask` broadcast together."""
    def matmul(self, other: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The matrix product over the last two dimensions. It accepts vectors, and broadcasts batches."""
    def matrix_exp(self, *, out: Tensor | None = None) -> Tensor:
        """The matrix exponential, by scaling and squaring with a Taylor series."""
    def matrix_power(self, n: int, *, out: Tensor | None = None) -> Tensor:
        """The `n`th power of a square matrix. A negative `n` gives powers of the inverse."""
    @overload
    def max(self, dim: int, keepdim: bool = False, *, out: Sequence[Tensor] | None = None, keepdims: bool = False) -> ValuesAndIndices:
        """The maximum; with `dim`, the maxima and their first indices; with `other`, `maximum`."""
    @overload
    def max(self, *, axis: int, keepdim: bool = False, out: Sequence[Tensor] | None = None, keepdims: bool = False) -> ValuesAndIndices:
        """The maximum; with `dim`, the maxima and their first indices; with `other`, `maximum`."""
    @overload
    def max(self, other: Tensor = ..., *, out: Tensor | None = None) -> Tensor:
        """The maximum; with `dim`, the maxima and their first indices; with `other`, `maximum`."""
    def maximum(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The elementwise maximum. NaN propagates."""
    def mean(self, dim: int | Sequence[int] | None = None, keepdim: bool = False, *, dtype: DType | None = None, out: Tensor | None = None, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
        """The mean over `dim`, or over all dimensions."""
    def median(self, dim: int | None = None, keepdim: bool = False, *, out: Tensor | Sequence[Tensor] | None = None, axis: int | None = None, keepdims: bool = False) -> Any:
        """The lower median; or with `dim`, the medians and their indices. Any NaN gives NaN."""
    @overload
    def min(self, dim: int, keepdim: bool = False, *, out: Sequence[Tensor] | None = None, keepdims: bool = False) -> ValuesAndIndices:
        """The minimum; with `dim`, the minima and their first indices; with `other`, `minimum`."""
    @overload
    def min(self, *, axis: int, keepdim: bool = False, out: Sequence[Tensor] | None = None, keepdims: bool = False) -> ValuesAndIndices:
        """The minimum; with `dim`, the minima and their first indices; with `other`, `minimum`."""
    @overload
    def min(self, other: Tensor = ..., *, out: Tensor | None = None) -> Tensor:
        """The minimum; with `dim`, the minima and their first indices; with `other`, `minimum`."""
    def minimum(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The elementwise minimum. NaN propagates."""
    def mm(self, mat2: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The product of two matrices."""
    def mode(self, dim: int = -1, keepdim: bool = False, *, out: Sequence[Tensor] | None = None, axis: int = -1, keepdims: bool = False) -> ValuesAndIndices:
        """The most frequent value along `dim`, and its last index. Ties give the smallest value."""
    def movedim(self, source: Ints, destination: Ints) -> Tensor:
        """Moves dimensions to other places. The rest keep their order."""
    def msort(self, *, out: Tensor | None = None) -> Tensor:
        """The values of `sort` along the first dimension."""
    def mul(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """`input * other`."""
    def mul_(self, other: Operand) -> Tensor:
        """`mul`, in place."""
    def multinomial(self, num_samples: int, replacement: bool = False, *, generator: Generator | None = None, out: Tensor | None = None) -> Tensor:
        """Samples indices from each row of weights. Without replacement, zero weights come last."""
    def mv(self, vec: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The product of a matrix and a vector."""
    def mvlgamma(self, p: int, *, out: Tensor | None = None) -> Tensor:
        """The logarithm of the multivariate gamma function of dimension `p`."""
    def mvlgamma_(self, p: int) -> Tensor:
        """`mvlgamma`, in place."""
    def nan_to_num(self, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None, *, out: Tensor | None = None) -> Tensor:
        """Replaces NaN and the infinities: by default with 0 and the most extreme finite numbers."""
    def nan_to_num_(self, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None) -> Tensor:
        """`nan_to_num`, in place."""
    def nanmean(self, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None, out: Tensor | None = None, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
        """`mean` of the elements that are not NaN."""
    def nanmedian(self, dim: int | None = None, keepdim: bool = False, *, out: Tensor | Sequence[Tensor] | None = None, axis: int | None = None, keepdims: bool = False) -> Any:
        """`median` of the elements that are not NaN."""
    def nanquantile(self, q: Operand, dim: int | None = None, keepdim: bool = False, *, interpolation: str = 'linear', out: Tensor | None = None, axis: int | None = None, keepdims: bool = False) -> Tensor:
        """`quantile` of the elements that are not NaN."""
    def nansum(self, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None, out: Tensor | None = None, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
        """`sum` of the elements that are not NaN."""
    def narrow(self, dim: int, start: int, length: int) -> Tensor:
        """`length` elements along `dim`, from `start` on."""
    @overload
    def narrow_copy(self, dim: int, start: int, length: int, *, out: Tensor | None = None) -> Tensor:
        """`narrow`, as a contiguous copy."""
    @overload
    def narrow_copy(self, *, axis: int, start: int, length: int, out: Tensor | None = None) -> Tensor:
        """`narrow`, as a contiguous copy."""
    def ne(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """`input != other`."""
    def ne_(self, other: Operand) -> Tensor:
        """`ne`, in place."""
    def neg(self, *, out: Tensor | None = None) -> Tensor:
        """`-input`."""
    def neg_(self) -> Tensor:
        """`neg`, in place."""
    def new(self, *given: Any) -> Tensor:
        """Like calling `Tensor`, with this tensor's dtype and device."""
    def new_empty(self, /, *sizes: Any, size: Any = None, **options: Unpack[Options]) -> Tensor:
        """`empty`, by default with this tensor's dtype and device."""
    def new_empty_strided(self, size: Ints, stride: Ints, **options: Unpack[Options]) -> Tensor:
        """`empty_strided`, by default with this tensor's dtype and device."""
    def new_full(self, /, size: Any, fill_value: Operand, **options: Unpack[Options]) -> Tensor:
        """`full`, by default with this tensor's dtype and device."""
    def new_ones(self, /, *sizes: Any, size: Any = None, **options: Unpack[Options]) -> Tensor:
        """`ones`, by default with this tensor's dtype and device."""
    def new_tensor(self, /, data: Any, *, dtype: DType | None = None, device: DeviceLike = None, requires_grad: bool = False) -> Tensor:
        """`tensor`, by default with this tensor's dtype and device."""
    def new_zeros(self, /, *sizes: Any, size: Any = None, **options: Unpack[Options]) -> Tensor:
        """`zeros`, by default with this tensor's dtype and device."""
    def nextafter(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """The next representable value after `input` in the direction of `other`."""
    def nextafter_(self, other: Operand) -> Tensor:
        """`nextafter`, in place."""
    def nonzero(self, *, as_tuple: bool = False, out: Tensor | Sequence[Tensor] | None = None) -> Any:
        """The indices of the nonzero elements: one row each, or with `as_tuple` one vector per dim."""
    def nonzero_static(self, *, size: int, fill_value: int = -1, out: Tensor | None = None) -> Tensor:
        """`nonzero`, cut or padded to `size` rows. So its shape does not depend on the values."""
    def norm(self, p: Any = 'fro', dim: Ints | None = None, keepdim: bool = False, dtype: DType | None = None, *, out: Tensor | None = None, axis: Ints | None = None, keepdims: bool = False) -> Tensor:
        """`linalg.vector_norm`; or if `p` is "nuc", `linalg.matrix_norm`."""
    def normal_(self, mean: float = 0, std: float = 1, *, generator: Generator | None = None) -> Tensor:
        """Fills with samples from a normal distribution."""
    def not_equal_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`Tensor.ne_`."""
    def numpy(self, *, force: bool = False) -> NDArray[Any]:
        """An array that shares this tensor's memory. bfloat16 becomes that of `ml_dtypes`."""
    def orgqr(self, input2: Tensor, *, out: Tensor | None = None) -> Tensor:
        """`linalg.householder_product`."""
    def ormqr(self, input2: Tensor, input3: Tensor, left: bool = True, transpose: bool = False, *, out: Tensor | None = None) -> Tensor:
        """`Q @ input3`, or `input3 @ Q`, where Q is the product of the reflections from `geqrf`."""
    def outer(self, vec2: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The outer product of two vectors."""
    def permute(self, *order: Any, dims: Any = None) -> Tensor: ...
    def pin_memory(self) -> Tensor:
        """A copy, in ordinary memory."""
    def pinverse(self, rcond: float = 1e-15, *, out: Tensor | None = None) -> Tensor:
        """The Moore-Penrose pseudoinverse. See `linalg.pinv`."""
    def polygamma(self, n: int) -> Tensor: ...
    def polygamma_(self, n: int) -> Tensor:
        """`polygamma`, in place."""
    def positive(self) -> Tensor:
        """`+input`."""
    def pow(self, exponent: Operand, *, out: Tensor | None = None) -> Tensor:
        """`input ** exponent`."""
    def pow_(self, exponent: Operand) -> Tensor: ...
    def prelu(self, weight: Tensor) -> Tensor:
        """`leaky_relu`, with one slope or one for each channel."""
    def prod(self, dim: int | None = None, keepdim: bool = False, *, dtype: DType | None = None, out: Tensor | None = None, axis: int | None = None, keepdims: bool = False) -> Tensor:
        """The product along `dim`, or of all elements. Bools and integers give int64."""
    def put(self, index: Tensor, source: Tensor, accumulate: bool = False, *, out: Tensor | None = None) -> Tensor:
        """Writes `source` at these indices of the flattened `input`, or with `accumulate` adds it."""
    def put_(self, index: Tensor, source: Tensor, accumulate: bool = False) -> Tensor:
        """Writes `source` at these indices of the flattened `input`, or with `accumulate` adds it."""
    def qr(self, some: bool = True, *, out: Sequence[Tensor] | None = None) -> QAndR:
        """The QR decomposition: reduced if `some`, and otherwise complete. See `linalg.qr`."""
    def quantile(self, q: Operand, dim: int | None = None, keepdim: bool = False, *, interpolation: str = 'linear', out: Tensor | None = None, axis: int | None = None, keepdims: bool = False) -> Tensor:
        """The `q`th quantile over `dim`. If `q` is a vector, it gives the result's first dimension."""
    def rad2deg(self, *, out: Tensor | None = None) -> Tensor:
        """Converts radians to degrees."""
    def rad2deg_(self) -> Tensor:
        """`rad2deg`, in place."""
    def random_(self, *ends: int | None, generator: Generator | None = None, **named: Any) -> Tensor:
        """`random_(to)` or `random_(from, to)`: uniform integers. `to` defaults to the dtype limit."""
    def ravel(self) -> Tensor:
        """The elements as a contiguous vector."""
    @property
    def real(self) -> Tensor:
        """A view of the real part. For a real tensor, it is `input` itself."""
    @real.setter
    def real(self, value: Operand) -> None: ...
    def reciprocal(self, *, out: Tensor | None = None) -> Tensor:
        """`1 / input`."""
    def reciprocal_(self) -> Tensor:
        """`reciprocal`, in place."""
    def register_hook(self, hook: Callable[[Tensor], Tensor | None]) -> RemovableHandle:
        """Backward calls `hook` with this tensor's gradient. A tensor that it returns replaces that."""
    def register_post_accumulate_grad_hook(self, hook: Callable[[Tensor], object]) -> RemovableHandle:
        """Backward calls `hook` with this leaf, once it has added to its `.grad`."""
    def relu(self) -> Tensor:
        """`input`, or 0 where it is negative."""
    def relu_(self) -> Tensor:
        """`relu`, in place."""
    def remainder(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """`input % other`, with the sign of `other`."""
    def remainder_(self, other: Operand) -> Tensor:
        """`remainder`, in place."""
    @overload
    def renorm(self, p: float, dim: int, maxnorm: float, *, out: Tensor | None = None) -> Tensor:
        """Scales down each slice along `dim` whose `p`-norm is over `maxnorm`."""
    @overload
    def renorm(self, p: float, *, axis: int, maxnorm: float, out: Tensor | None = None) -> Tensor:
        """Scales down each slice along `dim` whose `p`-norm is over `maxnorm`."""
    @overload
    def renorm_(self, p: float, dim: int, maxnorm: float) -> Tensor:
        """`renorm`, in place."""
    @overload
    def renorm_(self, p: float, *, axis: int, maxnorm: float) -> Tensor:
        """`renorm`, in place."""
    def repeat(self, *sizes: Any, repeats: Any = None) -> Tensor:
        """Repeats the tensor along each dimension. Extra counts add leading dimensions."""
    def repeat_interleave(self, repeats: Any = None, dim: int | None = None, *, output_size: int | None = None, out: Tensor | None = None, axis: int | None = None) -> Tensor:
        """Repeats each slice along `dim`, or each element of the flattened tensor, `repeats` times."""
    @property
    def requires_grad(self) -> bool: ...
    @requires_grad.setter
    def requires_grad(self, wanted: bool) -> None: ...
    def requires_grad_(self, requires_grad: bool = True) -> Tensor:
        """Sets whether backward computes a gradient for this leaf."""
    def reshape(self, *sizes: Any, shape: Any = None) -> Tensor: ...
    def reshape_as(self, other: Tensor) -> Tensor: ...
    def resize_(self, *sizes: Any, size: Any = None, memory_format: Any = ...) -> Tensor:
        """Gives the tensor a new shape over its memory, whose old strides are ignored.

        If the memory is too small, the tensor moves to a longer copy, which its views do not share."""
    def resize_as_(self, the_template: Tensor, *, memory_format: Any = ...) -> Tensor:
        """`resize_` to the shape of another tensor."""
    def resolve_conj(self) -> Tensor:
        """`input` itself, since no tensor defers a conjugation or a negation."""
    def retain_grad(self) -> None:
        """Makes backward fill this tensor's `.grad`, although it is not a leaf."""
    @property
    def retains_grad(self) -> bool:
        """Whether `retain_grad` was called on this tensor, which is not a leaf."""
    def roll(self, shifts: Ints, dims: Ints | None = None, *, out: Tensor | None = None) -> Tensor:
        """Shifts the elements circularly along `dims`, or along the flattened tensor."""
    def rot90(self, k: int = 1, dims: Ints = (0, 1), *, out: Tensor | None = None) -> Tensor:
        """Rotates by 90 degrees `k` times, from the first of `dims` towards the second."""
    def round(self, *, decimals: int = 0, out: Tensor | None = None) -> Tensor:
        """Rounds to `decimals` decimal places, with ties to even."""
    def round_(self, *, decimals: int = 0) -> Tensor:
        """`round`, in place."""
    def rsqrt(self, *, out: Tensor | None = None) -> Tensor:
        """`1 / sqrt(input)`."""
    def rsqrt_(self) -> Tensor:
        """`rsqrt`, in place."""
    @overload
    def scatter(self, dim: int, index: Tensor, src: Operand | None = None, *, value: Operand | None = None, reduce: str | None = None, out: Tensor | None = None) -> Tensor:
        """Writes each element of `src` to the position along `dim` that `index` gives for it."""
    @overload
    def scatter(self, *, axis: int, index: Tensor, src: Operand | None = None, value: Operand | None = None, reduce: str | None = None, out: Tensor | None = None) -> Tensor:
        """Writes each element of `src` to the position along `dim` that `index` gives for it."""
    @overload
    def scatter_(self, dim: int, index: Tensor, src: Operand | None = None, *, value: Operand | None = None, reduce: str | None = None) -> Tensor:
        """Writes each element of `src` to the position along `dim` that `index` gives for it."""
    @overload
    def scatter_(self, *, axis: int, index: Tensor, src: Operand | None = None, value: Operand | None = None, reduce: str | None = None) -> Tensor:
        """Writes each element of `src` to the position along `dim` that `index` gives for it."""
    @overload
    def scatter_add(self, dim: int, index: Tensor, src: Tensor, *, out: Tensor | None = None) -> Tensor:
        """Adds each element of `src` at the position along `dim` that `index` gives for it."""
    @overload
    def scatter_add(self, *, axis: int, index: Tensor, src: Tensor, out: Tensor | None = None) -> Tensor:
        """Adds each element of `src` at the position along `dim` that `index` gives for it."""
    @overload
    def scatter_add_(self, dim: int, index: Tensor, src: Tensor) -> Tensor:
        """Adds each element of `src` at the position along `dim` that `index` gives for it."""
    @overload
    def scatter_add_(self, *, axis: int, index: Tensor, src: Tensor) -> Tensor:
        """Adds each element of `src` at the position along `dim` that `index` gives for it."""
    @overload
    def scatter_reduce(self, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True, out: Tensor | None = None) -> Tensor:
        """`scatter` that reduces the values at an index by "sum", "prod", "mean", "amax" or "amin"."""
    @overload
    def scatter_reduce(self, *, axis: int, index: Tensor, src: Tensor, reduce: str, include_self: bool = True, out: Tensor | None = None) -> Tensor:
        """`scatter` that reduces the values at an index by "sum", "prod", "mean", "amax" or "amin"."""
    @overload
    def scatter_reduce_(self, dim: int, index: Tensor, src: Tensor, reduce: str, *, include_self: bool = True) -> Tensor:
        """`scatter_reduce`, in place."""
    @overload
    def scatter_reduce_(self, *, axis: int, index: Tensor, src: Tensor, reduce: str, include_self: bool = True) -> Tensor:
        """`scatter_reduce`, in place."""
    @overload
    def select(self, dim: int, index: int) -> Tensor:
        """The slice at `index` along `dim`."""
    @overload
    def select(self, *, axis: int, index: int) -> Tensor:
        """The slice at `index` along `dim`."""
    @overload
    def select_scatter(self, src: Tensor, dim: int, index: int, *, out: Tensor | None = None) -> Tensor:
        """A copy of `input` whose `select` is `src`."""
    @overload
    def select_scatter(self, src: Tensor, *, axis: int, index: int, out: Tensor | None = None) -> Tensor:
        """A copy of `input` whose `select` is `src`."""
    def set_(self, source: Tensor | None = None, storage_offset: int = 0, size: Ints | None = None, stride: Ints | None = None) -> Tensor:
        """Makes the tensor a view of `source`, which has its dtype and device; or makes it empty."""
    def sgn(self, *, out: Tensor | None = None) -> Tensor:
        """`sign`, or for a complex number, that number over its absolute value. 0 gives 0."""
    def sgn_(self) -> Tensor:
        """`sgn`, in place."""
    def short(self, *, memory_format: devices.memory_format = ...) -> Tensor:
        """This tensor as int16."""
    def sigmoid(self, *, out: Tensor | None = None) -> Tensor:
        """`1 / (1 + exp(-input))`."""
    def sigmoid_(self) -> Tensor:
        """`sigmoid`, in place."""
    def sign(self, *, out: Tensor | None = None) -> Tensor:
        """The sign of each element: -1, 0 or 1. NaN gives 0."""
    def sign_(self) -> Tensor:
        """`sign`, in place."""
    def signbit(self, *, out: Tensor | None = None) -> Tensor:
        """Whether the sign bit is set, as it is for -0.0."""
    def sin(self, *, out: Tensor | None = None) -> Tensor:
        """The sine of an angle in radians."""
    def sin_(self) -> Tensor:
        """`sin`, in place."""
    def sinc(self, *, out: Tensor | None = None) -> Tensor:
        """`sin(π input) / (π input)`, and 1 at 0."""
    def sinc_(self) -> Tensor:
        """`sinc`, in place."""
    def sinh(self, *, out: Tensor | None = None) -> Tensor:
        """The hyperbolic sine."""
    def sinh_(self) -> Tensor:
        """`sinh`, in place."""
    def slice_scatter(self, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1, *, out: Tensor | None = None, axis: int = 0) -> Tensor:
        """A copy of `input` whose slice along `dim` is `src`."""
    def slogdet(self, *, out: Sequence[Tensor] | None = None) -> SignAndLogarithm:
        """The sign of the determinant, and the logarithm of its absolute value."""
    @overload
    def softmax(self, dim: int, dtype: DType | None = None) -> Tensor:
        """`exp(input)`, scaled so that it sums to 1 along `dim`."""
    @overload
    def softmax(self, *, axis: int, dtype: DType | None = None) -> Tensor:
        """`exp(input)`, scaled so that it sums to 1 along `dim`."""
    def sort(self, dim: int = -1, descending: bool = False, *, stable: bool | None = False, out: Sequence[Tensor] | None = None, axis: int = -1) -> ValuesAndIndices:
        """The sorted elements along `dim`, and their original indices. The sort is always stable."""
    def split(self, split_size: Any, dim: int = 0) -> tuple[Tensor, ...]: ...
    def split_with_sizes(self, split_sizes: Any, dim: int = 0, *, axis: int = 0) -> tuple[Tensor, ...]:
        """Splits along `dim` into views of these sizes."""
    def sqrt(self, *, out: Tensor | None = None) -> Tensor:
        """The square root."""
    def sqrt_(self) -> Tensor:
        """`sqrt`, in place."""
    def square(self, *, out: Tensor | None = None) -> Tensor:
        """`input ** 2`."""
    def square_(self) -> Tensor: ...
    def squeeze(self, dim: Any = None, *, axis: Any = None) -> Tensor:
        """Drops the dimensions of length 1, or those of them that `dim` names."""
    def squeeze_(self, dim: Any = None, *, axis: Any = None) -> Tensor:
        """`squeeze`, in place."""
    def std(self, dim: Any = None, unbiased: bool | None = None, keepdim: bool = False, *, correction: float | None = None, out: Tensor | None = None, axis: Any = None, keepdims: bool = False) -> Tensor:
        """The standard deviation over `dim`. The divisor is N - `correction` (default 1)."""
    def stft(self, n_fft: int, hop_length: int | None = None, win_length: int | None = None, window: Tensor | None = None, center: bool = True, pad_mode: str = 'reflect', normalized: bool = False, onesided: bool | None = None, return_complex: bool | None = None, align_to_window: bool | None = None) -> Tensor:
        """The transform of each frame of `n_fft` samples, times `window`, as ([batch,] bins, frames).

        Frames are `hop_length` apart, by default `n_fft // 4`. With `center`, the signal is padded so
        that each is centred on its time. A real signal needs `return_complex`, and by default has only
        the first `n_fft // 2 + 1` bins."""
    def sub(self, other: Operand, *, alpha: Number = 1, out: Tensor | None = None) -> Tensor:
        """`input - alpha * other`."""
    def sub_(self, other: Operand, *, alpha: Number = 1) -> Tensor: ...
    def sum(self, dim: int | Sequence[int] | None = None, keepdim: bool = False, *, dtype: DType | None = None, out: Tensor | None = None, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Tensor:
        """The sum over `dim`, or over all dimensions. Bools and integers give int64."""
    def sum_to_size(self, *size: Any) -> Tensor:
        """Sums the tensor down to `size`, which must broadcast to its shape."""
    def svd(self, some: bool = True, compute_uv: bool = True, *, out: Sequence[Tensor] | None = None) -> SingularColumns:
        """`linalg.svd`, with the transpose of `Vh`. Without `compute_uv`, `U` and `V` are zeros."""
    def swapaxes(self, axis0: int, axis1: int) -> Tensor:
        """Swaps two dimensions. An alias of `transpose`."""
    def swapaxes_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`Tensor.transpose_`."""
    def swapdims_(self, *args: Any, **kwargs: Any) -> Tensor:
        """`Tensor.transpose_`."""
    def t(self) -> Tensor:
        """The transpose of a tensor of at most two dimensions."""
    def t_(self) -> Tensor:
        """`t`, in place."""
    def take(self, index: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The elements at these positions of the flattened `input`."""
    def take_along_dim(self, indices: Tensor, dim: int | None = None, *, out: Tensor | None = None, axis: int | None = None) -> Tensor:
        """`gather`, with the other dimensions broadcast. Without `dim`, both are flattened."""
    def tan(self, *, out: Tensor | None = None) -> Tensor:
        """The tangent of an angle in radians."""
    def tan_(self) -> Tensor:
        """`tan`, in place."""
    def tanh(self, *, out: Tensor | None = None) -> Tensor:
        """The hyperbolic tangent."""
    def tanh_(self) -> Tensor:
        """`tanh`, in place."""
    def tensor_split(self, indices_or_sections: Any, dim: int = 0, *, axis: int = 0) -> tuple[Tensor, ...]:
        """Splits along `dim` into that many views of nearly equal size, or at the listed indices."""
    def tile(self, *sizes: Any, dims: Any = None) -> Tensor:
        """`repeat`, with a count of 1 for leading dimensions that have none."""
    def to(self, *args: Any, dtype: DType | None = None, device: DeviceLike = None, non_blocking: bool = False, copy: bool = False, memory_format: devices.memory_format = ...) -> Tensor:
        """`to(dtype)`, `to(device, dtype)` or `to(other)`. It copies only if it must, or if asked."""
    def to_dense(self) -> Tensor:
        """The tensor itself, since every tensor is dense."""
    def to_device(self, device: DeviceLike, /, *, stream: None = None) -> Tensor:
        """`to(device)`, by its name in the array API standard."""
    def tolist(self) -> Any:
        """The elements as nested lists of Python numbers."""
    def topk(self, k: int, dim: int = -1, largest: bool = True, sorted: bool = True, *, out: Sequence[Tensor] | None = None, axis: int = -1) -> ValuesAndIndices:
        """The `k` largest or smallest elements along `dim`, always sorted, and their indices."""
    def trace(self, *, out: Tensor | None = None) -> Tensor:
        """The sum of a matrix's diagonal."""
    def transpose(self, dim0: int, dim1: int) -> Tensor:
        """Swaps two dimensions."""
    def transpose_(self, dim0: int, dim1: int) -> Tensor:
        """`transpose`, in place."""
    def triangular_solve(self, A: Tensor, upper: bool = True, transpose: bool = False, unitriangular: bool = False, *, out: Sequence[Tensor] | None = None) -> SolutionAndCoefficients:
        """`linalg.solve_triangular`, and a copy of `A`."""
    def tril(self, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
        """The lower triangle of each matrix, from `diagonal` down. The main diagonal is 0."""
    def tril_(self, diagonal: int = 0) -> Tensor:
        """`tril`, in place."""
    def triu(self, diagonal: int = 0, *, out: Tensor | None = None) -> Tensor:
        """The upper triangle of each matrix, from `diagonal` up. The main diagonal is 0."""
    def triu_(self, diagonal: int = 0) -> Tensor:
        """`triu`, in place."""
    def true_divide(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """`input / other`. Integers are promoted to the default floating-point dtype."""
    def true_divide_(self, other: Operand) -> Tensor:
        """`true_divide`, in place."""
    def trunc(self, *, out: Tensor | None = None) -> Tensor:
        """Rounds towards zero to an integer."""
    def trunc_(self) -> Tensor:
        """`trunc`, in place."""
    def type(self, dtype: Any = None, non_blocking: bool = False) -> Any:
        """Returns the name of this tensor's type, or casts to a dtype, a tensor type or its name."""
    def type_as(self, other: Tensor) -> Tensor: ...
    def unbind(self, dim: int = 0, *, axis: int = 0) -> tuple[Tensor, ...]:
        """Each slice along `dim`, as a view."""
    @overload
    def unflatten(self, dim: int, sizes: Ints) -> Tensor:
        """Divides `dim` into several. One of `sizes` may be -1."""
    @overload
    def unflatten(self, *, axis: int, sizes: Ints) -> Tensor:
        """Divides `dim` into several. One of `sizes` may be -1."""
    def unfold(self, dimension: int, size: int, step: int) -> Tensor:
        """A view of the sliding windows of `size` elements, `step` apart, in a new last dimension."""
    def uniform_(self, a: float = 0, b: float = 1, *, generator: Generator | None = None, **named: float) -> Tensor:
        """Fills with samples that are uniform on [a, b). The keywords `from` and `to` also work."""
    def unique(self, sorted: bool = True, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None, *, axis: int | None = None) -> Any:
        """The distinct elements, or slices along `dim`, always in order. No NaN equals another."""
    def unique_consecutive(self, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None, *, axis: int | None = None) -> Any:
        """The first of each run of equal elements, or of equal slices along `dim`."""
    def unsafe_chunk(self, *args: Any, **kwargs: Any) -> Any:
        """`chunk`. Autograd tracks writes to its results all the same."""
    def unsafe_split(self, *args: Any, **kwargs: Any) -> Any:
        """`split`. Autograd tracks writes to its results all the same."""
    def unsafe_split_with_sizes(self, *args: Any, **kwargs: Any) -> Any:
        """`split_with_sizes`. Autograd tracks writes to its results all the same."""
    @overload
    def unsqueeze(self, dim: int) -> Tensor:
        """Adds a dimension of length 1."""
    @overload
    def unsqueeze(self, *, axis: int) -> Tensor:
        """Adds a dimension of length 1."""
    @overload
    def unsqueeze_(self, dim: int) -> Tensor:
        """`unsqueeze`, in place."""
    @overload
    def unsqueeze_(self, *, axis: int) -> Tensor:
        """`unsqueeze`, in place."""
    def var(self, dim: Any = None, unbiased: bool | None = None, keepdim: bool = False, *, correction: float | None = None, out: Tensor | None = None, axis: Any = None, keepdims: bool = False) -> Tensor:
        """The variance over `dim`. The divisor is N - `correction` (default 1)."""
    def vdot(self, other: Tensor, *, out: Tensor | None = None) -> Tensor:
        """The dot product of two vectors. The first is conjugated."""
    def view(self, *shape: Any, size: Any = None, dtype: DType | None = None) -> Tensor:
        """A view with another shape; or, given a dtype, one that reinterprets the same bytes."""
    def view_as(self, other: Tensor) -> Tensor: ...
    def vsplit(self, indices_or_sections: Any) -> tuple[Tensor, ...]:
        """`tensor_split` along the first dimension. Sections must be equal."""
    def where(self, condition: Tensor, other: Operand) -> Tensor: ...
    def xlogy(self, other: Operand, *, out: Tensor | None = None) -> Tensor:
        """`input * log(other)`, but 0 where `input` is 0 and `other` is not NaN."""
    def xlogy_(self, other: Operand) -> Tensor:
        """`xlogy`, in place."""
    def zero_(self) -> Tensor:
        """Sets every element to 0."""
    absolute = abs
    absolute_ = abs_
    arccos = acos
    arccosh = acosh
    arcsin = asin
    arcsinh = asinh
    arctan = atan
    arctan2 = atan2
    arctanh = atanh
    clip = clamp
    clip_ = clamp_
    divide = div
    divide_ = div_
    fix = trunc
    fix_ = trunc_
    ger = outer
    greater = gt
    greater_equal = ge
    is_neg = is_conj
    less = lt
    less_equal = le
    moveaxis = movedim
    multiply = mul
    multiply_ = mul_
    negative = neg
    negative_ = neg_
    not_equal = ne
    resolve_neg = resolve_conj
    subtract = sub
    subtract_ = sub_
    swapdims = transpose
