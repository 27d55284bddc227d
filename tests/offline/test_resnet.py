"""The example of atc and acl, on a whole ResNet-50 with random weights."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

EXAMPLE = Path(__file__).parents[2] / "examples" / "atc_and_acl.py"


def resnet50():
    """As exporters write it: batch norms folded, and the batch of 1 both in the input and in the last Reshape."""
    rng, nodes, weights = np.random.default_rng(0), [], []

    def add(operator, *inputs, **attributes):
        nodes.append(helper.make_node(operator, inputs, [f"t{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def constant(array):
        weights.append(onnx.numpy_helper.from_array(array, f"w{len(weights)}"))
        return weights[-1].name

    def weight(*shape):
        return constant((rng.random(shape, np.float32) - 0.5) * np.float32(np.sqrt(12 / np.prod(shape[1:] or 1200))))

    def conv(x, channels, filters, size, stride=1):
        kernel, bias = weight(filters, channels, size, size), weight(filters)
        return add("Conv", x, kernel, bias, strides=[stride] * 2, pads=[size // 2] * 4)

    x, channels = add("Relu", conv("image", 3, 64, 7, 2)), 64
    x = add("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for width, blocks in [(64, 3), (128, 4), (256, 6), (512, 3)]:
        for block in range(blocks):
            stride = 2 if block == 0 and width > 64 else 1
            y = add("Relu", conv(add("Relu", conv(x, channels, width, 1)), width, width, 3, stride))
            shortcut = x if block else conv(x, channels, 4 * width, 1, stride)
            x, channels = add("Relu", add("Add", conv(y, width, 4 * width, 1), shortcut)), 4 * width
    x = add("Reshape", add("GlobalAveragePool", x), constant(np.int64([1, 2048])))
    logits = add("Gemm", x, weight(1000, 2048), weight(1000), transB=1)
    image = helper.make_tensor_value_info("image", TensorProto.FLOAT, [1, 3, 224, 224])
    result = helper.make_tensor_value_info(logits, TensorProto.FLOAT, [1, 1000])
    graph = helper.make_graph(nodes, "resnet50", [image], [result], weights)
    return helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 18)])


def test_the_example_agrees_with_onnx_runtime_at_each_batch(tmp_path):
    onnx.save(resnet50(), tmp_path / "resnet50.onnx")
    result = subprocess.run([sys.executable, EXAMPLE, tmp_path / "resnet50.onnx"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert all(f"batch {batch}: logits [{batch}, 1000]" in result.stdout for batch in (1, 3, 8))
