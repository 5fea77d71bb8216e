"""Lowers kernels to machine code: schedules (`cpu`, `cuda`) and the Numba emitter (`numba`).

Nothing here knows an op name or a Tensor. Of the modules in `numba`, only `emit` can be imported
without importing Numba.
"""

__all__: list[str] = []
