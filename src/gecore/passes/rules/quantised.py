"""Computes a product of dequantised operands (ONNX's QDQ form) in integers.

This has to run before constants are folded, which would turn the weights into floats for good.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.graph import Node, Value
from gecore.ops import primitives as p
from gecore.ops.arrays import along
from gecore.ops.bounds import magnitude
from gecore.ops.declaration import primitive_of, unknown_sources
from gecore.ops.primitives.views import reshape_groups
from gecore.passes.patterns import Declined, op, rule
from gecore.passes.rules.helpers import again, made_by


@dataclass(frozen=True)
class _Dequantised:
    """views(float32(integers) * scale)."""

    integers: Value
    scale: Value
    views: tuple[Node, ...]

    @staticmethod
    def of(value: Value) -> _Dequantised | None:
        views: list[Node] = []
        while (node := value.producer) is not None and primitive_of(node).source_index is not None:
            views.insert(0, node)
            value = node.operands[0]
        if value.dtype is not DType.F32 or (scaling := made_by(value, p.mul)) is None:
            return None
        floats, scale = scaling.operands
        cast = made_by(floats, p.cast)
        if cast is None or cast.operands[0].dtype is not DType.I32 or floats.shape != value.shape:
            return None
        return _Dequantised(cast.operands[0], scale, tuple(views))

    def viewed_integers(self) -> Value:
        result = self.integers
        for view in self.views:
            result = again(view, result)
        return result

    def has_a_scale_along(self, wanted: int) -> bool:
        """Whether, seen through the views, the scale varies along this axis alone."""
        axes = [axis for axis, size in enumerate(self.scale.shape) if size != 1]
        for view in self.views:
            if view.op == p.transpose.key:
                axes = [view.attrs["perm"].index(axis) for axis in axes]
            elif view.op == p.reshape.key:
                groups = reshape_groups(view.operands[0].shape, view.output.shape)
                whole = {old[0]: new[0] for old, new in groups if len(old) == len(new) == 1}
                if not whole.keys() >= set(axes):
                    return False
                axes = [whole[axis] for axis in axes]
            else:
                return False
        return axes == [wanted]


def _reads_dequantised(node: Node) -> bool:
    return all(map(_Dequantised.of, node.operands))


@rule(op([p.matmul, p.conv], "x", "w", where=_reads_dequantised))
def multiply_in_integers(node: Node, x: Value, w: Value) -> Value | Declined:
    """(a * s) · (W * t) = (a · W) * (s * t), for integers a and W, one s, and one t for each output channel."""
    left, right, is_conv = _Dequantised.of(x), _Dequantised.of(w), node.op == p.conv.key
    assert left and right
    if left.scale.type.size != 1:
        return Declined("the input has more than one scale")
    if right.scale.type.size != 1 and not right.has_a_scale_along(0 if is_conv else w.rank - 1):
        return Declined("the weights' scale varies along another axis than the output channels")
    if unknown_sources([right.integers]):
        return Declined("the weights are not constant, and only constant ones have a fast integer kernel")
    depth = math.prod(symbolic.bounds(size)[1] for size in (w.shape[1:] if is_conv else w.shape[-2:-1]))
    if depth * magnitude(left.integers) * magnitude(right.integers) > DType.I32.highest:
        return Declined("the sums could overflow int32")
    sums = again(node, left.viewed_integers(), right.viewed_integers())
    scale = along(left.scale, 0, sums.rank) * along(right.scale, 1 if is_conv else -1, sums.rank)
    return p.cast(sums, dtype=DType.F32) * scale


RULES = (multiply_in_integers,)
