"""Matrix products and convolutions, on one register tile.

A unit of work is one block of rows times one panel of columns. The left side is read where it lies, through
one pointer for each row of the tile. A convolution sets these anew for each tap of its window, and points
those that fall into the padding at zeros, so it needs no unfolded copy of its input.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from gecore.backends.cpu.kernels.frame import Address, Frame
from gecore.backends.cpu.kernels.pairs import in_pairs
from gecore.backends.cpu.kernels.panels import PackedOnUse, PackedWeights, packed_widths
from gecore.backends.cpu.kernels.scope import CHAINS, Scope, cycles, finish_together, lane_stride, register_dtype
from gecore.backends.cpu.kernels.tiling import UNROLL, Tiling, choose_tiling, tile_heights
from gecore.backends.cpu.kernels.unpacking import UnpackedOnUse
from gecore.backends.cpu.language.vector import Emitter, Ptr, Val, Variable
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Dim, Symbol
from gecore.planning.buffers import Buffer, Home
from gecore.planning.elements import Load, Matrices, Padded, walk
from gecore.planning.kernels import Contraction, extent, volume
from gecore.planning.memory import typical

_LINE = 64
# An epilogue up to this long is applied to the tile in its registers. A longer one would spill them anyway.
_SHORT_EPILOGUE = 8

Sums = list[list[Variable[Val]]]


def write_contraction(frame: Frame, kernel: Contraction) -> None:
    """Write the kernel's code."""
    paired = in_pairs(kernel, frame.target)
    e, product = frame.e, Product(frame, paired or kernel, pairs=paired is not None)
    block_rows = product.tiling.block_rows
    block, panel = (
        Symbol.index("block", symbolic.ceil_div(product.rows, block_rows)),
        Symbol.index("panel", product.panels),
    )
    units = (*kernel.batch, block, panel)
    with e.loop(*frame.share(volume(units), symbolic.minimum(product.rows, block_rows) * product.row_cycles)) as unit:
        scope = Scope(frame).unflattened(units, unit)
        top = scope.indices[block] * scope.index(block_rows)
        product.write(
            scope, (top, e.minimum(top + scope.index(block_rows), scope.index(product.rows))), scope.indices[panel]
        )


def tiling_for(frame: Frame, kernel: Contraction, pairs: bool = False) -> Tiling:
    """The tiling that a kernel gets unless it is told another."""
    dtype, target = register_dtype(kernel.right.dtype), frame.target
    if not (dtype.is_float and target.has_fma):  # then each product needs a register before it is added
        target = replace(target, registers=target.registers - 1)
    return choose_tiling(_with_linear_last_depth(kernel, pairs), dtype, target, packed_widths(frame, kernel))


def inside(scope: Scope, position: Dim, size: Dim) -> Val:
    """Whether `0 <= position < size`, in one comparison."""
    e = scope.frame.e
    return e.bitcast(scope.index(position), DType.U64) < e.bitcast(scope.index(size), DType.U64)


def _left_load(kernel: Contraction) -> Load:
    load = kernel.left.operands[0] if isinstance(kernel.left, Padded) else kernel.left
    assert isinstance(load, Load)
    return load


def _with_linear_last_depth(kernel: Contraction, pairs: bool) -> Contraction:
    """The innermost loop only steps the row pointers. Where the last depth axis needs more, add a unit one."""
    if kernel.depth:
        last = kernel.depth[-1]
        stride = symbolic.stride_of(_left_load(kernel).dims[0], last)
        linear = stride is not None and all(symbol.extent is None for symbol in symbolic.symbols_of(stride))
        if isinstance(kernel.left, Padded):
            within_padding = any(last in symbolic.symbols_of(position) for position in kernel.left.dims)
            linear = stride == 1 + pairs and isinstance(extent(last), int) and not within_padding
        if linear:
            return kernel
    return replace(kernel, depth=(*kernel.depth, Symbol.index("unit", 1)))


def _right_side(frame: Frame, kernel: Contraction, tiling: Tiling) -> PackedWeights | PackedOnUse | UnpackedOnUse:
    if isinstance(kernel.right, Matrices):
        return PackedWeights(frame, kernel, tiling)
    return (PackedOnUse if isinstance(kernel.right, Load) else UnpackedOnUse)(frame, kernel, tiling)


def _is_one_run(kernel: Contraction) -> bool:
    """Whether the left side steps evenly through all the depth axes, which only the right side tells apart."""
    strides = [symbolic.stride_of(_left_load(kernel).dims[0], axis) for axis in kernel.depth]
    if isinstance(kernel.left, Padded) or (last := strides[-1]) is None:
        return False
    return all(stride == last * volume(kernel.depth[place + 1 :]) for place, stride in enumerate(strides))


class Product:
    """Writes the code for one block of rows and one panel."""

    def __init__(self, frame: Frame, kernel: Contraction, tiling: Tiling | None = None, pairs: bool = False) -> None:
        self.tiling = tiling = tiling or tiling_for(frame, kernel, pairs)
        kernel = _with_linear_last_depth(kernel, pairs)
        self.frame, self.e, self.kernel, self.pairs = frame, frame.e, kernel, pairs
        self.dtype = register_dtype(kernel.right.dtype)
        self.right = _right_side(frame, kernel, tiling)
        self.rows, self.columns = volume(kernel.rows), extent(kernel.column)
        self.panels = symbolic.ceil_div(self.columns, tiling.width)
        self.row_cycles = tiling.vectors * (volume(kernel.depth) // 2 + cycles(walk([kernel.body])) + 2)  # of one panel
        self.one_pass = symbolic.at_most(extent(kernel.depth[0]), tiling.block_depth)
        # Sums wait here between the blocks of the depth, and for a long epilogue.
        self.waiting = frame.scratch(
            (tiling.rows if self.one_pass else tiling.block_rows) * tiling.width * self.dtype.size
        )
        self.ahead = self.e.variable(self.waiting)  # the next weights to prefetch
        self.pace = self.e.index(0)

    def write(self, scope: Scope, rows: tuple[Val, Val], panel: Val) -> None:
        """The scope has the indices of the batch."""

        def in_tiles() -> None:
            with self.passes(scope) as depth:
                self.write_tiles(scope, rows, panel * self.tiling.width, depth, self.right.block(scope, panel, *depth))

        lone: Val | bool = False
        if isinstance(self.right, UnpackedOnUse) and not symbolic.below(1, self.rows):
            lone = self.rows == 1 or (rows[1] - rows[0]).eq(1)
        _either(self.e, lone, lambda: self.write_lone_row(scope, rows[0], panel), in_tiles)

    def write_lone_row(self, scope: Scope, row: Val, panel: Val) -> None:
        """One row uses each weight once, as a decoder does, so unpacked weights go straight into its sums."""
        assert isinstance(self.right, UnpackedOnUse)
        sums = self.right.row_sums(scope.unflattened(self.kernel.rows, row), panel)
        self.set_aside([[self.e.variable(total) for total in sums]], self.waiting)
        self.finish_from_memory(scope, row, self.e.index(1), panel * self.tiling.width, self.waiting)

    @contextlib.contextmanager
    def passes(self, scope: Scope) -> Iterator[tuple[Val, Val]]:
        """The ranges of the first depth axis. There is one even if it is empty, since the zeros must be stored."""
        e, steps, length = self.e, extent(self.kernel.depth[0]), scope.index(self.tiling.block_depth)
        if self.one_pass:
            yield e.index(0), scope.index(steps)
            return
        with e.loop(0, scope.index(symbolic.maximum(steps, 1)), length) as first:
            yield first, e.minimum(first + length, scope.index(steps))

    def heights(self) -> list[int]:
        """The heights that tiles can have."""
        most, block = self.tiling.rows, self.tiling.block_rows
        if not isinstance(self.rows, int) or not isinstance(block, int):
            return list(range(most, 0, -1))
        return sorted(
            {*tile_heights(min(block, self.rows), most), *tile_heights(self.rows % block, most)}, reverse=True
        )

    def write_tiles(
        self, scope: Scope, rows: tuple[Val, Val], column: Val, depth: tuple[Val, Val], weights: Ptr
    ) -> None:
        """One pass of a block of rows over one block of a panel."""
        e, most, width, (top, bottom) = self.e, self.tiling.rows, self.tiling.width, rows
        tiles, row = (bottom - top + (most - 1)) // most, e.variable(top)
        if self.prefetches:
            steps = (depth[1] - depth[0]) * scope.index(volume(self.kernel.depth[1:]))
            self.ahead.set(weights.at(steps * width, self.right.dtype))
            self.pace = (tiles + (UNROLL * width * self.right.dtype.size - 1)) // tiles
        last_pass = None if self.one_pass else depth[1] >= scope.index(extent(self.kernel.depth[0]))
        whole = None if self.columns % width == 0 else column + width <= scope.index(self.columns)
        heights = self.heights()
        short = cycles(walk([self.kernel.body])) <= _SHORT_EPILOGUE and not symbolic.below(self.columns, width)
        in_registers = [height for height in heights if short and height >= most - 1]
        direct = _both(last_pass, whole)
        with e.loop(tiles, 0, -1) as tiles_left:
            first = row.get()
            left = bottom - first
            height = e.select(left > tiles_left * (most - 1), most, e.minimum(left, most - 1))
            waiting = self.waiting if self.one_pass else self.waiting.at((first - top) * width, self.dtype)
            finished = e.variable(e.const(False, DType.BOOL))

            def write_tile(count: int) -> None:
                places = scope.consecutive(self.kernel.rows, first, count)
                with _when(e, last_pass):
                    self.prefetch_results(places, column)
                e.free_registers()  # or LLVM keeps the epilogue's constants there, and spills a sum
                sums = self.start_sums(count, waiting, depth[0])
                self.accumulate(places, sums, depth, weights)

                def finish() -> None:
                    self.finish_in_registers(places, sums, column)
                    finished.set(e.const(True, DType.BOOL))

                _either(e, direct if count in in_registers else False, finish, lambda: self.set_aside(sums, waiting))

            _switch(e, height, heights, write_tile)
            if in_registers != heights or whole is not None:
                with _when(e, _both(last_pass, ~finished.get())):
                    rest = scope, first, height, column, waiting
                    long = False if short or symbolic.below(self.columns, width) else whole
                    _either(e, long, lambda: self.finish_long(*rest), lambda: self.finish_from_memory(*rest))
            row.set(first + height)

    @property
    def prefetches(self) -> int:
        """How many lines of the next block of weights each turn of the inner loop asks for."""
        if self.right.bytes <= self.frame.target.l1_bytes:
            return 0
        rows = typical(symbolic.minimum(self.rows, self.tiling.block_rows))
        tiles = -(-rows // self.tiling.rows) if isinstance(self.rows, int) else 2
        return -(-UNROLL * self.tiling.width * self.right.dtype.size // (_LINE * max(tiles, 1)))

    def prefetch_results(self, places: Sequence[Scope], column: Val) -> None:
        """Have the lines that the epilogue writes and reads arrive while the sums are taken."""
        kernel = self.kernel
        for load in (kernel.target, *walk([kernel.body])):
            if not isinstance(load, Load) or lane_stride(load.dims[0], kernel.column, self.tiling.lanes) != 1:
                continue
            needed = {symbol for symbol in symbolic.symbols_of(load.dims[0]) if symbol.extent is not None}
            if needed.isdisjoint(kernel.rows) or not needed <= {*kernel.batch, *kernel.rows, kernel.column}:
                continue
            for place in places:
                start = place.at({kernel.column: column}).address(load)
                for offset in range(0, self.tiling.width * load.dtype.size, _LINE):
                    self.e.prefetch(start.at(offset, DType.U8))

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
        if not outer or _is_one_run(self.kernel):
            head, *rest = self.kernel.depth
            pointers = [self.row_pointer(x.at({head: first} | dict.fromkeys(rest, e.index(0)))) for x in places]
            self.inner_loop(pointers, sums, panel, (stop - first) * places[0].index(volume(tuple(rest))))
            return
        with e.loop(first, stop) as step, Scope(self.frame, {outer[0]: step}).loops(tuple(outer[1:])) as taps:
            pointers = [self.row_pointer(place.at({**taps.indices, last: e.index(0)})) for place in places]
            self.inner_loop(pointers, sums, panel, taps.index(extent(last)))

    @functools.cached_property
    def zeros(self) -> Ptr:
        """As many as one run of the inner loop reads."""
        dtype, size = self.kernel.left.dtype, typical(extent(self.kernel.depth[-1])) * (1 + self.pairs)
        return self.frame.pointer(Address(Buffer(Home.WEIGHT, dtype, size, content=np.zeros(size, dtype.numpy)), 0))

    def row_pointer(self, place: Scope) -> Ptr:
        left, pointer = self.kernel.left, place.address(_left_load(self.kernel))
        if not isinstance(left, Padded):
            return pointer
        valid = self.e.const(True, DType.BOOL)
        for position, size in zip(left.dims, left.extents, strict=True):
            valid = valid & inside(place, position, size)
        return self.e.select(valid, pointer, self.zeros)

    def inner_loop(self, pointers: Sequence[Ptr], sums: Sums, panel: Variable[Ptr], steps: Val) -> None:
        """The loop in which nearly all the time goes: broadcast an element of each row, and multiply the panel."""
        e, tiling, left, last = self.e, self.tiling, _left_load(self.kernel), self.kernel.depth[-1]
        stride = symbolic.stride_of(left.dims[0], last)
        assert stride is not None
        distance, start, stored = self.frame.number(stride), panel.get(), self.right.dtype

        factor_type, multiply_add = (DType.I32, e.add_pair_products) if self.pairs else (left.dtype, e.fma)

        def turn(k: Val, count: int) -> None:
            if count > 1 and self.prefetches:
                ahead = self.ahead.get()
                for line in range(self.prefetches):
                    e.prefetch(ahead.at(line * _LINE, DType.U8), level=2)
                self.ahead.set(ahead.at(self.pace if count == UNROLL else self.pace * count // UNROLL, DType.U8))
            partial = [[total.get() for total in row] for row in sums]
            base, starts = start.at(k * tiling.width, stored), [row.at(k * distance, left.dtype) for row in pointers]
            for step in range(count):
                slots = (base.at(step * tiling.width + j * tiling.lanes, stored) for j in range(tiling.vectors))
                right = [e.convert(e.load(slot, stored, tiling.lanes), self.dtype) for slot in slots]
                for i, row in enumerate(starts):
                    factor = e.convert(e.load(row.at(distance * step, left.dtype), factor_type), self.dtype)
                    partial[i] = [multiply_add(factor, vector, total) for vector, total in zip(right, partial[i])]
            for variables, values in zip(sums, partial):
                for variable, value in zip(variables, values):
                    variable.set(value)

        if steps.constant is not None:
            rest = int(steps.constant) if steps.constant < 2 * UNROLL else int(steps.constant) % UNROLL
            if steps.constant > rest:
                with e.loop(0, steps - rest, UNROLL) as k:
                    turn(k, UNROLL)
            turn(steps - rest, rest)
        else:
            with e.loop(0, steps & -UNROLL, UNROLL) as k:
                turn(k, UNROLL)
            if extent(last) % UNROLL != 0:
                with e.loop(steps & -UNROLL, steps) as k:
                    turn(k, 1)
        panel.set(start.at(steps * tiling.width, stored))

    def finish_in_registers(self, places: Sequence[Scope], sums: Sums, column: Val) -> None:
        kernel, lanes = self.kernel, self.tiling.lanes
        for place, row in zip(places, sums):
            for j, total in enumerate(row):
                place.along(kernel.column, column + j * lanes, lanes).finish(kernel.target, kernel.body, total.get())

    def finish_long(self, scope: Scope, first: Val, height: Val, column: Val, waiting: Ptr) -> None:
        """A long epilogue on a whole panel, a few vectors at a time. Past the last row, that row is done again."""
        e, kernel, tiling = self.e, self.kernel, self.tiling
        across = max(count for count in (1, 2, CHAINS) if tiling.vectors % count == 0)
        down = min(CHAINS // across, 1 << (tiling.rows.bit_length() - 1))
        with e.loop(0, height, down) as top, e.loop(0, tiling.width, across * tiling.lanes) as left:
            vectors = []
            for i in (top, *(e.minimum(top + lower, height - 1) for lower in range(1, down))):
                place = scope.unflattened(kernel.rows, first + i)
                for offset in (left + j * tiling.lanes for j in range(across)):
                    total = e.load(waiting.at(i * tiling.width + offset, self.dtype), self.dtype, tiling.lanes)
                    vectors.append((place.along(kernel.column, column + offset, tiling.lanes), total))
            finish_together(kernel.target, kernel.body, vectors)

    def finish_from_memory(self, scope: Scope, first: Val, height: Val, column: Val, waiting: Ptr) -> None:
        e, kernel, tiling = self.e, self.kernel, self.tiling
        stop = e.minimum(column + tiling.width, scope.index(self.columns))
        with e.loop(0, height) as i:
            totals = waiting.at(i * tiling.width - column, self.dtype)
            scope.unflattened(kernel.rows, first + i).finish_columns(
                kernel, kernel.column, totals, (column, stop), tiling.width
            )


def _both(a: Val | None, b: Val | None) -> Val | None:
    """None is a condition that always holds."""
    return b if a is None else a if b is None else a & b


def _when(e: Emitter, condition: Val | None) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext() if condition is None else e.when(condition)


def _either(e: Emitter, condition: Val | bool | None, then: Callable[[], None], otherwise: Callable[[], None]) -> None:
    if not isinstance(condition, Val):
        return otherwise() if condition is False else then()
    with e.branch(condition) as (yes, no):
        with yes:
            then()
        with no:
            otherwise()
    return None


def _switch(e: Emitter, value: Val, cases: Sequence[int], write: Callable[[int], None]) -> None:
    """Code for each value that `value` can have."""
    first, *others = cases
    _either(e, value.eq(first) if others else None, lambda: write(first), lambda: _switch(e, value, others, write))
