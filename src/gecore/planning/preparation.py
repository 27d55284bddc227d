"""The last rewrites before layout choice: primitives that are best run as other primitives."""

from __future__ import annotations

import math
from functools import reduce
from itertools import product

import numpy as np

from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.graph import Graph, Node, Value
from gecore.ops import primitives as p
from gecore.ops.declaration import Builder, primitive_of, require
from gecore.passes.rules.helpers import again
from gecore.planning.groups import ungroup
from gecore.planning.layout import channels_last, surround
from gecore.planning.memory import typical
from gecore.planning.narrowing import narrow_products
from gecore.planning.options import Machine, PlanOptions
from gecore.planning.products import is_unpacked

# A reduction to one number is cut into pieces of this length, which threads share and which keep a sum accurate.
_PIECE, _SHORTEST_ROW = 1 << 14, 256
_FEWEST_CHANNELS, _MOST_SLICES, _MOST_REPEATS = 4, 32, 4
_WIDEST_VECTOR = 16


def prepare(graph: Graph, options: PlanOptions) -> None:
    """Rewrite a graph of primitives in place."""
    ungroup(graph)
    for node in list(graph):
        with Builder(graph, node, node.name).active():
            replacement = _replacement(node, options.machine)
        if replacement is not None:
            node.output.replace_with(replacement)
            graph.remove(node)
    narrow_products(graph, options)
    for node in reversed(graph):
        if len(node.outputs) == 1 and not node.output.uses and not node.bound_symbols and not node.has_effects:
            graph.remove(node)


def _replacement(node: Node, machine: Machine) -> Value | None:
    declaration = primitive_of(node)
    if declaration is p.pad:
        return surround(node.operands[0], node.operands[1], node.attrs["widths"])
    if declaration is p.matmul and not is_unpacked(node.operands[1]):
        return _product_with_a_vector(*node.operands)
    if declaration is p.conv:
        return _with_repeated_channels(node) if node.attrs["groups"] > 1 else _with_taps_as_filters(node, machine)
    if declaration is p.window:
        return _window_as_slices(node)
    if declaration is p.reduce:
        return _reduction_in_pieces(node)
    if declaration is p.gather or declaration is p.scatter:
        # A kernel survives a bad index by using index 0 instead, so there must be one.
        work = symbolic.minimum((node.output if declaration is p.gather else node.operands[1]).type.size, 1)
        for axis in node.attrs["axes"]:
            require(work, "<=", node.operands[0].shape[axis], "an index is out of range, since the axis is empty")
    return None


def _product_with_a_vector(a: Value, b: Value) -> Value | None:
    """Each element of the matrix is used once, so packing it would cost more than the product."""
    if b.shape[-1] != 1 and (a.shape[-2] != 1 or b.constant is not None or _shares_right_side(a, b)):
        return None
    dtype, shape = a.dtype, (*p.common_shape(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if dtype in (DType.F16, DType.BF16):
        a, b = p.cast(a, dtype=DType.F32), p.cast(b, dtype=DType.F32)
    left = p.reshape(a, shape=(*a.shape, 1))
    right = p.reshape(b, shape=(*b.shape[:-2], 1, a.shape[-1], b.shape[-1]))
    sums = p.reshape(p.reduce(left * right, reducer="add", axes=[a.rank - 1]), shape=shape)
    return sums if sums.dtype is dtype else p.cast(sums, dtype=dtype)


def _shares_right_side(a: Value, b: Value) -> bool:
    return any(ours != theirs and theirs == 1 for ours, theirs in zip(a.shape[:-2], b.shape[:-2], strict=True))


def _with_repeated_channels(node: Node) -> Value | None:
    """A few filters for each channel fill no vector. With the channels repeated, the convolution is depthwise."""
    (x, w), groups = node.operands, node.attrs["groups"]
    if w.constant is None or w.shape[1] != 1 or not 1 < len(w.constant) // groups <= _MOST_REPEATS:
        return None
    batch, _, *places = x.shape
    repeated = p.broadcast(
        p.reshape(x, shape=(batch, groups, 1, *places)), shape=(batch, groups, w.shape[0] // groups, *places)
    )
    return again(
        node,
        p.copy(p.reshape(repeated, shape=(batch, w.shape[0], *places)), order=channels_last(x)),
        w,
        groups=w.shape[0],
    )


def _with_taps_as_filters(node: Node, machine: Machine) -> Value | None:
    """A few filters fill no vector. So each tap along the last axis is a filter, and the results are added shifted."""
    (x, w), attrs, lanes = node.operands, node.attrs, min(machine.elements, _WIDEST_VECTOR)
    if w.constant is None or x.dtype is not DType.F32 or attrs["strides"][-1] != 1:
        return None
    filters, *middle, taps = w.constant.shape
    # In halves of a cycle, for each place of the result. The shifted sum takes its terms one by one.
    direct = taps * math.prod(middle) * -(-filters // lanes)
    shifted = math.prod(middle) * -(-taps * filters // lanes) + 4 * taps * filters
    if not 0 < filters < lanes or taps > _MOST_SLICES or shifted > 0.7 * direct:
        return None
    spread = p.const(value=np.moveaxis(w.constant, -1, 0).reshape(taps * filters, *middle, 1))
    parts, steps, between = again(node, x, spread), (1,) * x.rank, (0,) * (x.rank - 3)
    starts = ((0, tap * filters, *between, tap * attrs["dilations"][-1]) for tap in range(taps))
    return reduce(p.add, (p.slice_(parts, starts=start, steps=steps, sizes=node.output.shape) for start in starts))


def _window_as_slices(node: Node) -> Value | None:
    """A window's vectors run along the channels. With hardly any of those, element-wise work fills them better."""
    x, attrs = node.operands[0], node.attrs
    if not symbolic.below(x.shape[1], _FEWEST_CHANNELS) or math.prod(attrs["sizes"]) > _MOST_SLICES:
        return None
    if x.dtype.size < 4:
        return None  # a window keeps a sum of narrow floats in a wider type
    padding = p.const(value=np.array(p.identity(attrs["reducer"], x.dtype), x.dtype.numpy))
    x, steps = surround(x, padding, ((0, 0), (0, 0), *attrs["pads"])), (1, 1, *attrs["strides"])
    taps = (range(0, size * dilation, dilation) for size, dilation in zip(attrs["sizes"], attrs["dilations"]))
    slices = (p.slice_(x, starts=(0, 0, *tap), steps=steps, sizes=node.output.shape) for tap in product(*taps))
    return reduce({"add": p.add, "mul": p.mul, "max": p.maximum, "min": p.minimum}[attrs["reducer"]], slices)


def _reduction_in_pieces(node: Node) -> Value | None:
    x, size, reducer = node.operands[0], node.operands[0].type.size, node.attrs["reducer"]
    if node.output.type.size != 1 or x.dtype.size < 4:
        return None
    if _is_best_by_rows(x):
        pieces = p.reduce(x, reducer=reducer, axes=[x.rank - 1])
    elif isinstance(size, int) and size >= 8 * _PIECE:
        length = next((length for length in range(_PIECE, _PIECE // 16, -1) if size % length == 0), None)
        if length is None:
            return None
        pieces = p.reduce(p.reshape(x, shape=(size // length, length)), reducer=reducer, axes=[1])
    else:
        return None
    return p.reshape(p.reduce(pieces, reducer=reducer, axes=range(pieces.rank)), shape=node.output.shape)


def _is_best_by_rows(x: Value) -> bool:
    """The rows of a matrix, or of a batch of them, are pieces that the kernel which makes them may reduce too."""
    if not 2 <= x.rank <= 3 or not isinstance(length := x.shape[-1], int):
        return False
    return _SHORTEST_ROW <= length <= _PIECE and typical(x.type.size) >= _PIECE
