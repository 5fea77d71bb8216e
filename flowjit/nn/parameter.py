"""As in `torch.nn.parameter`."""

from flowjit.core.parameter import Parameter

__all__ = ["Parameter"]
