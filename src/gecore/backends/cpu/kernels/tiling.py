"""The shape of a contraction's register tile and cache blocks, from the target's registers and caches."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from gecore.backends.cpu.target import Target
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Dim
from gecore.planning.elements import Matrices
from gecore.planning.kernels import Contraction, extent, volume
from gecore.planning.memory import typical

UNROLL = 4
# Each row of a tile needs a general register for its pointer.
_MOST_ROWS = 8
# Two multiply-adds and two loads start in a cycle, and a multiply-add's result is ready after four.
_PER_CYCLE, _LATENCY = 2, 4


@dataclass(frozen=True)
class Tiling:
    """A tile is up to `rows` rows of `vectors` vectors. A panel is the `width` columns of one tile."""

    rows: int
    vectors: int
    lanes: int
    block_rows: Dim  # the rows that share one pass over a panel
    block_depth: Dim  # how many steps of the first depth axis one pass takes

    @property
    def width(self) -> int:
        return self.vectors * self.lanes


def tile_heights(rows: int, most: int) -> list[int]:
    """The heights of the tiles that cover `rows`: `most` and one less as far as can be, since a low tile is slow."""
    heights = []
    for tiles_left in range(-(-rows // most), 0, -1):
        heights.append(most if rows > tiles_left * (most - 1) else min(rows, most - 1))
        rows -= heights[-1]
    return heights


def choose_tiling(kernel: Contraction, dtype: DType, target: Target, packed_widths: Collection[int]) -> Tiling:
    """The fastest tile, of a width in which the weights are packed already if there is one, and its blocks."""
    lanes, all_rows = target.lanes(dtype), volume(kernel.rows)
    rows, columns = max(typical(all_rows), 1), max(typical(extent(kernel.column)), 1)

    def height(vectors: int) -> int:
        # One register holds the left operand's broadcast, and a tile of one row need not keep the right's.
        most = max(min((target.registers - 1) // vectors - 1, _MOST_ROWS), 1)
        return -(-rows // -(-rows // most)) if isinstance(all_rows, int) else most

    def time(vectors: int) -> float:
        def step(tile: int) -> float:
            # Loads are never quite hidden, least of all those of the panel, which come from the second cache.
            return max(tile * vectors / _PER_CYCLE, (tile + vectors) / _PER_CYCLE, _LATENCY) + (tile + vectors) / 20

        return -(-columns // (vectors * lanes)) * sum(map(step, tile_heights(min(rows, 600), height(vectors))))

    sensible = range(1, 9 if rows <= 2 else 5)
    choices = [width // lanes for width in packed_widths if width // lanes in sensible] or sensible
    vectors = min(choices, key=time)
    tile_rows = height(vectors)
    block_depth = _block_depth(kernel, target.l2_bytes // 8 // (vectors * lanes * dtype.size))
    return Tiling(tile_rows, vectors, lanes, _block_rows(kernel, dtype, target, tile_rows), block_depth)


def _block_depth(kernel: Contraction, most: int) -> Dim:
    """A panel's block, the next one and the rows that stream past must all stay in the second cache."""
    if not kernel.depth:
        return 1
    first, each = extent(kernel.depth[0]), max(typical(volume(kernel.depth[1:])), 1)
    steps = max(most // each, 1)
    if isinstance(first, int):
        steps = -(-first // max(-(-first // steps), 1))
    return max(-(-steps // UNROLL) * UNROLL if len(kernel.depth) == 1 else steps, 1)


def _block_rows(kernel: Contraction, dtype: DType, target: Target, tile_rows: int) -> Dim:
    """Each block of rows reads the whole right side, so the larger that is, the more rows a block takes."""
    right_bytes = typical(volume(kernel.depth) * extent(kernel.column)) * dtype.size
    packed_here = not isinstance(kernel.right, Matrices)
    most = 288 if packed_here or right_bytes > target.l2_bytes else 96 if right_bytes > target.l2_bytes // 4 else 48
    rows = volume(kernel.rows)
    blocks = symbolic.maximum(symbolic.ceil_div(rows, most), 1)
    return symbolic.maximum(symbolic.ceil_div(rows, blocks * tile_rows), 1) * tile_rows
