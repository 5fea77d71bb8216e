import gc
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import time
from collections import OrderedDict
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import flowjit as flow
from flowjit.utils import data
from flowjit.utils.data import DataLoader, TensorDataset
from tests import datasets
from tests.datasets import Calling
from tests.support import ROOT, is_running, launches


def segments():
    """The batches' blocks of shared memory that this process has mapped."""
    return Path("/proc/self/maps").read_text().count("flowjit-batch")


@pytest.fixture(autouse=True)
def _nothing_is_left():
    yield
    gc.collect()
    assert (multiprocessing.active_children(), segments()) == ([], 0)


def faulty(fault, **options):
    return DataLoader(
        Calling(partial(datasets.failing_at_5, fault)), None, num_workers=2, **options
    )


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_follow_threaded_kernels_and_compile_nothing_again(method, on_machine):
    on_machine("serial")
    dataset = Calling(datasets.compiled_so_far, 4)
    list(DataLoader(dataset, 2))
    on_machine("threaded")
    assert flow.ones(1000, 1000).sum() == 1e6
    before = flow.cache.stats().compiled * (method == "fork")
    batches = list(DataLoader(dataset, 2, num_workers=2, multiprocessing_context=method))
    sums, compiled, threads = (flow.cat(column).tolist() for column in zip(*batches, strict=True))
    assert sums == [(k + 0.5) * 128**2 for k in range(4)]
    assert (compiled, threads) == ([before] * 4, [1] * 4)


def test_a_seed_fixes_the_order_at_any_number_of_workers():
    def two_epochs(workers, **options):
        flow.manual_seed(1)
        loader = DataLoader(range(50), 4, True, num_workers=workers, **options)
        return [flow.cat(list(loader)).tolist() for _ in range(2)]

    first, second = expected = two_epochs(0)
    assert sorted(first) == sorted(second) == list(range(50)) != first != second
    assert two_epochs(1) == two_epochs(3, persistent_workers=True, prefetch_factor=20) == expected


def test_each_worker_and_epoch_has_fresh_streams_that_a_seed_repeats():
    def drawn(**options):
        source = flow.Generator().manual_seed(2)
        loader = DataLoader(
            Calling(datasets.draws), None, num_workers=3, generator=source, **options
        )
        return [number for _ in range(3) for sample in loader for number in sample]

    numbers = drawn()
    assert len(set(numbers)) == len(numbers) == 3 * 12 * 3
    assert drawn(persistent_workers=True) == numbers


def test_worker_info_and_worker_init_fn():
    def prepare(number):
        data.get_worker_info().dataset.prepared += [number]

    def seen(index):
        info = data.get_worker_info()
        return info.id, info.num_workers, info.seed == flow.initial_seed(), info.dataset.prepared

    dataset = Calling(seen, 2)
    dataset.prepared = []
    loader = DataLoader(
        dataset, None, num_workers=2, worker_init_fn=prepare, persistent_workers=True
    )
    assert list(loader) == list(loader) == [[0, 2, True, [0]], [1, 2, True, [1]]]
    assert data.get_worker_info() is None


def test_generators_that_worker_init_fn_seeded_go_on_in_persistent_workers():
    loader = DataLoader(
        Calling(lambda k: np.random.random(), 2), None, num_workers=1,
        worker_init_fn=np.random.seed, persistent_workers=True,
    )  # fmt: skip
    assert [*loader, *loader] == np.random.RandomState(0).random(4).tolist()


def test_persistent_workers_stay_and_an_abandoned_epoch_does_not_leak_into_the_next():
    loader = DataLoader(
        Calling(lambda k: (k, os.getpid())), None, num_workers=2, persistent_workers=True
    )
    old = iter(loader)
    _, pid = next(old)
    indices, pids = zip(*loader, strict=True)
    assert (indices, pids[0], len(set(pids))) == (tuple(range(12)), pid, 2)
    with pytest.raises(RuntimeError, match="serve a later iterator"):
        next(old)
    assert pickle.loads(pickle.dumps(DataLoader(range(3), 2))).batch_size == 2


def test_batches_that_are_kept_stay_as_they_were_and_take_few_segments():
    kept, most = [], 0
    for batch in DataLoader(Calling(datasets.large, 200), 2, num_workers=2):
        kept.append(batch)
        most = max(most, segments())
    assert 0 < most <= 2 * (2 + 3)
    for images, labels in kept:
        assert flow.equal(images, (labels + 0.5).view(2, 1, 1).expand(2, 128, 128))


def test_memory_is_bounded_by_the_prefetch_and_flat_over_epochs():
    loader = DataLoader(Calling(datasets.large, 40), 2, num_workers=2, persistent_workers=True)
    counts = []
    for _ in range(10):
        for images, labels in loader:
            assert images.add_(1).amin((1, 2)).tolist() == (labels + 1.5).tolist()
        counts.append((segments(), len(os.listdir("/proc/self/fd"))))
    assert counts[0][0] <= 2 * (2 + 2) and counts[-1] == counts[1]


def test_a_batch_that_another_loader_was_forked_with_is_not_overwritten():
    source = iter(DataLoader(Calling(datasets.large, 40), None, num_workers=1))
    held = [next(source)[0]]
    reader = iter(
        DataLoader(Calling(lambda k: held[0].sum()), None, num_workers=1, prefetch_factor=1)
    )
    held.clear()
    assert sum(1 for _ in source) == 39
    assert flow.stack(list(reader)).tolist() == [0.5 * 128**2] * 12


def test_large_batches_of_every_kind_arrive_intact():
    def sample(index):
        base = flow.arange(300 * 200 * (index + 1)).view(-1, 200)
        marked = base.float()
        marked.note = "kept"
        views = base.T, base[::-2, 1:], base[:1].expand(500, -1), base.bfloat16(), base > 7
        return [*views, marked, marked.clone().requires_grad_(), base.numpy().T, "x" * 10**6]

    loader = DataLoader(Calling(sample, 3), None, num_workers=1, collate_fn=lambda x: x)
    for index, found in enumerate(loader):
        *expected, array, text = sample(index)
        for ours, theirs in zip(found, expected, strict=False):
            assert flow.equal(ours, theirs) and ours.requires_grad == theirs.requires_grad
        assert (found[0].stride(), found[5].note, found[-1]) == ((1, 200), "kept", text)
        assert np.array_equal(found[-2], array) and found[-2].flags.writeable


def test_workers_collate_large_samples_as_this_process_does():
    def sample(index):
        base = flow.arange(100 * 100).view(100, 100) + index
        mixed = base.float() if index % 2 else base
        return {"a": (base, base.T, mixed), "b": [base.numpy()[7:], OrderedDict(c=base > 9)]}

    def leaves(batch):
        return [*batch["a"], batch["b"][0], batch["b"][1]["c"]]

    loaders = [DataLoader(Calling(sample, 8), 4, num_workers=workers) for workers in (0, 1)]
    for index, batches in enumerate(zip(*loaders, strict=True)):
        assert batches[1]["a"][0][:, 0, 0].tolist() == list(range(4 * index, 4 * index + 4))
        for ours, theirs in zip(*map(leaves, batches), strict=True):
            assert flow.equal(ours, theirs) and ours.dtype is theirs.dtype
    with pytest.raises(RuntimeError, match=r"default_collate: shapes \[10000\] and \[10001\]"):
        list(DataLoader(Calling(lambda k: flow.ones(10000 + k)), 2, num_workers=1))


def test_huge_lists_of_indices_do_not_block_the_answers():
    loader = DataLoader(range(10**6), 10**5, num_workers=1, collate_fn=sum, prefetch_factor=8)
    assert sum(loader) == sum(range(10**6))


def test_out_of_order_batches_do_not_wait_for_a_slow_one(tmp_path):
    def sample(index):
        while index == 0 and not (tmp_path / "go").exists():
            time.sleep(0.01)
        return index

    batches = iter(DataLoader(Calling(sample), None, num_workers=2, in_order=False))
    early = [next(batches) for _ in range(10)]
    (tmp_path / "go").touch()
    assert (early, list(batches)) == ([1, *range(3, 12)], [0, 2])


def test_a_loop_inside_a_compiled_function():
    loader = DataLoader(Calling(datasets.large, 4), 2, num_workers=1)
    assert flow.compile(lambda: sum(x.mean() for x, _ in loader))().item() == 4


@pytest.mark.parametrize(
    "fault, kind, words",
    [
        ("key", KeyError, "KeyError: 'missing'"),
        ("awkward", RuntimeError, "Awkward: one and two"),
        ("stop", RuntimeError, "raised StopIteration"),
        ("lock", TypeError, "cannot pickle"),
        ("history", RuntimeError, "has a grad_fn"),
    ],
)
def test_an_exception_arrives_in_its_turn_with_its_traceback(fault, kind, words):
    batches = iter(faulty(fault))
    assert [next(batches) for _ in range(5)] == list(range(5))
    with pytest.raises(kind, match=f"(?s)worker 1 failed.\n\nTraceback.*{words}") as caught:
        next(batches)
    assert "in failing_at_5" in str(caught.value) or fault in ("lock", "history")
    assert list(batches) == list(range(6, 12))


def test_stop_iteration_from_a_dataset_does_not_end_an_epoch_in_silence():
    with pytest.raises(RuntimeError, match="raised StopIteration"):
        list(DataLoader(Calling(partial(datasets.failing_at_5, "stop"))))


def test_a_failed_worker_init_fn_is_reported():
    with pytest.raises(ZeroDivisionError, match="worker 0 failed"):
        list(DataLoader(range(4), num_workers=1, worker_init_fn=lambda k: 1 / k))


@pytest.mark.parametrize(
    "fault, words",
    [
        ("kill", "worker 1 .* killed by signal 9"),
        ("exit", "exited with code 3"),
        ("hang", "timed out"),
    ],
)
def test_a_worker_that_dies_or_hangs_raises(fault, words):
    loader = faulty(fault, timeout=1 if fault == "hang" else 60, persistent_workers=True)
    with pytest.raises(RuntimeError, match=words):
        list(loader)
    assert multiprocessing.active_children() == []
    assert next(iter(DataLoader(range(3), None, num_workers=1))) == 0


def test_a_dead_worker_is_noticed_while_waiting_for_another():
    dataset = Calling(lambda k: datasets.FAULTS["kill" if k else "hang"]())
    with pytest.raises(RuntimeError, match="worker 1 .* killed"):
        next(iter(DataLoader(dataset, num_workers=2, timeout=60)))


def test_an_abandoned_loop_leaves_no_process():
    for _ in DataLoader(Calling(datasets.large, 1000), 2, num_workers=3):
        pids = [x.pid for x in multiprocessing.active_children()]
        break
    assert len(pids) == 3 and not any(map(is_running, pids))


_ENDLESS = """
import multiprocessing, sys, time
from flowjit.utils.data import DataLoader
from tests.datasets import Calling, large
loader = DataLoader(Calling(large, 10**9), 2, num_workers=2, multiprocessing_context=sys.argv[1])
for k, _ in enumerate(loader):
    if k == 4:
        print(*[x.pid for x in multiprocessing.active_children()], flush=True)
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_ctrl_c_or_a_kill_leaves_nothing_behind(method, ending):
    pipe = subprocess.PIPE
    with subprocess.Popen(
        [sys.executable, "-c", _ENDLESS, method], cwd=ROOT, stdout=pipe, stderr=pipe, text=True,
        process_group=0, preexec_fn=partial(signal.signal, signal.SIGINT, signal.SIG_DFL),
    ) as process:  # fmt: skip
        pids = process.stdout.readline().split()
        shared = [x for x in Path(f"/proc/{pids[0]}/maps").read_text().splitlines() if "-s " in x]
        # A terminal sends Ctrl-C to the whole group.
        (os.killpg if ending == signal.SIGINT else os.kill)(process.pid, ending)
        _, errors = process.communicate(timeout=60)  # The workers have these pipes open too.
    assert len(pids) == 2 and process.returncode == -ending
    assert errors.count("KeyboardInterrupt") == (ending == signal.SIGINT), errors
    assert any("memfd:flowjit-batch" in x for x in shared) and "/dev/shm" not in str(shared)
    deadline = time.monotonic() + 10
    while any(map(is_running, pids)):
        assert time.monotonic() < deadline


def test_a_batch_of_a_tensor_dataset_takes_few_kernels():
    table = np.arange(600.0).reshape(6, 100).T
    whole = TensorDataset(flow.from_numpy(table), flow.arange(100))
    loader = DataLoader(data.Subset(whole, range(-1, -91, -1)), 90)
    list(loader)
    before, ((rows, labels),) = launches(), loader
    assert launches() - before < 10
    assert np.array_equal(rows.numpy(), table[:9:-1]) and rows.is_contiguous()
    assert labels.tolist() == list(range(99, 9, -1))


def test_a_subclass_of_subset_is_asked_for_its_samples():
    class Doubled(data.Subset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)

    assert next(iter(DataLoader(Doubled(range(9), [4, 1]), 2))).tolist() == [8, 2]


@pytest.mark.slow
def test_random_samplers_have_their_distributions():
    flow.manual_seed(0)
    weighted = list(data.WeightedRandomSampler([1, 0, 3], 4000))
    assert 1 not in weighted and abs(weighted.count(2) - 3000) < 5 * 27.4
    assert sorted(data.WeightedRandomSampler([1, 0, 3], 2, False)) == [0, 2]
    drawn = list(data.RandomSampler(range(4), True, 4000))
    assert all(abs(drawn.count(k) - 1000) < 5 * 27.4 for k in range(4))
    rounds = list(data.RandomSampler(range(9), num_samples=20))
    assert sorted(rounds[:9]) == sorted(rounds[9:18]) == list(range(9)) and len(rounds) == 20
    assert sorted(data.SubsetRandomSampler([7, 3, 5])) == [3, 5, 7]
    assert next(iter(data.RandomSampler(range(1), True, 10**15))) == 0
    parts = data.random_split(range(30), [0.5, 0.5])
    assert sorted([*parts[0], *parts[1]]) == list(range(30)) != [*parts[0], *parts[1]]


def test_ranks_get_disjoint_shares_of_one_shuffle_for_each_epoch():
    samplers = [data.DistributedSampler(range(30), 3, rank, seed=5) for rank in range(3)]
    first = [index for sampler in samplers for index in sampler]
    for sampler in samplers:
        sampler.set_epoch(1)
    second = [index for sampler in samplers for index in sampler]
    assert sorted(first) == sorted(second) == list(range(30)) and first != second


@pytest.mark.parametrize(
    "call, kind, words",
    [
        (lambda: DataLoader(range(3), 0), ValueError, "DataLoader: batch_size must be at least 1"),
        (lambda: DataLoader(range(3), num_workers=10**6), ValueError, "from 0 to 1024"),
        (lambda: DataLoader(range(3), prefetch_factor=2), ValueError, "prefetch_factor cannot"),
        (lambda: DataLoader(range(3), 1, True, [0]), ValueError, "shuffle cannot .* a sampler"),
        (lambda: DataLoader(range(3), 2, batch_sampler=[[0]]), ValueError, "batch_size cannot"),
        (lambda: DataLoader(datasets.Shares(1), shuffle=True), ValueError, "IterableDataset"),
        (lambda: DataLoader([], shuffle=True), ValueError, "an empty dataset"),
        (lambda: DataLoader(iter([])), TypeError, "dataset must be indexable"),
        (lambda: setattr(DataLoader([]), "batch_size", 2), ValueError, "cannot be changed"),
        (lambda: TensorDataset(flow.ones(2), flow.ones(3)), ValueError, r"\[\[2\], \[3\]\]"),
        (lambda: data.random_split(range(5), [7, -2]), ValueError, r"lengths \[7, -2\]"),
        (lambda: data.DistributedSampler(range(5), 2, 2), ValueError, "from 0 to 1, not 2"),
        (lambda: data.DistributedSampler(range(5)), ValueError, "init_process_group"),
        (lambda: data.default_collate([None]), TypeError, "default_collate: .* not None"),
        (lambda: data.default_collate([{"a": 1}, {"b": 1}]), ValueError, r"\['a'\], and .*\['b'\]"),
        (lambda: data.default_collate([[1], [1, 2]]), RuntimeError, "equal size"),
        (
            lambda: data.default_collate([flow.ones(2), flow.ones(3)]), RuntimeError,
            r"default_collate: shapes \[2\] and \[3\]",
        ),
    ],
)  # fmt: skip
def test_errors(call, kind, words):
    with pytest.raises(kind, match=words):
        call()
