"""Lowers kernels to machine code: schedules (`cpu`, `cuda`) and the Numba emitter (`numba`).

Nothing here knows an op name or a Tensor. Only the compilers in `numba` and its `typing` module
import Numba.
"""

__all__: list[str] = []
