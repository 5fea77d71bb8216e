"""Tensor factories: `empty`, `zeros`, `full`, `eye`, `arange`, `linspace`, `tensor`, etc."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from math import ceil, inf, trunc
from typing import Any, Unpack

import numpy as np

from flowjit.core import arguments, promotion
from flowjit.core import device as devices
from flowjit.core.arguments import Options
from flowjit.core.autograd_graph import attach, edge_of
from flowjit.core.composite import composite
from flowjit.core.device import DeviceLike, contiguous_format, preserve_format
from flowjit.core.errors import OP_ERRORS, InvalidError, set_op_name
from flowjit.core.host import from_data, share_array
from flowjit.core.modes import active_modes, is_exporting
from flowjit.core.op import FILL, Op, deliver, writing
from flowjit.core.promotion import default_float, strides_in
from flowjit.core.registry import public
from flowjit.core.tensor import AnyNumber, Number, Operand, Size, Tensor, new_tensor, rebind
from flowjit.core.vjp import NOT_IMPLEMENTED
from flowjit.ir import build
from flowjit.ir.dtypes import BOOL, C128, F64, I64, NUMBERS, DType, complex_type
from flowjit.ir.graph import Graph, Value
from flowjit.ir.scalar import Expr, cast, select
from flowjit.ops.interop.dlpack import from_cuda_array
from flowjit.runtime.array import layout as make_layout


def _check_options(op: str, options: Options) -> None:
    if unknown := options.keys() - Options.__annotations__:
        raise TypeError(f"{op}: the keyword {min(unknown)!r} is not supported")
    arguments.flag(op, "requires_grad", options.get("requires_grad", False))
    if options.get("layout") not in (None, devices.strided):
        raise arguments.wrong_type(op, "layout", "flowjit.strided", options["layout"])


def allocate(op: str, shape: tuple[int, ...], default: DType, options: Options) -> Tensor:
    """An uninitialised tensor with these `options`. Fill it, then pass it to `finish`."""
    strides, place = None, "cpu"
    if options:
        _check_options(op, options)
        if (out := options.get("out")) is not None:
            default, place = arguments.tensor(op, "out", out).dtype, out._layout.device
        default = arguments.dtype(op, options.get("dtype"), default)
        if out is not None and out.dtype is not default:
            raise RuntimeError(f"{op}: dtype is {default.name}, but out is {out.dtype.name}")
        strides = strides_in(op, options.get("memory_format", contiguous_format), shape, [])
        place = devices.place(op, options.get("device"), place)
    try:
        wanted = make_layout(default, shape, strides, place)
    except RuntimeError as error:
        raise InvalidError(f"{op}: {error}") from None
    return new_tensor(wanted, op)


def allocate_like(op: str, model: Tensor, options: Options) -> Tensor:
    _check_options(op, options)
    like = arguments.tensor(op, "input", model)._layout
    strides = strides_in(op, options.get("memory_format", preserve_format), like.shape, [like])
    place = devices.place(op, options.get("device"), like.device)
    dtype = arguments.dtype(op, options.get("dtype"), like.dtype)
    return new_tensor(like.for_each_example(make_layout(dtype, like.shape, strides, place)), op)


def finish(op: str, result: Tensor, options: Options) -> Tensor:
    out = options.get("out")
    result = result if out is None else deliver(op, result, out)
    return result.requires_grad_() if options.get("requires_grad") else result


def _is_known_later(value: object) -> bool:
    """Whether it is a 0-d tensor, whose value an exported program reads when it runs."""
    return isinstance(value, Tensor) and not value.ndim and is_exporting()


def _fill(op: str, result: Tensor, value: Any, options: Options) -> Tensor:
    if active_modes and _is_known_later(value):
        result.fill_(value.detach())
    else:
        FILL.run((), result, arguments.element(op, value, result._layout.dtype, "fill_value"))
    return finish(op, result, options)


def allocate_sized(op: str, sizes: tuple[Any, ...], size: Any, options: Options) -> Tensor:
    if bool(sizes) == (size is not None):
        raise TypeError(f"{op}: give the size once, as in {op}(2, 3) or {op}((2, 3))")
    return allocate(op, arguments.shape(op, sizes or (size,)), default_float(), options)


@public("function")
def empty(*sizes: Any, size: Any = None, **options: Unpack[Options]) -> Tensor:
    """An uninitialised tensor."""
    return finish("empty", allocate_sized("empty", sizes, size, options), options)


@public("function replayed")
def zeros(*sizes: Any, size: Any = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of zeros.

    >>> flow.zeros(3, dtype=flow.int64)
    tensor([0, 0, 0])
    """
    return _fill("zeros", allocate_sized("zeros", sizes, size, options), 0, options)


@public("function replayed")
def ones(*sizes: Any, size: Any = None, **options: Unpack[Options]) -> Tensor:
    """A tensor of ones."""
    return _fill("ones", allocate_sized("ones", sizes, size, options), 1, options)


def _dtype_for(*numbers: AnyNumber) -> DType:
    kinds = set(map(arguments.number_type, numbers))
    if complex in kinds:
        return complex_type(default_float())
    return default_float() if float in kinds else I64 if int in kinds else BOOL


@public("function replayed")
def full(size: Any, fill_value: Operand, **options: Unpack[Options]) -> Tensor:
    """A tensor filled with `fill_value`. The default dtype is inferred from that value."""
    value: Any = fill_value
    if active_modes and _is_known_later(value):
        default = _dtype_for({"bool": True, "float": 0.0, "complex": 0j}.get(value.dtype.kind, 0))
    else:
        default = _dtype_for(value := arguments.scalar("full", "fill_value", fill_value))
    result = allocate("full", arguments.shape("full", [size]), default, options)
    return _fill("full", result, value, options)


@public("function replayed")
def empty_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    """`empty`, with the shape, dtype, device and memory format of `input`."""
    return finish("empty_like", allocate_like("empty_like", input, options), options)


@public("function replayed")
def zeros_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    """`zeros`, with the shape, dtype, device and memory format of `input`."""
    return _fill("zeros_like", allocate_like("zeros_like", input, options), 0, options)


@public("function replayed")
def ones_like(input: Tensor, **options: Unpack[Options]) -> Tensor:
    """`ones`, with the shape, dtype, device and memory format of `input`."""
    return _fill("ones_like", allocate_like("ones_like", input, options), 1, options)


@public("function replayed")
def full_like(input: Tensor, fill_value: Operand, **options: Unpack[Options]) -> Tensor:
    """`full`, with the shape, dtype, device and memory format of `input`."""
    return _fill("full_like", allocate_like("full_like", input, options), fill_value, options)


@public("function")
def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    """The `n` by `m` identity matrix. `m` defaults to `n`."""
    shape = arguments.shape("eye", [n, n if m is None else m])
    result = allocate("eye", shape, default_float(), options).zero_()
    result.diagonal().fill_(1)
    return finish("eye", result, options)


def _define_arange(target: Value, start: Value, step: Value) -> Graph:
    promotion.require_dtype("arange", target.dtype, NUMBERS)
    wide = F64 if target.dtype.is_floating_point else I64
    numbers = (promotion.convert(x, wide) for x in (start, step))
    body = build.map_(
        lambda i, first, stride: cast(first + cast(i, wide) * stride, target.dtype),
        build.iota(target.shape, [1]),
        *numbers,
    )
    return writing(target, build.update(target, body))


_arange = Op("arange", _define_arange, vjp=NOT_IMPLEMENTED)


@public("function replayed", NUMBERS, lambda f, t: [f(2, 39, dtype=t.dtype, device=t.device)])
def arange(
    start: Number | None = None,
    end: Number | None = None,
    step: Number = 1,
    **options: Unpack[Options],
) -> Tensor:
    """`arange(end)` or `arange(start, end, step)`: the values in [start, end), `step` apart.

    >>> flow.arange(1, 10, 4)
    tensor([1, 5, 9])
    """
    if end is None:
        start, end = 0, start
    if type(start) is type(end) is type(step) is int and 0 == start <= end < 2**63 and step == 1:
        result = allocate("arange", (end,), I64, options)
        return finish("arange", _arange.run((), result, 0, 1), options)
    named = {"start": 0 if start is None else start, "end": end, "step": step}
    first, last, stride = (arguments.number("arange", *pair) for pair in named.items())
    for number in (first, last, stride):
        if arguments.number_type(number) is int:
            arguments.element("arange", number, I64, "the argument")
    backwards = last > first if stride < 0 else last < first
    if not stride or backwards or not all(-inf < x < inf for x in (first, last, stride)):
        raise InvalidError(f"arange: cannot go from {first} to {last} in steps of {stride}")
    default = _dtype_for(first, last, stride, 0)
    if options.get("dtype") is I64 and stride == trunc(stride):
        first, last, stride = trunc(first), trunc(last), trunc(stride)
    if _dtype_for(first, last, stride, 0) is I64:
        count = trunc((last - first + stride - (1 if stride > 0 else -1)) // stride)
    else:
        count = ceil(min((last - first) / stride, 2.0**63))
    result = allocate("arange", (count,), default, options)
    if not result.dtype.is_floating_point:
        if stride != trunc(stride):
            raise InvalidError(f"arange: step must be whole for {result.dtype.name}, not {stride}")
        first, stride = trunc(first), trunc(stride)
    return finish("arange", _arange.run((), result, first, stride), options)


def _define_linspace(target: Value, start: Value, end: Value) -> Graph:
    promotion.require_dtype("linspace", target.dtype, NUMBERS)

    def point(position: Expr, first: Expr, last: Expr, gaps: Expr) -> Expr:
        i, step = cast(position, F64), (last - first) / gaps
        # Each half is measured from its own end, so that both ends are exact.
        between = select(i + i < gaps, first + i * step, last - (gaps - i) * step)
        return cast(select(i > 0.0, between, first), target.dtype)

    gaps = build.size(max(target.shape[0] - 1, 1), F64)
    ends = (promotion.convert(x, F64) for x in (start, end))
    points = build.map_(point, build.iota(target.shape, [1]), *ends, gaps)
    return writing(target, build.update(target, points))


_linspace = Op("linspace", _define_linspace, vjp=NOT_IMPLEMENTED)


def _ends_for(result: Tensor, start: AnyNumber, end: AnyNumber) -> tuple[Any, Any]:
    """For an integer result, PyTorch truncates `start` and `end` first."""
    if complex in (type(start), type(end)) and not result.is_complex():
        raise InvalidError(f"{result.dtype.name} cannot hold values from {start} to {end}")
    if result.dtype.is_differentiable:
        return start, end
    to_integer = partial(arguments.element, "linspace", of=I64)
    return to_integer(start, name="start"), to_integer(end, name="end")


@composite("function", NUMBERS, lambda f, t: [f(2, 38, 37, dtype=t.dtype, device=t.device)])
def linspace(start: AnyNumber, end: AnyNumber, steps: int, **options: Unpack[Options]) -> Tensor:
    """`steps` evenly spaced values from `start` to `end`."""
    shape = arguments.shape("linspace", [steps])
    result = allocate("linspace", shape, _dtype_for(start, end, 0.0), options)
    first, last = _ends_for(result, start, end)
    if result.is_complex():
        _linspace.run((), result.real, complex(first).real, complex(last).real)
        _linspace.run((), result.imag, complex(first).imag, complex(last).imag)
    else:
        _linspace.run((), result, first, last)
    return finish("linspace", result, options)


@composite("function")
def logspace(
    start: AnyNumber, end: AnyNumber, steps: int, base: float = 10.0, **options: Unpack[Options]
) -> Tensor:
    """`base` to the power of each value of `linspace`."""
    model = allocate("logspace", (), _dtype_for(start, end, 0.0), options)
    arguments.require_range("steps", steps, 0)
    wide = C128 if model.is_complex() else F64
    exponents = linspace(*_ends_for(model, start, end), steps, dtype=wide, device=model.device)
    return finish("logspace", (base**exponents).to(model.dtype), options)


@public("function")
def scalar_tensor(s: Number, **options: Unpack[Options]) -> Tensor:
    """A 0-d tensor that holds `s`. Its dtype defaults to the default floating-point dtype."""
    result = allocate("scalar_tensor", (), default_float(), options)
    return _fill("scalar_tensor", result, s, options)


@public("function")
def tensor(
    data: Any, *, dtype: DType | None = None, device: DeviceLike = None, requires_grad: bool = False
) -> Tensor:
    """A copy of a number, nested sequences, an array or a tensor.

    >>> flow.tensor([[1, 2], [3, 4]], dtype=flow.float32)
    tensor([[1., 2.],
            [3., 4.]])
    """
    if not isinstance(data, Tensor) and hasattr(data, "__cuda_array_interface__"):
        data = from_cuda_array("tensor", data)
    if isinstance(data, Tensor):
        return data.detach().to(device, dtype, copy=True).requires_grad_(requires_grad)
    wanted = None if dtype is None else arguments.dtype("tensor", dtype, BOOL)
    result = from_data("tensor", data, wanted, devices.place("tensor", device))
    return result.requires_grad_(requires_grad)


@public("function")
def as_tensor(data: Any, dtype: DType | None = None, device: DeviceLike = None) -> Tensor:
    """Like `tensor`, but shares the memory of a tensor, a NumPy array or a CUDA array if it can."""
    if type(data) is np.ndarray and (device is None or devices.place("as_tensor", device) == "cpu"):
        with suppress(TypeError, ValueError):  # If it cannot be shared, it is copied.
            data = share_array("as_tensor", data)
    elif not isinstance(data, Tensor) and hasattr(data, "__cuda_array_interface__"):
        data = from_cuda_array("as_tensor", data)
    if isinstance(data, Tensor):
        return data.to(device, dtype)
    wanted = None if dtype is None else arguments.dtype("as_tensor", dtype, BOOL)
    return from_data("as_tensor", data, wanted, devices.place("as_tensor", device))


def legacy_constructor(given: tuple[Any, ...], device: DeviceLike, dtype: DType) -> Tensor:
    if len(given) == 1 and isinstance(given[0], Tensor):
        return given[0]
    if len(given) == 1 and not isinstance(given[0], int | np.integer | float | Size):
        return tensor(given[0], dtype=dtype, device=device)
    return empty(*(given or (0,)), dtype=dtype, device=device)


def _list_new_method(make: Callable[..., Tensor]) -> None:
    name = f"new_{make.__name__}"

    @public("method" if make is tensor else "method replayed", name=name)
    def method(
        self: Tensor, /, *args: Any, dtype: Any = None, device: DeviceLike = None, **more: Any
    ) -> Tensor:
        layout = self._layout
        if device is None and layout.device != "cpu":
            device = layout.device
        try:
            made = make(*args, dtype=dtype or layout.dtype, device=device, **more)
        except OP_ERRORS as error:
            set_op_name(error, name)
            raise
        if not layout.levels or make is tensor:
            return made
        each = new_tensor(layout.for_each_example(made._layout.with_requires_grad(False)), name)
        each = each if make is empty else each.copy_(made.detach())
        return each.requires_grad_(made.requires_grad)

    method.__doc__ = f"`{make.__name__}`, by default with this tensor's dtype and device."
    vars(method)["forwards_to"] = make  # For the type stubs.


for _make in (empty, zeros, ones, full, tensor):
    _list_new_method(_make)


@public("method")
def new(self: Tensor, *given: Any) -> Tensor:
    """Like calling `Tensor`, with this tensor's dtype and device."""
    return legacy_constructor(given, self.device, self.dtype)


@public("method", name="__init__")
def _initialise(self: Tensor, *given: Any, device: DeviceLike = None) -> None:
    """`Tensor(2, 3)` is `empty(2, 3)`. `Tensor(data)` is `tensor(data)`, as floats."""
    source = legacy_constructor(given, device, default_float())
    rebind(self, source)
    if source.requires_grad:
        attach(self, edge_of(source))
