"""Static AIPP, against NumPy."""

import numpy as np
import pytest

import acl
import ge
from api.samples import model_of
from offline.harness import Program, compiled, ok, try_to_compile

YUV_TO_BGR = np.array([[298, 516, 0], [298, -100, -208], [298, 0, 409]])
RGB_TO_YUV = np.array([[66, 129, 25], [-38, -74, 112], [112, -94, -18]])
BIAS = np.array([16, 128, 128])


def identity(shape):
    return model_of(f"(float[{shape}] image) => (float[] y) {{ y = Identity(image) }}")


def pixels(*shape):
    return np.random.default_rng(0).integers(0, 256, shape, np.uint8)


def flag_for(folder, fields, encoding="utf-8"):
    (folder / "aipp.cfg").write_text(f"# 预处理\r\naipp_op {{\r\n aipp_mode: static\r\n {fields}\r\n}}", encoding)
    return f"--insert_op_conf={folder}/aipp.cfg"


def preprocess(folder, shape, fields, images, *flags):
    return ge.load(compiled(folder, identity(shape), flag_for(folder, fields), *flags)).run([images])[0]


def test_swap_crop_normalise_and_pad_for_a_range_of_batches(tmp_path):
    fields = """input_format : RGB888_U8  src_image_size_w: 9  src_image_size_h: 7  rbuv_swap_switch: true
        crop: true  load_start_pos_w: 2  load_start_pos_h: 1  crop_size_w: 5  crop_size_h: 3
        mean_chn_0: 104  mean_chn_1: 117  mean_chn_2: 123  min_chn_0: 0.5  var_reci_chn_0: 0.25  var_reci_chn_2: 2
        padding: true  left_padding_size: 1  bottom_padding_size: 2  padding_value: -1.5"""
    images = pixels(2, 7, 9, 3)
    expected = (images[:, 1:4, 2:7, ::-1] - np.float32([104.5, 117, 123])) * np.float32([0.25, 1, 2])
    expected = np.pad(expected, [(0, 0), (0, 2), (1, 0), (0, 0)], constant_values=-1.5).transpose(0, 3, 1, 2)
    np.testing.assert_array_equal(preprocess(tmp_path, "n, 3, 5, 6", fields, images), expected, strict=True)


@pytest.mark.parametrize("swap", [False, True])
def test_nv12_becomes_bgr(tmp_path, swap):
    images = pixels(1, 9, 8, 1)
    chroma = images[0, 6:].reshape(3, 4, 2)[..., :: -1 if swap else 1].repeat(2, 0).repeat(2, 1)
    yuv = np.concatenate([images[0, :6], chroma], -1)
    expected = np.clip((yuv - BIAS) @ YUV_TO_BGR.T >> 8, 0, 255)[None, 2:5, 4:]
    fields = f"""input_format: YUV420SP_U8 csc_switch: true rbuv_swap_switch: {swap} src_image_size_h: 6
        src_image_size_w: 8 crop: true load_start_pos_h: 2 load_start_pos_w: 4"""
    np.testing.assert_array_equal(preprocess(tmp_path, "1, 3, 4, 3", fields, images, "--input_format=NHWC"), expected)


@pytest.mark.parametrize(("x_first", "channels"), [(False, 3), (True, 1)])
def test_xrgb_becomes_yuv_or_grey(tmp_path, x_first, channels):
    images = pixels(1, 4, 5, 4)
    matrix = RGB_TO_YUV.copy()
    matrix[0, 1] = 300
    expected = np.clip(((images[..., 1:] if x_first else images[..., :3]) @ matrix.T >> 8) + BIAS, 0, 255)
    fields = f"input_format: XRGB8888_U8 ax_swap_switch: {x_first} csc_switch: true matrix_r0c1: 300"
    y = preprocess(tmp_path, f"1, {channels}, 4, 5", fields, images)
    np.testing.assert_array_equal(y, expected.transpose(0, 3, 1, 2)[:, :channels])


def test_image_sizes_as_gears_through_acl(tmp_path):
    flag = flag_for(tmp_path, "input_format: YUV400_U8 mean_chn_0: 3", "gbk")
    gears = ["--input_shape=image:1,1,-1,-1", "--dynamic_image_size=2,3;4,4"]
    program = Program(compiled(tmp_path, identity("1, 1, h, w"), flag, *gears))
    assert ok(acl.mdl.get_input_dims_v2(program.desc, 0))["dims"] == [1, -1, -1, 1]
    assert (acl.mdl.get_input_data_type(program.desc, 0), acl.mdl.get_input_format(program.desc, 0)) == (4, 1)
    ok(acl.mdl.set_dynamic_hw_size(program.id, program.inputs, 1, 2, 3))
    np.testing.assert_array_equal(program.run(pixels(1, 2, 3, 1))[0], pixels(1, 1, 2, 3) - 3.0)


@pytest.mark.parametrize(
    ("fields", "flags", "message"),
    [
        ("", [], "needs input_format"),
        ("input_format: RGB", [], "line 4: input_format must be one of RGB888_U8"),
        ("input_format: RGB888_U8 mean_ch_0: 1", [], "line 4: there is no field 'mean_ch_0' here: did you mean"),
        ("input_format: RGB888_U8 var_reci_chn_0: 0,5", [], "line 4"),
        ("input_format: RGB888_U8 } aipp_op { aipp_mode: dynamic", [], "dynamic AIPP is not supported"),
        ("input_format: RGB888_U8 } aipp_op { aipp_mode: static input_format: RGB888_U8", [], "two aipp_op blocks"),
        ("input_format: RGB888_U8 resize: true", [], "resize is reserved"),
        ("input_format: RGB888_U8 input_bias_0: 256", [], "from 0 to 255"),
        ("input_format: RGB888_U8 related_input_rank: 1", [], "the model's inputs are 'image'"),
        ("input_format: RGB888_U8 src_image_size_h: 8", [], "a height of 8, not 4"),
        ("input_format: RGB888_U8 crop: true", [], "need src_image_size_h"),
        ("input_format: RGB888_U8 crop: true src_image_size_h: 5 load_start_pos_h: 2", [], "the crop ends at 6"),
        ("input_format: YUV420SP_U8", [], "an even width"),
        ("input_format: YUV400_U8", [], "it has 3 channels"),
        ("input_format: RGB888_U8", ["--input_format=ND"], "NCHW or NHWC"),
        ("input_format: RGB888_U8", ["--input_shape=image:1,3,2~4,5"], "only its batch size"),
        ("input_format: RGB888_U8", ["--input_fp16_nodes=image"], "cannot take both"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(tmp_path, fields, flags, message):
    result = try_to_compile(tmp_path, identity("1, 3, 4, 5"), flag_for(tmp_path, fields), *flags)
    assert result.status == 255 and message in result.stdout
