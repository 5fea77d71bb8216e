"""The three IR levels (`graph`, `kernel`, `loops`) and the scalar language that they share.

Nothing here depends on a device, an op name or a Tensor. `docs/reference/ir.md` describes the IR.
"""

__all__: list[str] = []
