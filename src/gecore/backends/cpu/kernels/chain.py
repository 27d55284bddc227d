"""Chains of products and row work, such as attention. A unit of work is one block of rows, from end to end."""

from __future__ import annotations

import contextlib

from gecore.backends.cpu.kernels.contraction import product_for
from gecore.backends.cpu.kernels.frame import Frame
from gecore.backends.cpu.kernels.panels import PackedOnUse
from gecore.backends.cpu.kernels.rows import row_cycles, write_rows
from gecore.backends.cpu.kernels.scope import Scope
from gecore.ir import symbolic
from gecore.ir.symbolic import Symbol
from gecore.planning.chains import KEPT_CACHES, right_bytes
from gecore.planning.elements import symbols_in
from gecore.planning.kernels import Chain, Contraction, Loops, volume


def write_chain(frame: Frame, kernel: Chain) -> None:
    """Write the kernel's code."""
    e, height = frame.e, symbolic.minimum(kernel.rows, kernel.block_rows)
    parts = [x if isinstance(x, Loops) else product_for(frame, x, kernel.block_rows) for x in kernel.parts]
    products = [part for part in parts if not isinstance(part, Loops)]
    each_row = symbolic.total(
        row_cycles(part, frame.target) if isinstance(part, Loops) else part.row_cycles * part.panels for part in parts
    )
    matrix = Symbol.index("matrix", kernel.matrices)
    block = Symbol.index("block", symbolic.ceil_div(kernel.rows, kernel.block_rows))
    with e.loop(*frame.share(volume((matrix, block)), height * each_row)) as unit:
        scope = Scope(frame).unflattened((matrix, block), unit)
        top = scope.index(block.dim * kernel.block_rows)
        bottom = e.minimum(top + scope.index(kernel.block_rows), scope.index(kernel.rows))
        before = scope.index(matrix.dim * kernel.rows)
        shared = Scope(frame, {kernel.top: before + top})
        places = {x: shared.unflattened(x.kernel.batch, scope.indices[matrix]) for x in products}
        kept = [x for x in products if _is_worth_keeping(x.kernel, kernel, frame)]
        with frame.unless_prepared(scope.indices[matrix]) if kept else contextlib.nullcontext():
            for product in kept:
                if isinstance(product.right, PackedOnUse):
                    product.right.keep_whole(places[product])
        for part in parts:
            if isinstance(part, Loops):
                write_rows(shared, part, before + top, before + bottom)
                continue
            span = part.tiling.cover(e, top, bottom)
            part.take_rows(places[part], span)
            with part.registers(), e.loop(0, scope.index(part.panels)) as panel:
                part.write(places[part], span, panel)


def _is_worth_keeping(part: Contraction, chain: Chain, frame: Frame) -> bool:
    """Whether a thread should pack a right side once for all its blocks of one matrix."""
    shared_by_blocks = chain.top not in symbols_in(part.right) and not symbolic.at_most(chain.rows, chain.block_rows)
    return shared_by_blocks and right_bytes(part) <= KEPT_CACHES * frame.target.l2_bytes
