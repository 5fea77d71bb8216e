"""The number of threads that kernels use. Results do not depend on it."""

from flowjit.core import arguments
from flowjit.core.op import forget_plans
from flowjit.runtime import settings


def get_num_threads() -> int:
    """The number of threads that a large op uses."""
    return settings.threads()


def set_num_threads(threads: int, /) -> None:
    """Sets the number of threads that a large op uses."""
    settings.set_threads(arguments.at_least("set_num_threads", "its argument", threads, 1))
    forget_plans()
