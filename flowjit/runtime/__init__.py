"""Runs programs: the kernel cache, memory, threads and the launch path."""

__all__: list[str] = []
