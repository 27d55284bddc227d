"""Graphs from the builder, through ge.offline_compile or atc, to acl."""

import copy
import json

import numpy as np
import pytest

import acl
import ge
from api.samples import floats
from ge import offline_compile as offline
from ge.es import GraphBuilder
from ge.es import all as ops
from ge.graph import DumpFormat
from ge.utils import GeUtils
from offline.harness import INVALID_PARAM, TAG, Program, atc, fails, ok


@pytest.fixture(autouse=True)
def _no_global_options():
    yield
    offline.build_finalize()


def doubling():
    builder = GraphBuilder("doubling")
    x = builder.create_input(0, name="x", shape=[-1, 3])
    return builder.build_and_reset([x + x])


def with_variable(operator, start=None):
    """Applies an operator to the variable w and the input."""
    builder = GraphBuilder("variable")
    w = builder.create_variable(0, "w", start)
    return builder.build_and_reset([operator(w, builder.create_input(0, name="x", shape=[3]))])


def test_build_options_override_global_ones(tmp_path):
    offline.build_initialize({"ge.outputDatatype": "FP16", "input_shape": "x:2,3"})
    model = offline.build_model(doubling(), {"input_shape_range": "x:[1~4,3]"})
    offline.save_model(f"{tmp_path}/m", model)
    assert model.length == model.get_length() == (tmp_path / f"m{TAG}.om").stat().st_size
    program = Program(tmp_path / f"m{TAG}.om")
    assert program.output_names[0].startswith("output_0_Add")
    program.describe(0, [4, 3])
    np.testing.assert_array_equal(program.run(floats(4, 3))[0], (2 * floats(4, 3)).astype(np.float16), strict=True)

    offline.build_finalize()
    offline.save_model(f"{tmp_path}/m", offline.build_model(doubling(), {"input_shape": "x:1,3"}))
    assert ge.load(tmp_path / "m.om").outputs[0].dtype == np.float32


@pytest.mark.parametrize(("shape", "tag"), [("x:4,3", ""), ("x:2~5,3", TAG)])
def test_input_shape_replaces_fixed_sizes(tmp_path, shape, tag):
    graph = doubling()
    GeUtils.infer_shape(graph, [[1, 3]])
    offline.save_model(f"{tmp_path}/m", offline.build_model(graph, {"input_shape": shape}))
    for model in (ge.load(tmp_path / f"m{tag}.om"), ge.compile(graph, input_shape=shape, cache=False)):
        np.testing.assert_array_equal(model.run([floats(4, 3)])[0], 2 * floats(4, 3), strict=True)
    with pytest.raises(ge.GeError, match="its rank is 2"):
        offline.build_model(graph, {"input_shape": "x:3"})


def test_a_model_keeps_its_variables(tmp_path):
    offline.save_model(f"{tmp_path}/m", offline.build_model(with_variable(ops.AssignAdd, np.float32([1, 2, 3]))))
    program = Program(tmp_path / "m.om")
    assert [program.run(np.ones(3, np.float32))[0].tolist() for _ in range(2)] == [[2, 3, 4], [3, 4, 5]]


@pytest.mark.parametrize("start", [[0, 0, 0], [1, 2, 3]])
def test_the_models_of_a_bundle_share_their_variables(tmp_path, start):
    members = [
        offline.GraphWithOptions(with_variable(ops.AssignAdd, np.float32(start))),
        offline.GraphWithOptions(with_variable(ops.Mul), None),
        offline.GraphWithOptions(doubling(), {"input_shape": "x:-1,3", "ge.dynamicBatchSize": "1,2"}),
    ]
    offline.bundle_save_model(f"{tmp_path}/b", offline.bundle_build_model(members))
    bundle, other = (ok(acl.mdl.bundle_load_from_file(tmp_path / "b.om")) for _ in range(2))
    assert ok(acl.mdl.bundle_get_model_num(bundle)) == 3
    update, scale, geared = (Program(ok(acl.mdl.bundle_get_model_id(bundle, i))) for i in range(3))
    x, w = np.float32([10, 20, 30]), np.float32(start)
    np.testing.assert_array_equal(scale.run(x)[0], w * x)
    update.run(x)
    update.run(x)
    np.testing.assert_array_equal(scale.run(x)[0], (w + 2 * x) * x)
    np.testing.assert_array_equal(Program(ok(acl.mdl.bundle_get_model_id(other, 1))).run(x)[0], w * x)
    assert ok(acl.mdl.get_dynamic_batch(geared.desc))["batch"] == [1, 2]

    fails(acl.mdl.bundle_get_model_id(bundle, 3), INVALID_PARAM, "the bundle has 3")
    fails(acl.mdl.unload(update.id), INVALID_PARAM, "part of a bundle")
    fails(acl.mdl.bundle_unload(update.id), 148053, "no bundle")
    ok(acl.mdl.bundle_unload(bundle))
    fails(update.execute(), 145003, "no model")


def test_a_bundle_is_not_a_model(tmp_path):
    bundle = offline.bundle_build_model([offline.GraphWithOptions(doubling())] * 2)
    with pytest.raises(ge.GeError, match=r"SaveModel failed; output_file=.*use bundle_save_model"):
        offline.save_model(f"{tmp_path}/b", bundle)
    with pytest.raises(ge.GeError, match=r"BundleSaveModel failed; .*use save_model"):
        offline.bundle_save_model(f"{tmp_path}/b", offline.build_model(doubling()))
    offline.bundle_save_model(f"{tmp_path}/b", bundle)
    fails(acl.mdl.load_from_file(tmp_path / "b.om"), 545001, "is a bundle")
    with pytest.raises(ge.GeError, match="is a bundle"):
        ge.load(tmp_path / "b.om")
    data = (tmp_path / "b.om").read_bytes()
    for damaged in (data[:12], data[:-1], data[:8] + b"\xff" * 8 + data[16:], data[:-9] + b"damaged!!"):
        (tmp_path / "b.om").write_bytes(damaged)
        fails(acl.mdl.bundle_load_from_file(tmp_path / "b.om"), 545001, "damaged")


def test_bad_arguments():
    with pytest.raises(ge.GeError, match=r"BuildInitialize failed; unknown option"):
        offline.build_initialize({"ge.socversion": "x"})
    with pytest.raises(ge.GeError, match="the model's inputs are 'x'") as caught:
        offline.build_model(doubling(), {"input_shape": "y:1,3"})
    assert caught.value.api_name == "BuildModel"
    with pytest.raises(ge.GeError, match="BundleBuildModel failed; graph_count=2; "):
        offline.bundle_build_model([offline.GraphWithOptions(doubling(), {"novel": "1"})] * 2)
    with pytest.raises(ValueError, match="at least 2"):
        offline.bundle_build_model([offline.GraphWithOptions(doubling())])
    for call in (
        lambda: offline.build_model("graph"),
        lambda: offline.build_model(doubling(), {"log": 1}),
        lambda: offline.save_model("m", b""),
        lambda: offline.bundle_build_model([doubling(), doubling()]),
    ):
        with pytest.raises(TypeError):
            call()
    for call in (offline.ModelBuffer, lambda: copy.copy(offline.build_model(doubling()))):
        with pytest.raises(RuntimeError, match="ModelBuffer"):
            call()


def test_atc_compiles_checks_and_converts_an_air(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    doubling().save_to_air("g.air")
    assert (
        atc("--model=g.air", "--framework=1", "--output=m", "--input_shape=x:2,3", "--check_report=r.json").status == 0
    )
    np.testing.assert_array_equal(Program("m.om").run(floats(2, 3))[0], 2 * floats(2, 3))
    assert json.loads((tmp_path / "r.json").read_text())["fail"] == 0

    (tmp_path / "g.txt").write_text(doubling().dump_to_stream(DumpFormat.kTxt))
    for flags in (["--mode=1", "--om=g.air", "--framework=1"], ["--mode=5", "--om=g.txt"]):
        assert atc(*flags, "--json=g.json").status == 0
        [graph] = json.loads((tmp_path / "g.json").read_text())["graph"]
        assert [node["type"] for node in graph["op"]] == ["Data", "Add", "NetOutput"]
    assert "no text dump" in atc("--mode=5", "--om=r.json", "--json=g.json").stdout
