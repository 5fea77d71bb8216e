"""As in `torch.nn.parameter`."""

from flowjit.ops.parameter import Parameter

__all__ = ["Parameter"]
