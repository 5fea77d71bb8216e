"""Flags for matrix products on a GPU."""

from flowjit.backends._flags import allow_tf32, tf32_flag
from flowjit.core.errors import InvalidError

__all__ = ["enable_flash_sdp", "enable_math_sdp", "enable_mem_efficient_sdp", "is_built", "matmul"]


class _Matmul:
    allow_tf32 = tf32_flag("matmul")
    # Hints, since sums are always kept in float32.
    allow_fp16_reduced_precision_reduction = allow_bf16_reduced_precision_reduction = True


matmul = _Matmul()
_lowered = "high"


def is_built() -> bool:
    """Always True, since kernels are compiled when they are needed."""
    return True


def enable_flash_sdp(enabled: bool) -> None:
    """A hint. Attention has one implementation."""


enable_math_sdp = enable_mem_efficient_sdp = enable_flash_sdp


def set_float32_matmul_precision(precision: str) -> None:
    """With "high" or "medium", a GPU rounds the factors of float32 matrix products to TF32."""
    global _lowered
    if precision not in ("highest", "high", "medium"):
        raise InvalidError(
            "set_float32_matmul_precision: precision must be 'highest', 'high' or 'medium', "
            f"not {precision!r}"
        )
    _lowered = "medium" if precision == "medium" else "high"
    allow_tf32("matmul", precision != "highest")


def get_float32_matmul_precision() -> str:
    """What `set_float32_matmul_precision` has set. It starts as "highest"."""
    return _lowered if matmul.allow_tf32 else "highest"
