"""The Bessel, Airy, incomplete gamma and zeta functions against SciPy, over wide ranges."""

import numpy as np
import pytest
from scipy import special

import flowjit as flow
from tests.support import some

pytestmark = pytest.mark.mostly_interpreted

_POSITIVE = np.concatenate([np.geomspace(1e-30, 1, 40), np.linspace(1, 30, 400), [1e3, 1e6]])
_BOTH = np.concatenate([-_POSITIVE, _POSITIVE])
# The reference, its arguments, and the size below which only the absolute error counts.
BESSEL = {
    "bessel_j0": (lambda x: special.jv(0, x), _BOTH, 1),
    "bessel_j1": (lambda x: special.jv(1, x), _BOTH, 1),
    "bessel_y0": (lambda x: special.yv(0, x), _POSITIVE, 1),
    "bessel_y1": (lambda x: special.yv(1, x), _POSITIVE, 1),
    "modified_bessel_k0": (special.k0, _POSITIVE, 0),
    "modified_bessel_k1": (special.k1, _POSITIVE, 0),
    "scaled_modified_bessel_k0": (special.k0e, _POSITIVE, 0),
    "scaled_modified_bessel_k1": (special.k1e, _POSITIVE, 0),
    "spherical_bessel_j0": (lambda x: np.sinc(x / np.pi), _BOTH, 1),
    "airy_ai": (lambda x: special.airy(x)[0], np.linspace(-12, 12, 500), 1),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", some(BESSEL, 10))
def test_bessel(name, dtype):
    reference, x, floor = BESSEL[name]
    x = x.astype(dtype)
    wanted, found = reference(x.astype(float)), getattr(flow.special, name)(flow.tensor(x)).numpy()
    assert found.dtype == dtype
    allowed = 32 * np.finfo(dtype).eps * np.maximum(abs(wanted), floor)
    assert (abs(found - wanted) <= allowed).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_least_subnormals(dtype):
    x = np.finfo(dtype).smallest_subnormal * np.array([1, 3, -1], dtype)
    limit = np.log(2) - np.euler_gamma - np.log(x[:2].astype(float))
    for prefix in ("", "scaled_"):
        k0, k1 = (getattr(flow.special, f"{prefix}modified_bessel_k{n}") for n in (0, 1))
        np.testing.assert_allclose(k0(flow.tensor(x)), [*limit, np.nan], 4 * np.finfo(dtype).eps)
        np.testing.assert_array_equal(k1(flow.tensor(x)), [np.inf, np.inf, np.nan])


def test_airy_keeps_its_relative_accuracy_as_it_decays():
    x = np.linspace(-2, 60, 200)
    np.testing.assert_allclose(flow.special.airy_ai(flow.tensor(x)), special.airy(x)[0], 2e-13)


def test_the_incomplete_gamma_functions():
    a = np.array([1e-3, 0.5, 1, 3, 9.9, 10.1, 300, 2e4, 1.1e6, 1e9])[:, None]
    x = np.maximum(a + np.sqrt(a) * np.array([-4, -1, -0.01, 0, 0.3, 1.01, 4]), a / 9)
    for own, reference in (flow.igamma, special.gammainc), (flow.igammac, special.gammaincc):
        np.testing.assert_allclose(own(flow.tensor(a), flow.tensor(x)), reference(a, x), 1e-10)


def test_zeta():
    s = np.array([1.0001, 1.5, 2, 7.3, 40, 200])[:, None]
    q = np.array([0.1, 1, 2.5, 30, 1e4])
    found = flow.special.zeta(flow.tensor(s), flow.tensor(q))
    np.testing.assert_allclose(found, special.zeta(s, q), 1e-13, 1e-300)
    s, q = np.array([2.0, 3, 8])[:, None], np.array([-0.3, -4.75, -300.1])
    found = flow.special.zeta(flow.tensor(s), flow.tensor(q))
    np.testing.assert_allclose(found, special.zeta(s, q), 1e-13)


def test_a_degree_that_would_take_too_long_is_refused():
    with pytest.raises(ValueError, match="legendre_polynomial_p: n must be at most 16777216"):
        flow.special.legendre_polynomial_p(flow.ones(2), 1e12)
