"""The table from ATen's ops to flowjit's, and PyTorch's decompositions for the others.

A key is the name of an op, or of one overload. A function takes that op's arguments, without those
that say where a tensor lives. It may take `used`, which says which of its results are read. Graphs
are functional, so a result may share memory with an operand, and may have any strides.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
from torch._decomp import core_aten_decompositions, get_decompositions

import flowjit as flow
from flowjit.core.tensor import Tensor
from flowjit.ir import sizes
from flowjit.nn import functional as F
from flowjit.ops.value_checks import holds
from flowjit.pytorch import layers

Function = Callable[..., Any]

_POINTWISE = """
    abs acos acosh add addcdiv addcmul asin asinh atan atan2 atanh bitwise_and bitwise_left_shift
    bitwise_not bitwise_or bitwise_right_shift bitwise_xor ceil clamp clamp_max clamp_min copysign
    cos cosh digamma div eq erf erfc erfinv exp exp2 expm1 floor floor_divide fmax fmin fmod gcd ge
    gt hypot i0 isinf isnan lcm le lerp lgamma log log10 log1p log2 logaddexp logical_and
    logical_not logical_or logical_xor lt masked_fill maximum minimum mul ne neg nextafter pow
    reciprocal relu remainder round rsqrt rsub sigmoid sign signbit sin sinh sqrt sub tan tanh trunc
    true_divide where
"""
_OTHERS = """
    addbmm all amax amin any argmax argmin bmm bucketize cat constant_pad_nd cummax cummin cumprod
    cumsum diagonal diagonal_scatter flip gather index_add index_select kthvalue logcumsumexp
    logsumexp masked_scatter max mean median min mm permute polygamma prod put roll scatter
    scatter_add scatter_reduce searchsorted select select_scatter split split_with_sizes squeeze std
    sum t topk transpose tril triu unbind unsqueeze var var_mean
"""
_FACTORIES = """
    arange full full_like ones ones_like rand rand_like randint randn randn_like randperm
    scalar_tensor zeros zeros_like
"""


def _slice_of(x: Tensor, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    # ATen writes an open end as the greatest int64.
    stop = None if type(end) is int and end >= 2**62 else end
    return x[(*[slice(None)] * (dim % x.ndim), slice(start, stop, step))]


def _slice_scatter(x: Tensor, source: Tensor, *where: Any) -> Tensor:
    _slice_of(result := x.clone(), *where).copy_(source)
    return result


def _subscript(indices: Sequence[Tensor | None]) -> tuple[Any, ...]:
    return tuple(slice(None) if x is None else x for x in indices)


def _index_put(x: Tensor, indices: Sequence[Any], values: Tensor, accumulate: bool = False) -> Any:
    where = _subscript(indices)
    if not accumulate:
        (result := x.clone())[where] = values
        return result
    if all(y is not None for y in indices):
        return x.index_put(indices, values, True)
    return x + layers.vjp(lambda y: y[where], values.expand(x[where].shape), [x], [True])[0]


def as_strided(x: Tensor, *window: Any, order: Sequence[int]) -> Tensor:
    """`order` is that of the dimensions in PyTorch's memory."""
    return x.permute(order).flatten().clone().as_strided(*window)


def as_strided_scatter(x: Tensor, source: Tensor, *window: Any, order: Sequence[int]) -> Tensor:
    stored = x.permute(order).clone(memory_format=flow.contiguous_format)
    stored.as_strided(*window).copy_(source)
    return stored.permute([order.index(d) for d in range(x.ndim)])


def _same(x: Tensor, *_: Any, **__: Any) -> Tensor:
    """For copies and casts, since every result is then cast to the dtype that PyTorch expects."""
    return x


def _dropout(x: Tensor, p: float, train: bool | None) -> Any:
    if train is False:
        return x, flow.ones_like(x, dtype=flow.bool)
    kept = flow.rand(x.shape, dtype=flow.float32) >= p
    return x * kept * (1 / (1 - p) if p < 1 else 0.0), kept


def _elu(x: Tensor, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Tensor:
    return flow.where(x > 0, x * scale, (x * input_scale).expm1() * (alpha * scale))


def _sort(x: Tensor, dim: int = -1, descending: bool = False, stable: Any = None) -> Any:
    return x.sort(dim=dim, descending=descending, stable=True)


def _literal(message: str) -> str:
    """A check's message is a template."""
    return message.replace("{", "(").replace("}", ")")


def _require(condition: Any, message: str = "an assertion failed") -> None:
    if not condition:
        raise RuntimeError(message)


_ATEN: dict[str, Function] = {
    **{name: getattr(flow, name) for name in f"{_POINTWISE} {_OTHERS} {_FACTORIES}".split()},
    **{name: getattr(F, name) for name in "gelu hardtanh leaky_relu silu softplus".split()},
    **{f"special_{name}": getattr(flow.special, name) for name in "erfcx i0e i1 i1e ndtri".split()},
    **{name: getattr(Tensor, name) for name in "expand repeat unfold".split()},
    **dict.fromkeys("_to_copy alias clone detach lift_fresh_copy".split(), _same),
    "__lshift__": flow.bitwise_left_shift,
    "__rshift__": flow.bitwise_right_shift,
    "_adaptive_avg_pool2d": F.adaptive_avg_pool2d,
    "_adaptive_avg_pool2d_backward": lambda grad, x: layers.backward_of(F.adaptive_avg_pool2d)(
        grad, x, grad.shape[-2:]
    ),
    "_assert_async": lambda x, message="an assertion failed": holds(x.bool(), _literal(message)),
    "_assert_scalar": _require,
    "_assert_tensor_metadata": lambda *_, **__: None,  # Tracing has checked it.
    "_log_softmax": lambda x, dim, widens: x.log_softmax(dim, flow.float32 if widens else None),
    "_native_batch_norm_legit.no_stats": layers.batch_norm,
    "_native_batch_norm_legit_functional": layers.batch_norm,
    "_native_batch_norm_legit_no_training": layers.batch_norm_inference,
    "_scaled_dot_product_flash_attention_for_cpu": layers.flash_attention,
    "_scaled_dot_product_flash_attention_for_cpu_backward": layers.flash_attention_backward,
    "_softmax": lambda x, dim, widens: x.softmax(dim, flow.float32 if widens else None),
    "_unsafe_view": flow.reshape,
    "adaptive_max_pool2d": partial(F.adaptive_max_pool2d, return_indices=True),
    "adaptive_max_pool2d_backward": layers.max_pool2d_backward,
    "addmm": layers.addmm,
    "as_strided": as_strided,
    "as_strided_scatter": as_strided_scatter,
    "avg_pool2d": F.avg_pool2d,
    "avg_pool2d_backward": layers.backward_of(F.avg_pool2d),
    "bernoulli.p": lambda x, p: flow.rand(x.shape, dtype=flow.float32) < p,
    "convolution": layers.convolution,
    "convolution_backward": layers.convolution_backward,
    "copy": lambda x, source, non_blocking=False: source.expand(x.shape),
    "elu": _elu,
    "embedding": lambda weight, indices, *for_backward: F.embedding(indices, weight),
    "empty": flow.zeros,
    "empty_like": flow.zeros_like,
    "empty_permuted": lambda shape, order, dtype: flow.zeros(shape, dtype=dtype),
    "empty_strided": lambda shape, strides, dtype: flow.zeros(shape, dtype=dtype),
    "index": lambda x, indices: x[_subscript(indices)],
    "index_put": _index_put,
    "linalg_vector_norm": flow.linalg.vector_norm,
    "max_pool2d_with_indices": layers.max_pool2d,
    "max_pool2d_with_indices_backward": layers.max_pool2d_backward,
    "native_batch_norm_backward": layers.batch_norm_backward,
    "native_dropout": _dropout,
    "native_group_norm": layers.group_norm,
    "native_group_norm_backward": layers.group_norm_backward,
    "native_layer_norm": layers.layer_norm,
    "native_layer_norm_backward": layers.layer_norm_backward,
    "new_empty_strided": lambda x, shape, strides, dtype: flow.zeros(shape, dtype=dtype),
    "normal_functional": lambda x, mean=0, std=1: flow.randn_like(x) * std + mean,
    **{
        f"replication_pad{n}d_backward": layers.backward_of(partial(F.pad, mode="replicate"))
        for n in (1, 2)
    },
    "slice": _slice_of,
    "slice_scatter": _slice_scatter,
    "sort": _sort,
    "uniform": lambda x, low=0, high=1: flow.empty_like(x).uniform_(low, high),
    "view": flow.reshape,
    "view.dtype": lambda x, dtype: x.contiguous().view(dtype),
}

# Some decompositions leave these.
_PRIMS: dict[str, Function] = {"convert_element_type": _same, "fma": lambda a, b, c: a * b + c}

# These take integers as floats where their result is a float.
POINTWISE = {_ATEN[name] for name in _POINTWISE.split() if name not in ("masked_fill", "where")}

# The functions of sizes, which are ints or symbols.
SIZE_FUNCTIONS: dict[Any, Function] = {
    **{
        getattr(operator, name): getattr(operator, name)
        for name in "add and_ eq floordiv ge gt le lt mod mul ne neg or_ pow sub truediv".split()
    },
    math.ceil: math.ceil,
    math.floor: math.floor,
    math.trunc: math.trunc,
    torch.sym_float: lambda x: x * 1.0,
    torch.sym_int: math.trunc,
    torch.sym_max: sizes.maximum,
    torch.sym_min: sizes.minimum,
    torch.sym_not: operator.not_,
    torch.sym_sum: sum,
    torch.ops.aten.sym_numel.default: Tensor.numel,
    torch.ops.aten.sym_size.int: lambda x, dim: x.shape[dim],
}

# PyTorch has decompositions of these too, beyond those that lead to its core ops.
_ALSO_DECOMPOSED = """
    addmv dist exponential grid_sampler_2d narrow_copy permute_copy unbind_copy
    upsample_bilinear2d upsample_nearest2d upsample_nearest2d_backward view_copy
"""


def function_for(op: Any) -> Function | None:
    if not isinstance(op, torch._ops.OpOverload) or op._schema.is_mutable:
        return None
    own = {"aten": _ATEN, "prims": _PRIMS}.get(op.namespace, {})
    return own.get(op.__name__) or own.get(op.overloadpacket.__name__)


@cache
def decompositions() -> dict[Any, Function]:
    more = get_decompositions([getattr(torch.ops.aten, x) for x in _ALSO_DECOMPOSED.split()])
    found = {**core_aten_decompositions(), **more}
    # An op that PyTorch defines by others, as `max.other` is, must still come apart.
    return {op: x for op, x in found.items() if not function_for(op) or op._can_decompose()}
