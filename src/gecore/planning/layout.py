"""Layout choice: the order of each tensor's axes in memory.

Contractions choose theirs (a convolution is channels-last), and all other work inherits from its operands, so
a network stays in one layout from its first convolution to its last. Where a reader needs another layout, or
a tensor cannot be computed straight into the concatenation or the output that it is part of, a `copy` is added.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping

from gecore.ir import symbolic
from gecore.ir.graph import Graph, Node, Value
from gecore.ir.symbolic import Symbol
from gecore.ir.types import Shape
from gecore.ops import primitives as p
from gecore.ops.declaration import Builder, primitive_of
from gecore.ops.primitives.views import reshape_groups
from gecore.planning.buffers import Order
from gecore.planning.memory import typical
from gecore.planning.products import has_small_groups, is_depthwise, widens_on_load

# Below this many channels, checking each tap of a convolution against the border costs more than padding does.
_FEW_CHANNELS = 12
_CROWDING_STEP, _MANY_COLUMNS = 512, 256  # over so many, a copy of a product's left side costs next to nothing


def row_major(x: Value) -> Order:
    """The layout of inputs and outputs."""
    return tuple(range(x.rank))


def channels_last(x: Value) -> Order:
    """For [batch, channels, spatial...]."""
    return (0, *range(2, x.rank), 1)


def moving_axes(order: Order, shape: Shape) -> Order:
    """The order without the axes of size 1, whose place makes no difference."""
    return tuple(axis for axis in order if shape[axis] != 1)


def order_through(view: Node, order: Order) -> Order | None:
    """The layout of a transpose or a reshape of a tensor in `order`, if it can be had without moving anything."""
    if primitive_of(view) is p.transpose:
        return tuple(view.attrs["perm"].index(axis) for axis in order)
    old, new = view.operands[0].shape, view.output.shape
    moving = moving_axes(order, old)
    runs: dict[int, list[int]] = {}
    for ours, theirs in reshape_groups(old, new):
        start = moving.index(ours[0]) if ours else -1
        if ours and list(moving[start : start + len(ours)]) != ours:
            return None
        runs[start] = theirs
    result = [axis for start in sorted(runs) for axis in runs[start]]
    for axis in range(len(new)):
        if axis not in result:  # it follows its neighbour, with which a broadcast and a reshape may join it
            result.insert(result.index(axis - 1) + 1 if axis else 0, axis)
    return tuple(result)


def _nearest_order(reshape: Node, order: Order) -> Order:
    """For a reshape that must move elements: joined axes go where their last one was, so that the innermost stays."""
    places = dict.fromkeys(range(reshape.output.rank), -1)
    for ours, theirs in reshape_groups(reshape.operands[0].shape, reshape.output.shape):
        places.update(dict.fromkeys(theirs, order.index(ours[-1]) if ours else -1))
    return tuple(sorted(places, key=places.__getitem__))


def choose_layouts(
    graph: Graph, given: Mapping[Value, Order], appends: Collection[Node] = (), with_gaps: Collection[Value] = ()
) -> dict[Value, Order]:
    """The layout of each value, given those of the graph's inputs. Adds the copies that they need.

    `appends` are concatenations that grow an input where it lies. The inputs `with_gaps` are not dense.
    """
    return _Chooser(graph, given, appends, with_gaps).choose()


class _Chooser:
    def __init__(
        self, graph: Graph, given: Mapping[Value, Order], appends: Collection[Node], with_gaps: Collection[Value]
    ) -> None:
        self.graph, self.appends, self.with_gaps = graph, appends, with_gaps
        self.dense: set[Value] = set()  # for a user's kernel, so that they cannot become parts of a concatenation
        self.orders = dict(given)
        self.placed: set[Value] = set()  # already part of a concatenation, an output or a loop's state
        self.epoch = 0  # how many nodes have bound symbols so far
        self.symbol_epochs: dict[Symbol, int] = {}
        self.first_written: dict[Value, int] = {}  # the epoch; only for values that a kernel writes
        self.recency: dict[Value, int] = {}

    def choose(self) -> dict[Value, Order]:
        for node in list(self.graph):
            self._visit(node)
        for port, value in enumerate(self.graph.outputs):
            self._claim(self.graph.end, port, row_major(value), value.type.symbols, exact=True)
        return self.orders

    def _visit(self, node: Node) -> None:
        declaration = primitive_of(node)
        if declaration is p.conv or declaration is p.window:
            self._prepare_spatial_input(node)
        if declaration is p.matmul and self._is_worth_turning(*node.operands):
            self._copy_input(node, 0, row_major(node.operands[0]))
        if declaration is p.kernel:
            self._make_dense(node)
        for port in range(node.attrs.get("carried", 0)):
            value = node.operands[port]
            self._claim(node, port, row_major(value), value.type.symbols, exact=True)
        if node.bound_symbols:
            self.epoch += 1
            self.symbol_epochs.update(dict.fromkeys(node.bound_symbols, self.epoch))
        for value in node.outputs:
            self.orders[value] = self._natural_order(node, value)
            self.recency[value] = len(self.recency)
            if declaration not in (p.const, p.host) and not node.subgraphs:
                self.first_written[value] = self.epoch
        if declaration is p.concat:
            ports = range(node in self.appends, len(node.inputs))
            # Where a part lies may depend on sizes that cancel in the whole.
            symbols = node.output.type.symbols.union(*(part.type.symbols for part in node.operands))
            for port in ports:
                self._claim(node, port, self.orders[node.output], symbols, exact=False)
            self.first_written[node.output] = min(self.first_written[node.operands[port]] for port in ports)
            if node in self.appends:
                self.placed.add(node.output)
        elif p.is_elementwise(declaration):
            for operand in node.operands:
                if operand.constant is not None and len(operand.uses) == 1:
                    self.orders[operand] = self.orders[node.output]

    def _natural_order(self, node: Node, value: Value) -> Order:
        declaration = primitive_of(node)
        if declaration is p.copy:
            return tuple(node.attrs["order"])
        if declaration is p.conv or declaration is p.window:
            return channels_last(value)
        if declaration is p.transpose or declaration is p.reshape:
            order = self.orders[node.operands[0]]
            return order_through(node, order) or _nearest_order(node, order)
        if declaration is p.matmul:
            return _order_for_reader(value)
        if declaration in (p.host, p.kernel) or node in self.appends or node.subgraphs or not node.inputs:
            return row_major(value)
        if declaration is p.gather or declaration is p.scatter:
            return self.orders[node.operands[0]]

        def say(operand: Value) -> tuple[int, bool, int]:
            """The fullest operand decides and, of equals, the latest: it is the one that can be fused."""
            repeats = operand.producer is not None and primitive_of(operand.producer) is p.broadcast
            moving = len(moving_axes(self.orders[operand], operand.shape))
            return 0 if repeats else moving, operand.constant is None, self.recency.get(operand, -1)

        return self.orders[max(node.operands, key=say)]

    def _prepare_spatial_input(self, node: Node) -> None:
        """Padding and copies come before a cast that the convolution makes as it reads."""
        x = wide = node.operands[0]
        cast = x.producer if x.producer is not None and widens_on_load(x.producer) else None
        x = cast.operands[0] if cast else x
        few = (
            node.op == p.conv.key
            and not (is_depthwise(node) or has_small_groups(node))
            and symbolic.below(node.operands[1].shape[1], _FEW_CHANNELS)
        )
        padded = few and any(pair != (0, 0) for pair in node.attrs["pads"])
        if not padded and (few or x.shape[1] == 1 or moving_axes(self.orders[x], x.shape)[-1] == 1):
            return
        last = node.previous
        with Builder(self.graph, node, node.name).active():
            if padded:
                x = surround(x, p.scalar(0, x.dtype), ((0, 0), (0, 0), *node.attrs["pads"]))
                node.attrs["pads"] = ((0, 0),) * (x.rank - 2)
            else:
                x = p.copy(x, order=channels_last(x))
            node.set_input(0, p.cast(x, dtype=wide.dtype) if cast else x)
        added = []
        while (last := last.next) is not node:
            added.append(last)
        for new in added:
            self._visit(new)
        if cast and not wide.uses:
            self.graph.remove(cast)

    def _is_worth_turning(self, left: Value, right: Value) -> bool:
        """Whether the steps along the depth of a product's left side would crowd into a few sets of the cache."""
        moving = moving_axes(self.orders[left], left.shape)
        if (
            left.rank - 1 not in moving
            or left.constant is not None
            or (left.producer and widens_on_load(left.producer))
        ):
            return False
        step = symbolic.product(left.shape[axis] for axis in moving[moving.index(left.rank - 1) + 1 :])
        return step % _CROWDING_STEP == 0 and typical(right.shape[-1]) >= _MANY_COLUMNS

    def _make_dense(self, node: Node) -> None:
        for port, x in enumerate(node.operands):
            repeats = x.constant is not None and any(
                n > 1 and not s for n, s in zip(x.constant.shape, x.constant.strides)
            )
            is_turned = moving_axes(self.orders[x], x.shape) != moving_axes(row_major(x), x.shape)
            if repeats or is_turned or x in self.placed or x in self.with_gaps:
                self._copy_input(node, port, row_major(x))
        self.dense.update(node.operands, node.outputs)

    def _claim(self, reader: Node, port: int, order: Order, symbols: frozenset[Symbol], exact: bool) -> None:
        """Make an operand one that is written straight into the reader's buffer, whose size needs `symbols`."""
        x = reader.operands[port]
        depth = None if exact else -1
        ours, theirs = (moving_axes(each, x.shape)[depth:] for each in (self.orders[x], order))
        sized = max((self.symbol_epochs.get(symbol, 0) for symbol in symbols), default=0)
        # A loop overwrites its state, so nobody else may read that.
        shared = reader.subgraphs and _has_other_readers(x)
        taken = x in self.placed or (x in self.dense and not exact)
        if taken or self.first_written.get(x, -1) < sized or ours != theirs or shared:
            x = self._copy_input(reader, port, order)
        self.placed.add(x)
        self.orders[x] = order

    def _copy_input(self, reader: Node, port: int, order: Order) -> Value:
        x = reader.operands[port]
        name = reader.name or (x.producer.name if x.producer else x.name)
        node = self.graph.insert(Node(p.copy.key, [x], [x.type], {"order": order}, name), reader)
        reader.set_input(port, node.output)
        self._visit(node)
        return node.output


def _order_for_reader(x: Value) -> Order:
    """A product can put its rows anywhere. So if its result is only transposed, as attention's is, it does that."""
    while len(x.uses) == 1:
        [(reader, _)] = x.uses
        if reader.op == p.transpose.key and reader.attrs["perm"][-1] == x.rank - 1:
            return tuple(reader.attrs["perm"])
        if not reader.is_primitive or not p.is_elementwise(primitive_of(reader)) or reader.output.shape != x.shape:
            break
        x = reader.output
    return row_major(x)


def _has_other_readers(x: Value) -> bool:
    """Whether x has more than one reader, or a part that lies inside it has."""
    parts = x.producer.operands if x.producer is not None and x.producer.op == p.concat.key else []
    return len(x.uses) > 1 or any(map(_has_other_readers, parts))


def surround(x: Value, fill: Value, widths: tuple[tuple[symbolic.Dim, symbolic.Dim], ...]) -> Value:
    """Padding as concatenations, so that the interior is written in place and only the border is filled."""
    fill = p.reshape(fill, shape=(1,) * x.rank)
    for axis in reversed(range(x.rank)):
        before, after = (
            [p.broadcast(fill, shape=(*x.shape[:axis], width, *x.shape[axis + 1 :]))] if width != 0 else []
            for width in widths[axis]
        )
        if before or after:
            x = p.concat([*before, x, *after], axis=axis)
    return x
