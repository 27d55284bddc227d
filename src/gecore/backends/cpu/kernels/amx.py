"""Contractions on AMX: a tile of 32 by 32 sums in four of its registers, and two for each operand.

Its loads need rows that are evenly spaced and whole, so a block of the left side is first copied to scratch memory.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from gecore.backends.cpu.kernels.epilogue import Epilogue
from gecore.backends.cpu.kernels.frame import Frame
from gecore.backends.cpu.kernels.left_side import LeftSide, run_stride
from gecore.backends.cpu.kernels.panels import Grouping, PackedOnUse, PackedWeights, can_be_grouped
from gecore.backends.cpu.kernels.scope import Scope
from gecore.backends.cpu.kernels.tiling import CACHE_LINE, Span, Tiling, even_block
from gecore.backends.cpu.language.dots import WORD_BYTES, Tiles, tile_dot
from gecore.backends.cpu.language.vector import Ptr, Val
from gecore.backends.cpu.target import Target
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Dim
from gecore.planning.elements import Matrices
from gecore.planning.kernels import Contraction, extent, volume
from gecore.planning.memory import typical

U8, HALF, ROW_BYTES = DType.U8, Tiles.ROWS, Tiles.ROW_BYTES
_SIDE = 2 * HALF
_PANEL_BYTES = _SIDE * WORD_BYTES  # of one row of sums, and of one word of the depth
_LEFT, _RIGHT = 4, 6  # the first register of each operand
_MOST_BLOCK_ROWS = 256


def suits_tiles(kernel: Contraction, target: Target) -> bool:
    """Whether AMX takes these operands, and they fill enough of its registers to beat vectors."""
    dot = tile_dot(target, kernel.left.dtype)
    if dot is None or run_stride(kernel) != 1 or not can_be_grouped(kernel, dot):
        return False
    depth_bytes, columns = typical(volume(kernel.depth)) * dot.left.size, typical(extent(kernel.column))
    return typical(volume(kernel.rows)) > 4 and depth_bytes >= ROW_BYTES // 2 and columns >= HALF


class TileProduct:
    """Writes the code for one block of rows and one panel, as `Product` does."""

    def __init__(self, frame: Frame, kernel: Contraction, *, block_rows: Dim | None = None) -> None:
        dot = tile_dot(frame.target, kernel.left.dtype)
        assert dot is not None
        self.frame, self.e, self.kernel, self.dot = frame, frame.e, kernel, dot
        self.depth_bytes = volume(kernel.depth) * dot.left.size
        self.steps = symbolic.ceil_div(self.depth_bytes, ROW_BYTES)
        # An odd number of lines, or the rows of a register would all fall into a few sets of the cache.
        self.row_bytes = (self.steps // 2 * 2 + 1) * ROW_BYTES
        fitting = frame.target.l2_bytes // 2 // typical(self.row_bytes)
        if block_rows is None:
            block_rows = even_block(volume(kernel.rows), min(max(fitting, _SIDE), _MOST_BLOCK_ROWS), _SIDE)
        self.tiling = Tiling(_SIDE, 2, HALF, block_rows, typical(volume(kernel.depth)), exact=True)
        grouping = Grouping(dot, volume(kernel.depth), ROW_BYTES // dot.left.size)
        self.left = LeftSide(frame, kernel)
        self.right = (
            PackedWeights(frame, kernel, self.tiling, grouping)
            if isinstance(kernel.right, Matrices)
            else PackedOnUse(frame, kernel, self.tiling, grouping, extent(kernel.depth[0]))
        )
        self.epilogue = Epilogue(self.e, kernel, self.tiling)
        self.panels = symbolic.ceil_div(extent(kernel.column), _SIDE)
        self.row_cycles = 2 * (self.steps + self.epilogue.cycles + 2)  # of one panel
        self.copied = frame.scratch(symbolic.ceil_div(block_rows, HALF) * HALF * self.row_bytes)
        self.sums = frame.scratch(_SIDE * _PANEL_BYTES)

    @contextlib.contextmanager
    def registers(self) -> Iterator[None]:
        """Around all uses of `write`."""
        self.tiles = Tiles(self.e, self.dot)
        yield
        self.tiles.release()

    def take_rows(self, scope: Scope, span: Span, number: Val | None = None) -> None:
        """Copy the rows, unless this thread has those of the same `number` already."""
        e, (*outer, last) = self.e, self.kernel.depth
        run_bytes = extent(last) * self.dot.left.size
        once = contextlib.nullcontext() if number is None else self.frame.unless_prepared(number)
        with once, e.loop(span.top, span.bottom) as row:
            start = self.copied.at((row - span.top) * scope.index(self.row_bytes), U8)
            if self.depth_bytes % ROW_BYTES != 0:
                end = start.at(scope.index(symbolic.maximum(self.steps - 1, 0) * ROW_BYTES), U8)
                e.store(end, e.const(0, U8, ROW_BYTES))
            to = e.variable(start)
            with scope.unflattened(self.kernel.rows, row).loops(tuple(outer)) as place:
                source = self.left.pointer(place.at({last: e.index(0)}))
                with e.loop(0, scope.index(run_bytes), ROW_BYTES) as at:
                    count = None if run_bytes % ROW_BYTES == 0 else scope.index(run_bytes) - at
                    e.store(to.get().at(at, U8), e.load(source.at(at, U8), U8, ROW_BYTES, count), count)
                to.set(to.get().at(scope.index(run_bytes), U8))

    def write(self, scope: Scope, span: Span, panel: Val) -> None:
        """The scope has the indices of the batch."""
        e, column = self.e, panel * _SIDE
        weights = self.right.block(scope, panel, e.index(0), scope.index(extent(self.kernel.depth[0])))
        with e.loop(0, span.tiles) as tile:
            first = span.top + tile * _SIDE
            height = e.minimum(span.bottom - first, _SIDE)
            e.either(
                height > HALF,
                lambda: self._multiply(scope, 2, weights, tile, span.tiles),
                lambda: self._multiply(scope, 1, weights, tile, span.tiles),
            )
            rest = scope, first, height, column, self.sums
            whole = self.epilogue.is_whole(scope, column)
            e.either(whole, lambda: self.epilogue.in_chains(*rest), lambda: self.epilogue.by_rows(*rest))

    def _multiply(self, scope: Scope, halves: int, weights: Ptr, tile: Val, count: Val) -> None:
        """The sums of one of `count` tiles. Rows past the last hold anything, and their sums are never read."""
        e, tiles, row_bytes = self.e, self.tiles, scope.index(self.row_bytes)
        step_bytes, steps = HALF * _PANEL_BYTES, scope.index(self.steps)
        left = self.copied.at(tile * _SIDE * row_bytes, U8)
        for total in range(2 * halves):
            tiles.zero(total)
        with e.loop(0, steps) as step:
            for j in range(2):
                tiles.load(_RIGHT + j, weights.at(step * step_bytes + j * ROW_BYTES, U8), _PANEL_BYTES)
            for i in range(halves):
                tiles.load(_LEFT + i, left.at(i * HALF * row_bytes + step * ROW_BYTES, U8), row_bytes, keep=False)
                for j in range(2):
                    tiles.add_product(2 * i + j, _LEFT + i, _RIGHT + j)
            if self.right.bytes > self.frame.target.l1_bytes:  # each tile asks for its share of the next panel
                ahead = weights.at((steps + step) * step_bytes, U8)
                with e.loop(tile * CACHE_LINE, step_bytes, count * CACHE_LINE) as line:
                    e.prefetch(ahead.at(line, U8), level=2)
        for total in range(2 * halves):
            tiles.store(total, self.sums.at(total // 2 * HALF * _PANEL_BYTES + total % 2 * ROW_BYTES, U8), _PANEL_BYTES)
