"""Matrix products and convolutions. A unit of work is one block of rows, or a piece of it, times one panel."""

from __future__ import annotations

from gecore.backends.cpu.kernels.amx import TileProduct, suits_tiles
from gecore.backends.cpu.kernels.frame import CHUNK_CYCLES, Frame, pieces_for_threads
from gecore.backends.cpu.kernels.product import Product
from gecore.backends.cpu.kernels.scope import Scope
from gecore.backends.cpu.kernels.tiling import FAR_BYTES_PER_CYCLE
from gecore.ir import symbolic
from gecore.ir.symbolic import Dim, Symbol
from gecore.planning.elements import Matrices
from gecore.planning.kernels import Contraction, volume
from gecore.planning.memory import typical

# A piece of a block streams a whole panel of weights, or packs one of anything else: fewer rows do not pay for that.
_FEWEST_STREAMING_ROWS, _FEWEST_PACKING_ROWS = 12, 48


def product_for(frame: Frame, kernel: Contraction, block_rows: Dim | None = None) -> Product | TileProduct:
    """The writer for the best instructions that the target has for these operands."""
    return (TileProduct if suits_tiles(kernel, frame.target) else Product)(frame, kernel, block_rows=block_rows)


def write_contraction(frame: Frame, kernel: Contraction) -> None:
    """Write the kernel's code."""
    e, product = frame.e, product_for(frame, kernel)
    tiling, rows = product.tiling, volume(kernel.rows)
    block = Symbol.index("block", symbolic.ceil_div(rows, tiling.block_rows))
    panel = Symbol.index("panel", product.panels)
    height = symbolic.minimum(rows, tiling.block_rows)
    fewest = _FEWEST_STREAMING_ROWS if isinstance(kernel.right, Matrices) else _FEWEST_PACKING_ROWS
    chunks = typical(height * product.row_cycles) / CHUNK_CYCLES
    most = min(typical(height) // max(fewest, tiling.rows), int(chunks))
    # A thread that would be idle is worth a quarter of those rows, and half a chunk.
    finest = min(-(-typical(height) // max(fewest // 4, tiling.rows)), int(2 * chunks))
    pieces = pieces_for_threads(volume((*kernel.batch, block, panel)), most, finest)
    piece = Symbol.index("piece", pieces)
    units = (*kernel.batch, block, *([] if pieces == 1 else [piece]), panel)
    waiting = product.right.bytes // max(typical(volume((*kernel.batch, panel))), 1) // FAR_BYTES_PER_CYCLE
    waiting *= product.right.bytes > frame.target.l2_bytes // 4
    each = symbolic.maximum(height * product.row_cycles // pieces + waiting, CHUNK_CYCLES * (pieces != 1))
    with product.registers(), e.loop(*frame.share(volume(units), each)) as unit:
        scope = Scope(frame).unflattened(units, unit)
        top = scope.indices[block] * scope.index(tiling.block_rows)
        span = tiling.cover(e, top, e.minimum(top + scope.index(tiling.block_rows), scope.index(rows)))
        if pieces != 1:
            span = tiling.piece(e, span, scope.indices[piece], scope.index(pieces))
        with e.when(span.tiles > 0):
            product.take_rows(scope, span, unit // scope.index(product.panels))
            product.write(scope, span, scope.indices[panel])
