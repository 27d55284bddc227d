"""Products of bytes, int16 and bfloat16 in all the shapes that their kernels tell apart.

Integer results are exact. The floats have so few bits that bfloat16 holds them, and float32 every sum.
"""

from functools import partial

import numpy as np

from gecore.ir.dtypes import DType
from gecore.ir.graph import Graph
from gecore.ir.symbolic import Symbol
from gecore.ir.types import TensorType
from gecore.ops import primitives as p
from gecore.ops.declaration import Builder
from gecore.ops.onnx.quantisation import ConvInteger, MatMulInteger
from gecore.ops.onnx.windows import Conv
from gecore.ops.products import matmul

U8, I8, F32, BF16 = DType.U8, DType.I8, DType.F32, DType.BF16
ROWS, LENGTH = Symbol("rows", 0, 400).dim, Symbol("length", 1, 300).dim
OPEN_SIZES = [
    {"rows": 1, "length": 1},
    {"rows": 37, "length": 67},
    {"rows": 0, "length": 2},
    {"rows": 50, "length": 128},
]


def numbers(rng, dtype, shape):
    if dtype.is_float:
        return rng.integers(-3, 4, shape).astype(dtype.numpy)
    return rng.integers(dtype.lowest, dtype.highest, shape, dtype.numpy, endpoint=True)


class Case:
    """A graph under construction."""

    def __init__(self, seed):
        self.rng, self.graph = np.random.default_rng(seed), Graph()

    def input(self, dtype, *shape):
        return self.graph.add_input(f"x{len(self.graph.inputs)}", TensorType(dtype, shape))

    def weights(self, dtype, *shape):
        return p.const(value=numbers(self.rng, dtype, shape))

    def feeds(self, sizes):
        shapes = {
            x: [size if isinstance(size, int) else sizes[str(size)] for size in x.shape] for x in self.graph.inputs
        }
        return {x.name: numbers(self.rng, x.dtype, shape) for x, shape in shapes.items()}


def integer_product(c, m, k, n, left=U8, right=I8, zeros=""):
    a, w = c.input(left, *m, k), c.weights(right, k, n)
    a_zero = c.input(left) if "a" in zeros else c.input(left, m[-1]) if "r" in zeros else None
    a_zero = c.weights(left) if "c" in zeros else a_zero
    return MatMulInteger(a, w, a_zero, c.weights(right, n) if "w" in zeros else None)


def integer_convolution(c, channels, filters, size, left=U8, right=I8, zeros="", group=1, **attributes):
    x, w = c.input(left, 2, channels, 9, 11), c.weights(right, filters, channels // group, size, size)
    x_zero = c.input(left) if "a" in zeros else c.weights(left) if "c" in zeros else None
    return ConvInteger(x, w, x_zero, c.weights(right, filters) if "w" in zeros else None, group=group, **attributes)


def trained_bytes(c, spread, channels, size=None):
    """Weights like a trained model's, with outliers. Inputs are near 255, so that a missed one would saturate."""
    shape = (channels, 40) if size is None else (40, channels, size, size)
    w = p.const(value=(c.rng.standard_t(8, shape) * spread).clip(-128, 127).astype(np.int8))
    if size is None:
        return MatMulInteger(p.or_(c.input(U8, 19, channels), 0xFC), w)
    return ConvInteger(p.or_(c.input(U8, 1, channels, 6, 5), 0xFC), w, pads=[1] * 4)


def bytes_before_a_window(c):
    """The two form a tandem."""
    x = p.cast(p.cast(p.shr(trained_bytes(c, spread=18, channels=44, size=1), 6), dtype=I8), dtype=DType.I32)
    w = p.cast(c.weights(I8, 40, 1, 3, 3), dtype=DType.I32)
    return p.cast(Conv(x, w, group=40, pads=[1] * 4), dtype=F32)


def float_product(c, m, k, n, dtype=F32):
    y = matmul(c.input(dtype, *m, k), c.weights(dtype, k, n))
    return p.maximum(y, 0) if dtype is F32 else y


def float_convolution(c, channels, filters, size, **attributes):
    return Conv(c.input(F32, 1, channels, 9, 11), c.weights(F32, filters, channels, size, size), **attributes)


def residual_block(c):
    x = p.maximum(c.input(F32, 1, 32, 6, 7), 0)
    return Conv(x, c.weights(F32, 32, 32, 1, 1)) + x


def attention(c, rows, length, width):
    """The weights are 0 or 1, in place of a softmax that would round."""
    q, k, v = c.input(F32, 2, rows, width), c.input(F32, 2, length, width), c.input(F32, 2, length, width)
    scores = p.matmul(q, p.transpose(k, perm=[0, 2, 1]))
    best = p.reduce(scores, reducer="max", axes=[2])
    return p.matmul(p.cast(p.lt(best - 20, scores), dtype=F32), v)


CASES = {
    "bytes": partial(integer_product, m=(64,), k=128, n=96),
    "bytes with ragged edges": partial(integer_product, m=(3, 13), k=71, n=53, zeros="a"),
    "signed bytes": partial(integer_product, m=(20,), k=66, n=40, left=I8, zeros="c"),
    "unsigned weights": partial(integer_product, m=(17,), k=80, n=33, right=U8, zeros="aw"),
    "a zero point for each row": partial(integer_product, m=(19,), k=64, n=20, zeros="r"),
    "a lone row of bytes": partial(integer_product, m=(1,), k=130, n=200, zeros="a"),
    "deep bytes": partial(integer_product, m=(40,), k=9001, n=70, zeros="c"),
    "many rows of bytes": partial(integer_product, m=(300,), k=64, n=32),
    "open rows of bytes": partial(integer_product, m=(ROWS,), k=45, n=48, zeros="a"),
    "padded bytes": partial(integer_convolution, channels=18, filters=24, size=3, pads=[1, 1, 1, 1]),
    "bytes padded with their zero point": partial(
        integer_convolution, channels=16, filters=35, size=3, zeros="a", pads=[1, 0, 2, 1], strides=[2, 1]
    ),
    "a stem of signed bytes": partial(integer_convolution, channels=3, filters=16, size=7, left=I8, pads=[3] * 4),
    "dilated bytes": partial(integer_convolution, channels=2, filters=16, size=3, zeros="c", dilations=[2, 2]),
    "groups of bytes": partial(integer_convolution, channels=28, filters=40, size=3, zeros="c", group=2),
    "filters with zero points": partial(
        integer_convolution, channels=17, filters=20, size=3, right=U8, zeros="aw", pads=[1] * 4
    ),
    "depthwise bytes": partial(
        integer_convolution, channels=20, filters=20, size=3, zeros="aw", group=20, pads=[1] * 4
    ),
    "small weights": partial(trained_bytes, spread=18, channels=203),
    "deep small weights": partial(trained_bytes, spread=18, channels=5000),
    "large weights": partial(trained_bytes, spread=26, channels=203),
    "small filters": partial(trained_bytes, spread=18, channels=21, size=3),
    "long runs of bytes": partial(integer_convolution, channels=1344, filters=64, size=3, pads=[1] * 4),
    "small filters before a window": bytes_before_a_window,
    "sums that wrap at 8 bits": lambda c: p.matmul(c.input(I8, 9, 64), c.weights(I8, 64, 32)),
    "sums that wrap at 16 bits": lambda c: p.matmul(c.input(DType.I16, 9, 64), c.weights(DType.I16, 64, 32)),
    "floats": partial(float_product, m=(48,), k=96, n=64),
    "floats with ragged edges": partial(float_product, m=(3, 11), k=45, n=37),
    "deep floats": partial(float_product, m=(20,), k=4099, n=50),
    "open rows of floats": partial(float_product, m=(ROWS,), k=33, n=48),
    "a lone row of floats": partial(float_product, m=(1,), k=64, n=100),
    "a model in bfloat16": partial(float_product, m=(21,), k=19, n=40, dtype=BF16),
    "padded floats": partial(float_convolution, channels=13, filters=20, size=3, pads=[1, 1, 1, 1], strides=[2, 2]),
    "a stem of floats": partial(float_convolution, channels=3, filters=32, size=5, pads=[2] * 4),
    "a residual block": residual_block,
    "attention": partial(attention, rows=128, length=128, width=64),
    "attention with ragged edges": partial(attention, rows=101, length=67, width=21),
    "attention of open sizes": partial(attention, rows=ROWS, length=LENGTH, width=32),
}


def narrow_case(name):
    """The graph, and inputs for it. Compile it with precision="bf16"."""
    case = Case(list(CASES).index(name))
    with Builder(case.graph).active():
        case.graph.add_output("y", CASES[name](case))
    is_open = any(x.type.symbols for x in case.graph.inputs)
    return case.graph, [case.feeds(sizes) for sizes in (OPEN_SIZES if is_open else [{}])]
