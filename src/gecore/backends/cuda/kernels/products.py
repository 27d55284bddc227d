"""Matrix products and convolutions, alone and in chains. A convolution reads its windows in place."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from gecore.backends.cuda.kernels import elementwise
from gecore.backends.cuda.kernels.loops import ENOUGH_PROGRAMS, product_term, width_for, write_loops, write_stage
from gecore.backends.cuda.kernels.program import COLUMNS, ROWS, Program, Val, type_name
from gecore.backends.cuda.kernels.scope import Scope, flattened, power_of_two
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Dim, Symbol
from gecore.planning.buffers import Buffer, Home
from gecore.planning.elements import Apply, Element, Load, Matrices, Total, walk
from gecore.planning.kernels import Chain, Contraction, Loops, Stage, extent, volume
from gecore.planning.memory import typical

_ROUNDED = {"fp16": DType.F16, "bf16": DType.BF16}
_LEAST = 16  # of each side of an operand of `tl.dot`
# With no more rows than this, most of such an operand would be empty, and a product only streams its weights.
_FEWEST_ROWS = 4
_TILES = ((128, 128), (128, 64), (64, 64), (64, 32), (32, 32), (16, 32), (16, 16))
_OPERAND_BYTES = 1 << 15  # of both tiles of one step, of which shared memory holds `_STAGES`
_STAGES = 3
_WIDEST_IN_CHAIN = 256


def with_weights(kernel: Contraction, precision: str | None) -> Contraction:
    """The same product with its operands rounded as the precision says, and its weights as a buffer."""
    left, right = kernel.left, kernel.right
    narrow = _ROUNDED.get(precision or "") if _result_type(kernel) is DType.F32 else None
    if isinstance(right, Matrices):
        depth, columns = volume(kernel.depth), extent(kernel.column)
        assert isinstance(depth, int) and isinstance(columns, int)
        array = right.array.reshape(right.array.size // max(depth * columns, 1), depth, columns)
        with np.errstate(over="ignore"):
            array = array.astype(narrow.numpy) if narrow else array
        step, dtype = flattened(kernel.depth), DType.of(array.dtype)
        # Tensor cores, and a sum along a row, want the terms side by side. Plain float32 wants the columns so.
        if dtype is DType.F32 and precision != "tf32" and not _has_few_rows(kernel):
            offset = step * columns + kernel.column.dim
        else:
            array, offset = array.swapaxes(1, 2), kernel.column.dim * depth + step
        buffer = Buffer(Home.WEIGHT, dtype, array.size, content=array)
        right = Load(dtype, dims=(right.dims[0] * (depth * columns) + offset,), buffer=buffer)
    if narrow:
        left, right = (x if x.dtype is narrow else Apply(narrow, (x,), op="cast") for x in (left, right))
    return replace(kernel, left=left, right=right)


def _result_type(kernel: Contraction) -> DType:
    return next((x.dtype for x in walk([kernel.body]) if isinstance(x, Total)), kernel.left.dtype)


def _has_few_rows(kernel: Contraction) -> bool:
    return symbolic.at_most(volume(kernel.rows), _FEWEST_ROWS)


def _operand_type(kernel: Contraction) -> DType | None:
    """The type in which `tl.dot` takes the operands, or None where a plain reduction must do the work."""
    sums, left, right = elementwise.sum_type(_result_type(kernel)), kernel.left.dtype, kernel.right.dtype
    reads_rows = any(isinstance(x, Load) and x.buffer.home is Home.SCRATCH for x in walk([kernel.right]))
    if _has_few_rows(kernel) or reads_rows:
        return None
    if sums is DType.F32:
        return left if left is right else DType.F32
    return DType.I8 if sums is DType.I32 and left is right is DType.I8 else None


def _as_reduction(kernel: Contraction, *axes: Symbol) -> Stage:
    steps = (symbolic.stride_of(x.dims[0], kernel.column) for x in walk([kernel.right]) if isinstance(x, Load))
    return Stage(
        names=kernel.names,
        target=kernel.target,
        body=kernel.body,
        axes=axes,
        reduced=kernel.depth,
        term=product_term(kernel.left, kernel.right, _result_type(kernel)),
        in_columns=next(steps, None) == 1,
    )


def write_contraction(program: Program, kernel: Contraction) -> None:
    """Write the kernel's code. A program takes one tile of the result."""
    if (dtype := _operand_type(kernel)) is None:
        return write_loops(program, Loops((), (_as_reduction(kernel, *kernel.batch, *kernel.rows, kernel.column),)))
    rows, columns = volume(kernel.rows), extent(kernel.column)
    height, width = _choose_tile(volume(kernel.batch), rows, columns, dtype)
    program.warps, program.stages = (8 if height * width > 64 * 64 else 4), _STAGES
    block = Symbol.index("block", symbolic.ceil_div(rows, height))
    panel = Symbol.index("panel", symbolic.ceil_div(columns, width))
    scope = Scope(program).program_at((*kernel.batch, block, panel))
    block_scope = scope.along(ROWS, kernel.rows, height, scope.index(block.dim * height))
    depth = _depth_step(kernel, dtype, height + width)
    return _write_tile(block_scope, kernel, dtype, width, scope.index(panel.dim * width), depth)


def _choose_tile(matrices: Dim, rows: Dim, columns: Dim, dtype: DType) -> tuple[int, int]:
    """The largest tile that leaves enough programs. Operands of float32 take registers that the largest would need."""
    for tallest, widest in _TILES[dtype is DType.F32 :]:
        height, width = (max(min(power_of_two(n), most), _LEAST) for n, most in ((rows, tallest), (columns, widest)))
        if typical(matrices * symbolic.ceil_div(rows, height) * symbolic.ceil_div(columns, width)) >= ENOUGH_PROGRAMS:
            break
    return height, width


def _depth_step(kernel: Contraction, dtype: DType, sides: int) -> int:
    """Sized by the widest type that is loaded, since a rounded operand waits in shared memory unrounded."""
    size = max(x.dtype.size for x in walk([kernel.left, kernel.right]) if isinstance(x, Load) or x.dtype is dtype)
    most = min(1 << (_OPERAND_BYTES // (sides * size)).bit_length() - 1, 32 if dtype is DType.F32 else 128)
    return max(min(power_of_two(volume(kernel.depth)), most), _LEAST * (2 if dtype is DType.I8 else 1))


def _write_tile(rows: Scope, kernel: Contraction, dtype: DType, width: int, first: Val | None, depth: int) -> None:
    """The result for a block of rows and `width` columns from `first` on, summed `depth` terms at a time."""
    program, sums = rows.program, elementwise.sum_type(dtype)
    tile = rows.columns((kernel.column,), width, first)
    total = program.spread(program.constant(0, sums), tile.shape)
    with rows.pieces(volume(kernel.depth), depth) as start:
        left = _operand(rows.columns(kernel.depth, depth, start), kernel.left, dtype, COLUMNS)
        right = _operand(tile.along(ROWS, kernel.depth, depth, start), kernel.right, dtype, ROWS)
        exactness = "tf32" if program.precision == "tf32" else "ieee"
        options = f', input_precision="{exactness}"' if dtype is DType.F32 else ""
        program.write(f"{total} = tl.dot({left}, {right}, {total}{options}, out_dtype={type_name(sums)})")
    tile.finish(kernel.target, kernel.body, total)


def _operand(scope: Scope, element: Element, dtype: DType, summed: int) -> Val:
    """A whole tile, with zeros for the terms that do not exist."""
    program = scope.program
    unrounded = element.operands[0] if isinstance(element, Apply) and element.op == "cast" else element
    source, mask = scope.value(unrounded), scope.masks.get(summed)
    value = elementwise.cast(program, scope.value(element), dtype)
    if mask is not None and not (source.zero_outside and summed in source.axes):
        value = elementwise.apply(program, "select", mask, value, program.constant(0, dtype))
    return program.spread(value, scope.shape)


def write_chain(program: Program, kernel: Chain) -> None:
    """Write the kernel's code. A program takes a block of rows from end to end, in registers if the rows fit."""
    matrix, row = Symbol.index("matrix", kernel.matrices), Symbol.index("row", kernel.matrices * kernel.rows)
    height = 32 if typical(kernel.matrices * kernel.rows) >= 32 * ENOUGH_PROGRAMS else _LEAST
    block, place = Symbol.index("block", symbolic.ceil_div(kernel.rows, height)), Symbol.index("place", kernel.rows)
    program.stages = 2
    scope = Scope(program).program_at((matrix, block))
    scope = scope.along(ROWS, (place,), height, scope.index(block.dim * height))
    scope = replace(scope.at({row: scope.index(matrix.dim * kernel.rows + place.dim)}), row=row)
    for part in kernel.parts:
        if isinstance(part, Loops):
            rows = replace(scope.unflattened(part.outer, scope.indices[row]), row_axes=part.outer)
            for stage in part.stages:
                write_stage(rows, stage, _WIDEST_IN_CHAIN, _LEAST)
            continue
        rows = scope.unflattened(part.batch, scope.indices[matrix]).unflattened(part.rows, scope.indices[place])
        if (dtype := _operand_type(part)) is None:
            write_stage(rows, _as_reduction(part, part.column), _WIDEST_IN_CHAIN, _LEAST)
            continue
        width, depth = _tile_in_chain(part, dtype, height, is_first=not program.stored)
        with rows.pieces(extent(part.column), width) as first:
            _write_tile(rows, part, dtype, width, first, depth)


def _tile_in_chain(kernel: Contraction, dtype: DType, height: int, is_first: bool) -> tuple[int, int]:
    """The columns and the terms of one step. The first product gives whole rows if it can, and the last takes them."""
    width, depth = (max(width_for(n, _WIDEST_IN_CHAIN), _LEAST) for n in (extent(kernel.column), volume(kernel.depth)))
    if is_first or dtype is DType.I8 or not symbolic.at_most(volume(kernel.depth), depth):
        return width, _depth_step(kernel, dtype, height + width)
    return min(width, _OPERAND_BYTES // (depth * DType.F32.size)), depth


def with_scratch_by_row(kernel: Chain) -> Chain:
    """The same chain, with what its parts pass on as a buffer of one row, like the other scratch buffers."""
    buffers: dict[Buffer, Buffer] = {}

    def changed(part: Contraction | Loops) -> Contraction | Loops:
        row = flattened(part.outer if isinstance(part, Loops) else part.batch + part.rows)

        def change(x: Element) -> Element:
            if not isinstance(x, Load) or (back := symbolic.stride_of(x.dims[0], kernel.top)) in (0, None):
                return x
            assert back is not None
            buffer = buffers.setdefault(x.buffer, Buffer(Home.SCRATCH, x.dtype, -back))
            return replace(x, buffer=buffer, dims=(x.dims[0] + (row - kernel.top.dim) * back,))

        if isinstance(part, Loops):
            return replace(part, stages=tuple(stage.changed(change) for stage in part.stages))
        return part.changed(change)

    return replace(kernel, parts=tuple(map(changed, kernel.parts)))
