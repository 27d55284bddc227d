"""What `run` accepts, and how it refuses the rest."""

import re
import sys
from types import MappingProxyType

import ml_dtypes
import numpy as np
import pytest

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.runtime.image import TensorSpec, Weight
from gecore.runtime.model import Model

X = np.arange(12, dtype=np.float32).reshape(3, 4)
Y = X + np.float32([1, 2, 3, 4])


@pytest.fixture
def identity(make_image):
    def make(dtype, rank=1):
        spec = TensorSpec("x", np.dtype(dtype), ("n",) * rank, ((0, None),) * rank)
        weights = [Weight(0, lambda: np.uint8([spec.dtype.itemsize, rank]))]
        return Model.from_image(make_image("copy", inputs=[spec], outputs=[spec], weights=weights, weight_bytes=2))

    return make


FORMS = {
    "dict": {"pixels": X},
    "mapping": MappingProxyType({"pixels": X}),
    "list": [X],
    "tuple": (X,),
    "array": X,
    "optional left out": {"pixels": X, "bias": None},
    "strided": np.repeat(X, 2, axis=1)[:, ::2],
    "column-major": np.asfortranarray(X),
    "read-only": np.frombuffer(X.tobytes(), np.float32).reshape(3, 4),
    "unaligned": np.frombuffer(b"." + X.tobytes(), np.float32, offset=1).reshape(3, 4),
    "big-endian": X.astype(">f4"),
    "subclass": X.view(np.recarray),
    "buffer": X.data,
    "nested lists": [X.tolist()],
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_feeds_gives_the_same_answer(add, form):
    (y,) = add.run(FORMS[form])
    np.testing.assert_array_equal(y, Y, strict=True)


def test_an_optional_input_is_fed_by_name(add):
    assert [spec.name for spec in add.inputs] == ["pixels"]
    assert [spec.name for spec in add.optional_inputs] == ["bias"]
    np.testing.assert_array_equal(add.run({"bias": np.ones(4, np.float32), "pixels": X})[0], X + 1)


def test_an_empty_input_gives_an_empty_output(add):
    assert add.run(X[:0])[0].shape == (0, 4)


@pytest.mark.parametrize("dtype", DType, ids=str)
def test_every_type_passes_in_and_out(identity, dtype):
    x = np.array([0, 1, 5]).astype(dtype.numpy)
    np.testing.assert_array_equal(identity(dtype.numpy).run(x)[0], x, strict=True)
    np.testing.assert_array_equal(identity(dtype.numpy).run(x[::-1])[0], x[::-1], strict=True)
    np.testing.assert_array_equal(identity(dtype.numpy, rank=0).run(x[1])[0], x[1], strict=True)


@pytest.mark.parametrize(
    ("dtype", "values"),
    [
        (np.float32, [0.1, 2, np.inf]),
        (ml_dtypes.bfloat16, [0.1, 2]),
        (np.int8, [-128, 2.0, True]),
        (np.int64, [2**53 + 1, 2.0]),
        (np.uint64, [2**64 - 1, 1]),
        (np.bool_, [0, 1]),
        (np.int32, []),
    ],
)
def test_python_numbers_take_the_declared_type(identity, dtype, values):
    np.testing.assert_array_equal(identity(dtype).run([values])[0], np.array(values, dtype), strict=True)


def test_a_python_number_feeds_a_scalar(identity):
    np.testing.assert_array_equal(identity(np.int32, rank=0).run(7)[0], np.int32(7), strict=True)
    with pytest.raises(GeError, match=r"cannot hold the value 7\.5"):
        identity(np.int32, rank=0).run(7.5)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [(np.int32, 1.5), (np.int32, np.nan), (np.int8, 128), (np.uint64, -1), (np.bool_, 2), (np.float16, 1e6)],
)
def test_python_numbers_that_would_change_are_refused(identity, dtype, value):
    with pytest.raises(GeError, match=re.escape(f"must be {np.dtype(dtype)}, which cannot hold the value {value}")):
        identity(dtype).run([[0, value]])


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"pixel": X}, "no input 'pixel'. Did you mean 'pixels'? Its inputs are 'pixels', 'bias'"),
        ({"pixels": X, 3: X}, "no input 3. Its inputs are"),
        ({}, "missing input: 'pixels', float32 of shape [n, 4]"),
        (None, "missing input: 'pixels'"),
        ([X, X], "takes 1 input ('pixels'), but got 2"),
        (X.astype(np.float64), "input 'pixels' must be float32, not float64"),
        (np.float64(1), "input 'pixels' must be float32, not float64"),
        ("cat.png", "input 'pixels' must be an array of float32, not a str"),
        ([["a"]], "input 'pixels' must hold only numbers"),
        ([[[1], [1, 2]]], "input 'pixels' is not an array"),
        (X[0], "input 'pixels' has rank 1, but must have rank 2 (got shape [4]; the model takes [n, 4])"),
        (np.zeros((1,) * 40, np.float32), "has rank 40"),
        (X[:, :3], "input 'pixels' has size 3 on axis 1, which must be 4 (got shape [3, 3]"),
        (np.zeros((100_001, 4), np.float32), "has size 100001 on axis 0, which must be from 0 to 100000"),
        ({"pixels": X, "bias": X[0, :2]}, "input 'bias' has size 2 on axis 0"),
    ],
)
def test_bad_feeds_are_named_and_leave_the_model_usable(add, feeds, message):
    with pytest.raises(GeError, match=re.escape(message)):
        add.run(feeds)
    np.testing.assert_array_equal(add.run(X)[0], Y)


def test_a_run_leaks_no_references(add):
    x = X.copy()
    before = sys.getrefcount(x), sys.getrefcount(x.dtype)
    for _ in range(100):
        add.run(x)
        add.run({"pixels": x, "bias": None})
    assert (sys.getrefcount(x), sys.getrefcount(x.dtype)) == before


def test_a_model_may_have_hundreds_of_inputs(make_image):
    specs = [TensorSpec(f"x{i}", np.dtype(np.int64), (4,), ((4, 4),)) for i in range(300)]
    model = Model.from_image(make_image("allocate", inputs=specs))
    assert model.run([np.int64([2, 3, 0, 0])] * 300)[0].shape == (2, 3)
