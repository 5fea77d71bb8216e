"""`PackedSequence`, which recurrent layers take. `nn.utils.rnn` exports it."""

from __future__ import annotations

from typing import Any, NamedTuple, Self

from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    """The permutation that undoes this one."""
    return None if permutation is None else permutation.argsort()


class _Packed(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


def _conversion(name: str) -> Any:
    def method(self: PackedSequence) -> PackedSequence:
        return self._with_data(getattr(self.data, name)())

    return method


class PackedSequence(_Packed):
    """Sequences without their padding: `data` has every first step, then every second, and so on.

    `batch_sizes` stays on the CPU, and says how many sequences each step has. They are in the order
    of `sorted_indices`, which is from the longest to the shortest.
    """

    __slots__ = ()

    def __new__(
        cls,
        data: Any,
        batch_sizes: Any = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if batch_sizes is None:  # Code that rebuilds any tuple passes the fields as one argument.
            return cls(*data)
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def _sizes(self, op: str) -> tuple[int, ...]:
        sizes = self.batch_sizes.tolist()
        if not sizes or sizes != sorted(sizes, reverse=True) or sum(sizes) != len(self.data):
            raise InvalidError(
                f"{op}: batch_sizes {sizes} must never grow, and sum to {len(self.data)} rows"
            )
        return tuple(sizes)

    def _with_data(self, data: Tensor) -> Self:
        indices = (None if x is None else x.to(data.device) for x in self[2:])
        return self if data is self.data else type(self)(data, self.batch_sizes, *indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        return self._with_data(self.data.to(*args, **kwargs))

    def cuda(self, *args: Any, **kwargs: Any) -> Self:
        return self._with_data(self.data.cuda(*args, **kwargs))

    @property
    def is_cuda(self) -> bool:
        return self.data.is_cuda

    cpu, pin_memory = map(_conversion, ("cpu", "pin_memory"))
    double, float, half = map(_conversion, ("double", "float", "half"))
    long, int, short, char, byte = map(_conversion, ("long", "int", "short", "char", "byte"))
