"""The fused products of integers that ONNX Runtime's dynamic quantiser and its optimiser write."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.types import Shape
from gecore.ops import primitives as p
from gecore.ops.arrays import cast, check_rank, concat, conform, pick, refuse, scalar_of, slice_axis, static_size
from gecore.ops.declaration import operator
from gecore.ops.microsoft.attention import attend_projected
from gecore.ops.microsoft.layers import DOMAIN, EmbedLayerNormalization, biased
from gecore.ops.onnx.quantisation import DequantizeLinear, DynamicQuantizeLinear, MatMulInteger
from gecore.ops.onnx.recurrent import Layer, Product, Weights, lstm_cell


@operator(domain=DOMAIN)
def MatMulIntegerToFloat(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero_point: Value | None = None,
    b_zero_point: Value | None = None,
    bias: Value | None = None,
) -> Value:
    """MatMulInteger times both scales, plus a bias. b may have a scale and a zero point for each column."""
    sums = cast(MatMulInteger(a, b, a_zero_point, b_zero_point), DType.F32)
    scale = p.fit(cast(a_scale, DType.F32) * cast(b_scale, DType.F32), sums.shape)
    return cast(biased(sums * scale, bias), a_scale.dtype)


@operator(domain=DOMAIN)
def DynamicQuantizeMatMul(
    a: Value, b: Value, b_scale: Value, b_zero_point: Value | None = None, bias: Value | None = None
) -> Value:
    """DynamicQuantizeLinear of a, and then MatMulIntegerToFloat."""
    integers, scale, zero_point = DynamicQuantizeLinear(a)
    return cast(MatMulIntegerToFloat(integers, b, scale, b_scale, zero_point, b_zero_point, bias), a.dtype)


@operator("y present", DOMAIN)
def QAttention(
    x: Value,
    weights: Value,
    bias: Value,
    x_scale: Value,
    weight_scale: Value,
    mask_index: Value | None = None,
    x_zero_point: Value | None = None,
    weight_zero_point: Value | None = None,
    past: Value | None = None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    mask_filter_value: float = -10000.0,
    past_present_share_buffer: int = 0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> tuple[Value, ...]:
    """Attention whose three projections are a product of integers."""
    refuse("Attention has the same limits", do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    check_rank(x, "the input", 3, 3)
    check_rank(weights, "the weights", 2, 2)
    projected = MatMulIntegerToFloat(x, weights, x_scale, weight_scale, x_zero_point, weight_zero_point, bias)
    return attend_projected(projected, (), num_heads, mask_index, past, None, unidirectional, scale, mask_filter_value)


@operator("y mask_index", DOMAIN)
def QEmbedLayerNormalization(
    input_ids: Value,
    segment_ids: Value | None,
    words: Value,
    positions: Value,
    segments: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    word_scale: Value,
    position_scale: Value,
    segment_scale: Value | None,
    gamma_scale: Value,
    beta_scale: Value,
    word_zero_point: Value,
    position_zero_point: Value,
    segment_zero_point: Value | None,
    gamma_zero_point: Value,
    beta_zero_point: Value,
    *,
    epsilon: float = 1e-12,
) -> tuple[Value, Value]:
    """EmbedLayerNormalization, with one scale and one zero point for each table."""

    def floats(x: Value, scale: Value, zero_point: Value | None) -> Value:
        return DequantizeLinear(x, scalar_of(scale, "a scale"), zero_point, dtype=DType.F32)

    y, lengths, _ = EmbedLayerNormalization(
        input_ids,
        segment_ids,
        floats(words, word_scale, word_zero_point),
        floats(positions, position_scale, position_zero_point),
        segments and segment_scale and floats(segments, segment_scale, segment_zero_point),
        floats(gamma, gamma_scale, gamma_zero_point),
        floats(beta, beta_scale, beta_zero_point),
        mask,
        epsilon=epsilon,
    )
    return y, lengths


@dataclass(frozen=True)
class _IntegerWeights:
    """[directions, inputs, columns], with a scale and a zero point for each direction, or for each of its columns."""

    integers: Value
    scale: Value
    zero_point: Value

    @property
    def shape(self) -> Shape:
        check_rank(self.integers, "each of W and R", 3, 3)
        ways, inputs, columns = self.integers.shape
        return ways, columns, inputs

    def conformed(self, shape: Shape, role: str) -> Weights:
        ways, columns, inputs = shape
        each = (ways, columns) if self.scale.rank == 2 else (ways,)
        scale, zero_point = (
            conform(self.scale, each, f"{role}_scale"),
            conform(self.zero_point, each, f"{role}_zero_point"),
        )
        return _IntegerWeights(conform(self.integers, (ways, inputs, columns), role), scale, zero_point)

    def times_all(self, x: Value) -> Value:
        ways = static_size(self.shape[0], "the number of directions")
        return concat([self.direction(way)(x, 0, self.shape[1]) for way in range(ways)], 1)

    def direction(self, way: int) -> Product:
        integers, scale, zero_point = (pick(part, 0, way) for part in (self.integers, self.scale, self.zero_point))
        return lambda x, first, count: slice_axis(
            DynamicQuantizeMatMul(x, integers, scale, zero_point), 1, first, count
        )


@operator("Y Y_h Y_c", DOMAIN)
def DynamicQuantizeLSTM(
    X: Value,
    W: Value,
    R: Value,
    B: Value | None,
    sequence_lens: Value | None,
    initial_h: Value | None,
    initial_c: Value | None,
    P: Value | None,
    W_scale: Value,
    W_zero_point: Value,
    R_scale: Value,
    R_zero_point: Value,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
) -> list[Value]:
    """LSTM with transposed weights of integers. The input is quantised as a whole, and the state at each step."""
    layer = Layer(direction, hidden_size, 0, clip, activations, activation_alpha, activation_beta)
    weights = _IntegerWeights(W, W_scale, W_zero_point), _IntegerWeights(R, R_scale, R_zero_point), B
    cell = lstm_cell(P, input_forget)
    return layer.run(cell, 4, ["Sigmoid", "Tanh", "Tanh"], weights, X, sequence_lens, [initial_h, initial_c])
