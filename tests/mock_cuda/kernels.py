"""Runs kernels in Triton's interpreter, and checks each access against the memory and against the other accesses.

The interpreter has no libdevice and no arithmetic of bfloat16, so NumPy supplies those.
"""

import contextlib
import functools
import math
import types
from dataclasses import dataclass, field, replace
from unittest import mock

import ml_dtypes
import numpy as np
import triton
import triton.language as tl
from triton.runtime import interpreter
from triton.runtime.interpreter import TensorHandle

from gecore.backends.cuda.worker import define
from mock_cuda import Breach
from mock_cuda.memory import DEVICE_BIT

BUILDER = interpreter.interpreter_builder
PLAIN = type(BUILDER)


@dataclass
class Accesses:
    """The addresses of elements."""

    read: set = field(default_factory=set)
    written: set = field(default_factory=set)

    def conflict(self, other):
        return not (
            self.written.isdisjoint(other.written)
            and self.written.isdisjoint(other.read)
            and self.read.isdisjoint(other.written)
        )

    def take(self, other):
        self.read |= other.read
        self.written |= other.written


def tensor_of(data, dtype):
    kind = tl.block_type(dtype, list(data.shape)) if data.ndim > 1 else dtype
    return tl.tensor(TensorHandle(np.ascontiguousarray(data), dtype), kind)


def _in_float64(function):
    def call(*operands):
        wide = function(*(x.handle.data.astype(np.float64) for x in operands))
        return tensor_of(wide.astype(operands[0].handle.data.dtype), operands[0].dtype)

    return call


def _c_power(a, b):
    return np.power(np.where((b == 0.5) & (np.isinf(a) | (a == 0)), np.abs(a), a), b)


_FUNCTIONS = {
    name: getattr(np, name) for name in ("rint", "exp", "expm1", "log", "log1p", "tanh", "sin", "cos", "fmod")
}
_FUNCTIONS |= {"atan": np.arctan, "pow": _c_power, "erf": np.vectorize(math.erf, otypes=[np.float64])}
LIBDEVICE = types.SimpleNamespace(**{name: _in_float64(function) for name, function in _FUNCTIONS.items()})


@functools.cache
def interpreted(source):
    with triton.knobs.runtime.scope():
        triton.knobs.runtime.interpret = True
        kernel = define(source.name, source.text)
    kernel.fn.__globals__["libdevice"] = LIBDEVICE
    return kernel


def _numbers(handle):
    return handle.data.view(ml_dtypes.bfloat16) if handle.dtype.scalar == tl.bfloat16 else handle.data


def _cast(source, kind):
    if kind.scalar == tl.bfloat16:
        return TensorHandle(source.data.astype(ml_dtypes.bfloat16).view(np.uint16), tl.bfloat16)
    return TensorHandle(_numbers(source).astype(interpreter._get_np_dtype(kind)), kind.scalar)


def _dot(a, b, sums, precision, _):
    left, right = (_numbers(x).astype(sums.data.dtype) for x in (a, b))
    if a.dtype.scalar == tl.float32 and precision.name == "TF32":  # tensor cores drop the last 13 bits
        left, right = ((x.view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32) for x in (left, right))
    return TensorHandle(left @ right + sums.data, sums.dtype.scalar)


def _binary(left, right, operation):
    """The interpreter gives a comparison the type of its operands."""
    result = PLAIN.binary_op(BUILDER, left, right, operation)
    return TensorHandle(result.data, tl.int1) if result.data.dtype == np.bool_ else result


def _combined(operation, a, b, dtype):
    return operation.combine_fn.fn(tensor_of(a, dtype), tensor_of(b, dtype)).handle.data


def _reduce(operation, tiles):
    """The interpreter's own calls the combining function for each element."""
    data, dtype = tiles[0].handle.data, tiles[0].dtype
    data, axis = (data.ravel(), 0) if operation.axis is None else (data, operation.axis)
    while data.shape[axis] > 1:
        data = _combined(operation, *np.split(data, 2, axis), dtype)
    return [tensor_of(data, dtype)]


def _scan(operation, tiles):
    data, dtype = tiles[0].handle.data.copy(), tiles[0].dtype
    for step in (1 << n for n in range(data.shape[1].bit_length() - 1)):
        data[:, step:] = _combined(operation, np.roll(data, step, 1), data, dtype)[:, step:]
    return [tensor_of(data, dtype)]


def _patch_tensor(tensor, scope, plain=interpreter._patch_lang_tensor):
    """Triton 3.6 takes int() of an array of one element, which NumPy no longer allows."""
    plain(tensor, scope)
    scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))


class _Launch:
    """Programs must not touch what another writes, and a barrier must part a store from any access to its place."""

    def __init__(self, driver):
        self.driver, self.memory = driver, driver.memory
        self.earlier, self.program, self.unordered = Accesses(), Accesses(), Accesses()

    def start_program(self, *place):
        self.end_program()
        PLAIN.set_grid_idx(BUILDER, *place)

    def end_program(self):
        self.barrier()
        if self.program.conflict(self.earlier):
            raise Breach("two programs of one launch race")
        self.earlier.take(self.program)
        self.program = Accesses()

    def barrier(self):
        self.program.take(self.unordered)
        self.unordered = Accesses()

    def reach(self, pointers, mask, side):
        self.driver.allowance -= 1
        if self.driver.allowance < 0:
            raise TimeoutError
        active, size = pointers.data[mask.data.astype(bool)], pointers.get_element_ty().primitive_bitwidth // 8
        if active.size:
            self.memory.check(int(active.min()), int(active.max() - active.min()) + size)
            if (active % np.uint64(size)).any():
                raise Breach("an access is misaligned")
        if active.size and int(active[0]) & DEVICE_BIT:  # reports, in the host's memory, are meant to race
            access = Accesses(**{side: set(active.tolist())})
            if access.conflict(self.unordered):
                raise Breach("a program touches what it has written, or overwrites what it has read, without a barrier")
            self.unordered.take(access)
        return TensorHandle(pointers.data & np.uint64(DEVICE_BIT - 1), pointers.dtype)

    def load(self, pointers, mask, *others):
        return PLAIN.create_masked_load(BUILDER, self.reach(pointers, mask, "read"), mask, *others)

    def store(self, pointers, value, mask, *others):
        return PLAIN.create_masked_store(BUILDER, self.reach(pointers, mask, "written"), value, mask, *others)


def _argument(parameter, word):
    if word % parameter.divisor:
        raise Breach(f"parameter {parameter.name} is {word:#x}, not the promised multiple of {parameter.divisor}")
    kind = tl.str_to_ty(parameter.type, None)
    dtype = np.dtype(interpreter._get_np_dtype(kind))
    value = np.array([word], np.uint64).astype(dtype)
    if value.astype(np.uint64)[0] != word:
        raise Breach(f"parameter {parameter.name} is {word:#x}, too much for {parameter.type}")
    return tl.tensor(TensorHandle(value, kind), kind)


def run(source, programs, words, driver):
    """Run a launch, and give its accesses."""
    launch, arguments = _Launch(driver), list(map(_argument, source.parameters, words))
    hooks = {"create_masked_load": launch.load, "create_masked_store": launch.store, "create_barrier": launch.barrier}
    hooks |= {"set_grid_idx": launch.start_program, "cast_impl": _cast, "create_dot": _dot, "binary_op": _binary}
    hooks["options"] = replace(BUILDER.options, sanitize_overflow=False)  # as the kernels are compiled
    with contextlib.ExitStack() as stack:
        stack.enter_context(np.errstate(all="ignore"))
        stack.enter_context(mock.patch.dict(BUILDER.__dict__, hooks))
        stack.enter_context(mock.patch.object(interpreter.ReduceOps, "apply_impl", _reduce))
        stack.enter_context(mock.patch.object(interpreter.ScanOps, "apply_impl", _scan))
        stack.enter_context(mock.patch.object(interpreter, "_patch_lang_tensor", _patch_tensor))
        try:
            interpreted(source)[(programs,)](*arguments)
        except Exception:
            if driver.allowance >= 0:
                raise
    launch.end_program()
    return launch.earlier
