"""Who runs which cases, and the targets for them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from benchmarks import breadth, cases, fusion


class Suite(NamedTuple):
    cases: Callable[[], Iterator[cases.Case]]
    mean_target: float
    least_target: float
    peers: tuple[str, ...] = ("PyTorch", "NumPy")
    ours: str = "flowjit"
    device: str = "cpu"


_ON_A_GPU = {"peers": ("PyTorch",), "device": "cuda"}

SUITES = {
    "cuda-streaming": Suite(cases.cuda_streaming, 1.0, 1.0, **_ON_A_GPU),
    "cuda-inverse": Suite(cases.cuda_inverse, 3.0, 3.0, **_ON_A_GPU),
    "cuda-matmul": Suite(cases.cuda_matmul, 0.7, 0.7, **_ON_A_GPU),
    "headline": Suite(cases.headline, 2.5, 0.95),
    "matmul": Suite(cases.matmul, 1.1, 0.85),
    "sweep": Suite(breadth.sweep, 1.5, 0.7, ("PyTorch",)),
    "solvers": Suite(breadth.solvers, 3.0, 3.0, ("PyTorch",)),
    "examples": Suite(breadth.examples, 1.0, 1.0, ("PyTorch",)),
    "small": Suite(cases.small, 1.0, 0.6),
    "fusion": Suite(fusion.fusion, 1.2, 0.9, ("torch.compile", "jax.jit"), "flow.compile"),
    "tiny-fusion": Suite(fusion.tiny, 0.67, 0.67, ("flowjit",), "flow.compile"),
}
