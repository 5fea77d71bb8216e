"""Calls ops at many shapes, strides and scalars. `python sweep.py [OP,... DTYPE,...]`"""

import sys
from inspect import signature

import numpy as np

import flowjit as flow
from flowjit.core.registry import OPS
from flowjit.runtime.kernels import NotCompiledError
from tests import support
from tests.indices import random_index


def calls(name, rng, dtype, dtypes):
    def make(shape, dtype=dtype):
        return flow.from_numpy(support.array(rng, shape, dtype))

    function, shape = OPS[name].function, support.shape(rng)
    x, mask, other = (
        make(shape),
        make(support.broadcastable(rng, shape), "bool"),
        rng.choice(dtypes),
    )
    number = [True, 2, 3, -1, 5, *([0.5, -2.0, 1.25] if dtype in support.FLOATS else [])]
    number = number[rng.integers(len(number))]
    partners = [
        number,
        make((), other),
        *(make(support.broadcastable(rng, shape), d) for d in (dtype, other)),
    ]
    parameters = list(signature(function).parameters)
    if name.startswith("masked_fill"):
        yield from (lambda value=value: function(x, mask, value) for value in partners[:2])
    elif name == "where":
        yield from (lambda y=y: function(mask, x, y) for y in partners)
    elif name in ("getitem", "setitem"):
        index = random_index(rng, shape, arrays=True)
        yield (
            lambda: (
                x[index] if name == "getitem" else x.__setitem__(index, partners[rng.integers(2)])
            )
        )
        yield (
            lambda: x[make(shape, "bool")] if name == "getitem" else x.__setitem__(index, x[index])
        )
    elif name == "matmul":
        m, k, n = map(int, rng.choice([0, 1, 2, 4, 9, 30, 64, 70, 300], 3))
        yield lambda: make((2, m, k)) @ make((k, n))
        yield lambda: flow.matmul(make((m, k)), make((k, n)), out=make((m, n)))
        yield lambda: make((20_000,)) @ make((20_000, m))
    elif name.startswith("linalg"):
        n = int(rng.choice([*range(12), 64, 65, 81, 129, 270]))
        yield lambda: function(make((int(rng.integers(4)), n, n)))
    elif "dim" in parameters:
        dims = [int(d) for d in rng.permutation(len(shape))]
        for dim in (None, *dims, dims[:2], dims[1:]):
            yield lambda dim=dim: function(x, dim)
            yield lambda dim=dim: function(x, dim, keepdim=True)
    elif parameters[1:2] in (["other"], ["exponent"]):
        for y in partners:
            yield lambda y=y: function(x, y)
            yield lambda y=y: function(y, x)
            yield lambda y=y: getattr(x, f"{name}_", function)(y)
    elif parameters[0] == "input" and not name.startswith("index_put"):
        yield lambda: function(x)
        yield lambda: function(x, out=make(shape, other))


def main(ops="", dtypes=""):
    rng, dtypes = np.random.default_rng(support.SEED), dtypes.split(",") if dtypes else support.ALL
    for name in ops.split(",") if ops else OPS:
        for dtype in [x.name for x in OPS[name].dtypes if x.name in dtypes] * (40 if ops else 12):
            for call in calls(name, rng, dtype, dtypes):
                try:
                    call()
                except NotCompiledError:
                    raise
                except (RuntimeError, TypeError, IndexError) as error:
                    # Many of these calls are invalid. Only their refusal may be the reason.
                    if type(error).__name__ == "IRError":
                        raise
    print("numba:", "numba" in sys.modules)


if __name__ == "__main__":
    main(*sys.argv[1:])
