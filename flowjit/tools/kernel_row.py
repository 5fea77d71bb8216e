"""A row of a profile. `import flowjit` needs this public type, but not the profiler."""

from dataclasses import dataclass


@dataclass
class KernelRow:
    """The totals of one kernel."""

    name: str  # The ops that were fused into it.
    schedule: str
    device: str
    calls: int = 0
    seconds: float = 0.0
    bytes: int = 0
    flops: int = 0
    layer: str = ""  # The modules that called its ops, as a dump names them.

    def _rate(self, amount: int) -> str:
        return f"{amount / self.seconds / 1e9:.1f}" if amount and self.seconds else "-"
