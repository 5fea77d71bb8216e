"""The list of ops that the command line, `precompile` and the tests work from."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import DType

F = TypeVar("F", bound=Callable[..., Any])


class Samples(Protocol):
    """Makes the tensors for an op's examples."""

    @property
    def dtype(self) -> DType: ...

    @property
    def device(self) -> str: ...

    def __call__(self, *shape: int, dtype: DType | None = None) -> Tensor:
        """Small numbers that are not zero; or a mask, for bool."""

    def positions(self, *shape: int, below: int) -> Tensor: ...

    def invertible(self, batch: int, order: int) -> Tensor: ...


# Calls the function, which it is given, in ways that between them need each of its kernel bodies,
# and returns the results. Sizes and strides do not matter: `precompile` takes every schedule.
Examples = Callable[[Any, Samples], Sequence[Any]]


class Entry(NamedTuple):
    name: str
    function: Callable[..., Any]
    dtypes: tuple[DType, ...]
    examples: Examples


OPS: dict[str, Entry] = {}


# The ops that call a library on the CPU, and have no kernels of their own.
LIBRARY_CALLS: list[str] = []


def library_call(name: str) -> Callable[[F], F]:
    LIBRARY_CALLS.append(name)
    return lambda function: function


def register(dtypes: Sequence[DType], examples: Examples, name: str = "") -> Callable[[F], F]:
    def add(function: F) -> F:
        listed = name or function.__name__
        OPS[listed] = Entry(listed, function, tuple(dtypes), examples)
        return function

    return add
