"""GE's form of an operator in Python: a class whose `execute` gets addresses, and asks for its outputs' memory."""

from __future__ import annotations

import ctypes
import inspect
import math
import os
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

import acl
from ge._arguments import checked, integer
from ge.custom_op._signatures import as_dtype
from ge.runtime import StorageFormat, StorageShape, Tensor, _Lease, _View
from gecore.errors import GeError
from gecore.ir.dtypes import Array
from gecore.ir.ge_enums import DataType

_STREAM = 0


class EagerOpExecutionContext(_View):
    """One node's inputs and outputs, during one call of `execute`."""

    _inputs: dict[int, Tensor]  # by port
    _starts: Sequence[int]  # the first port of each input of the prototype, where that is known
    _outputs: list[Tensor | None]
    _workspaces: list[Array]

    def __init__(self) -> None:
        raise TypeError("an EagerOpExecutionContext comes from the engine, as the argument of execute")

    def get_input_num(self) -> int:
        """Of the inputs that are connected."""
        return len(self._inputs)

    def get_input_tensor(self, index: int) -> Tensor:
        """Counts only the inputs that are connected."""
        if not 0 <= integer(index, "index") < len(self._inputs):
            raise GeError(f"there is no input {index}: the node has {len(self._inputs)}")
        return list(self._inputs.values())[index]

    def get_required_input_tensor(self, ir_index: int) -> Tensor:
        return self.get_dynamic_input_tensor(ir_index, 0)

    def get_optional_input_tensor(self, ir_index: int) -> Tensor | None:
        return self._at(ir_index, 0)

    def get_dynamic_input_tensor(self, ir_index: int, relative_index: int) -> Tensor:
        if (tensor := self._at(ir_index, relative_index)) is None:
            raise GeError(f"the node has no tensor {relative_index} at input {ir_index} of its prototype")
        return tensor

    def _at(self, ir_index: int, relative_index: int) -> Tensor | None:
        if integer(ir_index, "ir_index") < 0 or integer(relative_index, "relative_index") < 0:
            raise GeError("the index of an input cannot be negative")
        if not self._starts:
            return self._inputs.get(ir_index + relative_index)
        ports = range(*self._starts[ir_index : ir_index + 2]) if ir_index + 1 < len(self._starts) else ()
        return self._inputs.get(ports[relative_index]) if relative_index < len(ports) else None

    def malloc_output_tensor(self, index: int, shape: StorageShape, format: StorageFormat, dtype: DataType) -> Tensor:
        """It starts as zeros."""
        place, sizes = self._place(index), checked(shape, StorageShape, "shape").storage_shape.dims
        array = _allocated(sizes, as_dtype(dtype).numpy)
        self._outputs[place] = tensor = Tensor._of(array, self._lease, shape, checked(format, StorageFormat, "format"))
        return tensor

    def make_output_ref_input(self, output_index: int, input_index: int) -> Tensor:
        """The output is the input's memory, which is the operator's own copy."""
        self._outputs[self._place(output_index)] = tensor = self.get_input_tensor(input_index)
        return tensor

    def get_output_tensor(self, index: int) -> Tensor:
        if (tensor := self._outputs[self._place(index)]) is None:
            raise GeError(f"output {index} has no memory: call malloc_output_tensor or make_output_ref_input for it")
        return tensor

    def _place(self, index: int) -> int:
        if not 0 <= integer(index, "index") < len(self._outputs):
            raise GeError(f"there is no output {index}: the node has {len(self._outputs)}")
        return index

    def malloc_workspace(self, size: int) -> int:
        """The address of so many bytes."""
        self._workspaces.append(_allocated([integer(size, "size")], np.dtype(np.uint8)))
        return self._workspaces[-1].ctypes.data

    def get_stream(self) -> int:
        """acl's default stream. The model goes on once the work on it is done."""
        return _STREAM


def _allocated(shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    """Zeros in acl's device memory, since programs for GE get at a tensor through `acl.rt.memcpy`."""
    size = max(math.prod(shape) * dtype.itemsize, 1)
    if os.environ.get("GE_ACL_DEVICE", "").lower().startswith("cuda"):
        raise GeError("a custom operator's `execute` works on the host's memory: unset GE_ACL_DEVICE")
    address, status = acl.rt.malloc(size, 0) if min(shape, default=0) >= 0 and size < 2**63 else (0, 1)
    if status:
        raise GeError(f"cannot allocate {dtype}{list(shape)}")
    memory = (ctypes.c_uint8 * size).from_address(address)
    weakref.finalize(memory, acl.rt.free, address).atexit = False
    ctypes.memset(memory, 0, size)
    return np.ndarray(shape, dtype, np.ctypeslib.as_array(memory))


def _on_device(array: Array) -> Array:
    (copy := _allocated(array.shape, array.dtype))[...] = array
    return copy


class _Calls(threading.local):
    """One instance serves all nodes and threads, so the context that it shows as its own methods is the thread's."""

    context: EagerOpExecutionContext | None = None


_calls = _Calls()


class BaseCustomOp(ABC):  # noqa: B024  (GE's has no method either)
    """The base of the interfaces that a Python operator can have."""


class EagerExecuteOp(BaseCustomOp):
    """Define `execute(self, ctx)`, or `execute(self, inputs)`, during which the context's methods are on `self`.

    Outputs have the types that the model describes them with, and otherwise that of the first input. To say more,
    define `infer_outputs(self, *inputs)`, which is like `infer` of `ge.custom_op.host`.
    """

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if "execute" in vars(cls) and _form_of(cls) is None:
            raise TypeError(f"{cls.__name__}.execute must take (self, ctx) or (self, inputs), by these names")

    @abstractmethod
    def execute(self, ctx: Any, /) -> object:
        """Its result is ignored."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in vars(EagerOpExecutionContext):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        return lambda *args, **kwargs: getattr(_running_context(name), name)(*args, **kwargs)


def _running_context(method: str) -> EagerOpExecutionContext:
    if _calls.context is None:
        raise GeError(f"{method} serves only during execute")
    return _calls.context


def _form_of(cls: type[EagerExecuteOp]) -> str | None:
    parameters = list(inspect.signature(cls.execute).parameters.values()) if callable(cls.execute) else []
    is_plain = len(parameters) == 2 and all(p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD) for p in parameters)
    return parameters[1].name if is_plain and parameters[1].name in ("ctx", "inputs") else None


def execute(
    instance: EagerExecuteOp, arrays: Sequence[Array], places: Sequence[int], starts: Sequence[int], count: int
) -> list[Array]:
    """Run one node, whose inputs are at these ports, and give its outputs."""
    context, lease = EagerOpExecutionContext.__new__(EagerOpExecutionContext), _Lease()
    context._lease, context._starts, context._outputs, context._workspaces = lease, starts, [None] * count, []
    context._inputs = {place: Tensor._of(_on_device(array), lease) for place, array in zip(places, arrays)}
    outer, _calls.context = _calls.context, context
    try:
        instance.execute(list(context._inputs.values()) if _form_of(type(instance)) == "inputs" else context)
        if acl.rt.synchronize_stream(_STREAM):
            raise GeError(f"the work on its stream has failed: {acl.get_recent_err_msg()}")
        return [context.get_output_tensor(place).numpy().copy() for place in range(count)]
    finally:
        _calls.context, lease.has_ended = outer, True
