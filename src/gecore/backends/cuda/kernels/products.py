"""Matrix products and convolutions, alone and in chains. A convolution reads its windows in place."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from gecore.backends.cuda.kernels import elementwise
from gecore.backends.cuda.kernels.loops import ENOUGH_PROGRAMS, loops_writers, product_term, width_for, write_stage
from gecore.backends.cuda.kernels.program import COLUMNS, ROWS, Handover, Program, Val, Writer, type_name
from gecore.backends.cuda.kernels.scope import Scope, power_of_two
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Dim, Symbol
from gecore.planning.buffers import Buffer, Home
from gecore.planning.elements import Apply, Element, Load, Matrices, Total, walk
from gecore.planning.kernels import Chain, Contraction, Loops, Stage, extent, flattened, volume
from gecore.planning.memory import typical

_ROUNDED = {"fp16": DType.F16, "bf16": DType.BF16}
_LEAST = 16  # of each side of an operand of `tl.dot`
# With no more rows than this, most of such an operand would be empty, and a product only streams its weights.
_FEWEST_ROWS = 4
_TILES = ((128, 128), (128, 64), (64, 64), (64, 32), (32, 32), (16, 32), (16, 16))
_OPEN_TILES = ((64, 32), (16, 32))  # beside the largest, where the sizes are open and each tile costs a cubin
_OPERAND_BYTES = 1 << 15  # of both tiles of one step, of which shared memory holds `_STAGES`
_STAGES = 3
# Beyond these, in elements, a chain spills registers.
_WIDEST_IN_CHAIN, _OPERAND_IN_CHAIN = 128, 4096


def with_weights(kernel: Contraction, precision: str | None) -> Contraction:
    """The same product with its operands rounded as the precision says, and its weights as a buffer."""
    left, right = kernel.left, kernel.right
    narrow = _ROUNDED.get(precision or "") if _result_type(kernel) is DType.F32 else None
    if isinstance(right, Matrices):
        depth, columns = volume(kernel.depth), right.array.shape[-1]
        if not isinstance(depth, int):  # a requirement makes it equal to the weights' own
            depth = right.array.shape[-2]
        array = right.array.reshape(right.array.size // max(depth * columns, 1), depth, columns)
        with np.errstate(over="ignore"):
            array = array.astype(narrow.numpy) if narrow else array
        step, dtype = flattened(kernel.depth), DType.of(array.dtype)
        if _wants_columns_together(dtype, precision) and not _has_few_rows(kernel):
            offset = step * columns + kernel.column.dim
        else:
            array, offset = array.swapaxes(1, 2), kernel.column.dim * depth + step
        buffer = Buffer(Home.WEIGHT, dtype, array.size, content=array)
        right = Load(dtype, dims=(right.dims[0] * (depth * columns) + offset,), buffer=buffer)
    if narrow:
        left, right = (x if x.dtype is narrow else Apply(narrow, (x,), op="cast") for x in (left, right))
    return replace(kernel, left=left, right=right)


def _wants_columns_together(dtype: DType, precision: str | None) -> bool:
    """Tensor cores, and a sum along a row, want a right side with its terms side by side.

    Plain float32 wants its columns so: Triton keeps that order in shared memory, where a warp's threads would otherwise
    all read one bank.
    """
    return dtype is DType.F32 and precision != "tf32"


def _with_packed_right(kernel: Contraction, dtype: DType, precision: str | None) -> tuple[list[Writer], Contraction]:
    """A launch that copies a right side of run time to an order that suits the product, if it lies in another."""
    right, column = kernel.right, kernel.column
    if not isinstance(right, Load):
        return [], kernel
    by_columns = _wants_columns_together(dtype, precision)
    suitable = (column,) if by_columns else (column, *kernel.depth[-1:])
    if right.buffer.home is Home.WEIGHT or any(symbolic.stride_of(right.dims[0], axis) in (0, 1) for axis in suitable):
        return [], kernel
    axes = (*kernel.batch, *kernel.depth, column) if by_columns else (*kernel.batch, column, *kernel.depth)
    packed = Load(right.dtype, dims=(flattened(axes),), buffer=Handover(right.dtype, volume(axes)))
    copy = Stage(names=kernel.names, target=packed, body=right, axes=axes)
    return loops_writers(Loops((), (copy,))), replace(kernel, right=packed)


def with_narrow_operands(kernel: Contraction, widened: Mapping[Buffer, DType | None]) -> Contraction:
    """The same product, with the operands that were only `widened` from 16 bits in that type again, which is exact."""

    def narrowed(x: Element) -> Element:
        dtype = widened.get(x.buffer) if isinstance(x, Load) else None
        return x if dtype is None else Apply(dtype, (x,), op="cast")

    return replace(kernel, left=narrowed(kernel.left), right=narrowed(kernel.right))


def _result_type(kernel: Contraction) -> DType:
    return next((x.dtype for x in walk([kernel.body]) if isinstance(x, Total)), kernel.left.dtype)


def _has_few_rows(kernel: Contraction) -> bool:
    return symbolic.at_most(volume(kernel.rows), _FEWEST_ROWS)


def _operand_type(kernel: Contraction) -> DType | None:
    """The type in which `tl.dot` takes the operands, or None where a plain reduction must do the work."""
    sums, left, right = elementwise.sum_type(_result_type(kernel)), kernel.left.dtype, kernel.right.dtype
    reads_rows = any(isinstance(x, Load) and x.buffer.home is Home.SCRATCH for x in walk([kernel.right]))
    if reads_rows:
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


def contraction_writers(kernel: Contraction, precision: str | None) -> list[Writer]:
    """A product takes the largest tile that leaves enough programs.

    Where that depends on open sizes, there is a launch for each of a few tiles, and all but one have no programs.
    """
    if _has_few_rows(kernel) or (dtype := _operand_type(kernel)) is None:
        return loops_writers(Loops((), (_as_reduction(kernel, *kernel.batch, *kernel.rows, kernel.column),)))
    matrices, rows, columns = volume(kernel.batch), volume(kernel.rows), extent(kernel.column)
    limits = _TILES[dtype is DType.F32 :]  # operands of float32 take registers that the largest would need
    if not isinstance(matrices * rows * columns, int):
        limits = (limits[0], *_OPEN_TILES)
    tiles = list(dict.fromkeys((_side(rows, tallest), _side(columns, widest)) for tallest, widest in limits))
    writers, kernel = _with_packed_right(kernel, dtype, precision)
    served: Dim = 0  # 1 if a larger tile leaves enough
    for tile in tiles:
        programs = matrices * symbolic.ceil_div(rows, tile[ROWS]) * symbolic.ceil_div(columns, tile[COLUMNS])
        suffices = 1 if tile is tiles[-1] else symbolic.minimum(programs // ENOUGH_PROGRAMS, 1)
        if (is_used := suffices - served) != 0:
            writers.append(partial(_write_product, kernel=kernel, tile=tile, is_used=is_used, precision=precision))
        served = suffices
    return writers


def _side(size: Dim, most: int) -> int:
    return max(min(power_of_two(size), most), _LEAST)


def _write_product(
    program: Program, kernel: Contraction, tile: tuple[int, int], is_used: Dim, precision: str | None
) -> None:
    """A program takes one tile of the result."""
    (height, width), dtype = tile, _operand_type(kernel)
    assert dtype is not None
    program.warps, program.stages = (8 if height * width > 64 * 64 else 4), _STAGES
    block = Symbol.index("block", symbolic.ceil_div(volume(kernel.rows), height))
    panel = Symbol.index("panel", symbolic.ceil_div(extent(kernel.column), width))
    scope = Scope(program).program_at((*kernel.batch, block, panel))
    program.grid *= is_used
    rows = scope.along(ROWS, kernel.rows, height, scope.index(block.dim * height))
    depth = _depth_step(kernel, dtype, height + width)
    _write_tile(rows, kernel, dtype, width, scope.index(panel.dim * width), depth, precision)


def _depth_step(kernel: Contraction, dtype: DType, sides: int) -> int:
    """Sized by the widest type that is loaded, since a rounded operand waits in shared memory unrounded."""
    size = max(x.dtype.size for x in walk([kernel.left, kernel.right]) if isinstance(x, Load) or x.dtype is dtype)
    most = min(1 << (_OPERAND_BYTES // (sides * size)).bit_length() - 1, 32 if dtype is DType.F32 else 128)
    return max(min(power_of_two(volume(kernel.depth)), most), _LEAST * (2 if dtype is DType.I8 else 1))


def _exactness(kernel: Contraction, precision: str | None) -> str:
    """How float32 operands are multiplied.

    Three products of TF32 keep all but the last few bits. That is as good as exact where one operand has 16 bits and
    the result is rounded to them again, as at the end of attention in float16.
    """
    narrow = {kernel.left.dtype, kernel.right.dtype} & {kernel.target.dtype} & set(_ROUNDED.values())
    return "tf32" if precision == "tf32" else "tf32x3" if narrow else "ieee"


def _write_tile(
    rows: Scope, kernel: Contraction, dtype: DType, width: int, first: Val | None, depth: int, precision: str | None
) -> None:
    """The result for a block of rows and `width` columns from `first` on, summed `depth` terms at a time."""
    program, sums = rows.program, elementwise.sum_type(dtype)
    tile = rows.columns((kernel.column,), width, first)
    total = program.spread(program.constant(0, sums), tile.shape)
    with rows.pieces(volume(kernel.depth), depth) as start:
        left = _operand(rows.columns(kernel.depth, depth, start), kernel.left, dtype, COLUMNS)
        right = _operand(tile.along(ROWS, kernel.depth, depth, start), kernel.right, dtype, ROWS)
        options = f', input_precision="{_exactness(kernel, precision)}"' if dtype is DType.F32 else ""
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


def chain_writers(kernel: Chain, precision: str | None) -> list[Writer]:
    return [partial(_write_chain, kernel=_with_scratch_by_row(kernel), precision=precision)]


def _write_chain(program: Program, kernel: Chain, precision: str | None) -> None:
    """A program takes a block of rows from end to end, in registers if the rows fit."""
    matrix, row = Symbol.index("matrix", kernel.matrices), Symbol.index("row", kernel.matrices * kernel.rows)
    height = 32 if typical(kernel.matrices * kernel.rows) >= 32 * ENOUGH_PROGRAMS else _LEAST
    block, place = Symbol.index("block", symbolic.ceil_div(kernel.rows, height)), Symbol.index("place", kernel.rows)
    program.warps, program.stages = height // 4, 2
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
            _write_tile(rows, part, dtype, width, first, depth, precision)


def _tile_in_chain(kernel: Contraction, dtype: DType, height: int, is_first: bool) -> tuple[int, int]:
    """The columns and the terms of one step. The first product gives whole rows if it can, and the last takes them."""
    width, depth = (max(width_for(n, _WIDEST_IN_CHAIN), _LEAST) for n in (extent(kernel.column), volume(kernel.depth)))
    if is_first or dtype is DType.I8 or not symbolic.at_most(volume(kernel.depth), depth):
        return width, _depth_step(kernel, dtype, height + width)
    return min(width, _OPERAND_IN_CHAIN // depth), depth


def _with_scratch_by_row(kernel: Chain) -> Chain:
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
