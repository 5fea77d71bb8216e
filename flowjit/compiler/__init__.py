"""`flow.compile`: traces the ops of a function, and runs them as one fused program."""

from flowjit.core.modes import is_exporting

__all__ = ["is_exporting"]
