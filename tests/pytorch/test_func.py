"""Programs that use `func` and `autograd.functional`, each run in both libraries."""

import numpy as np
import pytest
import torch

import flowjit as flow
from tests.pytorch.database import back, leaves
from tests.support import some

pytestmark = [pytest.mark.mostly_interpreted(period=8), pytest.mark.filterwarnings("ignore")]


def data(lib, *shape):
    return lib.tensor(np.random.default_rng(shape).standard_normal(shape))


def seeded(lib, model):
    model = model.double()
    with lib.no_grad():
        for x in model.parameters():
            x.copy_(data(lib, *x.shape) / 3)
    return model


def network(lib):
    nn = lib.nn
    layers = nn.Conv2d(2, 3, 3, padding=1), nn.GroupNorm(1, 3), nn.ReLU(), nn.MaxPool2d(2)
    return seeded(lib, nn.Sequential(*layers, nn.Flatten(), nn.Linear(12, 4)))


def per_sample_gradients(lib):
    model = network(lib)

    def loss(params, x, y):
        scores = lib.func.functional_call(model, params, x[None])
        return lib.nn.functional.cross_entropy(scores, y[None])

    params = {name: x.detach() for name, x in model.named_parameters()}
    given = params, data(lib, 5, 2, 4, 4), lib.tensor([0, 3, 1, 1, 2])
    return lib.vmap(lib.func.grad(loss), (None, 0, 0))(*given)


def ensemble(lib):
    models = [seeded(lib, lib.nn.Linear(3, 2)) for _ in range(4)]
    params, buffers = lib.func.stack_module_state(models)
    x = data(lib, 4, 5, 3)
    y = lib.vmap(lambda p, b, x: lib.func.functional_call(models[0], (p, b), x))(params, buffers, x)
    y.sin().sum().backward()
    return y, [x.grad for x in params.values()]


def backward_through_vmap(lib):
    model, x = network(lib), data(lib, 3, 1, 2, 4, 4).requires_grad_()
    shift = data(lib, 4).requires_grad_()
    y, same = lib.vmap(lambda x: (model(x) + shift.exp(), shift * 2))(x)
    (y.sin().sum() + same.square().sum()).backward()
    return x.grad, shift.grad, [x.grad for x in model.parameters()]


def meta_learning(lib):
    weight = data(lib, 3).requires_grad_()

    def adapted(x):
        inner = weight - 0.1 * lib.func.grad(lambda w: (x @ w).tanh().sum())(weight)
        return (x @ inner).square().sum()

    (first,) = lib.autograd.grad(
        lib.vmap(adapted)(data(lib, 4, 5, 3)).sum(), weight, create_graph=True
    )
    return first, lib.autograd.grad(first.square().sum(), weight)


def nested(lib):
    inner = lib.vmap(lambda a, b: (a * b).cumsum(0).sort().values, (None, 1), 1)
    return lib.vmap(inner, (0, None), -1, chunk_size=2)(data(lib, 5, 3), data(lib, 3, 4))


def jacobians_of_a_vmap(lib):
    x, w = data(lib, 4, 3), data(lib, 3)

    def f(x, w):
        return {"y": lib.vmap(lambda row: (row * w).softmax(0)[1:])(x), "z": w.prod()}

    return [transform(f, (0, 1))(x, w) for transform in (lib.func.jacrev, lib.func.jacfwd)]


def hessians(lib):
    def energy(x, scale):
        return (x[1:] - x[:-1].square()).square().sum() * scale + x.logsumexp(0)

    x, func = data(lib, 3, 4), lib.func
    product = func.jvp(func.grad(lambda x: energy(x, 2)), (x[0],), (x[1],))
    return lib.vmap(func.hessian(energy), (0, None))(x, 3), product


def batched_indices(lib):
    table, x = data(lib, 6, 2), data(lib, 3, 4)
    places = x.abs().argsort(1)

    def f(row, at):
        written = row.new_zeros(6)
        written[at] = row
        return table[at], written, table[:4, 0].scatter(0, at, row), row[table[:4, 0] > 0]

    return lib.vmap(f)(x, places)


def auxiliary_results(lib):
    def f(x, y):
        return (x * y["a"]).sum(), {"b": x.exp()}

    x, y = data(lib, 3), {"a": data(lib, 1, 3), "unused": data(lib, 2)}
    value, pull_back, aux = lib.func.vjp(f, x, y, has_aux=True)
    both = lib.func.grad_and_value(f, (1, 0), has_aux=True)(x, y)
    return value, pull_back(value), aux, both, lib.func.linearize(lib.sin, x)[1](x)


def a_function_with_its_own_rule(lib):
    class Cubed(lib.autograd.Function):
        @staticmethod
        def forward(x):
            return lib.tensor(np.array(x.tolist()) ** 3)

        @staticmethod
        def setup_context(ctx, inputs, output):
            ctx.save_for_backward(*inputs)

        @staticmethod
        def backward(ctx, grad):
            return 3 * grad * ctx.saved_tensors[0] ** 2

        @staticmethod
        def vmap(info, in_dims, x):
            return Cubed.apply(x), in_dims[0]

    return lib.vmap(lib.func.grad(lambda x: Cubed.apply(x).sum()))(data(lib, 2, 3))


def functional_autograd(lib):
    F, given = lib.autograd.functional, (data(lib, 3), data(lib, 2, 3))

    def f(x, y):
        return (x * y).sin(), x.sum()

    def g(x, y):
        return (x * y).sin().sum()

    found = [F.jacobian(f, given, vectorize=x) for x in (False, True)]
    found += F.hessian(g, given, vectorize=True), F.hvp(g, given, given), F.vhp(g, given, given)
    return found, F.jvp(f, given, given), F.vjp(f, given, f(*given)), F.jacobian(lib.exp, given[0])


PROGRAMS = [
    *(per_sample_gradients, ensemble, backward_through_vmap, meta_learning, nested, hessians),
    *(jacobians_of_a_vmap, batched_indices, auxiliary_results, a_function_with_its_own_rule),
    functional_autograd,
]


def assert_same(found, expected):
    for ours, theirs in zip(leaves(found), leaves(expected), strict=True):
        assert ours.requires_grad == theirs.requires_grad
        torch.testing.assert_close(back(ours), theirs.detach())


@pytest.mark.parametrize("program", PROGRAMS)
def test_a_program(program):
    assert_same(program(flow), program(torch))


@pytest.mark.mostly_interpreted(period=1)
@pytest.mark.parametrize("compiles", [False, True])
@pytest.mark.parametrize("program", some(PROGRAMS, 2))
def test_later_calls_which_native_code_takes(program, compiles):
    run, expected = flow.compile(program) if compiles else program, program(torch)
    for _ in range(40):
        assert_same(run(flow), expected)


def test_a_compiled_vmap_takes_memory_that_numpy_shares():
    array = np.arange(24.0).reshape(6, 4)
    found = flow.compile(lambda x: flow.vmap(lambda row: row * row.sum(), 1)(x[1::2]))
    expected = (array[1::2] * array[1::2].sum(0)).T
    np.testing.assert_array_equal(found(flow.from_numpy(array)), expected)


@pytest.mark.mostly_interpreted(period=1)
def test_new_sizes_of_the_batch():
    for size in range(12):
        x = data(flow, size, 3)
        found = flow.compile(flow.vmap(lambda row: row.exp().sum() * row))(x)
        np.testing.assert_allclose(found, np.exp(x.numpy()).sum(1, keepdims=True) * x.numpy())


def test_randomness():
    def draws(x):
        return flow.stack([flow.rand(50), flow.nn.functional.dropout(x), flow.randn_like(x)])

    with pytest.raises(RuntimeError, match="randomness='different' or 'same'"):
        flow.vmap(draws)(flow.ones(3, 50))
    same, different = (
        flow.vmap(draws, randomness=x)(flow.ones(3, 50)) for x in ("same", "different")
    )
    assert (same == same[0]).all() and (different[1:] != different[:-1]).any(-1).all()
    assert different[:, ::2].unique().numel() == 300


def test_dropout_in_attention_has_the_gradient_of_its_own_draws():
    def f(value):
        key = flow.zeros(16, 4)
        total = flow.nn.functional.scaled_dot_product_attention(
            key, key, value, dropout_p=0.5
        ).sum()
        return total, total

    values = flow.rand(3, 16, 4)
    grads, totals = flow.vmap(flow.func.grad(f, has_aux=True), randomness="different")(values)
    flow.testing.assert_close((grads * values).sum((1, 2)), totals)
    assert not grads[0].equal(grads[1])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.sum().item(), "cannot read a batched tensor"),
        (lambda x: x[x > 0], "cannot read a batched tensor"),
        (lambda x: x.numpy(), "cannot read a batched tensor"),
        (lambda x: x.tolist(), "cannot read a batched tensor"),
        (lambda x: flow.tensor([x[0]]), "cannot read a batched tensor"),
        (lambda x: __import__("pickle").dumps(x), "cannot read a batched tensor"),
        (lambda x: __import__("copy").deepcopy(x), "cannot read a batched tensor"),
        (lambda x: flow.save(x, __import__("io").BytesIO()), "cannot read a batched tensor"),
        (lambda x: flow.zeros(3).add_(x), "a tensor that all examples share"),
        (lambda x: flow.nn.BatchNorm1d(1)(x[:, None]), "a tensor that all examples share"),
        (lambda x: (x * flow.ones(1, requires_grad=True)).sum().backward(), "inside vmap"),
    ],
)
def test_what_cannot_be_batched_raises(function, message):
    with pytest.raises(RuntimeError, match=message):
        flow.vmap(function)(flow.ones(2, 3))


def test_an_index_is_checked_in_every_example():
    with pytest.raises(IndexError, match="index 7 is out of bounds"):
        flow.vmap(lambda k: flow.ones(3)[k])(flow.tensor([[0], [7]]))


def test_a_convolution_by_winograd_whose_routines_share_arrays():
    x, weight = data(flow, 2, 4, 32, 24, 24).float(), data(flow, 2, 32, 32, 3, 3).float()
    x[1, 0, 0, 0, 0] = float("inf")
    found = flow.vmap(lambda x, w: flow.nn.functional.conv2d(x, w, padding=1))(x, weight)
    for k in range(2):
        expected = torch.nn.functional.conv2d(back(x[k]), back(weight[k]), padding=1)
        torch.testing.assert_close(back(found[k]), expected, atol=1e-3, rtol=1e-4)
