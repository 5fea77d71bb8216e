"""The Fourier transforms' routine, and the cache of its tables."""

import multiprocessing

import numpy as np
import pytest

import flowjit as flow
from flowjit.compiler.fake_mode import FakeMode
from flowjit.core.modes import dispatch_mode
from flowjit.ir.kernel import RoutineKernel
from flowjit.ir.verify_routine import verify_routine
from flowjit.ops.fft.kernels import lengths, tables
from flowjit.ops.fft.kernels.transform import Transform, transform
from tests.interpreted import Interpreter
from tests.support import MACHINES, seeded, some

pytestmark = pytest.mark.mostly_interpreted


@pytest.fixture(autouse=True)
def cache(monkeypatch):
    monkeypatch.setattr(tables, "_cache", {})
    return tables._cache


def assert_transforms(n, rows=2, function=flow.fft.rfft):
    x = seeded(n).standard_normal((rows, n))
    np.testing.assert_allclose(function(flow.tensor(x)).numpy(), np.fft.rfft(x), atol=1e-11)


def test_two_routines_serve_every_length_and_kind():
    with dispatch_mode(mode := FakeMode()):
        for n in (*range(1, 20), 1009, 4096, 6561, 100_003, 2**21):
            flow.fft.irfft(flow.fft.fft(flow.empty(3, n, dtype=flow.float64)), n)
    kernels = [x for work in dict.fromkeys(mode.log) for x in work.program().kernels]
    routines = {x.routine for x in kernels if isinstance(x, RoutineKernel)}
    assert sorted(x.name for x in routines) == ["fft_four_step", "fft_group"]
    for routine in routines:
        verify_routine(routine)


def test_every_long_length_can_be_split():
    for n in (*range(lengths.LONGEST_IN_GROUP + 1, 4000), 3**13, 5**9, 7**7, 2**31 - 1):
        _, padded, columns, passes = lengths.factors(n, False)
        assert padded == n or 2 * n - 1 <= padded < 3 * n
        assert columns > 1 and np.prod(np.power(lengths.RADICES * 2, passes)) == padded


@pytest.mark.parametrize(("n", "columns"), [(1, 0), (2, 0), (15, 0), (22, 0), (22, 4), (35, 5)])
def test_the_routine_stays_inside_its_arrays(n, columns):
    """The interpreter checks each access."""
    x = seeded().standard_normal((2, n))
    forward = Transform(n, n, real_input=True, columns=columns)
    inverse = Transform(n, n // 2 + 1, real_output=True, inverse=True, scaling=2, columns=columns)
    with dispatch_mode(Interpreter(takes_all=True)):
        whole = transform(flow.tensor(x), forward)
        back = transform(whole[:, : inverse.bins], inverse)
    np.testing.assert_allclose(whole.numpy() @ [1, 1j], np.fft.fft(x), atol=1e-13)
    np.testing.assert_allclose(back.numpy(), x, atol=1e-13)


def test_columns_are_transformed_where_they_lie():
    """Each matrix ends in a group that is not full."""
    x = seeded().standard_normal((2, 3, 11, 2)).view(np.complex128)[..., 0]
    with dispatch_mode(Interpreter(takes_all=True)):
        ours = flow.fft.ifft(flow.tensor(x), dim=1)
    assert ours.is_contiguous()
    np.testing.assert_allclose(ours.numpy(), np.fft.ifft(x, axis=1), atol=1e-14)


@pytest.mark.parametrize("n", [12, 1009, 6000])
def test_a_row_does_not_depend_on_the_others(n):
    x = flow.tensor(seeded().standard_normal((37, n), np.float32))
    x[3, 1] = float("nan")
    spectra = flow.fft.rfft(x).numpy()
    assert np.isnan(spectra).any(1).nonzero()[0].tolist() == [3]
    for row in (0, 4, 36):
        assert np.array_equal(spectra[row], flow.fft.rfft(x[row]).numpy())


@pytest.mark.parametrize("machine", some(list(MACHINES), 2))
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 2e-5), (np.float64, 1e-13)])
def test_rows_are_copied_in_whole_tiles_and_edges(dtype, tolerance, machine, on_machine):
    on_machine(machine)
    for n in (16, 45, 50, 3375, 6000):
        x = seeded(n).standard_normal((19, n)).astype(dtype)
        spectra = np.fft.rfft(x.astype(np.float64), norm="ortho")
        ours = flow.fft.rfft(flow.tensor(x), norm="ortho")
        np.testing.assert_allclose(ours.numpy(), spectra, atol=tolerance)
        np.testing.assert_allclose(flow.fft.irfft(ours, n, norm="ortho").numpy(), x, atol=tolerance)
        np.testing.assert_allclose(
            flow.fft.ifft(ours).numpy(), np.fft.ifft(spectra), atol=tolerance
        )


def test_an_empty_batch():
    assert flow.fft.irfft(flow.fft.rfft(flow.empty(0, 3, 8))).shape == (0, 3, 8)


def test_the_cache_is_bounded_and_keeps_the_latest(cache, monkeypatch):
    monkeypatch.setattr(tables, "MOST_BYTES", 2000)
    monkeypatch.setattr(tables, "MOST_TABLES", 4)
    for n in (3, 5, 7, 9, 3, 15, 105, 135, 3):
        assert_transforms(n)
        assert len(cache) <= 4 and sum(x.nbytes for x in cache.values()) <= 2000
    assert [len(x) for x in cache.values()] == [15, 105, 3]
    kept = list(cache.values())[-1]
    assert_transforms(3)
    assert list(cache.values())[-1] is kept


@pytest.mark.parametrize("device", ["cpu", "cuda:sm_90"])
def test_a_dump_leaves_no_table_without_values(cache, device):
    x = flow.empty(2, 22, dtype=flow.float64)
    assert "planes" in flow.dump(flow.fft.rfft, x, stage="loops", target=device)
    assert not cache
    assert_transforms(22)


def test_a_compiled_call_that_fails_leaves_good_tables():
    @flow.compile
    def failing(x):
        flow.fft.rfft(x)
        raise KeyError

    with pytest.raises(KeyError):
        failing(flow.ones(2, 26, dtype=flow.float64))
    assert_transforms(26)


def test_a_table_from_inference_mode_serves_a_gradient():
    with flow.inference_mode():
        assert_transforms(10)
    for _ in range(8):  # Enough for the rule to be replayed.
        x = flow.ones(10, dtype=flow.float64, requires_grad=True)
        flow.fft.rfft(x).real[0].backward()
        np.testing.assert_allclose(x.grad.numpy(), np.ones(10), atol=1e-14)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_uses_old_tables_and_makes_new_ones():
    assert_transforms(14)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: [assert_transforms(n) for n in (14, 18)]
    )
    child.start()
    child.join(120)
    assert child.exitcode == 0


@pytest.mark.slow(period=4)
def test_an_exported_transform_takes_any_batch(tmp_path):
    def pairs(x):
        return flow.view_as_real(flow.fft.rfft(x))

    shapes = [{0: flow.export.Dim("batch", min=1)}]
    example = flow.ones(3, 22, dtype=flow.float64)
    flow.export.save(flow.export.export(pairs, (example,), dynamic_shapes=shapes), tmp_path / "f")
    loaded = flow.export.load(tmp_path / "f").module()
    for rows in (1, 70):
        assert_transforms(22, rows, lambda x: flow.view_as_complex(loaded(x)))
