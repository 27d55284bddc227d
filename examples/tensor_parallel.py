"""Transformer blocks whose weights are split among processes, compared with the same blocks in one process.

torchrun --standalone --nproc-per-node 2 examples/tensor_parallel.py

Each rank has some of the attention heads and some of the hidden units. One all-reduce after the attention and one
after the feed-forward layer add up their shares, in the middle of the model's one native call.
"""

import sys

import numpy as np

import ge
from ge import distributed
from ge.es import GraphBuilder
from ge.es.all import BatchMatMul, BatchMatMulV2, Gelu, HcomAllReduce, Reshape, RmsNorm, SoftmaxV2, Transpose

LAYERS, WIDTH, HEAD_WIDTH, HIDDEN = 2, 128, 16, 512
# Each weight's shape, and the axis along which the ranks share it.
SHAPES = dict.fromkeys("qkv", ((WIDTH, WIDTH), 1)) | {
    "out": ((WIDTH, WIDTH), 0),
    "up": ((WIDTH, HIDDEN), 1),
    "down": ((HIDDEN, WIDTH), 0),
}


def weights_of(rank, ranks):
    """One rank's share of each layer. A real model would read only that from its checkpoint."""
    random = np.random.default_rng(0)

    def share(shape, axis):
        return np.split(random.normal(0, shape[0] ** -0.5, shape).astype(np.float32), ranks, axis)[rank].copy()

    return [{name: share(*split) for name, split in SHAPES.items()} for _ in range(LAYERS)]


def build(rank, ranks):
    builder = GraphBuilder("blocks")
    x = builder.create_input(0, name="x").set_origin_symbol_shape(["batch", "length", WIDTH])

    def normalised(x):
        return RmsNorm(x, np.ones(WIDTH, np.float32)).y

    def by_head(x):  # a 0 in a Reshape keeps that size
        return Transpose(Reshape(x, [0, 0, WIDTH // ranks // HEAD_WIDTH, HEAD_WIDTH]), [0, 2, 1, 3])

    def total(share):
        return share if ranks == 1 else HcomAllReduce(share, reduction="sum", group=distributed.WORLD)

    for weights in weights_of(rank, ranks):
        h = normalised(x)
        q, k, v = (by_head(BatchMatMulV2(h, weights[name])) for name in "qkv")
        attention = SoftmaxV2(BatchMatMul(q, k, adj_x2=True) / HEAD_WIDTH**0.5)
        mixed = Reshape(Transpose(BatchMatMul(attention, v), [0, 2, 1, 3]), [0, 0, WIDTH // ranks])
        x = x + total(BatchMatMulV2(mixed, weights["out"]))
        x = x + total(BatchMatMulV2(Gelu(BatchMatMulV2(normalised(x), weights["up"])), weights["down"]))
    return builder.build_and_reset([x])


def main():
    rank, ranks = distributed.get_rank_id(), distributed.get_rank_size()
    if WIDTH // HEAD_WIDTH % ranks:
        sys.exit(f"{WIDTH // HEAD_WIDTH} heads do not divide among {ranks} processes")
    model = ge.compile(build(rank, ranks))
    whole = ge.compile(build(0, 1)) if rank == 0 else None
    random = np.random.default_rng(1)  # every rank gets the same inputs
    for batch, length in ((1, 8), (3, 33)):
        x = random.standard_normal((batch, length, WIDTH), np.float32)
        [y] = model.run([x])
        if whole is not None:
            [expected] = whole.run([x])
            np.testing.assert_allclose(y, expected, rtol=1e-4, atol=1e-5)
            print(f"{y.shape} on {ranks} processes: within {np.abs(y - expected).max():.1e} of one process")
    if whole is not None:
        print(f"weights in each process: {model.summary.weight_bytes} of {whole.summary.weight_bytes} bytes")


if __name__ == "__main__":
    try:
        main()
    except ge.GeError as error:
        sys.exit(f"error: {error}")
