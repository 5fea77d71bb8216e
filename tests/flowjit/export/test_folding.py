"""What an exported program computes ahead of its calls: batch norms, transposes and packing."""

import re

import numpy as np
import pytest

import flowjit as flow
from flowjit import nn
from flowjit.export import Dim, export
from flowjit.ir.kernel import RoutineKernel
from flowjit.lowering import scheduler
from flowjit.runtime import settings

RNG = np.random.default_rng(0)


def normal(*shape):
    return flow.tensor(RNG.standard_normal(shape, np.float32))


def trained(norm):
    norm.running_mean, norm.running_var = normal(norm.num_features), normal(norm.num_features).exp()
    for x in norm.parameters():
        x.data = normal(*x.shape)
    return norm.eval()


def by_definition(norm, x):
    """In float64, by NumPy."""
    shape = -1, *[1] * (x.ndim - 2)
    mean, variance, *affine = (
        y.detach().double().numpy().reshape(shape)
        for y in (norm.running_mean, norm.running_var, *norm.parameters())
    )
    weight, bias = affine or (1, 0)
    return (x.detach().numpy() - mean) / np.sqrt(variance + norm.eps) * weight + bias


def plan_of(program, *given):
    run = program.module()
    run(*given)
    return run._entries[((), *(x._layout for x in given))].work.program()


@pytest.mark.parametrize(
    ("layer", "norm", "shape"),
    [
        (lambda: nn.Conv2d(4, 6, 3, groups=2), lambda: nn.BatchNorm2d(6), (2, 4, 5, 5)),
        (
            lambda: nn.Conv1d(3, 5, 2, bias=False),
            lambda: nn.BatchNorm1d(5, affine=False),
            (1, 3, 7),
        ),
        (lambda: nn.Linear(5, 5), lambda: nn.BatchNorm1d(5), (5, 5)),
        pytest.param(
            *(lambda: nn.Conv2d(64, 64, 3, padding=1), lambda: nn.BatchNorm2d(64), (1, 64, 24, 24)),
            marks=pytest.mark.slow,
        ),
    ],
)
def test_a_batch_norm_is_folded_into_its_layer(layer, norm, shape):
    model, x = nn.Sequential(layer(), trained(norm())), normal(*shape)
    program = export(model, (x,))
    assert not any("running_var" in name or name == "0.weight" for name in program.state_dict)
    assert "sqrt" not in str(program)
    wanted = by_definition(model[1], model[0](x))
    np.testing.assert_allclose(program.module()(x).numpy(), wanted, atol=2e-5 * abs(wanted).max())
    # Winograd's transform of the weights has been computed too.
    routines = [x.routine.name for x in plan_of(program, x).kernels if isinstance(x, RoutineKernel)]
    assert "winograd_filters" not in routines and bool(routines) == (shape[1] == 64)


@pytest.mark.parametrize(
    "between", [lambda x: x, lambda x: x.T, lambda x: x.relu_(), lambda x: x.add_(x[:, :1].clone())]
)
@pytest.mark.parametrize("is_returned", [False, True])
def test_a_batch_norm_is_right_whatever_else_uses_its_input(between, is_returned):
    layer, norm, x = nn.Linear(5, 5), trained(nn.BatchNorm1d(5)), normal(5, 5)

    def forward(x):
        y = between(layer(x))
        return norm(y), y if is_returned else None

    with flow.no_grad():
        found, y = export(forward, (x,)).module()(x), between(layer(x))
    np.testing.assert_allclose(found[0].numpy(), by_definition(norm, y), atol=1e-5)
    if is_returned:
        np.testing.assert_allclose(found[1].numpy(), y.numpy(), atol=1e-6)


def test_a_norm_over_another_dimension_is_not_folded():
    layer, norm, x = nn.Linear(4, 4), trained(nn.BatchNorm1d(4)), normal(4, 4, 4)
    found = export(nn.Sequential(layer, norm), (x,)).module()(x)
    np.testing.assert_allclose(found.numpy(), by_definition(norm, layer(x)), atol=1e-5)


def test_what_depends_on_weights_alone_is_computed_once_and_weights_are_copied():
    weight, scale = normal(6, 4), normal(6)

    def forward(x):
        return x @ (weight * scale.exp()[:, None]).T.contiguous() + scale

    x = normal(1, 4)
    wanted = x.numpy() @ (weight.numpy() * np.exp(scale.numpy())[:, None]).T + scale.numpy()
    program = export(forward, (x,))
    assert re.findall(r"call @(\w+)", str(program)) == ["matmul", "add"]
    weight.zero_(), scale.zero_()
    np.testing.assert_allclose(program.module()(x).numpy(), wanted, atol=1e-5)


def test_a_large_mask_is_not_stored():
    program = export(lambda x: x * flow.ones(300, 300).tril(), (flow.ones(300, 300),))
    assert sum(x.nbytes for x in program.state_dict.values()) <= 4096
    x = normal(300, 300)
    np.testing.assert_array_equal(program.module()(x).numpy(), np.tril(x.numpy()))
    assert len(plan_of(program, x).kernels) == 1


def test_a_constant_that_is_written_between_its_reads_keeps_each_value():
    def forward(x):
        table = flow.arange(3.0)
        before = x + table
        table.mul_(10)
        after = x + table
        table[1] = x[0]
        return before, after, table

    run = export(forward, (flow.zeros(3),)).module()
    for value in (5.0, 7.0):
        found = [x.tolist() for x in run(flow.full((3,), value))]
        assert found == [
            [value + k for k in (0, 1, 2)],
            [value + k for k in (0, 10, 20)],
            [0, value, 20],
        ]


@pytest.mark.parametrize(
    "dtype", [flow.float32, pytest.param(flow.float64, marks=pytest.mark.slow)]
)
@pytest.mark.parametrize(("columns", "is_transposed"), [(128, True), (141, False)])
def test_weights_are_packed_once(dtype, columns, is_transposed):
    weight, bias = normal(columns, 70).to(dtype), normal(columns).to(dtype)
    right = weight.T if is_transposed else weight.T.contiguous()
    shapes = [{0: Dim("batch"), 1: Dim("rows")}]
    program = export(
        lambda x: x @ right + bias, (normal(2, 3, 70).to(dtype),), dynamic_shapes=shapes
    )
    for shape in [(1, 1), (0, 4), (2, 1), (3, 13)]:
        x = normal(*shape, 70).to(dtype)
        wanted = x.double().numpy() @ right.double().numpy() + bias.numpy()
        np.testing.assert_allclose(
            program.module()(x).numpy(), wanted, atol=100 * flow.finfo(dtype).eps * 3
        )
    launch = scheduler.schedule_program(plan_of(program, x), settings.cpu_target())[1][0]
    assert launch.variant.schedule.packer == "indirect_panels"
    # All the cases share the panels.
    assert sum("folded" in name for name in program.module()._constants.tensors) == 1
