"""Past a limit comes a quick, clear refusal. Below it, work grows in step with the program."""

import cProfile
import io

import numpy as np
import pytest

import flowjit as flow
from flowjit.core.op import forget_plans
from flowjit.ir import scalar
from flowjit.nn import functional as F
from flowjit.utils.data import default_collate, default_convert
from tests.support import FULL, some

_DEEP = (1,) * 64


@pytest.mark.parametrize(
    "call",
    [
        lambda x: flow.zeros(*_DEEP, 1),
        lambda x: flow.rand(*_DEEP, 1),
        lambda x: flow.full((1,) * 10**6, 1),
        lambda x: x.unsqueeze(0),
        lambda x: x[None],
        lambda x: x[flow.zeros(1, 1, dtype=flow.int64)],
        lambda x: x.view(*_DEEP, 1),
        lambda x: x.reshape((1,) * 10**6),
        lambda x: x.expand(2, *_DEEP),
        lambda x: x.repeat(2, *_DEEP),
        lambda x: x.unflatten(0, (1, 1)),
        lambda x: x.unfold(0, 1, 1),
        lambda x: x.as_strided((*_DEEP, 1), (*_DEEP, 1)),
        lambda x: flow.stack([x, x]),
        lambda x: flow.tensordot(x, x, 0),
        lambda x: F.one_hot(x.long(), 2),
    ],
)
def test_a_65th_dimension_is_refused(call):
    with pytest.raises(RuntimeError, match=r"^[\w.]+: .*(at most|the limit is) 64"):
        call(flow.ones(_DEEP))


def test_64_dimensions_work():
    array = np.arange(64.0).reshape((2,) * 6 + (1,) * 58)
    x = flow.tensor(array, requires_grad=True)
    y = (x.permute(*range(63, -1, -1)) * x.detach()).sum((0, 63))
    y.sum().backward()
    assert np.array_equal(y.detach().numpy(), (array.T * array).sum((0, 63)))
    assert x.grad.amin() == x.grad.amax() == array.sum()


def _nested(depth):
    found = 1.0
    for _ in range(depth):
        found = [found]
    return found


def _endless(branches):
    found = []
    found += [found] * branches
    return found


@pytest.mark.parametrize(
    "data", [_nested(100_000), _endless(1), _endless(2)], ids=["deep", "loop", "tree"]
)
@pytest.mark.parametrize(
    "call",
    [
        flow.tensor,
        flow.zeros,
        flow.cat,
        lambda data: flow.ones(2)[data],
        lambda data: flow.ones(2).__setitem__(0, data),
        lambda data: flow.ones(2).sum(data),
        lambda data: flow.ones(2) + data,
        lambda data: flow.save(data, io.BytesIO()),
        lambda data: default_collate([data, data]),
        default_convert,
    ],
)
def test_endless_nesting_is_refused(call, data):
    with pytest.raises((TypeError, ValueError, IndexError, RuntimeError)) as caught:
        call(data)
    assert caught.type is not RecursionError and len(str(caught.value)) < 400


@pytest.mark.slow
@pytest.mark.parametrize("wrap", [lambda function: function, flow.compile])
def test_a_history_may_be_of_any_length(wrap):
    def count(x, n):
        for _ in range(n):
            x = (x + 1)[:]
        return x

    x, n = flow.zeros(2, requires_grad=True), 30_000 if FULL else 1500
    y = wrap(count)(x, n)
    y.sum().backward()
    assert y.tolist() == [n, n] and x.grad.tolist() == [1, 1]
    wrap(count)(x, n)  # It is freed with no backward, and no overflow of the stack.


def chain(x, n):
    for _ in range(n):
        x = (x * 0.5 + 1).abs()
    return x


def fan(x, n):
    return [x * float(k) + 1 for k in range(n)]


def total(x, n):
    return sum(x.clone().mul_(float(k)) for k in range(n))


def rows(x, n):
    table = flow.zeros(n + 1, *x.shape)
    for k in range(n):
        table[k + 1] = table[k] + x
    return table


def pieces(x, n):
    return flow.cat([x + float(k) for k in range(n)])


def layers(x, n):
    weights = [flow.ones(16, 16, requires_grad=True) for _ in range(n // 4)]
    for weight in weights:
        x = x + (x @ weight).relu() - x.amax(1, keepdim=True)
    return flow.autograd.grad(x.sum(), weights)


def _calls(function):
    """Stands for time, but is the same on every run."""
    with cProfile.Profile() as profile:
        function()
    return sum(x.callcount for x in profile.getstats())


@pytest.mark.slow
@pytest.mark.parametrize("program", some([chain, fan, total, rows, pieces, layers], 1))
def test_ten_times_the_ops_is_ten_times_the_work(program):
    """The smaller has 150 to 400 ops, and the larger about fills a trace."""
    x, planning, launches = flow.ones(8, 16), [], []
    for n in (80, 800):

        def run(n=n):
            return flow.compile(program)(x, n)

        run()
        forget_plans()
        scalar._cached_walk.cache_clear()  # It would hold all of the smaller program only.
        planning.append(_calls(run))
        with flow.profile() as profile:
            run()
        launches.append(sum(kernel.calls for kernel in profile.kernels()))
    assert planning[1] < 15 * planning[0] and launches[1] <= 12 * launches[0], (planning, launches)
