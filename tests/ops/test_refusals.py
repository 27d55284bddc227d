"""What GE's operators cannot honour, or what makes no sense, is an error that names the argument."""

import numpy as np
import pytest

import compiling
from ge_operators.case import X, f32, i32, int8s
from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.text import show
from gecore.ops.declaration import OPERATORS
from operator_harness import build, floats, run

IMAGE, ONE, BYTES = floats(1, 4, 5, 3), f32([1]), int8s(4, 4)
WINDOW = {"strides": [1] * 4, "pads": [0] * 4}
TRAINING = {"head_num": 2, "input_layout": "BSH"}
FILE = {"shape": [2], "dtype": DType.F32}
TO_BLOCKS = {"src_format": "NCHW", "dst_format": "FRACTAL_Z"}

REFUSALS = [
    ("Assign", [X, X[0]], {}, "value must have the shape"),
    ("AssignAdd", [X, i32(1)], {}, "value must have the variable's type"),
    ("AssignSub", [X[0], X], {}, "cannot broadcast"),
    ("ScatterUpdate", [X, i32(2), X[:1]], {}, "index 2 is out of range"),
    ("ApplyGradientDescent", [X, X, X], {}, "alpha must have one element"),
    ("FileConstant", [], {**FILE, "file_id": "weights"}, "file_id 'weights' names no file"),
    ("FileConstant", [], {**FILE, "file_path": __file__ + ".missing"}, "cannot read the file_path"),
    ("FileConstant", [], {**FILE, "file_path": __file__, "offset": 10**6}, "too few"),
    ("FileConstant", [], {**FILE, "file_path": __file__, "length": 4}, "length is 4"),
    ("Bitcast", [X], {"type": DType.F64}, "2 elements along the last axis"),
    ("BiasAdd", [X, floats(3)], {}, "the bias must have the shape"),
    ("Select", [X[0] > 0, X, X], {}, "must agree"),
    ("SwiGlu", [X], {"dim": 1}, "cannot split axis 1"),
    ("Pack", [(X, X)], {"N": 3}, "N is 3"),
    ("Unpack", [X], {"num": 3}, "num must be the size"),
    ("Slice", [X, [0, 2, 0], [1, 2, 1]], {}, "inside axis 1"),
    ("Slice", [X, i32(0, 2, 0), i32(1, 2, 1)], {}, "inside axis 1"),
    ("Gather", [X, i32(0)], {"is_preprocessed": True}, "is_preprocessed is not supported"),
    ("Unique", [X], {}, "x must have rank 1"),
    ("MatMulV3", [BYTES, BYTES], {"offset_x": 3}, "offset_x is not supported"),
    ("DepthwiseConv2D", [IMAGE, floats(1, 1, 3, 1), None, BYTES], WINDOW, "offset_w is not supported"),
    ("DepthwiseConv2D", [IMAGE, floats(1, 1, 2, 1)], WINDOW, "does not fit the input"),
    ("Conv2DTranspose", [[1, 4, 5, 9], IMAGE, floats(1, 1, 2, 3)], WINDOW, "input_size"),
    ("MaxPool", [IMAGE], {"ksize": [1] * 4, "strides": [1] * 4, "padding": "CALCULATED"}, "padding is 'CALCULATED'"),
    ("ResizeBilinearV2", [IMAGE, [2, 2]], {"align_corners": True, "half_pixel_centers": True}, "both be set"),
    ("BatchNorm", [X, floats(4), floats(4)], {"exponential_avg_factor": 0.1}, "exponential_avg_factor"),
    ("LayerNorm", [X, X, X], {"begin_params_axis": 2}, "gamma is .* may span only"),
    ("LayerNormV4", [X, [3]], {}, "normalized_shape"),
    ("TransData", [IMAGE], {**TO_BLOCKS, "groups": 2}, "groups is not supported"),
    ("TransData", [IMAGE], {**TO_BLOCKS, "src_format": "FRACTAL_NZ"}, "no conversion"),
    ("TransData", [IMAGE], {**TO_BLOCKS, "src_format": "FRACTAL_ZZ"}, "src_format is 'FRACTAL_ZZ'"),
    ("TransData", [IMAGE], {"src_format": "FRACTAL_Z", "dst_format": "HWCN"}, "set the shape of the result"),
    ("TransData", [IMAGE], {"src_format": "FRACTAL_NZ", "dst_format": "ND", "dst_shape": [21, 3]}, "21 does not fit"),
    ("AscendQuant", [X], {"scale": 1.0, "offset": 0.0, "round_mode": "Up"}, "round_mode is 'Up'"),
    ("AscendDequant", [i32(1), np.uint64([1])], {}, "deq_scale must hold floats"),
    ("DynamicQuant", [X, None, i32(6)], {}, "group_index needs smooth_scales"),
    ("QuantBatchMatmulV3", [BYTES, BYTES, ONE], {"dtype": DType.F32, "group_size": 2}, "group_size is not supported"),
    ("PromptFlashAttention", [X, X, X], {"num_heads": 3}, "does not make 3 heads"),
    ("PromptFlashAttention", [X, X, X], {"num_heads": 0}, "does not make 0 heads"),
    ("PromptFlashAttention", [X, X, X], {"num_heads": 2, "sparse_mode": 1}, "needs atten_mask"),
    ("PromptFlashAttention", [X, X, X, None, np.ones((2, 2), bool)], {"num_heads": 2}, "atten_mask is shorter"),
    ("PromptFlashAttention", [X, X, X, *[None] * 4, ONE], {"num_heads": 2}, "deq_scale1 is not supported"),
    ("FlashAttentionScore", [X, X, X], {**TRAINING, "keep_prob": 0.5}, "keep_prob is not supported"),
    ("FlashAttentionScore", [X, X, X], {**TRAINING, "sparse_mode": 5}, "sparse_mode is 5"),
    ("FlashAttentionScore", [X, X, X], {**TRAINING, "input_layout": "TND"}, "input_layout is 'TND'"),
    ("MoeGatingTopKSoftmax", [X], {"k": 5}, "k must fit"),
    ("GroupedMatmulFinalizeRouting", [floats(2, 3), X], {}, "without group_list"),
    ("GroupedMatmulFinalizeRouting", [floats(2, 3), X, None, None, None, i32(2, 1)], {}, "group_list counts more"),
]


@pytest.mark.parametrize(("op", "inputs", "attributes", "message"), REFUSALS, ids=[row[0] for row in REFUSALS])
def test_refusal(op, inputs, attributes, message):
    with pytest.raises(GeError, match=message):
        run(OPERATORS[op], *inputs, **attributes)


def test_squeeze_says_what_to_do_when_an_open_size_turns_out_to_be_one():
    graph, _ = build(OPERATORS["Squeeze"], [floats(5)], {}, symbolic=True)
    model = compiling.compiled(compiling.graph_of(show(graph)))
    assert model.run([floats(3)])[0].shape == (3,)
    with pytest.raises(GeError, match=r"list the axes to squeeze .*: n5 must not be 1, but n5 is 1"):
        model.run([floats(1)])
