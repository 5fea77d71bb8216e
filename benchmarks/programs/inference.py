"""Programs whose shapes change at every call.

Each function returns a function of tensors, and an endless supply of its arguments.
"""

from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import numpy as np

import flowjit as torch
import flowjit.nn.functional as F
from benchmarks.programs.training import Transformer, normal, seeded
from flowjit import nn

Calls = tuple[Callable[..., Any], Iterator[tuple[Any, ...]]]


def group_statistics(rng: np.random.Generator) -> Calls:
    """The groups of a table, no two of which have the same number of rows."""
    table = normal(rng, 6000, 16)

    def statistics(rows: Any) -> Any:
        scores = (rows - rows.mean(0)) / (rows.std(0) + 1e-6)
        covariance = scores.T @ scores / len(rows)
        return covariance.abs().sum() + scores.abs().amax(0).sum() + (scores > 2).float().mean()

    return statistics, ((table[:n],) for n in (20 + rng.permutation(5000)).tolist())


def encoder(rng: np.random.Generator) -> Calls:
    """A two-layer encoder, on batches of which no two have the same size and length."""
    model = seeded(Transformer(2, 64, 160, causal=False), rng).eval()
    ids = torch.tensor(rng.integers(0, 256, (4, 160)))
    sizes = [(1 + k % 4, 8 + k // 4) for k in rng.permutation(4 * 150).tolist()]
    return lambda x: model(x).mean(1).norm(), ((ids[:b, :n].contiguous(),) for b, n in sizes)


def _rotated(x: Any, cos: Any, sin: Any) -> Any:
    first, second = x.chunk(2, dim=-1)
    return x * cos + torch.cat([-second, first], dim=-1) * sin


class LlamaLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first_norm, self.second_norm = nn.RMSNorm(576, 1e-5), nn.RMSNorm(576, 1e-5)
        self.q, self.out = nn.Linear(576, 576, bias=False), nn.Linear(576, 576, bias=False)
        self.k, self.v = nn.Linear(576, 192, bias=False), nn.Linear(576, 192, bias=False)
        self.gate, self.up = nn.Linear(576, 1536, bias=False), nn.Linear(576, 1536, bias=False)
        self.down = nn.Linear(1536, 576, bias=False)

    def forward(self, x: Any, cos: Any, sin: Any, cache: list[Any]) -> Any:
        h = self.first_norm(x)
        q, k, v = (f(h).view(1, 1, -1, 64).transpose(1, 2) for f in (self.q, self.k, self.v))
        cache[0] = torch.cat([cache[0], _rotated(k, cos, sin)], dim=2)
        cache[1] = torch.cat([cache[1], v], dim=2)
        keys, values = (part.repeat_interleave(3, dim=1) for part in cache)
        mixed = F.scaled_dot_product_attention(_rotated(q, cos, sin), keys, values)
        x = x + self.out(mixed.transpose(1, 2).reshape(1, 1, 576))
        h = self.second_norm(x)
        return x + self.down(F.silu(self.gate(h)) * self.up(h))


def llama(rng: np.random.Generator) -> Calls:
    """One token of a Llama of 135 million parameters, whose cache grows by `cat`."""
    layers = seeded(nn.ModuleList(LlamaLayer() for _ in range(30)), rng)
    tokens, norm = seeded(nn.Embedding(49152, 576), rng), nn.RMSNorm(576, 1e-5)
    caches = [[normal(rng, 1, 3, 32, 64) for _ in "kv"] for _ in layers]
    frequencies = torch.tensor(np.tile(1e4 ** -np.arange(0, 1, 1 / 32, np.float32), 2))

    def decode(token: Any) -> Any:
        angles = caches[0][0].shape[2] * frequencies
        x, cos, sin = tokens(token), angles.cos(), angles.sin()
        for layer, cache in zip(layers, caches, strict=True):
            x = layer(x, cos, sin, cache)
        return F.linear(norm(x), tokens.weight).norm()

    return decode, ((torch.tensor([[k]]),) for k in count())
