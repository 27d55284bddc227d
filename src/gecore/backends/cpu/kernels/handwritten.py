"""Users' kernels: the vector language, with their tensors, their sizes and their share of the threads."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from gecore.backends.cpu import toolchain
from gecore.backends.cpu.kernels.frame import Address, Frame
from gecore.backends.cpu.language import elementwise
from gecore.backends.cpu.language.vector import Ptr, Val
from gecore.errors import GeError, blaming_users_code
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Dim
from gecore.planning.kernels import Handwritten, Tensor


def write_handwritten(frame: Frame, kernel: Handwritten) -> None:
    """Have the user's function write the kernel's code."""
    writer = KernelWriter(frame, kernel)
    try:
        with blaming_users_code("its kernel"):
            kernel.code.write(writer, *(KernelTensor(frame, each) for each in kernel.operands))
        try:
            toolchain.assembly(frame.e.finish(), frame.target)
        except RuntimeError as error:
            raise GeError(
                f"its kernel is no valid code, as when a value is used outside the block that makes it: {error}"
            ) from None
    except GeError as error:
        raise GeError(f"node '{kernel.parts[0].names[0]}' ({kernel.code.name}): {error}") from error.__cause__


def _on_sizes(operation: Callable[[Any, Any], Any], reflected: bool = False) -> Callable[..., Any]:
    def method(self: Size, other: Val | float) -> Val | int:
        order = -1 if reflected else 1
        if isinstance(other, Size | int):
            return _size(self.frame, operation(*(self.dim, _dim(other))[::order]))
        plain = Val(self.writer, self.name, self.dtype, self.lanes)
        result: Val = operation(*(plain, other)[::order])
        return result

    return method


class Size(Val):
    """A size that is known only when the model runs. Arithmetic with integers and other sizes gives a size."""

    __slots__ = ("dim", "frame")

    def __init__(self, frame: Frame, dim: Dim) -> None:
        super().__init__(frame.e, frame.number(dim).name, DType.I64, 1)
        self.frame, self.dim = frame, dim

    __add__ = __radd__ = _on_sizes(operator.add)
    __mul__ = __rmul__ = _on_sizes(operator.mul)
    __sub__, __rsub__ = _on_sizes(operator.sub), _on_sizes(operator.sub, reflected=True)
    __floordiv__, __rfloordiv__ = _on_sizes(operator.floordiv), _on_sizes(operator.floordiv, reflected=True)


def _size(frame: Frame, dim: Dim) -> Size | int:
    return dim if isinstance(dim, int) else Size(frame, dim)


def _dim(size: object) -> Dim:
    if not isinstance(size, Size | int):
        raise TypeError(f"work is shared out by shapes alone, so this must be an int or made of sizes, not {size!r}")
    return size.dim if isinstance(size, Size) else size


@dataclass(frozen=True)
class Span:
    """The places of one vector: from `start` on, of which the first `count` exist. Adding an index moves it."""

    start: Val
    lanes: int
    count: Val | int

    def __add__(self, offset: Val | int) -> Span:
        return replace(self, start=self.start + offset)


class KernelTensor:
    """A dense, row-major tensor. Places count elements from its start, and nothing checks them."""

    def __init__(self, frame: Frame, tensor: Tensor, is_result: bool = False) -> None:
        buffer, offset, declared = tensor
        self._e, self._is_result = frame.e, is_result
        self.dtype = declared.dtype
        self.shape = tuple(_size(frame, size) for size in declared.shape)
        self.size = _size(frame, declared.size)
        self.address: Ptr = frame.pointer(Address(buffer, offset))

    def load(self, place: Span | Val | int, fill: float = 0) -> Val:
        """One element, or a vector in which the lanes that do not exist hold `fill`."""
        if isinstance(place, Span):
            return self._e.load(self.address.at(place.start, self.dtype), self.dtype, place.lanes, place.count, fill)
        return self._e.load(self.address.at(place, self.dtype), self.dtype)

    def store(self, place: Span | Val | int, value: Val | float) -> None:
        if not self._is_result:
            raise TypeError("a kernel cannot write to an input")
        value = value if isinstance(value, Val) else self._e.const(value, self.dtype)
        if value.dtype is not self.dtype:
            raise TypeError(f"a tensor of {self.dtype} cannot hold {value.dtype}: cast the value")
        if isinstance(place, Span):
            self._e.store(self.address.at(place.start, self.dtype), self._e.splat(value, place.lanes), place.count)
        else:
            self._e.store(self.address.at(place, self.dtype), self._e.splat(value, 1))


class KernelWriter:
    """What a kernel's function writes with. It also has every method of the vector language's `Emitter`."""

    def __init__(self, frame: Frame, kernel: Handwritten) -> None:
        self._frame, self._is_shared = frame, False
        self.outputs = tuple(KernelTensor(frame, each, is_result=True) for each in kernel.results)
        self.lanes = frame.target.lanes(self.outputs[0].dtype)  # of the vectors that the loops below give

    def __getattr__(self, name: str) -> Any:
        return getattr(self._frame.e, name)

    @contextlib.contextmanager
    def parallel(self, count: Size | int, cycles: Size | int = 100) -> Iterator[Val]:
        """The loop whose steps threads share; one takes about `cycles`. What stands outside it may run many times."""
        if self._is_shared:
            raise TypeError("a kernel can have only one parallel loop")
        self._is_shared = True
        with self._frame.e.loop(*self._frame.share(_dim(count), _dim(cycles))) as step:
            yield step

    @contextlib.contextmanager
    def parallel_vectors(self, size: Size | int, cycles: int = 4) -> Iterator[Span]:
        """`vectors`, as the parallel loop."""
        with self.parallel(_size(self._frame, symbolic.ceil_div(_dim(size), self.lanes)), cycles) as step:
            yield self._span(step * self.lanes, size)

    @contextlib.contextmanager
    def vectors(self, size: Val | int) -> Iterator[Span]:
        """A loop over `range(size)`, a vector at a time."""
        with self._frame.e.loop(0, size, self.lanes) as start:
            yield self._span(start, size)

    def _span(self, start: Val, size: Val | int) -> Span:
        is_whole = isinstance(size, int | Size) and _dim(size) % self.lanes == 0
        return Span(start, self.lanes, self.lanes if is_whole else size - start)

    def apply(self, primitive: str, *operands: Val | float) -> Val:
        """An element-wise primitive, such as "exp", "tanh", "sqrt", "abs" or "pow"."""
        return elementwise.apply(self._frame.e, primitive, *self._frame.e.unify(*operands))

    def cast(self, value: Val | float, dtype: DType) -> Val:
        """A value, a size or a number as this type."""
        e = self._frame.e
        return elementwise.cast(e, value, dtype) if isinstance(value, Val) else e.const(value, dtype)

    def scratch(self, count: Size | int, dtype: DType) -> Ptr:
        """Room for so many elements, which belongs to the running thread."""
        return self._frame.scratch(_dim(count) * dtype.size)
