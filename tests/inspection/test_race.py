"""`ge bench --compare`."""

import importlib.util
import json

import onnx

import ge
from api.samples import dense, model_of
from ge import _race
from ge.cli.findings import race_report


def test_the_installed_engines_run_the_same_model(command, monkeypatch):
    monkeypatch.setattr(_race, "_TURNS", 1)
    onnx.save(dense(), "m.onnx")
    words = "bench", "m.onnx", "--compare", "--seconds", "0", "--input-shape", "x:3,64", "--threads", "1", "--json"
    facts = json.loads(command(*words)[0])
    engines = {each["engine"]: each for each in facts["engines"]}
    assert (facts["threads"], facts["inputs"]) == (1, {"x": [3, 64]})
    assert engines.keys() == {"ge", "onnxruntime", "openvino"}
    for name, each in engines.items():
        if importlib.util.find_spec(name) is None:
            assert each["failure"] == "not installed"
        else:
            assert each["error"] < 1e-5 and abs(each["ratio"] * engines["ge"]["median_ms"] - each["median_ms"]) < 1e-9


def test_an_engine_that_cannot_run_the_model_says_why(monkeypatch):
    monkeypatch.setattr(_race, "_TURNS", 1)
    monkeypatch.setattr(_race, "PEERS", ["onnxruntime"])
    model = model_of("(float[2] x) => (float[2] y) { y = Neg(x) }")
    onnx.save(model, "m.onnx")
    compiled = ge.compile(model)
    model.ir_version = 999
    onnx.save(model, "m.onnx")
    monkeypatch.setattr(_race, "_named_sizes", lambda source, shapes: {})
    ours, theirs = results = _race.race(compiled, "m.onnx", {"x": compiled.run([[1, 2]])[0]}, 0)
    assert ours.median_ms > 0 and "999" in theirs.failure and "onnxruntime: " in race_report(results, 2)


def test_the_peers_are_told_the_sizes_that_we_were():
    onnx.save(model_of("(float[n, k] a, float[n, m] b) => (float[] y) { y = Concat<axis = 1>(a, b) }"), "m.onnx")
    assert _race._named_sizes("m.onnx", {"a": [4, -1], "b": [4, 7]}) == {"n": 4, "m": 7}


def test_an_unfair_or_impossible_race_is_refused(command, monkeypatch):
    onnx.save(dense(), "m.onnx")
    ge.compile(dense()).save("m.om")
    assert "give its source" in command("bench", "m.om", "--compare", status=1)[1]
    assert "more work than ours" in command("bench", "m.onnx", "--compare", "--outputs", "product", status=1)[1]
    monkeypatch.setattr(_race, "PEERS", ["no_such_engine"])
    assert "no other engine" in command("bench", "m.onnx", "--compare", status=1)[1]
