"""Quantisation, attention and mixture of experts."""

import numpy as np

from ge_operators.case import Case, Exact, Fixed, X, f32, i32, int8s, softmax
from gecore.ir.dtypes import DType
from operator_harness import floats


def to_int8(x):
    return np.clip(np.rint(x), -128, 127).astype(np.int8)


def by_row(x):
    scale = np.abs(x).max(-1) / 127
    return to_int8(x / scale[..., None]), scale


def quantisation():
    yield Case("AscendQuant", [X], to_int8(X * 128 + 3), scale=128.0, offset=3.0)
    for mode, rounding in (("Floor", np.floor), ("Ceil", np.ceil), ("Trunc", np.trunc)):
        yield Case(
            "AscendQuant", [X], to_int8(rounding(X * 16)), scale=4.0, offset=0.0, sqrt_mode=True, round_mode=mode
        )
    whole, scale = int8s(1, 4, 2, 4).astype(np.int32), floats(4)
    yield Case("AscendDequant", [whole, scale], np.maximum(whole * scale, 0), relu_flag=True)
    yield Case("AscendDequant", [whole, scale], whole * scale[:, None, None] ** 2, ["NCHW"], sqrt_mode=True)
    yield Case("AscendDequant", [whole, f32([0.5])], Exact(np.float16(whole / 2)), dtype=DType.F16)

    yield Case("DynamicQuant", [X], by_row(X))
    yield Case("DynamicQuant", [X * 0], (np.zeros(X.shape, np.int8), np.zeros((2, 3))))
    yield Case("DynamicQuant", [X, scale], by_row(X * scale))
    yield Case("DynamicQuant", [X, floats(3, 4), i32(2, 2, 6)], by_row(X * floats(3, 4)[[[0, 0, 2], [2, 2, 2]]]))

    a, b, scale, bias, tokens = int8s(2, 3, 20), int8s(20, 5), floats(5) / 1024, i32(900, -5, 0, 7, 1), floats(3)
    y, op = a.astype(np.int32) @ b, "QuantBatchMatmulV3"
    yield Case(op, [a, b, scale, f32([2]), bias], to_int8((y + bias) * scale + 2), dtype=DType.I8)
    expected = y * scale * tokens[:, None] + floats(5)
    yield Case(op, [a, b.T, scale, None, floats(5), tokens], expected, dtype=DType.F32, transpose_x2=True)


# [batch, heads, sequence, depth]. Two heads of the query share each one of the keys.
Q, K, V = floats(2, 4, 3, 8), floats(2, 2, 5, 8), floats(2, 2, 5, 8, seed=1)
SHIFT, MASK = floats(1, 4, 3, 5), floats(2, 3, 5) > 0.5
ROW, COLUMN = np.indices((3, 5))
TRIANGLE = ~np.tri(2048, dtype=bool)


def attend(visible=True, shift=0, scale=0.25):
    """The result, and each row's maximum and sum of powers."""
    scores = np.where(visible, scale * Q.astype(np.float64) @ K.repeat(2, 1).swapaxes(2, 3) + shift, -1e30)
    highest = scores.max(-1, keepdims=True)
    y = softmax(scores) * visible @ V.repeat(2, 1)
    return y, highest, np.exp(scores - highest).sum(-1, keepdims=True)


def in_layout(x, layout):
    x = x.transpose(["BNSD".index(letter) for letter in layout.replace("H", "ND")])
    return x.reshape(*x.shape[:2], -1) if "H" in layout else x


def prompt(more, expected, layout="BNSD", **attributes):
    inputs = [in_layout(x, layout) for x in (Q, K, V)]
    attributes |= {"num_heads": 4, "num_key_value_heads": 2, "scale_value": 0.25, "input_layout": layout}
    return Case("PromptFlashAttention", [*inputs, *more], in_layout(expected, layout), **attributes)


def score(more, expected, layout, **attributes):
    y, *statistics = expected
    results = *(x.repeat(8, -1) for x in statistics), np.zeros((0, 0, 0, 0)), in_layout(y, layout)
    inputs = [*(in_layout(x, layout) for x in (Q, K, V)), *more]
    return Case("FlashAttentionScore", inputs, results, head_num=4, input_layout=layout, scale_value=0.25, **attributes)


def attention():
    yield prompt([], attend()[0], "BSH")
    yield prompt([SHIFT, MASK], attend(~MASK[:, None], SHIFT)[0], "BSND", sparse_mode=1)
    longer = np.pad(MASK[0], (0, 2)).astype(np.uint8)
    yield prompt([None, longer], attend(~MASK[0] & (COLUMN <= ROW) & (COLUMN >= ROW - 1))[0], pre_tokens=1)
    yield prompt([None, Fixed(TRIANGLE)], attend(COLUMN <= ROW)[0], sparse_mode=2)
    yield prompt([], attend(abs(COLUMN - 2 - ROW) <= 1)[0], sparse_mode=4, pre_tokens=1, next_tokens=1)
    queries, keys = np.array([3, 2]), np.array([4, 2])
    q, k = queries.reshape(2, 1, 1, 1), keys.reshape(2, 1, 1, 1)
    yield prompt([None, None, queries, keys], attend((q > ROW) & (ROW + k - q >= COLUMN))[0], sparse_mode=3)
    scale = floats(4, 1, 8) * 50
    yield prompt([*[None] * 7, scale.ravel(), f32([3])], to_int8(attend()[0] * scale + 3), "BSH")
    yield score([SHIFT], attend(shift=SHIFT * 0.25), "SBH")
    yield score([SHIFT, None, None, MASK[:, None]], attend(~MASK[:, None], SHIFT), "BSND", pse_type=0)
    yield score([], attend(COLUMN <= ROW + 2), "BNSD", sparse_mode=3)


def experts():
    weights, chosen = -np.sort(-softmax(X))[..., :2], np.argsort(-X)[..., :2].astype(np.int32)
    numbers = np.arange(12, dtype=np.int32).reshape(2, 6).T
    yield Case("MoeGatingTopKSoftmax", [X], (weights, chosen, numbers.reshape(2, 3, 2)), k=2)
    finished = np.array([False, True, False])
    expected = weights[0], np.where(finished[:, None], 4, chosen[0]), i32([0, 3], [1, 4], [2, 5])
    yield Case("MoeGatingTopKSoftmax", [X[0], finished], expected, k=2)

    op, owners = "GroupedMatmulFinalizeRouting", [0, 0, 2, 2, 2, 2]
    x, w, scale, bias = int8s(6, 8), int8s(3, 8, 5), floats(3, 5) / 4096, floats(3, 5, seed=1)
    tokens, logit, shared, rows = floats(6), floats(6, seed=1), floats(2, 5), np.array([3, 0, 3, 1, 0, 3])
    y = np.zeros((4, 5))
    y[1:3] = 0.5 * shared
    for r, e in enumerate(owners):
        y[rows[r]] += (x[r].astype(int) @ w[e] * scale[e] * tokens[r] + bias[e]) * logit[r]
    inputs = [x, w, scale, bias, tokens, np.array([2, 0, 4]), shared, logit, rows]
    yield Case(op, inputs, y, shared_input_weight=0.5, shared_input_offset=1, output_bs=4)
    x, w = floats(6, 8), floats(3, 5, 8)
    y = np.einsum("rk,rnk->rn", x, w[owners])
    yield Case(op, [x, w, None, None, None, np.array([2, 2, 6])], y, transpose_w=True, group_list_type=0)


QUANTISATION, ATTENTION, EXPERTS = list(quantisation()), list(attention()), list(experts())
