"""Automatic differentiation, as in `torch.autograd`."""

from flowjit._pickling import publish as _publish
from flowjit.autograd import functional, views  # noqa: F401  (It sets the rules of views.)
from flowjit.autograd.api import backward, grad
from flowjit.autograd.function import Function
from flowjit.autograd.gradcheck import GradcheckError, gradcheck, gradgradcheck
from flowjit.core.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled

__all__ = [
    "Function",
    "GradcheckError",
    "backward",
    "enable_grad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "no_grad",
    "set_grad_enabled",
]

_publish(__name__)
