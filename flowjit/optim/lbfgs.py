"""Limited-memory BFGS, after chapters 3 and 7 of Nocedal and Wright's Numerical Optimization."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

from flowjit.core.composite import require_choice
from flowjit.core.grad_mode import enable_grad, no_grad
from flowjit.core.tensor import Tensor
from flowjit.ops.shape.cat_split import cat
from flowjit.optim.optimizer import Closure, Group, Optimizer
from flowjit.runtime.interrupts import interrupts_deferred

# The constants c1 and c2 of the Wolfe conditions: sufficient decrease, and curvature.
_WOLFE_C1, _WOLFE_C2 = 1e-4, 0.9
_MIN_CURVATURE = 1e-10


class _Trial(NamedTuple):
    length: float
    loss: float
    slope: float
    grad: Tensor


def _cubic_minimum(a: _Trial, b: _Trial, low: float, high: float) -> float:
    """The minimum of the cubic that interpolates both trials, or the midpoint if it has none."""
    gap = b.length - a.length
    d1 = a.slope + b.slope - 3 * (b.loss - a.loss) / gap
    square = d1 * d1 - a.slope * b.slope
    root = math.copysign(math.sqrt(square), gap) if square >= 0 else math.nan
    found = b.length - gap * (b.slope + root - d1) / (b.slope - a.slope + 2 * root or math.nan)
    return min(max(found, low), high) if math.isfinite(found) else (low + high) / 2


def _line_search(
    attempt: Callable[[float], _Trial], start: _Trial, length: float, shortest: float, trials: int
) -> _Trial:
    """A trial that meets the strong Wolfe conditions, or else the best that was found."""
    best, beyond = start, None  # Once both are set, they bracket a minimum.
    for _ in range(trials):
        trial, before = attempt(length), best
        armijo_bound = start.loss + _WOLFE_C1 * length * start.slope
        if not (trial.loss <= armijo_bound and (best is start or trial.loss < best.loss)):
            beyond = trial
        elif abs(trial.slope) <= -_WOLFE_C2 * start.slope:
            return trial
        else:
            onward = 1 if beyond is None else beyond.length - best.length
            best, beyond = trial, best if trial.slope * onward >= 0 else beyond
        if beyond is None:
            length = _cubic_minimum(before, trial, 1.1 * length, 10 * length)
            continue
        low, high = sorted((best.length, beyond.length))
        if high - low <= max(shortest, high * 1e-14):
            break
        length = _cubic_minimum(best, beyond, low + (high - low) / 10, high - (high - low) / 10)
    return best


def _direction(grad: Tensor, state: dict[str, Any], history_size: int) -> Tensor:
    """Adds the last step to the history, and finds the direction by the two-loop recursion."""
    if "d" not in state:
        state.update(old_dirs=[], old_stps=[], ro=[], H_diag=1.0)
        return -grad
    changes, steps, weights = history = [state[name] for name in ("old_dirs", "old_stps", "ro")]
    change, step = grad - state["prev_flat_grad"], state["d"] * state["t"]
    if (curvature := float(change.dot(step))) > _MIN_CURVATURE:
        for kept, new in zip(history, (change, step, 1 / curvature), strict=True):
            kept[:] = [*kept, new][-history_size:]
        state["H_diag"] = curvature / float(change.dot(change))
    result, alphas = -grad, []
    for change, step, weight in zip(changes[::-1], steps[::-1], weights[::-1], strict=True):
        alphas.append(float(step.dot(result)) * float(weight))
        result.add_(change, alpha=-alphas[-1])
    result.mul_(state["H_diag"])
    for change, step, weight in zip(changes, steps, weights, strict=True):
        result.add_(step, alpha=alphas.pop() - float(change.dot(result)) * float(weight))
    return result


def _next_state(state: dict[str, Any], grad: Tensor, loss: float, group: Group) -> dict[str, Any]:
    """Works on a copy, so that an error leaves the optimiser's state intact."""
    state = {name: list(x) if isinstance(x, list) else x for name, x in state.items()}
    state["n_iter"] = state.get("n_iter", 0) + 1
    direction, length = _direction(grad, state, group["history_size"]), float(group["lr"])
    if state["n_iter"] == 1:
        length *= min(1.0, 1 / float(grad.abs().sum()))
    return state | {"d": direction, "t": length, "prev_flat_grad": grad, "prev_loss": loss}


class LBFGS(Optimizer):
    """`step` takes a closure that clears the gradients, calls backward and returns the loss."""

    def __init__(
        self,
        params: Iterable[Any],
        lr: float = 1,
        max_iter: int = 20,
        max_eval: int | None = None,
        tolerance_grad: float = 1e-7,
        tolerance_change: float = 1e-9,
        history_size: int = 100,
        line_search_fn: str | None = None,
    ) -> None:
        defaults = {
            "lr": lr,
            "max_iter": max_iter,
            "max_eval": max_iter * 5 // 4 if max_eval is None else max_eval,
            "tolerance_grad": tolerance_grad,
            "tolerance_change": tolerance_change,
            "history_size": history_size,
            "line_search_fn": line_search_fn,
        }
        super().__init__(params, defaults)
        if len(self.param_groups) != 1:
            raise ValueError(f"LBFGS: takes one parameter group, not {len(self.param_groups)}")

    def _check(self, group: Group) -> None:
        if not (group["lr"] >= 0 and group["history_size"] > 0):
            raise ValueError(
                "LBFGS: lr must not be negative and history_size must be positive, but they are "
                f"{group['lr']} and {group['history_size']}"
            )
        require_choice("LBFGS: line_search_fn", group["line_search_fn"], None, "strong_wolfe")

    @no_grad()
    def step(self, closure: Closure | None = None) -> Any:
        """Takes up to `max_iter` steps, and returns the loss from before them."""
        if closure is None:
            raise TypeError("LBFGS: step needs a closure that computes the loss")
        group, find_loss = self.param_groups[0], enable_grad()(closure)
        params, tolerance = group["params"], group["tolerance_change"]
        state = self.state[params[0]]
        last_evaluation = state.setdefault("func_evals", 0) + group["max_eval"]

        def evaluated() -> tuple[Any, Tensor]:
            state["func_evals"] += 1
            loss = find_loss()
            return loss, cat(
                [(x.new_zeros(x.shape) if x.grad is None else x.grad).reshape(-1) for x in params]
            )

        @interrupts_deferred()
        def move(origin: Tensor, length: float) -> None:
            moved = origin.add(state["d"], alpha=length).split([x.numel() for x in params])
            for parameter, values in zip(params, moved, strict=True):
                parameter.copy_(values.view(parameter.shape))

        def attempt(origin: Tensor, length: float) -> _Trial:
            move(origin, length)
            loss, grad = evaluated()
            return _Trial(length, float(loss), float(grad.dot(state["d"])), grad)

        first_loss, grad = evaluated()
        loss = float(first_loss)
        for remaining in reversed(range(group["max_iter"])):
            if grad.abs().amax() <= max(group["tolerance_grad"], 0):
                break
            state.update(_next_state(state, grad, loss, group))
            direction, length = state["d"], state["t"]
            start = _Trial(0.0, loss, float(grad.dot(direction)), grad)
            if start.slope > -tolerance:
                break
            origin, reach = cat([x.reshape(-1) for x in params]), float(direction.abs().amax())
            if group["line_search_fn"] and length:
                # As in PyTorch, the first trial is on top of what is left of `max_eval`.
                trials = 1 + max(last_evaluation - state["func_evals"], 0)
                search = partial(_line_search, partial(attempt, origin), start)
                trial = search(length, tolerance / reach, trials)
                move(origin, trial.length)
            elif remaining:
                trial = attempt(origin, length)
            else:
                move(origin, length)
                break
            state["t"], loss, _, grad = trial
            stalled = reach * trial.length <= tolerance or abs(loss - start.loss) < tolerance
            if stalled or state["func_evals"] >= last_evaluation:
                break
        return first_loss
