"""The solvers and factorisations, at every order that has a kernel or a path of its own."""

import numpy as np
import pytest

import flowjit as flow
from flowjit import linalg
from tests import support
from tests.support import assert_same, matrix

ORDERS = [*range(10), 17, 64, 65, 97, 200]
CASES = matrix(ORDERS, ["float32", "float64"], take=8)


def conditioned(rng, *shape):
    """Its condition number is at most 3 at any seed. Its rows are shuffled, so they need swaps."""
    noise = rng.standard_normal(shape)
    norms = np.linalg.svdvals(noise).max(-1, initial=1)[..., None, None]
    strong = noise / (2 * norms) + np.eye(shape[-1])
    return np.take_along_axis(strong, rng.random(shape[:-1]).argsort()[..., None], -2)


def assert_near(found, wanted, dtype, order):
    assert_same(found, wanted.astype(dtype), 20 + order, np.abs(wanted).max(initial=0))


@pytest.mark.slow
@pytest.mark.parametrize(("n", "dtype"), CASES)
def test_solvers_agree_with_numpy(n, dtype):
    rng = np.random.default_rng([support.SEED, n])
    A = conditioned(rng, 19 if n < 20 else 2, n, n).astype(dtype).astype(np.float64)

    def tensor(array):
        return flow.from_numpy(support.scattered(rng, array.astype(dtype)))

    for count in {1, 2, n, n + 3}:
        B = rng.standard_normal((*A.shape[:-1], count))
        assert_near(linalg.solve(tensor(A), tensor(B)), np.linalg.solve(A, B), dtype, n)
        assert_near(linalg.solve(tensor(A[0]), tensor(B)), np.linalg.solve(A[0], B), dtype, n)
        for upper, part in ((True, np.triu), (False, np.tril)):
            found = linalg.solve_triangular(tensor(A @ A.mT), tensor(B), upper=upper)
            assert_near(found, np.linalg.solve(part(A @ A.mT), B), dtype, n)
    assert_near(linalg.det(tensor(A)), np.linalg.det(A), dtype, n)
    assert_same(linalg.slogdet(tensor(A)).sign, np.linalg.slogdet(A).sign.astype(dtype))
    spoilt = A @ A.mT + np.triu(np.full((n, n), np.nan), 1)
    assert_near(linalg.cholesky(tensor(spoilt)), np.linalg.cholesky(A @ A.mT), dtype, n)
    for part in (A, A[:, : n * 3 // 4], A[:, :, : n * 3 // 4]):
        P, L, U = linalg.lu(tensor(part))
        assert_near(P @ L @ U, part, dtype, 4 * n)
        assert (L.abs() <= 1).all()


@pytest.mark.slow
@pytest.mark.parametrize("n", [257, 512, 777])
def test_large_solvers_agree_with_numpy(n):
    rng = np.random.default_rng([support.SEED, n])
    A, B = conditioned(rng, 2, n, n), rng.standard_normal((2, n, 5))
    square = A @ A.mT
    assert_near(linalg.cholesky(flow.tensor(square)), np.linalg.cholesky(square), "float64", n)
    assert_near(linalg.solve(flow.tensor(A), flow.tensor(B)), np.linalg.solve(A, B), "float64", n)


@pytest.mark.slow
@pytest.mark.parametrize("function", [linalg.cholesky, linalg.lu_factor])
def test_a_factorisation_does_not_copy_its_matrix_for_each_panel(function):
    with flow.profile() as profile:
        function(A := flow.eye(1024))
    copies = [x for x in profile.kernels() if x.schedule in ("Pointwise", "Transpose")]
    assert 0 < sum(x.bytes for x in copies) < 16 * A.nbytes


@pytest.mark.slow
@pytest.mark.parametrize("n", [3, 12, 70])
def test_a_failure_names_the_matrix_and_the_step(n):
    A = flow.eye(n).repeat(4, 1, 1)
    A[2, -1, -1] = 0
    with pytest.raises(linalg.LinAlgError, match=rf"solve: .*Batch element 2\): .* {n} is zero"):
        linalg.solve(A, A[:, 0])
    with pytest.raises(linalg.LinAlgError, match=rf"cholesky: \(Batch element 2\): .* order {n} "):
        linalg.cholesky(A)
    assert (
        linalg.cholesky_ex(A).info.tolist() == linalg.solve_ex(A, A).info.tolist() == [0, 0, n, 0]
    )
    assert A.det().tolist() == [1, 1, 0, 1] and A.logdet().tolist() == [0, 0, -np.inf, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rows", "cofactors"),
    [
        ([[1, 2], [2, 4]], [[4, -2], [-2, 1]]),
        ([[1, 2, 3], [4, 5, 6], [7, 8, 9]], [[-3, 6, -3], [6, -12, 6], [-3, 6, -3]]),
        ([[0, 0], [0, 0]], [[0, 0], [0, 0]]),
        ([[0]], [[1]]),
    ],
)
def test_a_singular_determinant_has_the_cofactors_as_its_gradient(rows, cofactors):
    A = flow.tensor(rows, dtype=flow.float64, requires_grad=True)
    A.det().backward()
    np.testing.assert_allclose(A.grad.numpy(), cofactors, atol=1e-12)


def test_pivots_out_of_range_are_refused():
    with pytest.raises(RuntimeError, match="pivots must be from 1 to 2, not 9"):
        linalg.lu_solve(flow.eye(2), flow.tensor([1, 9], dtype=flow.int32), flow.eye(2))


@pytest.mark.parametrize("function", [linalg.eigh, linalg.svd, linalg.pinv, linalg.qr])
def test_lapack_is_not_given_nan(function):
    with pytest.raises(linalg.LinAlgError, match="NaN"):
        function(flow.full((3, 3), flow.nan))


@pytest.mark.mostly_interpreted
@pytest.mark.parametrize("diagonal", [[1e4, 1, 0], [1e8, 1e-2, 0], [1e-6, 1e-6, 0]])
def test_cofactors_of_a_badly_scaled_singular_matrix(diagonal):
    A = flow.diag(flow.tensor(diagonal)).requires_grad_()
    A.det().backward()
    size = diagonal[0] * diagonal[1]
    np.testing.assert_allclose(A.grad.numpy(), np.diag([0, 0, size]), atol=1e-6 * size)
