"""Classifies samples with missing readings by their Mahalanobis distance to each class.

    python examples/mahalanobis.py              the UCI wine data, which scikit-learn ships
    python examples/mahalanobis.py table.npy    a row for each sample, with its class last

NaN or infinity marks a missing reading. A sample is judged on the readings that it has, so each
one needs the inverse of its own part of the covariance matrix.
"""

import argparse
import sys

import numpy as np

import flowjit as flow

RIDGE = 0.05  # Added to the variances, which keeps the covariance matrix invertible.
BATCH_ELEMENTS = 2**24
MAX_READINGS = 1024


def classify(train, labels, classes, test):
    """The nearest class for each row of `test`, and the squared distance to it."""
    missing = flow.isnan(train) | flow.isinf(train)
    low = train.masked_fill(missing, float("inf")).amin(0)
    spread = train.masked_fill(missing, -float("inf")).amax(0) - low
    spread.masked_fill_(spread == 0, 1)
    train, test = ((train - low) / spread).masked_fill_(missing, 0), (test - low) / spread

    means = flow.empty(classes, train.shape[1], dtype=train.dtype)
    for label in range(classes):
        rows = labels == label
        counts = (~missing[rows]).sum(0)
        means[label] = train[rows].sum(0) / counts.masked_fill_(counts == 0, 1)
    centred = (train - means[labels]).masked_fill_(missing, 0)
    identity = flow.eye(train.shape[1], dtype=train.dtype)
    covariance = centred.T @ centred / len(train) + RIDGE**2 * identity

    distances = flow.empty(len(test), classes, dtype=train.dtype)
    step = max(BATCH_ELEMENTS // (covariance.numel() + means.numel()), 1)
    for first in range(0, len(test), step):
        batch = test[first : first + step]
        absent = ~flow.isfinite(batch)[:, None]
        # With a row and column of the identity in its place, a missing reading drops out.
        own = flow.where(absent | absent.mT, identity, covariance)
        offsets = (batch[:, None] - means).masked_fill_(absent, 0)
        distances[first : first + step] = (offsets @ flow.linalg.inv(own) * offsets).sum(-1)
    return distances.argmin(1), distances.amin(1)


def distances_in_numpy(train, labels, classes, test):
    """The same distances, one sample at a time, with the missing readings actually removed."""
    train = np.ma.masked_invalid(train)
    low, spread = train.min(0).filled(np.nan), train.ptp(0).filled(np.nan)
    spread[spread == 0] = 1
    train, test = (train - low) / spread, (test - low) / spread
    means = np.array([train[labels == label].mean(0).filled(0) for label in range(classes)])
    centred = (train - means[labels]).filled(0)
    covariance = centred.T @ centred / len(train) + RIDGE**2 * np.eye(train.shape[1])
    distances = []
    for sample in test:
        has = np.isfinite(sample)
        offsets = (sample - means)[:, has].T
        distances.append((np.linalg.solve(covariance[has][:, has], offsets) * offsets).sum(0))
    return np.array(distances)


def wine():
    from sklearn.datasets import load_wine

    readings, labels = load_wine(return_X_y=True)
    readings[np.random.default_rng(0).random(readings.shape) < 0.15] = np.nan
    return np.column_stack([readings, labels])


def load(path):
    try:
        with open(path, "rb") as file:
            table = np.lib.format.read_array(file)
    except (OSError, ValueError, MemoryError) as error:
        sys.exit(f"{path} cannot be read as a .npy file: {error}")
    if table.dtype.kind not in "biuf" or table.ndim != 2 or len(table) < 4:
        sys.exit(
            f"{path} must hold 4 or more rows of real numbers, not {table.dtype} {table.shape}"
        )
    if not 1 <= table.shape[1] - 1 <= MAX_READINGS:
        sys.exit(f"{path} must have 1 to {MAX_READINGS} columns of readings, then the class")
    table = table.astype(np.float64)
    if not (np.isfinite(table[:, -1]) & (table[:, -1] == np.round(table[:, -1]))).all():
        sys.exit(f"{path}: the last column must hold each row's class, as a whole number")
    return table


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("table", nargs="?", help="a .npy file")
    path = parser.parse_args().table
    table = load(path) if path else wine()
    names, labels = np.unique(table[:, -1], return_inverse=True)
    readings = table[:, :-1]
    print(
        f"{path or 'The wine data, with some readings blanked at random'}: {len(table)} samples, "
        f"{len(names)} classes, {(~np.isfinite(readings)).mean():.0%} of the readings missing"
    )

    # Every other row of each class is for training.
    order = np.argsort(labels, kind="stable")
    x, y = flow.from_numpy(readings[order]), flow.from_numpy(labels[order])
    problem = x[::2], y[::2], len(names), x[1::2]
    nearest, distance = classify(*problem)
    print(f"Right on {(nearest == y[1::2]).sum().item()} of {len(nearest)} held-out samples")

    expected = distances_in_numpy(x[::2].numpy(), y[::2].numpy(), len(names), x[1::2].numpy())
    chosen = expected[np.arange(len(expected)), nearest.numpy()]
    if not all(
        np.allclose(ours, expected.min(1), rtol=1e-8) for ours in (distance.numpy(), chosen)
    ):
        sys.exit("The distances differ from NumPy's")
    print("The distances agree with NumPy's")

    print(
        f"\nOne of the kernels:\n\n{flow.dump(flow.masked_fill_, x, x.isnan(), 0, stage='kernel')}"
    )
    first = flow.cache.stats()
    classify(*problem)
    second = flow.cache.stats()
    print(f"First pass:  {first.compiled} kernels compiled, {first.loaded} loaded from the cache")
    print(
        f"Second pass: {second.compiled - first.compiled} compiled, "
        f"{second.reused - first.reused} launches reused"
    )


if __name__ == "__main__":
    main()
