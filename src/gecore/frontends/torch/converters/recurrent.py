"""Recurrent layers as loops, so that an exported model takes sequences of any length."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from gecore.frontends.torch.registry import aten
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops.arrays import concat, full, move_axis, refuse, reshape, slice_axis, stack, static_size
from gecore.ops.onnx.recurrent import GRU, LSTM, RNN
from gecore.ops.slicing import split


@dataclass(frozen=True)
class _Cell:
    layer: Callable[..., list[Value]]
    gates: Sequence[int]  # PyTorch's number for each gate, in ONNX's order

    def reordered(self, x: Value) -> Value:
        parts = split(x, 0, [x.shape[0] // len(self.gates)] * len(self.gates))
        return concat([parts[gate] for gate in self.gates], 0)

    def run(self, x: Value, weights: Sequence[Sequence[Value]], states: Sequence[Value], direction: str) -> list[Value]:
        """One layer over x [time, batch, features]. Each direction has two matrices, and perhaps two biases."""
        w, r, *biases = (stack([self.reordered(each) for each in same]) for same in zip(*weights))
        y, *last = self.layer(x, w, r, concat(biases, 1) if biases else None, None, *states, direction=direction)
        return [reshape(move_axis(y, 1, 2), (*x.shape[:2], y.shape[1] * y.shape[3])), *last]


_LSTM = _Cell(LSTM, (0, 3, 1, 2))


def _layers(
    cell: _Cell,
    x: Value,
    first_states: Value | Sequence[Value],
    parameters: Sequence[Value],
    has_biases: bool,
    layers: int,
    dropout: float,
    training: bool,
    bidirectional: bool,
    batch_first: bool,
) -> list[Value]:
    ways, each = 1 + bidirectional, 4 if has_biases else 2
    refuse("export the module in eval mode", dropout=training and dropout)
    refuse("apply the projection in a loop of cells", proj_size=len(parameters) != layers * ways * each)
    states = [first_states] if isinstance(first_states, Value) else first_states
    x, last_states = move_axis(x, int(batch_first), 0), []
    for first in range(0, layers * ways, ways):
        weights = [parameters[(first + way) * each :][:each] for way in range(ways)]
        own = [slice_axis(state, 0, first, ways) for state in states]
        x, *last = cell.run(x, weights, own, "bidirectional" if bidirectional else "forward")
        last_states.append(last)
    return [move_axis(x, 0, int(batch_first)), *(concat(parts, 0) for parts in zip(*last_states))]


def _relu_layer(x: Value, w: Value, *others: Value | None, direction: str) -> list[Value]:
    return RNN.emit(
        [x, w, *others], {"direction": direction, "activations": ["Relu"] * static_size(w.shape[0], "ways")}
    )


aten("lstm.input")(partial(_layers, _LSTM))
aten("gru.input")(partial(_layers, _Cell(partial(GRU, linear_before_reset=1), (1, 0, 2))))
aten("rnn_tanh.input")(partial(_layers, _Cell(RNN, [0])))
aten("rnn_relu.input")(partial(_layers, _Cell(_relu_layer, [0])))


@aten("mkldnn_rnn_layer")
def _lstm_direction(x: Value, *rest: Any) -> list[Value]:
    """What an LSTM is made of under `torch.compile`. The fourth result would serve only oneDNN's own gradient."""
    weights, states, (backwards, *_, has_biases, _, _, training) = rest[:4], rest[4:6], rest[6:]
    refuse("only inference is compiled", train=training)
    first = [reshape(state, (1, *state.shape[-2:])) for state in states]
    y, *last = _LSTM.run(x, [weights if has_biases else weights[:2]], first, "reverse" if backwards else "forward")
    return [y, *(reshape(state, states[0].shape) for state in last), full([0], 0, DType.U8)]
