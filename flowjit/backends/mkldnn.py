"""A back end of PyTorch that flowjit does not use."""

__all__ = ["is_available"]


def is_available() -> bool:
    return False
