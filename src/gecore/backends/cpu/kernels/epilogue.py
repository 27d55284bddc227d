"""What follows the sums of a contraction: its body, for each result of a tile."""

from __future__ import annotations

from collections.abc import Sequence

from gecore.backends.cpu.kernels.scope import CHAINS, Scope, cycles, finish_together, lane_stride
from gecore.backends.cpu.kernels.tiling import CACHE_LINE, Tiling, sum_dtype
from gecore.backends.cpu.language.vector import Emitter, Ptr, Val
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.planning.elements import Load, walk
from gecore.planning.kernels import Contraction, extent

# An epilogue up to this long is applied to the tile in its registers. A longer one would spill them anyway.
_SHORT_EPILOGUE = 8


class Epilogue:
    """Sums that wait in memory lie row by row, a panel's width apart."""

    def __init__(self, e: Emitter, kernel: Contraction, tiling: Tiling) -> None:
        self.e, self.kernel, self.tiling, self.dtype = e, kernel, tiling, sum_dtype(kernel)
        self.cycles, self.columns = cycles(walk([kernel.body])), extent(kernel.column)
        self.fills_a_panel = not symbolic.below(self.columns, tiling.width)
        self.is_short = self.cycles <= _SHORT_EPILOGUE and self.fills_a_panel

    def is_whole(self, scope: Scope, column: Val) -> Val | bool:
        """Whether the panel that starts at this column has all its columns."""
        if self.columns % self.tiling.width == 0:
            return True
        return self.fills_a_panel and column + self.tiling.width <= scope.index(self.columns)

    def prefetch(self, places: Sequence[Scope], column: Val) -> None:
        """Have the lines that these rows write and read arrive while the sums are taken."""
        kernel = self.kernel
        for load in (kernel.target, *walk([kernel.body])):
            if not isinstance(load, Load) or lane_stride(load.dims[0], kernel.column, self.tiling.lanes) != 1:
                continue
            needed = {symbol for symbol in symbolic.symbols_of(load.dims[0]) if symbol.extent is not None}
            if needed.isdisjoint(kernel.rows) or not needed <= {*kernel.batch, *kernel.rows, kernel.column}:
                continue
            for place in places:
                start = place.at({kernel.column: column}).address(load)
                for offset in range(0, self.tiling.width * load.dtype.size, CACHE_LINE):
                    self.e.prefetch(start.at(offset, DType.U8))

    def from_registers(self, places: Sequence[Scope], sums: Sequence[Sequence[Val]], column: Val) -> None:
        """For a whole panel."""
        kernel, lanes = self.kernel, self.tiling.lanes
        for place, row in zip(places, sums):
            for j, total in enumerate(row):
                place.along(kernel.column, column + j * lanes, lanes).finish(kernel.target, kernel.body, total)

    def in_chains(self, scope: Scope, first: Val, height: Val, column: Val, waiting: Ptr) -> None:
        """For a whole panel, a few vectors at a time. Past the last row, that row is done again."""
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

    def by_rows(self, scope: Scope, first: Val, height: Val, column: Val, waiting: Ptr) -> None:
        """For any panel."""
        e, kernel, tiling = self.e, self.kernel, self.tiling
        stop = e.minimum(column + tiling.width, scope.index(self.columns))
        with e.loop(0, height) as i:
            totals = waiting.at(i * tiling.width - column, self.dtype)
            scope.unflattened(kernel.rows, first + i).finish_columns(
                kernel, kernel.column, totals, (column, stop), tiling.width
            )
