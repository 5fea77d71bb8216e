"""The three small training programs for `jax.jit`, on the weights and batches of `training.py`."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

_BETAS, _EPSILON = (0.9, 0.999), 1e-8


def _perceptron(weights: list[Any], x: Any) -> Any:
    for k in range(0, len(weights), 2):
        x = (jnp.tanh(x) if k else x) @ weights[k].T + weights[k + 1]
    return x


def policy(weights: list[Any], states: Any, actions: Any, advantages: Any) -> Any:
    logs = jax.nn.log_softmax(_perceptron(weights, states))
    taken = jnp.take_along_axis(logs, actions[:, None], 1)[:, 0]
    return -(taken * advantages).mean() + 0.01 * (jnp.exp(logs) * logs).sum(-1).mean()


def recurrent(weights: list[Any], sequence: Any, targets: Any) -> Any:
    def cell(state: Any, x: Any) -> tuple[Any, None]:
        x_reset, x_update, x_new = jnp.split(_perceptron(weights[:2], x), 3, 1)
        h_reset, h_update, h_new = jnp.split(_perceptron(weights[2:4], state), 3, 1)
        reset, update = jax.nn.sigmoid(x_reset + h_reset), jax.nn.sigmoid(x_update + h_update)
        return (1 - update) * jnp.tanh(x_new + reset * h_new) + update * state, None

    state, _ = jax.lax.scan(cell, jnp.zeros((sequence.shape[1], weights[2].shape[1])), sequence)
    return ((_perceptron(weights[4:], state) - targets) ** 2).mean()


def physics(weights: list[Any], x: Any, t: Any) -> Any:
    def u(x: Any, t: Any) -> Any:
        return _perceptron(weights, jnp.stack([x, t]))[0]

    def residual(x: Any, t: Any) -> Any:
        u_x, u_t = jax.grad(u, 0), jax.grad(u, 1)
        return u_t(x, t) + u(x, t) * u_x(x, t) - 0.01 / math.pi * jax.grad(u_x)(x, t)

    return (jax.vmap(residual)(x[:, 0], t[:, 0]) ** 2).mean()


def stepper(name: str, training: Any) -> Callable[[], Any]:
    """A function that takes one step of AdamW with `training`'s settings, and returns the loss."""
    group, max_norm = training.optimizer.param_groups[0], training.max_norm
    weights = [jnp.array(x.detach().numpy()) for x in group["params"]]
    batch = [jnp.array(x.numpy()) for x in training.batch]

    def update(count: Any, weight: Any, mean: Any, square: Any, grad: Any) -> tuple[Any, ...]:
        mean = _BETAS[0] * mean + (1 - _BETAS[0]) * grad
        square = _BETAS[1] * square + (1 - _BETAS[1]) * grad**2
        spread = jnp.sqrt(square / (1 - _BETAS[1] ** count)) + _EPSILON
        change = mean / (1 - _BETAS[0] ** count) / spread + group["weight_decay"] * weight
        return weight - group["lr"] * change, mean, square

    def step(state: Any, *batch: Any) -> Any:
        count, slots = state[0] + 1, state[1]
        loss, grads = jax.value_and_grad(globals()[name])([x[0] for x in slots], *batch)
        if max_norm:
            norm = jnp.sqrt(sum((x**2).sum() for x in grads))
            grads = [x * jnp.minimum(1, max_norm / (norm + 1e-6)) for x in grads]
        return (count, [update(count, *x, g) for x, g in zip(slots, grads, strict=True)]), loss

    compiled = jax.jit(step, donate_argnums=0)
    state = jnp.zeros(()), [(x, jnp.zeros_like(x), jnp.zeros_like(x)) for x in weights]

    def call() -> Any:
        nonlocal state
        state, loss = compiled(state, *batch)
        return loss.block_until_ready()

    return call
