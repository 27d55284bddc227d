import numpy as np
import pytest

from gecore.errors import GeError
from gecore.ops.expansion import expand
from gecore.passes import optimise
from onnx_text import Case, floats, graph_of, onnxruntime_session, proto_of

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
INPUTS = 3


def layer(op, attributes, full, hidden=5):
    """The text and the weights of one layer. A `full` one has every optional input."""
    ways, width, is_lstm = 1 + ("bidirectional" in attributes), GATES[op] * hidden, op == "LSTM"
    weights = {"w": floats(ways, width, INPUTS) / 2, "r": floats(ways, width, hidden) / 3}
    states = ["h", "c"][: 1 + is_lstm]
    declared, operands = [f"float[t, n, {INPUTS}] x"], ["x", "w", "r"]
    if full:
        weights |= {"b": floats(ways, 2 * width)} | ({"p": floats(ways, 3 * hidden)} if is_lstm else {})
        declared += ["int32[n] lengths", *(f"float[{ways}, n, {hidden}] {name}" for name in states)]
        operands += ["b", "lengths", *states, *["p"] * is_lstm]
    outputs = ["y", *(f"last_{name}" for name in states)]
    text = f"""({", ".join(declared)}) => ({", ".join(f"float[] {name}" for name in outputs)}) {{
        {", ".join(outputs)} = {op} <hidden_size = {hidden}{attributes}> ({", ".join(operands)})
    }}"""
    return text, weights


@pytest.mark.parametrize(
    ("op", "attributes", "full"),
    [
        ("RNN", "", False),
        ("RNN", ', direction = "bidirectional", activations = ["Relu", "Softsign"], clip = 1.5', True),
        ("GRU", ', direction = "reverse"', True),
        ("GRU", ', direction = "bidirectional", linear_before_reset = 1, clip = 0.8', True),
        ("LSTM", ', direction = "bidirectional"', False),
        ("LSTM", ', direction = "reverse", clip = 0.7', True),
        (
            "LSTM",
            ', input_forget = 1, activations = ["HardSigmoid", "Tanh", "ScaledTanh"], '
            "activation_alpha = [0.3, 1.5], activation_beta = [0.4, 0.7]",
            True,
        ),
    ],
)
def test_layers_agree_with_onnxruntime(op, attributes, full):
    text, weights = layer(op, attributes, full)
    case, ways = Case(text, **weights), len(weights["w"])
    assert case.shapes[:2] == [f"t, {ways}, n, 5", f"{ways}, n, 5"]
    for steps, lengths in ((6, [6, 2, 0, 5]), (1, [1])):
        states = [floats(ways, len(lengths), 5, seed=seed) for seed in range(1 + (op == "LSTM"))]
        case.check(floats(steps, len(lengths), INPUTS), *([lengths, *states] if full else []))


def test_the_batch_may_come_first():
    """ONNX Runtime lacks this layout, so it gets the transposes."""
    text, weights = layer("GRU", ', direction = "bidirectional"', True)
    x, lengths, h = floats(4, 3, INPUTS), np.array([4, 1, 2], np.int32), floats(2, 3, 5)
    y, last = onnxruntime_session(proto_of(text, **weights)).run(None, {"x": x, "lengths": lengths, "h": h})
    text = text.replace("[t, n,", "[n, t,").replace("[2, n,", "[n, 2,").replace("<hidden", "<layout = 1, hidden")
    expected = [y.transpose(2, 0, 1, 3), last.swapaxes(0, 1)]
    Case(text, **weights).check(x.swapaxes(0, 1), lengths, h.swapaxes(0, 1), expected=expected)


def test_only_the_recurrence_is_in_the_loop_and_its_weights_are_constant():
    text, weights = layer("LSTM", ', direction = "bidirectional"', False, hidden=32)
    graph = expand(graph_of(proto_of(text, **weights)))
    optimise(graph)
    for each in (graph, *(body for node in graph for body in node.subgraphs)):
        (product,) = (node for node in each if node.op == "prim::matmul")
        assert product.operands[1].constant is not None


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        (', direction = "sideways"', "direction is 'sideways'"),
        (', activations = ["Tanh"]', "activations must have 2 entries"),
        (', activations = ["Tanh", "Swirl"]', "an activation is 'swirl'"),
        (", clip = -1.0", "clip must be positive"),
    ],
)
def test_a_malformed_layer_is_refused(attributes, message):
    text, weights = layer("GRU", attributes, False)
    with pytest.raises(GeError, match=message):
        graph_of(proto_of(text, **weights))
