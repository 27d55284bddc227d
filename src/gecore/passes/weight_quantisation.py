"""Storing the weights of matrix products in 8 or 4 bits, for a user who asks for it. All arithmetic stays in floats."""

from __future__ import annotations

import numpy as np

from gecore.ir.dtypes import Array
from gecore.ir.graph import Graph, Node, Value
from gecore.ir.mapped import set_aside
from gecore.ops import primitives as p
from gecore.ops.declaration import Builder
from gecore.ops.microsoft.quantised import MatMulNBits

# So many neighbours along the depth share a scale.
BLOCK_SIZES = {8: 128, 4: 32}
# Smaller matrices are no burden, and are often the sensitive ones, such as a router or a last classifier.
FEWEST_WEIGHTS = 1 << 14


def quantise_weights(graph: Graph, bits: int) -> int:
    """Edit a graph of primitives in place, and tell how many products have changed."""
    count, known = 0, dict[Value, list[Array]]()
    for node in list(graph):
        count += sum(quantise_weights(inner, bits) for inner in node.subgraphs)
        if (matrix := _matrix_of(node)) is None:
            continue
        (x, w), (depth, columns) = node.operands, matrix.shape
        if w not in known:
            known[w] = [set_aside(array, [matrix]) for array in quantised(matrix, bits)]
        with Builder(graph, node, node.name, expanding=True).active():
            numbers, scales = (p.const(value=array) for array in known[w])
            y = MatMulNBits(x, numbers, scales, K=depth, N=columns, block_size=BLOCK_SIZES[bits], bits=bits)
        node.output.replace_with(y)
        graph.remove(node)
        count += 1
    return count


def _matrix_of(node: Node) -> Array | None:
    if node.op != p.matmul.key or not node.output.dtype.is_float or node.output.dtype.size > 4:
        return None
    weights = node.operands[1].constant
    if weights is None or weights.size < FEWEST_WEIGHTS or weights.size != np.prod(weights.shape[-2:]):
        return None
    return weights.reshape(weights.shape[-2:]) if np.isfinite(weights).all() else None


def quantised(matrix: Array, bits: int) -> tuple[Array, Array]:
    """[depth, columns] as MatMulNBits takes it: each block's largest weight is the lowest integer, and is exact."""
    (depth, columns), size, middle = matrix.shape, BLOCK_SIZES[bits], 1 << (bits - 1)
    blocks = np.pad(matrix.T.astype(np.float32), [(0, 0), (0, -depth % size)]).reshape(columns, -1, size)
    scales = np.take_along_axis(blocks, np.abs(blocks).argmax(axis=2, keepdims=True), axis=2) / -middle
    np.divide(blocks, scales, out=blocks, where=scales != 0)
    numbers = (np.rint(blocks, out=blocks).clip(-middle, middle - 1) + middle).astype(np.uint8)
    return numbers if bits == 8 else numbers[..., 0::2] | numbers[..., 1::2] << 4, scales.reshape(-1)
