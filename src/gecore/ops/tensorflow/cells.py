"""The fused recurrent cells of TensorFlow 1's `contrib.rnn`."""

from __future__ import annotations

from gecore.ir.graph import Value
from gecore.ops import primitives as p
from gecore.ops.activations import Sigmoid
from gecore.ops.arrays import check_choice, check_rank, clamp, concat, conform, pad_axis, scalar_of, take
from gecore.ops.declaration import operator, require
from gecore.ops.known import dims_of
from gecore.ops.products import MatMul
from gecore.ops.slicing import split
from gecore.ops.subgraphs import repeat_for


@operator("i cs f o ci co h", domain="tf")
def LSTMBlockCell(
    x: Value,
    cs_prev: Value,
    h_prev: Value,
    w: Value,
    wci: Value,
    wcf: Value,
    wco: Value,
    b: Value,
    *,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
    gates: str = "icfo",
) -> tuple[Value, ...]:
    """One step of an LSTM. `gates` is the order of the weights' columns."""
    check_choice("gates", gates, ("icfo", "ifco"))
    check_rank(x, "x", 2, 2)
    sums = MatMul(concat([x, h_prev], 1), w, b)
    part = dict(zip(gates, split(sums, 1, [sums.shape[1] // 4] * 4)))
    cs_prev = conform(cs_prev, part["c"].shape, "cs_prev")

    def gate(total: Value, cell: Value, peephole: Value) -> Value:
        return Sigmoid(total + cell * peephole if use_peephole else total)

    i, f, ci = gate(part["i"], cs_prev, wci), gate(part["f"] + forget_bias, cs_prev, wcf), p.tanh(part["c"])
    cs = ci * i + cs_prev * f
    cs = clamp(cs, -cell_clip, cell_clip) if cell_clip > 0 else cs
    o, co = gate(part["o"], cs, wco), p.tanh(cs)
    return i, cs, f, o, ci, co, co * o


@operator("i cs f o ci co h", domain="tf")
def BlockLSTM(
    seq_len_max: Value,
    x: Value,
    cs_prev: Value,
    h_prev: Value,
    w: Value,
    wci: Value,
    wcf: Value,
    wco: Value,
    b: Value,
    *,
    forget_bias: float = 1.0,
    cell_clip: float = 3.0,
    use_peephole: bool = False,
    gates: str = "icfo",
) -> tuple[Value, ...]:
    """LSTMBlockCell for the first steps of x [time, batch, inputs]. The results for the others are zeros."""
    check_rank(x, "x", 3, 3)
    check_rank(h_prev, "h_prev", 2, 2)
    (steps,) = dims_of(scalar_of(seq_len_max, "seq_len_max"), "seq_len_max")
    require(steps, "<=", x.shape[0], "seq_len_max must fit x")
    attributes = {"forget_bias": forget_bias, "cell_clip": cell_clip, "use_peephole": use_peephole, "gates": gates}

    def step(time: Value, cs: Value, h: Value) -> list[Value]:
        results = LSTMBlockCell.emit([take(x, time, 0), cs, h, w, wci, wcf, wco, b], attributes)
        return [results[1], results[6], *results]

    state = [conform(each, (x.shape[1], w.shape[-1] // 4), "the state") for each in (cs_prev, h_prev)]
    return tuple(pad_axis(y, 0, 0, x.shape[0] - steps) for y in repeat_for(steps, state, step)[2:])


@operator("r u c h", domain="tf")
def GRUBlockCell(x: Value, h_prev: Value, w_ru: Value, w_c: Value, b_ru: Value, b_c: Value) -> tuple[Value, ...]:
    """One step of a GRU."""
    check_rank(x, "x", 2, 2)
    gates = Sigmoid(MatMul(concat([x, h_prev], 1), w_ru, b_ru))
    r, u = split(gates, 1, [gates.shape[1] // 2] * 2)
    c = p.tanh(MatMul(concat([x, r * h_prev], 1), w_c, b_c))
    return r, u, c, u * (h_prev - c) + c
