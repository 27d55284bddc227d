"""A pass that turns a matrix product and an Add into GEMM, with nothing but GE's interface.

ASCEND_GE_PY_PASS_PATH=examples/extending/fuse_matmul_add.py atc --model=m.onnx --framework=5 --output=m
"""

from ge.es import GraphBuilder
from ge.es.all import GEMM, BatchMatMulV2, MatMul, MatMulV2
from ge.passes import PassStage, PatternFusionPass, create_pattern, create_replacement, register_fusion_pass


@register_fusion_pass(name="FuseMatMulAdd", stage=PassStage.BEFORE_INFER_SHAPE)
class FuseMatMulAdd(PatternFusionPass):
    def patterns(self):
        for product in (MatMul, MatMulV2, BatchMatMulV2):
            for is_bias_first in (False, True):  # operands never commute, and exporters write both orders
                builder = GraphBuilder(product.__name__)
                a, b, c = builder.create_inputs(3)
                y = product(a, b)
                yield create_pattern(builder.build_and_reset([c + y if is_bias_first else y + c])).capture_tensor(y)

    def replacement(self, match_result):
        product = match_result.get_captured_tensor(0).node
        prefix = "adj" if product.type == "BatchMatMulV2" else "transpose"
        flips = [product.has_attr(name) and product.get_attr(name) for name in (f"{prefix}_x1", f"{prefix}_x2")]
        builder = GraphBuilder("replacement")
        a, b, c = builder.create_inputs(3)
        one = builder.create_scalar_float(1.0)
        y = GEMM(a, b, c, one, one, transpose_a=flips[0], transpose_b=flips[1])
        return create_replacement(builder.build_and_reset([y]))
