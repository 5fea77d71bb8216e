"""A contraction's axes get their roles from which operands use them."""

import pytest

from flowjit.ir import combiners
from flowjit.ir.contraction import find_contraction, is_contraction
from flowjit.ir.dtypes import F32, I64
from flowjit.ir.kernel import Access, Axis, Body, Kernel, Reduction, Store, read, state

# Each axis has an extent of its own, by which the tests recognise it.
EXTENTS = {"b": 2, "m": 3, "n": 5, "w": 7, "k": 11, "r": 13}


def _roles(formula, min_plus=False, dtype=F32):
    """The batch, M, N and K of an einsum formula, and the operand that is A."""
    a, b, c = formula.replace("->", ",").split(",")
    x, y = read(0, dtype), read(1, dtype)
    reduction = Reduction(combiners.sum_(dtype), (x, y), contraction=True)
    if min_plus:
        reduction = Reduction(combiners.min_max(dtype, "min"), (x + y,))
    axes = tuple(
        Axis(EXTENTS[name], name not in c, tuple(int(name in used) for used in (a, b, c)))
        for name in dict.fromkeys(c + a + b)
    )
    body = Body((dtype,) * 3, (), (reduction,), (Store(2, state(0, 0, dtype)),))
    found = find_contraction(Kernel(axes, tuple(map(Access, range(3))), (), body))
    if found is None:
        return None
    names = {extent: name for name, extent in EXTENTS.items()}
    groups = found.batch, found.m, found.n, found.k
    return *("".join(names[axis.extent] for axis in group) for group in groups), found.lhs.attr


@pytest.mark.parametrize(
    ("formula", "roles"),
    [
        ("mk,kn->mn", ("", "m", "n", "k", 0)),
        ("bmk,bkn->bmn", ("b", "m", "n", "k", 0)),
        ("mkr,bknwr->bmnw", ("", "m", "bnw", "kr", 0)),  # A convolution.
        ("bmk,kn->bmn", ("b", "m", "n", "k", 0)),  # The longest axis of A alone is M.
        ("k,kn->n", ("", "", "n", "k", 0)),
        ("k,kn->mn", ("", "m", "n", "k", 0)),  # A is broadcast along M.
        ("mk,k->mn", ("", "m", "n", "k", 0)),  # B is broadcast along N.
    ],
)
def test_the_roles_in_a_sum_of_products(formula, roles):
    assert _roles(formula) == roles


def test_a_min_plus_product_has_n_innermost_whatever_the_order_of_its_operands():
    assert _roles("mk,kn->mn", min_plus=True) == ("", "m", "n", "k", 0)
    assert _roles("kn,mk->mn", min_plus=True) == ("", "m", "n", "k", 1)


def test_what_gemm_cannot_compute_is_not_found():
    assert _roles("mnk,kn->mn", min_plus=True) is None
    assert _roles("mk,kn->mn", dtype=I64) is None


def test_a_contraction_sums_products_or_reuses_each_input():
    assert is_contraction(True, [[1, 1], [1, 1]])
    assert is_contraction(False, [[1, 0], [0, 1], [0, 1]])
    assert not is_contraction(False, [[4, 1], [0, 1]])
    assert not is_contraction(False, [[0, 1]])
