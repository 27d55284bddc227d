"""One Triton kernel while it is written: its lines, its parameters and its grid.

Its text names no buffer, offset or symbol, only parameters, so equal kernels have equal text.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from gecore.backends.cpu.kernels.frame import Address
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Dim
from gecore.planning.buffers import Buffer, Home, aligned
from gecore.planning.elements import Lookup

# The two axes of every tile.
ROWS, COLUMNS = 0, 1
# The runtime gives kernels no buffer that is aligned to less, so their loads can be this wide.
_VECTOR_BYTES = 16
_NARROW_LIMIT = 2**31 - 1
PROGRAM_NUMBER = "tl.program_id(0)"

_PRELUDE = """\
import triton
import triton.language as tl
from triton.language.extra import libdevice


@triton.jit
def combine_add(a, b):
    return a + b


@triton.jit
def combine_mul(a, b):
    return a * b


@triton.jit
def combine_max(a, b):
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def combine_min(a, b):
    return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)
"""


@dataclass(frozen=True)
class ScratchAddress:
    """An argument: an address in the `Scratch`."""

    offset: Dim  # in bytes


class Scratch:
    """Device memory that the launches of one step have to themselves."""

    def __init__(self) -> None:
        self.bytes: Dim = 0
        self._starts: dict[Buffer, Dim] = {}

    def start_of(self, buffer: Buffer, copies: Dim) -> Dim:
        if buffer not in self._starts:
            self._starts[buffer] = self.bytes
            self.bytes += aligned(copies * buffer.size * buffer.dtype.size + 1)
        return self._starts[buffer]


class Handover(Buffer):
    """What one launch of a kernel leaves in the `Scratch` for the next."""

    def __init__(self, dtype: DType, size: Dim) -> None:
        super().__init__(Home.ARENA, dtype, size)


@dataclass(frozen=True)
class Report:
    """An argument: where a bad index along one axis of a lookup is reported. See `report` in ge_abi.h."""

    lookup: Lookup
    axis: int


Argument = Address | ScratchAddress | Report | Dim


@dataclass(frozen=True)
class Parameter:
    """A kernel's parameter, with its type in Triton's spelling and a number that always divides it."""

    name: str
    type: str
    divisor: int


@dataclass(frozen=True)
class Source:
    """All that decides a kernel's machine code."""

    body: str
    parameters: tuple[Parameter, ...]
    warps: int
    stages: int
    functions: str = ""  # that the body calls

    @cached_property
    def name(self) -> str:
        return f"kernel_{hashlib.sha256(repr(self).encode()).hexdigest()[:20]}"

    @property
    def text(self) -> str:
        """A Python module that defines the kernel."""
        return _PRELUDE + self.functions + function_text(self.name, [each.name for each in self.parameters], self.body)


def function_text(name: str, parameters: list[str], body: str) -> str:
    return f"\n\n@triton.jit\ndef {name}({', '.join(parameters)}):\n{body}"


@dataclass(frozen=True)
class Val:
    """A scalar, or a tile of rank 2 that has a size of 1 along all but its `axes`."""

    text: str
    dtype: DType
    axes: frozenset[int] = frozenset()
    zero_outside: bool = False  # it is 0 in the lanes that do not exist

    def __str__(self) -> str:
        return self.text


def type_name(dtype: DType) -> str:
    """Triton's type for values in registers."""
    return "tl.int1" if dtype is DType.BOOL else "tl.uint8" if dtype.is_coded else f"tl.{dtype}"


def _parameter_type(dtype: DType) -> str:
    if dtype is DType.BOOL or dtype.is_coded:
        return "u8"
    return f"fp{dtype.bits}" if dtype.value.startswith("f") else dtype.value


def index_type(reach: int) -> DType:
    """The type for integers of at most this magnitude. A GPU takes several steps for one of 64 bits."""
    return DType.I32 if reach <= _NARROW_LIMIT else DType.I64


def _divisor(dim: Dim) -> int:
    return math.gcd(_VECTOR_BYTES, *symbolic.terms_of(dim).values())


class Program:
    """`reloaded` is the memory that the kernel reads back after writing it, as a first writing has found."""

    def __init__(self, scratch: Scratch, reloaded: Collection[Buffer] = ()) -> None:
        self.reloaded = set(reloaded)
        self.loaded: set[Buffer] = set()
        self.stored: set[Buffer] = set()
        self.arguments: dict[Argument, Parameter] = {}
        self.grid: Dim = 1
        self.warps, self.stages = 4, 1
        self.functions = ""
        self.depth = 0  # of the blocks that are open
        self._scratch = scratch
        self._lines: list[str] = []

    def write(self, line: str) -> None:
        self._lines.append("    " * (self.depth + 1) + line + "\n")

    def define(self, text: str, dtype: DType, *operands: Val, axes: Collection[int] = ()) -> Val:
        """A new variable, which varies along `axes` and those of its operands."""
        name = f"v{len(self._lines)}"
        self.write(f"{name} = {text}")
        return Val(name, dtype, frozenset(axes).union(*(operand.axes for operand in operands)))

    def constant(self, value: float, dtype: DType) -> Val:
        """A typed scalar. A bare number would take whatever type Triton sees fit."""
        if dtype.is_float and (not math.isfinite(value) or (value == 0 and math.copysign(1, value) < 0)):
            bits = np.array(value, dtype.numpy).view(f"i{dtype.size}").item()
            return self.define(f"tl.full([], {bits}, tl.int{dtype.bits}).to({type_name(dtype)}, bitcast=True)", dtype)
        if dtype is DType.BF16:
            return self.define(f"tl.full([], {float(value)!r}, tl.float32).to(tl.bfloat16)", dtype)
        return self.define(f"tl.full([], {(float if dtype.is_float else int)(value)!r}, {type_name(dtype)})", dtype)

    def convert(self, value: Val, dtype: DType) -> Val:
        """Triton's own conversion."""
        return value if value.dtype is dtype else self.define(f"{value}.to({type_name(dtype)})", dtype, value)

    def spread(self, value: Val, shape: tuple[int, int]) -> Val:
        """A value as a whole tile."""
        return self.define(f"tl.broadcast_to({value}, {list(shape)})", value.dtype, axes=(ROWS, COLUMNS))

    def number(self, dim: Dim) -> Val:
        """A size that no loop changes, which the entry function works out."""
        dtype = index_type(max(map(abs, symbolic.bounds(dim))))
        if isinstance(dim, int):
            return self.constant(dim, dtype)
        return Val(self.parameter(dim, dtype.value, _divisor(dim)), dtype)

    def pointer(self, buffer: Buffer, offset: Dim) -> str:
        """The address of an element."""
        place: Argument = Address(buffer, offset)
        if isinstance(buffer, Handover):
            place = ScratchAddress(self._scratch.start_of(buffer, 1) + offset * buffer.dtype.size)
        return self.parameter(place, f"*{_parameter_type(buffer.dtype)}", _divisor(offset * buffer.dtype.size))

    def scratch(self, buffer: Buffer, rows: Dim) -> str:
        """The address of a scratch buffer for each of so many rows."""
        place = ScratchAddress(self._scratch.start_of(buffer, rows))
        return self.parameter(place, f"*{_parameter_type(buffer.dtype)}", _VECTOR_BYTES)

    def report(self, report: Report) -> str:
        """The address of the two words in which a bad index is reported."""
        return self.parameter(report, "*i64", _VECTOR_BYTES)

    def parameter(self, argument: Argument, kind: str, divisor: int) -> str:
        """The name under which an argument arrives."""
        return self.arguments.setdefault(argument, Parameter(f"a{len(self.arguments)}", kind, divisor)).name

    def barrier(self) -> None:
        """Orders the memory accesses of a program's threads, which Triton leaves to the kernel."""
        self.write("tl.debug_barrier()")

    @contextmanager
    def block(self, head: str) -> Iterator[None]:
        """The lines under an `if`, a `for` or a `while`."""
        self.write(f"{head}:")
        self.depth += 1
        yield
        self.depth -= 1

    @contextmanager
    def loop(self, stop: Dim, step: int, part: tuple[Val, Val] | None = None) -> Iterator[Val]:
        """A loop from 0 to `stop`, or over a `part` of that range. The index has room for one step past the end."""
        dtype = index_type(symbolic.bounds(stop)[1] + step)
        if part is not None:
            limits = ", ".join(str(self.convert(limit, dtype)) for limit in part)
        elif isinstance(stop, int) and dtype is DType.I32:
            limits = f"0, {stop}"
        else:
            limits = f"0, {self.convert(self.number(stop), dtype)}"
        name = f"v{len(self._lines)}"
        with self.block(f"for {name} in range({limits}, {step})"):
            yield self.define(f"tl.cast({name}, {type_name(dtype)})", dtype)

    def finish(self) -> Source:
        body = "".join(self._lines) or "    pass\n"
        return Source(body, tuple(self.arguments.values()), self.warps, self.stages, self.functions)


# Writes the code of one launch. It may be called twice.
Writer = Callable[[Program], None]
