"""From kernels to machine code: schedules (`cpu`) and the Numba emitter (`numba`).

Nothing here knows an op name or a Tensor. Only `numba.compiler` and `numba.typing` import Numba.
"""

__all__: list[str] = []
