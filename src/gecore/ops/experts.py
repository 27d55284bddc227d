"""Mixture of experts: choosing the experts of each row, and collecting what they compute."""

from __future__ import annotations

from collections.abc import Sequence

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import product
from gecore.ops import primitives as p
from gecore.ops.activations import SoftmaxV2
from gecore.ops.arrays import (
    along,
    as_indices,
    cast,
    check_rank,
    conform,
    full,
    move_axis,
    pad_axis,
    places,
    refuse,
    reshape,
    slice_axis,
    take,
    widened,
    with_axes,
)
from gecore.ops.declaration import operator, require
from gecore.ops.known import dims_of, tensor_of
from gecore.ops.products import matmul
from gecore.ops.quantisation import as_scale
from gecore.ops.searching import TopK
from gecore.ops.subgraphs import repeat_for


@operator("y expert_idx row_idx")
def MoeGatingTopKSoftmax(x: Value, finished: Value | None = None, *, k: int) -> tuple[Value, Value, Value]:
    """The k largest of each row's softmax, their experts, and `j * rows + r` for choice j of row r.

    A finished row gets the number of experts in place of each of them.
    """
    check_rank(x, "x", 2)
    y, experts = TopK(SoftmaxV2(widened(x)), tensor_of([k]))
    if finished is not None:
        finished = with_axes(conform(cast(finished, DType.BOOL), x.shape[:-1], "finished"), [x.rank - 1])
        experts = p.select(finished, x.shape[-1], experts)
    rows = product(x.shape[:-1])
    numbers = places(y, -1) * rows + reshape(p.iota(size=rows), (*x.shape[:-1], 1))
    return cast(y, x.dtype), experts, cast(numbers, DType.I32)


def _factor(x: Value) -> Value:
    return widened(x) if x.dtype.is_float else cast(x, DType.I32)


@operator()
def GroupedMatmulFinalizeRouting(
    x: Value,
    w: Value,
    scale: Value | None = None,
    bias: Value | None = None,
    pertoken_scale: Value | None = None,
    group_list: Value | None = None,
    shared_input: Value | None = None,
    logit: Value | None = None,
    row_index: Value | None = None,
    offset: Value | None = None,
    *,
    dtype: DType = DType.F32,
    shared_input_weight: float = 1.0,
    shared_input_offset: int = 0,
    transpose_x: bool = False,
    transpose_w: bool = False,
    output_bs: int = 0,
    group_list_type: int = 1,
    tuning_config: Sequence[int] = (0,),
) -> Value:
    """For row r of expert e, `y[row_index[r]] += (x[r] @ w[e] * scale[e] * pertoken_scale[r] + bias[e]) * logit[r]`.

    The rows of x come in the order of their experts; `group_list` holds where each expert's rows end (type 0) or
    how many it has (1). y starts as zeros, with the weighted `shared_input` from row `shared_input_offset` on.
    It has `output_bs` rows, or if that is 0 as many as x.
    """
    refuse("subtract it from the weights", offset=offset)
    check_rank(x, "x", 2, 2)
    check_rank(w, "w", 3, 3)
    if dtype is not DType.F32 or group_list_type not in (0, 1):
        raise GeError(f"dtype must be float32 and group_list_type 0 or 1, not {dtype} and {group_list_type}")
    x, w = move_axis(x, 0, 1) if transpose_x else x, move_axis(w, 1, 2) if transpose_w else w
    rows, experts, columns = x.shape[0], w.shape[0], w.shape[2]
    if group_list is None:
        require(experts, "==", 1, "without group_list, w must hold one expert")
        group_list = tensor_of([rows])
    ends = conform(cast(as_indices(group_list), DType.I64), [experts], "group_list")
    ends = p.scan(ends, reducer="add", axis=0) if group_list_type == 1 else ends
    borders = pad_axis(ends, 0, 1, 0)

    def by_expert(table: Value, role: str) -> Value:
        require(table.type.size, "==", experts * columns, f"{role} must have one number for each expert and column")
        return reshape(as_scale(table, role), (experts, columns))

    def by_row(vector: Value, role: str) -> Value:
        return along(conform(vector, [rows], role), 0, 2)

    scale, bias = scale and by_expert(scale, "scale"), bias and by_expert(bias, "bias")
    pertoken_scale = pertoken_scale and by_row(as_scale(pertoken_scale, "pertoken_scale"), "pertoken_scale")
    logit = logit and by_row(as_scale(logit, "logit"), "logit")
    targets = by_row(p.iota(size=rows) if row_index is None else as_indices(row_index), "row_index")

    def add_expert(expert: Value, y: Value) -> list[Value]:
        first = take(borders, expert, 0)
        (start,), (count,) = dims_of(first, "group_list"), dims_of(take(ends, expert, 0) - first, "group_list")
        require(start + count, "<=", rows, "group_list counts more rows than x has")

        def own(tensor: Value) -> Value:
            return slice_axis(tensor, 0, start, count)

        part = cast(matmul(_factor(own(x)), _factor(take(w, expert, 0))), DType.F32)
        part = part * take(scale, expert, 0) if scale else part
        part = part * own(pertoken_scale) if pertoken_scale else part
        part = part + take(bias, expert, 0) if bias else part
        return [p.scatter(y, part * own(logit) if logit else part, [own(targets)], axes=[0], reducer="add")]

    height = output_bs or rows
    y = full((height, columns), 0, DType.F32)
    if shared_input is not None:
        check_rank(shared_input, "shared_input", 2, 2)
        shared = conform(as_scale(shared_input, "shared_input"), (shared_input.shape[0], columns), "shared_input")
        below = height - shared_input_offset - shared.shape[0]
        for margin in (shared_input_offset, below):
            require(0, "<=", margin, "shared_input must lie inside the result, from shared_input_offset on")
        y = pad_axis(shared * shared_input_weight, 0, shared_input_offset, below)
    return repeat_for(experts, [y], add_expert)[0]
