"""Each op of PyTorch's operator database under `vmap`, `vmap` of `vjp`, and `jvp`.

The expected values are PyTorch's, from a loop over the examples or from its forward mode.
"""

from functools import partial
from itertools import compress, islice

import pytest
import torch

import flowjit as flow
from tests.pytorch import database, differences
from tests.pytorch.database import OFFERED, back, call, leaves, mapped
from tests.pytorch.test_database import DIFFERENTIABLE, assert_close, comparisons, in_float64
from tests.support import some

pytestmark = [
    pytest.mark.mostly_interpreted(full_period=8),
    pytest.mark.filterwarnings("ignore"),
]

# Their results are Python's values, or have a shape or a meaning that depends on a batch.
UNBATCHABLE = {
    *"allclose argwhere bincount equal histogram histogramdd item masked_select nonzero".split(),
    *"unique unique_consecutive linalg.lstsq tensor_split repeat_interleave resize_".split(),
    *"resize_as_ histc linspace logspace".split(),
    *("native_group_norm", "view_as_complex"),  # They take dense input, and ours has gaps.
}
OPEN_RESULTS = (*differences.SIGNS, *differences.ONE_TRIANGLE, "linalg.eig", "linalg.eigvals")
# In float64, SciPy agrees with ours, and PyTorch's are good to only seven digits.
OPEN_RESULTS += tuple(f"special.bessel_{x}" for x in ("j0", "j1", "y0", "y1"))


def is_compared(label):
    name = OFFERED[label].name
    is_plain = database.is_determined(name) and not name.startswith(("_", "as_strided"))
    return is_plain and name not in (*UNBATCHABLE, *OPEN_RESULTS)


def has_tangents(label):
    """Finite differences show that PyTorch's forward mode is wrong or inexact for these two."""
    is_right = label not in ("triangular_solve", "logcumsumexp")
    is_right &= "max_unpool" not in label  # With repeated indices, ours sums their tangents.
    return is_compared(label) and OFFERED[label].supports_forward_ad and is_right


def keeps_no_statistics(label):
    return is_compared(label) and not label.endswith(("batch_norm", "instance_norm"))


def requires_grad(x):
    return getattr(x, "requires_grad", False)


def is_float(x):
    return isinstance(x, torch.Tensor | flow.Tensor) and x.is_floating_point()


def function_of(function, arguments, chosen):
    """`function` of the leaves of `arguments` that are `chosen`. The others are copied."""

    def of_chosen(*tensors):
        given, flags = iter(tensors), iter(chosen)

        def argument(x):
            return next(given) if next(flags) else x.clone() if is_float(x) else x

        found = leaves(call(function, mapped(argument, arguments)))
        return [x for x in found if hasattr(x, "stride")]

    return of_chosen


def float_results(function):
    def parts(x):
        return (x.real, x.imag) if x.is_complex() else (x,) * is_float(x)

    return lambda *tensors: [part for x in function(*tensors) for part in parts(x)]


def with_gradients(library, function):
    def both(*tensors):
        results, pull_back = library.func.vjp(float_results(function), *tensors)
        return list(pull_back([x.atan() + 2 for x in results]))

    return both


def sides(info, arguments):
    """Each library's function and its inputs: those that require a gradient, or else all floats."""
    given, chosen = database.translated(arguments), list(map(requires_grad, leaves(arguments)))
    chosen = chosen if any(chosen) else list(map(is_float, leaves(arguments)))
    ours = function_of(database.counterpart(info), given, chosen)
    tensors = [[x.detach() for x in compress(leaves(own), chosen)] for own in (given, arguments)]
    return ours, function_of(info.op, arguments, chosen), *tensors


def check_vmap(info, arguments, pulls_back=False):
    """With all the tensors batched, and with only the first or the last."""
    ours, theirs, own, floats = sides(info, arguments)
    if pulls_back:
        ours, theirs = with_gradients(flow, ours), with_gradients(torch, theirs)
    count, compared = len(floats), False
    subsets = {(*range(count),), (0,), (count - 1,)} if count else set()
    # Running statistics that all examples share cannot be updated.
    if "_norm" in info.name and count > (2 if info.name.endswith("instance_norm") else 3):
        subsets = {(*range(count),)}
    for chosen in subsets:
        try:
            each = [
                theirs(*(x * scale if k in chosen else x.clone() for k, x in enumerate(floats)))
                for scale in (1, 0.875)
            ]
            expected = [torch.stack(x) for x in zip(*each, strict=True)]
        except (RuntimeError, ValueError, TypeError, IndexError):
            continue
        dims = tuple(-1 if k in chosen else None for k in range(count))
        pairs = zip(own, dims, strict=True)
        given = [flow.stack([x, x * 0.875], -1) if dim else x.clone() for x, dim in pairs]
        assert_close(flow.vmap(ours, dims)(*given), expected)
        compared = True
    return compared


def check_jvp(info, arguments):
    ours, theirs, own, floats = sides(info, arguments)

    def tangents(library, function, given):
        primals = tuple(x.contiguous() for x in given)
        return library.func.jvp(float_results(function), primals, tuple(x.cos() for x in primals))[
            1
        ]

    try:
        expected = tangents(torch, theirs, floats)
    except RuntimeError:
        return False
    found = mapped(back, tangents(flow, ours, own))
    # Where PyTorch's forward mode gives no number, its reverse mode may differ.
    assert_close(found, [y.where(y.isfinite(), x) for x, y in zip(found, expected, strict=True)])
    return True


def cases(label, take, requires_grad=False):
    """Samples in float64 that have floats, all of them finite."""

    def suits(arguments):
        floats = [x for x in leaves(arguments) if is_float(x)]
        if label == "grid_sampler_3d" and floats[0].numel() > 10_000:
            return False  # It would take minutes.
        return floats and all(x.numel() and x.isfinite().all() for x in floats)

    info = OFFERED[label]
    if not info.supports_dtype(torch.float64, "cpu"):
        return []
    found = islice(database.samples(info, torch.float64, requires_grad), 200)
    return some([in_float64(x) for x in found if suits(x)], take)[:24]


@pytest.mark.parametrize("label", some(filter(is_compared, OFFERED), 25))
def test_vmap(label):
    found = list(comparisons(check_vmap, OFFERED[label], cases(label, 6)))
    assert any(found) or not found


@pytest.mark.parametrize("label", some(filter(keeps_no_statistics, DIFFERENTIABLE), 15))
def test_vmap_of_vjp(label):
    check = partial(check_vmap, pulls_back=True)
    assert any(comparisons(check, OFFERED[label], cases(label, 6, requires_grad=True)))


@pytest.mark.parametrize("label", some(filter(has_tangents, DIFFERENTIABLE), 15))
def test_jvp(label):
    assert any(comparisons(check_jvp, OFFERED[label], cases(label, 4, requires_grad=True)))
