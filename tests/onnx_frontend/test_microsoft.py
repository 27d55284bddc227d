"""ONNX Runtime's own operators, compiled with open sizes, against ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

from compiling import NATIVE, TARGETS, compiled, planned
from gecore.errors import GeError
from gecore.ops.reference import interpret
from gecore.planning.kernels import Chain
from gecore.planning.plan import Launch
from onnx_models import assert_close, graph_of, model_of, random_feeds

SIZES = {"b": 2, "s": 5, "p": 3, "t": 8}, {"b": 1, "s": 1, "p": 20, "t": 21}, {"b": 3, "s": 19, "p": 0, "t": 19}


def model(inputs, body, outputs="y", opset=21, **initializers):
    result = model_of(inputs, body.replace("ms.", "com.microsoft."), opset, outputs, **initializers)
    result.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    return result


def normal(*shape, scale=1.0):
    return (np.random.default_rng(shape).standard_normal(shape) * scale).astype("f4")


def integers(stop, *shape, dtype="i4"):
    return np.random.default_rng(shape).integers(0, stop, shape).astype(dtype)


def session_of(proto):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(proto.SerializeToString(), options)


def agrees(proto, sizes=SIZES, target=NATIVE, **makers):
    """A maker takes the sizes as keywords and gives an input. The other inputs are random."""
    graph, session = graph_of(proto), session_of(proto)
    ours = compiled(graph, target, threads=1)
    for chosen in sizes:
        feeds = random_feeds(graph, chosen)
        feeds |= {name: np.asarray(make(**chosen), feeds[name].dtype) for name, make in makers.items() if name in feeds}
        assert_close(ours.run(feeds), session.run(None, feeds))


def test_activations_and_norms():
    body = """
        y0 = ms.Gelu(x)  y1 = ms.BiasGelu(x, u)  y2 = ms.FastGelu(x, u)  y3 = ms.FastGelu(x)
        y4 = ms.QuickGelu<alpha = 1.5>(x)
        y5, y6 = SimplifiedLayerNormalization<epsilon = 0.01, axis = -1, stash_type = 1>(x, u)
        y7, m, d, y8 = ms.SkipLayerNormalization<epsilon = 0.01>(x, z, u, v, w)
        y9 = ms.SkipLayerNormalization(x, row, u)
        y10, m2, d2, y11 = ms.SkipSimplifiedLayerNormalization(x, z, u, w)
        y12 = LayerNormalization(x, u, v)
    """
    u, v, w = normal(3, 20)
    outputs = " ".join(f"y{number}" for number in range(13))
    agrees(model("float[b,s,20] x, float[b,s,20] z, float[s,20] row", body, outputs, opset=14, u=u, v=v, w=w))


def test_products_with_an_activation():
    body = """
        y0 = ms.FusedGemm<activation = "LeakyRelu", activation_alpha = 0.1, transB = 1, beta = 0.5>(a, m, c)
        y1 = ms.FusedGemm<activation = "Tanh", transA = 1, alpha = 0.1>(a, a)
        y2 = ms.FusedConv<activation = "Clip", activation_params = [-0.5, 1.0], pads = [1, 1, 1, 1]>(x, w, c, x)
        y3 = ms.FusedConv<activation = "HardSigmoid", activation_params = [0.3, 0.4], auto_pad = "SAME_UPPER">(x, w)
        y4 = ms.FusedConv<activation = "Relu", strides = [2, 2], kernel_shape = [3, 3]>(x, w, c)
    """
    weights = {"m": normal(4, 6), "c": normal(4), "w": normal(4, 4, 3, 3, scale=0.2)}
    agrees(model("float[s,6] a, float[b,4,t,5] x", body, "y0 y1 y2 y3 y4", **weights))


def test_fused_matmul():
    body = """
        y0 = ms.FusedMatMul<alpha = 0.5, transB = 1>(x, x)  y1 = ms.FusedMatMul<transA = 1>(x, x)
        y2 = ms.FusedMatMul<transBatchA = 1, transBatchB = 1, transB = 1>(x, x)
    """
    agrees(model("float[b,2,s,7] x", body, "y0 y1 y2"))


@pytest.mark.parametrize(
    "operands", ["ids, kinds, words, places, segments, g, g, mask", "ids, , words, places, , g, g, , at"]
)
def test_embeddings(operands):
    tables = {"words": normal(30, 12), "places": normal(20, 12), "segments": normal(2, 12), "g": normal(12)}
    inputs = "int32[b,s] ids, int32[b,s] kinds, int32[b,s] mask, int32[1,s] at"
    proto = model(inputs, f"y, n, e = ms.EmbedLayerNormalization({operands})", "y n e", **tables)
    agrees(proto, kinds=lambda b, s, **_: integers(2, b, s), mask=lambda b, s, **_: np.tri(b, s))


@pytest.mark.parametrize(
    ("x", "ids", "attributes"),
    [
        ("b,s,24", "b,s", "interleaved = 0"),
        ("b,3,s,8", "1", "interleaved = 1"),
        ("b,s,24", "b,s", "num_heads = 2, rotary_embedding_dim = 8"),
    ],
)
def test_rotary_embedding(x, ids, attributes):
    body = f"y = ms.RotaryEmbedding<{attributes}>(x, ids, cos, sin)"
    agrees(model(f"float[{x}] x, int64[{ids}] ids", body, cos=np.cos(normal(50, 4)), sin=np.sin(normal(50, 4))))


MASKS = {
    "b": lambda b, t, **_: t - np.arange(b),
    "b,t": lambda b, t, **_: 1 - np.tri(b, t),
    "b,s,t": lambda b, s, t, **_: integers(2, b, s, t) | np.eye(1, t, dtype="i4"),
}


@pytest.mark.parametrize(("mask", "causal"), [("b", 1), ("b,t", 0), ("b,s,t", 1)])
def test_attention_with_a_past(mask, causal):
    inputs = f"float[b,s,10] x, int32[{mask}] mask, float[2,b,3,p,4] past"
    body = f"y, present = ms.Attention<num_heads = 3, unidirectional = {causal}>(x, w, c, mask, past)"
    agrees(model(inputs, body, "y present", w=normal(10, 36, scale=0.3), c=normal(36)), mask=MASKS[mask])


def test_attention_with_wider_values_and_a_mask_of_ends_and_starts():
    attributes = "num_heads = 2, qkv_hidden_sizes = [8, 8, 12], scale = 0.3, mask_filter_value = -2.0"
    body = f"y = ms.Attention<{attributes}>(x, w, c, mask, , shift)"
    proto = model(
        "float[2,s,10] x, int32[4] mask, float[1,2,s,s] shift", body, w=normal(10, 28, scale=0.3), c=normal(28)
    )
    agrees(proto, [{"s": 6}, {"s": 17}], mask=lambda s: [s, 4, 2, 0])


def test_multi_head_attention_with_a_past():
    inputs = "float[b,s,12] q, float[b,s,12] k, float[b,s,12] v, int32[b,t] mask, float[b,1,s,t] shift"
    body = "y, k2, v2 = ms.MultiHeadAttention<num_heads = 3, unidirectional = 1>(q, k, v, c, mask, shift, pk, pv)"
    proto = model(f"{inputs}, float[b,3,p,4] pk, float[b,3,p,4] pv", body, "y k2 v2", c=normal(36))
    agrees(proto, mask=lambda b, t, **_: np.tri(b, t, 2))


@pytest.mark.parametrize(("k", "v"), [("b,t,12", "b,t,12"), ("b,3,t,4", "b,3,t,4")])
def test_cross_attention(k, v):
    body = "y = ms.MultiHeadAttention<num_heads = 3>(q, k, v, c)"
    agrees(model(f"float[b,s,12] q, float[{k}] k, float[{v}] v", body, c=normal(36)))


def test_packed_operands_of_multi_head_attention_mean_the_separate_ones():
    def answer(**feeds):
        inputs = ", ".join(f"float{list(x.shape)} {name}" for name, x in feeds.items())
        return interpret(
            graph_of(model(inputs, f"y = ms.MultiHeadAttention<num_heads = 2>({', '.join(feeds)})")), feeds
        )

    packed = normal(2, 5, 2, 3, 4)
    q, k, v = (packed[:, :, :, place].reshape(2, 5, 8) for place in range(3))
    assert_close(answer(q=packed), answer(q=q, k=k, v=v))
    assert_close(answer(q=q, k=packed[:, :, :, 1:]), answer(q=q, k=k, v=v))


LENGTHS = {"last": lambda b, t, **_: [t - 1] * b, "total": lambda t, **_: t}


def grouped(attributes="", operands="q, k, v, pk, pv, last, total"):
    inputs = {
        "q": "float[b,s,64]", "k": "float[b,s,32]", "v": "float[b,s,32]", "qkv": "float[b,s,128]",
        "pk": "float[b,2,p,16]", "pv": "float[b,2,p,16]", "last": "int32[b]", "total": "int32", "ids": "int64[b,s]",
        "shift": "float[b,4,s,t]",
    }  # fmt: skip
    declared = ", ".join(f"{kind} {name}" for name, kind in inputs.items() if name in operands.split(", "))
    body = f"y, k2, v2 = ms.GroupQueryAttention<num_heads = 4, kv_num_heads = 2{attributes}>({operands})"
    return model(declared, body, "y k2 v2", cos=np.cos(normal(60, 8)), sin=np.sin(normal(60, 8)), sink=normal(4))


@pytest.mark.parametrize(
    ("attributes", "operands"),
    [
        (", do_rotary = 1", "q, k, v, pk, pv, last, total, cos, sin"),
        (
            ", do_rotary = 1, rotary_interleaved = 1, local_window_size = 3",
            "qkv, , , pk, pv, last, total, cos, sin, ids",
        ),
        (", softcap = 2.0, scale = 0.5", "q, k, v, pk, pv, last, total, , , , shift, sink"),
        (", smooth_softmax = 1, causal = 0", "q, k, v, pk, pv, last, total"),
    ],
)
def test_group_query_attention(attributes, operands):
    sizes = [{"b": 1, "s": 5, "p": 3, "t": 8}, {"b": 2, "s": 1, "p": 20, "t": 21}, SIZES[2]]
    agrees(grouped(attributes, operands), sizes, **LENGTHS)


def test_group_query_attention_is_one_chain_and_grows_its_state_in_place():
    proto, state = grouped(", do_rotary = 1", "q, k, v, pk, pv, last, total, cos, sin"), {"k2": "pk", "v2": "pv"}
    graph = graph_of(proto, input_shapes={"pk": (1, 2, None, 16), "pv": (1, 2, None, 16)})
    plan = planned(graph, state=state, streams=1)
    assert all(kept.capacity for kept in plan.states)
    assert sum(isinstance(step, Launch) and isinstance(step.kernel, Chain) for step in plan.steps) == 1
    ours, session = compiled(graph, state=state), session_of(proto)
    pk = pv = np.zeros((1, 2, 0, 16), "f4")
    for length in (4, 1, 1, 3):
        total = pk.shape[2] + length
        q, k, v = np.split(normal(total, length, 128)[:1], [64, 96], axis=2)
        feeds = {"q": q, "k": k, "v": v, "last": np.array([total - 1], "i4"), "total": np.array(total, "i4")}
        y, pk, pv = session.run(None, {**feeds, "pk": pk, "pv": pv})
        assert_close(ours.run(feeds), [y])


def test_group_query_attention_of_a_padded_prompt():
    proto = grouped()
    graph = graph_of(proto)
    feeds = random_feeds(graph, {"b": 2, "s": 6, "p": 0}) | {"last": np.array([5, 2], "i4"), "total": np.array(6, "i4")}
    ours, theirs = compiled(graph).run(feeds)[0], session_of(proto).run(None, feeds)[0]
    assert_close([ours[0], ours[1, :3]], [theirs[0], theirs[1, :3]])  # what the padding gives has no meaning


def test_group_query_attention_refuses_lengths_that_would_not_append():
    graph = graph_of(grouped())
    ours, feeds = compiled(graph), random_feeds(graph, {"b": 2, "s": 1, "p": 5})
    for last, total, message in ([5, 3], 6, "only a batch without a past may be padded"), ([3, 3], 4, "its own length"):
        with pytest.raises(GeError, match=message):
            ours.run(feeds | {"last": np.array(last, "i4"), "total": np.array(total, "i4")})


def quantised(rows, depth, columns, bits=4, block=32, zeros=None):
    blocks = -(-depth // block)
    weights = {
        "w": integers(256, columns, blocks, block * bits // 8, dtype="u1"),
        "scales": normal(columns * blocks, scale=0.1 / 2**bits),
        "c": normal(columns),
    }
    if zeros == "packed":
        weights["zeros"] = integers(256, columns, -(-blocks * bits // 8), dtype="u1")
    elif zeros == "float":
        weights["zeros"] = normal(columns, blocks) + 8
    attributes = f"K = {depth}, N = {columns}, bits = {bits}, block_size = {block}"
    body = f"y = ms.MatMulNBits<{attributes}>(x, w, scales, {'zeros' if zeros else ''}, , c)"
    return model(f"float[{rows},{depth}] x", body, **weights)


@pytest.mark.parametrize("target", TARGETS)
def test_four_bit_product_on_each_target(target):
    agrees(quantised("b,s", 256, 200, zeros="packed"), target=TARGETS[target])


@pytest.mark.parametrize(
    "arguments",
    [
        ("1", 128, 128),
        ("7", 100, 70, 4, 16, "float"),
        ("s", 192, 130, 8, 64, "packed"),
        ("s", 160, 192, 2, 32, "packed"),
        ("s", 128, 96, 4, 128),
        ("s", 1024, 1),
        ("s", 16, 3, 4, 16),
    ],
)
def test_quantised_product(arguments):
    agrees(quantised(*arguments))


def test_quantised_weights_that_are_shared_or_given_at_run_time():
    product = "ms.MatMulNBits<K = 128, N = 40, block_size = 32>"
    body = f"y0 = {product}(x, w, scales)  y1 = {product}(z, w, scales)  y2 = {product}(x, given, scales, zeros)"
    inputs = "float[s,128] x, float[b,128] z, uint8[40,4,16] given, uint8[40,2] zeros"
    weights = {"w": integers(256, 40, 4, 16, dtype="u1"), "scales": normal(40, 4, scale=0.01)}
    agrees(model(inputs, body, "y0 y1 y2", **weights), given=lambda **_: weights["w"][::-1])


def test_half_precision_rounds_the_single_precision_answer_once():
    w, scales, x = (
        integers(256, 70, 4, 16, dtype="u1"),
        normal(70, 4, scale=0.01).astype("f2"),
        normal(3, 128).astype("f2"),
    )
    body = "y = ms.MatMulNBits<K = 128, N = 70, block_size = 32>(x, w, scales)"
    (wide,) = session_of(model("float[s,128] x", body, w=w, scales=scales.astype("f4"))).run(
        None, {"x": x.astype("f4")}
    )
    (ours,) = compiled(graph_of(model("float16[s,128] x", body, w=w, scales=scales))).run({"x": x})
    assert ours.dtype == np.float16
    np.testing.assert_allclose(ours, wide, rtol=2**-11, atol=1e-5)


@pytest.mark.parametrize("rows", ["1", "s"])
def test_weights_stay_at_four_bits(rows):
    summary = compiled(graph_of(quantised(rows, 512, 500, zeros="packed"))).summary
    assert summary.kernels == 1
    assert summary.weight_bytes < 512 * 512 * 0.7  # half a byte each, and five for each block of 32


@pytest.mark.parametrize(("bits", "zeros"), [(4, ", zeros"), (8, "")])
def test_gather_from_a_quantised_table(bits, zeros):
    table = {
        "w": integers(256, 40, 6 * bits, dtype="u1"),
        "scales": normal(40, 3),
        "zeros": integers(256, 40, 2, dtype="u1"),
    }
    body = f"y = ms.GatherBlockQuantized<bits = {bits}, block_size = 16>(w, ids, scales{zeros})"
    agrees(model("int64[b,s] ids", body, **table), ids=lambda b, s, **_: integers(90, b, s) - 45)


@pytest.mark.parametrize(
    ("dtype", "zeros"), [(ml_dtypes.int4, ""), (ml_dtypes.uint4, ""), (ml_dtypes.uint4, ", zeros")]
)
def test_gather_from_a_table_of_four_bit_numbers(dtype, zeros):
    table = {
        "w": integers(16, 40, 44).astype(dtype),
        "scales": normal(40, 3),
        "zeros": integers(16, 40, 3).astype(dtype),
    }
    agrees(model("int32[b,s] ids", f"y = ms.GatherBlockQuantized<block_size = 16>(w, ids, scales{zeros})", **table))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = ms.Attention(x, w)", "needs the attribute 'num_heads'"),
        ("y = ms.Attention<num_heads = 2.0>(x, w)", "'num_heads' must be of type int, not float"),
        ("y = ms.Attention<num_heads = 3>(x, w)", "does not make 3 heads"),
        ("y = ms.Attention<num_heads = 2, do_rotary = 1>(x, w)", "do_rotary is not supported"),
        ("y = ms.BiasGelu(x)", "needs the input 'bias'"),
        ("y = ms.BiasGelu<bias = 1>(x)", "the attribute bias=1 is not supported"),
        ("a, b, c, y = ms.MultiHeadAttention<num_heads = 2>(x, x, x)", "output 3 is not supported"),
        ("y = ms.MatMulNBits<K = 8, N = 4, block_size = 16, bits = 3>(x, bytes, w)", "bits is 3"),
        ("y = ms.MatMulNBits<K = 8, N = 5, block_size = 16>(x, bytes, w)", r"B is .* must have the shape \[5, 1, 8\]"),
        ("y = ms.MatMulNBits<K = 8, N = 4, block_size = 16>(x, bytes, w, , w)", "g_idx is not supported"),
    ],
)
def test_bad_nodes_are_refused(body, message):
    with pytest.raises(GeError, match=message):
        graph_of(model("float[b,s,8] x", body, w=normal(8, 24), bytes=np.zeros((4, 1, 8), "u1")))
