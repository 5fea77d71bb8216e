"""What each rank runs in the tests of `flowjit.distributed`: `python -m tests.ranks NAME...`."""

import copy
import os
import signal
import sys
import time
from contextlib import nullcontext
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import flowjit as flow
import flowjit.distributed as dist
from flowjit import nn
from flowjit.nn.parallel import DistributedDataParallel as Parallel
from flowjit.utils.data import DataLoader, DistributedSampler, TensorDataset
from tests.support import ALL, FULL, numpy_dtype


def on_all_ranks(value):
    found = [None] * dist.get_world_size()
    dist.all_gather_object(found, value)
    return found


def collectives(rank, size):
    oracles = {"SUM": np.sum, "PRODUCT": np.prod, "MIN": np.min, "MAX": np.max}
    for name in ALL if FULL else ["bool", "int64", "bfloat16", "float64"]:
        kind = numpy_dtype(name)
        every = np.random.default_rng(0).integers(0, 4, (size, 5, 3)).astype(kind)
        if "float" in name:
            every[-1, 0, 0] = np.nan
        for op, oracle in oracles.items():
            x = flow.from_numpy(every[rank].copy()).T[::-1]
            assert dist.all_reduce(x, dist.ReduceOp[op]) is None
            expected = oracle(every.astype(float), 0).T[::-1].astype(kind)
            np.testing.assert_array_equal(x.numpy().astype(float), expected.astype(float))
        parts = flow.zeros(5, size, 3, dtype=getattr(flow, name)).unbind(1)
        dist.all_gather(list(parts), x := flow.from_numpy(every[rank].copy()))
        assert flow.stack(parts).numpy().tobytes() == every.tobytes()
        dist.broadcast(x, size - 1)
        assert x.numpy().tobytes() == every[-1].tobytes()
    mean, nothing = flow.tensor(float(rank), requires_grad=True), flow.empty(0, 3)
    works = [dist.all_reduce(x, dist.ReduceOp.AVG, async_op=True) for x in (mean, nothing)]
    dist.barrier()
    assert all(x.is_completed() and x.wait() for x in works) and mean.item() == (size - 1) / 2
    dist.broadcast_object_list(objects := [rank, "é" * rank], 1)
    assert (objects, on_all_ranks("x" * rank)) == ([1, "é"], ["x" * k for k in range(size)])
    assert on_all_ranks(os.environ["LOCAL_RANK"]) == list(map(str, range(size)))

    @flow.compile
    def twice_the_sum(x):
        dist.all_reduce(y := x + 1)
        return 2 * y

    assert twice_the_sum(flow.tensor([float(rank)])).item() == size * (size + 1)


def bad_arguments(rank, size):
    x = flow.ones(2)
    for call, words in [
        (lambda: dist.broadcast(x, size), f"broadcast: src must be a rank from 0 to {size - 1}"),
        (lambda: dist.all_reduce([1]), "all_reduce: tensor must be a Tensor"),
        (lambda: dist.all_reduce(x, "sum"), "op must be a ReduceOp"),
        (lambda: dist.all_reduce(x, group=3), "group must be None or from new_group"),
        (lambda: dist.all_reduce(x.expand(3, 2)), "one memory location"),
        (lambda: dist.all_reduce(flow.arange(2), dist.ReduceOp.AVG), "needs floats, not int64"),
        (lambda: dist.all_gather([x], x), f"must have {size} tensors, not 1"),
        (lambda: dist.all_gather([flow.ones(3)] * size, x), r"tensor_list\[0\] is .* \[3\]"),
        (lambda: dist.init_process_group(), "already exists"),
        (lambda: dist.init_process_group("nccl"), "backend must be one of"),
        (lambda: Parallel(nn.ReLU()), "no parameter that requires a gradient"),
        (lambda: Parallel(nn.Linear(2, 2 + rank)), r"Rank 0 has weight.*\[2, 2\].*\[3, 2\]"),
        (lambda: Parallel(nn.Linear(2, 2, bias=not rank)), "rank 1 has nothing more"),
        (lambda: Parallel(nn.Linear(2, 2).requires_grad_(not rank)), "weight, frozen"),
        (lambda: list(DataLoader([0], collate_fn=lambda _: dist.barrier(), num_workers=1)), "own"),
    ]:  # fmt: skip
        with pytest.raises((RuntimeError, TypeError, ValueError), match=words):
            call()


def rooted_collectives(rank, size):
    own, last = flow.arange(6.0).view(2, 3).T + rank, size - 1
    every = [(own - rank + k).tolist() for k in range(size)]
    dist.reduce(total := own.clone(), last, dist.ReduceOp.SUM)
    assert total.tolist() == (np.sum(every, 0).tolist() if rank == last else every[rank])
    parts = [flow.zeros(3, 2) for _ in every] if rank == last else None
    dist.gather(own, parts, last)
    assert rank != last or [x.tolist() for x in parts] == every
    dist.scatter(part := flow.zeros(2, 3).T, parts and parts[::-1], last)
    assert part.tolist() == every[last - rank]
    dist.all_gather_into_tensor(whole := flow.zeros(3 * size, 2), own)
    assert whole.view(size, 3, 2).tolist() == every
    dist.reduce_scatter(part, whole.chunk(size))
    assert part.tolist() == (own * size).tolist()
    dist.gather_object({rank}, found := [None] * size if rank == last else None, last)
    dist.scatter_object_list(mine := [None], found, last)
    assert mine == [{rank}]


def point_to_point(rank, size):
    after, before = (rank + 1) % size, (rank - 1) % size
    sends = [dist.isend(flow.full((n,), rank), after, tag=n % 7) for n in (0, 3, 100_000)]
    for n in (100_000, 3, 0):
        assert dist.recv(found := flow.full((n,), -1), tag=n % 7) == before
        assert found.tolist() == [before] * n
    assert all(x.wait() for x in sends)
    for count, words in ((2, "but gets 2 elements of int64"), (9, "but MPI says")):
        pair = dist.new_group([0, 1])
        if rank == 0:
            dist.send(flow.arange(count), 1, pair)
        elif rank == 1:
            with pytest.raises(dist.DistError, match=f"4 elements of float32 from rank 0, {words}"):
                dist.recv(flow.zeros(4), 0, pair)
            pair.failure, pair.transfers = None, []  # Or the job would end with an error.


def subgroups(rank, size):
    alone, rest, everyone = dist.new_group([0]), dist.new_group(range(1, size)), dist.new_group()
    own, other = (rest, alone) if rank else (alone, rest)
    assert (dist.get_rank(own), dist.get_rank(other)) == (max(rank - 1, 0), -1)
    members = dist.get_process_group_ranks(own)
    dist.all_reduce(total := flow.tensor(rank + 1), group=own)
    assert total.item() == sum(members) + len(members)
    dist.broadcast(first := flow.tensor(rank), members[0], own)
    assert first.item() == dist.get_global_rank(own, 0) == min(rank, 1)
    with pytest.warns(UserWarning, match="not in the group"):
        dist.barrier(other)
    with pytest.raises(ValueError, match="src must be"):
        dist.broadcast(first, 0 if rank else 1, own)
    # One rank waits for the first call before it makes the second, and the others do not.
    work = dist.all_reduce(count := flow.ones(100_000), group=everyone, async_op=True)
    assert rank or work.wait()
    dist.barrier()
    assert work.wait() and count[-1].item() == size
    if rank:
        shared = Parallel(nn.Linear(1, 1, bias=False), process_group=own)
        shared(flow.tensor([float(rank)])).backward()
        assert shared.module.weight.grad.item() == np.mean(members)
    Parallel(nn.Linear(1, 1))(flow.ones(1)).backward()
    dist.destroy_process_group(own)
    with pytest.raises(ValueError, match="has been destroyed"):
        dist.barrier(own)


def cores(rank, size):
    assert flow.get_num_threads() == max(len(os.sched_getaffinity(0)) // size, 1)
    flow.set_num_threads(3)
    dist.destroy_process_group()
    assert not dist.is_initialized()
    dist.init_process_group("gloo", rank=rank, world_size=size)
    assert flow.get_num_threads() == 3
    flow.set_num_threads(1)


def network():
    layers = nn.Linear(6, 8), nn.ReLU(), nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 1)
    return nn.Sequential(*layers).double()


def samples(count):
    source = flow.Generator().manual_seed(7)
    return flow.randn(count, 7, dtype=flow.float64, generator=source).split(6, 1)


def assert_alike(ours, theirs):
    for x, y in zip(ours, theirs, strict=True):
        assert (x is None) == (y is None)
        if x is not None:
            np.testing.assert_allclose(x.tolist(), y.tolist(), 1e-11, 1e-14)


def grads(model):
    return [x.grad for x in model.parameters()]


def pair(rank, make=network, **options):
    """A DDP model, seeded differently on each rank, and a plain copy of rank 0's."""
    flow.manual_seed(rank)
    shared = Parallel(make(), **options)
    flow.manual_seed(0)
    return shared, make()


def training(rank, size):
    def trained(model, loader, way):
        optimizer = flow.optim.SGD(model.parameters(), 0.05, 0.9)
        forward = flow.compile(model) if way == "compiled model" else model

        def step(x, y):
            optimizer.zero_grad(set_to_none=way != "kept gradients")
            (forward(x) - y).square().mean().backward()
            optimizer.step()

        for batch in [*loader, *loader]:
            (flow.compile(step) if way == "compiled step" else step)(*batch)
        return list(model.parameters())

    dataset = TensorDataset(*samples(12 * size))
    share = DataLoader(
        dataset, 4, sampler=DistributedSampler(dataset, shuffle=False), num_workers=1
    )
    for way in ("eager", "kept gradients", "compiled step", "compiled model"):
        for megabytes in (None, 0.0003):
            shared, lone = pair(rank, bucket_cap_mb=megabytes)
            weights = trained(shared, share, way)
            assert_alike(weights, trained(lone, DataLoader(dataset, 4 * size), "eager"))
            assert len(set(on_all_ranks(str([x.tolist() for x in weights])))) == 1


def accumulation(rank, size):
    (shared, lone), (x, _) = pair(rank, bucket_cap_mb=0), samples(3 * size)
    parts, local = x.view(3, size, 6), copy.deepcopy(lone)
    for k, part in enumerate(parts):
        with shared.no_sync() if k < 2 else nullcontext():
            shared(part[rank]).sum().backward()
        if k < 2:
            local(part[rank]).sum().backward()
            assert_alike(grads(shared), grads(local))
            held = grads(shared)
    (lone(x).sum() / size).backward()
    assert_alike(held, grads(lone))
    # Both forwards come before both backwards. An earlier step's gradients are left alone.
    kept = [x.clone() for x in held]
    shared.zero_grad(), lone.zero_grad()
    for loss in [shared(part[rank]).sum() for part in parts[:2]]:
        loss.backward()
    (lone(parts[:2]).sum() / size).backward()
    assert_alike([*grads(shared), *held], [*grads(lone), *kept])
    shared.zero_grad()
    first = shared(parts[0, rank])
    with shared.no_sync():
        (first + shared(parts[1, rank])).sum().backward()
    assert_alike(grads(shared), grads(lone))
    # A hook that is newer than the wrapper still comes before the average.
    shared.zero_grad()
    for parameter in shared.parameters():
        parameter.register_post_accumulate_grad_hook(lambda x: x.grad.mul_(3))
    shared(parts[:2, rank]).sum().backward()
    assert_alike(grads(shared), [3 * grad for grad in grads(lone)])
    if rank == 0:  # Neither of these involves the other ranks.
        flow.autograd.grad(copy.deepcopy(shared)(x).sum() + shared(x).sum(), shared.parameters())
        with flow.no_grad():
            shared(x)


def gradients_go_during_backward(rank, size):
    shared, _ = pair(rank, bucket_cap_mb=0)
    begun, enqueue = [], dist.group.WORLD.enqueue
    dist.group.WORLD.enqueue = lambda *given: begun.append(given) or enqueue(*given)
    seen = []
    shared.module[0].weight.register_hook(lambda grad: seen.append(len(begun)))
    shared(samples(2)[0]).sum().backward()
    assert seen[0] >= 4 and len(begun) == 6
    del dist.group.WORLD.enqueue


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.branches = nn.ModuleList(nn.Linear(6, 1).double() for _ in range(5))
        self.branches[1].weight = self.branches[0].weight

    def forward(self, x, used):
        total = sum((self.branches[k](x).sum() for k in used), x.sum())
        return {"sum": [SimpleNamespace(value=total)]}


def unused_parameters(rank, size):
    (shared, lone), x = pair(rank, Branches, bucket_cap_mb=0), samples(size)[0].requires_grad_()
    for step, choices in enumerate([[[0], [1, 2], [2]], [[], [4, 3], []], [[3], [], [0]]]):
        for model in (shared.module, lone):
            model.zero_grad()
            model.branches[3].requires_grad_(step != 1)
        shared(x[rank], choices[rank])["sum"][0].value.backward()
        (sum(lone(x[k], choices[k])["sum"][0].value for k in range(size)) / size).backward()
        assert_alike(grads(shared), grads(lone))
        assert any(grad is None for grad in grads(shared))
    shared.module.branches[0] = nn.Linear(6, 1)
    with pytest.raises(RuntimeError, match="parameters have changed"):
        shared(x, [])


def two_models(rank, size):
    encoder, lone_encoder = pair(rank, lambda: nn.Linear(6, 6).double(), bucket_cap_mb=0)
    (decoder, lone_decoder), x = pair(rank, Branches, bucket_cap_mb=0), samples(size)[0]
    choices = [range(5), [2], [4]]
    decoder(encoder(x[rank]), choices[rank])["sum"][0].value.backward()
    for k in range(size):
        (lone_decoder(lone_encoder(x[k]), choices[k])["sum"][0].value / size).backward()
    assert_alike(grads(encoder) + grads(decoder), grads(lone_encoder) + grads(lone_decoder))


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.narrow = nn.Parameter(flow.ones(3, dtype=flow.bfloat16))
        self.turned = nn.Parameter(flow.ones(3, 2).T)
        self.register_buffer("seen", flow.full((2,), float(dist.get_rank())))

    def forward(self, x):
        before = self.seen.tolist()
        self.seen += x
        return (self.narrow.float() * x).sum() + (self.turned * flow.arange(3) * x).sum(), before


def buffers_and_dtypes(rank, size):
    for broadcasts in (True, False):
        shared = Parallel(Mixed(), broadcast_buffers=broadcasts)
        for step in range(3):
            shared.zero_grad()
            loss, before = shared(1.0 + rank)
            loss.backward()
            assert before == [step * (1 if broadcasts else 1 + rank)] * 2
        narrow, turned, mean = *grads(shared), (1 + size) / 2
        assert (narrow.dtype, narrow.tolist()) == (flow.bfloat16, [mean] * 3)
        np.testing.assert_allclose(turned.numpy(), [[0, mean, 2 * mean]] * 2, 2e-7)
        assert turned.stride() == (1, 2) and "module.seen" in shared.state_dict()


def _raise(*given):
    raise ZeroDivisionError("a fault in one rank")


def _raise_through_finally():
    try:
        _raise()
    finally:
        dist.destroy_process_group()


def _raise_in_backward(shared):
    shared.module[0].weight.register_hook(_raise)
    shared(samples(2)[0]).sum().backward()


def _wait_too_long(rank):
    dist.destroy_process_group()
    dist.init_process_group(timeout=timedelta(seconds=0.5))
    time.sleep(600) if rank else dist.barrier()


def fault(rank, name):
    """Rank 1 fails, while rank 0 is busy for ten minutes or waits for it."""
    shared, _ = pair(rank, bucket_cap_mb=0)

    def step():
        shared(samples(2)[0]).sum().backward()

    def busy():
        time.sleep(600)

    step()
    batches = iter(DataLoader(range(100), num_workers=1, collate_fn=lambda _: os.getpid()))
    print(f"{os.getpid()} {next(batches)} {time.time()}\n", end="", flush=True)
    dist.barrier()
    # MPICH would leave its shared memory behind, when the job is ended.
    for line in Path("/proc/self/maps").read_text().splitlines():
        if "/dev/shm/mpich_shm" in line:
            Path(line.split()[5]).unlink(missing_ok=True)
    {
        "exception": (busy, _raise),
        "own hook": (busy, lambda: _raise(setattr(sys, "excepthook", sys.__excepthook__))),
        "finally": (busy, _raise_through_finally),
        "backward": (step, lambda: _raise_in_backward(shared)),
        "kill": (busy, lambda: os.kill(os.getpid(), signal.SIGKILL)),
        "exit": (step, lambda: sys.exit(3)),
        "fewer steps": (step, lambda: None),
        "other call": (dist.barrier, step),
        "other shape": [lambda: dist.all_reduce(flow.ones(2 + rank))] * 2,
        "timeout": [lambda: _wait_too_long(rank)] * 2,
    }[name][rank]()


if __name__ == "__main__":
    dist.init_process_group()
    if sys.argv[1] == "fault":
        fault(dist.get_rank(), sys.argv[2])
    else:
        for program in sys.argv[1:]:
            globals()[program](dist.get_rank(), dist.get_world_size())
        print("done")
