"""The element-wise primitives in Triton, with the meanings of docs/numerics.md.

Triton's own float32 `/`, `sqrt` and `exp` are approximations, so these use the rounded ones and libdevice.
"""

from __future__ import annotations

from gecore.backends.cuda.kernels.program import Program, Val, type_name
from gecore.ir.dtypes import DType

_NARROW_FLOATS = (DType.F16, DType.BF16)
_COMPARISONS = {"eq": "{0} == {1}", "lt": "{0} < {1}", "le": "{0} <= {1}"}
_ARITHMETIC = {"add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "abs": "tl.abs({0})"}
_LOGIC = {"not": "~{0}", "and": "{0} & {1}", "or": "{0} | {1}", "xor": "{0} ^ {1}"}
_BOOL_RULES = {
    **_LOGIC,
    **dict.fromkeys(("add", "max"), _LOGIC["or"]),
    **dict.fromkeys(("mul", "min"), _LOGIC["and"]),
    "eq": "~({0} ^ {1})",
    "lt": "~{0} & {1}",
    "le": "~{0} | {1}",
}
_INTEGER_RULES = {
    **_COMPARISONS,
    **_ARITHMETIC,
    **_LOGIC,
    "neg": "-{0}",
    "max": "tl.maximum({0}, {1})",
    "min": "tl.minimum({0}, {1})",
}
_FLOAT_RULES = {
    **_COMPARISONS,
    **_ARITHMETIC,
    "neg": "{0} * -1.0",  # Triton subtracts from 0, which loses the sign of a zero
    "div": "{0} / {1}",
    "sqrt": "tl.sqrt({0})",
    "max": "tl.maximum({0}, {1}, propagate_nan=tl.PropagateNan.ALL)",
    "min": "tl.minimum({0}, {1}, propagate_nan=tl.PropagateNan.ALL)",
    "floor": "tl.floor({0})",
    "ceil": "tl.ceil({0})",
    "rem": "libdevice.fmod({0}, {1})",
    "pow": "libdevice.pow({0}, {1})",
    **{
        name: f"libdevice.{name}({{0}})"
        for name in ("rint", "exp", "expm1", "log", "log1p", "tanh", "erf", "sin", "cos", "atan")
    },
}
_FLOAT32_RULES = _FLOAT_RULES | {"div": "tl.div_rn({0}, {1})", "sqrt": "tl.sqrt_rn({0})"}


def sum_type(dtype: DType) -> DType:
    """The type in which a reduction of `dtype` is kept."""
    if dtype.size >= 4:
        return dtype
    return DType.F32 if dtype.is_float else DType.I32


def apply(program: Program, op: str, *operands: Val) -> Val:
    """The primitive `op` on operands of one type."""
    dtype = operands[-1].dtype
    if op == "select":
        return program.define("tl.where({}, {}, {})".format(*operands), dtype, *operands)
    if dtype in _NARROW_FLOATS:
        result = apply(program, op, *(program.convert(x, DType.F32) for x in operands))
        return result if op in _COMPARISONS else program.convert(result, dtype)
    if dtype.is_integer and op in ("div", "rem"):
        return _divide(program, op, *operands)
    if dtype.is_integer and op in ("shl", "shr"):
        return _shift(program, op, *operands)
    if dtype.is_integer and op == "pow":
        return _power(program, *operands)
    if dtype.is_integer and op == "not":  # Triton's interpreter fails on the ~ of an unsigned number
        return apply(program, "xor", *operands, program.constant(-1 if dtype.is_signed else dtype.highest, dtype))
    floats = _FLOAT32_RULES if dtype is DType.F32 else _FLOAT_RULES
    rules = floats if dtype.is_float else _INTEGER_RULES if dtype.is_integer else _BOOL_RULES
    return program.define(rules[op].format(*operands), DType.BOOL if op in _COMPARISONS else dtype, *operands)


def cast(program: Program, value: Val, dtype: DType) -> Val:
    """`value` as `dtype`. A float becomes an integer by truncating and saturating, and NaN becomes 0."""
    if value.dtype is dtype:
        return value
    if value.dtype in _NARROW_FLOATS or (dtype in _NARROW_FLOATS and value.dtype.size < 4):
        value = program.convert(value, DType.F32)
    if dtype is DType.BOOL:
        return program.define(f"~({value} == 0)", dtype, value)
    if not (value.dtype.is_float and dtype.is_integer):
        return program.convert(value, dtype)
    # The highest value may not be a float, but the next one is.
    low, high = (program.constant(limit, value.dtype) for limit in (dtype.lowest, dtype.highest + 1))
    lowest, highest = (program.constant(limit, dtype) for limit in (dtype.lowest, dtype.highest))
    inside = f"tl.where(({value} > {low}) & ({value} < {high}), {value}, 0.0).to({type_name(dtype)})"
    text = f"tl.where({value} >= {high}, {highest}, tl.where({value} <= {low}, {lowest}, {inside}))"
    return program.define(text, dtype, value)


def bitcast(program: Program, value: Val, dtype: DType) -> Val:
    """The value of `dtype`, which has the same size, with the same bytes in memory."""
    return program.define(f"{value}.to({type_name(dtype)}, bitcast=True)", dtype, value)


def _divide(program: Program, op: str, a: Val, b: Val) -> Val:
    """LLVM leaves a division by 0 undefined, and that of the lowest value by -1."""
    zero, one = program.constant(0, a.dtype), program.constant(1, a.dtype)
    harmful = f"({b} == 0) | ({b} == -1)" if a.dtype.is_signed else f"{b} == 0"
    divisor = program.define(f"tl.where({harmful}, {one}, {b})", a.dtype, b)
    if op == "rem":
        return program.define(f"{a} % {divisor}", a.dtype, a, b)
    quotient = f"tl.where({b} == -1, -{a}, {a} // {divisor})" if a.dtype.is_signed else f"{a} // {divisor}"
    return program.define(f"tl.where({b} == 0, {zero}, {quotient})", a.dtype, a, b)


def _shift(program: Program, op: str, a: Val, count: Val) -> Val:
    zero, last = program.constant(0, a.dtype), program.constant(a.dtype.bits - 1, a.dtype)
    inside = program.define(f"({count} >= {zero}) & ({count} <= {last})", DType.BOOL, count)
    shifted = f"{a} {'<<' if op == 'shl' else '>>'} tl.where({inside}, {count}, {last})"
    keeps_sign = op == "shr" and a.dtype.is_signed
    return program.define(shifted if keeps_sign else f"tl.where({inside}, {shifted}, {zero})", a.dtype, a, count)


def _power(program: Program, base: Val, exponent: Val) -> Val:
    """With a negative exponent only the bases 1 and -1 survive, and for them its parity decides."""
    dtype, zero, one = base.dtype, program.constant(0, base.dtype), program.constant(1, base.dtype)
    negative = program.define(f"{exponent} < {zero}", DType.BOOL, exponent)
    remaining = program.define(f"tl.where({negative}, {exponent} & {one}, {exponent})", dtype, exponent)
    square = program.define(f"{base} * {one}", dtype, base)
    product = program.define(f"tl.where({negative} & (tl.abs({base}) != {one}), {zero}, {one})", dtype, base, exponent)
    with program.loop(dtype.bits, 1):
        program.write(f"{product} = {product} * tl.where(({remaining} & {one}) != 0, {square}, {one})")
        program.write(f"{square} = {square} * {square}")
        program.write(f"{remaining} = {remaining} >> {one}")
    return product
