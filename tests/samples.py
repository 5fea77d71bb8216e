"""Real tensors for the registry's examples."""

import numpy as np

import flowjit as flow
from flowjit.ir import dtypes


class Samples:
    def __init__(self, dtype, device="cpu", seed=0):
        self.device = device
        self.dtype, self.rng = dtype, np.random.default_rng(seed)

    def __call__(self, *shape, dtype=None):
        dtype = dtype or self.dtype
        if dtype is flow.bool:
            return self._tensor(np.asarray(self.rng.random(shape) < 0.5) if shape else True)
        values = self.rng.uniform(1, 3.9, shape)
        return self._tensor(np.asarray(values).astype(dtypes.to_numpy(dtype)))

    def positions(self, *shape, below):
        return self._tensor(self.rng.permutation(below)[: np.prod(shape)].reshape(shape))

    def invertible(self, batch, order):
        """Multiples of 1/16, so that its product with its transpose is exact in any order."""
        noise = (np.floor(8 * self.rng.standard_normal((batch, order, order))) + 0.5) / 8
        strong = noise + 2 * order * np.eye(order)
        return self._tensor(strong[:, ::-1].astype(dtypes.to_numpy(self.dtype)))

    def _tensor(self, data):
        return flow.tensor(data, device=self.device)


class Replayed(Samples):
    """Gives these tensors, in order."""

    def __init__(self, dtype, tensors):
        super().__init__(dtype)
        self.tensors = iter(tensors)

    def _tensor(self, data):
        return next(self.tensors)
