"""Activation layers: ReLU, GELU, softmax and the others."""

from flowjit.core.composite import require_rank
from flowjit.core.device import DeviceLike
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import DType
from flowjit.nn import functional as F
from flowjit.nn import init
from flowjit.nn.modules.attention import MultiheadAttention as MultiheadAttention
from flowjit.nn.modules.function_module import FunctionModule
from flowjit.nn.modules.module import Module
from flowjit.nn.modules.utils import empty_parameter, require_counts

__all__ = [
    "CELU", "ELU", "GELU", "GLU", "SELU", "Hardshrink", "Hardsigmoid", "Hardswish", "Hardtanh",
    "LeakyReLU", "LogSigmoid", "LogSoftmax", "Mish", "PReLU", "RReLU", "ReLU", "ReLU6", "SiLU",
    "Sigmoid", "Softmax", "Softmax2d", "Softmin", "Softplus", "Softshrink", "Softsign", "Tanh",
    "Tanhshrink", "Threshold",
]  # fmt: skip


def _softmax2d(input: Tensor) -> Tensor:
    """`softmax` over the channels of images."""
    require_rank("Softmax2d: input", input, 3, 4)
    return input.softmax(-3)


class _Shrink(FunctionModule):
    def extra_repr(self) -> str:
        return str(self.lambd)


# fmt: off
class ReLU(FunctionModule, of=F.relu): ...
class LeakyReLU(FunctionModule, of=F.leaky_relu): ...
class ELU(FunctionModule, of=F.elu): ...
class CELU(FunctionModule, of=F.celu): ...
class SELU(FunctionModule, of=F.selu): ...
class GELU(FunctionModule, of=F.gelu): ...
class GLU(FunctionModule, of=F.glu): ...
class SiLU(FunctionModule, of=F.silu): ...
class Mish(FunctionModule, of=F.mish): ...
class Hardtanh(FunctionModule, of=F.hardtanh): ...
class Hardsigmoid(FunctionModule, of=F.hardsigmoid, shown=""): ...
class Hardswish(FunctionModule, of=F.hardswish, shown=""): ...
class Softplus(FunctionModule, of=F.softplus): ...
class Softsign(FunctionModule, of=F.softsign): ...
class LogSigmoid(FunctionModule, of=F.logsigmoid): ...
class Sigmoid(FunctionModule, of=lambda input: F.sigmoid(input)): ...
class Tanh(FunctionModule, of=lambda input: F.tanh(input)): ...
class Softmax(FunctionModule, of=F.softmax, order="dim"): ...
class LogSoftmax(FunctionModule, of=F.log_softmax, order="dim"): ...
class Softmin(FunctionModule, of=F.softmin, order="dim"): ...
class Softmax2d(FunctionModule, of=_softmax2d): ...
class Hardshrink(_Shrink, of=F.hardshrink): ...
class Softshrink(_Shrink, of=F.softshrink): ...
class Tanhshrink(FunctionModule, of=F.tanhshrink): ...
class Threshold(FunctionModule, of=F.threshold): ...
class RReLU(FunctionModule, of=F.rrelu): ...
# fmt: on


class ReLU6(Hardtanh):
    """`Hardtanh` from 0 to 6."""

    def __init__(self, inplace: bool = False) -> None:
        super().__init__(0.0, 6.0, inplace)

    def __setstate__(self, state: dict[str, object]) -> None:
        """An older pickle has no limits."""
        vars(self).update({"min_val": 0.0, "max_val": 6.0} | state)

    def extra_repr(self) -> str:
        return "inplace=True" if self.inplace else ""


class PReLU(Module):
    """A leaky ReLU that learns its slope, or one for each channel."""

    def __init__(
        self,
        num_parameters: int = 1,
        init: float = 0.25,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        require_counts(self, num_parameters=num_parameters)
        self.num_parameters, self.init = num_parameters, init
        self.weight = empty_parameter(num_parameters, device, dtype)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init.constant_(self.weight, self.init)

    def forward(self, input: Tensor) -> Tensor:
        return F.prelu(input, self.weight)

    def extra_repr(self) -> str:
        return f"num_parameters={self.num_parameters}"
