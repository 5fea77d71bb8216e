"""Attention with its backward pass, against PyTorch's fused kernel."""

from collections.abc import Iterator
from typing import Any

from benchmarks.cases import Case, floats, in_dtype
from benchmarks.rehearsal import sized

# The batch, the heads, the tokens and the size of a head.
_SHAPES = (8, 12, 128, 32), (2, 12, 512, 64), (1, 4, 2048, 128), (1, 2, 8192, 64)


def _case(shape: tuple[int, int, int, int], causal: bool) -> Case:
    def run(lib: Any, *given: Any) -> Any:
        leaves = [x.detach().requires_grad_() for x in given[:3]]
        mixed = lib.nn.functional.scaled_dot_product_attention(*leaves, is_causal=causal)
        return mixed.detach(), *lib.autograd.grad(mixed, leaves, given[3])

    batch, heads, tokens, size = shape
    # Seven products, since the backward pass computes the scores again.
    flops = 14 * batch * heads * tokens**2 * size // (1 + causal)
    name = f"{tokens} tokens, {batch * heads} heads of {size}" + ", causal" * causal
    return Case(name, floats(*[shape] * 4), run, flops=flops)


def cases() -> Iterator[Case]:
    return (_case(shape, causal) for shape in _SHAPES for causal in (False, True))


def cuda_cases() -> Iterator[Case]:
    shapes = sized([(8, 12, 1024, 64), (1, 16, 4096, 128)], [(1, 2, 20, 64), (1, 1, 20, 128)])
    for dtype in ("float32", "float16", "bfloat16"):
        for shape, causal in zip(shapes, (False, True), strict=True):
            yield in_dtype(_case(shape, causal), dtype)
