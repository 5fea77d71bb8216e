"""Gradients against finite differences, and the rules around them."""

import copy
import gc
import pickle
import threading
import weakref

import numpy as np
import pytest

import flowjit as flow
from flowjit.autograd import Function, grad, gradcheck, gradgradcheck
from flowjit.core.registry import OPS
from flowjit.runtime import native_library
from flowjit.runtime.native import abi
from tests.samples import Samples
from tests.support import some

pytestmark = pytest.mark.mostly_interpreted

NAN = float("nan")


def leaf(*shape, seed=0):
    values = np.random.default_rng([seed, *shape]).uniform(1, 3, shape)
    return flow.tensor(values, requires_grad=True)


class Leaves(Samples):
    """Gives an op's examples clones of leaves, moved by `step` along fixed directions."""

    def __init__(self, step, scale=1):
        super().__init__(flow.float64)
        self.scale = scale
        self.step, self.leaves, self.directions = step, [], []

    def _tensor(self, data):
        tensor = super()._tensor(data)
        if tensor.dtype is not flow.float64:
            return tensor
        self.directions.append(flow.tensor(np.asarray(self.rng.uniform(-1, 1, tensor.shape))))
        self.leaves.append((tensor * self.scale + self.step * self.directions[-1]).requires_grad_())
        return self.leaves[-1].clone()


UP_TO_ONE = ("asin", "acos", "atanh", "erfinv", "special.ndtri")


def slope(value, samples):
    if not value.requires_grad:
        return value * 0
    grads = grad(value, samples.leaves, create_graph=True, materialize_grads=True)
    return sum((g * d).sum() for g, d in zip(grads, samples.directions, strict=True))


def _with_derivatives():
    """The examples of linear algebra are too slow to interpret, and compile many kernels."""
    dear = pytest.mark.slow(period=4)
    return [
        pytest.param(name, marks=[dear] * name.startswith("linalg."))
        for name, entry in OPS.items()
        if flow.float64 in entry.dtypes
    ]


@pytest.mark.parametrize("name", some(_with_derivatives(), len(OPS)))
def test_first_and_second_derivatives_of_every_op(name):
    def evaluate(step):
        samples, rng = Leaves(step, 0.2 if name in UP_TO_ONE else 1), np.random.default_rng(1)
        results = OPS[name].examples(OPS[name].function, samples)
        floats = [
            x
            for r in results
            for x in (r if isinstance(r, tuple) else [r])
            if x.dtype is flow.float64
        ]
        assert all(x.requires_grad == bool(samples.leaves) for x in floats)
        # Squared, so that even a linear op has a second derivative to get right.
        shifted = [x + flow.tensor(rng.uniform(-1, 1, x.shape)) for x in floats]
        return sum((x**2).sum() for x in shifted), samples, [x.detach().numpy() for x in shifted]

    (value, samples, _), eps = evaluate(0.0), 1e-7
    if not samples.leaves or not flow.is_tensor(value):
        assert not getattr(value, "requires_grad", False)
        return
    (*above, higher), (*below, lower) = evaluate(eps), evaluate(-eps)
    first = slope(value, samples)
    # Element by element, since the rounding of two large sums would swamp their difference.
    rise = sum(((a - b) * (a + b)).sum() for a, b in zip(higher, lower, strict=True))
    assert first.item() == pytest.approx(rise / (2 * eps), 1e-5, 1e-5)
    if name == "cdist":
        with pytest.raises(NotImplementedError, match="second derivative"):
            slope(first, samples)
        return
    change = (slope(*above) - slope(*below)).item() / (2 * eps)
    assert slope(first, samples).item() == pytest.approx(change, 1e-5, 1e-5)


def written(change):
    def function(x, y):
        x = x * 1
        change(x, y)
        return x * x

    return function


def assign(index, value=lambda x, y: y):
    return written(lambda x, y: x.__setitem__(index, value(x, y)))


def stale_view(x, y):
    x = x * 1
    row = x[1]
    x.mul_(y)
    return row * row


def into_a_constant(x, y):
    base = flow.zeros(4, 3, dtype=flow.float64)
    top, column = base[:3], base[:, 0]
    top.copy_(x.T[:3])
    column.add_(y)
    return top * top, base[3].exp()


MASK = flow.tensor([True, False, False, True])
PROGRAMS = {
    "reshaped": lambda x, y: (
        x.T.reshape(2, 6),
        x.view(-1)[::-3] * y,
        x[None].squeeze(0).flatten(),
    ),
    "expanded": lambda x, y: y.expand(2, 3, 4)[:, 1:] * x[1:],
    "diagonal and narrow": lambda x, y: x.diagonal(1) * y.narrow(0, 1, 3),
    "overlapping strides": lambda x, y: x.as_strided((3, 3), (2, 1), 1) ** 2,
    "strides of a view": lambda x, y: (
        y.expand(2, 4).as_strided((3,), (1,)) ** 2,
        x.T.as_strided((5,), (2,)),
    ),
    "repeated indices": lambda x, y: x[[0, 0, 2], 1:] * y[[1, 1, 3]],
    "separated indices": lambda x, y: x.view(3, 2, 2)[[0, 0, 1], :, [1, 1, 0]] * y[MASK],
    "products": lambda x, y: (
        x @ y,
        y @ x.T,
        y @ y,
        x.view(2, 3, 2) @ y.view(2, 2),
        y[:2] @ x.view(3, 2, 2),
    ),
    "inverse": lambda x, y: (x[:, :3] + 9 * flow.eye(3)).inverse(),
    "kept dimensions": lambda x, y: (
        x.amin(-1, keepdim=True) * y.mean(),
        x[0, 0].amax(0),
        x.sum((0, 1)),
    ),
    "in place": written(lambda x, y: x.mul_(y).log_().div_(x).add_(y, alpha=2).pow_(2)),
    "in place on a view": written(lambda x, y: x.T[::-2].mul_(y[:3]).tanh_()),
    "filled through a view": written(lambda x, y: x[1:].masked_fill_(MASK, y[2])),
    "filled": written(lambda x, y: (x[0].fill_(y[1]), x[:, 2].zero_(), x[1:, 0].lt_(9))),
    "assigned": assign(np.s_[1:, ::-1]),
    "shifted": assign(np.s_[1:], lambda x, y: x[:-1]),
    "assigned by mask": assign(np.s_[:, MASK], lambda x, y: y[:2]),
    "assigned by arrays": assign(np.s_[[2, 0], [1, 1]], lambda x, y: y[None, 2:]),
    "added by index": written(
        lambda x, y: x.index_put_((flow.tensor([1, 1]),), y, accumulate=True)
    ),
    "augmented": written(lambda x, y: x.__setitem__(1, x[1].add_(y))),
    "a view from before a write": stale_view,
    "into a constant": into_a_constant,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_views_and_writes(name):
    inputs = leaf(3, 4), leaf(4)
    assert gradcheck(PROGRAMS[name], inputs) and gradgradcheck(PROGRAMS[name], inputs)


def gradient(function, data):
    x = flow.tensor(data, requires_grad=True)
    function(x).sum().backward()
    return x.grad.tolist()


def test_ties_share_the_gradient_and_a_nan_fills_its_slice():
    ties, spoilt = gradient(lambda x: x.amin(1), [[0.0, -0.0, 1.0], [1.0, NAN, 2.0]])
    assert ties == [0.5, 0.5, 0] and np.isnan(spoilt).all()


def test_a_nan_gradient_stops_at_a_masked_element():
    mask = flow.tensor([True, False])
    assert gradient(lambda x: x.masked_fill(mask, 0) * flow.tensor([NAN, 2]), [1.0, 1.0]) == [0, 2]


def test_every_duplicate_receives_the_gradient():
    def put(values):
        target = flow.zeros(2)
        target[[0, 0]] = values
        return target

    assert gradient(put, [1.0, 2.0]) == [1, 1]


def test_a_gradient_has_its_leafs_dtype_and_memory_of_its_own():
    x, y = flow.ones(2, dtype=flow.half, requires_grad=True), flow.ones(2, requires_grad=True)
    z, seed = flow.ones(2, requires_grad=True), flow.ones(2)
    for _ in range(2):
        (x + y + z).backward(seed)
    assert [t.grad.tolist() for t in (x, y, z)] == [[2, 2]] * 3 and seed.tolist() == [1, 1]
    assert x.grad.dtype is flow.half and not x.isnan().requires_grad


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: x.add_(1), "a leaf tensor"),
        (lambda x: x[:2].masked_fill_(MASK[:2], 0), "a view of a leaf"),
        (lambda x: x.__setitem__([0], 1), "a view of a leaf"),
        (lambda x: flow.no_grad()(lambda y: y[0])(x * 1).zero_(), "made under no_grad"),
        (lambda x: flow.exp(x, out=flow.empty(4).double()), "out="),
        (lambda x: x.numpy(), "detach"),
        (lambda x: x.backward(), "scalar outputs"),
        (lambda x: x.backward(flow.ones(3)), "cannot be the gradient"),
        (lambda x: x.detach().sum().backward(), "does not require grad"),
        (lambda x: x.long().requires_grad_(), "only floats"),
        (lambda x: (x * 1).requires_grad_(False), "only a leaf"),
        (lambda x: grad(x.sum(), leaf(1)), "allow_unused"),
        (lambda x: x.exp().add_(1).sum().backward(), "ExpBackward: .* inplace"),
        (lambda x: ((y := (x * x).sum()).backward(), y.backward()), "second time"),
        (lambda x: setattr(x, "grad", flow.ones(4)), "cannot be the gradient"),
    ],
)
def test_misuse_raises(call, message):
    x = leaf(4)
    with pytest.raises(RuntimeError, match=message):
        call(x)
    assert x.tolist() == leaf(4).tolist()


def test_a_saved_mask_may_not_change_even_if_nothing_is_filled():
    mask = MASK.clone()
    y = leaf(4).masked_fill(mask, 0).sum()
    mask[1:].masked_fill_(flow.tensor(False), True)
    with pytest.raises(RuntimeError, match="inplace"):
        y.backward()


def test_detach_shares_the_version_counter_and_data_does_not():
    x = flow.ones(2, requires_grad=True)
    y = (x * x).sum()
    x.data.mul_(3)
    assert grad(y, x, retain_graph=True)[0].tolist() == [6, 6]
    x.detach().mul_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        y.backward()


def test_grad_modes():
    x, seen = leaf(2), []
    with flow.no_grad():
        x -= 1
        thread = threading.Thread(target=lambda: seen.append((x * 2).requires_grad))
        thread.start()
        thread.join()
        with flow.enable_grad():
            seen.append((x * 2).requires_grad)
        seen.append((x * 2).requires_grad)
    with flow.inference_mode(), flow.enable_grad():
        seen.append((x * 2).requires_grad)

    @flow.no_grad
    def steps():
        yield (x * 2).requires_grad

    seen += [(inside, flow.is_grad_enabled()) for inside in steps()]
    assert seen == [True, True, False, False, (False, True)] and x.is_leaf


def test_hooks_and_retained_gradients():
    x = flow.ones(2, requires_grad=True)
    y = x.view(1, 2)
    y.retain_grad()
    y.register_hook(lambda g: g * 10)
    x.register_hook(lambda g: g + 1).remove()
    (y[0] * 2).sum().backward()
    assert (y.grad.tolist(), x.grad.tolist()) == ([[20, 20]], [20, 20])


def test_backward_to_chosen_inputs():
    x, y = leaf(2), leaf(2, seed=1)
    (x * y).sum().backward(inputs=[y])
    assert x.grad is None and y.grad.tolist() == x.tolist()


class ExpAndCount(Function):
    @staticmethod
    def forward(ctx, x, scale):
        result = (x * scale).exp()
        ctx.save_for_backward(result)
        ctx.scale = scale
        return result, (x > 0).sum(), "label"

    @staticmethod
    def backward(ctx, grad, count, label):
        return grad * ctx.saved_tensors[0] * ctx.scale, None


class DoubleInPlace(Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    @staticmethod
    def backward(ctx, grad):
        return grad * 2


class Reverse(Function):
    @staticmethod
    def forward(x):
        return x

    @staticmethod
    def setup_context(ctx, inputs, output):
        pass

    @staticmethod
    def backward(ctx, grad):
        return -grad


def test_functions():
    x = leaf(3)
    for function in (
        lambda x: ExpAndCount.apply(x, 0.5),
        lambda x: (DoubleInPlace.apply((y := x * x)[1:]), y),
    ):
        assert gradcheck(function, x) and gradgradcheck(function, x)
    assert gradient(Reverse.apply, [1.0]) == [-1] and x.is_leaf
    with pytest.raises(flow.autograd.GradcheckError, match="backward gives -1"):
        gradcheck(Reverse.apply, x)


def test_setup_context_gets_defaults_and_keywords_as_inputs():
    class Scale(Function):
        @staticmethod
        def forward(x, factor=2.0):
            return x * factor

        @staticmethod
        def setup_context(ctx, inputs, output):
            _, ctx.factor = inputs

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.factor, None

    assert gradient(Scale.apply, [1.0]) == [2]
    assert gradient(lambda x: Scale.apply(factor=3.0, x=x), [1.0]) == [3]
    with pytest.raises(TypeError, match="DoubleInPlace.apply: x cannot be passed by keyword"):
        DoubleInPlace.apply(x=leaf(3))


@pytest.mark.parametrize("materialize", [True, False])
def test_a_function_with_unused_and_non_differentiable_results(materialize):
    seen = []

    class Three(Function):
        @staticmethod
        def forward(ctx, x):
            results = x * 2, x * 3, x.sign()
            ctx.mark_non_differentiable(results[2])
            ctx.set_materialize_grads(materialize)
            ctx.save_for_backward(None, x, None)
            return results

        @staticmethod
        def backward(ctx, double, triple, sign):
            seen.extend([triple, *ctx.saved_tensors])
            return double * 2

    x = leaf(2)
    double, _, sign = Three.apply(x)
    assert not sign.requires_grad
    assert grad(double.sum(), x)[0].tolist() == [2, 2]
    unused, before, saved, after = seen
    assert unused.tolist() == [0, 0] if materialize else unused is None
    assert before is after is None and flow.equal(saved, x)


def test_a_result_of_a_function_that_is_its_input_cannot_be_changed():
    x = leaf(3)
    for change in (lambda y: y.mul_(2), lambda y: y[1:].zero_()):
        with pytest.raises(RuntimeError, match="result of Reverse shares memory"):
            change(Reverse.apply(x))
    assert x.tolist() == leaf(3).tolist()
    result = Reverse.apply(source := x * 1)
    source.mul_(2)
    with pytest.raises(RuntimeError, match="that has been changed in place"):
        result.sum()


def test_a_dirty_tensor_counts_as_written():
    class Behind(DoubleInPlace):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            x.detach().numpy()[:] *= 2
            return x

    Behind.apply(y := leaf(2).exp())
    with pytest.raises(RuntimeError, match="inplace"):
        y.sum().backward()


def test_a_base_sees_the_gradient_of_a_view_that_was_written_to():
    base = flow.ones(3, requires_grad=True) * 1
    view = base[:2].mul_(2)
    base.retain_grad()
    (view * 5).sum().backward()
    assert base.grad.tolist() == [5, 5, 0]


def test_a_leaf_keeps_its_node_when_requires_grad_is_toggled():
    x = flow.ones(1, requires_grad=True)
    x.register_hook(lambda g: g * 10)
    before = x * 2
    x.requires_grad_(False)
    before.backward(retain_graph=True)
    assert x.grad is None
    x.requires_grad_(True)
    assert grad(before + x * 3, x)[0].item() == 50


def test_copies_and_printing():
    x = flow.ones(2, requires_grad=True)
    x.sum().backward()
    for other in (copy.deepcopy(x), pickle.loads(pickle.dumps(x))):
        assert repr(other) == "tensor([1., 1.], requires_grad=True)"
    assert copy.deepcopy(x).grad.tolist() == [1, 1]
    assert repr(x * 2) == "tensor([2., 2.], grad_fn=<MulBackward>)"


def test_saved_tensors_are_freed_as_backward_proceeds():
    y = x = flow.ones(100_000, requires_grad=True)
    live = []
    for _ in range(10):
        y = y.tanh()
        y.register_hook(lambda g: live.append(native_library.loaded.state[abi.LIVE_BYTES]))
    y.sum().backward()
    assert live[1] - live[-1] >= 7 * x.nbytes


@pytest.mark.slow
@pytest.mark.mostly_interpreted(period=1)
def test_a_deep_graph_neither_recurses_nor_leaks():
    gc.collect()
    gc.disable()
    try:
        y = x = flow.ones((), dtype=flow.float64, requires_grad=True)
        before = native_library.loaded.state[abi.LIVE_BYTES]
        for _ in range(50_000):
            y = (y * x)[None].sum()
        y.backward(retain_graph=True)
        assert x.grad.item() == 50_001
        x.grad, last = None, weakref.ref(y)
        del y
        assert last() is None and native_library.loaded.state[abi.LIVE_BYTES] == before
    finally:
        gc.enable()


def test_gradients_pass_through_views_of_a_leaf_with_negative_strides():
    x = flow.arange(6.0)[::-1].detach().requires_grad_()
    x.unfold(0, 2, 1)[1:3].sum().backward()
    assert x.grad.tolist() == [0, 1, 2, 1, 0, 0]
    x.grad = None
    x.as_strided((2, 2), (1, 1), 0).sum().backward()
    assert x.grad.tolist() == [0, 0, 0, 1, 2, 1]


def test_the_list_of_a_tensors_views_stays_short():
    x = flow.zeros(5, 2)
    for k in range(10_000):
        x[k % 5]
    assert len(x._views) < 100


def test_a_leaf_copies_a_gradient_unless_it_is_fresh():
    x, seen = flow.ones(2, 2), []
    plain, hooked, left, right = (flow.ones(2, 2, requires_grad=True) for _ in range(4))
    hooked.register_hook(seen.append)
    for _ in range(2):
        (x @ plain + x @ hooked + x @ (left + right)).sum().backward()
    assert [leaf.grad.tolist() for leaf in (plain, hooked, left, right)] == [[[4, 4]] * 2] * 4
    assert [grad.tolist() for grad in seen] == [[[2, 2]] * 2] * 2


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        lambda w: flow.ones(3, 5) @ w.T,
        lambda w: w.T @ flow.ones(2, 3),
        lambda w: flow.nn.functional.linear(flow.ones(1, 3, 5), w, flow.ones(2)),
    ],
)
def test_the_gradient_of_a_transposed_factor_is_in_the_order_of_its_base(function, create_graph):
    weight, seen = flow.ones(2, 5, requires_grad=True), []
    weight.register_hook(lambda grad: seen.append(grad.view(-1).tolist()))
    flow.autograd.grad(function(weight).sum(), weight, create_graph=create_graph)
    assert seen == [[3] * 10]


@pytest.mark.parametrize("create_graph", [False, True])
def test_grad_is_contiguous_if_its_input_is(create_graph):
    x = flow.arange(6.0).view(2, 3).requires_grad_()
    loss = (x.T.contiguous() ** 2).sum()
    (found,) = flow.autograd.grad(loss, x, create_graph=create_graph)
    assert found.view(-1).tolist() == [0, 2, 4, 6, 8, 10] and found.requires_grad == create_graph
