"""The three IR levels (`graph`, `kernel`, `loops`) and the scalar language that they share.

Nothing here knows a device, an op name or a Tensor. `docs/architecture.md` has the overview.
"""

__all__: list[str] = []
