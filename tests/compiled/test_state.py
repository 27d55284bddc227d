"""Tensors that a model keeps from run to run."""

import numpy as np
import pytest
from onnx import parser

import ge
from compiling import compiled, graph_of
from gecore.ops.reference import interpret
from random_graphs import assert_same

CACHE = """
symbol past in 0..40
(x: f32[b, 3, new, 4], pick: i64[1, 1, 1, 1], kept: f32[b, 3, past, 4]) {
    longer = concat(kept, tanh(x), axis=2)
    y = add(reduce(longer, reducer="add", axes=[2]), gather(longer, pick, axes=[2]))
    before = reduce(kept, reducer="max", axes=[2])
    return y, longer, before
}"""


def step(batch, new, pick=0, seed=0):
    x = np.random.default_rng(seed).standard_normal((batch, 3, new, 4)).astype(np.float32)
    return {"x": x, "pick": np.full((1, 1, 1, 1), pick)}


@pytest.mark.parametrize("text", [CACHE, CACHE.replace("kept, tanh(x)", "tanh(x), kept")], ids=["append", "replace"])
def test_state_follows_feeding_the_output_back(text):
    graph = graph_of(text)
    model = compiled(graph, state={"longer": "kept"})
    assert [spec.name for spec in (*model.inputs, *model.outputs)] == ["x", "pick", "y", "before"]
    for batch in (2, 5):
        kept = np.zeros((batch, 3, 0, 4), np.float32)
        for seed, new in enumerate([3, 1, 1, 0, 1, 17, 1, 1]):
            y, kept, before = interpret(graph, step(batch, new, seed=seed) | {"kept": kept})
            assert_same(model.run(step(batch, new, seed=seed)), [y, before])
            with pytest.raises(ge.GeError, match="index 99 is out of range"):  # and it must change nothing
                model.run(step(batch, 30, pick=99))
        with pytest.raises(ge.GeError, match=rf"axis 0 of the state 'kept' is {batch}, but .* need 1: call reset"):
            model.run(step(1, 1))
        model.reset()


def test_appending_copies_nothing():
    graph = graph_of(CACHE)
    assert compiled(graph, state={"longer": "kept"}).summary.kernels == compiled(graph).summary.kernels - 1


def test_full_state_is_refused():
    model = compiled(graph_of(CACHE), state={"longer": "kept"})
    model.run(step(1, 41))
    with pytest.raises(ge.GeError, match="axis 2 of the state 'kept' is 41, outside 0 to 40: call reset"):
        model.run(step(1, 1))


COUNTER = """<ir_version: 9, opset_import: ["" : 18]>
counter (float[2] x, float[2] sum) => (float[2] y, float[2] next) {defaults} {{ next = Add(sum, x) y = Neg(next) }}"""


@pytest.mark.parametrize(("defaults", "start"), [("", [0, 0]), ("<float[2] sum = {5, 7}>", [5, 7])])
def test_state_starts_afresh_in_each_loaded_model(tmp_path, defaults, start):
    model = ge.compile(parser.parse_model(COUNTER.format(defaults=defaults)), state={"next": "sum"})
    x = np.array([1, 2], np.float32)
    assert [model.run([x])[0].tolist() for _ in range(3)] == [(-(start + x * n)).tolist() for n in (1, 2, 3)]
    model.save(tmp_path / "counter.om")
    np.testing.assert_array_equal(ge.load(tmp_path / "counter.om").run([x])[0], -(start + x))


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"kept": "longer"}, "no output 'kept'"),
        ({"longer": "past"}, "no input 'past'"),
        ({"longer": "pick"}, "cannot be kept as the state of input 'pick'"),
        ({"longer": "kept", "y": "kept"}, "two outputs"),
    ],
)
def test_bad_pairs_are_refused(state, message):
    with pytest.raises(ge.GeError, match=message):
        compiled(graph_of(CACHE), state=state)


def test_fixed_size_cannot_grow():
    with pytest.raises(ge.GeError, match="leave a size open"):
        compiled(graph_of("(x: f32[1], kept: f32[4]) { y = concat(kept, x, axis=0) return y }"), state={"y": "kept"})
