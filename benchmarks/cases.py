"""The single ops that are timed."""

from collections.abc import Callable, Iterator
from math import prod
from typing import Any, NamedTuple

import numpy as np

from benchmarks.rehearsal import sized


class Case(NamedTuple):
    """`run` takes the library and the inputs. Of NumPy's ways, the best counts."""

    name: str
    inputs: Callable[[np.random.Generator], list[Any]]
    run: Callable[..., Any]
    numpy: tuple[Callable[..., Any], ...] = ()
    bytes: int = 0  # The least traffic to memory, for the share of the machine's limit.
    traffic: str = "copy"  # Or "read" if it writes little, or "update" if it writes in place.
    flops: int = 0
    jax: Callable[..., Any] | None = None
    updated: int = 0  # How many of the first inputs it changes in place, and returns.
    dtype: str = "float32"  # What its float32 inputs are converted to.


def floats(*shapes: tuple[int, ...]) -> Callable[[np.random.Generator], list[Any]]:
    return lambda rng: [rng.standard_normal(shape, np.float32) for shape in shapes]


def _masked(shape: tuple[int, ...], mask: tuple[int, ...]) -> Callable[..., list[Any]]:
    return lambda rng: [rng.standard_normal(shape, np.float32), rng.random(mask) < 0.5]


def _with_rows(shape: tuple[int, int]) -> Callable[..., list[Any]]:
    return lambda rng: [rng.standard_normal(shape, np.float32), rng.integers(0, shape[0], shape[0])]


def invertible(*shape: int) -> Callable[..., list[Any]]:
    """Well conditioned, so that results can be compared, and shuffled, so that rows are swapped."""

    def make(rng: np.random.Generator) -> list[Any]:
        n = shape[-1]
        strong = rng.standard_normal(shape) + 4 * n**0.5 * np.eye(n)
        order = rng.random(shape[:-1]).argsort()[..., None]
        return [np.take_along_axis(strong, order, -2).astype(np.float32)]

    return make


def _put(x: Any, mask: Any) -> Any:
    np.putmask(x, mask, -1.0)
    return x


def _copy_where(x: Any, mask: Any) -> Any:
    np.copyto(x, -1.0, where=mask)
    return x


def _fill(lib: Any, x: Any, mask: Any) -> Any:
    return x.masked_fill_(mask, -1.0)


def _streaming(rows: int, columns: int) -> Iterator[Case]:
    shape, n = (rows, columns), rows * columns
    plain, masked = floats(shape), _masked(shape, shape)
    gathers = (lambda x, rows: x[rows], lambda x, rows: x.take(rows, 0))
    selects = (lambda x, mask: x[mask], lambda x, mask: np.compress(mask.ravel(), x))
    cases = [
        Case("masked_fill_, random mask", masked, _fill, (_put, _copy_where), 9 * n, "update"),
        Case(
            "masked_fill_, row mask",
            _masked(shape, (columns,)),
            _fill,
            (_copy_where,),
            8 * n,
            "update",
        ),
        Case(
            "masked_fill_, column mask",
            _masked(shape, (rows, 1)),
            _fill,
            (_copy_where,),
            4 * n,  # Half of the rows, which are fetched before they are written.
            "update",
        ),
        Case("isnan", plain, lambda lib, x: lib.isnan(x), (np.isnan,), 5 * n, "read"),
        Case("isinf", plain, lambda lib, x: lib.isinf(x), (np.isinf,), 5 * n, "read"),
        Case("amin, rows", plain, lambda lib, x: x.amin(1), (lambda x: x.min(1),), 4 * n, "read"),
        Case(
            "amin, columns", plain, lambda lib, x: x.amin(0), (lambda x: x.min(0),), 4 * n, "read"
        ),
        Case("amin, all", plain, lambda lib, x: x.amin(), (np.ndarray.min,), 4 * n, "read"),
        Case(
            "x[1:, ::2] copied",
            plain,
            lambda lib, x: x[1:, ::2].contiguous(),
            (lambda x: x[1:, ::2].copy(),),
            6 * n,
        ),
        Case("x[mask]", masked, lambda lib, x, mask: x[mask], selects, 7 * n),
        Case("x[rows]", _with_rows(shape), lambda lib, x, rows: x[rows], gathers, 8 * n),
    ]
    return (case._replace(name=f"{case.name} {rows}x{columns}") for case in cases)


def _inverse(*shape: int) -> Case:
    name = f"inv {'x'.join(map(str, shape))}"
    flops = 2 * prod(shape) * shape[-1]
    return Case(
        name,
        invertible(*shape),
        lambda lib, x: lib.linalg.inv(x),
        (np.linalg.inv,),
        8 * prod(shape),
        flops=flops,
    )


def headline() -> Iterator[Case]:
    for shape in ((256, 256), (1001, 777), (4096, 4096)):
        yield from _streaming(*shape)
    yield from (x for x in _streaming(4001, 4099) if x.name.startswith("amin, rows"))
    for shape in ((65536, 3, 3), (65536, 4, 4), (16384, 8, 8), (1024, 32, 32), (512, 512)):
        yield _inverse(*shape)


def _product(name: str, left: tuple[int, ...], right: tuple[int, ...], swap: str = "") -> Case:
    """`swap` names the operands that are stored transposed."""
    stored = [
        (*x[:-2], x[-1], x[-2]) if side in swap else x for side, x in (("a", left), ("b", right))
    ]

    def multiply(a: Any, b: Any) -> Any:
        return (a.mT if "a" in swap else a) @ (b.mT if "b" in swap else b)

    columns = right[-1] if len(right) > 1 else 1
    read, written = 4 * (prod(left) + prod(right)), 4 * prod(left[:-1]) * columns
    return Case(
        name,
        floats(*stored),
        lambda lib, a, b: multiply(a, b),
        (multiply,),
        read + written,
        "read" if read > 4 * written else "copy",
        2 * prod(left) * columns,
    )


def matmul() -> Iterator[Case]:
    for n in (256, 512, 1000, 1024, 2048):
        yield _product(f"square {n}", (n, n), (n, n))
    yield _product("333x777 @ 777x555", (333, 777), (777, 555))
    yield _product("a.T @ b 1024", (1024, 1024), (1024, 1024), "a")
    yield _product("a @ b.T 1024", (1024, 1024), (1024, 1024), "b")
    for n in (1024, 4096):
        yield _product(f"matrix @ vector {n}", (n, n), (n,))
        yield _product(f"vector @ matrix {n}", (n,), (n, n))
    yield _product("attention q @ k.T 48x256x64", (48, 256, 64), (48, 64, 256), "b")
    yield _product("attention p @ v 48x256x256", (48, 256, 256), (48, 256, 64))
    for n in (4, 16):
        yield _product(f"batched 8192x{n}x{n}", (8192, n, n), (8192, n, n))


def small() -> Iterator[Case]:
    for case in (*_streaming(8, 8), _inverse(8, 8), _product("matmul 8x8", (8, 8), (8, 8))):
        yield Case(case.name, case.inputs, case.run)
    yield Case("x + x 8x8", floats((8, 8)), lambda lib, x: x + x)
    yield Case("x[3] 8x8", floats((8, 8)), lambda lib, x: x[3])
    yield Case("x[1:, ::2] 8x8", floats((8, 8)), lambda lib, x: x[1:, ::2])


def cuda_streaming() -> Iterator[Case]:
    side = sized(8192, 32)
    copied = floats((side, side))
    yield Case(f"copy {side}x{side}", copied, lambda lib, x: x.clone(), (), 8 * side**2)
    for shape in sized([(256, 256), (1001, 777), (8192, 8192), (7001, 9003)], [(9, 33)]):
        yield from _streaming(*shape)


def cuda_inverse() -> Iterator[Case]:
    return (_inverse(sized(2**23 // n**3, 5), n, n) for n in (3, 4, 8))


def _gpu_product(name: str, left: tuple[int, ...], right: tuple[int, ...], swap: str = "") -> Case:
    tiny = [tuple(n if n < 100 else 17 + n % 23 for n in x[-2:]) for x in (left, right)]
    return _product(name, *sized((left, right), tiny), swap)


def _large_products() -> Iterator[Case]:
    for n in (2048, 3001, 4096):
        yield _gpu_product(f"square {n}", (n, n), (n, n))
    for swap, name in (("a", "a.T @ b"), ("b", "a @ b.T")):
        yield _gpu_product(f"{name} 4096", (4096, 4096), (4096, 4096), swap)
    yield _gpu_product("linear 8192x768x3072", (8192, 768), (768, 3072), "b")


def cuda_matmul() -> Iterator[Case]:
    yield from _large_products()
    yield _gpu_product("square 512", (512, 512), (512, 512))
    yield _gpu_product("a.T @ b 64x1000000x64", (64, 10**6), (10**6, 64), "a")
    yield _gpu_product("attention q @ k.T 96x1024x64", (96, 1024, 64), (96, 64, 1024), "b")
    yield _gpu_product("attention p @ v 96x1024x1024", (96, 1024, 1024), (96, 1024, 64))
    yield _gpu_product("matrix @ vector 8192", (8192, 8192), (8192,))


def in_dtype(case: Case, dtype: str) -> Case:
    """The machine's limits are measured in float32, so they hold for no other dtype."""
    limits = {} if dtype == "float32" else {"flops": 0, "bytes": 0}
    return case._replace(name=f"{case.name}, {dtype}", dtype=dtype, **limits)


def cuda_half_matmul() -> Iterator[Case]:
    return (in_dtype(x, dtype) for dtype in ("float16", "bfloat16") for x in _large_products())
