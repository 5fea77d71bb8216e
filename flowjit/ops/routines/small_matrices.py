"""Determinants, solves and Cholesky factors of matrices so small that each takes a vector lane.

These routines are uniform: no address depends on the data, so rows are swapped with selects.
"""

from flowjit.ir.dtypes import I32, DType, same_size_integer
from flowjit.ir.loop_builder import RoutineBuilder
from flowjit.ir.loops import Buffer
from flowjit.ir.scalar import Expr, apply, bitcast, cast, const, eq, fma, ne, select


def magnitude(x: Expr) -> Expr:
    """The bits of |x|. Pivots are compared by these, so that a NaN is chosen and propagates."""
    return bitcast(abs(x), same_size_integer(x.dtype))


def record_failure(info: Expr, failed: Expr, step: Expr) -> Expr:
    """As in LAPACK, `info` is 0, or the first step that failed, counting from 1."""
    return select(eq(info, 0) & failed, cast(step + 1, I32), info)


def find_pivot(b: RoutineBuilder, a: Buffer, k: Expr, n: int, pitch: int) -> tuple[Expr, Expr]:
    """The element of largest magnitude in column `k` from the diagonal down, and its row."""
    integer = same_size_integer(a.dtype)
    pivot, row = b.load(a, k * (pitch + 1), name="pivot"), b.variable(cast(k, integer), "row")
    with b.loop("i", k + 1, n) as i:
        candidate = b.load(a, i * pitch + k, name="candidate")
        better = b.let(magnitude(candidate) > magnitude(pivot), "better")
        b.assign(pivot, select(better, candidate, pivot))
        b.assign(row, select(better, cast(i, integer), row))
    return pivot, row


def _eliminate(b: RoutineBuilder, a: Buffer, n: int, width: int) -> tuple[Expr, Expr]:
    """Gaussian elimination of an `n` by `width` matrix. Returns `info` and the swaps' sign."""
    info, sign = b.variable(const(I32, 0), "info"), b.variable(const(a.dtype, 1), "sign")
    with b.loop("k", 0, n) as k:
        pivot, row = find_pivot(b, a, k, n, width)
        b.assign(info, record_failure(info, eq(pivot, 0.0), k))
        b.assign(sign, select(ne(row, cast(k, row.dtype)), -sign, sign))
        own = [b.load(a, k * width + j, name="own") for j in range(width)]
        line, first = [b.variable(x, "line") for x in own], b.load(a, k * (width + 1), name="first")
        with b.loop("i", k + 1, n) as i:
            chosen = b.let(eq(row, cast(i, row.dtype)), "chosen")
            for j in range(width):
                b.assign(line[j], select(chosen, b.load(a, i * width + j), line[j]))
        divisor = b.let(select(eq(pivot, 0.0), 1.0, pivot), "divisor")
        with b.loop("i", k + 1, n) as i:
            chosen = b.let(eq(row, cast(i, row.dtype)), "chosen")
            # A true division, so that equal rows cancel exactly.
            factor = b.let(-select(chosen, first, b.load(a, i * width + k)) / divisor, "factor")
            for j in range(width):
                old = select(chosen, own[j], b.load(a, i * width + j))
                b.store(a, i * width + j, fma(factor, line[j], old))
        for j in range(width):
            b.store(a, k * width + j, line[j])
    return info, sign


@RoutineBuilder.define("determinant_{n}x{n}", uniform=True)
def determinant(b: RoutineBuilder, dtype: DType, n: int) -> None:
    """Also returns the factors of the determinant, since their product may overflow."""
    matrix = b.array("matrix", dtype, "in")
    result, factors = (b.array(x, dtype, "out") for x in ("result", "factors"))
    a = b.allocate("a", dtype, n * n, "stack")
    with b.loop("i", 0, n * n) as i:
        b.store(a, i, b.load(matrix, i))
    _, product = _eliminate(b, a, n, n)
    for k in range(n):
        pivot = b.load(a, k * (n + 1))
        b.store(factors, k, pivot if k else pivot * product)
        b.assign(product, product * pivot)
    b.store(result, 0, product + 0.0)


@RoutineBuilder.define("solve_{n}x{n}", uniform=True)
def solver(b: RoutineBuilder, dtype: DType, n: int, count: int) -> None:
    width = n + count
    matrix, rhs = (b.array(x, dtype, "in") for x in ("matrix", "rhs"))
    solution = b.array("solution", dtype, "out")
    status = b.array("status", I32, "out")
    a = b.allocate("a", dtype, n * width, "stack")
    with b.loop("i", 0, n) as i:
        for j in range(width):
            given = b.load(matrix, i * n + j) if j < n else b.load(rhs, i * count + (j - n))
            b.store(a, i * width + j, given)
    b.store(status, 0, _eliminate(b, a, n, width)[0])
    with b.loop("back", 0, n) as back:
        i = b.let(n - 1 - back, "i")
        rests = [b.load(a, i * width + (n + j), name="rest") for j in range(count)]
        with b.loop("k", i + 1, n) as k:
            factor = b.let(-b.load(a, i * width + k), "factor")
            for j, rest in enumerate(rests):
                b.assign(rest, fma(factor, b.load(solution, k * count + j), rest))
        pivot = b.load(a, i * (width + 1), name="pivot")
        for j, rest in enumerate(rests):
            b.store(solution, i * count + j, rest / pivot)


@RoutineBuilder.define("cholesky_{n}x{n}", uniform=True)
def cholesky(b: RoutineBuilder, dtype: DType, n: int) -> None:
    """The lower factor. It reads only the lower triangle."""
    matrix = b.array("matrix", dtype, "in")
    lower = b.array("lower", dtype, "out")
    status = b.array("status", I32, "out")
    info = b.variable(const(I32, 0), "info")

    def rest_of(i: Expr, j: Expr) -> Expr:
        rest = b.load(matrix, i * n + j, name="rest")
        with b.loop("k", 0, j) as k:
            b.assign(rest, fma(-b.load(lower, i * n + k), b.load(lower, j * n + k), rest))
        return rest

    with b.loop("j", 0, n) as j:
        square = rest_of(j, j)
        b.assign(info, record_failure(info, ~(square > 0.0), j))
        pivot = b.let(apply("sqrt", square), "pivot")
        b.store(lower, j * (n + 1), pivot)
        with b.loop("i", j + 1, n) as i:
            b.store(lower, i * n + j, rest_of(i, j) / pivot)
            b.store(lower, j * n + i, 0.0)
    b.store(status, 0, info)
