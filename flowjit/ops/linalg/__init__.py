"""The ops of `flowjit.linalg`."""
