"""Calls of an exported program: what it takes and gives, its checks, its writes and its threads."""

import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import flowjit as flow
from flowjit import nn
from flowjit.export import Dim, export
from tests.support import launches

RNG = np.random.default_rng(0)
ROWS = {0: Dim("rows", max=50)}


def normal(*shape):
    return RNG.standard_normal(shape, np.float32)


@pytest.fixture(scope="module")
def affine():
    def affine(x, shift):
        return x * 2 + shift

    example = flow.ones(3, 4), flow.ones(3, 4)
    return export(affine, example, dynamic_shapes=(ROWS, ROWS)).module()


@pytest.mark.parametrize(
    "form",
    [
        flow.tensor,
        np.array,
        np.asfortranarray,
        lambda x: np.repeat(x, 2, 1)[:, ::2],
        lambda x: np.broadcast_to(x, x.shape),
        lambda x: flow.tensor(x[::-1].copy())[::-1],
        lambda x: flow.tensor(x.T.copy()).T,
        lambda x: nn.Parameter(flow.tensor(x), requires_grad=False),
    ],
)
@pytest.mark.parametrize("rows", [0, 1, 7])
def test_any_tensor_or_array_is_taken(affine, form, rows):
    x, shift = normal(rows, 4), normal(rows, 4)
    for found in (affine(form(x), form(shift)), affine(shift=flow.tensor(shift), x=form(x))):
        assert type(found) is flow.Tensor
        np.testing.assert_array_equal(found.numpy(), x * 2 + shift)


@pytest.mark.parametrize(
    ("shift", "message"),
    [
        (flow.ones(3, 4).double(), "affine: shift must be float32, not float64"),
        (np.ones((3, 4)), "affine: shift must be float32, not float64"),
        (flow.ones(3), r"shift must have shape \[rows, 4\], not \[3\]"),
        (flow.ones(3, 5), r"shift must have shape \[rows, 4\], not \[3, 5\]"),
        (
            flow.ones(2, 4),
            r"shift must have shape \[rows, 4\], where rows is 3 as in x, not \[2, 4",
        ),
        ([1.0], "shift must be a Tensor or a NumPy array"),
        (np.ma.ones((3, 4), np.float32), "shift must be a Tensor or a NumPy array"),
        (np.ones((3, 4), complex), "affine: shift must be float32, not complex128"),
        (flow.ones(3, 4, requires_grad=True), "shift requires a gradient"),
    ],
)
def test_a_wrong_input_is_refused_by_its_name(affine, shift, message):
    for _ in range(2):
        with pytest.raises((RuntimeError, TypeError), match=message):
            affine(flow.ones(3, 4), shift)


def test_sizes_and_arguments_are_checked(affine):
    with pytest.raises(ValueError, match=r"x must have shape .* rows is from 0 to 50, not \[51, 4"):
        affine(flow.ones(51, 4), flow.ones(51, 4))
    with pytest.raises(TypeError, match=r"takes the arguments \(x, shift\)"):
        affine(flow.ones(3, 4))
    with flow.no_grad():
        assert affine(flow.ones(1, 4, requires_grad=True), flow.ones(1, 4)).tolist() == [[3] * 4]


def test_a_call_is_one_launch_of_fused_kernels(affine):
    x = flow.ones(5, 4)
    affine(x, x)
    before = launches()
    affine(x, x)
    assert launches() - before == 1


def test_a_compiled_function_may_call_it(affine):
    x = normal(6, 4)
    compiled = flow.compile(lambda x: affine(x + 1, x * 3) - 1)
    for _ in range(3):
        np.testing.assert_array_equal(compiled(flow.tensor(x)).numpy(), (x + 1) * 2 + x * 3 - 1)


def test_a_failed_check_raises_as_in_eager_mode_and_writes_nothing_after_it():
    table = nn.Embedding(5, 2)

    def look_up(ids, divisor, total):
        rows = table(ids // divisor)
        total += rows.sum(0)
        return rows

    def arguments(ids, divisor):
        return flow.tensor(ids), flow.tensor(divisor), flow.zeros(2)

    run = export(look_up, arguments([0, 1], 1), dynamic_shapes=(ROWS, None, None)).module()
    for ids, divisor in [([1, 7, -3], 1), ([4, -1], 1), ([12], 2), ([1, 2], 0)]:
        with flow.no_grad(), pytest.raises(RuntimeError) as eager:
            look_up(*arguments(ids, divisor))
        with pytest.raises(type(eager.value)) as exported:
            run(*(given := arguments(ids, divisor)))
        assert str(exported.value) == str(eager.value) and given[2].tolist() == [0, 0]
    weight, given = table.weight.detach().numpy(), arguments([8, 3, 9], 2)
    np.testing.assert_array_equal(run(*given).numpy(), weight[[4, 1, 4]])
    np.testing.assert_allclose(given[2].numpy(), weight[[4, 1, 4]].sum(0), 1e-6)


def test_a_singular_matrix_is_named():
    run = export(flow.linalg.inv, (flow.eye(2).repeat(3, 1, 1),)).module()
    matrices = np.array([np.eye(2), [[1, 2], [2, 4]], np.zeros((2, 2))], np.float32)
    with pytest.raises(flow.linalg.LinAlgError, match=r"element 1\): The diagonal element 2 is"):
        run(matrices)


def test_written_inputs_are_written_whatever_their_strides_and_must_not_overlap():
    def accumulate(total, x):
        total.add_(x)

    run = export(accumulate, (flow.zeros(2, 3), flow.zeros(2, 3))).module()
    memory, x = np.zeros((2, 6), np.float32), normal(2, 3)
    assert run(memory[:, ::2], x) is None
    np.testing.assert_array_equal(memory, np.stack([x, np.zeros_like(x)], 2).reshape(2, 6))
    total = flow.zeros(3, 3)
    for pair in [(total[:2], total[1:]), (total[:2], total[:2]), (total.T[:2], total[:2])]:
        with pytest.raises(ValueError, match="writes to total, which must not overlap"):
            run(*pair)
    with pytest.raises(RuntimeError, match="total.*read-only"):
        run(np.broadcast_to(x, x.shape), x)
    weight, saved = flow.ones(2, 3, requires_grad=True), flow.ones(2, 3)
    loss = (weight * saved).sum()
    run(saved, x)
    with pytest.raises(RuntimeError, match="in-?place"):
        loss.backward()


def test_many_threads_call_one_program_at_new_sizes():
    model = nn.Sequential(nn.Embedding(40, 96), nn.Linear(96, 64), nn.ReLU())
    table, weight, bias = (x.detach().numpy() for x in model.parameters())
    example = (flow.zeros(9, dtype=flow.int64),)
    run, start = (
        export(model, example, dynamic_shapes=[{0: Dim("n")}]).module(),
        threading.Barrier(6),
    )

    def client(seed):
        rng = np.random.default_rng(seed)
        start.wait()
        for _ in range(40):
            ids = rng.integers(0, 40, rng.integers(2, 300))
            wanted = np.maximum(table[ids].astype(float) @ weight.T + bias, 0)
            np.testing.assert_allclose(run(ids).numpy(), wanted, atol=1e-5)
            ids[1] = 100 + seed
            with pytest.raises(IndexError, match=f"index {100 + seed} is out"):
                run(ids)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(client, range(6)))


def test_a_new_size_builds_no_ir(monkeypatch):
    run = export(lambda x: x.exp().sum(1), (flow.ones(9, 4),), dynamic_shapes=[ROWS]).module()
    for rows in range(20, 30):
        run(flow.ones(rows, 4))
    monkeypatch.setattr("flowjit.export.compiled.link", None)
    for rows in range(30, 40):
        np.testing.assert_allclose(run(flow.ones(rows, 4)).numpy(), np.full(rows, 4 * np.e), 1e-6)


def test_its_mlir_asserts_the_range_of_a_size(affine):
    assertions = [x for x in flow.dump(affine.program, stage="mlir").splitlines() if "assert" in x]
    assert any("rows <= 50" in x for x in assertions)


def test_positions_are_the_functions_and_not_the_examples():
    five, one = flow.tensor(5.0), flow.tensor(1.0)
    run = export(lambda a, b: a - b, (), {"b": one, "a": five}).module()
    assert run(five, one).item() == run(b=one, a=five).item() == 4
    run = export(lambda a, b=None, c=None: a - c, (five,), {"c": one}).module()
    assert run(five, c=one).item() == 4
    with pytest.raises(TypeError, match=r"takes the arguments \(a, \*, c\), but was given 2 by"):
        run(five, one)


def test_only_the_state_can_be_changed():
    layer = flow.nn.Linear(2, 2)
    layer.register_buffer("total", flow.zeros(2))
    layer.register_forward_hook(lambda own, _, y: own.total.add_(y * 0 + 1).clone())
    program = export(layer, (flow.ones(2),))
    with pytest.raises(RuntimeError, match="read-only"):
        program.state_dict["weight"].mul_(2)
    with pytest.raises(TypeError, match="assignment"):
        program.state_dict["weight"] = flow.ones(2, 2)
    program.state_dict["total"].fill_(7)
    assert program.module()(flow.ones(2)).tolist() == [8, 8]
