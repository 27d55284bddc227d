"""Operators that exchange tensors between processes. Each is a host operator of `gecore.runtime.collectives`.

They have effects, so every process that runs the same graph makes the same calls in the same order. `fusion` and
`fusion_id` change nothing: each node makes its own exchange.
"""

from __future__ import annotations

from collections.abc import Sequence

from gecore.errors import GeError
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops.arrays import check_rank
from gecore.ops.declaration import operator, require
from gecore.ops.host import ResultType, call_host

_REDUCTIONS = ("sum", "max", "min", "prod")


def _exchange(kind: str, operands: Sequence[Value], results: Sequence[ResultType], **options: object) -> list[Value]:
    for name, lowest in (("rank_size", 1), ("root_rank", 0), ("dest_rank", 0), ("src_rank", 0), ("sr_tag", 0)):
        if isinstance(number := options.get(name), int) and not lowest <= number < 2**31:
            raise GeError(f"{name} must be from {lowest} to {2**31 - 1}, not {number}")
    return call_host(f"hcom:{kind}", operands, results, options=options, effects=True)


def _check_reduction(x: Value, reduction: str) -> None:
    if reduction not in _REDUCTIONS:
        raise GeError(f"the reduction must be one of {', '.join(_REDUCTIONS)}, not {reduction!r}")
    if not (x.dtype.is_float or x.dtype.is_integer):
        raise GeError(f"it cannot reduce {x.dtype}: cast that to a type with arithmetic")


@operator()
def HcomAllReduce(x: Value, *, reduction: str, group: str, fusion: int = 1, fusion_id: int = -1) -> Value:
    """The "sum", "max", "min" or "prod" of every rank's x."""
    _check_reduction(x, reduction)
    return _exchange("HcomAllReduce", [x], [(x.dtype, x.shape)], reduction=reduction, group=group)[0]


@operator()
def HcomAllGather(x: Value, *, rank_size: int, group: str, fusion: int = 0, fusion_id: int = -1) -> Value:
    """Every rank's x, joined along axis 0 in the order of the ranks. Scalars make a vector."""
    rows, *others = x.shape or (1,)
    shape = (rows * rank_size, *others)
    return _exchange("HcomAllGather", [x], [(x.dtype, shape)], rank_size=rank_size, group=group)[0]


@operator()
def HcomReduceScatter(
    x: Value, *, reduction: str, fusion: int = 0, fusion_id: int = -1, group: str, rank_size: int
) -> Value:
    """This rank's equal part, along axis 0, of what HcomAllReduce gives."""
    _check_reduction(x, reduction)
    check_rank(x, "x", 1)
    ranks = max(rank_size, 1)  # a smaller one is refused below
    require(x.shape[0] % ranks, "==", 0, f"axis 0 must divide among {rank_size} ranks without a remainder")
    result = x.dtype, (x.shape[0] // ranks, *x.shape[1:])
    return _exchange("HcomReduceScatter", [x], [result], reduction=reduction, rank_size=rank_size, group=group)[0]


@operator("y*")
def HcomBroadcast(
    x: Sequence[Value], *, root_rank: int, group: str, fusion: int = 0, fusion_id: int = -1
) -> tuple[Value, ...]:
    """The tensors of the rank `root_rank`. Those of the others give only their types and shapes."""
    results = [(each.dtype, each.shape) for each in x]
    return tuple(_exchange("HcomBroadcast", x, results, root_rank=root_rank, group=group))


@operator()
def HcomAllToAll(x: Value, *, group: str) -> Value:
    """The elements of x make one equal part for each rank. Part i of the result is what rank i had for this one."""
    return _exchange("HcomAllToAll", [x], [(x.dtype, x.shape)], group=group)[0]


@operator("")
def HcomSend(x: Value, *, group: str, sr_tag: int, dest_rank: int) -> None:
    """Gives x to the HcomReceive of the same tag on the rank `dest_rank`, and waits until that has taken it."""
    _exchange("HcomSend", [x], [], sr_tag=sr_tag, dest_rank=dest_rank, group=group)


@operator()
def HcomReceive(*, group: str, sr_tag: int, src_rank: int, shape: Sequence[int], dtype: DType) -> Value:
    """What the HcomSend of the same tag on the rank `src_rank` gives. A size of -1 is the sender's."""
    if min(shape, default=0) < -1:
        raise GeError(f"each size must be -1 or more, but the shape is {list(shape)}")
    result = dtype, [None if size == -1 else size for size in shape]
    return _exchange("HcomReceive", [], [result], sr_tag=sr_tag, src_rank=src_rank, group=group)[0]
