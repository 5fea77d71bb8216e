"""`send` and `recv`. A message starts with its dtype and size, which the receiver checks."""

from __future__ import annotations

import numpy as np

from flowjit.core import arguments, host
from flowjit.core.errors import InvalidError
from flowjit.core.tensor import Tensor
from flowjit.core.write_checks import check_writable
from flowjit.distributed._collectives import _host_copy, for_members
from flowjit.distributed._job import get_group, mpi, position
from flowjit.distributed._process_group import ProcessGroup, Work, decoded, encoded

_HIGHEST_TAG = 32767  # Every MPI takes these.


def _header(tensor: Tensor) -> bytes:
    return encoded(f"{tensor.numel()} elements of {tensor.dtype.name}")


def _start_send(op: str, tensor: Tensor, dst: int, group: object, tag: int) -> Work:
    ranks = get_group(op, group)
    arguments.require_range("tag", tag, 0, _HIGHEST_TAG)
    peer = position(ranks, "dst", dst)
    message = _header(tensor) + bytes(host.raw_bytes(_host_copy(tensor)))
    if op == "send" and peer == ranks.rank:
        raise InvalidError(f"dst is {dst}, which is this rank")
    return ranks.transfer(
        f"sends to rank {dst}", lambda x: x.Isend(message, peer, tag), lambda: None
    )


def _start_receive(
    ranks: ProcessGroup, tensor: Tensor, src: int | None, tag: int, senders: list[int]
) -> Work:
    """The sender's rank is added to `senders`."""
    check_writable("recv", tensor._layout)
    arguments.require_range("tag", tag, 0, _HIGHEST_TAG)
    peer = mpi().ANY_SOURCE if src is None else position(ranks, "src", src)
    header, staged, status = _header(tensor), _host_copy(tensor), mpi().Status()
    message = np.zeros(len(header) + staged.nbytes, np.uint8)
    description = f"receives {decoded(header)} from {'any rank' if src is None else f'rank {src}'}"

    def finish() -> None:
        if (found := message[: len(header)].tobytes()) != header:
            ranks.fail(f"rank {ranks.ranks[ranks.rank]} {description}, but gets {decoded(found)}")
        np.frombuffer(host.raw_bytes(staged), np.uint8)[:] = message[len(header) :]
        tensor.detach().copy_(staged)
        senders.append(ranks.ranks[status.source])

    return ranks.transfer(description, lambda x: x.Irecv(message, peer, tag), finish, status)


@for_members
def isend(tensor: Tensor, dst: int, group: object = None, tag: int = 0) -> Work:
    """Starts to send a copy of `tensor` to rank `dst`."""
    return _start_send("isend", tensor, dst, group, tag)


@for_members
def send(tensor: Tensor, dst: int, group: object = None, tag: int = 0) -> None:
    """Sends `tensor` to rank `dst`. It may wait until that rank calls `recv`."""
    _start_send("send", tensor, dst, group, tag).wait()


@for_members
def irecv(tensor: Tensor, src: int | None = None, group: object = None, tag: int = 0) -> Work:
    """Starts to receive into `tensor`, from rank `src` or from any rank."""
    return _start_receive(get_group("irecv", group), tensor, src, tag, [])


@for_members
def recv(tensor: Tensor, src: int | None = None, group: object = None, tag: int = 0) -> int:
    """Overwrites `tensor` with the next one that was sent with `tag`. Returns the sender's rank."""
    senders: list[int] = []
    _start_receive(get_group("recv", group), tensor, src, tag, senders).wait()
    return senders[0]
