"""Float8 and smaller types in compiled models, against ml_dtypes, ONNX's reference and the tables of its Cast."""

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import ge
from ge.cli import main
from gecore.frontends.onnx.tensors import CODES, TensorReader
from gecore.ir.dtypes import DType

CODED = [dtype for dtype in DType if dtype.is_coded and dtype in CODES]
FLOATS = [dtype for dtype in CODED if not dtype.is_coded_integer and dtype is not DType.F8E8M0]
node = helper.make_node


def model_of(nodes, feeds, outputs, **constants):
    inputs = [helper.make_tensor_value_info(name, CODES[DType.of(x.dtype)], x.shape) for name, x in feeds.items()]
    tensors = [numpy_helper.from_array(np.asarray(array), name) for name, array in constants.items()]
    results = [helper.make_empty_tensor_value_info(name) for name in outputs]
    return helper.make_model(helper.make_graph(nodes, "small", inputs, results, tensors))


def run(nodes, feeds, **constants):
    """The first output of each node."""
    return ge.compile(model_of(nodes, feeds, [n.output[0] for n in nodes], **constants), cache=False).run(feeds)


def every_value(dtype):
    return np.arange(2**dtype.bits, dtype=np.uint8).view(dtype.numpy)


def assert_same_numbers(got, expected):
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_floats_round_to_nearest_even_and_saturate_on_request(dtype):
    values = np.unique(every_value(dtype).astype(np.float32))
    ties = (values[1:] + values[:-1]) / 2
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)
    x = np.concatenate([halves, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), [1e-45, 3e38]], dtype="f4")
    x = x if dtype.bits == 8 else x[~np.isnan(x)]
    saturated, plain = run([node("Cast", ["x"], [f"y{s}"], to=CODES[dtype], saturate=s) for s in (1, 0)], {"x": x})
    with np.errstate(all="ignore"):
        limit = float(ml_dtypes.finfo(dtype.numpy).max)
        assert_same_numbers(saturated, np.clip(x, -limit, limit).astype(dtype.numpy))
        assert_same_numbers(plain, x.astype(dtype.numpy))


def test_float64_is_rounded_only_once():
    x = np.array([1.0625, 1.0625 + 1e-12, 1.1875 - 1e-12, -1e300])
    (y,) = run([node("Cast", ["x"], ["y"], to=TensorProto.FLOAT8E4M3FN)], {"x": x})
    assert y.astype(np.float32).tolist() == [1, 1.125, 1.125, -448]


def test_powers_of_two_follow_the_round_mode():
    lowest, highest, nan = 2.0**-127, 2.0**127, np.nan
    x = np.array([1, 1.25, 1.5, 0, 1e-44, lowest * 1.5, 3e38, np.inf, nan], np.float32)
    expected = {
        ("up", 1): [1, 2, 2, lowest, lowest, 2 * lowest, highest, highest, nan],
        ("down", 1): [1, 1, 1, lowest, lowest, lowest, highest, highest, nan],
        ("nearest", 0): [1, 1, 2, nan, nan, 2 * lowest, nan, nan, nan],
    }
    to = TensorProto.FLOAT8E8M0
    results = run([node("Cast", ["x"], [mode], to=to, round_mode=mode, saturate=s) for mode, s in expected], {"x": x})
    np.testing.assert_array_equal([y.astype(np.float64) for y in results], list(expected.values()))


def test_integers_wrap_and_floats_out_of_range_give_zero():
    feeds = {"n": np.array([-9, -8, 7, 8, 2**40 + 3]), "x": np.array([-9, -8.5, 7.9, 8, np.nan], np.float32)}
    results = run([node("Cast", [name], [f"{name}4"], to=TensorProto.INT4) for name in feeds], feeds)
    assert [y.astype(np.int8).tolist() for y in results] == [[7, -8, 7, -8, 3], [0, -8, 7, 0, 0]]


@pytest.mark.parametrize("dtype", CODED, ids=str)
def test_every_value_is_moved_unchanged_and_read_exactly(dtype):
    x = np.resize(every_value(dtype), (19, 15))
    stored, order, one = x[::-1].copy(), np.array([3, -1, 0]), every_value(dtype)[-2:-1]
    nodes = [
        node("Concat", ["x", "stored"], ["joined"], axis=1),
        node("Transpose", ["joined"], ["turned"]),
        node("Gather", ["turned", "order"], ["chosen"]),
        node("Pad", ["x", "pads", "fill"], ["padded"]),
        node("Cast", ["x"], ["wide"], to=TensorProto.DOUBLE),
    ]
    *moved, wide = run(nodes, {"x": x, "order": order}, stored=stored, pads=[0, 1, 0, 0], fill=one.reshape(()))
    joined = np.concatenate([x, stored], 1)
    padded = np.concatenate([np.resize(one, (19, 1)), x], 1)
    for got, expected in zip(moved, [joined, joined.T, joined.T[order], padded], strict=True):
        assert (got.dtype, got.shape, got.tobytes()) == (expected.dtype, expected.shape, expected.tobytes())
    assert_same_numbers(wide, x.astype(np.float64))


@pytest.mark.parametrize("dtype", CODED, ids=str)
def test_stored_tensors_are_unpacked(dtype):
    for count in range(6):
        array = np.resize(every_value(dtype)[1:4], count)
        for tensor in numpy_helper.from_array(array), helper.make_tensor("w", CODES[dtype], [count], array):
            assert TensorReader(None).read(tensor).tobytes() == numpy_helper.to_array(tensor).tobytes()
    tensor = numpy_helper.from_array(array, "w")
    tensor.raw_data = tensor.raw_data[:-1]
    with pytest.raises(ge.GeError, match=r"'w' holds \d bytes"):
        TensorReader(None).read(tensor)


@pytest.mark.parametrize("dtype", [DType.I4, DType.U2, DType.F8E5M2, DType.F4E2M1], ids=str)
def test_blocks_are_quantised_and_dequantised(dtype):
    generator = np.random.default_rng(0)
    feeds = {"x": generator.normal(0, 4, (5, 37)).astype(np.float32)}
    zero = generator.integers(0, 1 + 2 * dtype.is_coded_integer, (5, 3)).astype(dtype.numpy)
    nodes = [
        node("QuantizeLinear", ["x", "scale", "zero"], ["q"], block_size=16),
        node("DequantizeLinear", ["q", "scale", "zero"], ["y"], block_size=16),
    ]
    model = model_of(nodes, feeds, ["q", "y"], scale=generator.uniform(0.5, 2, (5, 3)).astype("f4"), zero=zero)
    for got, expected in zip(ge.compile(model, cache=False).run(feeds), ReferenceEvaluator(model).run(None, feeds)):
        assert got.dtype == expected.dtype
        np.testing.assert_array_equal(got.astype(np.float32), expected.astype(np.float32))


@pytest.mark.parametrize("op, inputs", [("Add", 2), ("MatMul", 2), ("ReduceMax", 1), ("Equal", 2)])
def test_arithmetic_is_refused_by_name(op, inputs):
    with pytest.raises(ge.GeError, match=rf"'sum' \({op}\).*int4"):
        run([node(op, ["x"] * inputs, ["y"], name="sum")], {"x": np.zeros((2, 2), ml_dtypes.int4)})


def test_another_type_of_one_byte_is_refused():
    feeds = {"x": np.zeros(2, ml_dtypes.int4)}
    model = ge.compile(model_of([node("Cast", ["x"], ["y"], to=TensorProto.FLOAT)], feeds, ["y"]), cache=False)
    with pytest.raises(ge.GeError, match="must be int4, not uint4"):
        model.run([np.zeros(2, ml_dtypes.uint4)])
    with pytest.raises(ge.GeError, match="cannot hold the value 9"):
        model.run({"x": [1, 9]})


def test_the_command_reads_and_writes_them_as_opaque_bytes(tmp_path, monkeypatch):
    x = every_value(DType.F8E5M2)
    monkeypatch.chdir(tmp_path)
    onnx.save(model_of([node("Identity", ["x"], ["y"])], {"x": x}, ["y"]), "model.onnx")
    np.save("x.npy", x.view("V1"))
    assert main(["run", "model.onnx", "--input", "x=x.npy", "-o", "out.npz"]) == 0
    assert np.load("out.npz")["y"].tobytes() == np.load("x.npy").tobytes()
