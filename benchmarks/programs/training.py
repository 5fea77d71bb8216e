"""Eight training programs. Each function builds a model, its optimiser, a loss and one batch."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

import flowjit as torch
import flowjit.nn.functional as F
from flowjit import nn


class Training(NamedTuple):
    model: Any
    optimizer: Any
    loss: Callable[..., Any]  # Of the batch.
    batch: list[Any]
    max_norm: float | None = None  # For gradient clipping.

    def step(self, *batch: Any) -> Any:
        self.optimizer.zero_grad()
        loss = self.loss(*batch)
        loss.backward()
        if self.max_norm:
            nn.utils.clip_grad_norm_(self.model.parameters(), self.max_norm)
        self.optimizer.step()
        return loss.detach()


def normal(rng: np.random.Generator, *shape: int) -> Any:
    return torch.tensor(rng.standard_normal(shape, np.float32))


def seeded(model: Any, rng: np.random.Generator) -> Any:
    """Gives the model the same weights in every library."""
    with torch.no_grad():
        for name, x in model.named_parameters():
            if x.ndim > 1:
                x.copy_(normal(rng, *x.shape) / x[0].numel() ** 0.5)
            elif name.endswith("bias"):
                x.zero_()
    return model


def perceptron(sizes: list[int], activation: Any) -> Any:
    layers = []
    for k in range(len(sizes) - 1):
        layers += [nn.Linear(sizes[k], sizes[k + 1]), activation()]
    return nn.Sequential(*layers[:-1])


def _classifier(model: Any, optimizer: Any, inputs: Any, labels: Any) -> Training:
    def loss(x: Any, y: Any) -> Any:
        return F.cross_entropy(model(x).flatten(0, -2), y.flatten())

    return Training(model, optimizer, loss, [inputs, torch.tensor(labels)])


def policy(rng: np.random.Generator) -> Training:
    """A policy gradient with an entropy bonus, as in reinforcement learning."""
    model = seeded(perceptron([17, 64, 64, 6], nn.Tanh), rng)

    def loss(states: Any, actions: Any, advantages: Any) -> Any:
        logs = F.log_softmax(model(states), dim=-1)
        taken = logs.gather(1, actions[:, None]).squeeze(1)
        entropy = -(logs.exp() * logs).sum(-1).mean()
        return -(taken * advantages).mean() - 0.01 * entropy

    batch = [normal(rng, 64, 17), torch.tensor(rng.integers(0, 6, 64)), normal(rng, 64)]
    return Training(model, torch.optim.AdamW(model.parameters(), 3e-4), loss, batch, max_norm=0.5)


class Recurrent(nn.Module):
    def __init__(self, inputs: int, hidden: int) -> None:
        super().__init__()
        self.from_input = nn.Linear(inputs, 3 * hidden)
        self.from_state = nn.Linear(hidden, 3 * hidden)
        self.head = nn.Linear(hidden, 1)

    def forward(self, sequence: Any) -> Any:
        state = sequence.new_zeros(sequence.shape[1], self.head.in_features)
        for x in sequence:
            x_reset, x_update, x_new = self.from_input(x).chunk(3, dim=1)
            h_reset, h_update, h_new = self.from_state(state).chunk(3, dim=1)
            reset, update = torch.sigmoid(x_reset + h_reset), torch.sigmoid(x_update + h_update)
            state = (1 - update) * torch.tanh(x_new + reset * h_new) + update * state
        return self.head(state)


def recurrent(rng: np.random.Generator) -> Training:
    """A GRU cell over 30 steps."""
    model = seeded(Recurrent(16, 64), rng)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    batch = [normal(rng, 30, 32, 16), normal(rng, 32, 1)]
    return Training(model, optimizer, lambda x, y: F.mse_loss(model(x), y), batch)


def physics(rng: np.random.Generator) -> Training:
    """The residual of Burgers' equation, which has a second derivative."""
    model = seeded(perceptron([2, 32, 32, 32, 1], nn.Tanh), rng)

    def derivative(u: Any, x: Any) -> Any:
        return torch.autograd.grad(u, x, torch.ones_like(u), create_graph=True)[0]

    def loss(x: Any, t: Any) -> Any:
        x, t = x.detach().requires_grad_(), t.detach().requires_grad_()
        u = model(torch.cat([x, t], dim=1))
        u_x = derivative(u, x)
        residual = derivative(u, t) + u * u_x - 0.01 / math.pi * derivative(u_x, x)
        return residual.pow(2).mean()

    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    return Training(model, optimizer, loss, [normal(rng, 256, 1), normal(rng, 256, 1)])


class Block(nn.Module):
    """A pre-norm transformer block."""

    def __init__(self, width: int, heads: int, causal: bool) -> None:
        super().__init__()
        self.heads, self.causal = heads, causal
        self.first_norm, self.second_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = perceptron([width, 4 * width, width], nn.GELU)

    def forward(self, x: Any) -> Any:
        batch, length, width = x.shape
        q, k, v = (
            part.view(batch, length, self.heads, -1).transpose(1, 2)
            for part in self.qkv(self.first_norm(x)).split(width, dim=2)
        )
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=self.causal)
        x = x + self.out(mixed.transpose(1, 2).reshape(batch, length, width))
        return x + self.mlp(self.second_norm(x))


class Transformer(nn.Module):
    def __init__(
        self, layers: int, width: int, context: int, causal: bool = True, heads: int = 4
    ) -> None:
        super().__init__()
        self.tokens, self.positions = nn.Embedding(256, width), nn.Embedding(context, width)
        self.blocks = nn.Sequential(*(Block(width, heads, causal) for _ in range(layers)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, 256, bias=False)

    def forward(self, ids: Any) -> Any:
        x = self.tokens(ids) + self.positions(torch.arange(ids.shape[1]))
        return self.head(self.norm(self.blocks(x)))


def _gpt(rng: np.random.Generator, layers: int, batch: int, context: int) -> Training:
    model = seeded(Transformer(layers, 128, context), rng)
    text = rng.integers(0, 256, (batch, context + 1))
    optimizer = torch.optim.AdamW(model.parameters(), 3e-4)
    training = _classifier(model, optimizer, torch.tensor(text[:, :-1]), text[:, 1:])
    return training._replace(max_norm=1.0)


def gpt(rng: np.random.Generator) -> Training:
    return _gpt(rng, layers=4, batch=8, context=64)


def long_gpt(rng: np.random.Generator) -> Training:
    return _gpt(rng, layers=2, batch=1, context=1024)


def mlp(rng: np.random.Generator) -> Training:
    model = seeded(perceptron([784, 256, 256, 10], nn.ReLU), rng)
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    return _classifier(model, optimizer, normal(rng, 128, 784), rng.integers(0, 10, 128))


def digits(rng: np.random.Generator) -> Training:
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)),
    )
    optimizer = torch.optim.SGD(seeded(model, rng).parameters(), 1e-3, momentum=0.9)
    return _classifier(model, optimizer, normal(rng, 64, 1, 28, 28), rng.integers(0, 10, 64))


def _convolution(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> list:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False)
    return [layer, nn.BatchNorm2d(outputs), nn.ReLU6(inplace=True)]


class InvertedResidual(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, expansion: int) -> None:
        super().__init__()
        wide, self.skips = inputs * expansion, stride == 1 and inputs == outputs
        self.layers = nn.Sequential(
            *(_convolution(inputs, wide, 1) if expansion > 1 else []),
            *_convolution(wide, wide, 3, stride, groups=wide),
            *_convolution(wide, outputs, 1)[:-1],
        )

    def forward(self, x: Any) -> Any:
        return x + self.layers(x) if self.skips else self.layers(x)


# Table 2 of Sandler et al. (2018): expansion, channels, repeats and stride.
_MOBILENET_STAGES = [
    (1, 16, 1, 1),
    (6, 24, 2, 2),
    (6, 32, 3, 2),
    (6, 64, 4, 2),
    (6, 96, 3, 1),
    (6, 160, 3, 2),
    (6, 320, 1, 1),
]


def mobilenet(rng: np.random.Generator) -> Training:
    layers, inputs = _convolution(3, 32, 3, stride=2), 32
    for expansion, outputs, repeats, stride in _MOBILENET_STAGES:
        for k in range(repeats):
            layers.append(InvertedResidual(inputs, outputs, 1 if k else stride, expansion))
            inputs = outputs
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(1280, 100)
    model = seeded(nn.Sequential(*layers, *_convolution(inputs, 1280, 1), *head), rng)
    optimizer = torch.optim.SGD(model.parameters(), 1e-6, momentum=0.9)
    return _classifier(model, optimizer, normal(rng, 8, 3, 128, 128), rng.integers(0, 100, 8))
