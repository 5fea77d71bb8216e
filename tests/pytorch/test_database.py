"""Every op that flowjit offers, on the samples and error inputs of PyTorch's operator database."""

import pytest
import torch

import flowjit as flow
from tests.manual import PAGES
from tests.pytorch import database, differences
from tests.pytorch.database import DTYPES, OFFERED, OutOfScope, back, call, leaves, mapped
from tests.pytorch.differences import comparable, is_accepted
from tests.support import some


def assert_close(actual, expected, exact=None):
    """PyTorch's own tolerances; or in float32, an error like its own against a float64 run."""
    actual, expected = leaves(mapped(back, actual)), leaves(expected)
    assert len(actual) == len(expected)
    for k, (own, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert type(own) is type(wanted)
        try:
            torch.testing.assert_close(own, wanted, equal_nan=True)
        except AssertionError:
            if exact is None or own.dtype is not torch.float32 or own.shape != wanted.shape:
                raise
            truth = leaves(exact())[k]
            allowed = 4 * (wanted - truth).abs().max() + 2.0**-20 * truth.abs().max()
            if wanted.dtype is not torch.float32 or not (own - truth).abs().max() <= allowed:
                raise


def in_float64(arguments):
    def widen(x):
        return x.double() if isinstance(x, torch.Tensor) and x.dtype is torch.float32 else x

    return mapped(widen, arguments)


def copied(arguments):
    return mapped(lambda x: x.clone() if isinstance(x, torch.Tensor) else x, arguments)


def views_among(results, first, memory_of):
    tensors = [x for x in leaves(results) if hasattr(x, "stride")]
    return [
        bool(x.numel()) and hasattr(first, "stride") and memory_of(x) == memory_of(first)
        for x in tensors
    ]


def check_values(info, arguments):
    given, name = database.translated(arguments), info.name
    try:
        expected = call(info.op, arguments)
    except Exception as error:
        with pytest.raises(database.builtin_type(type(error))):
            call(database.counterpart(info), given)
        return
    actual = call(database.counterpart(info), given)
    if database.RANDOM.search(name) or database.UNSET.match(name):
        assert (actual.shape, back(actual).dtype) == (expected.shape, expected.dtype)
        return
    assert_close(
        comparable(name, actual, given),
        comparable(name, expected, arguments),
        lambda: comparable(name, call(info.op, in_float64(arguments)), in_float64(arguments)),
    )
    assert getattr(actual, "_fields", ()) == getattr(type(expected), "__match_args__", ())
    assert views_among(actual, given[0][0], lambda x: id(x._storage)) == views_among(
        expected, arguments[0][0], lambda x: x.untyped_storage().data_ptr()
    )
    if not isinstance(given[0][0], flow.Tensor):
        return
    assert_close(given[0][0], arguments[0][0])
    if info.method_variant and isinstance(info.method_variant, type(torch.Tensor.add)):
        method = call(getattr(flow.Tensor, info.method_variant.__name__), given)
        assert_close(method, mapped(back, actual))
    if info.inplace_variant and hasattr(flow.Tensor, f"{name}_"):
        check_in_place(info, copied(arguments))


def check_in_place(info, arguments):
    given = database.translated(arguments)
    try:
        call(info.inplace_variant, arguments)
    except (RuntimeError, TypeError):
        return
    assert call(getattr(flow.Tensor, f"{info.name}_"), given) is given[0][0]
    assert_close(given[0][0], arguments[0][0])


def gradients(library, info, function, arguments):
    """Of a weighted sum of the results; and then those of a weighted sum of these."""
    inputs = [x for x in leaves(arguments) if getattr(x, "requires_grad", False)]
    results, found = comparable(info.name, call(function, arguments), arguments), []
    for twice in (
        (True, False)
        if info.supports_gradgrad and info.name not in differences.ONE_TRIANGLE
        else (False,)
    ):
        loss, results = database.weighted_sum(library, results), [None] * len(inputs)
        if loss is not None:
            results = library.autograd.grad(loss, inputs, create_graph=twice, allow_unused=True)
        found += [
            library.zeros_like(x) if g is None else g.detach()
            for g, x in zip(results, inputs, strict=True)
        ]
    return found


def check_gradients(info, arguments):
    arguments = in_float64(arguments)
    given = database.translated(arguments)
    try:
        expected = gradients(torch, info, info.op, arguments)
    except RuntimeError:
        return
    actual = mapped(back, gradients(flow, info, database.counterpart(info), given))
    assert_close(*differences.comparable_gradients(info, actual, expected, arguments))


def failures(check, info, cases):
    found = []
    for arguments in cases:
        try:
            check(info, arguments)
        except OutOfScope:
            continue
        except (Exception, pytest.fail.Exception) as error:
            found.append(f"{database.describe(arguments)}: {error!r}")
    return found


def assert_none(found):
    assert not found, f"{len(found)} differ: " + "\n".join(found[:3])


@pytest.mark.parametrize("label", some(OFFERED, 60))
def test_samples(label):
    info = OFFERED[label]
    cases = [
        x
        for dtype in DTYPES
        if info.supports_dtype(dtype, "cpu")
        for x in database.samples(info, dtype)
    ]
    assert_none(failures(check_values, info, cases))


DIFFERENTIABLE = [
    label
    for label, info in OFFERED.items()
    if info.supports_autograd
    and torch.float64 in info.supported_backward_dtypes("cpu")
    and not database.RANDOM.search(label)
]


@pytest.mark.parametrize("label", some(DIFFERENTIABLE, 30))
def test_gradients(label):
    cases = database.samples(OFFERED[label], torch.float64, requires_grad=True)
    assert_none(failures(check_gradients, OFFERED[label], cases))


def check_error(info, case):
    try:
        call(database.counterpart(info), database.translated(case[:2]))
    except database.builtin_type(case[2]):
        return
    assert is_accepted(info.name, *case[:2])


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("label", some([x for x in OFFERED if OFFERED[x].error_inputs_func], 40))
def test_error_inputs(label):
    cases = [
        (
            (x.sample_input.input, *x.sample_input.args),
            x.sample_input.kwargs,
            x.error_type,
            x.error_regex,
        )
        for x in OFFERED[label].error_inputs("cpu")
    ]
    assert not (found := failures(check_error, OFFERED[label], cases)), "\n".join(found)


def test_the_manual_has_the_count_and_every_difference():
    agreeing = {x.name for x in OFFERED.values() if database.is_counted(x.name)}
    agreeing -= {*differences.TIES, *differences.SIGNS}
    assert len(agreeing) >= 280
    assert f"**{len(agreeing)}** of its" in PAGES["pytorch"].read_text()
    listed = PAGES["from-pytorch"].read_text()
    assert not {name for name in differences.NAMES if f"`{name}`" not in listed}
