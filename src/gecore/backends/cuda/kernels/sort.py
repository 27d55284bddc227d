"""Sorting: each element counts those that come before it. That is stable, and needs no memory and no waiting."""

from __future__ import annotations

from dataclasses import replace

from gecore.backends.cuda.kernels import elementwise
from gecore.backends.cuda.kernels.loops import width_for
from gecore.backends.cuda.kernels.program import COLUMNS, ROWS, Program, Val, type_name
from gecore.backends.cuda.kernels.scope import Scope
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Symbol
from gecore.planning.kernels import Sort, extent

_HEIGHT, _WIDTH = 32, 128


def write_sort(program: Program, kernel: Sort) -> None:
    """Write the kernel's code. A program ranks a block of the elements of one line."""
    length = extent(kernel.line)
    height, width = width_for(length, _HEIGHT), width_for(length, _WIDTH)
    block = Symbol.index("block", symbolic.ceil_div(length, height))
    line = Scope(program).program_at((*kernel.axes, block))
    ours = line.along(ROWS, (kernel.line,), height, line.index(block.dim * height))
    key, place = ours.value(kernel.body), ours.indices[kernel.line]
    counts = program.spread(program.constant(0, place.dtype), (height, width))
    with line.sweep((kernel.line,), width) as others:
        other = others.value(kernel.body)
        wins, loses = _before(program, kernel, other, key), _before(program, kernel, key, other)
        earlier = program.define(f"{wins} | (~{loses} & ({others.indices[kernel.line]} < {place}))", DType.BOOL)
        program.write(f"{counts} += ({others.existing(frozenset([COLUMNS]), earlier)}).to({type_name(place.dtype)})")
    rank = program.define(f"tl.reduce({counts}, 1, combine_add, keep_dims=True)", place.dtype, axes=[ROWS])
    wanted = program.define(f"{rank} < {program.number(extent(kernel.rank))}", DType.BOOL)
    mask = program.define(str(ours.existing(rank.axes, wanted)), DType.BOOL, rank)
    replace(ours.at({kernel.rank: rank}), masks={ROWS: mask}).store(kernel.target, program.convert(place, DType.I64))


def _before(program: Program, kernel: Sort, x: Val, y: Val) -> Val:
    low, high = (y, x) if kernel.descending else (x, y)
    plainly = elementwise.apply(program, "lt", low, high)
    if not low.dtype.is_float:
        return plainly
    is_number = [elementwise.apply(program, "eq", side, side) for side in (low, high)]
    return program.define(f"{plainly} | ({is_number[0]} & ~{is_number[1]})", DType.BOOL, plainly)
