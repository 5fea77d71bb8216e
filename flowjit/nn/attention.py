"""As in `torch.nn.attention`. flowjit has one attention kernel, so a choice changes nothing."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import Enum

from flowjit.core import arguments

__all__ = ["SDPBackend", "sdpa_kernel"]


class SDPBackend(Enum):
    MATH = 0
    FLASH_ATTENTION = 1
    EFFICIENT_ATTENTION = 2
    CUDNN_ATTENTION = 3
    OVERRIDEABLE = 4


@contextmanager
def sdpa_kernel(
    backends: SDPBackend | Sequence[SDPBackend], set_priority: bool = False
) -> Iterator[None]:
    """Accepts a hint about the kernel for `scaled_dot_product_attention`."""
    for backend in backends if isinstance(backends, Sequence) else [backends]:
        if not isinstance(backend, SDPBackend):
            raise arguments.wrong_type("sdpa_kernel", "each backend", "an SDPBackend", backend)
    yield
