"""Folds work around a convolution or a matrix product into its weights, its bias and its padding.

A batch norm needs no rule of its own: it is a constant factor and a constant term.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gecore.ir.dtypes import Array
from gecore.ir.graph import Node, Value
from gecore.ir.mapped import set_aside
from gecore.ops import primitives as p
from gecore.ops.declaration import at_node
from gecore.ops.primitives.views import reshape_groups
from gecore.passes.arrays import compact, uniform
from gecore.passes.patterns import Constant, Declined, op, rule
from gecore.passes.rules.folding import GROWTH_LIMIT
from gecore.passes.rules.helpers import again, content, made_by

# How many views and biases may stand between a product and the work that is folded into it.
MAX_STEPS = 6


def _is_float(node: Node) -> bool:
    return node.output.dtype.is_float


_AFTER_PRODUCT = op([p.conv, p.matmul, p.add, p.reshape, p.transpose], name="last")


@rule(op(p.mul, _AFTER_PRODUCT, Constant("scale"), commutes=True, where=_is_float))
def scale_weights(node: Node, last: Node, scale: Value) -> Value | Declined:
    """(x · W + b) * s = x · (W * s) + b * s, for one s for each output channel. W itself is never changed."""
    path = _path_from_product(last.output, node)
    if isinstance(path, Declined):
        return path
    product, *steps = path
    x, weights = product.operands
    if weights.constant is None:
        return Declined("the weights are not constant")

    factor = compact(content(scale))
    biases: dict[Node, Array] = {}
    for step in reversed(steps):
        moved = _scaled(_split_bias(step)[1], factor) if step.op == p.add.key else _before_view(factor, step)
        if isinstance(moved, Declined):
            return moved
        if step.op == p.add.key:
            biases[step] = moved
        else:
            factor = moved
    is_conv = product.op == p.conv.key
    if factor.size != factor.shape[1 if is_conv else -1]:
        return Declined("the factor varies along another axis than the output channels")
    scaled = _scaled(weights.constant, factor.swapaxes(0, 1) if is_conv else factor)
    if isinstance(scaled, Declined):
        return scaled

    with at_node(product.name, product.op):
        result = again(product, x, p.const(value=set_aside(scaled, [weights.constant])))
    for step in steps:
        result = result + p.const(value=biases[step]) if step in biases else again(step, result)
    return result


@rule(op(p.add, op([p.add, p.reshape, p.transpose], name="last"), Constant("term"), commutes=True, where=_is_float))
def merge_biases(node: Node, last: Node, term: Value) -> Value | Declined:
    """(x · W + a) + b = x · W + (a + b)."""
    path = _path_from_product(last.output, node)
    if isinstance(path, Declined):
        return path
    second = compact(content(term))
    views: list[Node] = []
    for step in reversed(path[1:]):
        if step.op == p.add.key:
            return _add_both(step, second, views)
        moved = _before_view(second, step)
        if isinstance(moved, Declined):
            return moved
        second = moved
        views.insert(0, step)
    return Declined("it is the product's only bias")


def _add_both(add: Node, second: Array, views: Sequence[Node]) -> Value | Declined:
    result, first = _split_bias(add)
    if _grows(first, second):
        return Declined("the merged bias would be larger than either")
    with np.errstate(all="ignore"):
        both = np.asarray(first + second)
    if not np.isfinite(both).all():
        return Declined("the merged bias is not finite")
    result = result + p.const(value=both)
    for view in views:
        result = again(view, result)
    return result


def _path_from_product(value: Value, reader: Node) -> list[Node] | Declined:
    """The product that `value` comes from, followed by the views and constant terms in between."""
    path: list[Node] = []
    while len(path) <= MAX_STEPS and (node := made_by(value, p.conv, p.matmul, p.reshape, p.transpose, p.add)):
        if len(value.uses) > 1:
            return Declined("a value on the way has other readers")
        if reader.op in (p.add.key, p.mul.key) and value.shape != reader.output.shape:
            return Declined("a constant on the way stretches the result")
        path.insert(0, node)
        if node.op in (p.conv.key, p.matmul.key):
            return path
        if node.op == p.add.key and all(operand.constant is None for operand in node.operands):
            break
        value, reader = _split_bias(node)[0] if node.op == p.add.key else node.operands[0], node
    return Declined("it does not follow a convolution or a matrix product")


def _split_bias(add: Node) -> tuple[Value, Array]:
    a, b = add.operands
    return (a, b.constant) if b.constant is not None else (b, content(a))


def _before_view(operand: Array, view: Node) -> Array | Declined:
    """The constant that meets the same elements before a reshape or a transpose as `operand` does after it."""
    if view.op == p.transpose.key:
        return operand.transpose(np.argsort(view.attrs["perm"]))
    before, after = view.operands[0].shape, view.output.shape
    stretched, shape = list(operand.shape), [1] * len(before)
    for old_axes, new_axes in reshape_groups(before, after):
        if all(operand.shape[axis] == 1 for axis in new_axes):
            continue
        for sizes, target, axes in ((before, shape, old_axes), (after, stretched, new_axes)):
            for axis in axes:
                if not isinstance(size := sizes[axis], int):
                    return Declined("a reshape on the way mixes the constant's axis with a symbolic one")
                target[axis] = size
    if math.prod(shape) > max(operand.size, GROWTH_LIMIT):
        return Declined("a reshape on the way mixes the constant's axis with large ones")
    return compact(np.broadcast_to(operand, stretched).reshape(shape))


def _grows(a: Array, b: Array) -> bool:
    return np.broadcast_shapes(a.shape, b.shape) not in (a.shape, b.shape)


def _scaled(array: Array, factor: Array) -> Array | Declined:
    if _grows(array, factor):
        return Declined("a scaled constant would be larger than it and its factor")
    with np.errstate(all="ignore"):
        result = np.asarray(array * factor)
    if not np.isfinite(result).all():
        return Declined("a scaled constant is not finite")
    if not result.all() and ((result == 0) & (array != 0) & (factor != 0)).any():
        return Declined("a scaled constant underflows to zero")
    return result


_PADDED = op(p.pad, "x", Constant("fill"), name="pad")


@rule(op(p.conv, _PADDED, "weights"), op(p.window, _PADDED))
def absorb_padding(node: Node, pad: Node, x: Value, fill: Value, weights: Value | None = None) -> Value | Declined:
    """conv(pad(x, 0)) = conv(x) with wider pads, and the same for a window whose reducer ignores the fill."""
    ignored = p.identity(node.attrs.get("reducer", "add"), x.dtype)
    if uniform(content(fill)) != ignored:
        return Declined(f"the fill is not {ignored}, so it counts")
    widths = pad.attrs["widths"]
    if widths[:2] != ((0, 0), (0, 0)):
        return Declined("it pads the batch or the channels")
    pads = [(a + c, b + d) for (a, b), (c, d) in zip(node.attrs["pads"], widths[2:], strict=True)]
    return again(node, x, *node.operands[1:], pads=pads)


RULES = (scale_weights, merge_biases, absorb_padding)
