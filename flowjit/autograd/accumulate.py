"""Adds a gradient to a tensor's `grad`. A leaf keeps one that nothing else refers to, uncopied."""

import os
import threading
from operator import itemgetter
from sys import getrefcount
from typing import Any

from flowjit.core import promotion, rollback
from flowjit.core.grad_mode import mode
from flowjit.core.tensor import Tensor, new_tensor, wrap
from flowjit.ops.pointwise.arithmetic import plain_add
from flowjit.runtime.array import Layout, layout
from flowjit.runtime.storage import ForeignStorage, LazyStorage

# Threads may share a parameter. The lock is reset in a forked child.
lock = threading.RLock()
os.register_at_fork(after_in_child=lock._at_fork_reinit)  # type: ignore[attr-defined]


def _reference_counts(grads: list[Any]) -> tuple[int, int]:
    return getrefcount(grads[0]), getrefcount(grads[0]._storage)


_ONE_REFERENCE, _ = _reference_counts([wrap(ForeignStorage(None, 0, 0), None)])  # type: ignore[arg-type]


def is_unshared(grads: list[Any]) -> bool:
    """Whether only this list can reach its first tensor's memory, and the tensor fills that."""
    to_tensor, to_storage = _reference_counts(grads)
    grad, storage = grads[0], grads[0]._storage
    if type(storage) is LazyStorage:
        to_storage -= not storage.address  # Its trace holds it until then.
    elif isinstance(storage, ForeignStorage) and storage.address:
        return False
    is_whole = type(grad) is Tensor and storage.nbytes == grad._layout.nbytes
    return is_whole and to_tensor == to_storage == _ONE_REFERENCE and not storage.lent


def _first_gradient(like: Layout, grad: Tensor, can_keep: bool) -> Tensor:
    """The gradient has its dimensions in the order of its tensor's."""
    given = grad._layout
    if can_keep and like.contiguous and given is like.twin:
        return grad
    wanted = layout(like.dtype, like.shape, promotion.strides_like(like.shape, [like]), like.device)
    if can_keep and (given is wanted or (given.contiguous and wanted.contiguous)):
        return wrap(grad._storage, wanted, grad._offset)
    return new_tensor(wanted, "backward").copy_(grad)


def accumulate(tensor: Tensor, grad: Tensor, unshared: bool = False) -> None:
    """So `tensor.grad` never shares memory with a gradient that is passed to another node."""
    with lock:
        if rollback.journals:
            rollback.remember(tensor)
        first = None
        if tensor._grad is None:
            first = _first_gradient(tensor._layout, grad, unshared and not mode.enabled)
        # Native code sets it without the lock, so another thread may have done so during the copy.
        if tensor._grad is None:
            tensor._grad = first
        elif mode.enabled:
            tensor._grad = tensor._grad + grad
        else:
            plain_add.in_place(tensor._grad, grad)
    if tensor._post_accumulate_hooks:
        for _, hook in sorted(tensor._post_accumulate_hooks.values(), key=itemgetter(0)):
            hook(tensor)
