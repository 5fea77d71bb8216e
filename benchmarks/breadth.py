"""A sweep of everyday ops, the small solvers, and the examples that also run in PyTorch."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import numpy as np

from benchmarks.cases import Case, floats, invertible
from benchmarks.programs.loader import load
from benchmarks.rehearsal import sized

EXAMPLES = ("kalman_bank", "clean_series", "fit_oscillations")

# Each takes the library, normal numbers, numbers from 0.5 to 1.5, and positions in a row.
_SWEEP: dict[str, Callable[..., Any]] = {
    "sin": lambda lib, x, y, at: x.sin(),
    "tan": lambda lib, x, y, at: y.tan(),
    "atan2": lambda lib, x, y, at: x.atan2(y),
    "expm1": lambda lib, x, y, at: x.expm1(),
    "log1p": lambda lib, x, y, at: y.log1p(),
    "erf": lambda lib, x, y, at: x.erf(),
    "lgamma": lambda lib, x, y, at: y.lgamma(),
    "round": lambda lib, x, y, at: x.round(),
    "clamp": lambda lib, x, y, at: x.clamp(-1, 1),
    "nan_to_num": lambda lib, x, y, at: x.nan_to_num(),
    "lerp": lambda lib, x, y, at: x.lerp(y, 0.3),
    "addcmul": lambda lib, x, y, at: x.addcmul(x, y, value=0.1),
    "isclose": lambda lib, x, y, at: x.isclose(y),
    "max(1)": lambda lib, x, y, at: x.max(1),
    "prod(1)": lambda lib, x, y, at: y.prod(1),
    "var(1)": lambda lib, x, y, at: x.var(1),
    "std()": lambda lib, x, y, at: x.std(),
    "norm(dim=1)": lambda lib, x, y, at: x.norm(dim=1),
    "logsumexp(1)": lambda lib, x, y, at: x.logsumexp(1),
    "count_nonzero(1)": lambda lib, x, y, at: x.count_nonzero(1),
    "nanmean(1)": lambda lib, x, y, at: x.nanmean(1),
    "median(1)": lambda lib, x, y, at: x.median(1).values,
    "quantile(0.3, 1)": lambda lib, x, y, at: x.quantile(0.3, 1),
    "cumsum(1)": lambda lib, x, y, at: y.cumsum(1),
    "cummax(1)": lambda lib, x, y, at: x.cummax(1),
    "diff": lambda lib, x, y, at: x.diff(),
    "sort(1)": lambda lib, x, y, at: x.sort(dim=1, stable=True),
    "sort, flattened": lambda lib, x, y, at: x.flatten().sort().values,
    "topk(10)": lambda lib, x, y, at: x.topk(10).values,
    "unique": lambda lib, x, y, at: at.unique(),
    "bucketize": lambda lib, x, y, at: lib.bucketize(x, lib.arange(-32, 32, device=x.device) / 16),
    "bincount": lambda lib, x, y, at: at.flatten().bincount(),
    "nonzero": lambda lib, x, y, at: (x > 0).nonzero(),
    "cat(1)": lambda lib, x, y, at: lib.cat([x, y], 1),
    "stack(-1)": lambda lib, x, y, at: lib.stack([x, y], -1),
    "repeat(2, 1)": lambda lib, x, y, at: x.repeat(2, 1),
    "roll(3, 1)": lambda lib, x, y, at: x.roll(3, 1),
    "flip(1)": lambda lib, x, y, at: x.flip(1),
    "pad": lambda lib, x, y, at: lib.nn.functional.pad(x, (2, 2, 1, 1)),
    "tril": lambda lib, x, y, at: x.tril(),
    "gather(1)": lambda lib, x, y, at: x.gather(1, at),
    "scatter_reduce, amax of rows": lambda lib, x, y, at: x.scatter_reduce(
        0, at[:, :1].expand_as(y), y, "amax"
    ),
    "scatter_add(1)": lambda lib, x, y, at: x.scatter_add(1, at, y),
    "index_select(0)": lambda lib, x, y, at: x.index_select(0, at[0]),
    "outer": lambda lib, x, y, at: lib.outer(x[0], y[0]),
    'einsum("ij,ij->i")': lambda lib, x, y, at: lib.einsum("ij,ij->i", x, y),
    "cdist, 8 columns": lambda lib, x, y, at: lib.cdist(x[:, :8], y[:, :8]),
    # The streams differ, so only something that is true of every element can be compared.
    "randn_like": lambda lib, x, y, at: lib.randn_like(x).isnan(),
}


def _operands(rng: np.random.Generator, n: int = 1000) -> list[Any]:
    positive = rng.random((n, n), np.float32) + 0.5
    return [rng.standard_normal((n, n), np.float32), positive, rng.integers(0, n, (n, n))]


def sweep() -> Iterator[Case]:
    for name, run in _SWEEP.items():
        yield Case(name, _operands, run)
        yield Case(
            f"{name}, transposed",
            _operands,
            lambda lib, x, y, at, run=run: run(lib, x.T, y.T, at.T),
        )


def cuda_sweep() -> Iterator[Case]:
    extra: dict[str, Callable[..., Any]] = {
        "softmax(1)": lambda lib, x, y, at: x.softmax(1),
        "layer_norm": lambda lib, x, y, at: lib.nn.functional.layer_norm(x, x.shape[1:]),
        "transposed copy": lambda lib, x, y, at: x.T.contiguous(),
        "scatter_reduce, amax": lambda lib, x, y, at: x.scatter_reduce(1, at, y, "amax"),
    }
    for name, run in (_SWEEP | extra).items():
        yield Case(name, partial(_operands, n=sized(4096, 24)), run)


def solvers() -> Iterator[Case]:
    for n in (2, 3, 4, 6, 8):
        shape = 16384, n, n
        general, size = invertible(*shape), "x".join(map(str, shape))

        def definite(rng: np.random.Generator, general: Any = general) -> list[Any]:
            return [x @ x.mT for x in general(rng)]

        for kind, sides in (("a vector", shape[:2]), ("a matrix", shape)):
            yield Case(
                f"solve {size}, {kind} each",
                lambda rng, general=general, sides=sides: general(rng) + floats(sides)(rng),
                lambda lib, A, B: lib.linalg.solve(A, B),
            )
        yield Case(f"det {size}", general, lambda lib, A: lib.linalg.det(A))
        yield Case(f"cholesky {size}", definite, lambda lib, A: lib.linalg.cholesky(A))


@cache
def example(name: str, library: str) -> dict[str, Any]:
    """The names that an example defines, with only its import changed."""
    return vars(load(f"examples.{name}", library))


def examples() -> Iterator[Case]:
    for name in EXAMPLES:
        yield Case(
            name,
            lambda rng, name=name: list(example(name, "flowjit")["make_data"](rng)),
            lambda lib, *data, name=name: example(name, lib.__name__)["run"](*data),
        )
