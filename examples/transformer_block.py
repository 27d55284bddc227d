"""A transformer block, made with GE's builder and run in a session for several lengths.

python examples/transformer_block.py
"""

import numpy as np

from ge.es import GraphBuilder
from ge.es.all import BatchMatMul, BatchMatMulV2, Gelu, LayerNorm, Reshape, SoftmaxV2, Split, Transpose
from ge.ge_global import GeApi
from ge.graph import Tensor
from ge.session import Session

WIDTH, HEADS = 64, 4
SHAPES = {"qkv": (WIDTH, 3 * WIDTH), "out": (WIDTH, WIDTH), "up": (WIDTH, 4 * WIDTH), "down": (4 * WIDTH, WIDTH)}
ONES, ZEROS = np.ones(WIDTH, np.float32), np.zeros(WIDTH, np.float32)


def build(weights):
    builder = GraphBuilder("block")
    x = builder.create_input(0, name="x").set_origin_symbol_shape(["batch", "length", WIDTH])

    def normalised(x):
        return LayerNorm(x, ONES, ZEROS, begin_norm_axis=2, begin_params_axis=2, epsilon=1e-5).y

    def by_head(x):  # a 0 in a Reshape keeps that size
        return Transpose(Reshape(x, [0, 0, HEADS, WIDTH // HEADS]), [0, 2, 1, 3])

    q, k, v = map(by_head, Split(2, BatchMatMulV2(normalised(x), weights["qkv"]), 3, num_split=3))
    attention = SoftmaxV2(BatchMatMul(q, k, adj_x2=True) / (WIDTH // HEADS) ** 0.5)
    mixed = Reshape(Transpose(BatchMatMul(attention, v), [0, 2, 1, 3]), [0, 0, WIDTH])
    x = x + BatchMatMulV2(mixed, weights["out"])
    x = x + BatchMatMulV2(Gelu(BatchMatMulV2(normalised(x), weights["up"])), weights["down"])
    return builder.build_and_reset([x])


def in_numpy(x, weights):
    def normalised(x):
        return (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)

    q, k, v = (
        t.reshape(*x.shape[:2], HEADS, -1).swapaxes(1, 2) for t in np.split(normalised(x) @ weights["qkv"], 3, 2)
    )
    powers = np.exp(q @ k.swapaxes(2, 3) / np.sqrt(WIDTH // HEADS))
    x = x + (powers / powers.sum(-1, keepdims=True) @ v).swapaxes(1, 2).reshape(x.shape) @ weights["out"]
    h = normalised(x) @ weights["up"]
    return x + 0.5 * h * (1 + np.tanh(np.sqrt(2 / np.pi) * (h + 0.044715 * h**3))) @ weights["down"]


def main():
    random = np.random.default_rng(0)
    weights = {name: random.normal(0, shape[0] ** -0.5, shape).astype(np.float32) for name, shape in SHAPES.items()}
    GeApi.ge_initialize({"ge.graphRunMode": "0"})
    session = Session()
    session.add_graph(0, build(weights))
    for batch, length in ((1, 8), (2, 33), (3, 1)):  # one compilation serves them all
        x = random.standard_normal((batch, length, WIDTH), np.float32)
        [y] = session.run_graph(0, [Tensor.from_numpy(x)])
        expected = in_numpy(x.astype(np.float64), weights)
        np.testing.assert_allclose(y.numpy(), expected, rtol=1e-4, atol=1e-5)
        print(f"{y.shape}: within {np.abs(y.numpy() - expected).max():.1e} of NumPy")
    GeApi.ge_finalize()


if __name__ == "__main__":
    main()
