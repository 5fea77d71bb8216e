"""Function transforms, as in `torch.func`. They compose with each other and with `compile`."""

from flowjit._pickling import publish as _publish
from flowjit.func._derivatives import grad, grad_and_value, jvp, linearize, vjp
from flowjit.func._jacobians import hessian, jacfwd, jacrev
from flowjit.func._modules import functional_call, stack_module_state
from flowjit.func._vmap import vmap

__all__ = [
    "functional_call",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "linearize",
    "stack_module_state",
    "vjp",
    "vmap",
]

_publish(__name__)
