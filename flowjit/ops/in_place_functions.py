"""In-place methods under other names: as functions, such as `relu_(x)`, and as NumPy's names."""

from __future__ import annotations

from typing import Any

from flowjit.core import arguments
from flowjit.core.registry import public
from flowjit.core.tensor import Operand, Tensor
from flowjit.core.write_checks import check_cast, check_same_shape

_FUNCTIONS = """
abs acos acosh addmv arccos arccosh arcsin arcsinh arctan arctanh asin asinh atan atanh ceil clamp
clamp_max clamp_min clip conj_physical cos cosh deg2rad detach erf erfc exp exp2 expm1 fill fix
floor frac gcd i0 lcm ldexp log log10 log1p log2 logit nan_to_num neg negative rad2deg reciprocal
relu round rsqrt sigmoid sin sinc sinh sqrt square tan tanh trunc xlogy
"""
_METHODS = {
    **{f"arc{x}": f"a{x}" for x in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")},
    **{"greater": "gt", "greater_equal": "ge", "less": "lt", "less_equal": "le", "not_equal": "ne"},
    **{"swapaxes": "transpose", "swapdims": "transpose"},
}


def _list(form: str, name: str, method: str) -> None:
    def function(input: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        result: Tensor = getattr(arguments.tensor(name, "input", input), method)(*args, **kwargs)
        return result

    function.__doc__ = f"`Tensor.{method}`."
    public(form, name=name)(function)


for _name in _FUNCTIONS.split():
    _list("function", f"{_name}_", f"{_name}_")
for _name, _method in _METHODS.items():
    _list("method", f"{_name}_", f"{_method}_")


@public("method")
def polygamma_(self: Tensor, n: int) -> Tensor:
    """`polygamma`, in place."""
    return _write("polygamma_", self, self.clone().polygamma(n))


@public("method")
def mvlgamma_(self: Tensor, p: int) -> Tensor:
    """`mvlgamma`, in place."""
    return _write("mvlgamma_", self, self.clone().mvlgamma(p))


@public("method")
def float_power_(self: Tensor, exponent: Operand) -> Tensor:
    """`float_power`, in place. The tensor must have the result's dtype."""
    return _write("float_power_", self, self.clone().float_power(exponent))


def _write(op: str, target: Tensor, result: Tensor) -> Tensor:
    check_cast(op, result.dtype, target.dtype, exact=True)
    check_same_shape(op, result.shape, target.shape)
    return target.copy_(result)
