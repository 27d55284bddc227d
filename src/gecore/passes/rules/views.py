"""Rearrangements that do nothing, that merge, or that have a simpler form."""

from __future__ import annotations

import numpy as np

from gecore.ir import symbolic
from gecore.ir.dtypes import Array
from gecore.ir.graph import Node, Value
from gecore.ir.symbolic import Dim, symbols_of
from gecore.ops import primitives as p
from gecore.passes.patterns import Declined, op, rule
from gecore.passes.rules.helpers import ELEMENTWISE, again, content, made_by, without_ones

# Limits on what one rewrite looks at, which keep the engine linear.
MAX_PARTS_SEARCHED = 256
MAX_NODES_BETWEEN_TRANSPOSES = 32


def _keeps_type(node: Node) -> bool:
    return node.operands[0].type == node.output.type


@rule(op([p.reshape, p.broadcast, p.pad, p.cast, p.bitcast, p.reduce], where=_keeps_type))
def drop_no_op(node: Node) -> Value:
    """f(x) = x, for the primitives that can keep the type only by doing nothing."""
    return node.operands[0]


@rule(op(p.slice_, "x", where=_keeps_type))
def drop_whole_slice(node: Node, x: Value) -> Value | Declined:
    """x[:] = x."""
    for size, start, step in zip(x.shape, node.attrs["starts"], node.attrs["steps"], strict=True):
        if size != 1 and (start, step) != (0, 1):
            return Declined("it keeps the shape but not the order")
    return x


@rule(op([p.scan, p.window], "x", where=_keeps_type))
def drop_single_element_reduction(node: Node, x: Value) -> Value | Declined:
    """A scan along an axis of size 1, or a window of one element that visits each, changes nothing."""
    if node.op == p.scan.key:
        return x if x.shape[node.attrs["axis"]] == 1 else Declined("the axis may have several elements")
    if {*node.attrs["sizes"], *node.attrs["strides"]} != {1}:
        return Declined("the window or its stride is larger than 1")
    return x


@rule(op(p.reshape, op(p.reshape, "x")), op(p.broadcast, op(p.broadcast, "x")))
def keep_last_shape(node: Node, x: Value) -> Value:
    """reshape(reshape(x)) = reshape(x), and the same for broadcasts."""
    return again(node, x)


@rule(op(p.transpose, op(p.transpose, "x", name="inner")))
def merge_transposes(node: Node, inner: Node, x: Value) -> Value:
    """transpose(transpose(x)) = transpose(x)."""
    return p.transpose(x, perm=[inner.attrs["perm"][axis] for axis in node.attrs["perm"]])


@rule(op(p.transpose, "x"))
def transpose_to_reshape(node: Node, x: Value) -> Value | Declined:
    """A transpose that moves only axes of size 1 is a reshape, or nothing at all."""
    moved = [axis for axis in node.attrs["perm"] if x.shape[axis] != 1]
    if moved != sorted(moved):
        return Declined("it changes the order of the elements")
    return x if _keeps_type(node) else p.reshape(x, shape=node.output.shape)


@rule(op(p.transpose, op(ELEMENTWISE, name="last")))
def cancel_transposes_around_elementwise(node: Node, last: Node) -> Value | Declined:
    """transpose(f(transpose⁻¹(x), c)) = f(x, transpose(c)), for element-wise work f and constants or vectors c."""
    perm = node.attrs["perm"]
    region: dict[Node, None] = {last: None}
    sources: dict[Value, Value] = {}  # what each inverse transpose reads
    pending = [last]
    while pending:
        for value in pending.pop().operands:
            source = value.producer
            if source and source.op == p.transpose.key and _are_inverse(source.attrs["perm"], perm):
                sources[value] = source.operands[0]
            elif value.constant is not None or len(without_ones(value.shape)) <= 1 or source in region:
                continue
            elif source and source.op in ELEMENTWISE and len(region) < MAX_NODES_BETWEEN_TRANSPOSES:
                region[source] = None
                pending.append(source)
            else:
                return Declined("an operand would need a transpose of its own")
    if not sources:
        return Declined("there is no inverse transpose to cancel")
    if any(reader is not node and reader not in region for inner in region for reader, _ in inner.output.uses):
        return Declined("the work in between has other readers")

    def transposed(value: Value) -> Value:
        if value not in sources:
            if value.producer is not None and value.producer in region:
                sources[value] = again(value.producer, *map(transposed, value.producer.operands))
            else:
                sources[value] = p.transpose(value, perm=perm)
        return sources[value]

    return transposed(last.output)


def _are_inverse(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    return all(first[axis] == place for place, axis in enumerate(second))


@rule(op(p.slice_, op(p.slice_, "x", name="inner")))
def merge_slices(node: Node, inner: Node, x: Value) -> Value | Declined:
    """slice(slice(x)) = slice(x)."""
    starts, steps = [], []
    for axis in range(x.rank):
        starts.append(inner.attrs["starts"][axis] + inner.attrs["steps"][axis] * node.attrs["starts"][axis])
        steps.append(inner.attrs["steps"][axis] * node.attrs["steps"][axis])
    # A slice checks nothing, so it may rely on requirements on the inner sizes. Those go when their symbols do.
    kept = x.type.symbols.union(*map(symbols_of, (*starts, *steps, *node.output.shape)))
    if not inner.output.type.symbols <= kept:
        return Declined("the inner slice's size may be what keeps the outer one in range")
    return again(node, x, starts=starts, steps=steps)


@rule(op(p.slice_, op(p.concat, name="joined")))
def slice_one_part(node: Node, joined: Node) -> Value | Declined:
    """slice(concat(a, b)) = slice(b), where it reads b alone."""
    axis, starts = joined.attrs["axis"], list(node.attrs["starts"])
    reach = (node.output.shape[axis] - 1) * node.attrs["steps"][axis]
    for part in joined.operands[:MAX_PARTS_SEARCHED]:
        if _inside(starts[axis], starts[axis] + reach, part.shape[axis], node.attrs["steps"][axis]):
            if not _same_but_along(axis, part, joined.output):
                return Declined("the part's other sizes are equal only by a requirement")
            return again(node, part, starts=starts)
        starts[axis] -= part.shape[axis]
    return Declined("it may read several parts")


def _inside(first: Dim, last: Dim, extent: Dim, step: Dim) -> bool:
    """Whether a run of indices is proved to lie in `range(extent)`."""
    if not isinstance(step, int):
        return False
    low, high = (first, last) if step > 0 else (last, first)
    return symbolic.at_most(0, low) and symbolic.below(high, extent)


def _same_but_along(axis: int, a: Value, b: Value) -> bool:
    return a.shape[:axis] == b.shape[:axis] and a.shape[axis + 1 :] == b.shape[axis + 1 :]


def _is_nested(concat: Node) -> bool:
    """Whether its only reader joins along the same axis. Leaving the work to the outermost keeps it linear."""
    if len(concat.output.uses) != 1:
        return False
    ((reader, _),) = concat.output.uses
    return reader.op == p.concat.key and reader.attrs["axis"] == concat.attrs["axis"]


@rule(op(p.concat, where=lambda node: not _is_nested(node)))
def flatten_concat(node: Node) -> Value | Declined:
    """concat(concat(a, b), empty, c) = concat(a, b, c), and concat(a) = a."""
    axis = node.attrs["axis"]
    parts: list[Value] = []
    pending = node.operands[::-1]
    while pending:
        part = pending.pop()
        if (inner := made_by(part, p.concat)) and _is_nested(inner):
            pending += inner.operands[::-1]
        elif part.shape[axis] != 0:
            parts.append(part)
    if not parts or (len(parts) > 1 and parts == node.operands):
        return Declined("no part can be dropped or opened")
    if not _same_but_along(axis, parts[0], node.output):
        return Declined("the first part gives the result its other sizes")
    return parts[0] if len(parts) == 1 else p.concat(parts, axis=axis)


@rule(op(p.gather, where=lambda node: all(index.constant is not None for index in node.operands[1:])))
def gather_to_slice(node: Node) -> Value | Declined:
    """x[[a, a + s, a + 2s, ...]] = x[a::s], where the indices are in range."""
    x, *indices = node.operands
    starts: list[Dim] = [0] * x.rank
    steps, sizes = [1] * x.rank, list(x.shape)
    for axis, index in zip(node.attrs["axes"], indices, strict=True):
        spanned = [axis, *(other for other, size in enumerate(index.shape) if size != 1)]
        between = [other for other in range(min(spanned), max(spanned) + 1) if other != axis]
        if any(x.shape[other] != 1 for other in between) or (len(indices) > 1 and len(spanned) > 1):
            return Declined("the indices vary along another axis of x")
        run = _as_run(content(index).ravel().astype(np.int64), x.shape[axis])
        if isinstance(run, Declined):
            return run
        starts[axis], steps[axis], sizes[axis] = run
    return p.reshape(p.slice_(x, starts=starts, steps=steps, sizes=sizes), shape=node.output.shape)


def _as_run(places: Array, extent: Dim) -> tuple[Dim, int, int] | Declined:
    """The start, step and size of the slice that reads these places of an axis."""
    if not places.size:
        return Declined("there are no indices")
    origin: Dim = 0
    if isinstance(extent, int):
        places = np.where(places < 0, places + extent, places)
    elif (places < 0).all():
        origin = extent
    first, last = int(places[0]), int(places[-1])
    step = int(places[1]) - first if places.size > 1 else 1
    if step == 0 or (np.diff(places) != step).any():
        return Declined("the indices are not evenly spaced")
    if not _inside(origin + first, origin + last, extent, step):
        return Declined(f"the indices may be out of range for an axis of {extent}")
    return origin + first, step, places.size


RULES = (
    drop_no_op,
    drop_whole_slice,
    drop_single_element_reduction,
    keep_last_shape,
    merge_transposes,
    cancel_transposes_around_elementwise,
    transpose_to_reshape,
    merge_slices,
    slice_one_part,
    flatten_concat,
    gather_to_slice,
)
