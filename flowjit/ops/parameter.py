"""`nn.Parameter`. It is defined below `nn` because optimisers, checkpoints and copies need it."""

from __future__ import annotations

from flowjit.core import arguments, native
from flowjit.core.tensor import Tensor, rebind


class Parameter(Tensor):
    """A leaf that shares memory with `data`, and that a module registers when it is assigned."""

    __slots__ = ()
    __module__ = "flowjit.nn"

    def __init__(self, data: Tensor | None = None, requires_grad: bool = True) -> None:
        handler = getattr(getattr(type(data), "__torch_function__", None), "__func__", None)
        if isinstance(data, Tensor) and handler is not vars(Tensor)["__torch_function__"].__func__:
            name = type(data).__name__
            raise NotImplementedError(f"Parameter: data is a {name}, with a __torch_function__")
        rebind(self, Tensor() if data is None else arguments.tensor("Parameter", "data", data))
        self.requires_grad_(requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"


native.key_kinds[Parameter] = native.key_kinds[Tensor]
