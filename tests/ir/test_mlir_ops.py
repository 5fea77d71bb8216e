"""`mlir-opt` verifies and lowers the MLIR of every op, and `mlir-runner` gives our results."""

import random

import pytest

import flowjit as flow
from flowjit.compiler.fake_mode import FakeMode
from flowjit.compiler.sources import leaves
from flowjit.core.modes import dispatch_mode
from flowjit.core.registry import OPS
from flowjit.ir import dtypes
from flowjit.tools.precompile import has_gradient
from tests import mlir
from tests.samples import Replayed, Samples
from tests.support import FULL, SEED, registered, some

pytestmark = [pytest.mark.slow, pytest.mark.mostly_interpreted(period=None)]


class _Recorded(Samples):
    """Keeps the tensors that an op's examples ask for."""

    def __init__(self, dtype):
        super().__init__(dtype, seed=SEED)
        self.made = []

    def _tensor(self, data):
        with dispatch_mode(None):
            self.made.append(flow.tensor(data))
        return self.made[-1]


def examples(name, dtype, backward):
    """A function that calls an op's examples, or takes their gradients, and its arguments."""
    entry, recorded = OPS[name], _Recorded(dtype)
    with dispatch_mode(FakeMode()):
        entry.examples(entry.function, recorded)

    def forward(tensors):
        found = entry.examples(entry.function, Replayed(dtype, tensors))
        return [x for _, x in leaves(found, "") if isinstance(x, flow.Tensor)]

    def gradients(tensors):
        own = [x.clone().requires_grad_(x.is_floating_point()) for x in tensors]
        results = [x for x in forward([x.clone() for x in own]) if x.requires_grad]
        wanted = [x for x in own if x.requires_grad]
        return flow.autograd.grad(results, wanted, [x.detach() for x in results], allow_unused=True)

    return gradients if backward else forward, recorded.made


def capture(name, dtype, backward):
    flow.manual_seed(0)  # The state of the new generator that an example may draw from.
    return mlir.capture(*examples(name, dtype, backward))


def _batches(cases, size):
    """One run of `mlir-opt` takes a whole batch."""
    parts = (cases[k : k + size] for k in range(0, len(cases), size))
    return [pytest.param(x, id=x[0] if isinstance(x[0], str) else "-".join(x[0])) for x in parts]


def _lower(names, backward):
    texts = {}
    for name in names:
        takes = [x for x in OPS[name].dtypes if x.is_floating_point or not backward]
        for dtype in takes if FULL else [random.Random(f"{SEED} {name}").choice(takes)]:
            texts[name, dtype] = mlir.text_of(*examples(name, dtype, backward))
            assert "\n    // " in texts[name, dtype], f"{name} has no statement"
    mlir.lower(texts)


@pytest.mark.parametrize("names", _batches(list(OPS), 4 if FULL else 20))
def test_every_op_is_verified_and_lowered(names):
    _lower(names, backward=False)


@pytest.mark.parametrize("cases", _batches(registered(take=16), 8))
def test_an_op_gives_our_results(cases):
    for name, dtype in cases:
        captured = capture(name, dtypes.by_name(dtype), backward=False)
        # Sums are added in another order, and `exp` and the like come from another library.
        mlir.check({(name, dtype): captured}, ulps=50 if name.startswith("linalg.") else 8)


@pytest.mark.parametrize("names", _batches(some(filter(has_gradient, OPS), 8), 4))
def test_a_backward_pass_is_lowered_and_gives_our_results(names):
    _lower(names, backward=True)
    # A gradient may be a small difference of large sums, as in attention. In float64 its rounding
    # errors are still far below any mistake: this allows 1e-12 of the largest element.
    mlir.check({name: capture(name, dtypes.F64, backward=True) for name in names}, ulps=2**12)
