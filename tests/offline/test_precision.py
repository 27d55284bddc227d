"""The precision modes. Sums of small whole numbers are exact, so it shows where 16 bits were used."""

import json

import ml_dtypes
import numpy as np
import pytest

import ge
from api.samples import model_of
from offline.harness import compiled, try_to_compile

# 2049 and 4097 are the first whole numbers that float16 cannot hold in their ranges.
MODEL = model_of(
    "(float[1, 2] x) => (float[] product, float[] follower, float[] alone, float[] total) {"
    "[mm] product = MatMul(x, w) [follow] follower = Add(product, one) [side] alone = Add(x, one)"
    "[sum] total = ReduceSum(product) }",
    w=np.float32([[1, 1], [1, 0]]),
    one=np.float32(1),
)
X = np.float32([[4097, 1]])
EXACT = [4098, 4099, 4098, 8195]


def first_elements(folder, model, x, *flags):
    outputs = ge.load(compiled(folder, model, *flags)).run([x])
    assert {y.dtype.name for y in outputs} == {"float32"}
    return [y.flat[0] for y in outputs]


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("--log=error", EXACT),
        ("--precision_mode=must_keep_origin_dtype", EXACT),
        ("--precision_mode=force_fp32", EXACT),
        ("--precision_mode=force_fp16", [4096, 4096, 4096, 8192]),
        ("--precision_mode=allow_fp32_to_fp16", [4096, 4097, 4098, 8192]),
        ("--precision_mode_v2=mixed_float16", [4096, 4096, 4098, 8192]),
        ("--precision_mode_v2=cube_fp16in_fp32out", [4097, 4098, 4098, 8193]),
    ],
)
def test_what_each_mode_lowers(tmp_path, flag, expected):
    assert first_elements(tmp_path, MODEL, X, flag) == expected


def test_bfloat16_keeps_the_range(tmp_path):
    [product, *_] = first_elements(tmp_path, MODEL, np.float32([[1e6, 0]]), "--precision_mode_v2=mixed_bfloat16")
    assert product == np.float32(ml_dtypes.bfloat16(1e6)) != 1e6


def test_nodes_and_operators_can_be_kept(tmp_path):
    (tmp_path / "keep.cfg").write_text("# kept\nside  # overflows\nOpType::MatMulV2\nOpType::BatchMatMulV2\n")
    flags = ["--precision_mode=force_fp16", f"--keep_dtype={tmp_path}/keep.cfg"]
    assert first_elements(tmp_path, MODEL, X, *flags)[:3] == [4098, 4096, 4098]


def test_a_name_that_matches_nothing_earns_a_warning(tmp_path):
    (tmp_path / "keep.cfg").write_text("sied\nOpType::ADD\n")
    result = try_to_compile(tmp_path, MODEL, "--precision_mode=force_fp16", f"--keep_dtype={tmp_path}/keep.cfg")
    assert "for ADD has no effect" in result.stderr and "for sied has no effect" in result.stderr


def test_the_mixed_lists_can_be_edited(tmp_path):
    (tmp_path / "list.json").write_text(json.dumps({"black-list": {"to-add": ["Add"]}}))
    flags = ["--precision_mode=allow_mix_precision", f"--modify_mixlist={tmp_path}/list.json"]
    assert first_elements(tmp_path, MODEL, X, *flags)[:3] == [4096, 4097, 4098]


@pytest.mark.parametrize(("clip", "expected"), [(1, -65504), (0, -np.inf)])
def test_lowered_weights_stay_finite(tmp_path, clip, expected):
    model = model_of("(float[1] x) => (float[] y) { y = Add(x, mask) }", mask=np.float32([-1e9]))
    flags = ["--precision_mode_v2=fp16", f"--is_weight_clip={clip}"]
    assert first_elements(tmp_path, model, np.float32([0]), *flags) == [expected]


def test_sizes_computed_in_floats_stay_exact(tmp_path):
    model = model_of(
        "(float[n] x) => (float[] y) { s = Shape(x) f = Cast<to = 1>(s) h = Mul(f, half) i = Cast<to = 7>(h) "
        "y = Slice(x, zero, i) }",
        half=np.float32(0.5),
        zero=np.int64([0]),
    )
    [y] = ge.load(compiled(tmp_path, model, "--precision_mode=force_fp16")).run([np.ones(4102, np.float32)])
    assert y.shape == (2051,)
