"""Arithmetic, comparisons, casts and activations."""

import math

import numpy as np

from ge_operators.case import Case, Exact, X, Y, f32, i32, softmax
from gecore.ir.dtypes import DType
from operator_harness import floats

ROW, POSITIVE = floats(4), np.abs(X) + 0.5
WHOLE, DIVISORS = np.arange(-6, 6, dtype=np.int32).reshape(3, 4), i32(-3, 2, 5, -1)
ODD = f32([0, -1.5, np.inf, -np.inf, np.nan, 2.5])
HALVES = f32([-2.5, -0.5, 0.5, 1.5, 1.26])
erf = np.vectorize(math.erf)


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def gelu_by_tanh(x):
    return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))


def each(inputs, **oracles):
    return [Case(op, inputs, oracle(*inputs)) for op, oracle in oracles.items()]


BINARY = [
    *each([X, ROW], Add=np.add, AddV2=np.add, Sub=np.subtract, Mul=np.multiply, Div=np.divide, RealDiv=np.divide),
    *each([X, ROW], Maximum=np.maximum, Minimum=np.minimum, SquaredDifference=lambda a, b: (a - b) ** 2),
    *each([POSITIVE, ROW], Pow=np.power),
    *each([WHOLE, DIVISORS], Div=np.floor_divide, FloorDiv=np.floor_divide, Mod=np.fmod, FloorMod=np.mod),
    *each([WHOLE, DIVISORS], TruncateDiv=lambda a, b: np.trunc(a / b).astype(np.int32)),
    *each([WHOLE, DIVISORS], BitwiseAnd=np.bitwise_and, BitwiseOr=np.bitwise_or, BitwiseXor=np.bitwise_xor),
    *each([WHOLE, DIVISORS], Equal=np.equal, NotEqual=np.not_equal, Less=np.less, LessEqual=np.less_equal),
    *each([WHOLE, DIVISORS], Greater=np.greater, GreaterEqual=np.greater_equal),
    *each([X > 0, ROW > 0], LogicalAnd=np.logical_and, LogicalOr=np.logical_or),
    Case("AddN", [(X, Y, X)], X + Y + X, N=3),
    Case("BiasAdd", [X, ROW], X + ROW),
    Case("BiasAdd", [X, ROW[:3]], X + ROW[:3, None], data_format="NCHW"),
    Case("ClipByValue", [X, f32(-0.5), f32(0.25)], np.clip(X, -0.5, 0.25)),
    Case("Select", [np.array([True, False]), X, Y], np.stack([X[0], Y[1]])),
    Case("SelectV2", [ROW > 0, X, f32(7)], np.where(ROW > 0, X, 7)),
    Case("MaskedFill", [X, Y[0] > 0, f32(7)], np.where(Y[0] > 0, 7, X)),
]

UNARY = [
    *each([X], Abs=np.abs, Neg=np.negative, Sign=np.sign, Square=np.square, Expm1=np.expm1, Exp=np.exp, Erf=erf),
    *each([X], Sin=np.sin, Cos=np.cos, Tan=np.tan, Floor=np.floor, Ceil=np.ceil),
    *each([POSITIVE], Sqrt=np.sqrt, Rsqrt=lambda x: x**-0.5, Reciprocal=np.reciprocal, Log1p=np.log1p, Log=np.log),
    *each([HALVES], Rint=np.rint, Round=np.rint),
    *each([ODD], IsNan=np.isnan, IsInf=np.isinf, IsFinite=np.isfinite),
    *each([X > 0], LogicalNot=np.logical_not),
    Case("Exp", [X], 2 ** (0.5 * X + 1), base=2.0, scale=0.5, shift=1.0),
    Case("Adds", [X], X + 1.5, value=1.5),
    Case("Muls", [X], X * 1.5, value=1.5),
    Case("Cast", [X * 4], (X * 4).astype(np.int32), dst_type=DType.I32),
    Case("Cast", [X], Exact(X.astype(np.float16)), dst_type=DType.F16),
    Case("Bitcast", [X], X.view(np.int32), type=DType.I32),
    Case("Bitcast", [X], X.view(np.int8).reshape(2, 3, 4, 4), type=DType.I8),
    Case("Bitcast", [X], X.view(np.int16), type=DType.I16, keep_dim=True),
    Case("Bitcast", [X.view(np.int8).reshape(2, 3, 4, 4)], Exact(X), type=DType.F32),
    Case("Bitcast", [X], X.view(np.int64), type=DType.I64, keep_dim=True),
]

ACTIVATIONS = [
    *each([X * 5], Relu=lambda x: np.maximum(x, 0), Relu6=lambda x: np.clip(x, 0, 6), Sigmoid=sigmoid, Tanh=np.tanh),
    *each([X], Selu=lambda x: 1.05070099 * np.where(x > 0, x, 1.67326324 * np.expm1(x))),
    *each([X], Softplus=lambda x: np.logaddexp(x, 0), Mish=lambda x: x * np.tanh(np.logaddexp(x, 0))),
    *each([X * 3], HardSwish=lambda x: x * np.clip(x + 3, 0, 6) / 6, HardSigmoid=lambda x: np.clip(x / 6 + 0.5, 0, 1)),
    *each([X], Gelu=gelu_by_tanh, FastGelu=lambda x: x * sigmoid(1.702 * x)),
    *each([X], GeluV2=lambda x: x / 2 * (1 + erf(x / math.sqrt(2))), SoftmaxV2=softmax),
    Case("GeluV2", [X], gelu_by_tanh(X), approximate="tanh"),
    Case("LeakyRelu", [X], np.where(X < 0, X / 4, X), negative_slope=0.25),
    Case("PRelu", [X, ROW[:3]], np.where(X < 0, X * ROW[:3, None], X)),
    Case("PRelu", [X[None], ROW], np.where(X < 0, X * ROW, X)[None], formats=["NHWC"]),
    Case("Elu", [X], 2 * np.where(X > 0, X, 0.5 * np.expm1(3 * X)), alpha=0.5, scale=2.0, input_scale=3.0),
    Case("Swish", [X], X * sigmoid(2 * X), scale=2.0),
    Case("SwiGlu", [X], X[..., :2] * sigmoid(X[..., :2]) * X[..., 2:]),
    Case("SwiGlu", [X], X[:1] * sigmoid(X[:1]) * X[1:], dim=0),
    Case("SoftmaxV2", [X.astype(np.float16)], softmax(f32(X.astype(np.float16)), 1), axes=[1], half_to_float=True),
    Case("LogSoftmaxV2", [X], np.log(softmax(X, (0, 2))), axes=[0, 2]),
]
