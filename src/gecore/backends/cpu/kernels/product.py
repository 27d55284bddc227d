"""The register tile of matrix products and convolutions: an element of each row times a few vectors of a panel."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from gecore.backends.cpu.kernels.epilogue import Epilogue
from gecore.backends.cpu.kernels.frame import Frame
from gecore.backends.cpu.kernels.left_side import LeftSide, is_one_run, run_stride, with_runs
from gecore.backends.cpu.kernels.outliers import Outliers
from gecore.backends.cpu.kernels.panels import Grouping, PackedOnUse, PackedWeights, can_be_grouped, packed_widths
from gecore.backends.cpu.kernels.scope import Scope
from gecore.backends.cpu.kernels.tiling import (
    CACHE_LINE,
    UNROLL,
    Span,
    Tiling,
    choose_tiling,
    in_blocks,
    sum_dtype,
    tile_heights,
)
from gecore.backends.cpu.kernels.unpacking import UnpackedOnUse
from gecore.backends.cpu.language.dots import Dot, add_dots, vector_dot
from gecore.backends.cpu.language.values import SIGNED
from gecore.backends.cpu.language.vector import Ptr, Val, Variable
from gecore.backends.cpu.target import Target
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Dim
from gecore.planning.elements import Load, Matrices
from gecore.planning.kernels import Contraction, extent, volume
from gecore.planning.memory import typical

Sums = list[list[Variable[Val]]]


def dot_for(kernel: Contraction, target: Target) -> Dot | None:
    """The instruction that multiplies several narrow numbers in each lane, if these operands can take it."""
    dot = vector_dot(target, kernel.left.dtype)
    return dot if dot and run_stride(kernel) == 1 and can_be_grouped(kernel, dot) else None


class Product:
    """Writes the code for one block of rows and one panel."""

    def __init__(
        self, frame: Frame, kernel: Contraction, tiling: Tiling | None = None, *, block_rows: Dim | None = None
    ) -> None:
        self.dot = dot_for(kernel, frame.target)
        self.group, kernel = self.dot.group if self.dot else 1, with_runs(kernel)
        self.outliers = Outliers(kernel) if self.dot and self.dot.saturates else None
        kernel, self.words = (self.outliers.kernel, self.outliers.words) if self.outliers else (kernel, 1)
        tiling = tiling or choose_tiling(kernel, frame.target, packed_widths(frame, kernel), self.dot, self.words)
        self.tiling = tiling = tiling if block_rows is None else replace(tiling, block_rows=block_rows)
        kernel, self.block_depth = in_blocks(kernel, tiling.block_steps, UNROLL * self.group)
        self.frame, self.e, self.kernel, self.dtype = frame, frame.e, kernel, sum_dtype(kernel)
        self.grouping = Grouping(self.dot, extent(kernel.depth[-1]), self.group)
        self.left, self.right, self.epilogue = LeftSide(frame, kernel), self._right(), Epilogue(self.e, kernel, tiling)
        self.rows = volume(kernel.rows)
        self.panels = symbolic.ceil_div(extent(kernel.column), tiling.width)
        steps = volume(kernel.depth) // self.group
        self.row_cycles = tiling.vectors * (steps // 2 + self.epilogue.cycles + 2)  # of one panel
        self.one_pass = symbolic.at_most(extent(kernel.depth[0]), self.block_depth)
        # Sums wait here between the blocks of the depth, and for a long epilogue.
        self.waiting = frame.scratch(
            (tiling.rows if self.one_pass else tiling.block_rows) * tiling.width * self.dtype.size
        )
        self.turn_bytes = UNROLL * self.group * tiling.width * self.right.dtype.size  # of a panel, in the inner loop
        self.ahead = self.e.variable(self.waiting)  # the next weights to prefetch
        self.pace = self.e.index(0)
        self.expect([symbolic.minimum(tiling.block_rows, self.rows), self.rows % tiling.block_rows])

    def _right(self) -> PackedWeights | PackedOnUse | UnpackedOnUse:
        if isinstance(self.kernel.right, Matrices):
            return PackedWeights(self.frame, self.kernel, self.tiling, self.grouping)
        if isinstance(self.kernel.right, Load):
            return PackedOnUse(self.frame, self.kernel, self.tiling, self.grouping, self.block_depth)
        return UnpackedOnUse(self.frame, self.kernel, self.tiling, self.block_depth)

    def expect(self, row_counts: Iterable[Dim]) -> None:
        """Say how many rows a span can have, and so which heights its tiles."""
        most = self.tiling.rows
        self.heights = set[int]().union(
            *(tile_heights(x, most) if isinstance(x, int) else range(1, most + 1) for x in row_counts)
        )

    def registers(self) -> contextlib.AbstractContextManager[None]:
        """Vector registers need no setting up."""
        return contextlib.nullcontext()

    def take_rows(self, scope: Scope, span: Span, number: Val | None = None) -> None:
        """The rows are read where they lie."""

    def write(self, scope: Scope, span: Span, panel: Val) -> None:
        """The scope has the indices of the batch."""

        def in_tiles() -> None:
            with self.passes(scope) as depth:
                self.write_tiles(scope, span, panel, depth, self.right.block(scope, panel, *depth))

        lone: Val | bool = False
        if isinstance(self.right, UnpackedOnUse) and not symbolic.below(1, self.rows):
            lone = self.rows == 1 or scope.index(self.rows).eq(1)
        self.e.either(lone, lambda: self.write_lone_row(scope, span.top, panel), in_tiles)

    def write_lone_row(self, scope: Scope, row: Val, panel: Val) -> None:
        """One row uses each weight once, as a decoder does, so unpacked weights go straight into its sums."""
        assert isinstance(self.right, UnpackedOnUse)
        sums = self.right.row_sums(scope.unflattened(self.kernel.rows, row), panel)
        self.set_aside([[self.e.variable(total) for total in sums]], self.waiting)
        self.epilogue.by_rows(scope, row, self.e.index(1), panel * self.tiling.width, self.waiting)

    @contextlib.contextmanager
    def passes(self, scope: Scope) -> Iterator[tuple[Val, Val]]:
        """The ranges of the first depth axis. There is one even if it is empty, since the zeros must be stored."""
        e, steps, length = self.e, extent(self.kernel.depth[0]), scope.index(self.block_depth)
        if self.one_pass:
            yield e.index(0), scope.index(steps)
            return
        with e.loop(0, scope.index(symbolic.maximum(steps, 1)), length) as first:
            yield first, e.minimum(first + length, scope.index(steps))

    def write_tiles(self, scope: Scope, span: Span, panel: Val, depth: tuple[Val, Val], weights: Ptr) -> None:
        """One pass of a span of rows over one block of a panel."""
        e, most, width, epilogue = self.e, self.tiling.rows, self.tiling.width, self.epilogue
        row, column, strays = e.variable(span.top), panel * width, None
        if self.outliers:
            number = scope.index(self.kernel.right.dims[0]) * scope.index(self.panels) + panel
            strays = self.outliers.of_panel(self.frame, width, number)
        if self.streams_weights:
            each = self.grouping.step_length(self.kernel)
            self.ahead.set(weights.at((depth[1] - depth[0]) * scope.index(each * width), self.right.dtype))
            self.pace = (span.tiles + (self.turn_bytes - 1)) // span.tiles
        last_pass = self.one_pass or depth[1] >= scope.index(extent(self.kernel.depth[0]))
        whole, heights = epilogue.is_whole(scope, column), sorted(self.heights, reverse=True)
        in_registers = [height for height in heights if epilogue.is_short and height >= most - 1]
        direct = _both(last_pass, whole)
        with e.loop(span.tiles, 0, -1) as tiles_left:
            first = row.get()
            left = span.bottom - first
            height = e.select(left > tiles_left * (most - 1), most, e.minimum(left, most - 1))
            waiting = self.waiting if self.one_pass else self.waiting.at((first - span.top) * width, self.dtype)
            finished = e.variable(e.const(False, DType.BOOL))

            def write_tile(count: int) -> None:
                places = scope.consecutive(self.kernel.rows, first, count)
                e.either(last_pass, lambda: epilogue.prefetch(places, column))
                e.free_registers()  # or LLVM keeps the epilogue's constants there, and spills a sum
                sums = self.start_sums(count, waiting, depth[0])
                self.accumulate(places, sums, depth, weights)
                if strays:
                    e.either(last_pass, lambda: self.add_outliers(places, sums, *strays))

                def finish() -> None:
                    epilogue.from_registers(places, [[total.get() for total in each] for each in sums], column)
                    finished.set(e.const(True, DType.BOOL))

                e.either(count in in_registers and direct, finish, lambda: self.set_aside(sums, waiting))

            def finish_waiting() -> None:
                rest = scope, first, height, column, waiting
                long = not epilogue.is_short and whole
                e.either(long, lambda: epilogue.in_chains(*rest), lambda: epilogue.by_rows(*rest))

            e.switch(height, {count: partial(write_tile, count) for count in heights})
            if in_registers != heights or whole is not True:
                e.either(_both(last_pass, ~finished.get()), finish_waiting)
            row.set(first + height)

    @property
    def streams_weights(self) -> bool:
        return self.right.bytes > self.frame.target.l1_bytes

    def prefetches(self, height: int) -> int:
        """How many lines of the next block of weights each turn of a tile's inner loop asks for."""
        tiles = -(-typical(symbolic.minimum(self.rows, self.tiling.block_rows)) // self.tiling.rows)
        if not isinstance(self.rows, int):  # a low tile is likely the only one, as in a decoder's step
            tiles = 2 if height >= self.tiling.rows - 1 else 1
        return -(-self.turn_bytes // (CACHE_LINE * max(tiles, 1)))

    def slots(self, count: int, memory: Ptr) -> Iterator[tuple[int, int, Ptr]]:
        tiling = self.tiling
        for i in range(count):
            for j in range(tiling.vectors):
                yield i, j, memory.at(i * tiling.width + j * tiling.lanes, self.dtype)

    def start_sums(self, count: int, waiting: Ptr, first: Val) -> Sums:
        e, lanes = self.e, self.tiling.lanes
        sums = [[e.variable(e.const(0, self.dtype, lanes)) for _ in range(self.tiling.vectors)] for _ in range(count)]
        if not self.one_pass:
            with e.when(first > 0):
                for i, j, slot in self.slots(count, waiting):
                    sums[i][j].set(e.load(slot, self.dtype, lanes))
        return sums

    def set_aside(self, sums: Sums, waiting: Ptr) -> None:
        for i, j, slot in self.slots(len(sums), waiting):
            self.e.store(slot, sums[i][j].get())

    def accumulate(self, places: Sequence[Scope], sums: Sums, depth: tuple[Val, Val], weights: Ptr) -> None:
        e, (*outer, last), (first, stop) = self.e, self.kernel.depth, depth
        panel = e.variable(weights)
        if not outer or (is_one_run(self.kernel) and extent(last) % (self.group * self.words) == 0):
            head, *rest = self.kernel.depth
            pointers = [self.left.pointer(x.at({head: first} | dict.fromkeys(rest, e.index(0)))) for x in places]
            self.inner_loop(pointers, sums, panel, (stop - first) * places[0].index(volume(tuple(rest))))
            return
        runs = self.left.runs(places)
        with e.loop(first, stop) as step, Scope(self.frame, {outer[0]: step}).loops(tuple(outer[1:])) as taps:
            self.inner_loop(runs(taps.at({last: e.index(0)})), sums, panel, taps.index(extent(last)))

    def add_outliers(self, places: Sequence[Scope], sums: Sums, table: Ptr, first: Val, stop: Val) -> None:
        e, lanes, pairs = self.e, self.tiling.lanes, vector_dot(self.frame.target, DType.I16)
        assert pairs is not None
        with e.loop(first, stop, 1 + self.tiling.width) as entry:
            step = e.convert(e.load(table.at(entry, DType.I32), DType.I32), DType.I64)
            slots = (table.at(entry + offset, DType.I32) for offset in range(1, self.tiling.width, lanes))
            right = [e.load(slot, DType.I32, lanes) for slot in slots]
            for place, row in zip(places, sums):
                byte = e.load(self.left.pointer(place.unflattened(self.kernel.depth, step)), DType.U8)
                for total, vector in zip(row, right):
                    total.set(add_dots(e, pairs, [e.convert(byte, DType.I32)], [vector], total.get()))

    def inner_loop(self, pointers: Sequence[Ptr], sums: Sums, panel: Variable[Ptr], length: Val) -> None:
        """The loop in which nearly all the time goes, over `length` elements of each row."""
        e, group, width, run = self.e, self.group, self.tiling.width, extent(self.kernel.depth[-1])
        stride = run_stride(self.kernel)
        assert stride is not None
        distance, start = self.frame.number(stride), panel.get()
        left_type, right_type = self.left.load.dtype, self.right.dtype

        def turn(k: Val, steps: int, count: Val | None = None) -> None:
            """So many steps from element k on. With a `count`, one word of which only so many elements exist."""
            if steps > 1 and self.streams_weights:
                ahead = self.ahead.get()
                for line in range(self.prefetches(len(sums))):
                    e.prefetch(ahead.at(line * CACHE_LINE, DType.U8), level=2)
                self.ahead.set(ahead.at(self.pace if steps == UNROLL else self.pace * steps // UNROLL, DType.U8))
            totals = [[total.get() for total in row] for row in sums]
            base, starts = start.at(k * width, right_type), [row.at(k * distance, left_type) for row in pointers]
            for first in range(0, steps, self.words):
                together = range(first * group, min(first + self.words, steps) * group, group)
                right = [
                    [self.right_vector(base.at(step * width + column * group, right_type)) for step in together]
                    for column in range(0, width, self.tiling.lanes)
                ]
                for i, row in enumerate(starts):
                    factors = [self.left_factor(row.at(distance * step, left_type), count) for step in together]
                    totals[i] = [self.multiply_add(factors, vectors, total) for vectors, total in zip(right, totals[i])]
            for variables, values in zip(sums, totals):
                for variable, value in zip(variables, values):
                    variable.set(value)

        most = UNROLL * group
        if length.constant is not None:
            words = int(length.constant) // group
            rest, in_words = words if words < 2 * UNROLL else words % UNROLL, e.index(words * group)
            if words > rest:
                with e.loop(0, (words - rest) * group, most) as k:
                    turn(k, UNROLL)
            turn(e.index((words - rest) * group), rest)
        else:
            in_words = length & -group
            with e.loop(0, length & -most, most) as k:
                turn(k, UNROLL)
            if run % most != 0:
                with e.loop(length & -most, in_words, group) as k:
                    turn(k, 1)
        if run % group != 0:
            with e.when(in_words < length):
                turn(in_words, 1, e.index(run % group) if isinstance(run, int) else length - in_words)
            length = (length + (group - 1)) & -group
        panel.set(start.at(length * width, right_type))

    def left_factor(self, at: Ptr, count: Val | None) -> Val:
        e, dtype = self.e, self.left.load.dtype
        if self.dot is None:
            return e.convert(e.load(at, dtype), self.dtype)
        if count is None:
            return e.load(at, DType.I32)
        return e.reinterpret(e.load(at, SIGNED[dtype.size], self.group, count), DType.I32)

    def right_vector(self, at: Ptr) -> Val:
        e, stored, lanes = self.e, self.right.dtype, self.tiling.lanes
        if self.dot is None:
            return e.convert(e.load(at, stored, lanes), self.dtype)
        if stored is self.dot.right:
            return e.load(at, DType.I32, lanes)
        return e.reinterpret(e.convert(e.load(at, stored, lanes * self.group), self.dot.right), DType.I32)

    def multiply_add(self, factors: Sequence[Val], vectors: Sequence[Val], total: Val) -> Val:
        if self.dot is None:
            return self.e.fma(factors[0], vectors[0], total)
        return add_dots(self.e, self.dot, factors, vectors, total)


def _both(a: Val | bool, b: Val | bool) -> Val | bool:
    if isinstance(a, bool):
        return a and b
    return b and a if isinstance(b, bool) else a & b
