"""Seeded arguments for each function of the standard, as NumPy's arrays and dtypes."""

import numpy as np

from tests.support import broadcastable, scattered

SIGNED, UNSIGNED = ([f"{u}int{bits}" for bits in (8, 16, 32, 64)] for u in ("", "u"))
BOOL, INT = ["bool"], SIGNED + UNSIGNED
REAL, COMPLEX = ["float32", "float64"], ["complex64", "complex128"]
FLOAT, ORDERED = REAL + COMPLEX, INT + REAL
NUMERIC, ALL = INT + FLOAT, BOOL + INT + FLOAT
SPECIAL = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -3.0]


class Draw:
    """Random arguments. The first array of a case has the dtype `dtype`."""

    def __init__(self, rng, names):
        self.rng, self.names, self.dtype = rng, names, names[rng.integers(len(names))]
        self.shape = self.sizes()

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def flag(self):
        return self.pick(False, True)

    def sizes(self, least=0, most=3, empty=True):
        sizes = [0] * empty + [1, 2, 3, 4, 5] * 2
        return tuple(self.pick(*sizes) for _ in range(self.rng.integers(least, most + 1)))

    def at_least(self, rank, empty=True):
        self.shape = self.sizes(rank, max(rank + 1, 3), empty)
        return self

    def partner(self):
        """A dtype that the standard promotes with `dtype`."""
        kind = next(x for x in (BOOL, INT, FLOAT) if self.dtype in x)
        fits = [x for x in kind if np.result_type(x, self.dtype).name in kind and x in self.names]
        return self.pick(self.dtype, self.pick(*fits))

    def array(self, shape=None, dtype=None, special=True):
        rng, shape, dtype = self.rng, self.shape if shape is None else shape, dtype or self.dtype
        if dtype in INT:
            limits = np.iinfo(dtype)
            made = rng.integers(max(limits.min, -6), 7, shape).astype(dtype)
            rare = np.array([limits.min, limits.max, limits.max - 1], dtype)
        else:
            made = rng.normal(0, 2, shape) + 1j * rng.normal(0, 2, shape)
            made = made if dtype in COMPLEX else made.real > 0 if dtype in BOOL else made.real
            rare = np.array(SPECIAL if dtype in REAL else [0, 1, 2])
        if special and self.flag():
            made = np.where(rng.random(shape) < 0.5, rng.choice(rare, shape), made)
        return scattered(rng, np.asarray(made).astype(dtype))

    def plain(self, shape=None, dtype=None):
        return self.array(shape, dtype, special=False)

    def other(self, shape=None, special=True):
        shape = broadcastable(self.rng, self.shape) if shape is None else shape
        return self.array(shape, self.partner(), special)

    def pair(self, second=lambda x: x):
        """Two operands, of which one may be a Python number."""
        pair, number = [self.array(), np.asarray(second(self.other()))], self.array(())
        match self.rng.integers(5):
            case 0:
                return pair[0], np.asarray(second(number)).item()
            case 1:
                return number.item(), np.asarray(second(self.array()))
            case 2:
                return self.other(), np.asarray(second(self.array()))
        return pair

    def indices(self, low, high, shape):
        return self.rng.integers(low, high, shape).astype(
            self.pick(*SIGNED if low < 0 else INT[:-1])
        )

    def axis(self, more=0):
        rank = len(self.shape) + more
        return int(self.rng.integers(-rank, rank))

    def axes(self, count=None):
        rank = len(self.shape)
        dims = self.rng.permutation(rank)[: self.rng.integers(rank + 1) if count is None else count]
        return tuple(int(dim) - rank * self.flag() for dim in dims)

    def any_axes(self):
        return self.pick(None, self.axes(), self.axis() if self.shape else ())

    def along(self, axis, size):
        shape = list(self.shape)
        shape[axis] = size
        return tuple(shape)

    def target(self, names=None):
        return self.pick(None, np.dtype(self.pick(*names) if names else self.partner()))

    def matrix(self, square=False):
        """Well conditioned, with distinct singular values."""
        m, n = self.sizes(2, 2, empty=False)
        shape = (*self.sizes(0, 2), m, m if square else n)
        return self.plain(shape) / 4 + (
            np.eye(*shape[-2:]) * 4 * np.arange(1, shape[-1] + 1)
        ).astype(self.dtype)

    def positive_definite(self):
        return (x := self.matrix(square=True)) @ x.conj().mT


def call(*args, **kwargs):
    return args, kwargs


def reduction(d, special=True, **more):
    return call(d.array(special=special), axis=d.any_axes(), keepdims=d.flag(), **more)


def nonzero_integers(x):
    return np.where(x == 0, x.dtype.type(3), x) if x.dtype.name in INT else x


def exponents(x):
    return x % x.dtype.type(9) if x.dtype.name in INT else x


def shifts(x):
    return x % x.dtype.type(70)


def astype(d):
    x = abs(d.plain()) if d.dtype in REAL else d.array()  # A float must fit the integer.
    return call(x, np.dtype(d.pick(*COMPLEX if d.dtype in COMPLEX else ALL)))


def clip(d):
    ends = np.sort([d.plain(()), d.plain(())])
    low, high = (d.pick(None, x.item(), np.full(broadcastable(d.rng, d.shape), x)) for x in ends)
    return call(d.array(), low, max=high)


def joined(d):
    axis = d.at_least(1).axis()
    others = [d.other(d.along(axis, d.pick(0, 1, 3))) for _ in range(d.flag())]
    return call([d.array(), *others], axis=d.pick(axis, axis, None))


def diff(d):
    axis = d.at_least(1).axis()
    ends = {end: d.pick(None, d.plain(d.along(axis, 2))) for end in ("prepend", "append")}
    return call(d.plain(), axis=axis, n=d.pick(0, 1, 2, 6), **ends)


def repeat(d):
    axis = d.at_least(1).pick(None, d.axis())
    count = np.prod(d.shape) if axis is None else d.shape[axis]
    return call(d.array(), d.pick(0, 2, d.indices(0, 3, count), d.indices(0, 3, 1)), axis=axis)


def roll(d):
    axes = d.at_least(1).axes(d.pick(1, 2))
    shift, axis = d.pick((7, None), (-2, axes[0]), (1, axes), ((3, -8)[: len(axes)], axes))
    return call(d.array(), shift, axis=axis)


def squeeze(d):
    axes = d.axes()
    for axis in axes:
        d.shape = d.along(axis, 1)
    return call(d.array(), axes[0] if len(axes) == 1 else axes)


def take(d, along=False):
    axis = d.at_least(1, empty=False).axis()
    size, count = d.shape[axis], d.pick(0, 1, 6)
    indices = d.indices(d.pick(0, -size), size, d.along(axis, count) if along else count)
    return call(d.array(), indices, axis=axis)


def searchsorted(d):
    table = d.array((d.pick(0, 1, 9),))
    order, side = np.argsort(table), d.pick("left", "right")
    values = d.pick(d.other(), table, d.plain(()).item())
    return d.pick(
        call(table[order], values, side=side), call(table, values, side=side, sorter=order)
    )


def matmul(d):
    (m, k, n), batch = d.sizes(3, 3), d.sizes(0, 2)
    first, second = d.pick((k,), (*batch, m, k)), d.pick((k,), (*broadcastable(d.rng, batch), k, n))
    return call(d.plain(first), d.other(second, special=False))


def tensordot(d):
    axes, count = d.axes(), d.pick(*range(len(d.shape) + 1))
    listed = (axes, tuple(range(len(axes)))), [d.shape[axis] for axis in axes]
    axes, shared = d.pick(listed, (count, d.shape[len(d.shape) - count :]))
    return call(d.plain(), d.other((*shared, *d.sizes(0, 1)), special=False), axes=axes)


def vectors(d, size):
    axis = d.at_least(1).axis() % len(d.shape) - len(d.shape)
    d.shape = d.along(axis, size)
    return call(d.plain(), d.other(d.pick(d.shape, d.shape[axis:]), special=False), axis=axis)


def solve(d):
    n = (a := d.matrix(square=True)).shape[-1]
    return call(a, d.other(d.pick((n,), (n, n), (*a.shape[:-1], 2)), special=False))


def cutoff(d):
    x = d.matrix()
    return call(x, rtol=d.pick(None, 0.4, np.full(x.shape[:-2], 0.6, x.real.dtype)))


def transform(d):
    d.shape = (*d.sizes(0, 1, empty=False), d.pick(2, 5, 8))[:: d.pick(1, -1)]
    norm, axis = d.pick("backward", "ortho", "forward"), int(np.argmax(d.shape))
    return call(d.plain(), n=d.pick(None, 3, 6), axis=axis, norm=norm)


def transform_several(d):
    d.shape = tuple(n + 1 for n in d.sizes(1, 3, empty=False))
    axes, norm = d.axes(d.pick(1, 2)), d.pick("backward", "ortho", "forward")
    s, axes = d.pick((None, None), (None, axes), ((4, 3)[: len(axes)], axes))
    return call(d.plain(), s=s, axes=axes, norm=norm)


def scan(d):
    axis = d.at_least(1).axis() if len(d.shape) != 1 or d.flag() else None
    return call(
        d.array(), axis=axis, include_initial=d.flag(), dtype=d.pick(None, np.dtype(d.dtype))
    )


# The functions, the dtypes for which the standard defines them, and how to draw their arguments.
TABLE = [
    (
        "abs conj negative positive real round sign square isfinite isinf isnan",
        NUMERIC,
        lambda d: call(d.array()),
    ),
    (
        "acos acosh asin asinh atan atanh cos cosh sin sinh tan tanh",
        FLOAT,
        lambda d: call(d.plain()),
    ),
    ("exp expm1 log log10 log1p log2 reciprocal sqrt", FLOAT, lambda d: call(d.plain())),
    ("ceil floor trunc", ORDERED, lambda d: call(d.array())),
    ("signbit", REAL, lambda d: call(d.array())),
    ("imag", COMPLEX, lambda d: call(d.array())),
    ("bitwise_invert", BOOL + INT, lambda d: call(d.array())),
    ("logical_not", BOOL, lambda d: call(d.array())),
    ("add subtract", NUMERIC, lambda d: call(*d.pair())),
    ("multiply", ORDERED, lambda d: call(*d.pair())),
    ("divide", REAL, lambda d: call(*d.pair())),
    (
        "multiply divide pow",
        COMPLEX,
        lambda d: call(d.plain(), d.pick(d.other(special=False), 2, 1.5j)),
    ),
    ("pow", ORDERED, lambda d: call(*d.pair(exponents))),
    ("atan2 copysign hypot logaddexp nextafter", REAL, lambda d: call(*d.pair())),
    ("floor_divide remainder", ORDERED, lambda d: call(*d.pair(nonzero_integers))),
    ("greater greater_equal less less_equal maximum minimum", ORDERED, lambda d: call(*d.pair())),
    ("equal not_equal", ALL, lambda d: call(*d.pair())),
    ("bitwise_and bitwise_or bitwise_xor", BOOL + INT, lambda d: call(*d.pair())),
    ("bitwise_left_shift bitwise_right_shift", INT, lambda d: call(*d.pair(shifts))),
    ("logical_and logical_or logical_xor", BOOL, lambda d: call(*d.pair())),
    ("clip", ORDERED, clip),
    ("where", ALL, lambda d: call(d.array(dtype="bool"), *d.pair())),
    ("isin", INT, lambda d: call(*d.pair())),
    ("astype", ALL, astype),
    (
        "asarray",
        ALL,
        lambda d: call(d.pick(x := d.array(), (x if d.dtype != "uint64" else x // 2).tolist())),
    ),
    ("from_dlpack", ALL, lambda d: call(d.array())),
    (
        "arange",
        ORDERED,
        lambda d: call(d.pick(0, 3), d.pick(None, 0, 7), d.pick(1, 2, -1), dtype=d.target()),
    ),
    (
        "arange",
        REAL,
        lambda d: call(d.pick(-1, 0.5), d.pick(None, -2.25, 3), d.pick(0.3, -1), dtype=d.target()),
    ),
    (
        "linspace",
        FLOAT,
        lambda d: call(
            d.plain(()).item(),
            d.pick(3, -0.1),
            d.pick(0, 1, 2, 7),
            endpoint=d.flag(),
            dtype=d.pick(None, np.dtype(d.dtype)),
        ),
    ),
    ("zeros ones empty", ALL, lambda d: call(d.pick(3, d.shape), dtype=d.target())),
    ("zeros_like ones_like empty_like", ALL, lambda d: call(d.array(), dtype=d.target(ALL))),
    (
        "full",
        ALL,
        lambda d: call(d.shape, d.plain(()).item(), dtype=d.pick(None, np.dtype(d.dtype))),
    ),
    ("full_like", ALL, lambda d: call(d.array(), d.array(()).item())),
    ("eye", ALL, lambda d: call(*d.sizes(1, 2), k=d.pick(0, 1, -2, 9), dtype=d.target())),
    (
        "meshgrid",
        NUMERIC,
        lambda d: call(*(d.array((n,)) for n in d.shape), indexing=d.pick("xy", "ij")),
    ),
    ("tril triu", ALL, lambda d: call(d.at_least(2).array(), k=d.pick(0, 1, -2, 9))),
    ("broadcast_arrays", ALL, lambda d: call(d.other(), d.array(), d.other())),
    ("broadcast_shapes", ALL, lambda d: call(*(broadcastable(d.rng, d.shape) for _ in d.sizes()))),
    ("broadcast_to", ALL, lambda d: call(d.other(), d.shape)),
    ("concat", ALL, joined),
    ("stack", ALL, lambda d: call((d.array(), d.other(d.shape)), axis=d.axis(1))),
    ("unstack", ALL, lambda d: call(d.at_least(1).array(), axis=d.axis())),
    ("expand_dims", ALL, lambda d: call(d.array(), d.pick(d.axis(1), (-1, 0), ()))),
    ("squeeze", ALL, squeeze),
    ("flip", ALL, lambda d: call(d.array(), axis=d.any_axes())),
    ("moveaxis", ALL, lambda d: call(d.array(), axes := d.axes(), d.axes(len(axes)))),
    ("permute_dims", ALL, lambda d: call(d.array(), d.axes(len(d.shape)))),
    (
        "reshape",
        ALL,
        lambda d: call(d.array(), d.pick((-1,), d.shape[::-1]), copy=d.pick(None, True)),
    ),
    ("repeat", ALL, repeat),
    ("roll", ALL, roll),
    ("tile", ALL, lambda d: call(d.array(), d.sizes())),
    ("take", ALL, take),
    ("take_along_axis", ALL, lambda d: take(d, along=True)),
    ("matrix_transpose linalg.matrix_transpose", ALL, lambda d: call(d.at_least(2).array())),
    ("sum prod", NUMERIC, lambda d: reduction(d, dtype=d.pick(None, np.dtype(d.dtype)))),
    ("max min", ORDERED, lambda d: reduction(d.at_least(0, empty=False))),
    ("mean", FLOAT, lambda d: reduction(d, special=d.dtype in REAL)),
    ("std var", REAL, lambda d: reduction(d, correction=d.pick(0, 0.5))),
    ("all any count_nonzero", ALL, reduction),
    (
        "argmax argmin",
        ORDERED,
        lambda d: call(
            d.at_least(0, empty=False).array(), axis=d.pick(None, *d.axes()), keepdims=d.flag()
        ),
    ),
    ("cumulative_sum cumulative_prod", NUMERIC, lambda d: scan(d.at_least(1))),
    ("diff", NUMERIC, diff),
    (
        "sort argsort",
        ORDERED,
        lambda d: call(d.at_least(1).array(), axis=d.axis(), descending=d.flag()),
    ),
    ("nonzero", ALL, lambda d: call(d.at_least(1).array())),
    ("searchsorted", ORDERED, searchsorted),
    ("unique_all unique_counts unique_values", ALL, lambda d: call(d.array())),
    ("unique_inverse", ALL, lambda d: call(np.nan_to_num(d.array()))),  # NaNs have no order.
    ("matmul linalg.matmul", NUMERIC, matmul),
    ("tensordot linalg.tensordot", NUMERIC, tensordot),
    ("vecdot linalg.vecdot", NUMERIC, lambda d: vectors(d, d.pick(0, 1, 4))),
    ("linalg.cross", NUMERIC, lambda d: vectors(d, 3)),
    (
        "linalg.outer",
        NUMERIC,
        lambda d: call(d.plain(d.sizes(1, 1)), d.other(d.sizes(1, 1), False)),
    ),
    (
        "linalg.diagonal linalg.trace",
        NUMERIC,
        lambda d: call(d.at_least(2).array(), offset=d.pick(0, 1, -2, 9)),
    ),
    ("linalg.cholesky", FLOAT, lambda d: call(d.positive_definite(), upper=d.flag())),
    ("linalg.eigh linalg.eigvalsh", FLOAT, lambda d: call(d.positive_definite())),
    (
        "linalg.det linalg.slogdet linalg.inv linalg.eig linalg.eigvals",
        FLOAT,
        lambda d: call(d.matrix(square=True)),
    ),
    ("linalg.matrix_power", FLOAT, lambda d: call(d.matrix(square=True), d.pick(-2, 0, 1, 3))),
    ("linalg.matrix_rank linalg.pinv", FLOAT, cutoff),
    ("linalg.qr", FLOAT, lambda d: call(d.matrix(), mode=d.pick("reduced", "complete"))),
    ("linalg.svd", FLOAT, lambda d: call(d.matrix(), full_matrices=d.flag())),
    ("linalg.svdvals", FLOAT, lambda d: call(d.matrix())),
    ("linalg.solve", FLOAT, solve),
    (
        "linalg.matrix_norm",
        FLOAT,
        lambda d: call(
            d.matrix(), keepdims=d.flag(), ord=d.pick("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)
        ),
    ),
    (
        "linalg.vector_norm",
        FLOAT,
        lambda d: reduction(
            d.at_least(0, empty=False), False, ord=d.pick(0, 1, 2, -1, 2.5, np.inf, -np.inf)
        ),
    ),
    ("fft.fft fft.ifft fft.irfft fft.hfft", COMPLEX, transform),
    ("fft.rfft fft.ihfft", REAL, transform),
    ("fft.fftn fft.ifftn fft.irfftn", COMPLEX, transform_several),
    ("fft.rfftn", REAL, transform_several),
    (
        "fft.fftfreq fft.rfftfreq",
        REAL,
        lambda d: call(d.pick(1, 4, 7), d=d.pick(1, 0.1), dtype=d.target()),
    ),
    (
        "fft.fftshift fft.ifftshift",
        FLOAT,
        lambda d: call(d.at_least(1).array(), axes=d.pick(None, d.axis(), d.axes(2))),
    ),
]
