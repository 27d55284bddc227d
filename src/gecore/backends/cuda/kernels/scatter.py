"""Scatters. Steps that collide run in the reference's order, in one program, so there is no need for atomics."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from gecore.backends.cuda.kernels.loops import ENOUGH_PROGRAMS, block_of_rows, height_for, width_for
from gecore.backends.cuda.kernels.program import COLUMNS, Program, Writer
from gecore.backends.cuda.kernels.scope import Scope
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.symbolic import Symbol
from gecore.planning.elements import Load, Lookup, symbols_in, walk
from gecore.planning.kernels import Axes, Stage, extent, flattened, volume
from gecore.planning.memory import typical

_MOST_OWNERS = 251  # a prime, so that evenly spaced indices spread over all
_STEPS_FOR_AN_OWNER = 16
_INDICES_AT_ONCE = 1024


def scatter_writers(stage: Stage) -> list[Writer]:
    return [partial(_write_scatter, stage=stage)]


def _write_scatter(program: Program, stage: Stage) -> None:
    """Steps along an axis that the target has too cannot collide, and lie along the rows of the tile."""
    assert isinstance(stage.target, Lookup)
    apart = tuple(axis for axis in stage.axes if symbolic.stride_of(stage.destination.dims[0], axis) not in (0, None))
    others, height = tuple(axis for axis in stage.axes if axis not in apart), height_for(volume(apart), 1)
    owners = symbolic.minimum(symbolic.ceil_div(volume(others), _STEPS_FOR_AN_OWNER), _MOST_OWNERS)
    rows_agree = all(symbols_in(index).isdisjoint(apart) for index in stage.target.operands[1:])
    if rows_agree and not symbolic.at_most(owners, 1) and typical(volume(apart)) < height * ENOUGH_PROGRAMS * 4:
        owner = Symbol.index("owner", owners)
        return _write_owned_steps(block_of_rows(program, apart, height, 1, owner), stage, others, owner)
    with block_of_rows(program, apart, height, 1).steps(others) as step:
        return _write_step(step, stage)


def _write_step(scope: Scope, stage: Stage) -> None:
    scope.store(stage.target, scope.value(stage.body))
    scope.program.barrier()


def _only_overwrites(stage: Stage, axes: Axes) -> bool:
    """Whether a step along these axes leaves no trace of an earlier one with the same index."""
    place = stage.destination
    assert isinstance(place, Load)
    reads_place = any(isinstance(x, Load) and x.buffer is place.buffer for x in walk([stage.body]))
    return not reads_place and symbols_in(place).isdisjoint(axes)


def _write_owned_steps(scope: Scope, stage: Stage, axes: Axes, owner: Symbol) -> None:
    """The indices are dealt out to programs. Each looks through all steps, and takes those that have one of its own.

    Where a step only overwrites, it takes the last of those with one index, and drops the rest.
    """
    assert isinstance(stage.target, Lookup)
    program, width = scope.program, width_for(volume(axes), _INDICES_AT_ONCE)
    program.warps, overwrites = 4, _only_overwrites(stage, axes)
    with scope.pieces(volume(axes), width) as start:
        lanes, steps = replace(scope, shape=(1, 1), masks={}).lanes(COLUMNS, volume(axes), width, start)
        found, index = lanes.unflattened(axes, steps).looked_up(stage.target), flattened(stage.target.symbols)
        indices = program.spread(found.index(index), lanes.shape)
        is_ours = program.define(f"{indices} % {program.number(extent(owner))} == {scope.indices[owner]}", DType.BOOL)
        ours = lanes.existing(steps.axes, is_ours)
        nothing = program.convert(program.number(-1 if overwrites else volume(axes)), steps.dtype)
        pending = program.define(f"tl.where({ours}, {steps}, {nothing})", steps.dtype, steps)
        choose = f"tl.reduce({pending}, None, combine_{'max' if overwrites else 'min'})"
        step = program.define(choose, steps.dtype)
        with program.block(f"while {step} != {nothing}"):
            place = scope.unflattened(axes, step)
            _write_step(place, stage)
            each, taken = (indices, place.looked_up(stage.target).index(index)) if overwrites else (steps, step)
            program.write(f"{pending} = tl.where({each} == {taken}, {nothing}, {pending})")
            program.write(f"{step} = {choose}")
