"""Each bad input is refused with its cause, and the model runs on correctly after it."""

import numpy as np
import pytest

import ge
from api.samples import WEIGHT, addition, assert_adds, assert_dense, dense, floats, lookup, model_of


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"x": floats(1, 64)}, "'x' has size 1 on axis 0, which must be from 2 to 8"),
        ({"x": floats(9, 64)}, "'x' has size 9 on axis 0, which must be from 2 to 8"),
        ({"x": floats(2, 63)}, "'x' has size 63 on axis 1, which must be 64"),
        ({"x": floats(64)}, "'x' has rank 1"),
        ({"x": np.zeros((2, 64))}, "'x' must be float32, not float64"),
        ({"X": floats(2, 64)}, "no input 'X'"),
        ({}, "missing input: 'x'"),
    ],
)
def test_a_wrong_name_type_or_shape(feeds, message):
    model = ge.compile(dense(), "x:2~8,64")
    with pytest.raises(ge.GeError, match=message):
        model.run(feeds)
    assert_dense(model, 2)
    assert_dense(model, 8)


def test_two_inputs_that_disagree_on_a_symbol():
    model = ge.compile(addition())
    with pytest.raises(ge.GeError, match=r"axis 1 of input 'b' is 4, but axis 1 of input 'a' is 3.*'length'"):
        model.run([floats(2, 3), floats(2, 4)])
    assert_adds(model, 2, 4)


@pytest.mark.parametrize("index", [64, -65, 2**62, -(2**63)])
def test_a_gather_index_out_of_range(index):
    model = ge.compile(lookup())
    with pytest.raises(ge.GeError, match=f"'embedding'.*{index}"):
        model.run([np.array([0, index, 1])])
    np.testing.assert_array_equal(model.run([np.array([63, -64])])[0], WEIGHT[[63, -64]])


@pytest.mark.parametrize("result", ["y = Identity(wide)", "y = MatMul(wide, wide)"], ids=["output", "intermediate"])
@pytest.mark.parametrize(
    ("shape", "message"),
    [([2**31 - 1] * 3, "overflow"), ([2**16] * 3, "allocate"), ([2**40, 2, 2], "outside"), ([-3, 2, 2], "outside")],
)
def test_sizes_that_overflow_or_cannot_be_allocated(result, shape, message):
    model = ge.compile(model_of(f"(float x, int64[3] shape) => (float[] y) {{ wide = Expand(x, shape) {result} }}"))
    with pytest.raises(ge.GeError, match=message):
        model.run([0.5, shape])
    np.testing.assert_array_equal(model.run([0.5, [3, 2, 2]])[0], np.full((3, 2, 2), 0.5, np.float32), strict=True)


def test_strided_read_only_and_unaligned_arrays_work():
    model, x = ge.compile(dense()), floats(3, 64)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for form in (np.asfortranarray(x), np.repeat(x, 2, axis=1)[:, ::2], unaligned, x.astype(">f4")):
        np.testing.assert_array_equal(model.run([form]), model.run([x]))
