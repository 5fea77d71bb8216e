"""Where flowjit is known to differ from PyTorch. `docs/from-pytorch.md` gives the reasons."""

import torch

TIES = ("argsort", "kthvalue", "mode", "sort", "topk")
SIGNS = ("linalg.eigh", "linalg.svd", "svd")
# `docs/pytorch.md` says how these are compared.
UNORDERED = ("linalg.eig", "linalg.eigvals")
LOW_RANK = ("pca_lowrank", "svd_lowrank")
# PyTorch's gradient fails its own `gradcheck`.
WRONG_GRADIENT = ("as_strided_scatter",)
ONE_TRIANGLE = ("cholesky_inverse", "cholesky_solve")
# These accept input for which PyTorch raises.
TWO_NUMBERS = (
    "bitwise_and", "bitwise_left_shift", "bitwise_or", "bitwise_right_shift", "bitwise_xor", "pow",
    "remainder", "special.xlog1py", "xlogy",
)  # fmt: skip
ANY_OUT = (
    "aminmax",
    "cat",
    "complex",
    "gather",
    "index_select",
    "kthvalue",
    "masked_select",
    "multinomial",
    "take",
)
NAMES = (*TIES, *SIGNS, *ONE_TRIANGLE, *TWO_NUMBERS, *ANY_OUT, "linalg.norm")


def is_accepted(name, args, kwargs):
    if name in ("clamp_min", "clamp_max"):
        return args[1] == 2  # The database says that this raises, but in PyTorch it does not.
    return (name in TWO_NUMBERS and args == (2, 3)) or (name in ANY_OUT and "out" in kwargs)


def _named_by(indices, name, arguments):
    """The elements at these positions."""
    (input, *args), kwargs = arguments
    dim = kwargs.get("dim", [*args[name in ("kthvalue", "topk") :], -1][0])
    return input.gather(dim, indices if indices.ndim == input.ndim else indices.unsqueeze(dim))


def comparable(name, results, arguments):
    """The results without what their definition leaves open."""
    if name in TIES and not arguments[1].get("stable") and not arguments[0][0].is_floating_point():
        values, indices = (None, results) if name == "argsort" else results
        return values, _named_by(indices, name, arguments)
    if name == "linalg.eigh":
        return results[0], results[1].abs()
    if name in UNORDERED:
        values, vectors = results if name == "linalg.eig" else (results, results.unsqueeze(-2))
        order = (values.real + 0.1 * values.imag).argsort(-1)
        sizes = vectors.abs().take_along_dim(order.unsqueeze(-2), -1)
        return values.take_along_dim(order, -1), sizes
    if name in LOW_RANK:
        U, S, V = results
        return S, U * S.unsqueeze(-2) @ V.mH
    if name in SIGNS:
        U, S, V = results
        k = S.shape[-1]
        return U[..., :k].abs(), S, (V if name == "svd" else V.mT)[..., :k].abs(), U.shape, V.shape
    return results


def comparable_gradients(info, actual, expected, arguments):
    if info.name in ONE_TRIANGLE:
        upper = arguments[1].get("upper")
        expected = [*expected[:-1], expected[-1].triu() if upper else expected[-1].tril()]
    if info.variant_test_name == "subgradients_at_zero":
        # PyTorch's second derivative there is NaN.
        expected = [expected[0], torch.where(expected[1].isnan(), actual[1], expected[1])]
    if info.name == "masked.logaddexp":  # So is this one, where a mask leaves an element out.
        expected = [x.where(~x.isnan(), own) for own, x in zip(actual, expected, strict=True)]
    return actual, expected
