"""Results that are known at compile time."""

from __future__ import annotations

from weakref import WeakKeyDictionary

import numpy as np

from gecore import limits
from gecore.errors import GeError
from gecore.ir.graph import Graph, Node, Value
from gecore.ir.mapped import set_aside
from gecore.ir.symbolic import Expr
from gecore.ops import primitives as p
from gecore.ops.declaration import OPERATORS, Primitive, primitive_of, reference_cost
from gecore.ops.reference import run_node
from gecore.passes.arrays import stored
from gecore.passes.patterns import Declined, op, rule
from gecore.passes.rules.helpers import content, filled, made_by, spread

# A folded result may have more elements than its operands store, up to this many. Beyond that, computing it at
# run time costs less than reading it.
GROWTH_LIMIT = 1 << 16

_KEPT = (p.const, p.copy, p.host, p.kernel, p.packed)
_COMPUTED = [kind for kind in OPERATORS.values() if isinstance(kind, Primitive) and kind not in _KEPT]


_allowances: WeakKeyDictionary[Graph, int] = WeakKeyDictionary()


def _can_afford(node: Node) -> bool:
    """Whether the node fits into what is left for its graph, and if so takes its share."""
    assert node.graph is not None
    if node.graph not in _allowances:
        own = sum(stored(each.attrs["value"]).nbytes for each in node.graph if each.op == p.const.key)
        _allowances[node.graph] = limits.MAX_FOLDING + limits.FOLDING_PER_BYTE * own
    left = _allowances[node.graph] - reference_cost(primitive_of(node), node.operands, node.attrs, node.output.type)
    if left >= 0:
        _allowances[node.graph] = left
    return left >= 0


def _is_plain(node: Node) -> bool:
    return len(node.outputs) == 1 and not node.bound_symbols and not node.subgraphs


def _is_known(node: Node) -> bool:
    if any(value.constant is None for value in node.operands) and all(value.known is None for value in node.outputs):
        return False
    return _is_plain(node) and not primitive_of(node).varies


@rule(op(_COMPUTED, where=_is_known))
def fold_constants(node: Node) -> Value | Declined:
    """f(constants) = a constant, by the reference meaning of f. A view of a constant shares its memory."""
    result = node.output
    if result.constant is not None:
        return p.const(value=result.constant)
    if result.known is not None:
        if not any(isinstance(item, Expr) for item in result.known.flat):
            return p.const(value=result.known.astype(np.int64).astype(result.dtype.numpy))
        if node.op == p.dims.key:
            return Declined("it depends on symbols")
        return p.dims(value=result.known, dtype=result.dtype)
    size = result.type.size
    if node.needed_symbols or not isinstance(size, int):
        return Declined("it depends on symbols")
    operands = [content(value) for value in node.operands]
    if size > max(GROWTH_LIMIT, sum(stored(array).size for array in operands)):
        return Declined(f"{result.type} would be much larger than what it is made from")
    if not _can_afford(node):
        return Declined("folding has used up what it may cost for this graph")
    try:
        return p.const(value=set_aside(run_node(node, operands, {})[0], operands))
    except GeError as error:
        return Declined(f"it fails, which is an error only if it runs: {error}")


def _is_empty(node: Node) -> bool:
    return len(node.outputs) == 1 and 0 in node.output.shape and _is_plain(node)


@rule(op(_COMPUTED, where=_is_empty))
def fold_empty_result(node: Node) -> Value | Declined:
    """A tensor without elements needs no operands."""
    if node.op == p.broadcast.key and made_by(node.operands[0], p.const):
        return Declined("it is the broadcast of a constant already")
    result = node.output
    static = [size if isinstance(size, int) else 1 for size in result.shape]
    return spread(p.const(value=np.zeros(static, result.dtype.numpy)), result.shape)


@rule(op([p.matmul, p.conv, p.reduce], where=lambda node: any(0 in x.shape for x in node.operands)))
def fold_empty_reduction(node: Node) -> Value | Declined:
    """A sum over nothing is 0, and any other reduction gives its identity."""
    x, result = node.operands[0], node.output
    axes = node.attrs.get("axes", [-1 if node.op == p.matmul.key else 1])
    if all(x.shape[axis] != 0 for axis in axes):
        return Declined("the empty axis is not one that it reduces")
    return filled(p.identity(node.attrs.get("reducer", "add"), result.dtype), result.type)


RULES = (fold_constants, fold_empty_result, fold_empty_reduction)
