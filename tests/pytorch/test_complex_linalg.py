"""Linear algebra on the complex samples of PyTorch's operator database."""

import numpy as np
import pytest
import torch

import flowjit as flow
from tests.pytorch import database
from tests.pytorch.database import OFFERED
from tests.pytorch.test_database import assert_close, check_gradients, check_values, comparisons
from tests.support import some

pytestmark = pytest.mark.mostly_interpreted(period=64, full_period=8)

_IN_LINALG = """
cholesky cholesky_ex cond det eig eigh eigvals eigvalsh householder_product inv inv_ex lstsq
matrix_norm matrix_power matrix_rank multi_dot pinv pinv/hermitian qr slogdet solve solve_ex
solve_triangular svd svdvals tensorinv tensorsolve vecdot
"""
_OTHERS = "cholesky_inverse cholesky_solve geqrf logdet matrix_exp ormqr svd triangular_solve vdot"
NAMES = [*(f"linalg.{x}" for x in _IN_LINALG.split()), *_OTHERS.split()]
DIFFERENTIABLE = [x for x in NAMES if OFFERED[x].supports_autograd and "linalg.chol" not in x]


def not_empty(label, dtype, requires_grad=False):
    return [
        case
        for case in database.samples(OFFERED[label], dtype, requires_grad)
        if all(x.numel() for x in database.leaves(case) if isinstance(x, torch.Tensor))
    ]


@pytest.mark.parametrize("label", some(NAMES, 12))
def test_values(label):
    cases = some(not_empty(label, torch.complex64), 16)
    assert sum(comparisons(check_values, OFFERED[label], cases))


@pytest.mark.parametrize("label", some(DIFFERENTIABLE, 8))
def test_gradients(label):
    cases = some(not_empty(label, torch.complex128, requires_grad=True), 8)
    assert sum(comparisons(check_gradients, OFFERED[label], cases))


@pytest.mark.parametrize("name", ["lu", "lu_factor", "ldl_factor"])
def test_the_factorisations_with_pivots_refuse(name):
    with pytest.raises(NotImplementedError, match=f"{name}: .* is complex64, but only real"):
        getattr(flow.linalg, name)(flow.eye(2, dtype=flow.complex64))


def test_a_failure_has_its_position_in_the_complex_matrix():
    singular = flow.tensor([[1, 0, 0], [0, 0, 0], [0, 0, 1j]])
    assert flow.linalg.inv_ex(singular).info == flow.linalg.cholesky_ex(singular).info == 2
    assert flow.linalg.det(singular) == 0
    with pytest.raises(flow.linalg.LinAlgError, match="linalg.inv: The diagonal element 2 is"):
        flow.linalg.inv(singular)
    with pytest.raises(flow.linalg.LinAlgError, match="solve: The diagonal element 2 is"):
        flow.linalg.solve(singular, singular)


@pytest.mark.parametrize("upper", [False, True])
def test_the_gradient_of_cholesky_is_the_hermitian_part_of_pytorchs(upper):
    """The rest of PyTorch's has no effect along any Hermitian direction."""
    root = np.random.default_rng(0).standard_normal((4, 8)).view(complex)

    def gradient(lib):
        A = lib.tensor(root @ root.conj().T, requires_grad=True)
        return lib.autograd.grad(database.weighted_sum(lib, lib.linalg.cholesky(A, upper=upper)), A)

    (theirs,) = gradient(torch)
    assert_close(gradient(flow), [(theirs + theirs.mH) / 2])
