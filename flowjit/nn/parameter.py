"""As in `torch.nn.parameter`."""

from __future__ import annotations

from typing import Any, NoReturn

from flowjit._pickling import publish as _publish
from flowjit.core import arguments
from flowjit.core.device import DeviceLike
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor, rebind
from flowjit.ir.dtypes import DType
from flowjit.ops.creation import empty
from flowjit.ops.parameter import Parameter

__all__ = ["Buffer", "UninitializedBuffer", "UninitializedParameter", "is_lazy"]


class _BufferType(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor) and "_is_buffer" in vars(instance)


class Buffer(metaclass=_BufferType):
    """Gives a tensor over the memory of `data`, which a module registers when it is assigned."""

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Any:
        data = Tensor() if data is None else arguments.tensor("Buffer", "data", data)
        made = data.detach().requires_grad_(data.requires_grad)
        vars(made).update(_is_buffer=True, persistent=persistent)
        return made


class _Uninitialized(Tensor):
    """Has a dtype and a device, but no shape until `materialize` gives it one."""

    __slots__ = ()
    _becomes: type[Tensor]

    def _set_up(self, requires_grad: bool, device: DeviceLike, dtype: DType | None) -> None:
        rebind(self, empty(0, device=device, dtype=dtype))
        self.requires_grad_(requires_grad)

    def materialize(
        self, shape: Any, device: DeviceLike = None, dtype: DType | None = None
    ) -> None:
        """Allocates its memory. It stays the same object, since an optimiser may hold it."""
        self.__class__ = self._becomes  # type: ignore[assignment]
        self.data = self.new_empty(shape, device=device, dtype=dtype)

    def _refuse(self, *args: Any) -> NoReturn:
        raise InvalidError(f"{type(self).__name__}: it has no shape until its module's first call")

    shape, size, numel = property(_refuse), _refuse, _refuse  # type: ignore[assignment]

    def __repr__(self) -> str:
        return f"<{type(self).__name__}>"

    def __reduce_ex__(self, protocol: Any) -> Any:
        return type(self), (self.requires_grad, str(self.device), self.dtype)

    def __deepcopy__(self, memo: Any) -> Any:
        kind, settings = self.__reduce_ex__(None)
        return kind(*settings)


class UninitializedParameter(_Uninitialized, Parameter):
    """A parameter of a lazy module."""

    __slots__ = ()
    _becomes = Parameter

    def __init__(
        self, requires_grad: bool = True, device: DeviceLike = None, dtype: DType | None = None
    ) -> None:
        self._set_up(requires_grad, device, dtype)


class UninitializedBuffer(_Uninitialized):
    """A buffer of a lazy module."""

    __slots__ = ()
    _becomes = Tensor

    def __init__(
        self, requires_grad: bool = False, device: DeviceLike = None, dtype: DType | None = None
    ) -> None:
        self._set_up(requires_grad, device, dtype)


def is_lazy(param: object) -> bool:
    """Whether it is a parameter or a buffer that has no shape yet."""
    return isinstance(param, _Uninitialized)


_publish(__name__)
__all__ += ["Parameter"]  # Pickles name it by its shorter path.
