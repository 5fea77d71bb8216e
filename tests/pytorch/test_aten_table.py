"""The table of ATen ops, on the samples of PyTorch's operator database, with their gradients."""

import warnings
from itertools import islice

import pytest
import torch
from functorch.compile import aot_function, make_boxed_func
from torch.utils._pytree import tree_flatten, tree_leaves, tree_map, tree_unflatten

from flowjit.pytorch import backend, table
from tests.pytorch import database
from tests.support import by_tier, seeded, some

pytestmark = [pytest.mark.mostly_interpreted(full_period=16), pytest.mark.filterwarnings("ignore")]

# Ties may be broken in another way, or the result is not defined by the operands.
_UNSPECIFIED = (
    "argsort empty_permuted empty_strided kthvalue median nanmedian resize_ resize_as_ sort topk"
)
INFOS = {
    database.label(x): x
    for x in database.op_db
    if not (database.RANDOM.search(x.name) or database.UNSET.match(x.name))
    or x.name.startswith(("_", "as_strided"))
    if x.name not in _UNSPECIFIED.split() and not x.name.startswith(("fft", "jiterator", "sparse"))
}


def _results(function, tensors):
    leaves = [x.detach().clone().requires_grad_(x.requires_grad) for x in tensors]
    found = [x for x in tree_leaves(function(*leaves)) if isinstance(x, torch.Tensor)]
    if not (
        scaled := [
            x * torch.arange(x.numel()).view(x.shape).cos()
            for x in found
            if x.requires_grad and not x.is_complex()
        ]
    ):
        return found
    wanted = [x for x in leaves if x.requires_grad]
    return found, torch.autograd.grad(sum(x.sum() for x in scaled), wanted, materialize_grads=True)


def _check(info, sample):
    """The oracle runs the same decompositions in PyTorch, so that only the table is on trial."""
    flat, spec = tree_flatten((sample.input, sample.args, sample.kwargs))
    tensors = [x for x in flat if isinstance(x, torch.Tensor)]

    def function(*given):
        rest = iter(given)
        first, args, kwargs = tree_unflatten(
            [next(rest) if isinstance(x, torch.Tensor) else x for x in flat], spec
        )
        return info.op(first, *args, **kwargs)

    def through(compiler):
        return _results(
            aot_function(function, compiler, decompositions=table.decompositions()), tensors
        )

    def in_pytorch(module, examples):
        ops.extend(x.target for x in module.graph.nodes if "flash" not in x.name)
        return make_boxed_func(module.forward)

    ops = []
    try:
        expected = through(in_pytorch)
    except Exception as error:
        # PyTorch cannot trace this sample, so no back end would see it.
        warnings.warn(str(error), stacklevel=1)
        return
    found = through(backend.compile_graph)
    if any(torch.Tag.nondeterministic_seeded in getattr(x, "tags", ()) for x in ops):
        found, expected = tree_map(torch.zeros_like, (found, expected))
    torch.testing.assert_close(found, expected, rtol=1e-5, atol=1e-6, equal_nan=True)


@pytest.mark.parametrize("name", some(INFOS, 24))
def test_an_op(name):
    info, rng = INFOS[name], seeded()
    for dtype in {torch.float64, torch.int64} & info.supported_dtypes("cpu"):
        has_gradient = dtype.is_floating_point and info.supports_autograd
        samples = list(islice(info.sample_inputs("cpu", dtype, has_gradient), 60))
        for k in rng.permutation(len(samples))[: by_tier(1, 2, 2)]:
            _check(info, samples[k])
