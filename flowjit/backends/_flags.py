"""The flags that allow TF32, as attributes."""

from flowjit.core import arguments, precision
from flowjit.core.op import forget_plans


def allow_tf32(product: precision.Product, allowed: bool) -> None:
    if not isinstance(allowed, bool):
        raise arguments.wrong_type("allow_tf32", "its value", "a bool", allowed)
    if allowed != (product in precision.allows_tf32):
        precision.allows_tf32 ^= {product}
        forget_plans()


def tf32_flag(product: precision.Product) -> property:
    return property(
        lambda _: product in precision.allows_tf32, lambda _, value: allow_tf32(product, value)
    )
