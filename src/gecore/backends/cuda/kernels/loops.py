"""Kernels of element-wise work, reductions, windows and scans. A program takes a block of rows."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from gecore.backends.cuda.kernels import elementwise
from gecore.backends.cuda.kernels.program import COLUMNS, ROWS, Handover, Program, Val, Writer
from gecore.backends.cuda.kernels.scope import Scope, power_of_two
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Dim, Symbol
from gecore.ops import primitives as p
from gecore.planning.elements import Apply, Element, Load, Total
from gecore.planning.kernels import Axes, Loops, Stage, Window, extent, flattened, volume
from gecore.planning.memory import typical

# About how many programs it takes to occupy a GPU. With fewer, tiles shrink.
ENOUGH_PROGRAMS = 128
_THREADS = 128  # of a program of four warps
_TILE = 1024  # elements, for such a program
_WIDEST_ROW = 8192  # that stays in registers
_SIDE_BY_SIDE = 32  # elements that neighbouring threads load at once
_FEWEST_STEPS = 8  # of a program's share of a reduction, or a second launch costs more than it saves


def loops_writers(kernel: Loops) -> list[Writer]:
    """The launches of any loops but a scatter's."""
    first = kernel.stages[0]
    if len(kernel.stages) > 1:
        return [partial(_write_rows, kernel=kernel)]
    shares = _share_count(first)
    return _shared_reduction(first, shares) if shares > 1 else [partial(_write_alone, stage=first)]


def _write_rows(program: Program, kernel: Loops) -> None:
    sizes = (width_for(volume(s.axes), _WIDEST_ROW) * width_for(volume(s.reduced), _WIDEST_ROW) for s in kernel.stages)
    widest = min(max(sizes), _WIDEST_ROW)
    scope = block_of_rows(program, kernel.outer, height_for(volume(kernel.outer), widest), widest)
    for stage in kernel.stages:
        write_stage(scope, stage, widest)


def _write_alone(program: Program, stage: Stage) -> None:
    if stage.term is None:
        scope = _block_of_elements(program, stage)
        scope.store(stage.target, scope.value(stage.body))
    else:
        height, width = _reduction_tile(stage)
        scope, row = block_of_rows(program, stage.axes, height, width), replace(stage, axes=())
        (_write_scan if stage.running else write_stage)(scope, row, width)


def _block_of_elements(program: Program, stage: Stage) -> Scope:
    """Work that transposes takes a square, so that both its loads and its stores have neighbours."""
    offsets = [x.dims[0] for x in stage.inputs if isinstance(x, Load)]
    long = [axis for axis in stage.axes if typical(extent(axis)) >= _SIDE_BY_SIDE // 2]
    if long and (last := long[-1]) is stage.axes[-1]:
        apart = [offset for offset in offsets if symbolic.stride_of(offset, last) not in (0, 1, None)]
        if down := [axis for axis in long if any(symbolic.stride_of(offset, axis) == 1 for offset in apart)]:
            rows, side = (*(axis for axis in stage.axes[:-1] if axis is not down[0]), down[0]), _SIDE_BY_SIDE
            panel = Symbol.index("panel", symbolic.ceil_div(extent(last), side))
            scope = block_of_rows(program, rows, side, side, panel)
            return scope.along(COLUMNS, (last,), side, scope.index(panel.dim * side))
    return block_of_rows(program, stage.axes, height_for(volume(stage.axes), 1), 1)


def _share_count(stage: Stage) -> int:
    """Among how many programs a long reduction with few results is shared."""
    if stage.term is None or stage.running:
        return 1
    height, width = _reduction_tile(stage)
    programs = max(typical(symbolic.ceil_div(volume(stage.axes), height)), 1)
    shares = min(2 * ENOUGH_PROGRAMS // programs, typical(volume(stage.reduced)) // (width * _FEWEST_STEPS))
    return shares if programs < ENOUGH_PROGRAMS else 1


def _shared_reduction(stage: Stage, shares: int) -> list[Writer]:
    """One launch leaves a partial result for each share, and the next combines them in a fixed order."""
    assert stage.term is not None
    (height, width), length = _reduction_tile(stage), volume(stage.reduced)
    share, dtype = Symbol.index("share", shares), elementwise.sum_type(stage.term.dtype)
    parts = Handover(dtype, volume(stage.axes) * shares)
    part = Load(dtype, dims=(flattened((*stage.axes, share)),), buffer=parts)

    def write_shares(program: Program) -> None:
        scope = block_of_rows(program, stage.axes, height, width, share)
        total, count = _start(scope, stage, (height, width)), symbolic.ceil_div(length, shares * width) * width
        with scope.share(length, width, share.dim * count, count) as start:
            _accumulate(scope.columns(stage.reduced, width, start), stage, total, COLUMNS)
        scope.finish(part, Total(dtype), _folded(program, stage, total, COLUMNS))

    combining = replace(stage, reduced=(share,), reducer=_reducer(stage), term=part, in_columns=False)
    return [write_shares, partial(_write_alone, stage=combining)]


def window_writers(kernel: Window) -> list[Writer]:
    """A window is a reduction over its taps, with the channels side by side."""
    term = kernel.source if kernel.weight is None else product_term(kernel.source, kernel.weight, kernel.source.dtype)
    stage = Stage(
        names=kernel.names,
        target=kernel.target,
        body=kernel.body,
        axes=(*kernel.rows, kernel.width, kernel.channel),
        reduced=kernel.taps,
        reducer=kernel.reducer,
        term=term,
        in_columns=True,
    )
    return loops_writers(Loops((), (stage,)))


def product_term(left: Element, right: Element, result: DType) -> Element:
    """One term of a sum of products, which is not rounded to a narrow type."""
    dtype = elementwise.sum_type(result)
    return Apply(dtype, tuple(Apply(dtype, (side,), op="cast") for side in (left, right)), op="mul")


def width_for(length: Dim, widest: int) -> int:
    """How many steps of a loop a tile takes. An open length gets its bound only if that wastes little."""
    whole = power_of_two(length)
    return min(whole if isinstance(length, int) or whole <= _TILE else 2 * power_of_two(typical(length)), widest)


def height_for(rows: Dim, width: int) -> int:
    """Rows enough to give each thread an element, and more while there are programs enough."""
    height = max(_TILE // width, 1)
    while height > 1 and height * width > _THREADS and typical(rows) < height * ENOUGH_PROGRAMS:
        height //= 2
    return min(height, power_of_two(rows))


def _reduction_tile(stage: Stage) -> tuple[int, int]:
    rows, length = volume(stage.axes), volume(stage.reduced)
    if not stage.in_columns:
        width = width_for(length, _TILE if typical(rows) >= ENOUGH_PROGRAMS else 4 * _TILE)
        return height_for(rows, width), width
    if typical(rows) >= _THREADS * ENOUGH_PROGRAMS or typical(length) < _SIDE_BY_SIDE:
        return height_for(rows, 1), 1
    height = min(power_of_two(rows), _SIDE_BY_SIDE if typical(rows) >= _TILE else _SIDE_BY_SIDE // 4)
    return height, width_for(length, 2 * _TILE // height)


def block_of_rows(program: Program, axes: Axes, height: int, width: int, *outer: Symbol) -> Scope:
    """The place of this program's block of rows. There is a program for each block and each step of `outer`."""
    program.warps = min(max(height * width // (_TILE // 4), 4), 16) if height * width > _THREADS // 2 else 1
    block, row = Symbol.index("block", symbolic.ceil_div(volume(axes), height)), Symbol.index("row", volume(axes))
    scope = Scope(program).program_at((*outer, block))
    scope, flat = scope.lanes(ROWS, volume(axes), height, scope.index(block.dim * height))
    return replace(scope.at({row: flat}).unflattened(axes, flat), row=row, row_axes=axes)


def write_stage(scope: Scope, stage: Stage, widest: int, narrowest: int = 1) -> None:
    """One stage for a block of rows."""

    def width(axes: Axes) -> int:
        return max(width_for(volume(axes), widest), narrowest)

    if stage.term is None:
        with scope.sweep(stage.axes, width(stage.axes)) as place:
            place.store(stage.target, place.value(stage.body))
    elif not stage.axes:
        scope.finish(stage.target, stage.body, _across_columns(scope, stage, width(stage.reduced)))
    elif scope.shape[ROWS] == 1:
        _write_matrix_stage(scope, stage, widest)
    elif stage.in_columns or typical(volume(stage.axes)) >= typical(volume(stage.reduced)):
        with scope.sweep(stage.axes, width(stage.axes)) as place:
            total = _start(place, stage, place.shape)
            with place.steps(stage.reduced) as step:
                scope.program.write(f"{total} = {_combined(step, stage, total)}")
            place.finish(stage.target, stage.body, total)
    else:
        with scope.steps(stage.axes) as place:
            place.finish(stage.target, stage.body, _across_columns(place, stage, width(stage.reduced)))


def _write_matrix_stage(scope: Scope, stage: Stage, size: int) -> None:
    """Many reductions within a program's only row, as in a decoder's attention. Their terms lie down the tile."""
    results, terms = volume(stage.axes), volume(stage.reduced)
    if stage.in_columns:
        width = width_for(results, min(size, _THREADS))
        height = width_for(terms, size // width)
    else:
        height = width_for(terms, min(size, _THREADS))
        width = width_for(results, size // height)
    with scope.sweep(stage.axes, width) as place:
        total = _start(place, stage, (height, width))
        with place.pieces(terms, height) as start:
            _accumulate(place.along(ROWS, stage.reduced, height, start), stage, total, ROWS)
        place.finish(stage.target, stage.body, _folded(scope.program, stage, total, ROWS))


def _start(scope: Scope, stage: Stage, shape: tuple[int, int]) -> Val:
    assert stage.term is not None
    dtype = stage.term.dtype
    identity = scope.program.constant(p.identity(stage.reducer, dtype), elementwise.sum_type(dtype))
    return scope.program.spread(identity, shape)


def _reducer(stage: Stage) -> str:
    assert stage.term is not None
    return "max" if stage.term.dtype is DType.BOOL and stage.reducer == "add" else stage.reducer


def _combined(scope: Scope, stage: Stage, before: Val) -> Val:
    """A partial result with one more term."""
    program, term, scope = scope.program, stage.term, replace(scope, reducer=stage.reducer)
    assert term is not None
    sums_floats = stage.reducer == "add" and term.dtype.is_float and term.dtype is before.dtype
    if sums_floats and isinstance(term, Apply) and term.op == "mul":
        a, b = (program.spread(scope.value(x), scope.shape) for x in term.operands)
        return program.define(f"tl.fma({a}, {b}, {before})", before.dtype, before)
    return elementwise.apply(program, _reducer(stage), before, program.convert(scope.value(term), before.dtype))


def _only_existing(scope: Scope, value: Val, otherwise: Val, side: int) -> Val:
    mask = scope.masks.get(side)
    return value if mask is None else elementwise.apply(scope.program, "select", mask, value, otherwise)


def _accumulate(scope: Scope, stage: Stage, total: Val, side: int) -> None:
    """Give each partial result one more term, where the terms lie along this side of the tile."""
    scope.program.write(f"{total} = {_only_existing(scope, _combined(scope, stage, total), total, side)}")


def _folded(program: Program, stage: Stage, tile: Val, side: int) -> Val:
    text = f"tl.reduce({tile}, {side}, combine_{_reducer(stage)}, keep_dims=True)"
    return program.define(text, tile.dtype, axes={ROWS, COLUMNS} - {side})


def _across_columns(scope: Scope, stage: Stage, width: int) -> Val:
    """A reduction in which the columns hold partial results of one element."""
    total = _start(scope, stage, (scope.shape[ROWS], width))
    with scope.pieces(volume(stage.reduced), width) as start:
        _accumulate(scope.columns(stage.reduced, width, start), stage, total, COLUMNS)
    return _folded(scope.program, stage, total, COLUMNS)


def _write_scan(scope: Scope, stage: Stage, width: int) -> None:
    program, reducer = scope.program, _reducer(stage)
    carried = _start(scope, stage, (scope.shape[ROWS], 1))
    with scope.sweep(stage.reduced, width) as step:
        nothing = _start(step, stage, step.shape)
        terms = _only_existing(step, _combined(step, stage, nothing), nothing, COLUMNS)
        scanned = program.define(f"tl.associative_scan({terms}, 1, combine_{reducer})", terms.dtype, terms)
        step.finish(stage.target, stage.body, elementwise.apply(program, reducer, carried, scanned))
        whole = _folded(program, stage, terms, COLUMNS)
        program.write(f"{carried} = {elementwise.apply(program, reducer, carried, whole)}")
