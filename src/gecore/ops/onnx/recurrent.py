"""Recurrent layers: one product for all the inputs, then a loop over time for each direction."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim
from gecore.ir.types import Shape
from gecore.ops import activations as act
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    as_indices,
    cast,
    check_choice,
    check_length,
    check_rank,
    clamp,
    conform,
    flip,
    full,
    move_axis,
    pick,
    reshape,
    slice_axis,
    stack,
    take,
    transpose,
    widened,
)
from gecore.ops.declaration import operator
from gecore.ops.known import require_all
from gecore.ops.subgraphs import repeat_for

Activation = Callable[[Value], Value]

# Each function of x, with the defaults of the alpha and the beta that it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[float, ...]]] = {
    "relu": (act.Relu, ()),
    "tanh": (act.Tanh, ()),
    "sigmoid": (act.Sigmoid, ()),
    "softplus": (act.Softplus, ()),
    "softsign": (lambda x: x / (1 + p.abs_(x)), ()),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: p.tanh(x * beta) * alpha, (1.0, 1.0)),
    "hardsigmoid": (lambda x, alpha, beta: act.HardSigmoid(x, alpha=alpha, beta=beta), (0.2, 0.5)),
    "leakyrelu": (lambda x, alpha: act.LeakyRelu(x, negative_slope=alpha), (0.01,)),
    "thresholdedrelu": (lambda x, alpha: p.select(x >= alpha, x, 0), (1.0,)),
    "elu": (lambda x, alpha: act.Elu(x, alpha=alpha), (1.0,)),
}


def _activation(name: str, parameters: Sequence[Iterator[float]]) -> Activation:
    """The function of this name. It uses up the next alpha and beta, if it takes them."""
    check_choice("an activation", name.lower(), _ACTIVATIONS)
    function, defaults = _ACTIVATIONS[name.lower()]
    numbers = [next(given, default) for given, default in zip(parameters, defaults)]
    return lambda x: function(x, *numbers)


# Rows times some of one direction's columns, given as the first one and their number.
Product = Callable[[Value, Dim, Dim], Value]


class Weights(Protocol):
    """W or R of a layer. Quantised ones multiply in another way."""

    @property
    def shape(self) -> Shape:
        """[directions, gates * hidden, inputs]."""

    def conformed(self, shape: Shape, role: str) -> Weights:
        """These weights, which must have this shape."""

    def times_all(self, x: Value) -> Value:
        """Rows times the columns of all directions, side by side."""

    def direction(self, way: int) -> Product:
        """The product with one direction's weights."""


@dataclass(frozen=True)
class _Floats:
    matrices: Value

    @property
    def shape(self) -> Shape:
        check_rank(self.matrices, "each of W and R", 3, 3)
        return self.matrices.shape

    def conformed(self, shape: Shape, role: str) -> Weights:
        return _Floats(widened(conform(self.matrices, shape, role)))

    def times_all(self, x: Value) -> Value:
        ways, width, inputs = self.shape
        return p.matmul(x, transpose(reshape(self.matrices, (ways * width, inputs)), (1, 0)))

    def direction(self, way: int) -> Product:
        matrix = transpose(pick(self.matrices, 0, way), (1, 0))
        return lambda x, first, count: p.matmul(x, slice_axis(matrix, 1, first, count))


@dataclass(frozen=True)
class _Direction:
    """What a cell needs of one direction. The gates lie side by side along the last axis."""

    number: int
    ways: int
    hidden: Dim
    recurrence: Product
    recurrence_bias: Value  # [1, gates * hidden]
    activations: Sequence[Activation]
    clip: float | None

    def gates(self, x: Value, first: int, count: int = 1) -> Value:
        return slice_axis(x, -1, first * self.hidden, count * self.hidden)

    def activated(self, which: int, x: Value) -> Value:
        return self.activations[which](x if self.clip is None else clamp(x, -self.clip, self.clip))

    def recurrent(self, h: Value, first: int, count: int) -> Value:
        """The hidden state's share in some gates."""
        share = self.recurrence(h, first * self.hidden, count * self.hidden)
        return share + self.gates(self.recurrence_bias, first, count)


@dataclass(frozen=True)
class Layer:
    """The attributes that all three operators have."""

    direction: str
    hidden_size: int | None
    layout: int
    clip: float | None
    activations: Sequence[str]
    alphas: Sequence[float]
    betas: Sequence[float]

    def run(
        self,
        cell: Callable[..., list[Value]],
        gates: int,
        usual_activations: Sequence[str],
        weights: tuple[Weights, Weights, Value | None],
        x: Value,
        lengths: Value | None,
        first_states: Sequence[Value | None],
    ) -> list[Value]:
        """All hidden states, then each last state. `cell(direction, the input's share, *state)` is the next state."""
        check_choice("direction", self.direction, ("forward", "reverse", "bidirectional"))
        check_choice("layout", str(self.layout), ("0", "1"))
        if self.clip is not None and not self.clip > 0:
            raise GeError(f"clip must be positive, not {self.clip}")
        w, r, b = weights
        check_rank(x, "X", 3, 3)
        backward = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}[self.direction]
        dtype, ways, hidden = x.dtype, len(backward), self.hidden_size or r.shape[2]
        x, width = widened(move_axis(x, self.layout, 0)), gates * hidden
        steps, batch, inputs = x.shape
        w, r = w.conformed((ways, width, inputs), "W"), r.conformed((ways, width, hidden), "R")
        b = full((ways, 2 * width), 0, x.dtype) if b is None else widened(conform(b, (ways, 2 * width), "B"))
        if lengths is not None:
            lengths = reshape(cast(as_indices(conform(lengths, [batch], "sequence_lens")), DType.I64), (batch, 1))
            require_all((lengths >= 0) & (lengths <= steps), "sequence_lens must lie between 0 and the length of X")
        states = [self._first_state(given, (ways, batch, hidden), x.dtype) for given in first_states]

        each = len(usual_activations)
        names = self.activations or [*usual_activations] * ways
        names = names[:1] if (each, ways) == (1, 1) else names  # RNN's default names two, whatever the direction
        check_length(names, "activations", each * ways)
        parameters = iter(self.alphas), iter(self.betas)
        functions = [_activation(name, parameters) for name in names]

        shares = w.times_all(reshape(x, (steps * batch, inputs)))
        shares = reshape(shares + reshape(slice_axis(b, 1, 0, width), (1, ways * width)), (steps, batch, ways, width))
        results = []
        for way, back in enumerate(backward):
            bias = reshape(slice_axis(pick(b, 0, way), 0, width, width), (1, width))
            own = _Direction(way, ways, hidden, r.direction(way), bias, functions[way * each :][:each], self.clip)
            state = [pick(first, 0, way) for first in states]
            results.append(_over_time(cell, own, shares, state, lengths, back))
        y, *last = zip(*results)
        outputs = [move_axis(stack(y, 1), 2, 0) if self.layout else stack(y, 1)]
        return [cast(result, dtype) for result in (*outputs, *(stack(parts, self.layout) for parts in last))]

    def _first_state(self, given: Value | None, shape: Shape, dtype: DType) -> Value:
        if given is None:
            return full(shape, 0, dtype)
        check_rank(given, "an initial state", 3, 3)
        return widened(conform(move_axis(given, self.layout, 0), shape, "an initial state"))


def _over_time(
    cell: Callable[..., list[Value]],
    direction: _Direction,
    shares: Value,
    state: Sequence[Value],
    lengths: Value | None,
    backward: bool,
) -> list[Value]:
    """One direction's hidden states in the order of time, then its last state."""
    steps = shares.shape[0]

    def turn(i: Value, *state: Value) -> list[Value]:
        time = p.sub(steps - 1, i) if backward else i
        following = cell(direction, take(pick(shares, 2, direction.number), time, 0), *state)
        if lengths is None:
            return [*following, following[0]]
        inside = time < lengths
        return [*(p.select(inside, new, old) for new, old in zip(following, state)), p.select(inside, following[0], 0)]

    *last, y = repeat_for(steps, state, turn)
    if lengths is not None:  # ONNX leaves the last state of an empty sequence open; ONNX Runtime gives zeros
        last = [p.select(lengths > 0, x, 0) for x in last]
    return [flip(y, 0) if backward else y, *last]


@operator("Y Y_h", domain="onnx")
def RNN(
    X: Value,
    W: Value,
    R: Value,
    B: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Value]:
    """h = f(x W' + h R' + bias) at each step in time."""

    def cell(own: _Direction, share: Value, h: Value) -> list[Value]:
        return [own.activated(0, share + own.recurrent(h, 0, 1))]

    layer = Layer(direction, hidden_size, layout, clip, activations, activation_alpha, activation_beta)
    return layer.run(cell, 1, ["Tanh"], (_Floats(W), _Floats(R), B), X, sequence_lens, [initial_h])


@operator("Y Y_h", domain="onnx")
def GRU(
    X: Value,
    W: Value,
    R: Value,
    B: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    """Gated recurrent units. The gates are in the order update, reset, candidate."""

    def cell(own: _Direction, share: Value, h: Value) -> list[Value]:
        recurrent = own.recurrent(h, 0, 3 if linear_before_reset else 2)
        update, reset = (own.activated(0, own.gates(share, gate) + own.gates(recurrent, gate)) for gate in (0, 1))
        remembered = reset * own.gates(recurrent, 2) if linear_before_reset else own.recurrent(reset * h, 2, 1)
        return [(1 - update) * own.activated(1, own.gates(share, 2) + remembered) + update * h]

    layer = Layer(direction, hidden_size, layout, clip, activations, activation_alpha, activation_beta)
    return layer.run(cell, 3, ["Sigmoid", "Tanh"], (_Floats(W), _Floats(R), B), X, sequence_lens, [initial_h])


def lstm_cell(peepholes: Value | None, input_forget: int) -> Callable[..., list[Value]]:
    """An LSTM's step, for `Layer.run`."""

    def cell(own: _Direction, share: Value, h: Value, c: Value) -> list[Value]:
        total = share + own.recurrent(h, 0, 4)

        def gate(place: int, c: Value) -> Value:
            x = own.gates(total, place)
            if peepholes is not None:
                vectors = widened(conform(peepholes, (own.ways, 3 * own.hidden), "P"))
                x = x + own.gates(pick(vectors, 0, own.number), place) * c
            return own.activated(0, x)

        admit = gate(0, c)
        c = (1 - admit if input_forget else gate(2, c)) * c + admit * own.activated(1, own.gates(total, 3))
        return [gate(1, c) * own.activations[2](c), c]

    return cell


@operator("Y Y_h Y_c", domain="onnx")
def LSTM(
    X: Value,
    W: Value,
    R: Value,
    B: Value | None = None,
    sequence_lens: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    P: Value | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
) -> list[Value]:
    """Long short-term memory. The gates are in the order input, output, forget, candidate; P holds peepholes.

    As in ONNX Runtime, `clip` bounds what goes into the gates, and not the cell state.
    """
    cell = lstm_cell(P, input_forget)
    layer = Layer(direction, hidden_size, layout, clip, activations, activation_alpha, activation_beta)
    return layer.run(
        cell, 4, ["Sigmoid", "Tanh", "Tanh"], (_Floats(W), _Floats(R), B), X, sequence_lens, [initial_h, initial_c]
    )
