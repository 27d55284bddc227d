"""The table of GE's operators in the reference interpreter, with static and with symbolic shapes."""

from types import SimpleNamespace

import numpy as np
import pytest

from ge_operators import CASES
from ge_operators.case import Fixed, Subgraph, constant
from gecore.ir.graph import Graph, Level, Node
from gecore.ops.declaration import OPERATORS
from gecore.ops.reference import interpret
from operator_harness import build

# GE's public operators, but for the collectives and for Data, RefData, Variable, NetOutput and NoOp.
PROMISED = """
    Const Constant FileConstant Assign AssignAdd AssignSub Identity TensorMove StopGradient IdentityN PartitionedCall
    If StatelessIf Case While StatelessWhile For Add AddV2 Sub Mul Pow Maximum Minimum SquaredDifference BitwiseAnd
    BitwiseOr BitwiseXor Div RealDiv FloorDiv TruncateDiv Mod FloorMod Equal NotEqual Less LessEqual Greater
    GreaterEqual LogicalAnd LogicalOr Abs Neg Sign Sqrt Rsqrt Square Reciprocal Expm1 Log1p Sin Cos Tan Erf Floor Ceil
    Rint LogicalNot IsNan IsInf IsFinite Exp Log Round Adds Muls AddN BiasAdd ClipByValue Select SelectV2 MaskedFill
    Cast Bitcast Relu Relu6 Sigmoid Tanh Selu Softplus Mish HardSwish Gelu FastGelu GeluV2 LeakyRelu PRelu Elu Swish
    HardSigmoid SwiGlu SoftmaxV2 LogSoftmaxV2 Shape Size ShapeN Rank ZerosLike OnesLike Reshape Flatten Squeeze
    Unsqueeze SqueezeV3 UnsqueezeV3 ExpandDims Transpose TransposeD Concat ConcatV2 ConcatD ConcatV2D Pack Unpack Split
    SplitD SplitV Slice SliceD StridedSlice StridedSliceV2 Tile TileD BroadcastTo Expand Fill Range OneHot Pad PadV2
    PadV3 Tril Triu Cumsum TransData GatherV2 Gather GatherElements GatherNd ScatterElements ScatterNd
    TensorScatterUpdate ScatterUpdate ScatterAdd ScatterNdUpdate ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd
    ReduceAll ReduceAny ReduceSumD ReduceMeanD ArgMaxV2 ArgMin TopKV2 TopK NonZero Where Unique MatMul MatMulV2
    MatMulV3 BatchMatMul BatchMatMulV2 BatchMatMulV3 GEMM Einsum Conv2D Conv2DV2 Conv3D DepthwiseConv2D Conv2DTranspose
    MaxPool AvgPool MaxPoolV3 AvgPoolV2 GlobalAveragePool ResizeBilinearV2 ResizeNearestNeighborV2 Resize BatchNorm
    LayerNorm LayerNormV3 LayerNormV4 RmsNorm AddRmsNorm GroupNorm InstanceNorm AscendQuant AscendDequant DynamicQuant
    QuantBatchMatmulV3 PromptFlashAttention FlashAttentionScore MoeGatingTopKSoftmax GroupedMatmulFinalizeRouting
    ApplyGradientDescent ApplyMomentum ApplyAdam
"""


def test_every_operator_has_a_case():
    tested = {case.op for case in CASES}
    assert set(PROMISED.split()) <= tested
    assert {key for key in OPERATORS if "::" not in key and not key.startswith("Hcom")} <= tested  # see tests/scale_out


def as_attribute(item):
    if isinstance(item, list):
        return list(map(as_attribute, item))
    if not isinstance(item, Subgraph):
        return item
    graph = Graph(level=Level.BUILT)

    def untyped(op):
        return lambda *inputs: graph.insert(Node(op, inputs, [None])).output

    inputs = [graph.add_input(f"x{place}", None) for place in range(item.inputs)]
    for value in item.body(SimpleNamespace(**{op: untyped(op) for op in OPERATORS}), *inputs):
        graph.add_output("", value)
    return graph


def as_operand(item):
    """The harness makes a constant of whatever is no array, so a list of one array's rows keeps its type."""
    if item is None or isinstance(item, np.ndarray | tuple):
        return item
    return list(constant(item)) if isinstance(item, Fixed) else item


@pytest.mark.parametrize("symbolic", [False, True], ids=["static", "symbolic"])
@pytest.mark.parametrize("case", CASES, ids=repr)
def test_case(case, symbolic):
    attributes = {name: as_attribute(item) for name, item in case.attributes.items()}
    attributes |= zip(("data_format", "filter_format"), case.formats)
    case.judge(interpret(*build(OPERATORS[case.op], list(map(as_operand, case.inputs)), attributes, symbolic)))
