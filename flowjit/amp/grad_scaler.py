"""`GradScaler`: scales a loss so that float16 gradients do not underflow."""

import warnings
from typing import Any

from flowjit.core import arguments
from flowjit.core.device import device as parse_device
from flowjit.core.grad_mode import no_grad
from flowjit.core.tensor import Tensor
from flowjit.core.trees import tree_map
from flowjit.ir.dtypes import F16
from flowjit.ops.shape.cat_split import stack
from flowjit.runtime.cuda import driver

_LARGEST_SCALE = 3.4028234663852886e38  # It multiplies float32 numbers.


def _has_gpu() -> bool:
    try:
        return driver.device_count() > 0
    except driver.CudaError:
        return False


class GradScaler:
    """If gradients overflow, it skips the step and lowers the scale. Else it slowly raises it."""

    def __init__(
        self,
        device: str = "cuda",
        init_scale: float = 2.0**16,
        growth_factor: float = 2.0,
        backoff_factor: float = 0.5,
        growth_interval: int = 2000,
        enabled: bool = True,
    ) -> None:
        if enabled and parse_device(device).type == "cuda" and not _has_gpu():
            warnings.warn("GradScaler: it is off, since there is no GPU", stacklevel=2)
            enabled = False
        if enabled and not (growth_factor > 1 > backoff_factor):
            raise ValueError(
                f"GradScaler: growth_factor ({growth_factor}) must be above 1, and backoff_factor "
                f"({backoff_factor}) below 1"
            )
        self._enabled, self._scale, self._growth_tracker = enabled, float(init_scale), 0
        self._growth_factor, self._backoff_factor = growth_factor, backoff_factor
        self._growth_interval = growth_interval
        # Since the last update, by the optimiser's `id`.
        self._overflowed: dict[int, bool] = {}
        self._stepped: set[int] = set()

    def scale(self, outputs: Any) -> Any:
        def scaled(x: Any) -> Tensor:
            loss = arguments.tensor("GradScaler.scale", "outputs", x)
            return (loss if loss.ndim or loss.dtype is not F16 else loss.float()) * self._scale

        return tree_map(scaled, outputs) if self._enabled else outputs

    def unscale_(self, optimizer: Any) -> None:
        """Divides the optimiser's gradients by the scale, as before clipping them."""
        if not self._enabled:
            return
        if id(optimizer) in self._overflowed:
            raise RuntimeError("unscale_: it or step has been called since the last update")
        grads = [x.grad for group in optimizer.param_groups for x in group["params"]]
        grads = [x for x in grads if x is not None]
        if any(x.dtype is F16 for x in grads):
            raise ValueError("unscale_: a gradient is float16; keep the parameters in float32")
        with no_grad():
            finite = [x.mul_(1 / self._scale).isfinite().all().to(grads[0].device) for x in grads]
        self._overflowed[id(optimizer)] = bool(finite) and not stack(finite).all()

    def step(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        """`optimizer.step`, unless a gradient is infinite or NaN."""
        if not self._enabled:
            return optimizer.step(*args, **kwargs)
        if "closure" in kwargs or id(optimizer) in self._stepped:
            raise RuntimeError("step: it takes no closure, and needs an update between two calls")
        if id(optimizer) not in self._overflowed:
            self.unscale_(optimizer)
        self._stepped.add(id(optimizer))
        return None if self._overflowed[id(optimizer)] else optimizer.step(*args, **kwargs)

    def update(self, new_scale: float | Tensor | None = None) -> None:
        if not self._enabled:
            return
        if new_scale is not None:
            self._scale = float(new_scale)
        elif not self._overflowed:
            raise RuntimeError("update: there has been no step since the last one")
        elif any(self._overflowed.values()):
            self._scale, self._growth_tracker = self._scale * self._backoff_factor, 0
        else:
            self._growth_tracker = (self._growth_tracker + 1) % self._growth_interval
            if not self._growth_tracker and self._scale * self._growth_factor <= _LARGEST_SCALE:
                self._scale *= self._growth_factor
        self._overflowed, self._stepped = {}, set()

    def get_scale(self) -> float:
        return self._scale if self._enabled else 1.0

    def is_enabled(self) -> bool:
        return self._enabled

    def get_growth_factor(self) -> float:
        return self._growth_factor

    def get_backoff_factor(self) -> float:
        return self._backoff_factor

    def get_growth_interval(self) -> int:
        return self._growth_interval

    def state_dict(self) -> dict[str, Any]:
        return {key: getattr(self, _attribute(key)) for key in _KEYS if self._enabled}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self._enabled and not state_dict:
            raise RuntimeError("load_state_dict: the state is of a GradScaler that was off")
        vars(self).update({_attribute(key): state_dict[key] for key in _KEYS if self._enabled})


_KEYS = "scale", "growth_factor", "backoff_factor", "growth_interval", "_growth_tracker"


def _attribute(key: str) -> str:
    return f"_{key.lstrip('_')}"
