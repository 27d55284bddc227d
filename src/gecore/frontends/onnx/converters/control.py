"""Converters of branches and loops, and of the operators that are built on loops.

What a converter adds may depend on its inputs' types, so a loop's body is converted at types that hold on every turn.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from onnx import GraphProto

from gecore.errors import GeError
from gecore.frontends.onnx.registry import Site, constant, converts, same_name
from gecore.ir.dtypes import DType
from gecore.ir.graph import Level, Value
from gecore.ir.symbolic import Dim, Symbol, substitute, symbols_of
from gecore.ir.types import TensorType
from gecore.ops.arrays import axis_of, check_length, check_rank
from gecore.ops.control import If
from gecore.ops.declaration import require
from gecore.ops.onnx.control import BatchedScan, Loop, Scan
from gecore.ops.onnx.detection import NonMaxSuppression
from gecore.ops.onnx.recurrent import GRU, LSTM, RNN
from gecore.ops.shapes import Reshape, Unsqueeze
from gecore.ops.subgraphs import trace_body, trace_branches

same_name(RNN, GRU, LSTM, NonMaxSuppression)


@converts("If")
def _if(cond: Value, *, then_branch: GraphProto, else_branch: GraphProto, site: Site) -> list[Value | None]:
    if cond.dtype is not DType.BOOL:
        raise GeError(f"the condition must be bool, not {cond.dtype}")
    # An output that nobody reads may differ in rank between the branches, and do no harm.
    places = [place for place, is_read in enumerate(site.wanted) if is_read]

    def convert(graph: GraphProto) -> list[Value]:
        if graph.input or len(graph.output) != len(site.wanted):
            raise GeError(f"the branch '{graph.name}' must have no inputs and {len(site.wanted)} outputs")
        return site.scope.convert_graph(graph, {}, [graph.output[place].name for place in places])

    def convert_both() -> Sequence[Value]:
        functions = {"then_branch": partial(convert, then_branch), "else_branch": partial(convert, else_branch)}
        (then_graph, else_graph), captured = trace_branches(functions, Level.TYPED)
        # To GE's If, a vector that holds one False is true.
        scalar = Reshape(cond, constant([])) if cond.rank else cond
        return If(scalar, captured, then_branch=then_graph, else_branch=else_graph)

    results: Sequence[Value]
    if cond.constant is not None and cond.constant.size == 1:
        results = convert(then_branch if cond.constant.item() else else_branch)
    else:
        try:
            results = convert_both()
        except GeError:
            if (sizes := _equal_unless_empty(cond)) is None:
                raise
            require(sizes[0], "==", sizes[1], "the branch for an empty tensor cannot be compiled with the other")
            results = convert(then_branch)
    found = dict(zip(places, results, strict=True))
    return [found.get(place) for place in range(len(site.wanted))]


def _equal_unless_empty(cond: Value) -> tuple[Dim, Dim] | None:
    """The two sizes that a condition compares, if they are equal whenever no open size is 0.

    PyTorch exports `x[:, -1:].squeeze(1)` as a branch on whether `min(n, 1)` is 1.
    """
    node = cond.producer
    while node is not None and node.op == "Cast":
        node = node.operands[0].producer
    if node is None or node.op != "Equal" or cond.type.size != 1 or not node.operands[0].dtype.is_integer:
        return None
    a, b = (x.known for x in node.operands)
    if a is None or b is None:
        return None
    difference = a.item() - b.item()
    filled = {s: Symbol(s.name, 1, s.hi).dim for s in symbols_of(difference) if s.lo == 0 < s.hi}
    return (a.item(), b.item()) if substitute(difference, filled) == 0 else None


def _convert_body(body: GraphProto, site: Site, *inputs: Value) -> list[Value]:
    if len(body.input) != len(inputs):
        raise GeError(f"the body must have {len(inputs)} inputs, not {len(body.input)}")
    return site.scope.convert_graph(body, {declared.name: x for declared, x in zip(body.input, inputs)})


def _present(values: Sequence[Value | None]) -> list[Value]:
    if None in values:
        raise GeError("a loop value cannot be left out")
    return [value for value in values if value is not None]


@converts("Loop")
def _loop(*inputs: Value | None, body: GraphProto, site: Site) -> Sequence[Value]:
    state = _present(inputs[2:])

    def turn(*given: Value) -> list[Value]:
        # Some exporters declare the turn's number and the condition as vectors of one element.
        vectors = [len(declared.type.tensor_type.shape.dim) == 1 for declared in body.input[:2]]
        scalars = [Unsqueeze(x, axes=[0]) if is_vector else x for x, is_vector in zip(given, vectors)]
        return _convert_body(body, site, *scalars, *given[len(scalars) :])

    types = [TensorType(DType.I64, ()), TensorType(DType.BOOL, ()), *(x.type for x in state)]
    graph, captured = trace_body(turn, types, {place + 2: place + 1 for place in range(len(state))}, Level.TYPED)
    return Loop(inputs[0], inputs[1], [*state, *captured], body=graph, carried=len(state))


@converts("Scan")
def _scan(*inputs: Value | None, body: GraphProto, num_scan_inputs: int, site: Site, **layout: Any) -> Sequence[Value]:
    is_batched = site.opset < 9
    values = _present(inputs[is_batched:])
    carried = len(values) - num_scan_inputs
    if not 0 <= carried < len(values):
        raise GeError(f"num_scan_inputs is {num_scan_inputs}, but must be 1 to {len(values)}")
    axes = layout.get("scan_input_axes") or [0] * num_scan_inputs
    check_length(axes, "scan_input_axes", num_scan_inputs)
    types = []
    for x, axis in zip(values, [*[None] * carried, *axes], strict=True):
        check_rank(x, "an input", is_batched + (axis is not None))
        shape = list(x.shape[is_batched:])
        if axis is not None:
            del shape[axis_of(axis, len(shape))]
        types.append(TensorType(x.dtype, tuple(shape)))
    feedback = {place: place for place in range(carried)}
    graph, captured = trace_body(partial(_convert_body, body, site), types, feedback, Level.TYPED)
    attributes = {"body": graph, "carried": carried, "num_scan_inputs": num_scan_inputs, **layout}
    values += captured
    return BatchedScan(inputs[0], values, **attributes) if is_batched else Scan(values, **attributes)
