"""`autocast`: inside it, products run in a lower precision, and sensitive ops in float32."""

import warnings
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial, wraps
from typing import Any, cast

from flowjit.amp._policies import POLICIES
from flowjit.core import arguments
from flowjit.core.autocast import restored, state
from flowjit.core.decorators import F
from flowjit.core.function_modes import Call, add_mode, map_arguments
from flowjit.core.modes import refuse_replay
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import BF16, F16, F32, HALVES, DType

_DEFAULTS = {"cpu": BF16, "cuda": F16}


def _is_eligible(x: object, device_type: str) -> bool:
    if not isinstance(x, Tensor) or x._layout.dtype not in (F16, BF16, F32):
        return False
    return x._layout.device.startswith(device_type)


def _cast(value: Any, device_type: str, dtype: DType) -> Any:
    return map_arguments(lambda x: x.to(dtype) if _is_eligible(x, device_type) else x, value)


def _mode(call: Call, run: Callable[[Call], Any]) -> Any:
    for device_type, lower in state.regions.items():
        policy, kwargs = POLICIES[device_type].get(call.name), call.kwargs
        if policy is None or kwargs.get("out") is not None or kwargs.get("dtype") is not None:
            continue
        refuse_replay()  # A later call may be outside of the region.
        given: list[Any] = []
        map_arguments(given.append, (call.args, kwargs))
        dtypes = {x.dtype for x in given if _is_eligible(x, device_type)}
        only_permutes = call.name == "einsum" and sum(isinstance(x, Tensor) for x in given) < 2
        if not only_permutes and (policy != "widest" or len(dtypes) > 1):
            args, kwargs = _cast(
                (call.args, kwargs), device_type, lower if policy == "lower" else F32
            )
            call = call._replace(args=args, kwargs=kwargs)
    return run(call)


def _checked_type(op: str, device_type: object) -> str:
    if not isinstance(device_type, str):
        raise ValueError(f"{op}: device_type must be a str, not {arguments.describe(device_type)}")
    if (kind := device_type.partition(":")[0]) not in _DEFAULTS:
        raise RuntimeError(f"{op}: device_type must be 'cpu' or 'cuda', not {device_type!r}")
    return kind


class autocast:
    """A context manager and a decorator. It applies to the tensors on that type of device.

    >>> with flow.autocast("cpu"):
    ...     (flow.ones(2, 2) @ flow.ones(2, 2)).dtype == flow.bfloat16
    True
    """

    def __init__(
        self,
        device_type: str,
        dtype: DType | None = None,
        enabled: bool = True,
        cache_enabled: bool | None = None,
    ) -> None:
        self.device = _checked_type("autocast", device_type)
        self.fast_dtype = arguments.dtype("autocast", dtype, get_autocast_dtype(self.device))
        self._enabled = bool(enabled)
        if enabled and self.device == "cpu" and self.fast_dtype not in HALVES:
            warnings.warn(f"autocast: it is off, since {dtype} is no lower precision", stacklevel=2)
            self._enabled = False
        self._entered: list[AbstractContextManager[None]] = []

    def _region(self) -> AbstractContextManager[None]:
        regions = {kind: x for kind, x in state.regions.items() if kind != self.device}
        if self._enabled:
            add_mode(_mode)
        return restored(regions | {self.device: self.fast_dtype} if self._enabled else regions)

    def __enter__(self) -> "autocast":
        self._entered.append(region := self._region())
        region.__enter__()
        return self

    def __exit__(self, *error: Any) -> None:
        self._entered.pop().__exit__(None, None, None)

    def __call__(self, function: F) -> F:
        @wraps(function)
        def inside(*args: Any, **kwargs: Any) -> Any:
            with self._region():
                return function(*args, **kwargs)

        return cast(F, inside)


def is_autocast_available(device_type: str) -> bool:
    return device_type in _DEFAULTS


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    return _checked_type("is_autocast_enabled", device_type) in state.regions


def get_autocast_dtype(device_type: str) -> DType:
    """The lower precision of the region, or outside of any, the default one."""
    return (_DEFAULTS | state.regions)[_checked_type("get_autocast_dtype", device_type)]


def custom_fwd(fwd: Any = None, *, device_type: str, cast_inputs: DType | None = None) -> Any:
    """Decorates a `Function`'s forward. With `cast_inputs`, it casts, and turns autocast off."""
    kind = _checked_type("custom_fwd", device_type)
    if fwd is None:
        return partial(custom_fwd, device_type=kind, cast_inputs=cast_inputs)

    @wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        ctx._autocast = state.regions
        if cast_inputs is not None and kind in state.regions:
            args, kwargs = _cast((args, kwargs), kind, cast_inputs)
            ctx._autocast = {key: x for key, x in state.regions.items() if key != kind}
        with restored(ctx._autocast):
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Any = None, *, device_type: str) -> Any:
    """Decorates a `Function`'s backward, which then has the autocast of its `custom_fwd`."""
    if bwd is None:
        return partial(custom_bwd, device_type=_checked_type("custom_bwd", device_type))

    @wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        with restored(ctx._autocast):
            return bwd(ctx, *grads)

    return backward
