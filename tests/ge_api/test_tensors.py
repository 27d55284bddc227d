"""Shape, TensorDesc and Tensor."""

import copy

import ml_dtypes
import numpy as np
import pytest

from ge.es import GraphBuilder, TensorHolder
from ge.graph import DataType, Format, Graph, Node, Operator, Placement, Shape, Tensor, TensorDesc
from ge.session import Session

ND = Format.FORMAT_ND


def test_shape():
    assert [Shape(dims).get_shape_size() for dims in (None, [2, 3], [2, -1], [-2], [0])] == [0, 6, -1, -1, 0]
    assert [Shape(dims).is_unknown_shape() for dims in ([], [2, -1], [-2])] == [False, True, True]
    with pytest.raises(TypeError, match="each item of dims must be an int"):
        Shape([1.5])


def test_a_description_has_independent_origin_fields_and_gives_copies():
    desc = TensorDesc([4, 5], Format.FORMAT_NCHW, DataType.DT_INT8)
    assert (desc.get_origin_shape(), desc.get_origin_format()) == ([], ND)
    assert desc.set_origin_shape([20]).set_origin_format(Format.FORMAT_NHWC) is desc
    desc.get_shape().append(1)
    assert (desc.shape, desc.origin_shape, desc.get_format(), desc.origin_format) == ([4, 5], [20], 0, 1)
    assert (
        repr(desc.set_format(ND).set_data_type(DataType.DT_FLOAT)) == "TensorDesc(shape=[4, 5], format=2, data_type=0)"
    )
    assert desc.get_data_type() is DataType.DT_FLOAT
    with pytest.raises(TypeError, match="format must be a Format"):
        desc.set_format(2)


@pytest.mark.parametrize(
    ("data", "data_type", "shape", "expected"),
    [
        ([1, 2, 3, 4], DataType.DT_FLOAT, [2, 2], [[1.0, 2.0], [3.0, 4.0]]),
        ([1e-9], DataType.DT_DOUBLE, None, 1e-9),
        ([7], DataType.DT_INT32, [], 7),
        ([2049.0, 2051.0], DataType.DT_FLOAT16, [2], [2048.0, 2052.0]),
        ([300, -1, 2.9], DataType.DT_UINT8, [3], [44, 255, 2]),
        ([2**64 - 1, 2**53 + 1], DataType.DT_UINT64, None, [2**64 - 1, 2**53 + 1]),
        ((True, False), DataType.DT_BOOL, [2], [True, False]),
        ([1.5, 3], DataType.DT_BF16, [2], [1.5, 3.0]),
        ([], DataType.DT_INT64, [0], []),
    ],
)
def test_lists_are_converted(data, data_type, shape, expected):
    tensor = Tensor(data, None, data_type, ND, shape)
    assert (tensor.get_data(), tensor.get_data_type(), tensor.get_shape()) == (
        expected,
        data_type,
        [*np.shape(expected)],
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int8, bool, ml_dtypes.bfloat16])
@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_arrays_are_shared_both_ways(dtype, shape):
    array = np.ones(shape, dtype)
    for tensor in (Tensor(array), Tensor.from_numpy(array)):
        for view in (tensor.numpy(), np.asarray(tensor)):
            assert np.shares_memory(view, array)
            np.testing.assert_array_equal(view, array, strict=True)


def test_arrays_that_are_not_dense_or_native_are_copied():
    array = np.arange(6, dtype=">i4").reshape(2, 3)
    assert Tensor(array.T).data == Tensor(array.astype("<i4").T).data == [[0, 3], [1, 4], [2, 5]]


def test_raw_files(tmp_path):
    np.arange(4, dtype=np.int16).tofile(file := tmp_path / "raw")
    assert Tensor(None, str(file), DataType.DT_INT16, ND, [2, 2]).data == [[0, 1], [2, 3]]
    with pytest.raises(RuntimeError, match=r"has 8 bytes, but float32\[4\] takes 16"):
        Tensor(None, file, shape=[4])
    with pytest.raises(RuntimeError, match="cannot read"):
        Tensor(None, tmp_path / "missing")
    with pytest.raises(RuntimeError, match="not both"):
        Tensor([1], file)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Tensor([1, 2, 3], shape=[2]), RuntimeError, "has 2 elements, but data has 3"),
        (lambda: Tensor([1], shape=[-1]), RuntimeError, "known sizes"),
        (lambda: Tensor([1], None, DataType.DT_STRING), RuntimeError, "DT_STRING"),
        (lambda: Tensor([1], None, DataType.DT_BOOL), TypeError, "only bools"),
        (lambda: Tensor(["1"]), TypeError, "only numbers"),
        (lambda: Tensor("1"), TypeError, "list or an array"),
        (lambda: Tensor([1], None, 0), TypeError, "data_type must be a DataType"),
        (lambda: Tensor().get_data(), ValueError, "no data"),
        (lambda: Tensor([1]).set_data_type(DataType.DT_INT64).data, RuntimeError, "4 bytes are not a DT_INT64"),
    ],
)
def test_bad_tensors(make, error, message):
    with pytest.raises(error, match=message):
        make()


def test_relabelling_moving_and_printing():
    tensor = Tensor([1.0]).set_data_type(DataType.DT_INT32).set_format(Format.FORMAT_NHWC)
    assert (tensor.data, tensor.get_format(), tensor.get_tensor_desc().data_type) == (0x3F800000, 1, 3)
    assert tensor.to_device().get_placement() is Placement.PLACEMENT_DEVICE
    with pytest.raises(ValueError, match="already on the device"):
        tensor.to_device()
    assert Tensor([1], placement=Placement.PLACEMENT_DEVICE).to_host().placement is Placement.PLACEMENT_HOST
    lines = ["", "Tensor format is 2,", "data_type is 0,", "shape is [2],", "data is [1.0, 2.0]", ""]
    assert str(Tensor([1, 2])) == "\n        ".join(lines)


@pytest.mark.parametrize("make", [Graph, Tensor, TensorDesc, GraphBuilder, Session, lambda: Operator("Relu")])
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy])
def test_handles_cannot_be_copied(make, duplicate):
    handle = make()
    with pytest.raises(RuntimeError, match="cannot be copied"):
        duplicate(handle)


@pytest.mark.parametrize("kind", [Node, TensorHolder])
def test_some_handles_cannot_be_constructed(kind):
    with pytest.raises(RuntimeError, match="comes from"):
        kind()
