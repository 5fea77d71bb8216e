"""Random index expressions."""

import numpy as np


def _slice(rng, extent, negative):
    start, stop = (
        None if rng.random() < 0.4 else int(rng.integers(-extent - 2, extent + 3)) for _ in "ab"
    )
    return slice(start, stop, [None, 1, 2, 3, -1, -2][rng.integers(6 if negative else 4)])


def random_index(rng, shape, arrays=False, ints=True, negative=True):
    """A valid index, whose arrays are NumPy's."""
    items, dim, skipped = [], 0, False
    # All arrays broadcast to this. A mask counts as its number of true elements.
    common = tuple(rng.choice([0, 1, 2, 3, 5, 40], rng.integers(1, 3)))
    while dim < len(shape) and rng.random() < 0.9:
        kind, extent = (
            rng.choice(["int", "slice", "none", "skip", "array", "array", "mask"]),
            shape[dim],
        )
        if kind == "int" and ints and extent:
            items.append(int(rng.integers(-extent, extent)))
        elif kind == "array" and arrays and extent:
            items.append(rng.integers(-extent, extent, common[rng.integers(len(common)) :]))
        elif (
            kind == "mask"
            and arrays
            and np.prod(covered := shape[dim : dim + rng.integers(1, 3)]) >= common[-1]
        ):
            size = int(np.prod(covered))
            items.append((rng.permutation(size) < common[-1]).reshape(covered))
            dim += len(covered) - 1
        elif kind == "none":
            items.append(None)
            dim -= 1
        elif kind == "skip" and not skipped:
            items.append(...)
            skipped, dim = True, dim + int(rng.integers(0 if ints else 1, len(shape) - dim + 1)) - 1
        else:
            items.append(_slice(rng, extent, negative))
        dim += 1
    return (*items, *[slice(None)] * (len(shape) - dim) * skipped)


def as_tensors(rng, index, convert):
    return tuple(
        convert(x) if isinstance(x, np.ndarray) and rng.random() < 0.7 else x for x in index
    )
