"""Models that are compiled for a few fixed shapes."""

import numpy as np
import pytest

import ge
from api.samples import addition, assert_adds, assert_dense, dense, floats, model_of


@pytest.mark.parametrize(
    "gears", ["1,16,1,16;8,3,8,3;8,16,8,16;", [(1, 16) * 2, [8, 3] * 2, np.array([8, 16] * 2)]], ids=["text", "lists"]
)
def test_each_gear_is_right_and_other_shapes_are_refused(gears):
    model = ge.compile(addition(), "a:-1,-1;b:-1,-1", gears)
    for shape in ((1, 16), (8, 3), (8, 16)):
        assert_adds(model, *shape)
        with pytest.raises(ge.GeError, match=r"fit no gear: axis 0 of input 'a' is 1.* is 3.*\[1, 16, 1, 16\], \[8, 3"):
            assert_adds(model, 1, 3)


def test_a_size_beyond_all_gears_is_refused_with_what_is_allowed():
    model = ge.compile(dense(), "x:-1,64", dynamic_batch_size="1,4,8")
    with pytest.raises(ge.GeError, match=r"'x' has size 9 on axis 0.*1\|4\|8"):
        assert_dense(model, 9)
    assert_dense(model, 4)


def test_numbers_follow_the_order_of_input_shape():
    product = model_of("(float[m, 2] a, float[2, n] b) => (float[m, n] y) { y = MatMul(a, b) }")
    model, a, b = ge.compile(product, "b:2,-1;a:-1,2", "5,1;7,3"), floats(3, 2), floats(2, 7)
    np.testing.assert_allclose(model.run([a, b])[0], a @ b, atol=1e-6)


def test_gears_share_their_weights():
    geared = ge.compile(dense(), {"x": (-1, 64)}, dynamic_batch_size=[1, 2, 7, 64, 300])
    for batch in (1, 2, 7, 64, 300):
        assert_dense(geared, batch)
    assert geared.summary.weight_bytes <= ge.compile(dense(), "x:300,64").summary.weight_bytes


def test_gears_share_weights_that_the_compiler_computes():
    text = """(float[n, 16, 8, 8] x) => (float[] y) {
        c = Conv(x, filters)
        y = BatchNormalization(c, positive, positive, positive, positive)
    }"""
    source = model_of(text, filters=floats(32, 16, 3, 3), positive=np.abs(floats(32)) + 1)
    geared, single = ge.compile(source, "x:-1,16,8,8", "1;2;5"), ge.compile(source, "x:5,16,8,8")
    assert geared.summary.weight_bytes <= single.summary.weight_bytes
    np.testing.assert_array_equal(geared.run([floats(5, 16, 8, 8)]), single.run([floats(5, 16, 8, 8)]))


def test_a_hundred_gears_survive_a_file(tmp_path):
    ge.compile(addition("n", "n"), "a:-1", [[size] for size in range(1, 101)]).save(tmp_path / "gears.om")
    model = ge.load(tmp_path / "gears.om")
    for size in range(1, 101):
        assert_adds(model, size)


@pytest.mark.parametrize(("shape", "expected"), [("1,3,-1,-1", (1, 3, 6, 2)), ("1,-1,-1,3", (1, 6, 2, 3))])
def test_image_sizes_go_to_height_and_width_of_every_image(shape, expected):
    model = ge.compile(addition("?,?,?,?", "?,?,?,?"), f"a:{shape};b:{shape}", dynamic_image_size="4,4;6,2")
    assert_adds(model, *expected)


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        ("a:-1,3", {"dynamic_dims": "4"}, "2 to 100 gears.*but has 1"),
        ("a:-1,3", {"dynamic_dims": [[n] for n in range(101)]}, "2 to 100 gears.*but has 101"),
        ("a:-1,3", {"dynamic_dims": "1;2;1"}, r"the gear \[1\] more than once"),
        ("a:-1,3", {"dynamic_dims": "1,2;3,4"}, r"\[1, 2\].*input_shape has 1 ax"),
        ("a:-1,3", {"dynamic_dims": "1;x"}, "dynamic_dims, at character 3"),
        ("a:-1,3", {"dynamic_dims": "1;-1"}, "dynamic_dims, at character 3"),
        ("a:-1,3", {"dynamic_dims": [[1], [2.0]]}, r"must hold sizes.*\[2.0\]"),
        ("a:-1,1~3", {"dynamic_dims": "1;2"}, "only sizes and -1, unlike axis 1 of 'a'"),
        (None, {"dynamic_dims": "1;2"}, "needs an input_shape with -1"),
        ("a:-1,3", {"dynamic_dims": "1;2", "dynamic_batch_size": "1,2"}, "exclude each other"),
        ("a:-1,-1", {"dynamic_batch_size": "1,2"}, "'a' to have -1 in axis 0 only"),
        ("a:-1,3", {"dynamic_batch_size": [(1, 2), (3, 4)]}, "a batch size is one number"),
        ("a:-1,-1", {"dynamic_image_size": "1,2;3,4"}, "exactly H and W"),
        ("a:-1,3;b:2,3", {"dynamic_dims": "2;5"}, 'in the gear "a:5,3;b:2,3"'),
    ],
)
def test_bad_gears_are_refused(shape, options, message):
    with pytest.raises(ge.GeError, match=message):
        ge.compile(addition(), shape, **options)
