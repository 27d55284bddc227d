"""`ge profile`: which kernels ran, how often, and their work as counted by hand. No test depends on a time."""

import json
import threading
from dataclasses import replace
from itertools import pairwise

import numpy as np
import onnx
import pytest

import ge
from api.samples import assert_dense, dense, floats, lookup, model_of
from compiling import NATIVE, compiled, traced
from gecore.compiler import compile_graphs
from gecore.inspection import limits, tracing
from gecore.inspection.profile import joined_names
from gecore.ir.dtypes import DType
from gecore.ops import primitives as p
from gecore.ops.declaration import Operator
from gecore.ops.host import call_host
from gecore.runtime import host
from inspection.planting import layers, towers


def profile(model, feeds=None, **options):
    return ge.profile(model, feeds, seconds=0, **options)


@pytest.mark.parametrize("rows", [3, 200])
def test_a_product_is_counted_at_the_sizes_of_the_run(rows):
    [kernel] = profile(layers(1), [floats(rows, 32)]).kernels
    assert (kernel.nodes, kernel.kind) == (["product_0", "squash_0", "add_0"], "product")
    assert (kernel.shape, kernel.steps, kernel.calls) == (f"m={rows} n=32 k=32", ["tanh", "add"], 1)
    assert kernel.flops == kernel.direct_flops == 2 * rows * 32 * 32 + 2 * rows * 32
    assert kernel.weight_bytes >= 32 * 32 * 4 and kernel.bytes - kernel.weight_bytes == 2 * rows * 32 * 4
    assert kernel.gflops == pytest.approx(kernel.flops / kernel.ms / 1e6)
    assert kernel.gbps == pytest.approx(kernel.bytes / kernel.ms / 1e6)


def test_a_gather_counts_only_the_rows_that_it_reads():
    [kernel] = profile(lookup(), [[3, 5]]).kernels
    assert (kernel.kind, kernel.bound, kernel.weight_bytes) == ("gather", "memory", 2 * 96 * 4)
    assert kernel.bytes == 2 * 2 * 96 * 4 + 2 * 8


def test_winograd_counts_the_products_that_it_does():
    text = "(float[1, 64, 48, 48] x) => (float[] y) { r = Conv(x, v) y = Conv<pads = [1, 1, 1, 1]>(r, w) }"
    kernels = profile(model_of(text, v=floats(64, 64, 1, 1), w=floats(64, 64, 3, 3))).kernels
    [kernel] = [kernel for kernel in kernels if kernel.kind == "winograd"]
    high, wide = map(int, kernel.shape.rpartition("tile=")[2].split("x"))
    assert kernel.direct_flops == 2 * 48 * 48 * 64 * 64 * 9
    assert kernel.flops == 2 * (48 // high) * (48 // wide) * (high + 2) * (wide + 2) * 64 * 64


def test_integer_products_are_held_against_the_integer_peak():
    weight = (floats(64, 32) * 30).astype(np.int8)
    found = profile(model_of("(uint8[16, 64] x) => (int32[16, 32] y) { y = MatMulInteger(x, w) }", w=weight))
    [kernel] = [kernel for kernel in found.kernels if kernel.kind == "product"]
    assert "int" in kernel.operand_type and kernel.operand_type in found.peak_gflops


def test_the_limit_is_the_slower_of_arithmetic_and_memory(monkeypatch):
    monkeypatch.setattr(limits.Limits, "operations_per_second", lambda self, operands: 1e11)
    monkeypatch.setattr(limits.Limits, "bytes_per_second", lambda self, size: 2e10)
    model = ge.compile(dense())
    [few], [many] = (profile(model, [floats(rows, 64)]).kernels for rows in (1, 512))
    assert (few.bound, few.limit_ms) == ("memory", pytest.approx(few.bytes / 2e7))
    assert (many.bound, many.limit_ms) == ("arithmetic", pytest.approx(many.flops / 1e8))
    assert many.limit_share == pytest.approx(many.limit_ms / many.ms)


def test_a_loop_s_kernels_count_each_turn_at_its_own_size():
    text = """(float[4] x, int64 n) => (float[] y) {
        go = Constant<value = bool {1}>()
        y = Loop(n, go, x) <body = body (int64 i, bool c, float[k] v) => (bool d, float[] w) {
            d = Identity(c)  [squash] t = Tanh(v)  w = Concat<axis = 0>(t, x) }> }"""
    model = ge.compile(model_of(text))
    [kernel] = [kernel for kernel in profile(model, [floats(4), 2000]).kernels if "tanh" in kernel.steps]
    assert (kernel.calls, kernel.flops) == (2000, sum(range(4, 4 * 2001, 4)))
    assert not [kernel for kernel in profile(model, [floats(4), 0]).kernels if "tanh" in kernel.steps]


def test_sizes_that_depend_on_data_and_gears():
    text = "(float[6] x, bool[6] keep) => (float[] y) { kept = Compress(x, keep) m = Softmax(kept) y = Sin(m) }"
    kernels = profile(model_of(text), [floats(6), np.array([1, 0, 1, 1, 0, 0], bool)]).kernels
    assert [kernel.shape for kernel in kernels if "sin" in kernel.steps] == ["loops=3"]
    geared = ge.compile(dense(), "x:-1,64", dynamic_batch_size="2,8")
    assert [profile(geared, [floats(n, 64)]).kernels[0].shape for n in (2, 8)] == ["m=2 n=96 k=64", "m=8 n=96 k=64"]


def test_a_host_operator_has_a_line_of_its_own():
    host.register("test:double", lambda x: x * 2)
    doubled = Operator("test::Doubled", lambda x: call_host("test:double", [x], [(DType.F32, x.shape)]), "y")
    found = profile(compiled(traced(lambda x: p.tanh(doubled(x)), x=(4,))))
    host.unregister("test:double")
    assert [(kernel.kind, bool(kernel.bound)) for kernel in found.kernels] == [
        ("host operator", False),
        ("element-wise", True),
    ]


def test_kernels_that_overlap_split_the_time_and_a_wait_counts_for_the_next():
    start, end = np.array([0, 0, 10, 50]), np.array([0, 30, 20, 60])
    run = tracing.Run(60, np.array([-1, 0, 1, 2]), end, np.array([0, 0, 1, 0]), start, end)
    assert run.shares().tolist() == [25, 5, 30]


def test_the_trace_has_a_track_for_each_stream(command):
    model = ge.compile(towers(2))
    model.save("m.om")
    facts = json.loads(command("profile", "m.om", "--seconds", "0", "--json", "--trace", "t.json", "--threads", "2")[0])
    with open("t.json") as file:
        events = json.load(file)["traceEvents"]
    tracks = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    spans = [event for event in events if event["ph"] == "X"]
    assert sorted(tracks.values()) == [f"stream {i}" for i in range(model.summary.streams)] and len(tracks) == 2
    assert len(spans) == len(facts["kernels"]) == model.summary.kernels
    for track in tracks:
        own = sorted((span["ts"], span["ts"] + span["dur"]) for span in spans if span["tid"] == track)
        assert own and all(first[1] <= second[0] for first, second in pairwise(own))
    assert facts["kernels_ms"] == pytest.approx(sum(kernel["ms"] for kernel in facts["kernels"]))


def test_a_trace_sees_only_its_own_thread_s_runs_and_stays_in_its_room():
    model, x = ge.compile(layers(4), threads=1), floats(2, 32)
    memory = np.zeros((1, 8, 2), np.int64)
    model._native.trace(memory[:, :3])
    other = threading.Thread(target=model.run, args=([x],))
    other.start()
    other.join()
    assert_dense(ge.compile(dense()), 2)
    assert not memory.any()
    [with_trace] = model.run([x])
    model._native.trace(None)
    count = int(memory[0, 0, 1])
    assert count > 4 and not memory[:, 3:].any()
    np.testing.assert_array_equal(model.run([x])[0], with_trace)
    assert memory[0, 0, 1] == count


def test_the_table_names_the_source_s_nodes_as_text(command):
    model = layers()
    model.graph.node[0].name = "odd\x1b[31m"
    onnx.save(model, "m.onnx")
    out, _ = command("profile", "m.onnx", "--seconds", "0")
    assert "product_3, squash_3, add_3" in out and "odd\\x1b[31m" in out and "GFLOP/s" in out and "\x1b" not in out
    assert "3 more kernels" in command("profile", "m.onnx", "--seconds", "0", "--top", "1")[0]
    assert command("profile", "m.onnx", "--seconds", "0", "--group")[0].count("n=32 k=32") == 1
    assert joined_names(["/a/b/x", "/a/b/c/y"]) == "/a/b/{x, c/y}"


def test_what_cannot_be_profiled_is_refused(command, monkeypatch):
    image = compile_graphs([traced(p.tanh, x=(4,))], NATIVE)
    with pytest.raises(ge.GeError, match="earlier release"):
        profile(ge.Model.from_image(replace(image, info={})))
    with pytest.raises(ge.GeError, match="damaged"):
        profile(ge.Model.from_image(replace(image, info={"catalogue": {"launches": [], "works": 3}})))
    with pytest.raises(ge.GeError, match="seconds must be"):
        ge.profile(dense(), seconds=-1)
    onnx.save(dense(), "m.onnx")
    assert "destroy the model" in command("profile", "m.onnx", "--trace", "m.onnx", status=1)[1]
    assert "no such folder" in command("profile", "m.onnx", "--trace", "none/t.json", status=1)[1]
