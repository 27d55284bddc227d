"""ONNX's loops. The inputs end with what the body captures, which it takes after its own inputs."""

from __future__ import annotations

from collections.abc import Sequence

from gecore.errors import GeError
from gecore.ir import symbolic
from gecore.ir.dtypes import DType
from gecore.ir.graph import Graph, Value
from gecore.ops import primitives as p
from gecore.ops.arrays import (
    as_indices,
    axis_of,
    cast,
    check_length,
    check_rank,
    conform,
    flip,
    is_number,
    move_axis,
    pad_axis,
    scalar_of,
    slice_axis,
    take,
)
from gecore.ops.control import call
from gecore.ops.declaration import operator, require
from gecore.ops.known import dims_of, require_all
from gecore.ops.subgraphs import repeat, repeat_for, with_length


def _condition(x: Value) -> Value:
    if x.dtype is not DType.BOOL:
        raise GeError(f"the condition must be bool, not {x.dtype}")
    return scalar_of(x, "the condition")


@operator("", domain="onnx")
def Require(condition: Value, *, reason: str) -> tuple[()]:
    """An error, when the model runs, unless the condition holds."""
    require_all(_condition(condition), reason)
    return ()


@operator("y*", domain="onnx")
def Loop(M: Value | None, cond: Value | None, values: Sequence[Value], *, body: Graph, carried: int) -> list[Value]:
    """Up to M turns of `cond, *state, *items = body(turn, cond, *state)`, while cond holds.

    Gives the last state, then a stack of each item. The body's condition counts even where the first one is left
    out. ONNX's text says otherwise, but ONNX Runtime does so, and exporters write `break` in that way.
    """
    limit = None if M is None else cast(scalar_of(as_indices(M), "the trip count"), DType.I64)
    zero, true = p.scalar(0, DType.I64), p.scalar(True, DType.BOOL)
    first = true if cond is None else _condition(cond)
    may_break = not is_number(first, True)

    def goes_on(holds: Value, i: Value) -> Value:
        return holds if limit is None else holds & (i < limit)

    def turn(i: Value, *state: Value) -> list[Value]:
        nonlocal may_break
        holds, *results = call(body, [i, true, *state, *values[carried:]])
        holds, following = _condition(holds), i + 1
        may_break = may_break or not is_number(holds, True)
        return [goes_on(holds, following), following, *results]

    if len(body.outputs) <= carried:
        raise GeError(f"the body must give a condition and {carried} loop values, but has {len(body.outputs)} outputs")
    results = repeat(goes_on(first, zero), [zero, *values[:carried]], turn)[1:]
    if not may_break and limit is not None and limit.known is not None:
        turns = symbolic.maximum(dims_of(limit, "the trip count")[0], 0)
        results[carried:] = [with_length(stack, turns) for stack in results[carried:]]
    return results


def _flags(given: Sequence[int], role: str, count: int) -> Sequence[int]:
    check_length(given or [0] * count, role, count)
    return given or [0] * count


def _scan(
    body: Graph, state: Sequence[Value], sequences: Sequence[Value], captured: Sequence[Value], backward: Sequence[int]
) -> list[Value]:
    """Run the body on each place along axis 0 of the sequences."""
    length = sequences[0].shape[0]
    for x in sequences[1:]:
        require(x.shape[0], "==", length, "the scanned inputs must have one length")

    def turn(i: Value, *state: Value) -> list[Value]:
        elements = [
            take(x, p.sub(length - 1, i) if back else i, 0) for x, back in zip(sequences, backward, strict=True)
        ]
        return call(body, [*state, *elements, *captured])

    return repeat_for(length, state, turn)


@operator("y*", domain="onnx")
def Scan(
    values: Sequence[Value],
    *,
    body: Graph,
    carried: int,
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
) -> list[Value]:
    """`*state, *items = body(*state, *elements)` for each place along an axis of the scanned inputs.

    Gives the last state, then a stack of each item. A direction of 1 reads or stacks backwards.
    """
    end = carried + num_scan_inputs
    axes = _flags(scan_input_axes, "scan_input_axes", num_scan_inputs)
    sequences = [move_axis(x, axis_of(axis, x.rank), 0) for x, axis in zip(values[carried:end], axes, strict=True)]
    backward = _flags(scan_input_directions, "scan_input_directions", num_scan_inputs)
    results = _scan(body, values[:carried], sequences, values[end:], backward)
    stacks = results[carried:]
    axes = _flags(scan_output_axes, "scan_output_axes", len(stacks))
    backward = _flags(scan_output_directions, "scan_output_directions", len(stacks))
    return results[:carried] + [
        move_axis(flip(x, 0) if back else x, 0, axis_of(axis, x.rank)) for x, axis, back in zip(stacks, axes, backward)
    ]


@operator("y*", domain="onnx")
def BatchedScan(
    sequence_lens: Value | None,
    values: Sequence[Value],
    *,
    body: Graph,
    carried: int,
    num_scan_inputs: int,
    directions: Sequence[int] = (),
) -> list[Value]:
    """The Scan of opset 8: one scan along axis 1 for each place along axis 0. Short results end in zeros."""
    end = carried + num_scan_inputs
    check_rank(values[carried], "a scanned input", 2)
    batch, longest = values[carried].shape[:2]
    states = [conform(x, (batch, *x.shape[1:]), "a state") for x in values[:carried]]
    sequences = [conform(x, (batch, longest, *x.shape[2:]), "a scanned input") for x in values[carried:end]]
    lengths = sequence_lens and conform(sequence_lens, [batch], "sequence_lens")

    def one_scan(row: Value) -> list[Value]:
        length = longest if lengths is None else dims_of(take(lengths, row, 0), "sequence_lens")[0]
        require(length, "<=", longest, "sequence_lens must fit the scanned inputs")
        own = [slice_axis(take(x, row, 0), 0, 0, length) for x in sequences]
        backward = _flags(directions, "directions", num_scan_inputs)
        results = _scan(body, [take(x, row, 0) for x in states], own, values[end:], backward)
        return results[:carried] + [pad_axis(stack, 0, 0, longest - length) for stack in results[carried:]]

    return repeat_for(batch, [], one_scan)
