"""Chains of products and row work, such as attention. A unit of work is one block of rows, from end to end."""

from __future__ import annotations

from dataclasses import replace

from gecore.backends.cpu.kernels.contraction import Product, tiling_for
from gecore.backends.cpu.kernels.frame import Frame
from gecore.backends.cpu.kernels.loops import row_cycles, write_row
from gecore.backends.cpu.kernels.scope import Scope
from gecore.ir import symbolic
from gecore.ir.symbolic import Symbol
from gecore.planning.kernels import Chain, Loops, volume


def write_chain(frame: Frame, kernel: Chain) -> None:
    """Write the kernel's code."""
    e = frame.e
    parts = [
        part
        if isinstance(part, Loops)
        else Product(frame, part, replace(tiling_for(frame, part), block_rows=kernel.block_rows))
        for part in kernel.parts
    ]
    each_row = symbolic.total(
        row_cycles(part, frame.target) if isinstance(part, Loops) else part.row_cycles * part.panels for part in parts
    )
    matrix = Symbol.index("matrix", kernel.matrices)
    block = Symbol.index("block", symbolic.ceil_div(kernel.rows, kernel.block_rows))
    with e.loop(
        *frame.share(volume((matrix, block)), symbolic.minimum(kernel.rows, kernel.block_rows) * each_row)
    ) as unit:
        scope = Scope(frame).unflattened((matrix, block), unit)
        top = scope.index(block.dim * kernel.block_rows)
        bottom = e.minimum(top + scope.index(kernel.block_rows), scope.index(kernel.rows))
        before = scope.index(matrix.dim * kernel.rows)
        shared = Scope(frame, {kernel.top: before + top})
        for part in parts:
            if isinstance(part, Loops):
                with e.loop(before + top, before + bottom) as row:
                    write_row(shared.unflattened(part.outer, row), part)
            else:
                place = shared.unflattened(part.kernel.batch, scope.indices[matrix])
                with e.loop(0, scope.index(part.panels)) as panel:
                    part.write(place, (top, bottom), panel)
