"""`gradcheck` and `gradgradcheck`, which compare gradients with finite differences."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from flowjit.autograd.api import grad
from flowjit.core.autograd_graph import requires_grad
from flowjit.core.grad_mode import enable_grad
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import F64
from flowjit.ops.creation import tensor
from flowjit.ops.shape.complex_views import view_as_real

if TYPE_CHECKING:
    from numpy.typing import NDArray


class GradcheckError(RuntimeError):
    """A gradient differs from its finite differences."""


def _as_tuple(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, tuple | list) else (given,)


def _floats(returned: Any) -> list[Tensor]:
    return [x for x in _as_tuple(returned) if isinstance(x, Tensor) and x.dtype.is_differentiable]


def _reals(tensor: Tensor) -> Tensor:
    return view_as_real(tensor) if tensor.is_complex() else tensor


def _flat(tensors: Sequence[Tensor]) -> NDArray[np.float64]:
    arrays = (_reals(x).numpy(force=True).astype(np.float64).ravel() for x in tensors)
    return np.concatenate([[], *arrays])


def _numerical_jacobian(
    evaluate: Callable[[], list[Tensor]], input: Tensor, eps: float
) -> list[NDArray[np.float64]]:
    """A row for each element of `input`, which is perturbed in place and then restored."""
    rows, memory = [], _reals(input.data)
    for index in np.ndindex(*memory.shape):
        start, sides = memory[index].item(), []
        try:
            for step in (eps, -eps):
                memory[index] = start + step
                sides.append(_flat(evaluate()))
        finally:
            memory[index] = start
        rows.append((sides[0] - sides[1]) / (2 * eps))
    return rows


def _analytical_jacobian(outputs: list[Tensor], inputs: list[Tensor]) -> list[NDArray[np.float64]]:
    """A column for each element of the outputs: its gradient, from backward."""
    columns = []
    for output in map(_reals, outputs):
        for index in np.ndindex(*output.shape):
            if requires_grad(output):
                found = grad(output[index], inputs, retain_graph=True, materialize_grads=True)
                columns.append(_flat(found))
            else:
                columns.append(np.zeros(sum(_reals(x).numel() for x in inputs)))
    return columns


@enable_grad()
def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    """Whether backward gives the Jacobian of `func` at `inputs`, which should be float64.

    A complex number counts as its two parts.
    """
    given = _as_tuple(inputs)
    differentiable = [x for x in given if requires_grad(x)]
    if not differentiable:
        raise ValueError("gradcheck: no input requires a gradient")
    if any(x.dtype.real is not F64 for x in differentiable):
        warnings.warn("gradcheck: inputs that are not float64 are likely to fail", stacklevel=3)
    columns = _analytical_jacobian(_floats(func(*given)), differentiable)
    rows = [
        row
        for x in differentiable
        for row in _numerical_jacobian(lambda: _floats(func(*given)), x, eps)
    ]
    shape = len(rows), len(columns)
    analytic, numeric = np.reshape(columns, shape[::-1]).T, np.reshape(rows, shape)
    wrong = np.argwhere(~np.isclose(analytic, numeric, rtol, atol))
    if len(wrong) and raise_exception:
        row, column = wrong[0]
        raise GradcheckError(
            f"gradcheck: Jacobian mismatch at {len(wrong)} places. For element {column} of the "
            f"outputs and {row} of the inputs, backward gives {analytic[row, column]}, and finite "
            f"differences give {numeric[row, column]}"
        )
    return not len(wrong)


def _random_like(model: Tensor, rng: np.random.Generator) -> Tensor:
    values: Any = rng.uniform(-1, 1, model.shape)
    values = values + 1j * rng.uniform(-1, 1, model.shape) if model.is_complex() else values
    return tensor(values, dtype=model.dtype, device=model.device, requires_grad=True)


@enable_grad()
def gradgradcheck(
    func: Callable[..., Any], inputs: Any, grad_outputs: Any = None, **options: Any
) -> bool:
    """`gradcheck` of the gradient of `func`, with respect to `inputs` and `grad_outputs`."""
    given = _as_tuple(inputs)
    if grad_outputs is None:
        rng = np.random.default_rng(0)
        grad_outputs = [_random_like(x, rng) for x in _floats(func(*given)) if requires_grad(x)]

    def gradients(*values: Any) -> tuple[Tensor, ...]:
        arguments, grad_outputs = values[: len(given)], values[len(given) :]
        outputs = [x for x in _floats(func(*arguments)) if requires_grad(x)]
        differentiable = [x for x in arguments if requires_grad(x)]
        return grad(
            outputs, differentiable, grad_outputs, create_graph=True, materialize_grads=True
        )

    return gradcheck(gradients, (*given, *_as_tuple(grad_outputs)), **options)
