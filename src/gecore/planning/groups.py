"""Work on groups of channels, as in a group norm, done on the channels themselves.

A reshape of [batch, channels, ...] to [batch, groups, ...] cannot be had from the channels-last layout without a copy,
and leaves few neighbours that share their statistics. So the tensor keeps its shape, and only the statistics are
gathered into groups and spread out again.
"""

from __future__ import annotations

from gecore.ir.graph import Graph, Node, Value
from gecore.ops import primitives as p
from gecore.ops.declaration import Builder, primitive_of
from gecore.passes.rules.helpers import again
from gecore.planning.memory import typical

_FEWEST_PLACES = 16  # in each channel, or the statistics are as large as the tensor


def ungroup(graph: Graph) -> None:
    """Rewrite a graph of primitives in place. What is no longer read stays for the caller to remove."""
    plain: dict[Value, Value] = {}  # for each grouped value, the same in the shape of the channels
    for node in list(graph):
        if node.op == p.reshape.key and node.operands[0] not in plain and _groups_channels(node):
            plain[node.output] = node.operands[0]
        elif grouped := next((x for x in node.operands if x in plain), None):
            with Builder(graph, node, node.name).active():
                _rewrite(node, grouped, plain)


def _groups_channels(reshape: Node) -> bool:
    x, y = reshape.operands[0], reshape.output
    if min(x.rank, y.rank) < 3 or x.shape[0] != y.shape[0] or x.dtype.size < 4:
        return False
    channels, groups = x.shape[1], y.shape[1]
    if not (isinstance(channels, int) and isinstance(groups, int) and channels and groups and channels % groups == 0):
        return False
    many_places = typical(x.type.size) >= typical(x.shape[0]) * channels * _FEWEST_PLACES
    return many_places and any(_reduces_groups(reader) for reader, _ in y.uses)


def _reduces_groups(node: Node) -> bool:
    return node.op == p.reduce.key and list(node.attrs["axes"]) == list(range(2, node.operands[0].rank))


def _rewrite(node: Node, grouped: Value, plain: dict[Value, Value]) -> None:
    x, (batch, groups, *_) = plain[grouped], grouped.shape
    by_group, single = (batch, groups, x.shape[1] // groups), (1,) * (x.rank - 2)

    def for_each_channel(statistic: Value) -> Value:
        if statistic.type.size == 1:
            return p.reshape(statistic, shape=(1, 1, *single))
        spread = p.broadcast(p.reshape(statistic, shape=(*statistic.shape[:2], 1)), shape=by_group)
        return p.copy(p.reshape(spread, shape=(*x.shape[:2], *single)), order=range(x.rank))

    if _reduces_groups(node):
        by_channel = p.reshape(again(node, x, axes=range(2, x.rank)), shape=by_group)
        node.output.replace_with(p.reshape(again(node, by_channel, axes=[2]), shape=node.output.shape))
    elif node.op == p.reshape.key and node.output.shape == x.shape:
        node.output.replace_with(x)
    elif p.is_elementwise(primitive_of(node)) and node.output.shape == grouped.shape:
        alike = [each in plain and plain[each].shape == x.shape for each in node.operands]
        if all(is_alike or set(each.shape[2:]) == {1} for each, is_alike in zip(node.operands, alike)):
            operands = (
                plain[each] if is_alike else for_each_channel(each) for each, is_alike in zip(node.operands, alike)
            )
            plain[node.output] = again(node, *operands)
