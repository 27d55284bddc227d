"""This machine's limits, as measured by loops that do nothing but multiply and add, or read."""

from __future__ import annotations

import functools
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from gecore.backends.cpu import toolchain
from gecore.backends.cpu.entry.host import I64, Service, Word
from gecore.backends.cpu.entry.processor import ProcessorHost
from gecore.backends.cpu.language.dots import Dot, Tiles, add_dots, tile_dot, vector_dot
from gecore.backends.cpu.language.vector import Emitter, Function, Ptr, Val
from gecore.backends.cpu.library import Library
from gecore.backends.cpu.target import Target, resolve_target
from gecore.ir.dtypes import DType
from gecore.runtime.image import Image, TensorSpec
from gecore.runtime.model import Model

# The best of many short trials escapes other processes, and other machines on the same cores.
_TRIAL_SECONDS, _FEWEST_TRIALS = 0.0006, 5
_ARITHMETIC_SECONDS, _MEMORY_SECONDS = 0.4, 0.04
_PAGE = 4096
# One core keeps more lines in flight from several places than from one.
_READ_STREAMS, _READ_AHEAD, _LINE = 4, 1024, 64
_SMALLEST, _LARGEST = 1 << 14, 1 << 29  # for each thread, and for all: no cache holds much of that

I32 = DType.I32
_NARROW = {dtype.numpy.name: dtype for dtype in (DType.I8, DType.U8, DType.I16, DType.BF16)}
MultiplyAdd = Callable[[Emitter, Val, Val, Val], Val]


def _multiply_add(target: Target, operands: str) -> tuple[DType, int, MultiplyAdd]:
    """The target's best way to multiply and add such operands: the type of its sums, and its products in each."""
    if (dot := vector_dot(target, _NARROW.get(operands, DType.F32))) is not None:
        words = 2 if dot.saturates else 1  # as many as the best weights allow

        def multiply_add(e: Emitter, a: Val, b: Val, total: Val) -> Val:
            left, right = e.bitcast(a, I32), e.bitcast(b, I32)
            return add_dots(e, dot, [left, right][:words], [right, left][:words], total)

        return dot.total, dot.group * words, multiply_add
    if "int" in operands:
        return DType.I64 if "64" in operands else DType.I32, 1, lambda e, a, b, total: total + a * b
    return DType.F64 if operands == "float64" else DType.F32, 1, Emitter.fma


class Limits:
    """Of so many threads together. Each figure is measured when it is first asked for."""

    def __init__(self, threads: int) -> None:
        self.threads, self.target = threads, resolve_target("native")
        self.arithmetic: dict[str, float] = {}  # operations a second, two to a multiply-add, by the operands' type
        self.memory: dict[int, float] = {}  # bytes a second, by how many are read over and over

    def operations_per_second(self, operands: str) -> float:
        """The peak for multiply-adds of a type, as NumPy names it."""
        if operands not in self.arithmetic:
            kernel, products = _arithmetic_kernel(self.target, operands)
            self.arithmetic[operands] = (
                2 * products * self.threads / self._turn_seconds(self._model(kernel), 0, _ARITHMETIC_SECONDS)
            )
        return self.arithmetic[operands]

    def bytes_per_second(self, working_set: int) -> float:
        """How fast data is read, if so many bytes are read before each comes round again."""
        size = min(max(working_set, _SMALLEST * self.threads), _LARGEST)
        if size not in self.memory:
            each = max(size // self.threads // _PAGE, 1) * _PAGE
            self.memory[size] = each * self.threads / self._turn_seconds(self._reader, each, _MEMORY_SECONDS)
        return self.memory[size]

    @functools.cached_property
    def _reader(self) -> Model:
        return self._model(_reading_kernel(self.target))

    def _turn_seconds(self, model: Model, bytes_each: int, duration: float) -> float:
        def seconds(turns: int, fill: bool = False) -> float:
            request = [np.array([turns, bytes_each, fill], np.int64)]
            start = time.perf_counter()
            model.run(request)
            return time.perf_counter() - start

        seconds(1, fill=True)  # pages that were never written are all one page
        turns = 1
        while (first := min(seconds(turns), seconds(turns))) < _TRIAL_SECONDS / 2:
            turns *= 4 if first < _TRIAL_SECONDS / 8 else 2
        trials = max(int(duration / first), _FEWEST_TRIALS)
        return min(seconds(turns) for _ in range(trials)) / turns

    def _model(self, kernel: Function) -> Model:
        """Runs one chunk on each thread. Its arguments are the request's three words, and memory for all threads."""
        e = Emitter(self.target, [Ptr], I64)
        host = ProcessorHost(e, Library(self.target))
        request = e.load_ptr(e.load_ptr(host.word(Word.INPUTS)))
        words = [e.load(request.at(place, I64), I64) for place in range(3)]
        memory = host.reserve(e.index(0), words[1] * self.threads + _PAGE)
        operands = [host.call, e.function_address("kernel"), host.words([*words, memory])]
        e.ret(e.call(host.service(Service.LAUNCH), [*operands, e.index(self.threads), e.index(_PAGE)], I64))
        block = toolchain.build({"kernel": kernel, "entry": e.finish(optimise=False)}, self.target)
        image = Image(
            architecture=self.target.architecture,
            features=(*self.target.features, *kernel.extensions),
            code=block.code,
            entry=block.offsets["entry"],
            inputs=[TensorSpec("request", np.dtype(np.int64), (3,), ((3, 3),))],
            outputs=[],
            faults=(),
            weights=[],
            weight_bytes=0,
            info={},
        )
        return Model.from_image(image, self.threads)


def _arithmetic_kernel(target: Target, operands: str) -> tuple[Function, int]:
    """Sums in nearly all registers. Also gives the multiply-adds of one turn."""
    if (dot := tile_dot(target, _NARROW.get(operands, DType.F32))) is not None:
        return _tile_kernel(target, dot)
    dtype, products, multiply_add = _multiply_add(target, operands)
    e, lanes = Emitter(target, [Ptr, I64, I64, Ptr]), target.lanes(dtype)
    arguments, begin, end, scratch = e.parameters
    turns, rows, columns = e.load(arguments, I64), target.registers * 3 // 8, 2
    # Memory that is not cleared holds subnormal numbers, which Intel's cores multiply a hundred times slower.
    zeros = scratch.at(_PAGE // 2, DType.U8)
    with e.loop(0, _PAGE // 2, target.vector_bytes) as offset:
        e.store(zeros.at(offset, DType.U8), e.const(0, DType.U8, target.vector_bytes))
    with e.loop(begin, end):
        sums = [[e.variable(e.const(0, dtype, lanes)) for _ in range(columns)] for _ in range(rows)]
        with e.loop(0, turns) as turn:
            # Operands from changing places, or LLVM would take integer products out of the loop.
            first = zeros.at((turn & 1) * lanes, dtype)
            rights = [e.load(first.at(j * lanes, dtype), dtype, lanes) for j in range(columns)]
            for i, row in enumerate(sums):
                left = e.load(first.at((columns + i) * lanes, dtype), dtype, lanes)
                for total, right in zip(row, rights):
                    total.set(multiply_add(e, left, right, total.get()))
        for place, total in enumerate(total for row in sums for total in row):
            e.store(scratch.at(place * lanes, dtype), total.get())
    return e.finish(), rows * columns * lanes * products


def _tile_kernel(target: Target, dot: Dot) -> tuple[Function, int]:
    """The same on AMX, with operands that stay in their registers."""
    e = Emitter(target, [Ptr, I64, I64, Ptr])
    arguments, begin, end, _ = e.parameters
    tiles = Tiles(e, dot)
    with e.loop(begin, end), e.loop(0, e.load(arguments, I64)):
        for total in range(4):
            tiles.add_product(total, 4 + total // 2, 6 + total % 2)
    tiles.release()
    return e.finish(), 4 * Tiles.ROWS * dot.lanes * Tiles.ROW_BYTES // dot.left.size


def _reading_kernel(target: Target) -> Function:
    """Each turn reads all of the thread's own part of the memory."""
    e, lanes = Emitter(target, [Ptr, I64, I64, Ptr]), target.lanes(DType.I32)
    arguments, begin, end, scratch = e.parameters
    turns, size, fill = (e.load(arguments.at(place, I64), I64) for place in range(3))
    length, load = size // _READ_STREAMS, partial(e.load, dtype=DType.I32, lanes=lanes)
    with e.loop(begin, end) as chunk:
        own = e.load_ptr(arguments.at(3, I64)).at(chunk * size, DType.U8)
        with e.when(fill.ne(0)), e.loop(0, size, _PAGE) as page:
            e.store(own.at(page, DType.U8), e.address(own) + page)
        sums = [e.variable(e.const(0, DType.I32, lanes)) for _ in range(_READ_STREAMS)]
        with e.loop(0, turns), e.loop(0, length, _LINE) as offset:
            for stream, total in enumerate(sums):
                line = own.at(length * stream + offset, DType.U8)
                e.prefetch(line.at(_READ_AHEAD, DType.U8))
                for part in range(0, _LINE, target.vector_bytes):
                    total.set(total.get() + load(line.at(part, DType.U8)))
        for place, total in enumerate(sums):
            e.store(scratch.at(place * lanes, DType.I32), total.get())
    return e.finish()
