"""Runs the cases of PyTorch's operator database in both libraries."""

import re
import types
import warnings
from functools import cache, reduce

import numpy as np
import torch
from hypothesis import settings

import flowjit as flow
from tests.pytorch.peer import to_numpy, to_torch

with warnings.catch_warnings(action="ignore"):
    from torch.testing._internal import common_utils
    from torch.testing._internal.common_methods_invocations import op_db

# Importing `common_utils` loads PyTorch's Hypothesis profile, which in CI ignores our seed.
settings.load_profile("flowjit")

# It searches the stack for one of PyTorch's own tests, which takes far longer than most samples do.
common_utils.extract_test_fn = lambda: None

DTYPES = torch.float32, torch.int64, torch.bool
RANDOM = re.compile(
    r"rand|normal(?!i)|bernoulli|multinomial|dropout|^(cauchy|exponential|geometric|uniform)$|rrelu"
)
_PARTLY_RANDOM = re.compile("lowrank|fractional_max_pool")
UNSET = re.compile(r"(new_)?empty")


class OutOfScope(Exception):
    """The case needs a dtype, a layout or a device that flowjit does not have."""


def _attribute(owner, path):
    return reduce(lambda x, name: getattr(x, name, None), path.split("."), owner)


def counterpart(info):
    """flowjit's form of the function that `info` describes, or None."""
    found = _attribute(flow, info.name)
    if not callable(found) or isinstance(found, type):
        found = getattr(flow.Tensor, info.name, None)
    if found is None and RANDOM.search(info.name):
        found = getattr(flow.Tensor, f"{info.name}_", None)
    if found is None or getattr(info.op, "__name__", "") != "<lambda>":
        return found
    names = {"torch": flow, "wrapper_set_seed": lambda op, *args, **kwargs: op(*args, **kwargs)}
    return types.FunctionType(info.op.__code__, names, closure=info.op.__closure__)


def label(info):
    return info.name + f"/{info.variant_test_name}" * bool(info.variant_test_name)


_REFUSED = ("slice",)  # It is no public function of PyTorch.
# One is only for complex numbers, and the other only for CUDA.
_WITHOUT_SAMPLES = ("nn.functional.silu/complex", "nn.functional.batch_norm/without_cudnn")
OFFERED = {
    label(x): x
    for x in op_db
    if counterpart(x) is not None and x.name not in _REFUSED and label(x) not in _WITHOUT_SAMPLES
}


def is_determined(name):
    """Whether the results follow from the arguments."""
    return not (RANDOM.search(name) or UNSET.match(name) or _PARTLY_RANDOM.search(name))


def _counted():
    """The variants of each public float32 operator whose results are determined."""
    found = {}
    for x in op_db:
        is_private = re.match(r"_[^_]|torch\.ops|.*_backward$|slice$", x.name)
        has_samples = x.supports_dtype(torch.float32, "cpu") and label(x) not in _WITHOUT_SAMPLES
        if (
            is_determined(x.name)
            and has_samples
            and not is_private
            and not x.name.startswith("jiterator")
        ):
            found.setdefault(x.name, []).append(x)
    return found


COUNTED = _counted()


def mapped(function, value):
    if isinstance(value, dict):
        return {name: mapped(function, x) for name, x in value.items()}
    if isinstance(value, tuple | list) and not isinstance(value, torch.Size | flow.Size):
        return (list if isinstance(value, list) else tuple)(mapped(function, x) for x in value)
    return function(value)


def leaves(value):
    found = []
    mapped(found.append, value)
    return found


def _constant(value):
    found = getattr(flow, str(value).removeprefix("torch."), None)
    if found is None:
        raise OutOfScope(value)
    return found


def translated(arguments):
    """The arguments for flowjit: copies with the same strides, that overlap in the same way."""
    storages, tensors, resolved = {}, {}, {}
    if arguments[1].get("sparse"):
        raise OutOfScope("sparse")

    def convert(x):
        if isinstance(x, torch.Size):
            return flow.Size(x)
        if isinstance(x, torch.dtype | torch.memory_format | torch.layout):
            return _constant(x)
        if isinstance(x, torch.nn.PairwiseDistance):
            return flow.nn.PairwiseDistance(x.norm, x.eps, x.keepdim)
        if isinstance(x, torch.Tensor) and x.is_meta:
            raise OutOfScope(x)
        if not isinstance(x, torch.Tensor):
            return str(x) if isinstance(x, torch.device) else x
        if x.is_conj() or x.is_neg():
            return convert(resolved.setdefault(id(x), x.resolve_conj().resolve_neg()))
        if id(x) not in tensors:
            _constant(x.dtype), _constant(x.layout)
            memory = x.untyped_storage()
            if (key := (memory.data_ptr(), x.dtype)) not in storages:
                storages[key] = flow.tensor(to_numpy(x.detach().new_empty(0).set_(memory)))
            view = storages[key].as_strided(list(x.shape), x.stride(), x.storage_offset())
            tensors[id(x)] = view.detach().requires_grad_(x.requires_grad)
        return tensors[id(x)]

    return mapped(convert, arguments)


def back(value):
    if isinstance(value, flow.Tensor):
        return to_torch(np.array(value.detach().numpy()))
    return torch.Size(value) if isinstance(value, flow.Size) else value


def _draws_numbers(name, sample):
    """Whether this call is random, although others of the op are not."""
    if name == "svd_lowrank":  # `M` raises the rank, so the result is approximate.
        return sample.kwargs.get("M") is not None
    if name.endswith("multi_head_attention_forward"):
        return bool(sample.args[9]) and sample.kwargs.get("training", True)
    return bool(sample.kwargs.get("dropout_p"))


def _with_fixed_windows(name, sample):
    if "fractional_max_pool" in name and sample.kwargs.get("_random_samples") is None:
        x, rank = sample.input, int(name[-2])
        batch = (1, *x.shape[:-rank])[-2:]
        sample.kwargs["_random_samples"] = torch.rand(*batch, rank, dtype=x.dtype)
    return sample


def samples(info, dtype, requires_grad=False):
    """The arguments of each sample, and of its form with gaps between the elements.

    They are made as they are asked for, since some ops have thousands.
    """
    torch.manual_seed(0)
    with warnings.catch_warnings(action="ignore"):
        found = iter(info.sample_inputs("cpu", dtype, requires_grad=requires_grad))
    gapped_too = not requires_grad and not info.name.startswith("as_strided")
    while True:
        with warnings.catch_warnings(action="ignore"):
            if (sample := next(found, None)) is None:
                return
            sample = _with_fixed_windows(info.name, sample)
            forms = [sample, sample.noncontiguous()] if gapped_too else [sample]
        if not _draws_numbers(info.name, sample):
            yield from (((x.input, *x.args), x.kwargs) for x in forms)


def call(function, arguments):
    with warnings.catch_warnings(action="ignore"):
        return function(*arguments[0], **arguments[1])


def describe(arguments):
    def short(x):
        if isinstance(x, torch.Tensor):
            return x if x.numel() < 7 else f"{x.dtype}{list(x.shape)}{x.stride()}"
        return x

    return str(mapped(short, arguments))


def builtin_type(error_type):
    return next(kind for kind in error_type.__mro__ if kind.__module__ == "builtins")


@cache
def _weights(shape, salt):
    return np.random.default_rng(salt).standard_normal(shape)


def _parts(library, x):
    return library.stack([x.real, x.imag]) if x.is_complex() else x


def weighted_sum(library, results):
    """A loss that depends on every element that has a gradient, or None if none has."""
    parts = {
        k: _parts(library, x)
        for k, x in enumerate(leaves(results))
        if getattr(x, "requires_grad", False)
    }
    terms = [(x * library.tensor(_weights(tuple(x.shape), k))).sum() for k, x in parts.items()]
    return sum(terms) if terms else None
