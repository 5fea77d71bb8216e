"""Automatic differentiation, as in `torch.autograd`."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from flowjit._missing import module_getattr as _module_getattr
from flowjit._pickling import publish as _publish
from flowjit.autograd import views  # noqa: F401  (It sets the rules of views.)
from flowjit.autograd.anomaly_mode import detect_anomaly, set_detect_anomaly
from flowjit.autograd.api import backward, grad
from flowjit.autograd.function import Function
from flowjit.autograd.gradcheck import GradcheckError, gradcheck, gradgradcheck
from flowjit.autograd.variable import Variable
from flowjit.core.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled

__all__ = [
    "Function",
    "GradcheckError",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "inference_mode",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
]

if _TYPE_CHECKING:
    from flowjit.autograd import functional
else:
    __getattr__ = _module_getattr(__name__, "functional")


_publish(__name__)
