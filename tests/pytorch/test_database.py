"""Every op that flowjit offers, on the samples and error inputs of PyTorch's operator database."""

import re
from time import process_time

import pytest
import torch

import flowjit as flow
from tests.manual import PAGES
from tests.pytorch import database, differences
from tests.pytorch.database import DTYPES, OFFERED, OutOfScope, back, call, leaves, mapped
from tests.pytorch.differences import comparable, is_accepted
from tests.support import FULL, some

pytestmark = pytest.mark.mostly_interpreted(full_period=4)
WIDER = {torch.float32: torch.float64, torch.complex64: torch.complex128}
# The database says that PyTorch can differentiate these twice, but it raises or gives zeros.
ONCE = ("nn.functional.ctc_loss", "nn.functional.linear_cross_entropy/chunked")


def assert_close(actual, expected, exact=None):
    """PyTorch's own tolerances; or in float32, an error like its own against a float64 run."""
    actual, expected = leaves(mapped(back, actual)), leaves(expected)
    assert len(actual) == len(expected)
    for k, (own, wanted) in enumerate(zip(actual, expected, strict=True)):
        assert type(own) is type(wanted)
        try:
            torch.testing.assert_close(own, wanted, equal_nan=True)
        except AssertionError:
            if exact is None or own.dtype not in WIDER or own.shape != wanted.shape:
                raise
            truth = leaves(exact())[k]
            allowed = 4 * (wanted - truth).abs().max() + 2.0**-20 * truth.abs().max()
            if wanted.dtype is not own.dtype or not (own - truth).abs().max() <= allowed:
                raise


def in_float64(arguments):
    def widen(x):
        return x.to(WIDER.get(x.dtype, x.dtype)) if isinstance(x, torch.Tensor) else x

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
    """Returns whether there were values to compare, and not just two errors."""
    given, name = database.translated(arguments), info.name
    try:
        expected = call(info.op, arguments)
    except Exception as error:
        with pytest.raises(database.builtin_type(type(error))):
            call(database.counterpart(info), given)
        return False
    actual = call(database.counterpart(info), given)
    if database.RANDOM.search(name) or database.UNSET.match(name):
        assert (actual.shape, back(actual).dtype) == (expected.shape, expected.dtype)
        return True
    assert_close(
        comparable(name, actual, given),
        comparable(name, expected, arguments),
        lambda: comparable(name, call(info.op, in_float64(arguments)), in_float64(arguments)),
    )
    assert getattr(actual, "_fields", ()) == getattr(type(expected), "__match_args__", ())
    assert views_among(actual, given[0][0], lambda x: id(x._storage)) == views_among(
        expected, arguments[0][0], lambda x: x.untyped_storage().data_ptr()
    )
    if isinstance(given[0][0], flow.Tensor):
        assert_close(given[0][0], arguments[0][0])
        check_other_forms(info, arguments, given, actual)
    return any(not isinstance(x, torch.Tensor) or x.numel() for x in leaves(expected))


def check_other_forms(info, arguments, given, actual):
    if info.method_variant and isinstance(info.method_variant, type(torch.Tensor.add)):
        method = call(getattr(flow.Tensor, info.method_variant.__name__), given)
        assert_close(method, mapped(back, actual))
    if info.inplace_variant and hasattr(flow.Tensor, f"{info.name}_"):
        check_in_place(info, arguments)


def check_in_place(info, original):
    arguments = copied(original)
    given = database.translated(arguments)
    try:
        call(info.inplace_variant, arguments)
    except (RuntimeError, TypeError):
        return
    assert call(getattr(flow.Tensor, f"{info.name}_"), given) is given[0][0]
    assert_close(given[0][0], arguments[0][0], lambda: call(info.op, in_float64(original)))


def gradients(library, info, function, arguments):
    """Of a weighted sum of the results; and then those of a weighted sum of these."""
    inputs = [x for x in leaves(arguments) if getattr(x, "requires_grad", False)]
    results, found = comparable(info.name, call(function, arguments), arguments), []
    for twice in (
        (True, False)
        if info.supports_gradgrad
        and info.name not in differences.ONE_TRIANGLE
        and not database.label(info).startswith(ONCE)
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
        return False
    actual = mapped(back, gradients(flow, info, database.counterpart(info), given))
    assert_close(*differences.comparable_gradients(info, actual, expected, arguments))
    return bool(expected)


def comparisons(check, info, cases):
    """Checks each case that is in scope, and yields whether `check` had something to compare.

    A few ops take minutes in the interpreter. So once one case is compared, the time is limited.
    """
    deadline, has_compared = process_time() + (60 if FULL else 2), False
    for arguments in cases:
        if has_compared and process_time() > deadline:
            return
        if not FULL and info.name == "grid_sampler_3d" and arguments[0][0].numel() > 10_000:
            continue  # Each of these alone takes minutes.
        try:
            has_compared |= bool(compared := check(info, arguments))
            yield compared
        except OutOfScope:
            continue
        except (Exception, pytest.fail.Exception) as error:
            error.add_note(f"{database.label(info)}{database.describe(arguments)}")
            raise


def all_samples(info):
    for dtype in [x for x in DTYPES if info.supports_dtype(x, "cpu")] or [torch.complex64]:
        yield from database.samples(info, dtype)


@pytest.mark.parametrize("label", some(OFFERED, 100))
def test_samples(label):
    cases = some(all_samples(OFFERED[label]), 150)
    assert sum(comparisons(check_values, OFFERED[label], cases)), "no values were compared"


DIFFERENTIABLE = [
    label
    for label, info in OFFERED.items()
    if info.supports_autograd
    and torch.float64 in info.supported_backward_dtypes("cpu")
    and not database.RANDOM.search(label)
    and label not in differences.WRONG_GRADIENT
    and label != "nn.functional.multi_head_attention_forward"  # These samples all have dropout.
]


@pytest.mark.parametrize("label", some(DIFFERENTIABLE, 40))
def test_gradients(label):
    cases = some(database.samples(OFFERED[label], torch.float64, requires_grad=True), 40)
    assert sum(comparisons(check_gradients, OFFERED[label], cases)), "no gradient was compared"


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
    list(comparisons(check_error, OFFERED[label], cases))


def test_an_op_that_both_libraries_refuse_is_not_compared():
    clashing = (torch.ones(2), torch.ones(3)), {}
    meta = (torch.ones(2, device="meta"), 1), {}
    assert list(comparisons(check_values, OFFERED["add"], [clashing, meta])) == [False]


@pytest.mark.slow(period=4)
@pytest.mark.mostly_interpreted(period=None)
def test_the_manual_has_the_count_and_every_difference():
    """A name counts once a sample's values have agreed here. `count.py` tries all samples."""
    agreeing = {
        info.name
        for info in OFFERED.values()
        if info.name in database.COUNTED and any(comparisons(check_values, info, all_samples(info)))
    }
    (promised,) = re.findall(r"At least \*\*(\d+)\*\* of its", PAGES["pytorch"].read_text())
    assert len(agreeing) >= int(promised)
    listed = PAGES["from-pytorch"].read_text()
    assert not {name for name in differences.NAMES if f"`{name}`" not in listed}
