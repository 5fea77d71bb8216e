"""Linear algebra, as in `torch.linalg`."""

from flowjit.core.errors import LinAlgError
from flowjit.ops.inverse import inv, inv_ex
from flowjit.ops.products import matmul

__all__ = ["LinAlgError", "inv", "inv_ex", "matmul"]
