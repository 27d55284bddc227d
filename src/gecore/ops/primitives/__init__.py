"""The primitives: all that a planner or a back end has to know. Use them as `p.add`, `p.reshape` and so on."""

from gecore.ops.primitives.control import cond, loop
from gecore.ops.primitives.elementwise import (
    Elementwise,
    abs_,
    add,
    and_,
    atan,
    bitcast,
    cast,
    ceil,
    common_shape,
    cos,
    div,
    eq,
    erf,
    exp,
    expm1,
    fit,
    floor,
    is_elementwise,
    le,
    log,
    log1p,
    lt,
    maximum,
    minimum,
    mul,
    neg,
    not_,
    or_,
    pow_,
    rem,
    rint,
    scalar,
    select,
    shl,
    shr,
    sin,
    sqrt,
    sub,
    tanh,
    xor,
)  # fmt: skip
from gecore.ops.primitives.host import host
from gecore.ops.primitives.indexing import argsort, gather, scatter
from gecore.ops.primitives.kernel import kernel
from gecore.ops.primitives.reductions import Reducer, conv, identity, matmul, reduce, scan, window
from gecore.ops.primitives.views import (
    bind,
    broadcast,
    concat,
    const,
    copy,
    dims,
    iota,
    packed,
    pad,
    reshape,
    seed,
    slice_,
    transpose,
)  # fmt: skip

__all__ = [
    "Elementwise", "Reducer", "abs_", "add", "and_", "argsort", "atan", "bind", "bitcast", "broadcast", "cast", "ceil",
    "common_shape", "concat", "cond", "const", "conv", "copy", "cos", "dims", "div", "eq", "erf", "exp", "expm1", "fit",
    "floor", "gather", "host", "identity", "iota", "is_elementwise", "kernel", "le", "log", "log1p", "loop", "lt",
    "matmul", "maximum", "minimum", "mul", "neg", "not_", "or_", "packed", "pad", "pow_", "reduce", "rem", "reshape",
    "rint", "scalar", "scan", "scatter", "seed", "select", "shl", "shr", "sin", "slice_", "sqrt", "sub", "tanh",
    "transpose", "window", "xor",
]  # fmt: skip
