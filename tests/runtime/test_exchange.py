"""Other libraries' tensors as inputs and outputs: DLPack and the buffer protocol."""

import array
import ctypes
import gc
import mmap
import sys

import ml_dtypes
import numpy as np
import pytest

from gecore.errors import GeError
from gecore.runtime.exchange import as_array
from gecore.runtime.image import TensorSpec, Weight
from gecore.runtime.model import Model

X = np.arange(12, dtype=np.float32).reshape(3, 4)
BIAS = np.float32([1, 2, 3, 4])


class Tensor:
    """Speaks DLPack and nothing else. `code` replaces the type's, to stand for one that NumPy cannot export."""

    def __init__(self, array, code=None, device=1):
        self.array, self.code, self.device = array, code, device

    def __dlpack_device__(self):
        return self.device, 0

    def __dlpack__(self, **options):
        if self.code is None and self.device == 1:
            return self.array.__dlpack__(**options)
        capsule = self.array.__dlpack__()
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        ctypes.c_int32.from_address(tensor + 8).value = self.device  # the offsets in dlpack.h's DLTensor
        ctypes.c_uint8.from_address(tensor + 20).value = self.code
        return capsule


class OldTensor(Tensor):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


FORMS = {
    "dlpack": Tensor,
    "dlpack before version 1": OldTensor,
    "capsule": lambda x: x.__dlpack__(),
    "strided": lambda x: Tensor(np.asfortranarray(x)),
    "reversed": lambda x: Tensor(x[::-1].copy()[::-1]),
    "memoryview": memoryview,
    "ctypes": np.ctypeslib.as_ctypes,
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_form_is_read_and_written(add, form):
    for feeds in (form(X), [form(X)], {"pixels": form(X)}):
        np.testing.assert_array_equal(add.run(feeds)[0], X + BIAS, strict=True)
    y = np.zeros_like(X)
    out = form(y)
    [result] = add.run(X, out=out)
    np.testing.assert_array_equal(getattr(out, "array", y), X + BIAS)
    np.testing.assert_array_equal(result, X + BIAS, strict=True)


def test_a_dense_tensor_is_neither_copied_nor_leaked(add):
    x = X.copy()
    references = sys.getrefcount(x)
    assert np.shares_memory(as_array(Tensor(x), "x"), x)
    add.run(Tensor(x))
    assert sys.getrefcount(x) == references
    view = as_array(Tensor(X.copy()), "x")
    gc.collect()
    np.testing.assert_array_equal(view, X)


def test_a_read_only_tensor_is_only_read(add):
    x = np.broadcast_to(X[0], X.shape)
    np.testing.assert_array_equal(add.run(Tensor(x))[0], x + BIAS)
    for out in (Tensor(x), memoryview(x), bytes(48)):
        with pytest.raises(GeError, match="output 'y'"):
            add.run(X, out=out)


@pytest.mark.parametrize(
    ("dtype", "code"),
    [(ml_dtypes.bfloat16, 4), (ml_dtypes.float8_e4m3fn, 10), (ml_dtypes.float8_e5m2, 12), (bool, 6), (np.int8, 0)],
)
@pytest.mark.parametrize("shape", [(), (0, 2), (2, 3)])
def test_types_that_numpy_lacks_arrive(dtype, code, shape):
    x = np.arange(np.prod(shape)).reshape(shape).astype(dtype)
    received = as_array(Tensor(x.view(f"u{x.itemsize}"), code), "x")
    assert (received.dtype, received.shape, received.tobytes()) == (x.dtype, x.shape, x.tobytes())


def test_a_flat_buffer_is_one_input_and_not_a_list_of_them(make_image):
    spec = TensorSpec("x", np.dtype(np.uint8), ("n",), ((0, 99),))
    weights = [Weight(0, lambda: np.uint8([1, 1]))]
    model = Model.from_image(make_image("copy", inputs=[spec], outputs=[spec], weights=weights, weight_bytes=2))
    with mmap.mmap(-1, 3) as mapped:
        mapped[:] = b"abc"
        for buffer in (b"abc", bytearray(b"abc"), array.array("B", b"abc"), mapped):
            assert model.run(buffer)[0].tobytes() == b"abc"
    model.run(b"xyz", out=(target := bytearray(3)))
    assert target == b"xyz"


class Tracked:
    def __dlpack__(self, **options):
        raise BufferError("detach it first")


class Negated(Tensor):
    def is_neg(self):
        return True


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (Tensor(X, code=2, device=2), "Copy it to the CPU"),
        (Tensor(X, code=3), "a type that no model takes"),
        (Tensor(X.astype(np.complex128)), "a type that no model takes"),
        (Tensor(X.astype(np.float64)), "must be float32, not float64"),
        (Tensor(X[0]), "has rank 1"),
        (Negated(X), "resolve_neg"),
        (Tracked(), "detach it first"),
        (X.tobytes(), "must be float32, not uint8"),
    ],
)
def test_a_bad_tensor_is_named(add, value, message):
    with pytest.raises(GeError, match=f"input 'pixels'.*{message}"):
        add.run(value)


def test_a_capsule_serves_once(add):
    capsule = X.__dlpack__()
    add.run(capsule)
    with pytest.raises(GeError, match="used already"):
        add.run(capsule)
