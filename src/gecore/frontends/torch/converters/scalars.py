"""Python's arithmetic on sizes and on what `item()` gives, and the checks that PyTorch adds on those."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from gecore.errors import GeError
from gecore.frontends.torch.converters.elementwise import COMPARISONS, floor_divide
from gecore.frontends.torch.converters.operands import Scalar, as_tensor, axis_in
from gecore.frontends.torch.registry import aten, converts
from gecore.frontends.torch.tensors import expression, is_dense, memory_order, type_of
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ir.symbolic import Dim, product
from gecore.ops import primitives as p
from gecore.ops.arithmetic import Ceil, Floor, Log, Round, floor_remainder
from gecore.ops.arrays import scalar_of
from gecore.ops.known import require_all

_ARITHMETIC: dict[str, Callable[..., Value]] = {
    "_operator.abs": p.abs_,
    "_operator.add": p.add,
    "_operator.and_ torch.fx.experimental.sym_node.bitwise_and": p.and_,
    "_operator.floordiv": floor_divide,
    "_operator.lshift": p.shl,
    "_operator.mod": floor_remainder,
    "_operator.mul": p.mul,
    "_operator.neg": p.neg,
    "_operator.not_ torch.sym_not": p.not_,
    "_operator.or_ torch.fx.experimental.sym_node.bitwise_or": p.or_,
    "_operator.pos torch.sym_float torch.sym_int math.trunc": lambda x: x,
    "_operator.pow math.pow": p.pow_,
    "_operator.rshift": p.shr,
    "_operator.sub": p.sub,
    "_operator.truediv": p.div,
    "_operator.xor": p.xor,
    "builtins.round": lambda x: Round(x),
    "math.ceil": lambda x: Ceil(x),
    "math.floor": lambda x: Floor(x),
    "math.sqrt torch._sym_sqrt": p.sqrt,
    "torch._sym_log2": lambda x: Log(x, base=2.0),
    "torch.sym_max builtins.max": p.maximum,
    "torch.sym_min builtins.min": p.minimum,
    **{f"_operator.{name}": compare for name, compare in COMPARISONS.items()},
}
_BY_WIDTH = (DType.BOOL, DType.I64, DType.F64)


def _apply(function: Callable[..., Value], *operands: Scalar, dtype: DType, meta_inputs: Sequence[Any]) -> Value:
    common = max(dtype, *map(type_of, meta_inputs), key=_BY_WIDTH.index)
    return function(*(as_tensor(x, common) for x in operands))


for _names, _function in _ARITHMETIC.items():
    converts(_names)(partial(_apply, _function))


@converts("torch.sym_sum")
def _sum(terms: Sequence[Scalar], *, dtype: DType) -> Value:
    return functools.reduce(p.add, (as_tensor(term, dtype) for term in terms))


@converts("torch.sym_ite")
def _choose(condition: Scalar, a: Scalar, b: Scalar, *, dtype: DType) -> Value:
    return p.select(as_tensor(condition, DType.BOOL), as_tensor(a, dtype), as_tensor(b, dtype))


@aten("_local_scalar_dense")
def _item(x: Value) -> Value:
    return scalar_of(x, "the tensor")


@aten("sym_size.int")
def _size(x: Value, dim: int) -> Dim:
    return x.shape[dim]


@aten("sym_numel")
def _count(x: Value) -> Dim:
    return x.type.size


@aten("sym_stride.int")
def _stride(x: Value, dim: int, *, meta_inputs: Sequence[Any]) -> Dim:
    if not is_dense(meta_inputs[0]):
        raise GeError("the tensor has gaps")
    order = memory_order(meta_inputs[0])
    return product(x.shape[axis] for axis in order[order.index(axis_in(x, dim)) + 1 :])


@aten("sym_storage_offset sym_is_contiguous")
def _fact_of_layout(*_: object, meta_outputs: Any) -> Any:
    fact = expression(meta_outputs)
    if fact.free_symbols:
        raise GeError("it depends on where a tensor lies in its storage")
    return int(fact) if fact.is_Integer else bool(fact)


@aten("_assert_scalar _assert_async")
def _assert(holds: Scalar, message: str = "an assertion has failed") -> None:
    require_all(as_tensor(holds, DType.BOOL), message)


@aten("sym_constrain_range sym_constrain_range_for_size _assert_tensor_metadata")
def _note_for_tracing(*args: object, **kwargs: object) -> None:
    """Types are static here, and a range comes with assertions of its own."""
