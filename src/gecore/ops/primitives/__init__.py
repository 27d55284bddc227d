"""The primitives: all that a planner or a back end has to know. Use them as `p.add`, `p.reshape` and so on."""

from gecore.ops.primitives.elementwise import (
    Elementwise, abs_, add, and_, atan, bitcast, cast, ceil, common_shape, cos, div, eq, erf, exp, expm1, fit, floor,
    is_elementwise, le, log, log1p, lt, maximum, minimum, mul, neg, not_, or_, pow_, rem, rint, scalar, select, shl,
    shr, sin, sqrt, sub, tanh, xor,
)  # fmt: skip
from gecore.ops.primitives.indexing import argsort, gather, scatter
from gecore.ops.primitives.reductions import Reducer, conv, identity, matmul, reduce, scan, window
from gecore.ops.primitives.views import bind, broadcast, concat, const, copy, dims, iota, pad, reshape, slice_, transpose

__all__ = [
    "Elementwise", "Reducer", "abs_", "add", "and_", "argsort", "atan", "bind", "bitcast", "broadcast", "cast", "ceil",
    "common_shape", "concat", "const", "conv", "copy", "cos", "dims", "div", "eq", "erf", "exp", "expm1", "fit",
    "floor", "gather", "identity", "iota", "is_elementwise", "le", "log", "log1p", "lt", "matmul", "maximum",
    "minimum", "mul", "neg", "not_", "or_", "pad", "pow_", "reduce", "rem", "reshape", "rint", "scalar", "scan",
    "scatter", "select", "shl", "shr", "sin", "slice_", "sqrt", "sub", "tanh", "transpose", "window", "xor",
]  # fmt: skip
