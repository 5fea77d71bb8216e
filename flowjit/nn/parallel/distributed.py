"""`DistributedDataParallel` (DDP): a replica of a model on each rank, with averaged gradients."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from typing import Any

import numpy as np

from flowjit.core import arguments, host
from flowjit.core import device as devices
from flowjit.core.autograd_graph import requires_grad
from flowjit.core.grad_mode import mode
from flowjit.core.tensor import Tensor
from flowjit.core.trees import tensors_in
from flowjit.distributed._job import get_group
from flowjit.distributed._objects import gather_objects
from flowjit.distributed._process_group import ProcessGroup
from flowjit.nn.modules.data_parallel import moved_to
from flowjit.nn.modules.module import Module
from flowjit.nn.parallel._reducer import Reducer

__all__ = ["DistributedDataParallel"]

_OP = "DistributedDataParallel"


def _verify_same_model(group: ProcessGroup, module: Module) -> None:
    own = [
        f"{name}, {'frozen, ' * (kind == 'parameter' and not x.requires_grad)}"
        f"{arguments.describe(x)} with strides {list(x.stride())}"
        for kind, named in (
            ("parameter", module.named_parameters()),
            ("buffer", module.named_buffers()),
        )
        for name, x in named
    ]
    first, *others = gather_objects(group, "makes a DistributedDataParallel", own)
    for rank, other in enumerate(others, 1):
        for ours, theirs in zip_longest(first, other, fillvalue="nothing more"):
            if ours != theirs:
                raise RuntimeError(
                    f"{_OP}: the ranks' models differ. Rank 0 has {ours}; rank {rank} has {theirs}"
                )


def _broadcast_from_rank_0(group: ProcessGroup, what: str, tensors: Sequence[Tensor]) -> None:
    """Sends one message. An unchanged tensor is not written, since backward may have saved it."""
    if not tensors or group.size == 1:
        return
    arrays = [host.array_of(x.detach()) for x in tensors]
    own = [array.tobytes() for array in arrays]
    message = bytearray().join(own)
    description = f"shares {len(message)} bytes of DistributedDataParallel's {what}"
    group.enqueue(description, lambda x: x.Ibcast(message, 0)).wait()
    start = 0
    for tensor, array, old in zip(tensors, arrays, own, strict=True):
        if not message.startswith(old, start):
            new = np.frombuffer(message, array.dtype, array.size, start).reshape(array.shape)
            tensor.detach().copy_(host.from_data(_OP, new))
        start += len(old)


class DistributedDataParallel(Module):
    """Gives each rank the parameters and buffers of rank 0. Backward averages the gradients.

    Unused parameters are always handled, so `find_unused_parameters` changes nothing; nor do
    `gradient_as_bucket_view` and `static_graph`. Tensor arguments are moved to `device_ids`.
    """

    __reducer: Reducer | None = None  # The first forward makes it.
    __subgroup: ProcessGroup | None = None

    def __init__(
        self,
        module: Module,
        device_ids: list[Any] | None = None,
        output_device: Any = None,
        *,
        broadcast_buffers: bool = True,
        process_group: object = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
    ) -> None:
        super().__init__()
        if not isinstance(module, Module):
            raise arguments.wrong_type(_OP, "module", "a Module", module)
        if getattr(module, "_ddp_params_and_buffers_to_ignore", None):
            raise NotImplementedError(f"{_OP}: _ddp_params_and_buffers_to_ignore is not supported")
        group = get_group(_OP, process_group)
        megabytes = 25 if bucket_cap_mb is None else bucket_cap_mb
        if not arguments.number(_OP, "bucket_cap_mb", megabytes) >= 0:
            raise ValueError(f"{_OP}: bucket_cap_mb must not be negative, but is {megabytes}")
        _verify_same_model(group, module)
        places = sorted({x._layout.device for x in module.parameters()})
        if not any(map(requires_grad, module.parameters())):
            raise RuntimeError(f"{_OP}: module has no parameter that requires a gradient")
        for name, given in (("device_ids", device_ids or []), ("output_device", [output_device])):
            if any([devices.place(_OP, x)] != places for x in given if x is not None):
                raise ValueError(f"{_OP}: {name} is {given}, but the parameters are on {places}")
        self.module, self.device_ids, self.broadcast_buffers = module, device_ids, broadcast_buffers
        self.require_backward_grad_sync = self.require_forward_param_sync = True
        self.bucket_bytes_cap = megabytes * 2**20
        self.__number = next(group.model_numbers)
        self.__subgroup = None if group is get_group(_OP) else group
        for parameter in module.parameters():
            _broadcast_from_rank_0(group, "parameters", [parameter])
        _broadcast_from_rank_0(group, "buffers", list(module.buffers()))

    def __getstate__(self) -> dict[str, Any]:
        if self.__subgroup is not None:
            raise RuntimeError(f"{_OP}: one on a subgroup cannot be copied; copy its .module")
        return {k: None if isinstance(x, Reducer) else x for k, x in vars(self).items()}

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """Gradients of a forward in this block accumulate locally until a later step averages."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def __current_reducer(self) -> Reducer:
        group, parameters = get_group(_OP, self.__subgroup), list[Tensor](self.module.parameters())
        reducer = self.__reducer or Reducer(group, self.__number, parameters, self.bucket_bytes_cap)
        if list(map(id, parameters)) != list(map(id, reducer.parameters)):
            raise RuntimeError(f"{_OP}: the module's parameters have changed; wrap it again")
        self.__reducer, reducer.group = reducer, group
        return reducer

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        if self.broadcast_buffers and self.require_forward_param_sync:
            what = "buffers in a forward (a call of its .module would not)"
            _broadcast_from_rank_0(
                get_group(_OP, self.__subgroup), what, list(self.module.buffers())
            )
        if self.device_ids:
            (place,) = self.device_ids
            args, kwargs = moved_to(place, (args, kwargs))
        self.require_forward_param_sync = mode.enabled and self.require_backward_grad_sync
        if not mode.enabled:
            return self.module(*args, **kwargs)
        reducer = self.__current_reducer()
        output = self.module(*args, **kwargs)
        if self.require_backward_grad_sync:
            reducer.needs_reduction = True
            for tensor in tensors_in(output):
                if not tensor.is_leaf:
                    tensor.register_hook(reducer.output_reached)
        return output
