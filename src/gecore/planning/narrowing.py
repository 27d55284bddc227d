"""The types in which products read their operands: the narrowest that the machine multiplies and that will do.

A narrow operand stands behind a cast to the type of the sums, which the product makes as it reads.
"""

from __future__ import annotations

import numpy as np

from gecore.ir import symbolic
from gecore.ir.dtypes import Array, DType
from gecore.ir.graph import Graph, Node, Value
from gecore.ir.mapped import set_aside
from gecore.ir.symbolic import Dim
from gecore.ops import primitives as p
from gecore.ops.arrays import along
from gecore.ops.bounds import magnitude
from gecore.ops.declaration import Builder, primitive_of
from gecore.passes.rules.helpers import again, made_by
from gecore.planning.layout import surround
from gecore.planning.memory import typical
from gecore.planning.options import FEW_ROWS, PlanOptions
from gecore.planning.products import is_product, is_unpacked
from gecore.planning.transforms import saving
from gecore.planning.winograd import choose_transforms

I8, U8, I16, I32, BF16, F32 = DType.I8, DType.U8, DType.I16, DType.I32, DType.BF16, DType.F32
_SHORTEST_DEPTH = 16  # below this, rounding the operands takes longer than it saves
_MOST_LARGE_PAIRS = 0.008  # beyond this share, int16 is faster than bytes that saturate
_WINOGRAD_EFFICIENCY = 0.6  # the share of its saving that the transforms leave


def narrow_products(graph: Graph, options: PlanOptions) -> None:
    """Rewrite a graph of primitives in place. Integer results stay exact, and floats change only on request."""
    narrower = _Narrower(graph, options)
    for node in list(graph):
        if node.op in (p.matmul.key, p.conv.key):
            with Builder(graph, node, node.name).active():
                narrower.narrow(node)


def _rows(node: Node) -> Dim:
    """How many rows share each weight."""
    if node.op == p.conv.key:
        return node.output.type.size // symbolic.maximum(node.output.shape[1], 1)
    a, b = node.operands
    return symbolic.product(size for size, other in zip(a.shape[:-1], (*b.shape[:-2], 1)) if other == 1)


def _depth(node: Node) -> Dim:
    w = node.operands[1]
    return symbolic.product(w.shape[1:]) if node.op == p.conv.key else w.shape[-2]


def _share_of_large_pairs(weights: Array) -> float:
    """An estimate, from a sample."""
    sample = weights.flat[:: weights.size // (1 << 16) + 1].astype(np.int16)
    return float((np.abs(sample + np.roll(sample, 1)) > 128).mean())


def _stored(array: Array, dtype: DType, wide: DType) -> Value:
    return p.cast(p.const(value=set_aside(array.astype(dtype.numpy), [array])), dtype=wide)


class _Narrower:
    def __init__(self, graph: Graph, options: PlanOptions) -> None:
        self.graph, self.options, self.machine = graph, options, options.machine
        self.narrowed: dict[tuple[Value, DType], Value] = {}

    def narrow(self, node: Node) -> None:
        x = node.operands[0]
        if x.constant is not None:
            return
        if x.dtype is I32 and not is_product(node):
            self._depthwise_in_floats(node)
        elif x.dtype is I32 and not self._in_bytes(node):
            self._in_int16(node)
        elif x.dtype is F32 and is_product(node) and self.options.bfloat16:
            self._in_bfloat16(node)

    def _as(self, x: Value, dtype: DType) -> Value:
        """x in a narrow type, made once and before any views, so that x's producer can write it."""
        if (x, dtype) not in self.narrowed:
            node = x.producer
            with Builder(
                self.graph, node.next if node else next(iter(self.graph)), node.name if node else x.name
            ).active():
                if node is not None and primitive_of(node) in (p.reshape, p.transpose):
                    result = again(node, self._as(node.operands[0], dtype))
                elif x.dtype.size == 1:  # bytes of the other sign: each is 128 more or less
                    result = p.bitcast(p.xor(x, x.dtype.lowest or 128), dtype=dtype)
                else:
                    result = p.cast(x, dtype=dtype)
            self.narrowed[x, dtype] = result
        return self.narrowed[x, dtype]

    def _in_int16(self, node: Node) -> None:
        x, w = node.operands
        if magnitude(x) < 1 << 15:
            node.set_input(0, p.cast(self._as(x, I16), dtype=I32))
            if w.constant is not None and magnitude(w) < 1 << 15:
                in_bytes = I8.lowest <= w.constant.min(initial=0) and w.constant.max(initial=0) <= I8.highest
                node.set_input(1, _stored(w.constant, I8 if in_bytes else I16, I32))

    def _depthwise_in_floats(self, node: Node) -> None:
        """Floats multiply faster than int32, and are exact while no sum passes 2**24."""
        x, w = node.operands
        if w.constant is not None and w.constant[0].size * magnitude(x) * magnitude(w) <= 1 << 24:
            sums = again(node, self._as(x, F32), p.const(value=w.constant.astype(np.float32)))
            for reader, _ in list(node.output.uses):  # these floats need no round trip through int32
                if reader.op == p.cast.key and reader.output.dtype is F32:
                    reader.output.replace_with(sums)
            node.output.replace_with(p.cast(sums, dtype=I32))

    def _in_bytes(self, node: Node) -> bool:
        """(b - z) · (W + d) = b · W - z * sum(W) + d * sum(b - z), for bytes b and W, and one d for each column."""
        (x, w), byte, is_conv = node.operands, self.machine.left_byte, node.op == p.conv.key
        if byte is None or w.constant is None or not w.constant.size or (found := _as_bytes(x, is_conv)) is None:
            return False
        summed = tuple(range(1, w.rank)) if is_conv else (w.rank - 2,)
        least, most = w.constant.min(summed, keepdims=True), w.constant.max(summed, keepdims=True)
        shifts = np.maximum(most.astype(np.int64) - I8.highest, 0) + np.minimum(least.astype(np.int64) - I8.lowest, 0)
        if (most.astype(np.int64) - least > 255).any() or (is_conv and shifts.any()):
            return False
        weights, (source, zero, views) = (w.constant - shifts.astype(np.int32)).astype(np.int8), found
        if self.machine.bytes_saturate and _share_of_large_pairs(weights) > _MOST_LARGE_PAIRS:
            return False
        b = source if source.dtype is byte else self._as(source, byte)
        for view in views:
            b = again(view, b)
        offset = byte.lowest - source.dtype.lowest
        zero = zero + offset if zero.constant is None else p.const(value=zero.constant + np.int32(offset))
        is_zero = zero.constant is not None and not zero.constant.any()
        changes = {}
        if is_conv and not is_zero:  # padding stands for 0, which is z as a byte
            b = surround(b, p.cast(zero, dtype=byte), ((0, 0), (0, 0), *node.attrs["pads"]))
            changes = {"pads": ((0, 0),) * (x.rank - 2)}
        result = again(node, p.cast(b, dtype=I32), _stored(weights, I8, I32), **changes)
        if not is_zero:
            sums = weights.sum(summed, np.int32, keepdims=True)
            sums = sums.swapaxes(0, 1) if is_conv else sums
            result = result - (
                zero * p.const(value=sums) if zero.constant is None else p.const(value=zero.constant * sums)
            )
        if shifts.any():
            row_sums = p.reduce(p.cast(b, dtype=I32), reducer="add", axes=[x.rank - 1]) - zero * w.constant.shape[-2]
            result = result + row_sums * p.const(value=shifts.astype(np.int32))
        node.output.replace_with(result)
        return True

    def _in_bfloat16(self, node: Node) -> None:
        (x, w), speed, rows = node.operands, self.machine.bfloat16_speed, _rows(node)
        if is_unpacked(w) or typical(_depth(node)) < _SHORTEST_DEPTH:
            return
        if not speed or typical(rows) <= FEW_ROWS // 4:  # then only the bytes of the weights count
            if w.constant is not None and not symbolic.below(FEW_ROWS, rows):
                node.set_input(1, _stored(w.constant, BF16, F32))
            return
        rival = choose_transforms(node, self.options) if node.op == p.conv.key and self.options.winograd else None
        if rival and saving(rival) * _WINOGRAD_EFFICIENCY > speed:
            return
        if w.constant is None and (node.op == p.conv.key or typical(rows) < FEW_ROWS):
            return
        narrow = self._as(x, BF16)
        node.set_input(0, p.cast(narrow, dtype=F32))
        node.set_input(
            1, p.cast(self._as(w, BF16), dtype=F32) if w.constant is None else _stored(w.constant, BF16, F32)
        )
        if node.op == p.conv.key:
            self._share(x, narrow)

    def _share(self, x: Value, narrow: Value) -> None:
        """An image is large, so a residual connection reads its rounded form too, and only that is stored."""
        for reader, port in list(x.uses):
            if reader.op == p.add.key:
                with Builder(self.graph, reader, reader.name).active():
                    reader.set_input(port, p.cast(narrow, dtype=F32))


def _as_bytes(x: Value, is_conv: bool) -> tuple[Value, Value, list[Node]] | None:
    """The bytes b, the zero point z and the views, innermost first, with which x is views(b - z).

    z has x's rank, and is one number or, for a matrix product, one for each row.
    """
    views: list[Node] = []
    rank, zero = x.rank, p.scalar(0, I32)
    while (node := x.producer) is not None and primitive_of(node).source_index is not None:
        views.insert(0, node)
        x = node.operands[0]
    if (difference := made_by(x, p.sub)) is not None:
        wide, zero = difference.operands
        if wide.shape != x.shape or (zero.type.size != 1 and (views or is_conv or zero.shape[-1] != 1)):
            return None
        x = wide
    if (cast := made_by(x, p.cast)) is None or cast.operands[0].dtype not in (I8, U8):
        return None
    if is_conv and not _holds_only(zero, cast.operands[0].dtype):  # it must serve as padding
        return None
    if zero.type.size == 1:
        zero = along(zero, 0, rank) if zero.constant is None else p.const(value=zero.constant.reshape((1,) * rank))
    return cast.operands[0], zero, views


def _holds_only(x: Value, dtype: DType) -> bool:
    """Whether an int32 tensor is known to hold only values of a narrower type."""
    while (node := x.producer) is not None and primitive_of(node).source_index is not None:
        x = node.operands[0]
    if x.constant is not None:
        return bool(dtype.lowest <= x.constant.min() and x.constant.max() <= dtype.highest)
    return (cast := made_by(x, p.cast)) is not None and cast.operands[0].dtype is dtype
