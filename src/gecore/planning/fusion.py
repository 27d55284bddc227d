"""Fusion: which values are written to memory, and which are computed inside the kernel that needs them.

Each written value is the *root* of a kernel. Going from the outputs to the inputs, each value collects the
ways in which kernels ask for its elements. It stays inside a kernel if that is the only one to ask and asks for
each element at most once; a view, which computes nothing, always does. A contraction, window or reduction whose
elements map one to one to a root's becomes that kernel's *anchor*, and the rest of the kernel its epilogue.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from gecore.ir.graph import Graph, Node, Value
from gecore.ops import primitives as p
from gecore.ops.declaration import primitive_of
from gecore.ops.primitives.views import reshape_groups
from gecore.planning.buffers import Order
from gecore.planning.layout import moving_axes, order_through
from gecore.planning.products import is_unpacked, widens_on_load

# A kernel takes in no more nodes than this, which bounds its code, its registers and the time to compile it.
_MOST_NODES = 96
_MOST_REPEATS = 24  # of a loop's index in the offset of a load
_ANCHORS = (p.matmul, p.conv, p.window, p.reduce)


@dataclass(frozen=True)
class _Demand:
    """One way in which the kernel of `root` reads a value. Equal paths mean equal indices."""

    root: Value
    path: tuple[Node, ...] = ()  # the nodes on the way that change the index, from the root inwards
    one_to_one: bool = True  # the path holds only reshapes and transposes
    from_memory: bool = False  # elements are read many times, so they must not be computed on the way
    unpacking: bool = False  # on the way from packed weights to their product, where nothing may be stored


@dataclass
class Fusion:
    """The roots, and for those that have one, the anchor and the views from it out to the root."""

    roots: set[Value] = field(default_factory=set)
    anchors: dict[Value, tuple[Node, tuple[Node, ...]]] = field(default_factory=dict)
    reasons: dict[Value, str] = field(default_factory=dict)  # why a root is written


def fuse(graph: Graph, orders: Mapping[Value, Order], enabled: bool = True) -> Fusion:
    """Decide the kernels of a graph whose layouts are chosen. Unless `enabled`, only views are left out."""
    fusion = Fusion()
    demands: dict[Value, dict[_Demand, None]] = defaultdict(dict)
    sizes: dict[Value, int] = defaultdict(int)

    def why_no_anchor(demand: _Demand, node: Node) -> str | None:
        root = demand.root
        if not demand.one_to_one:
            return "its reader slices, reduces or repeats it"
        if root in fusion.anchors:
            return "its reader's kernel has a product, a window or a reduction already"
        if primitive_of(node) is p.reduce:
            return None
        order: Order | None = orders[node.output]
        for view in reversed(demand.path):
            order = None if order is None else order_through(view, order)
        # Vectors run along the anchor's innermost axis, and must be stored whole.
        alike = order is not None and moving_axes(order, root.shape)[-1:] == moving_axes(orders[root], root.shape)[-1:]
        return None if alike else "its reader's result has another innermost axis"

    def why_written(node: Node, asked: list[_Demand]) -> str | None:
        declaration = primitive_of(node)
        if len(node.outputs) != 1 or any(_needs_storage(reader) for reader, _ in node.output.uses):
            return "an output, a concatenation, a size, control flow, a host operator or a user's kernel needs it whole"
        if asked and all(demand.unpacking for demand in asked):
            return None
        if declaration in (p.iota, p.dims) or declaration.source_index is not None:
            computed = declaration.source_index is None
            if computed and any(_reads_only_memory(demand) for demand in asked):
                return "a product or a window reads it from memory"
            short = all(_has_short_index((*demand.path, node)) for demand in asked)
            return None if short else "the index through its views would be too long"
        if widens_on_load(node):
            return None
        if not enabled:
            return "fusion is switched off"
        if any(demand.from_memory for demand in asked):
            return "its reader uses each element many times"
        if any(sizes[demand.root] >= _MOST_NODES for demand in asked):
            return f"its reader's kernel has {_MOST_NODES} nodes already"
        if len(asked) > 1:
            return None if len(asked) == 2 and _cheaper_than_a_store(node) else "it is read in several places"
        if declaration in _ANCHORS and asked:
            return why_no_anchor(asked[0], node)
        return None if p.is_elementwise(declaration) or declaration is p.gather else "it is a kernel of its own"

    for node in reversed(graph):
        declaration = primitive_of(node)
        if declaration is p.const:
            continue
        asked = list(demands.pop(node.outputs[0], ())) if node.outputs else []
        if reason := why_written(node, asked):
            fusion.roots.update(node.outputs)
            if _needs_storage(node):
                continue
            fusion.reasons[node.output] = reason
            asked = [_Demand(node.output)]
        for demand in asked:
            sizes[demand.root] += 1
            if declaration in _ANCHORS:
                fusion.anchors[demand.root] = node, tuple(reversed(demand.path))
            for port, operand in enumerate(node.operands):
                demands[operand][_pass_on(demand, node, port)] = None
    return fusion


def _needs_storage(reader: Node) -> bool:
    """Whether a node is no kernel, but works with whole tensors where they lie."""
    whole = (p.concat, p.bind, p.host, p.kernel)
    return not reader.is_primitive or bool(reader.subgraphs) or primitive_of(reader) in whole


def _has_short_index(path: tuple[Node, ...]) -> bool:
    """A reshape that joins axes repeats the index for each of them, so a chain of those grows exponentially."""
    reshapes = (reshape_groups(x.operands[0].shape, x.output.shape) for x in path if x.op == p.reshape.key)
    repeats = math.prod(max([1, *(len(joined) for joined, _ in groups)]) for groups in reshapes)
    return len(path) <= _MOST_NODES // 4 and repeats <= _MOST_REPEATS


def _reads_only_memory(demand: _Demand) -> bool:
    return any(primitive_of(node) in (p.matmul, p.conv, p.window) for node in demand.path)


def _cheaper_than_a_store(node: Node) -> bool:
    """One cheap step on one full tensor that is in memory anyway, as `x - mean` is in a normalisation."""
    declaration = primitive_of(node)
    full = [operand for operand in node.operands if operand.shape == node.output.shape]
    cheap = isinstance(declaration, p.Elementwise) and not declaration.costly
    reduced = len(full) == 1 and any(reader.op == p.reduce.key for reader, _ in full[0].uses)
    return cheap and reduced


def _pass_on(demand: _Demand, node: Node, port: int) -> _Demand:
    """How a node that is asked for an element asks one of its operands."""
    declaration, operand = primitive_of(node), node.operands[port]
    pointwise = p.is_elementwise(declaration) or declaration is p.copy or (declaration is p.gather and port > 0)
    if pointwise and operand.shape == node.output.shape:
        return demand
    path = (*demand.path, node)
    if declaration in (p.reshape, p.transpose):
        return replace(demand, path=path)
    if demand.unpacking or (declaration is p.matmul and port == 1 and is_unpacked(operand)):
        return _Demand(demand.root, path, one_to_one=False, from_memory=True, unpacking=True)
    reads_once = declaration in (p.slice_, p.reduce, p.scan) or (declaration is p.scatter and port < 2)
    return _Demand(demand.root, path, one_to_one=False, from_memory=demand.from_memory or not reads_once)
