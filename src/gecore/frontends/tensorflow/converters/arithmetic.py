"""Converters of element-wise functions, reductions, products and random numbers."""

from __future__ import annotations

from collections.abc import Callable

from gecore.errors import GeError
from gecore.frontends.tensorflow.registry import constant, converts, same_name
from gecore.ir.dtypes import DType
from gecore.ir.graph import Value
from gecore.ops import activations, products, reductions, searching, shapes
from gecore.ops import arithmetic as ge
from gecore.ops.arrays import int_of
from gecore.ops.onnx import arithmetic as onnx
from gecore.ops.onnx import random
from gecore.ops.onnx.matrices import Det
from gecore.ops.tensorflow import arithmetic as tf
from gecore.ops.tensorflow import matrices, quantisation
from gecore.ops.tensorflow import random as stateless

same_name(ge.Add, ge.AddV2, ge.Sub, ge.Mul, ge.RealDiv, ge.FloorDiv, ge.TruncateDiv, ge.Mod, ge.FloorMod, ge.Pow)
same_name(ge.Maximum, ge.Minimum, ge.SquaredDifference, ge.AddN, ge.BiasAdd, ge.SelectV2)
same_name(ge.BitwiseAnd, ge.BitwiseOr, ge.BitwiseXor, ge.LogicalAnd, ge.LogicalOr, ge.LogicalNot)
same_name(ge.Less, ge.LessEqual, ge.Greater, ge.GreaterEqual, ge.IsNan, ge.IsInf, ge.IsFinite, ge.Bitcast)
same_name(ge.Abs, ge.Neg, ge.Sign, ge.Sqrt, ge.Rsqrt, ge.Square, ge.Reciprocal, ge.Exp, ge.Log, ge.Expm1, ge.Log1p)
same_name(ge.Sin, ge.Cos, ge.Tan, ge.Erf, ge.Floor, ge.Ceil, ge.Rint, ge.Round, ge.ClipByValue)
same_name(onnx.Asin, onnx.Acos, onnx.Atan, onnx.Sinh, onnx.Cosh, onnx.Asinh, onnx.Acosh, onnx.Atanh)
same_name(tf.DivNoNan, tf.MulNoNan, tf.Xdivy, tf.Xlogy, tf.Xlog1py, tf.Atan2, tf.Erfc, tf.Lgamma, tf.Softsign)
same_name(tf.ApproximateEqual, tf.LeftShift, tf.RightShift, tf.L2Loss, tf.LinSpace, tf.Bucketize, tf.InTopKV2)
same_name(tf.SoftmaxCrossEntropyWithLogits, tf.SparseSoftmaxCrossEntropyWithLogits)
same_name(activations.Relu, activations.Relu6, activations.Sigmoid, activations.Tanh, activations.Elu)
same_name(activations.Selu, activations.Softplus, reductions.Cumsum, products.Einsum)
same_name(matrices.Cross, matrices.MatrixSolve, matrices.MatrixInverse)
same_name(quantisation.FakeQuantWithMinMaxVars, quantisation.Dequantize)

converts("Div")(ge.RealDiv)  # GE's Div rounds integers down, and TensorFlow's toward zero
converts("TruncateMod")(ge.Mod)
converts("Inv")(ge.Reciprocal)
converts("BiasAddV1")(ge.BiasAdd)
converts("Invert")(onnx.BitwiseNot)
converts("Softmax")(activations.SoftmaxV2)
converts("LogSoftmax")(activations.LogSoftmaxV2)
converts("Sum")(reductions.ReduceSum)
converts("Prod")(reductions.ReduceProd)
converts("Max")(reductions.ReduceMax)
converts("Min")(reductions.ReduceMin)
converts("Mean")(reductions.ReduceMean)
converts("All")(reductions.ReduceAll)
converts("Any")(reductions.ReduceAny)
converts("EuclideanNorm")(onnx.ReduceL2)
converts("Cumprod")(onnx.CumProd)
converts("MatrixDeterminant")(Det)
converts("FakeQuantWithMinMaxVarsPerChannel")(quantisation.FakeQuantWithMinMaxVars)
converts("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")(quantisation.QuantizeAndDequantize)


@converts("Equal", compare=ge.Equal)
@converts("NotEqual", compare=ge.NotEqual)
def _equal(x: Value, y: Value, *, incompatible_shape_error: bool = True, compare: Callable[..., Value]) -> Value:
    pairs = zip(reversed(x.shape), reversed(y.shape))
    clashes = any(isinstance(a, int) and isinstance(b, int) and a != b and 1 not in (a, b) for a, b in pairs)
    return constant(compare is ge.NotEqual, bool) if clashes and not incompatible_shape_error else compare(x, y)


@converts("Cast")
def _cast(x: Value, *, DstT: DType, Truncate: bool = False) -> Value:
    if Truncate and x.dtype.is_float and DstT.is_float and DstT.size < x.dtype.size:
        raise GeError("Truncate is not supported: a cast between floats rounds to the nearest")
    return x if x.dtype is DstT else ge.Cast(x, dst_type=DstT)


@converts("LeakyRelu")
def _leaky_relu(x: Value, *, alpha: float = 0.2) -> Value:
    return activations.LeakyRelu(x, negative_slope=alpha)


@converts("ArgMax", search=searching.ArgMaxV2)
@converts("ArgMin", search=searching.ArgMin)
def _arg_extreme(x: Value, axis: Value, *, output_type: DType = DType.I64, search: Callable[..., Value]) -> Value:
    return search(x, axis, dtype=output_type)


@converts("MatMul")
def _matmul(a: Value, b: Value, *, transpose_a: bool = False, transpose_b: bool = False) -> Value:
    return _cast(products.MatMul(a, b, transpose_x1=transpose_a, transpose_x2=transpose_b), DstT=a.dtype)


@converts("BatchMatMul", "BatchMatMulV2")
def _batch_matmul(x: Value, y: Value, *, adj_x: bool = False, adj_y: bool = False) -> Value:
    return _cast(products.BatchMatMulV2(x, y, adj_x1=adj_x, adj_x2=adj_y), DstT=x.dtype)


@converts("BatchMatMulV3")
def _batch_matmul_to(x: Value, y: Value, *, Tout: DType, adj_x: bool = False, adj_y: bool = False) -> Value:
    return _batch_matmul(_cast(x, DstT=Tout), _cast(y, DstT=Tout), adj_x=adj_x, adj_y=adj_y)


@converts("FakeQuantWithMinMaxArgs")
def _fake_quant(
    x: Value, *, min: float = -6.0, max: float = 6.0, num_bits: int = 8, narrow_range: bool = False
) -> Value:
    low, high = constant(min, x.dtype.numpy), constant(max, x.dtype.numpy)
    return quantisation.FakeQuantWithMinMaxVars(x, low, high, num_bits=num_bits, narrow_range=narrow_range)


@converts("QuantizeAndDequantizeV3")
def _quantise_to_bits(
    *inputs: Value, signed_input: bool = True, range_given: bool = True, narrow_range: bool = False, axis: int = -1
) -> list[Value]:
    attributes = {"signed_input": signed_input, "range_given": range_given, "narrow_range": narrow_range, "axis": axis}
    return quantisation.QuantizeAndDequantize.emit(inputs[:3], attributes | {"num_bits": int_of(inputs[3], "num_bits")})


# In TensorFlow too, a node with a seed gives other numbers in each call. Which ones is its own affair.
converts("RandomUniform", seed=None)(random.RandomUniform)
converts("RandomStandardNormal", seed=None)(random.RandomNormal)
converts("StatelessRandomUniformV2", kind="uniform")(stateless.StatelessRandom)
converts("StatelessRandomNormalV2", kind="normal")(stateless.StatelessRandom)
same_name(stateless.StatelessRandomGetKeyCounter)


@converts("RandomUniformInt")
def _random_integers(shape: Value, low: Value, high: Value) -> Value:
    span = _cast(ge.Sub(high, low), DstT=DType.F64)
    return ge.Add(_cast(ge.Mul(random.RandomUniform(shape, dtype=DType.F64), span), DstT=low.dtype), low)


@converts("Multinomial")
def _multinomial(logits: Value, count: Value, *, output_dtype: DType = DType.I64) -> Value:
    """Gumbel's way: the largest of the logits, each with noise of its own."""
    logits = shapes.Unsqueeze(_cast(logits, DstT=DType.F64), axes=[1])
    samples = shapes.Fill(shapes.Reshape(count, constant([1])), constant(0, float))
    logits = ge.Add(logits, shapes.Unsqueeze(samples, axes=[1]))
    noise = ge.Log(ge.Neg(ge.Log(random.RandomUniform(shapes.Shape(logits), dtype=DType.F64, low=1e-30))))
    return searching.ArgMaxV2(ge.Sub(logits, noise), constant(2), dtype=output_dtype)
