"""Each op of PyTorch's operator database under `vmap`, `vmap` of `vjp`, and `jvp`.

The expected values are PyTorch's, from a loop over the examples or from its forward mode.
"""

from itertools import islice

import pytest
import torch

import flowjit as flow
from tests.pytorch import database, differences
from tests.pytorch.database import OFFERED, back, call, leaves, mapped
from tests.pytorch.test_database import DIFFERENTIABLE, assert_close, comparisons
from tests.support import some

pytestmark = [
    pytest.mark.mostly_interpreted(full_period=8),
    pytest.mark.filterwarnings("ignore"),
]

# Their results are Python's values, or have a shape or a meaning that depends on a batch.
UNBATCHABLE = {
    *"allclose argwhere bincount equal histogram histogramdd item masked_select nonzero".split(),
    *"unique unique_consecutive linalg.lstsq tensor_split repeat_interleave resize_".split(),
    "resize_as_",
}
OPEN_RESULTS = (*differences.SIGNS, *differences.ONE_TRIANGLE)


def is_compared(label):
    name = OFFERED[label].name
    return database.is_counted(name) and name not in (*UNBATCHABLE, *OPEN_RESULTS)


def is_float(x):
    return isinstance(x, torch.Tensor | flow.Tensor) and x.is_floating_point()


def with_floats(arguments, tensors):
    rest = iter(tensors)
    return mapped(lambda x: next(rest) if is_float(x) else x, arguments)


def function_of_floats(function, arguments):
    def of_floats(*tensors):
        found = leaves(call(function, with_floats(arguments, tensors)))
        return [x for x in found if hasattr(x, "stride")]

    return of_floats


def with_gradients(library, function):
    def both(*tensors):
        floats = lambda *given: [x for x in function(*given) if is_float(x)]  # noqa: E731
        results, pull_back = library.func.vjp(floats, *tensors)
        return list(pull_back([x.cos() for x in results]))

    return both


def sides(info, arguments):
    given = database.translated(arguments)
    ours = function_of_floats(database.counterpart(info), given)
    tensors = [[x for x in leaves(own) if is_float(x)] for own in (given, arguments)]
    return ours, function_of_floats(info.op, arguments), *tensors


def check_vmap(info, arguments, pulls_back=False):
    """With all the tensors batched, and with only the first or the last."""
    ours, theirs, own, floats = sides(info, arguments)
    if pulls_back:
        ours, theirs = with_gradients(flow, ours), with_gradients(torch, theirs)
    count, compared = len(floats), False
    for chosen in {(*range(count),), (0,), (count - 1,)} if count else ():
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
        floats = lambda *tensors: [x for x in function(*tensors) if is_float(x)]  # noqa: E731
        given = tuple(x.clone(memory_format=library.contiguous_format) for x in given)
        return library.func.jvp(floats, given, tuple(x.cos() for x in given))[1]

    try:
        expected = tangents(torch, theirs, floats)
    except RuntimeError:
        return False
    found = mapped(back, tangents(flow, ours, own))
    # Where PyTorch's forward mode gives no number, its reverse mode may differ.
    assert_close(found, [y.where(y.isfinite(), x) for x, y in zip(found, expected, strict=True)])
    return True


def cases(label, take):
    info = OFFERED[label]
    dtype = torch.float64 if info.supports_dtype(torch.float64, "cpu") else torch.float32
    found = islice(database.samples(info, dtype), 200) if info.supports_dtype(dtype, "cpu") else ()
    return some([x for x in found if any(map(is_float, leaves(x)))][::2], take)[:24]


@pytest.mark.parametrize("label", some(filter(is_compared, OFFERED), 25))
def test_vmap(label):
    found = list(comparisons(check_vmap, OFFERED[label], cases(label, 6)))
    assert any(found) or not found


@pytest.mark.parametrize("label", some(filter(is_compared, DIFFERENTIABLE), 15))
def test_vmap_of_vjp(label):
    def check(info, arguments):
        return check_vmap(info, arguments, pulls_back=True)

    list(comparisons(check, OFFERED[label], cases(label, 4)))


@pytest.mark.parametrize("label", some(filter(is_compared, DIFFERENTIABLE), 15))
def test_jvp(label):
    list(comparisons(check_jvp, OFFERED[label], cases(label, 4)))
