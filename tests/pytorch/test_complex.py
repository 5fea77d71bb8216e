"""Complex and unsigned tensors against PyTorch: its operator database, promotion and files."""

import io
import warnings
from itertools import islice, product

import numpy as np
import pytest
import torch

import flowjit as flow
from tests.pytorch import database
from tests.pytorch.database import leaves
from tests.support import ALL, some

pytestmark = pytest.mark.mostly_interpreted(full_period=16)


def _loss(library, results):
    reals = [
        library.view_as_real(x.resolve_conj()) if x.is_complex() else x
        for x in leaves(results)
        if getattr(x, "requires_grad", False)
    ]
    return database.weighted_sum(library, reals)


def _plain(x):
    if isinstance(x, torch.Tensor | flow.Tensor):
        return np.array(x.detach().resolve_conj().resolve_neg().numpy())
    return np.asarray(x)


def _values_and_gradients(library, function, arguments, orders):
    inputs = [x for x in leaves(arguments) if getattr(x, "requires_grad", False)]
    results = function(*arguments[0], **arguments[1])
    found = leaves(results)
    for _ in range(orders if inputs else 0):
        loss, results = _loss(library, results), [None] * len(inputs)
        if loss is not None:
            results = library.autograd.grad(loss, inputs, create_graph=True, allow_unused=True)
        pairs = zip(results, inputs, strict=True)
        found += [library.zeros_like(x) if grad is None else grad for grad, x in pairs]
    return list(map(_plain, found))


def compare(info, arguments):
    """Values, dtypes and two orders of gradients. Dropping an imaginary part is an error."""
    given, orders = database.translated(arguments), 1 + info.supports_gradgrad
    with warnings.catch_warnings(action="ignore"):
        expected = _values_and_gradients(torch, info.op, arguments, orders)
        warnings.filterwarnings("error", ".*discards the imaginary part")
        actual = _values_and_gradients(flow, database.counterpart(info), given, orders)
    assert [(x.dtype, x.shape) for x in actual] == [(x.dtype, x.shape) for x in expected]
    for k, (own, wanted) in enumerate(zip(actual, expected, strict=True)):
        tolerance = 1e-5 if own.dtype in (np.float32, np.complex64) else 1e-7
        np.testing.assert_allclose(own, wanted, tolerance, tolerance, err_msg=f"result {k}")


OPS = """
    abs acos acosh add addcdiv addcmul all angle any asin asinh atan atanh cat clone conj
    conj_physical constant_pad_nd corrcoef cos cosh count_nonzero cumprod cumsum diag_embed dist
    div/no_rounding_mode einsum eq exp exp2 expm1 fill flip float_power full_like gather imag
    index_add index_copy index_put index_select isclose isfinite isinf isnan isreal kron ldexp lerp
    linalg.vector_norm linspace log log10 log1p log2 logical_and logical_not logspace masked_fill
    masked_scatter masked_select matmul mean mul ne neg nonzero pow prod real reciprocal renorm
    repeat_interleave roll rsqrt rsub scatter scatter_add sgn sigmoid sin sinc sinh split sqrt
    square stack std std_mean sub sum tan tanh trace tril unfold var view_as_real where __getitem__
""".split()


@pytest.mark.parametrize("name", some(OPS, 24))
def test_the_operator_database(name):
    info = database.OFFERED[name]
    found = list(islice(database.samples(info, torch.complex128, info.supports_autograd), 200))
    assert found
    for arguments in found[:: max(1, len(found) // 4)]:
        compare(info, arguments)


NEW = ["complex64", "complex128", "uint16", "uint32", "uint64"]


def _result_type(library, *kinds):
    """A kind is a number, or a dtype's name and a shape."""
    operands = [
        library.empty(x[1], dtype=getattr(library, x[0])) if isinstance(x, tuple) else x
        for x in kinds
    ]
    try:
        name = str(library.result_type(*operands)).partition(".")[2]
    except RuntimeError:
        return None
    return "complex64" if name == "complex32" else name


def test_promotion():
    def tensors(names):
        return list(product(names, [(), (2,)]))

    pairs = [*product(tensors(NEW), [*tensors([*ALL, *NEW]), True, 1, 1.0])]
    for pair in [*pairs, *product(tensors([*ALL, *NEW]), [1j])]:
        own, wanted = (_result_type(library, *pair) for library in (flow, torch))
        # PyTorch also refuses an unsigned type beside a lower or a higher kind than integers.
        is_evident = wanted is None and ("bool" in str(pair) or "complex" in str(own))
        assert own == wanted or is_evident, pair


@pytest.mark.parametrize(
    "data",
    [1j, [1 + 2j, -30.5j], [[1e-6 + 1j, 2e9]], [complex("nan"), complex("-infj")], [1j] * 30],
)
def test_printing(data):
    assert repr(flow.tensor(data)) == repr(torch.tensor(data))


@pytest.mark.parametrize("name", NEW)
def test_pytorchs_files_and_tensors(name):
    theirs = (torch.arange(6) * (1 + 2j if "complex" in name else 1)).to(getattr(torch, name))[1::2]
    torch.save(theirs, file := io.BytesIO())
    for own in (flow.load(io.BytesIO(file.getvalue())), flow.from_dlpack(theirs)):
        assert (own.dtype.name, own.tolist()) == (name, theirs.tolist())
        assert torch.from_dlpack(own).tolist() == theirs.tolist()


def test_nan_to_num():
    data = [complex("nan+1j"), complex("2-infj")]
    assert flow.tensor(data).nan_to_num(5).tolist() == torch.tensor(data).nan_to_num(5).tolist()
