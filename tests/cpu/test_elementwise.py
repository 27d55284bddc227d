"""Every element-wise primitive and cast, against NumPy and Python's integers."""

import math

import ml_dtypes
import numpy as np
import pytest

from cpu.harness import HOST, TARGETS, assert_same, on_every_target, run
from gecore.backends.cpu.language import elementwise
from gecore.backends.cpu.language.vector import Emitter, Ptr
from gecore.backends.cpu.toolchain import assembly
from gecore.ir.dtypes import DType

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

COMPUTED = [dtype for dtype in DType if not dtype.is_coded]
FLOATS = [dtype for dtype in DType if dtype.is_float]
COMPARISONS = {"eq": np.equal, "lt": np.less, "le": np.less_equal}
EXTREMES = {"max": np.maximum, "min": np.minimum}
LOGIC = {"not": np.invert, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
ARITHMETIC = {"neg": np.negative, "abs": np.abs, "add": np.add, "sub": np.subtract, "mul": np.multiply}
EXACT_FOR_FLOATS = {
    "div": np.divide,
    "rem": np.fmod,
    "sqrt": np.sqrt,
    "floor": np.floor,
    "ceil": np.ceil,
    "rint": np.rint,
}
UNARY = {"not", "neg", "abs", "sqrt", "floor", "ceil", "rint"}

# The table in docs/numerics.md: the oracle, and the bounds in ULP for float32 and float64.
APPROXIMATIONS = {
    "exp": (np.exp, 3, 1.5),
    "expm1": (np.expm1, 2.5, 2.5),
    "log": (np.log, 1.5, 1.5),
    "log1p": (np.log1p, 1.5, 1.5),
    "tanh": (np.tanh, 3, 3),
    "erf": (lambda x: np.vectorize(math.erf)(x.astype(np.float64)), 3, 3),
    "sin": (np.sin, 2, 3),
    "cos": (np.cos, 2, 3),
    "atan": (np.arctan, 2.5, 2.5),
    "pow": (np.power, 1, 1.5),
}


def special_values(dtype):
    if dtype is DType.BOOL:
        return np.array([False, True])
    if dtype.is_integer:
        bits = 8 * dtype.size
        values = [0, 1, 2, 3, 7, bits - 1, bits, bits + 1, 100, -1, -2, -3, dtype.lowest, dtype.highest]
        return np.array([value % 2**64 for value in values], np.uint64).astype(dtype.numpy)
    info = ml_dtypes.finfo(dtype.numpy)
    values = [0, 0.5, 1, 1.5, 2, 2.5, 3, 100, 1e4, info.smallest_subnormal, info.tiny, info.max, np.inf, np.nan]
    return np.array([sign * float(value) for value in values for sign in (1, -1)]).astype(dtype.numpy)


def random_values(dtype, size, rng):
    """Half of them any bits at all, half of them of everyday sizes."""
    if dtype is DType.BOOL:
        return rng.random(size) < 0.5
    anything = np.frombuffer(rng.bytes(size // 2 * dtype.size), dtype.numpy)
    everyday = rng.standard_normal(size - size // 2) * rng.choice([0.3, 1, 3, 40], size - size // 2)
    everyday = everyday if dtype.is_float else everyday.astype(np.int64)
    values = np.concatenate([anything, everyday.astype(dtype.numpy)])
    return np.where(values != values, np.nan, values).astype(dtype.numpy) if dtype.is_float else values


def operand_pairs(dtype, size):
    """Every pair of special values, then random ones."""
    rng = np.random.default_rng(0)
    specials = np.meshgrid(special_values(dtype), special_values(dtype))
    return [np.concatenate([grid.ravel(), random_values(dtype, size - grid.size, rng)]) for grid in specials]


def evaluate(target, lanes, operands, functions):
    """Each `function(e, *values)` over the arrays, whose length is a multiple of `lanes`."""
    size = operands[0].size
    slots = np.zeros((len(functions), size), np.uint64)
    dtypes = []

    def body(e, results, *sources):
        for slot, function in enumerate(functions.values()):
            with e.loop(0, size, lanes) as i:
                kinds = [DType.of(operand.dtype) for operand in operands]
                result = function(e, *(e.load(at.at(i, kind), kind, lanes) for at, kind in zip(sources, kinds)))
                e.store(results.at(slot * size, DType.U64).at(i, result.dtype), result)
                dtypes.append(result.dtype.numpy)

    run(target, body, slots, *operands)
    return {name: slot.view(dtype)[:size] for name, slot, dtype in zip(functions, slots, dtypes)}


def primitives(names, unary=UNARY):
    def primitive(name):
        return lambda e, *values: elementwise.apply(e, name, *(values[:1] if name in unary else values))

    return {name: primitive(name) for name in names}


def integer_oracles(dtype):
    bits = 8 * dtype.size

    def exactly(function):
        def oracle(a, b):
            results = [function(x, y) % 2**64 for x, y in zip(a.tolist(), b.tolist())]
            return np.array(results, np.uint64).astype(dtype.numpy)

        return oracle

    def divide(x, y):
        return 0 if y == 0 else abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)

    return {
        "div": exactly(divide),
        "rem": exactly(lambda x, y: x - divide(x, y) * y if y else 0),
        "pow": exactly(lambda x, y: pow(x, abs(y), 2**64) if y >= 0 or abs(x) == 1 else 0),
        "shl": exactly(lambda x, y: x << y if 0 <= y < bits else 0),
        "shr": exactly(lambda x, y: x >> (y if 0 <= y < bits else bits)),
    }


def exact_oracles(dtype):
    if dtype is DType.BOOL:
        return COMPARISONS | EXTREMES | LOGIC | {"add": np.add, "mul": np.multiply}
    return (
        COMPARISONS | EXTREMES | ARITHMETIC | (EXACT_FOR_FLOATS if dtype.is_float else LOGIC | integer_oracles(dtype))
    )


def check_exact_primitives(target, dtype, lanes):
    a, b = operand_pairs(dtype, 1536)
    oracles = exact_oracles(dtype)
    functions = primitives(oracles) | {"select": lambda e, x, y: elementwise.apply(e, "select", x < y, y, x)}
    results = evaluate(target, lanes, [a, b], functions)
    assert_same(results.pop("select"), np.where(a < b, b, a), "select")
    for name, actual in results.items():
        expected = oracles[name](a) if name in UNARY else oracles[name](a, b)
        if name in EXTREMES:  # either zero is the maximum of both
            np.testing.assert_array_equal(actual.astype(np.longdouble), expected.astype(np.longdouble), name)
        else:
            assert_same(actual, expected, name)


@on_every_target
@pytest.mark.parametrize("dtype", COMPUTED, ids=str)
def test_exact_primitives(target, dtype):
    check_exact_primitives(target, dtype, target.lanes(DType.F32))


@on_every_target
@pytest.mark.parametrize("dtype", [DType.BOOL, DType.I8, DType.U64, *FLOATS], ids=str)
def test_exact_primitives_on_scalars(target, dtype):
    check_exact_primitives(target, dtype, 1)


def ulp_errors(actual, exact):
    """Infinite where a NaN, an infinity or the sign of a zero is wrong."""
    info = ml_dtypes.finfo(actual.dtype)
    nearest = exact.astype(np.float64).astype(actual.dtype).astype(np.longdouble)
    actual = actual.astype(np.float64).astype(np.longdouble)
    exponent = np.maximum(np.frexp(exact)[1] - 1, info.minexp)
    errors = np.abs(actual - exact) / np.ldexp(np.longdouble(1), exponent - info.nmant)
    same = (np.isnan(actual) & np.isnan(nearest)) | ((actual == nearest) & (np.signbit(actual) == np.signbit(nearest)))
    return np.where(np.isfinite(nearest) & np.isfinite(actual) & (exact != 0), errors, np.where(same, 0, np.inf))


def approximation_operands(dtype, size):
    x, y = operand_pairs(dtype, size)
    rng = np.random.default_rng(1)
    info, part = ml_dtypes.finfo(dtype.numpy), size // 8
    reach = -math.log(info.smallest_subnormal) + 2
    exponents = rng.uniform(-reach, reach, part)  # up to overflow and underflow
    bases = np.exp(rng.standard_normal(part) * rng.choice([0.01, 0.3, 5], part))
    zeros_of_sine_and_cosine = np.rint(2.0 ** rng.uniform(0, 30, part)) * (math.pi / 2)
    hardest_to_reduce = np.resize([6381956970095103 * 2.0**797, 16367173 * 2.0**72, 2.0**20, -(2.0**20)], part)
    more_x = [exponents, bases, zeros_of_sine_and_cosine, hardest_to_reduce]
    more_y = [np.rint(y[-part:].astype(np.float64)), exponents / np.log(bases), y[-part:], y[-part:]]
    return [np.concatenate([v.astype(dtype.numpy) for v in parts]) for parts in ([x, *more_x], [y, *more_y])]


def approximation_errors(target, dtype, lanes, size):
    x, y = approximation_operands(dtype, size)
    results = evaluate(target, lanes, [x, y], primitives(APPROXIMATIONS, unary=APPROXIMATIONS.keys() - {"pow"}))
    x, y = (operand.astype(np.float64).astype(np.longdouble) for operand in (x, y))
    for name, (oracle, *_) in APPROXIMATIONS.items():
        errors = ulp_errors(results[name], oracle(x, y) if name == "pow" else oracle(x))
        worst = errors.argmax()
        yield name, errors[worst], f"{name} at {x[worst]}, {y[worst]} gave {results[name][worst]}"


def check_approximations(target, dtype, lanes, size):
    for name, error, where in approximation_errors(target, dtype, lanes, size):
        _, for_float32, for_float64 = APPROXIMATIONS[name]
        assert error <= {DType.F32: for_float32, DType.F64: for_float64}.get(dtype, 0.501), where


@on_every_target
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_approximations_keep_their_stated_accuracy(target, dtype):
    check_approximations(target, dtype, target.lanes(dtype), 8192)


@pytest.mark.parametrize("lanes", [1, 3])
@pytest.mark.parametrize("dtype", [DType.F16, DType.F32, DType.F64], ids=str)
def test_any_number_of_lanes(dtype, lanes):
    check_approximations(HOST, dtype, lanes, 3072)
    check_exact_primitives(HOST, dtype, lanes)


@on_every_target
def test_exp_of_a_masked_score_is_exactly_zero(target):
    x = np.resize(np.float32([-np.inf, -3e38, -10000, -105]), 16)
    assert_same(evaluate(target, 16, [x], primitives(["exp"]))["exp"], np.zeros(16, np.float32))


@pytest.mark.parametrize("dtype", [DType.F32, DType.F64], ids=str)
def test_powers_with_constant_exponents(dtype):
    x, _ = operand_pairs(dtype, 4096)
    powers = {y: lambda e, v, y=y: elementwise.apply(e, "pow", v, e.const(y, dtype)) for y in (0, 1, 2, 3, -1, 0.5)}
    for y, actual in evaluate(HOST, 4, [x], powers).items():
        assert ulp_errors(actual, np.power(x.astype(np.longdouble), np.full(x.size, y, np.longdouble))).max() <= 1.5, y


@on_every_target
def test_extremes_beside_a_constant_keep_nan(target):
    x, _ = operand_pairs(DType.F32, 1024)
    functions = {
        (name, c): lambda e, v, name=name, c=c: elementwise.apply(e, name, v, e.const(c, DType.F32))
        for name in EXTREMES
        for c in (0, 6, math.nan)
    }
    for (name, c), actual in evaluate(target, target.lanes(DType.F32), [x], functions).items():
        np.testing.assert_array_equal(actual, EXTREMES[name](x, np.float32(c)))


def test_relu_is_one_instruction_even_in_place():
    e = Emitter(TARGETS["x86-64-v3"], [Ptr], None)
    (at,) = e.parameters
    e.store(at, elementwise.apply(e, "max", e.load(at, DType.F32, 8), e.const(0, DType.F32)))
    code = assembly(e.finish(), e.target)
    assert code.count("vmaxps") == 1
    assert "vcmp" not in code


def cast_oracle(x, dtype):
    if not (DType.of(x.dtype).is_float and dtype.is_integer):
        return (x.astype(np.float32) if x.dtype == ml_dtypes.bfloat16 else x).astype(dtype.numpy)
    values = x.astype(np.float64).tolist()
    return np.array([int(min(max(v, dtype.lowest), dtype.highest)) if v == v else 0 for v in values], dtype.numpy)


@on_every_target
@pytest.mark.parametrize("source", COMPUTED, ids=str)
def test_casts(target, source):
    limits = [
        sign * (2.0**bits + step) for bits in (7, 8, 15, 16, 31, 32, 63, 64) for step in (-1, 0) for sign in (1, -1)
    ]
    # Ties of float16 and bfloat16, and their neighbours, which go wrong if they are first rounded to float32.
    ties = [2**top + 2 ** (top - bits) + step for top in (12, 30, 50, 62) for bits in (8, 11) for step in (-1, 0, 1)]
    ties = np.array(ties + [-tie for tie in ties])
    edges = [np.array(limits), ties / 2.0**40] if source.is_float else [ties]
    x = np.concatenate([operand_pairs(source, 2048)[0], *(edge.astype(source.numpy) for edge in edges)])
    functions = {dtype: lambda e, v, dtype=dtype: elementwise.cast(e, v, dtype) for dtype in COMPUTED}
    for dtype, actual in evaluate(target, target.lanes(DType.F32), [x], functions).items():
        assert_same(actual, cast_oracle(x, dtype), f"cast to {dtype}")


@on_every_target
@pytest.mark.parametrize("dtype", [DType.F16, DType.BF16], ids=str)
def test_every_narrow_float_converts_both_ways(target, dtype):
    bits = np.arange(1 << 16, dtype=np.uint16)
    wide = bits.view(dtype.numpy).astype(np.float32)
    midpoints = wide / 2 + np.roll(wide, 1) / 2
    functions = {
        "widened": lambda e, b, m: elementwise.cast(e, elementwise.bitcast(e, b, dtype), DType.F32),
        "bits": lambda e, b, m: elementwise.bitcast(e, elementwise.bitcast(e, b, dtype), DType.I16),
        "rounded": lambda e, b, m: elementwise.cast(e, m, dtype),
    }
    results = evaluate(target, target.lanes(dtype), [bits, midpoints], functions)
    assert_same(results["widened"], wide)
    assert_same(results["bits"], bits.view(np.int16))
    assert_same(results["rounded"], midpoints.astype(dtype.numpy))


@pytest.mark.parametrize("dtype", [DType.F16, DType.BF16], ids=str)
def test_narrow_floats_round_after_every_primitive(dtype):
    a, b = operand_pairs(dtype, 2048)
    chain = {"chain": lambda e, x, y: elementwise.apply(e, "sub", elementwise.apply(e, "add", x, y), x)}
    assert_same(evaluate(HOST, 8, [a, b], chain)["chain"], (a + b) - a)


def test_a_primitive_refuses_a_type_that_it_has_no_meaning_for():
    e = Emitter(HOST, [DType.I32], None)
    with pytest.raises(TypeError, match="exp is not defined for int32"):
        elementwise.apply(e, "exp", *e.parameters)
