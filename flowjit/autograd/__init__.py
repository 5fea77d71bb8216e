"""Automatic differentiation, as in `torch.autograd`."""

from flowjit.autograd.checking import GradcheckError, gradcheck, gradgradcheck
from flowjit.autograd.function import Function
from flowjit.core.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled
from flowjit.ops.gradients import backward, grad

__all__ = [
    "Function",
    "GradcheckError",
    "backward",
    "enable_grad",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "no_grad",
    "set_grad_enabled",
]
