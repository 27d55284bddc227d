"""Converters of branches and loops, and of the operators that are built on loops.

What a converter adds may depend on its inputs' types, so a loop's body is converted at types that hold on every turn.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, TypeVar

from onnx import GraphProto

from gecore.errors import GeError
from gecore.frontends.onnx.containers import Form, Item, as_tensor
from gecore.frontends.onnx.registry import Site, constant, converts, same_name
from gecore.ir.dtypes import DType
from gecore.ir.graph import Level, Value
from gecore.ir.symbolic import Dim, Symbol, substitute, symbols_of
from gecore.ir.types import TensorType
from gecore.ops.arrays import axis_of, check_length, check_rank
from gecore.ops.control import If
from gecore.ops.declaration import NeedsConstant, require
from gecore.ops.onnx.control import BatchedScan, Loop, Scan
from gecore.ops.onnx.detection import NonMaxSuppression
from gecore.ops.onnx.recurrent import GRU, LSTM, RNN
from gecore.ops.shapes import Reshape, Unsqueeze
from gecore.ops.subgraphs import trace_body, trace_branches

T = TypeVar("T")

same_name(RNN, GRU, LSTM, NonMaxSuppression)


class _FormsWidened(Exception):
    """A sequence or an optional did not fit the tensors chosen for it, so the subgraphs must be converted again."""


def _as_tensors(forms: list[Form], items: Sequence[Item]) -> list[Value]:
    """The tensors that stand for items. Where the forms do not hold those, they are widened in place instead."""
    old, forms[:] = list(forms), [form.widened(item) for form, item in zip(forms, items, strict=True)]
    if forms != old:
        raise _FormsWidened
    return [x for form, item in zip(forms, items) for x in form.tensors(item)]


def _as_items(forms: Sequence[Form], tensors: Iterable[Value]) -> list[Item]:
    """The inverse of `_as_tensors`. Tensors beyond the forms follow as they are."""
    remaining = iter(tensors)
    return [*[form.item(remaining) for form in forms], *remaining]


def _once_forms_settle(trace: Callable[[], T]) -> T:
    while True:
        with contextlib.suppress(_FormsWidened):
            return trace()


class RanksDiffer(NeedsConstant):
    """An If's branches give different ranks. `branch(True)` adds then_branch alone, and gives the If's outputs."""

    condition: Value
    branch: Callable[[bool], list[Item | None]]


def choose(cond: Value, if_true: Callable[[], list[Item]], if_false: Callable[[], list[Item]]) -> list[Item]:
    """GE's If, with what two functions add as its branches."""
    forms: list[Form] = []

    def as_branch(function: Callable[[], list[Item]]) -> list[Value]:
        items = function()
        forms[:] = forms or map(Form.of, items)
        return _as_tensors(forms, items)

    functions = {"then_branch": partial(as_branch, if_true), "else_branch": partial(as_branch, if_false)}
    (then_graph, else_graph), captured = _once_forms_settle(lambda: trace_branches(functions, Level.TYPED))
    for a, b in zip(then_graph.outputs, else_graph.outputs, strict=True):
        if a.rank != b.rank:
            raise RanksDiffer(
                f"an output is {a.type} in then_branch but {b.type} in else_branch, and ranks are fixed. So the "
                "condition must be known at compile time (for one on shapes, `input_shape` is enough)",
                [cond],
            )
    # To GE's If, a vector that holds one False is true.
    scalar = Reshape(cond, constant([])) if cond.rank else cond
    return _as_items(forms, If(scalar, captured, then_branch=then_graph, else_branch=else_graph))


@converts("If")
def _if(cond: Value, *, then_branch: GraphProto, else_branch: GraphProto, site: Site) -> list[Item | None]:
    if cond.dtype is not DType.BOOL:
        raise GeError(f"the condition must be bool, not {cond.dtype}")
    # An output that nobody reads may differ in rank between the branches, and do no harm.
    places = [place for place, is_read in enumerate(site.wanted) if is_read]

    def convert(graph: GraphProto) -> list[Item]:
        if graph.input or len(graph.output) != len(site.wanted):
            raise GeError(f"the branch '{graph.name}' must have no inputs and {len(site.wanted)} outputs")
        return site.scope.convert_graph(graph, {}, [graph.output[place].name for place in places])

    def as_outputs(results: Sequence[Item]) -> list[Item | None]:
        found = dict(zip(places, results, strict=True))
        return [found.get(place) for place in range(len(site.wanted))]

    def branch(condition: bool) -> list[Item | None]:
        return as_outputs(convert(then_branch if condition else else_branch))

    if cond.constant is not None and cond.constant.size == 1:
        return branch(cond.constant.item())
    try:
        return as_outputs(choose(cond, partial(convert, then_branch), partial(convert, else_branch)))
    except GeError as error:
        if (sizes := _equal_unless_empty(cond)) is not None:
            require(sizes[0], "==", sizes[1], "the branch for an empty tensor cannot be compiled with the other")
            return branch(True)
        if isinstance(error, RanksDiffer):
            error.condition, error.branch = cond, branch
        raise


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


def convert_body(body: GraphProto, site: Site, *inputs: Item) -> list[Item]:
    """Add a subgraph's nodes, and give its outputs."""
    if len(body.input) != len(inputs):
        raise GeError(f"the body must have {len(inputs)} inputs, not {len(body.input)}")
    return site.scope.convert_graph(body, {declared.name: x for declared, x in zip(body.input, inputs)})


def _present(values: Sequence[T | None]) -> list[T]:
    if None in values:
        raise GeError("a loop value cannot be left out")
    return [value for value in values if value is not None]


def loop(limit: Value | None, cond: Value | None, state: Sequence[Item], turn: Callable[..., list[Item]]) -> list[Item]:
    """ONNX's Loop, with `cond, *state, *stacked = turn(number, cond, *state)` as its body."""
    forms = list(map(Form.of, state))

    def body(number: Value, goes_on: Value, *tensors: Value) -> list[Value]:
        results, end = turn(number, goes_on, *_as_items(forms, tensors)), 1 + len(state)
        if len(results) < end:
            raise GeError(f"the body gives {len(results)} values, too few for the next turn")
        stacked = [as_tensor(item, "each scan output") for item in results[end:]]
        return [as_tensor(results[0], "the body's condition"), *_as_tensors(forms, results[1:end]), *stacked]

    def trace() -> Sequence[Value]:
        first = _as_tensors(forms, state)
        types = [TensorType(DType.I64, ()), TensorType(DType.BOOL, ()), *(x.type for x in first)]
        graph, captured = trace_body(body, types, {place + 2: place + 1 for place in range(len(first))}, Level.TYPED)
        return Loop(limit, cond, [*first, *captured], body=graph, carried=len(first))

    return _as_items(forms, _once_forms_settle(trace))


@converts("Loop", takes_containers=True)
def _loop(*inputs: Item | None, body: GraphProto, site: Site) -> list[Item]:
    def turn(number: Value, goes_on: Value, *state: Item) -> list[Item]:
        # Some exporters declare the turn's number and the condition as vectors of one element.
        vectors = [len(declared.type.tensor_type.shape.dim) == 1 for declared in body.input[:2]]
        scalars = [Unsqueeze(x, axes=[0]) if is_vector else x for x, is_vector in zip((number, goes_on), vectors)]
        return convert_body(body, site, *scalars, *(number, goes_on)[len(scalars) :], *state)

    limit, cond = (None if x is None else as_tensor(x, "the trip count and the condition each") for x in inputs[:2])
    return loop(limit, cond, _present(inputs[2:]), turn)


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

    def turn(*given: Value) -> list[Value]:
        return [as_tensor(item, "each output of the body") for item in convert_body(body, site, *given)]

    feedback = {place: place for place in range(carried)}
    graph, captured = trace_body(turn, types, feedback, Level.TYPED)
    attributes = {"body": graph, "carried": carried, "num_scan_inputs": num_scan_inputs, **layout}
    values += captured
    return BatchedScan(inputs[0], values, **attributes) if is_batched else Scan(values, **attributes)
