"""Recurrent layers: `RNN`, `LSTM`, `GRU` and their cells."""

from __future__ import annotations

import warnings
from typing import Any

from flowjit.core import arguments, autocast
from flowjit.core.composite import require_choice, require_rank, require_shape, upcast_half
from flowjit.core.device import DeviceLike
from flowjit.core.errors import InvalidError
from flowjit.core.op import as_dtype
from flowjit.core.tensor import Tensor
from flowjit.ir.dtypes import F32, HALVES, DType
from flowjit.nn import functional as F
from flowjit.nn import init
from flowjit.nn.modules.module import Module
from flowjit.nn.modules.packed import PackedSequence
from flowjit.nn.modules.utils import empty_parameter, non_defaults, require_counts
from flowjit.ops.nn.recurrent import Steps, Weights, rnn, rnn_cell
from flowjit.ops.nn.recurrent_cells import CELLS
from flowjit.ops.shape.cat_split import cat, stack

__all__ = ["GRU", "LSTM", "RNN", "GRUCell", "LSTMCell", "RNNBase", "RNNCell", "RNNCellBase"]

_WEIGHTS = "weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr"


class _Recurrent(Module):
    def reset_parameters(self) -> None:
        """Draws all the parameters uniformly from ±1 / sqrt(hidden_size)."""
        bound = self.hidden_size**-0.5 if self.hidden_size else 0
        for parameter in self.parameters():
            init.uniform_(parameter, -bound, bound)

    def _check_input(self, input: Tensor, least: int, most: int) -> None:
        op = type(self).__name__
        require_rank(f"{op}: input", arguments.tensor(op, "input", input), least, most)
        if input.shape[-1] != self.input_size:
            raise InvalidError(
                f"{op}: input of shape {list(input.shape)} must end in input_size={self.input_size}"
            )

    def _states(self, input: Tensor, hx: Any, batch: Any, sizes: list[int]) -> list[Tensor]:
        """The checked initial states, which are zeros by default."""
        op, shapes = type(self).__name__, [(*batch, size) for size in sizes]
        if hx is None:
            return [input.new_zeros(shape) for shape in shapes]
        if len(sizes) == 2 and ((isinstance(hx, Tensor) and hx.shape[:1] != (2,)) or len(hx) != 2):
            raise InvalidError(f"{op}: hx must be a pair (h, c), not {arguments.describe(hx)}")
        states = list(hx) if len(sizes) == 2 else [hx]
        for name, x, shape in zip(("the hidden state", "the cell state"), states, shapes):  # noqa: B905
            require_shape(f"{op}: {name}", arguments.tensor(op, name, x), shape)
        return states


def _rnn_mode(op: str, nonlinearity: str) -> str:
    require_choice(f"{op}: nonlinearity", nonlinearity, "tanh", "relu")
    return f"RNN_{nonlinearity.upper()}"


class RNNBase(_Recurrent):
    """The base of `RNN`, `LSTM` and `GRU`.

    The input is (length, batch, features), or with `batch_first` (batch, length, features). It may
    also be one sequence, or a `PackedSequence`. A state is (layers * directions, batch, features).
    """

    def __init__(
        self,
        mode: str,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        op = type(self).__name__
        require_choice(f"{op}: mode", mode, *CELLS)
        counts = {"input_size": input_size, "hidden_size": hidden_size, "num_layers": num_layers}
        for name, count in counts.items():
            arguments.at_least(op, name, count, 1)
        if type(arguments.as_number(dropout)) not in (int, float) or not 0 <= dropout <= 1:
            raise ValueError(f"{op}: dropout must be a number from 0 to 1, not {dropout!r}")
        if dropout and num_layers == 1:
            warnings.warn(f"{op}: dropout acts between layers, but there is only one", stacklevel=3)
        if not 0 <= proj_size < (hidden_size if mode == "LSTM" else 1):
            raise ValueError(f"{op}: proj_size={proj_size} needs an LSTM of a greater hidden_size")
        self.mode, self.input_size, self.hidden_size = mode, input_size, hidden_size
        self.num_layers, self.proj_size = num_layers, proj_size
        self.bias = arguments.flag(op, "bias", bias)
        self.batch_first = arguments.flag(op, "batch_first", batch_first)
        self.dropout, self.bidirectional = float(dropout), bidirectional
        gates, outputs = CELLS[mode].gates * hidden_size, proj_size or hidden_size
        self._all_weights: list[list[str]] = []
        for layer in range(num_layers):
            inputs = outputs * (2 if bidirectional else 1) if layer else input_size
            shapes = (gates, inputs), (gates, outputs), gates, gates, (proj_size, hidden_size)
            each = list(zip(_WEIGHTS, shapes, (1, 1, bias, bias, proj_size), strict=True))
            for suffix in ("", "_reverse") if bidirectional else ("",):
                named = {f"{name}_l{layer}{suffix}": shape for name, shape, has in each if has}
                for name, shape in named.items():
                    setattr(self, name, empty_parameter(shape, device, dtype))
                self._all_weights.append(list(named))
        self.reset_parameters()

    @property
    def all_weights(self) -> list[list[Tensor]]:
        """The parameters of each direction of each layer."""
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def flatten_parameters(self) -> None:
        """Does nothing, since the parameters need not be adjacent in memory."""

    def _layers(
        self, x: Tensor, sizes: tuple[int, ...], initial: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        dtype, all_weights = x.dtype, self.all_weights
        mixes = autocast.state.regions and dtype in (F32, *HALVES)
        allowed = (F32, *HALVES) if mixes else (dtype,)
        for tensor in (*initial, *(weight for each in all_weights for weight in each)):
            if tensor.dtype not in allowed or not dtype.is_floating_point:
                raise InvalidError(
                    f"{type(self).__name__}: input is {dtype.name}, but a weight or a state is "
                    f"{tensor.dtype.name}"
                )
        x, starts = upcast_half(x), zip(*(upcast_half(y).unbind() for y in initial), strict=True)
        finals, weights = [], iter(all_weights)
        for layer in range(self.num_layers):
            if layer and self.dropout:
                x = F.dropout(x, self.dropout, self.training)
            outputs = []
            for reverse in (False, True) if self.bidirectional else (False,):
                own: list[Any] = [*map(upcast_half, next(weights))]
                own[2:2] = [] if self.bias else [None, None]
                output, *final = rnn(
                    Steps(self.mode, sizes, reverse), x, next(starts), Weights(*own)
                )
                outputs.append(output)
                finals.append(final)
            x = cat(outputs, 1) if self.bidirectional else outputs[0]
        return as_dtype(x, dtype), [as_dtype(stack(y), dtype) for y in zip(*finals, strict=True)]

    def forward(self, input: Any, hx: Any = None) -> tuple[Any, Any]:
        """Returns the last layer's output at each step, and every layer's final state."""
        count, widths = len(self._all_weights), [self.proj_size or self.hidden_size]
        widths += [self.hidden_size] * (self.mode == "LSTM")
        output: Any
        if isinstance(input, PackedSequence):
            self._check_input(input.data, 2, 2)
            sizes = input._sizes(type(self).__name__)
            states = self._states(input.data, hx, (count, sizes[0]), widths)
            if hx is not None and input.sorted_indices is not None:
                states = [x.index_select(1, input.sorted_indices) for x in states]
            rows, states = self._layers(input.data, sizes, states)
            if input.unsorted_indices is not None:
                states = [x.index_select(1, input.unsorted_indices) for x in states]
            output = input._replace(data=rows)
        else:
            self._check_input(input, 2, 3)
            batched = input.ndim == 3
            x = input.transpose(0, 1) if batched and self.batch_first else input
            length, *batch, _ = x.shape
            if not length:
                raise InvalidError(f"{type(self).__name__}: the sequences have no steps")
            states = self._states(x, hx, (count, *batch), widths)
            states = states if batched else [y[:, None] for y in states]
            sizes = (batch[0] if batched else 1,) * length
            output, states = self._layers(x.flatten(0, -2), sizes, states)
            output = output.unflatten(0, (length, *batch))
            output = output.transpose(0, 1) if batched and self.batch_first else output
            states = states if batched else [y[:, 0] for y in states]
        return output, tuple(states) if self.mode == "LSTM" else states[0]

    def extra_repr(self) -> str:
        settings = non_defaults(self, proj_size=0, num_layers=1, bias=True, batch_first=False)
        settings += non_defaults(self, dropout=0, bidirectional=False)
        return f"{self.input_size}, {self.hidden_size}{settings}"


class RNN(RNNBase):
    """An Elman network, with tanh or ReLU. `RNNBase` has the other arguments."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        *args: Any,
        **kwargs: Any,
    ) -> None:
        mode = _rnn_mode("RNN", nonlinearity)
        super().__init__(mode, input_size, hidden_size, num_layers, *args, **kwargs)
        self.nonlinearity = nonlinearity


class LSTM(RNNBase):
    """Long short-term memory. Its state is a pair (h, c). `RNNBase` has the other arguments.

    >>> output, (h, c) = flow.nn.LSTM(3, 5, num_layers=2)(flow.ones(7, 4, 3))
    >>> tuple(output.shape), tuple(h.shape)
    ((7, 4, 5), (2, 4, 5))
    """

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("LSTM", input_size, hidden_size, *args, **kwargs)


class GRU(RNNBase):
    """Gated recurrent units. `RNNBase` has the other arguments."""

    def __init__(self, input_size: int, hidden_size: int, *args: Any, **kwargs: Any) -> None:
        super().__init__("GRU", input_size, hidden_size, *args, **kwargs)


class RNNCellBase(_Recurrent):
    """The base of the cells, which run one step. The input is (batch, features), or one vector."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool,
        num_chunks: int,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        require_counts(self, input_size=input_size, hidden_size=hidden_size)
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        gates = num_chunks * hidden_size
        self.weight_ih = empty_parameter((gates, input_size), device, dtype)
        self.weight_hh = empty_parameter((gates, hidden_size), device, dtype)
        for name in ("bias_ih", "bias_hh"):
            self.register_parameter(name, empty_parameter(gates, device, dtype, bias))
        self.reset_parameters()

    def _step(self, mode: str, input: Tensor, hx: Any) -> list[Tensor]:
        self._check_input(input, 1, 2)
        states = self._states(input, hx, input.shape[:-1], [self.hidden_size] * CELLS[mode].states)
        weights = Weights(self.weight_ih, self.weight_hh, self.bias_ih, self.bias_hh)
        return rnn_cell(mode, input, states, weights)

    def extra_repr(self) -> str:
        settings = non_defaults(self, bias=True, nonlinearity="tanh")
        return f"{self.input_size}, {self.hidden_size}{settings}"


class RNNCell(RNNCellBase):
    """One step of `RNN`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 1, device, dtype)
        self.nonlinearity = nonlinearity

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step(_rnn_mode("RNNCell", self.nonlinearity), input, hx)[0]


class LSTMCell(RNNCellBase):
    """One step of `LSTM`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 4, device, dtype)

    def forward(self, input: Tensor, hx: Any = None) -> tuple[Tensor, Tensor]:
        h, c = self._step("LSTM", input, hx)
        return h, c


class GRUCell(RNNCellBase):
    """One step of `GRU`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        device: DeviceLike = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, 3, device, dtype)

    def forward(self, input: Tensor, hx: Tensor | None = None) -> Tensor:
        return self._step("GRU", input, hx)[0]
