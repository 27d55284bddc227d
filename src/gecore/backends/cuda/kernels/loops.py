"""Kernels of element-wise work, reductions, windows, scans and scatters. A program takes a block of rows."""

from __future__ import annotations

from dataclasses import replace

from gecore.backends.cuda.kernels import elementwise
from gecore.backends.cuda.kernels.program import COLUMNS, ROWS, Program, Val
from gecore.backends.cuda.kernels.scope import Scope, power_of_two
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Dim, Symbol
from gecore.ops import primitives as p
from gecore.planning.elements import Apply, Element
from gecore.planning.kernels import Axes, Loops, Stage, Window, volume
from gecore.planning.memory import typical

# About how many programs it takes to occupy a GPU. With fewer, tiles shrink.
ENOUGH_PROGRAMS = 128
_THREADS = 128  # of a program of four warps
_TILE = 1024  # elements, for such a program
_WIDEST_ROW = 8192  # that stays in registers
_SIDE_BY_SIDE = 32  # elements that neighbouring threads load at once


def write_loops(program: Program, kernel: Loops) -> None:
    """Write the kernel's code."""
    first = kernel.stages[0]
    if len(kernel.stages) > 1:
        lengths = [volume(axes) for stage in kernel.stages for axes in (stage.axes, stage.reduced)]
        widest = max(width_for(length, _WIDEST_ROW) for length in lengths)
        scope = _rows(program, kernel.outer, _height(volume(kernel.outer), widest), widest)
        for stage in kernel.stages:
            write_stage(scope, stage, widest)
    elif first.serial:
        _write_scatter(program, first)
    elif first.term is None:
        scope = _rows(program, first.axes, _height(volume(first.axes), 1), 1)
        scope.store(first.target, scope.value(first.body))
    else:
        height, width = _reduction_tile(first)
        scope, row = _rows(program, first.axes, height, width), replace(first, axes=())
        (_write_scan if first.running else write_stage)(scope, row, width)


def write_window(program: Program, kernel: Window) -> None:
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
    write_loops(program, Loops((), (stage,)))


def product_term(left: Element, right: Element, result: DType) -> Element:
    """One term of a sum of products, which is not rounded to a narrow type."""
    dtype = elementwise.sum_type(result)
    return Apply(dtype, tuple(Apply(dtype, (side,), op="cast") for side in (left, right)), op="mul")


def width_for(length: Dim, widest: int) -> int:
    """How many steps of a loop a tile takes. An open length gets its bound only if that wastes little."""
    whole = power_of_two(length)
    return min(whole if isinstance(length, int) or whole <= _TILE else 2 * power_of_two(typical(length)), widest)


def _height(rows: Dim, width: int) -> int:
    """Rows enough to give each thread an element, and more while there are programs enough."""
    height = max(_TILE // width, 1)
    while height > 1 and height * width > _THREADS and typical(rows) < height * ENOUGH_PROGRAMS:
        height //= 2
    return min(height, power_of_two(rows))


def _reduction_tile(stage: Stage) -> tuple[int, int]:
    rows, length = volume(stage.axes), volume(stage.reduced)
    if not stage.in_columns:
        width = width_for(length, _TILE if typical(rows) >= ENOUGH_PROGRAMS else 4 * _TILE)
        return _height(rows, width), width
    if typical(rows) >= _THREADS * ENOUGH_PROGRAMS or typical(length) < _SIDE_BY_SIDE:
        return _height(rows, 1), 1
    height = min(power_of_two(rows), _SIDE_BY_SIDE if typical(rows) >= _TILE else _SIDE_BY_SIDE // 4)
    return height, width_for(length, 2 * _TILE // height)


def _rows(program: Program, axes: Axes, height: int, width: int) -> Scope:
    """The place of this program's block of rows."""
    program.warps = min(max(height * width // (_TILE // 4), 4), 16) if height * width > _THREADS // 2 else 1
    block, row = Symbol.index("block", symbolic.ceil_div(volume(axes), height)), Symbol.index("row", volume(axes))
    scope = Scope(program).program_at((block,))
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
    elif stage.in_columns or typical(volume(stage.axes)) >= typical(volume(stage.reduced)):
        with scope.sweep(stage.axes, width(stage.axes)) as place:
            total = _start(place, stage, place.shape)
            with place.steps(stage.reduced) as step:
                scope.program.write(f"{total} = {_combined(step, stage, total)}")
            place.finish(stage.target, stage.body, total)
    else:
        with scope.steps(stage.axes) as place:
            place.finish(stage.target, stage.body, _across_columns(place, stage, width(stage.reduced)))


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


def _only_existing(scope: Scope, value: Val, otherwise: Val) -> Val:
    mask = scope.masks.get(COLUMNS)
    return value if mask is None else elementwise.apply(scope.program, "select", mask, value, otherwise)


def _folded(program: Program, stage: Stage, tile: Val) -> Val:
    text = f"tl.reduce({tile}, 1, combine_{_reducer(stage)}, keep_dims=True)"
    return program.define(text, tile.dtype, axes=[ROWS])


def _across_columns(scope: Scope, stage: Stage, width: int) -> Val:
    """A reduction in which the columns hold partial results of one element."""
    program, partial = scope.program, _start(scope, stage, (scope.shape[ROWS], width))
    with scope.pieces(volume(stage.reduced), width) as start:
        step = scope.columns(stage.reduced, width, start)
        program.write(f"{partial} = {_only_existing(step, _combined(step, stage, partial), partial)}")
    return _folded(program, stage, partial)


def _write_scan(scope: Scope, stage: Stage, width: int) -> None:
    program, reducer = scope.program, _reducer(stage)
    carried = _start(scope, stage, (scope.shape[ROWS], 1))
    with scope.sweep(stage.reduced, width) as step:
        nothing = _start(step, stage, step.shape)
        terms = _only_existing(step, _combined(step, stage, nothing), nothing)
        scanned = program.define(f"tl.associative_scan({terms}, 1, combine_{reducer})", terms.dtype, terms)
        step.finish(stage.target, stage.body, elementwise.apply(program, reducer, carried, scanned))
        program.write(f"{carried} = {elementwise.apply(program, reducer, carried, _folded(program, stage, terms))}")


def _write_scatter(program: Program, stage: Stage) -> None:
    """Steps along an axis that the target has too cannot collide. The others run in order, as the reference's do."""
    apart = tuple(axis for axis in stage.axes if symbolic.stride_of(stage.destination.dims[0], axis) not in (0, None))
    scope = _rows(program, apart, _height(volume(apart), 1), 1)
    with scope.steps(tuple(axis for axis in stage.axes if axis not in apart)) as step:
        step.store(stage.target, step.value(stage.body))
        program.barrier()
