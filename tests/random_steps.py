"""The steps that random graphs grow by. Each takes the `Maker`, adds a few primitives and gives their result."""

import numpy as np

from gecore.ir.dtypes import DType
from gecore.ir.symbolic import as_symbol, ceil_div, evaluate, maximum, minimum, product
from gecore.ops import primitives as p
from random_values import Unsuitable

STEPS = {}  # each with its weight
REDUCERS = ["add", "add", "add", "max", "max", "min", "mul"]
NOT_SCALAR = range(1, 6)


def step(weight):
    def register(function):
        STEPS[function] = weight
        return function

    return register


def is_float(dtype):
    return dtype.is_float


def is_wide_float(dtype):
    return dtype in (DType.F32, DType.F64)


def is_number(dtype):
    return dtype is not DType.BOOL


def _operand_for(m, x, dtype=None):
    """A tensor that broadcasts with x, in either direction."""
    kept = m.random.choice([1, 1, 0.6, 0.3, 0])
    shape = [size if m.chance(kept) else 1 for size in x.shape]
    shape = [m.size() if size == 1 and m.chance(0.15) else chosen for size, chosen in zip(x.shape, shape)]
    return m.partner(shape[m.chance(0.15) :], dtype or x.dtype)


def _along(x, axis, size):
    return (*x.shape[:axis], size, *x.shape[axis + 1 :])


def _some_axes(m, x):
    return sorted(m.random.sample(range(x.rank), min(x.rank, m.random.choice([1, 1, 1, 2, 2, 3, 5]))))


# Element-wise work


@step(7)
def unary(m, x=None):
    x = x or m.tensor()
    if not x.dtype.is_float:
        return m.random.choice([p.not_, p.neg, p.abs_] if is_number(x.dtype) else [p.not_])(x)
    if m.chance(0.2):
        return m.random.choice([p.sqrt, p.log, p.log1p])(p.abs_(x) + 0.5)
    smooth = [p.neg, p.abs_, p.exp, p.expm1, p.tanh, p.tanh, p.erf, p.sin, p.cos, p.atan]
    return m.random.choice([*smooth, p.floor, p.ceil, p.rint, lambda x: p.maximum(x, 0)])(x)


@step(12)
def binary(m, x=None):
    x = x or m.tensor()
    y = _operand_for(m, x)
    kinds = [p.add, p.add, p.mul, p.mul, p.maximum, p.minimum]
    kinds += [p.sub, p.sub, p.div, p.rem] * is_number(x.dtype) + [p.and_, p.or_, p.xor] * (not x.dtype.is_float)
    kind = m.random.choice(kinds + [p.shl, p.shr, p.pow_] * x.dtype.is_integer)
    if kind in (p.div, p.rem) and x.dtype.is_float:
        return kind(x, p.abs_(y) + 0.75)
    return kind(x, y) if m.chance(0.7) else kind(y, x)


@step(5)
def with_a_number(m):
    """The numbers are those that algebraic rules look for, and their neighbours."""
    x = m.tensor(where=is_number)
    for _ in range(m.random.choice([1, 1, 2, 3])):
        kind = m.random.choice([p.add, p.sub, p.mul, p.div, p.pow_, p.maximum, p.minimum])
        number = m.random.choice([0, 1, 1, 2, 3] + [-1, 0.5, -0.0] * x.dtype.is_float)
        if x.dtype.is_float and kind is p.pow_ and number in (-1, 0.5):
            x = p.abs_(x) + 0.5
        x = kind(x, (number or 4) if kind is p.div else number)
    return x


@step(3)
def compare_and_select(m):
    x = m.tensor(exact=True)
    condition = m.random.choice([p.eq, p.lt, p.le])(x, _operand_for(m, x))
    return condition if m.chance(0.3) else p.select(condition, x, _operand_for(m, x))


@step(1.5)
def mask(m):
    x = m.tensor()
    hidden = m.random.choice([-np.inf, np.inf, np.nan]) if x.dtype.is_float and m.chance(0.4) else _operand_for(m, x)
    return p.select(_operand_for(m, x, DType.BOOL), x, hidden)


@step(4)
def cast(m):
    x = m.tensor()
    if x.dtype.is_integer and m.chance(0.15):
        return p.bitcast(x, dtype=m.dtype(lambda dtype: dtype.is_integer and dtype.size == x.dtype.size))
    y = p.cast(x, dtype=m.dtype() if m.chance(0.4) else m.dtype(lambda dtype: dtype is not DType.F32))
    return p.cast(y, dtype=m.random.choice([x.dtype, m.dtype()])) if m.chance(0.3) else y


# Views


@step(5)
def reshape(m, x=None):
    x = x or m.tensor()
    shape = list(x.shape)
    for _ in range(m.random.randint(1, 2)):
        axis, kind = m.random.randint(0, len(shape)), m.random.random()
        sizes = shape[axis : axis + 2]
        divisors = [d for d in (2, 3, 4, 8, 11, 13) if sizes and sizes[0] % d == 0]
        if kind < 0.35 and divisors:
            divisor = m.random.choice(divisors)
            shape[axis : axis + 1] = m.random.sample([divisor, sizes[0] // divisor], 2)
        elif kind < 0.7:
            shape[axis : axis + 2] = [product(sizes)]
        elif kind < 0.8:
            shape[axis : axis + 2] = sizes[::-1]
        else:
            shape = [size for size in shape if size != 1 or m.chance(0.5)]
            shape.insert(axis, 1)
    return p.reshape(x, shape=shape if len(shape) < 6 else [x.type.size])


@step(5)
def transpose(m, x=None):
    x = x or m.tensor(range(2, 6))
    perm = m.random.sample(range(x.rank), x.rank)
    y = p.transpose(x, perm=perm)
    if m.chance(0.25):
        return p.transpose(m.random.choice([unary, binary])(m, y), perm=[perm.index(axis) for axis in range(x.rank)])
    return y


@step(2.5)
def broadcast(m):
    x = m.tensor(range(5))
    if 1 not in x.shape:
        axis = m.random.randint(0, x.rank)
        x = p.reshape(x, shape=(*x.shape[:axis], 1, *x.shape[axis:]))
    return p.broadcast(x, shape=[m.known_size() if size == 1 and m.chance(0.8) else size for size in x.shape])


@step(5)
def slice_(m, x=None):
    x = x or m.tensor(NOT_SCALAR)
    starts, steps, sizes = [0] * x.rank, [1] * x.rank, list(x.shape)
    for axis in _some_axes(m, x):
        extent, stride = x.shape[axis], m.random.choice([1, 1, 1, 2, 3])
        skipped = m.random.choice([0, 0, minimum(1, maximum(extent - 1, 0)), extent // 3, extent // 2])
        sizes[axis] = ceil_div(extent - skipped, stride)
        if m.chance(0.3):
            sizes[axis] = minimum(sizes[axis], m.size(static=True))
        starts[axis], steps[axis] = (skipped, stride) if m.chance(0.7) else (extent - 1 - skipped, -stride)
    return p.slice_(x, starts=starts, steps=steps, sizes=sizes)


@step(4)
def concat(m):
    x = m.tensor(NOT_SCALAR)
    axis = m.random.randrange(x.rank)
    parts = [x]
    for _ in range(m.random.choice([0, 1, 1, 1, 1, 2, 3])):
        size = m.random.choice([x.shape[axis], m.size(), m.size()])
        parts.append(unary(m, x) if m.chance(0.2) else m.partner(_along(x, axis, size), x.dtype))
    joined = p.concat(m.random.sample(parts, len(parts)), axis=axis)
    return slice_(m, joined) if m.chance(0.15) else joined


@step(2.5)
def pad(m, x=None, axes=None, fill=None):
    x = x or m.tensor(NOT_SCALAR)
    widths = [(0, 0)] * x.rank
    for axis in axes or _some_axes(m, x):
        widths[axis] = (m.random.randint(0, 2), m.random.choice([0, 1, 1, 3, m.known_size()]))
    return p.pad(x, m.partner((), x.dtype, constant=0.8) if fill is None else p.scalar(fill, x.dtype), widths=widths)


# Reductions


@step(5)
def reduce(m):
    x = m.tensor(NOT_SCALAR)
    y = p.reduce(x, reducer=m.random.choice(REDUCERS), axes=_some_axes(m, x))
    return p.reshape(y, shape=[size for size in y.shape if size != 1]) if m.chance(0.3) else y


@step(1.5)
def scan(m):
    x = m.tensor(NOT_SCALAR)
    return p.scan(x, reducer=m.random.choice(REDUCERS), axis=m.random.randrange(x.rank))


@step(2)
def softmax(m):
    x = m.tensor(NOT_SCALAR, is_wide_float)
    axes = [x.rank - 1] if m.chance(0.6) else _some_axes(m, x)
    shifted = x - p.reduce(x, reducer="max", axes=axes)
    powers = p.exp(shifted)
    total = p.reduce(powers, reducer="add", axes=axes)
    return powers / total if m.chance(0.8) else shifted - p.log(total)


@step(2)
def normalise(m):
    x = m.tensor(NOT_SCALAR, is_wide_float)
    axes = [x.rank - 1] if m.chance(0.6) else _some_axes(m, x)
    count = maximum(product(x.shape[axis] for axis in axes), 1)
    if m.chance(0.6):
        x = x - p.reduce(x, reducer="add", axes=axes) / count
    y = x / p.sqrt(p.reduce(x * x, reducer="add", axes=axes) / count + 0.25)
    return y * _operand_for(m, y) if m.chance(0.5) else y


# Products and windows


def _epilogue(m, y, channel_axis):
    """Biases, batch norms, activations and residuals."""
    for _ in range(m.random.choice([0, 0, 1, 1, 2, 3, 4])):
        channels = [size if axis == channel_axis % y.rank else 1 for axis, size in enumerate(y.shape)]
        if m.chance(0.65):
            y = m.random.choice([p.add, p.add, p.mul, p.sub])(y, m.partner(channels, y.dtype, constant=0.9))
        else:
            y, channel_axis = m.random.choice([unary, unary, binary, reshape, transpose])(m, y), -1
            if not y.rank:
                break
    return y


@step(9)
def matmul(m):
    x = m.tensor(range(2, 6), is_number if m.chance(0.2) else is_float)
    batch = [m.size() if size == 1 and m.chance(0.2) else size for size in x.shape[:-2]]
    batch = [size if m.chance(0.7) else 1 for size in batch] if m.chance(0.5) else [1] * len(batch)
    swap = [*range(x.rank - 2), x.rank - 1, x.rank - 2]
    if m.chance(0.15):
        x = p.transpose(x, perm=swap)
    on_the_left = m.chance(0.8)
    matrix = [x.shape[-1], m.size()] if on_the_left else [m.size(), x.shape[-2]]
    if m.chance(0.3):
        other = p.transpose(m.partner(batch + matrix[::-1], x.dtype, constant=0.6), perm=swap)
    else:
        other = m.partner(batch + matrix, x.dtype, constant=0.6)
    return _epilogue(m, p.matmul(x, other) if on_the_left else p.matmul(other, x), -1)


def _image(m, where):
    if m.chance(0.6) and any(x.rank >= 3 and where(x.dtype) for x in m.pool):
        return m.tensor(range(3, 6), where)
    spatial = [m.size() if m.chance(0.5) else m.random.randint(3, 9) for _ in range(m.random.choice([1, 2, 2, 2, 3]))]
    return m.input([m.random.choice([1, 1, 2, m.size()]), m.size(static=True), *spatial], m.dtype(where))


def _window_geometry(m, x, fill):
    """x, perhaps padded, the window's sizes, and the other attributes."""
    if m.chance(0.15):
        x = pad(m, x, range(2, x.rank), fill if m.chance(0.7) else None)
    sizes, attrs = [], {"strides": [], "pads": [], "dilations": []}
    pointwise = m.chance(0.15)
    for extent in x.shape[2:]:
        size, dilation = 1 if pointwise else m.random.choice([1, 2, 3, 3, 3, 5]), m.random.choice([1, 1, 1, 2])
        stride, reach = m.random.choice([1, 1, 1, 2, 2, 3]), (size - 1) * dilation + 1
        before, after = m.random.choice([(0, 0), (reach // 2, reach // 2), (m.random.randint(0, 2), 1)])
        # The smallest feed decides: a fixed size leaves room for one window, and a symbolic one for none at least.
        smallest = min(evaluate(extent, values) for values in m.tracer.sizes)
        after += max(reach - smallest - before - after - (0 if isinstance(extent, int) else stride), 0)
        sizes.append(size)
        for name, value in zip(attrs, (stride, (before, after), dilation)):
            attrs[name].append(value)
    return x, sizes, attrs


@step(7)
def conv(m):
    x, sizes, attrs = _window_geometry(m, _image(m, is_number if m.chance(0.15) else is_float), 0)
    channels = x.shape[1]
    if not isinstance(channels, int):
        raise Unsuitable
    groups = m.random.choice([1, 1, channels or 1, m.random.choice([d for d in (1, 2, 3, 4) if channels % d == 0])])
    per_group = m.random.choice([1, 1, 1, 2]) if groups == channels > 1 else m.size(static=True)
    weights = m.partner([groups * per_group, channels // groups, *sizes], x.dtype, constant=0.85)
    return _epilogue(m, p.conv(x, weights, groups=groups, **attrs), 1)


@step(3)
def window(m):
    x, reducer = _image(m, is_number), m.random.choice(REDUCERS)
    x, sizes, attrs = _window_geometry(m, x, p.identity(reducer, x.dtype))
    return p.window(x, reducer=reducer, sizes=sizes, **attrs)


# Indices and sizes as data


def _indices(m, shape, extent):
    """Valid places along an axis, negative ones too. A feed that has none to offer fails the step."""
    dtype = m.random.choice([DType.I32, DType.I64])
    if all(isinstance(size, int) for size in (*shape, extent)) and extent and m.chance(0.5):
        places = m.numbers.integers(-extent, extent, m.tracer.shapes(shape)[0])
        if m.chance(0.5):
            places = (places.flat[0:1].sum() + np.arange(places.size).reshape(places.shape)) % extent
        return p.const(value=np.asarray(places).astype(dtype.numpy))
    if not all(isinstance(size, int) or as_symbol(size) in m.symbols for size in shape):
        shape = [size if isinstance(size, int) else 1 for size in shape]

    def places(concrete, sizes):
        limit = max(evaluate(extent, sizes), 1)
        return m.numbers.integers(-limit, limit, concrete)

    return m.input(shape, dtype, places)


@step(4)
def gather(m):
    x = m.tensor(NOT_SCALAR)
    axes = _some_axes(m, x)[:2]
    varying = m.random.choice([0, 0, 0.5, 1])  # how many of the other axes the indices vary along
    shape = [
        m.random.choice([1, m.size(), m.size()]) if axis in axes or size == 1 else size if m.chance(varying) else 1
        for axis, size in enumerate(x.shape)
    ]
    return p.gather(x, [_indices(m, shape, x.shape[axis]) for axis in axes], axes=axes)


@step(2)
def scatter(m):
    x = m.tensor(NOT_SCALAR)
    axes = _some_axes(m, x)[:2]
    shape = [
        m.size() if axis in axes else minimum(size, 2) if m.chance(0.2) else size for axis, size in enumerate(x.shape)
    ]
    indices = [
        _indices(m, [size if other in axes or m.chance(0.5) else 1 for other, size in enumerate(shape)], x.shape[axis])
        for axis in axes
    ]
    reducer = m.random.choice(["set", "set", "set", *REDUCERS])
    return p.scatter(x, m.partner(shape, x.dtype), indices, axes=axes, reducer=reducer)


@step(1.5)
def argsort(m):
    x = m.tensor(NOT_SCALAR, exact=True)
    axis = m.random.randrange(x.rank)
    order = p.argsort(x, axis=axis, descending=m.chance(0.5))
    return p.gather(x, [order], axes=[axis]) if m.chance(0.5) else order


@step(1.5)
def iota(m):
    x = m.tensor(NOT_SCALAR, is_number)
    axis = m.random.randrange(x.rank)
    places = p.reshape(p.iota(size=x.shape[axis]), shape=[size if a == axis else 1 for a, size in enumerate(x.shape)])
    return x + p.cast(places, dtype=x.dtype) if m.chance(0.6) else p.select(places < x.shape[axis] // 2, x, 0)


@step(1)
def shape_as_data(m):
    x = m.tensor(NOT_SCALAR)
    if not x.type.symbols:
        raise Unsuitable
    sizes = p.dims(value=np.array(x.shape, dtype=object), dtype=DType.I64)
    return sizes if m.chance(0.4) else binary(m, sizes)


@step(2)
def size_from_data(m):
    """As many elements of an axis as a tensor has positive ones, like NonZero or Compress. Sometimes bound twice."""
    if not m.symbols:
        raise Unsuitable
    x, counted = m.tensor(NOT_SCALAR), m.tensor(NOT_SCALAR, is_number, exact=True)
    axis = m.random.randrange(x.rank)
    count = p.reduce(p.cast(counted > 0, dtype=DType.I64), reducer="add", axes=list(range(counted.rank)))
    count = p.reshape(p.rem(count, 7), shape=(1,))
    parts = []
    for _ in range(m.random.choice([1, 1, 2])):
        symbol = m.builder.new_symbol()
        p.bind(count, binds=[symbol])
        sizes = _along(x, axis, minimum(symbol.dim, x.shape[axis]))
        parts.append(p.slice_(x, starts=[0] * x.rank, steps=[1] * x.rank, sizes=sizes))
    return parts[0] if len(parts) == 1 else p.concat(parts, axis=axis)
