"""The suites of single calls: who runs their cases, and the target for each case."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from benchmarks import attention, breadth, cases, fourier, fusion, layers, per_sample, recurrent


class Suite(NamedTuple):
    cases: Callable[[], Iterator[cases.Case]]
    least_speed: float | None
    peers: tuple[str, ...] = ("PyTorch",)
    ours: str = "flowjit"
    device: str = "cpu"
    least_share: float | None = None  # Of the machine's limit, for large cases.
    quick: str | None = None  # Matches the cases of a quick run.


_BOTH, _COMPILERS = ("PyTorch", "NumPy"), ("torch.compile", "jax.jit")

SUITES = {
    "headline": Suite(cases.headline, 0.95, _BOTH, least_share=0.85, quick="1001x777|inv.*x[48]$"),
    "matmul": Suite(cases.matmul, 0.85, _BOTH, least_share=0.9, quick="1024|333|batched"),
    "sweep": Suite(breadth.sweep, 0.7),
    "solvers": Suite(breadth.solvers, 3.0),
    "small": Suite(cases.small, 0.6, quick=""),
    "examples": Suite(breadth.examples, 1.0),
    "fusion": Suite(
        fusion.fusion, 0.9, _COMPILERS, "flow.compile", quick="(softmax|GELU) 1777|min-plus 400x"
    ),
    "tiny-fusion": Suite(fusion.tiny, 0.67, ("flowjit",), "flow.compile"),
    "attention": Suite(attention.cases, 1.0, quick="^512"),
    "layers": Suite(layers.convolutions, None),
    "recurrent": Suite(recurrent.cases, None, quick="LSTM, batch 32, length 35, hidden 128"),
    "fourier": Suite(fourier.cases, None, _BOTH, quick="256x1024"),
    "per-sample": Suite(per_sample.cases, 2.0, ours="flow.compile", quick="64-64"),
    "cuda-streaming": Suite(
        cases.cuda_streaming, None, device="cuda", least_share=0.85, quick="8192"
    ),
    "cuda-inverse": Suite(cases.cuda_inverse, 5.0, device="cuda", quick=""),
    "cuda-matmul": Suite(cases.cuda_matmul, 0.8, device="cuda", quick="square"),
    "cuda-half-matmul": Suite(cases.cuda_half_matmul, 0.8, device="cuda", quick="square 4096"),
    "cuda-attention": Suite(attention.cuda_cases, None, device="cuda"),
    "cuda-layers": Suite(layers.cuda_convolutions, None, device="cuda"),
    "cuda-sweep": Suite(breadth.cuda_sweep, None, device="cuda"),
}
