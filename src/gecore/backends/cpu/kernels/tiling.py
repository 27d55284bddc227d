"""The shape of a contraction's register tile and cache blocks, from the target's registers and caches."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from gecore.backends.cpu.kernels.scope import register_dtype
from gecore.backends.cpu.language.dots import Dot
from gecore.backends.cpu.language.vector import Emitter, Val
from gecore.backends.cpu.target import Target
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Dim, Symbol
from gecore.planning.elements import Matrices, Total, substitution, walk
from gecore.planning.kernels import Contraction, Nest, extent, volume
from gecore.planning.memory import typical

UNROLL = 4
CACHE_LINE = 64
# Each row of a tile needs a general register for its pointer.
_MOST_ROWS = 8
# Two multiply-adds and two loads start in a cycle, and a multiply-add's result is ready after four.
_PER_CYCLE, _LATENCY = 2, 4
# Loads are never quite hidden, least of all on a core that is shared. Those of a whole line cost twice this.
_LOAD_CYCLES = 0.05
FAR_BYTES_PER_CYCLE = 12  # from beyond the second cache
_NEAR_BYTES_PER_CYCLE = 16  # that the second cache delivers without ever keeping a tile waiting
_STREAMED_CACHES = 24  # weights of so many second caches can be expected to stay in the third


class Span(NamedTuple):
    """Rows, and how many tiles cover them."""

    top: Val
    bottom: Val
    tiles: Val


@dataclass(frozen=True)
class Tiling:
    """A tile is up to `rows` rows of `vectors` vectors. A panel is the `width` columns of one tile."""

    rows: int
    vectors: int
    lanes: int
    block_rows: Dim  # the rows that share one pass over a panel
    block_steps: int  # about how many steps of the depth one pass takes
    exact: bool = False  # all tiles but the last have the full height; otherwise they are as in `tile_heights`

    @property
    def width(self) -> int:
        return self.vectors * self.lanes

    def cover(self, e: Emitter, top: Val, bottom: Val) -> Span:
        return Span(top, bottom, (bottom - top + (self.rows - 1)) // self.rows)

    def piece(self, e: Emitter, span: Span, number: Val, pieces: Val) -> Span:
        """One of the even shares of a span's tiles, which keep their heights. It may be empty."""
        lower = self.rows - 1
        full = span.tiles if self.exact else e.maximum(span.bottom - span.top - span.tiles * lower, 0)
        first, stop = span.tiles * number // pieces, span.tiles * (number + 1) // pieces
        top, bottom = (
            e.minimum(span.top + tile * lower + e.minimum(tile, full), span.bottom) for tile in (first, stop)
        )
        return Span(top, bottom, stop - first)


def sum_dtype(kernel: Nest) -> DType:
    """The type of a kernel's sums, to which narrower operands are widened."""
    return register_dtype(next(x.dtype for x in walk([kernel.body]) if isinstance(x, Total)))


def tile_heights(rows: int, most: int) -> list[int]:
    """The heights of the tiles that cover `rows`: `most` and one less as far as can be, since a low tile is slow."""
    heights = []
    for tiles_left in range(-(-rows // most), 0, -1):
        heights.append(most if rows > tiles_left * (most - 1) else min(rows, most - 1))
        rows -= heights[-1]
    return heights


def choose_tiling(
    kernel: Contraction, target: Target, packed_widths: Collection[int], dot: Dot | None = None, words: int = 1
) -> Tiling:
    """The fastest tile, of a width in which the weights are packed already if there is one, and its blocks.

    So many `words` of each row are multiplied at a time.
    """
    dtype = sum_dtype(kernel)
    # Unless one instruction multiplies and adds, each product needs a register before it is added.
    registers = target.registers - (not dot.adds if dot else not (dtype.is_float and target.has_fma))
    # With only 16 of them, one spill costs less than a smaller tile.
    registers -= (words + (target.registers > 16)) * bool(dot and dot.saturates)
    lanes, all_rows = target.lanes(dtype), volume(kernel.rows)
    rows, columns = max(typical(all_rows), 1), max(typical(extent(kernel.column)), 1)

    is_far = typical(volume(kernel.depth)) * columns * kernel.right.dtype.size > target.l2_bytes // 2

    load = _LOAD_CYCLES * max(target.vector_bytes // 32, 1)

    def height(vectors: int) -> int:
        # One register holds the left operand's broadcast, and a tile of one row need not keep the right's.
        most = max(min((registers - 1) // vectors - words, _MOST_ROWS), 1)
        return -(-rows // -(-rows // most)) if isinstance(all_rows, int) else most

    def time(vectors: int) -> float:
        def step(tile: int) -> float:
            return max(tile * vectors / _PER_CYCLE, (tile + vectors) / _PER_CYCLE, _LATENCY) + (tile + vectors) * load

        busy = sum(map(step, tile_heights(min(rows, 600), height(vectors))))
        waiting = vectors * lanes * kernel.right.dtype.size / FAR_BYTES_PER_CYCLE if is_far else 0
        return round(-(-columns // (vectors * lanes)) * max(busy, waiting), 3)

    # Where all widths wait for the weights alike, the narrowest wins, which gives threads the most panels.
    sensible = range(1, 5) if rows > 2 else range(2 if is_far and columns > lanes else 1, 9)
    choices = [width // lanes for width in packed_widths if width // lanes in sensible] or sensible
    vectors = min(choices, key=time)
    tile_rows, stored = height(vectors), dot.right if dot else dtype
    steps = _block_steps(target, tile_rows, vectors, vectors * lanes * stored.size, dot.group if dot else 1)
    return Tiling(tile_rows, vectors, lanes, _block_rows(kernel, stored, target, tile_rows, vectors * lanes), steps)


def _block_steps(target: Target, rows: int, vectors: int, step_bytes: int, group: int) -> int:
    """A block stays in the first cache if a tile reads it faster than the second delivers.

    Small blocks also start sooner, and prefetch less that is another thread's. But sums wait in memory between them.
    """
    is_hungry = step_bytes * group * _PER_CYCLE > _NEAR_BYTES_PER_CYCLE * rows * vectors
    return max((target.l1_bytes * 2 // 3 if is_hungry else target.l2_bytes // 4) // step_bytes, 1)


def in_blocks(kernel: Contraction, steps: int, multiple: int) -> tuple[Contraction, Dim]:
    """The kernel, and how many steps of its first depth axis make a block of about so many `steps` of the whole depth.

    A block ends with a whole turn of the inner loop, which takes a `multiple` of steps.
    """
    limit = steps + steps // 4  # one block that is a little too large beats two
    if isinstance(kernel.right, Matrices) and typical(volume(kernel.depth[1:])) > limit:
        kernel = _with_short_runs(kernel, limit, multiple)
    first, each = extent(kernel.depth[0]), max(typical(volume(kernel.depth[1:])), 1)
    most = max((limit if symbolic.at_most(first, limit // each) else steps) // each, 1)
    if isinstance(first, int):
        most = max(-(-first // max(-(-first // most), 1)), 1)
    return kernel, -(-most // multiple) * multiple if len(kernel.depth) == 1 else most


def _with_short_runs(kernel: Contraction, steps: int, multiple: int) -> Contraction:
    """The same sum in the same order, with one depth axis for all runs. A long run is cut, if it divides evenly."""
    if not isinstance(volume(kernel.depth), int):
        return kernel
    *outer, last = kernel.depth
    run = typical(extent(last))
    fewest = -(-run // steps)
    pieces = next((count for count in range(fewest, 2 * fewest) if run % (count * multiple) == 0), 1)
    number = Symbol.index("run", volume(tuple(outer)) * pieces)
    inside = Symbol.index("in_run", run // pieces)
    places, rest = {last: number.dim % pieces * (run // pieces) + inside.dim}, number.dim // pieces
    for axis in reversed(outer):
        places[axis], rest = rest % extent(axis), rest // extent(axis)
    return kernel.changed(substitution(places), depth=(number, inside))


def _block_rows(kernel: Contraction, dtype: DType, target: Target, tile_rows: int, width: int) -> Dim:
    """Each block of rows reads the whole right side, so the larger that is, the more rows a block takes."""
    right_bytes = typical(volume(kernel.depth) * extent(kernel.column)) * dtype.size
    packed_here = not isinstance(kernel.right, Matrices)
    most = 288 if packed_here or right_bytes > target.l2_bytes else 96 if right_bytes > target.l2_bytes // 4 else 48
    if not packed_here and len(kernel.depth) == 1 and right_bytes <= _STREAMED_CACHES * target.l2_bytes:
        # Rows that stay in the second cache need not come back for each panel, and the weights are prefetched.
        staying = target.l2_bytes // 2 // max(typical(volume(kernel.depth)) * kernel.left.dtype.size, 1)
        most = min(most, max(staying, 3 * width // 2))
    return even_block(volume(kernel.rows), most, tile_rows)


def even_block(rows: Dim, most: int, tile_rows: int) -> Dim:
    """The height of blocks of whole tiles that are as equal as can be, and about `most` rows at most."""
    blocks = symbolic.maximum(symbolic.ceil_div(rows, most), 1)
    return symbolic.maximum(symbolic.ceil_div(rows, blocks * tile_rows), 1) * tile_rows
