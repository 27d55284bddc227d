"""Element-wise work that changes the layout. It reads squares along one axis, and turns them in registers."""

from __future__ import annotations

from gecore.backends.cpu.kernels.scope import Scope, lane_stride
from gecore.backends.cpu.language.vector import Val
from gecore.ir import symbolic
from gecore.ir.symbolic import Symbol
from gecore.planning.elements import Load, Lookup
from gecore.planning.kernels import Stage, extent
from gecore.planning.memory import typical

ELEMENT_BYTES = 4


def reading_axis(stage: Stage, side: int) -> Symbol | None:
    """The axis along which the loads are contiguous that are not so along the stage's last, if squares suit it."""
    if stage.term is not None or len(stage.axes) < 2 or any(isinstance(x, Lookup) for x in stage.inputs):
        return None
    if not isinstance(stage.target, Load) or symbolic.stride_of(stage.target.dims[0], stage.axes[-1]) != 1:
        return None
    loads = _crosswise(stage, side)
    if not loads or any(load.dtype.size != ELEMENT_BYTES for load in loads):
        return None
    for axis in stage.axes[:-1]:
        fills_half = min(typical(extent(axis)), typical(extent(stage.axes[-1]))) * 2 >= side
        if fills_half and all(symbolic.stride_of(load.dims[0], axis) == 1 for load in loads):
            return axis
    return None


def _crosswise(stage: Stage, side: int) -> list[Load]:
    loads = (x for x in stage.inputs if isinstance(x, Load))
    return [load for load in loads if lane_stride(load.dims[0], stage.axes[-1], side) not in (0, 1)]


def write_square(scope: Scope, stage: Stage, reading: Symbol, top: Val, left: Val, side: int) -> None:
    """The square that starts at `top` of the `reading` axis and at `left` of the last."""
    e, writing = scope.frame.e, stage.axes[-1]
    height, width = (
        None if extent(axis) % side == 0 else e.minimum(scope.index(extent(axis)) - start, side)
        for axis, start in ((reading, top), (writing, left))
    )
    # Past the last column, that one is read again.
    columns = [left + (lane if width is None else e.minimum(width - 1, lane)) for lane in range(side)]
    turned = {load: e.stack(side * side * ELEMENT_BYTES) for load in _crosswise(stage, side)}
    for load, memory in turned.items():
        starts = (scope.at({reading: top, writing: column}).address(load) for column in columns)
        for row, vector in enumerate(e.transpose([e.load(start, load.dtype, side, height) for start in starts])):
            e.store(memory.at(row * side, load.dtype), vector)
    with e.loop(0, side if height is None else height) as step:
        place = scope.at({reading: top + step}).along(writing, left, side, width)
        for load, memory in turned.items():
            place.computed[load] = e.load(memory.at(step * side, load.dtype), load.dtype, side)
        place.store(stage.target, place.value(stage.body))
