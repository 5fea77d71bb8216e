"""A training step of a recurrent layer: forward, loss, backward and the optimiser."""

from collections.abc import Iterator
from typing import Any

from benchmarks.cases import Case, floats

# The batch, the length, the hidden size and the layers. The input is as wide as the state.
_SIZES = (32, 35, 128, 1), (64, 100, 128, 2), (32, 35, 200, 2), (64, 50, 256, 1), (32, 100, 512, 2)
_GATES = {"LSTM": 4, "GRU": 3}


def _case(kind: str, batch: int, length: int, hidden: int, layers: int) -> Case:
    made: dict[Any, Any] = {}

    def run(lib: Any, x: Any, target: Any, values: Any) -> Any:
        if lib not in made:
            model = getattr(lib.nn, kind)(hidden, hidden, layers)
            for k, parameter in enumerate(model.parameters()):
                own = values[k : k + parameter.numel()].view(parameter.shape)
                parameter.detach().copy_(own * (0.5 * hidden**-0.5))
            # The rate is so low that the result does not depend on how many steps were timed.
            made[lib] = model, lib.optim.Adam(model.parameters(), lr=1e-12)
        model, optimizer = made[lib]
        optimizer.zero_grad()
        loss = lib.nn.functional.mse_loss(model(x)[0], target)
        loss.backward()
        optimizer.step()
        return loss.detach(), model.weight_hh_l0.grad

    shape, weights = (length, batch, hidden), _GATES[kind] * hidden**2
    # Six products for each layer, but the first layer's input needs no gradient.
    flops = 2 * batch * length * weights * (6 * layers - 1)
    name = f"{kind}, batch {batch}, length {length}, hidden {hidden}, layers {layers}"
    return Case(name, floats(shape, shape, (weights + 4 * layers,)), run, flops=flops)


def cases() -> Iterator[Case]:
    yield from (_case("LSTM", *sizes) for sizes in _SIZES)
    yield from (_case("GRU", *sizes) for sizes in _SIZES[::3])
