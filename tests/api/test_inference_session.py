"""One program, run with `import onnxruntime as ort` and with `import ge as ort`, sees the same."""

import pickle
import threading
import warnings

import numpy as np
import onnx
import onnxruntime
import pytest

import ge
from api.samples import WEIGHT, dense, floats, model_of, reduction


def two_outputs():
    text = """(float[batch, 64] x, int64[?] ids, float[96] bias) => (float[batch, 96] y, float[] rows, bool[] signs) {
        product = MatMul(x, w) y = Add(product, bias) rows = Gather(w, ids) signs = Less(x, x) }"""
    model = model_of(text, w=WEIGHT, bias=floats(96))
    model.producer_name, model.doc_string, model.domain, model.model_version = "maker", "about", "org.example", 3
    onnx.helper.set_model_props(model, {"names": "{0: 'cat'}"})
    return model


FEEDS = {"x": floats(3, 64), "ids": np.int64([5, 1])}


def both(model, *arguments, **keywords):
    return [ort.InferenceSession(model.SerializeToString(), *arguments, **keywords) for ort in (ge, onnxruntime)]


def described(arguments):
    return [(each.name, each.type, each.shape) for each in arguments]


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    elif theirs.dtype.kind == "f":
        np.testing.assert_allclose(ours, theirs, atol=1e-5, strict=True)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


@pytest.fixture(scope="module")
def sessions():
    return both(two_outputs(), providers=["CPUExecutionProvider"])


def test_a_session_describes_its_model(sessions):
    ours, theirs = sessions
    for method in ("get_inputs", "get_outputs", "get_overridable_initializers"):
        assert described(getattr(ours, method)()) == described(getattr(theirs, method)())
    assert str(ours.get_inputs()[0]) == str(theirs.get_inputs()[0])
    assert (ours.get_providers(), ours.get_provider_options()) == (
        theirs.get_providers(),
        theirs.get_provider_options(),
    )
    for name, value in vars(ours.get_modelmeta()).items():
        assert value == getattr(theirs.get_modelmeta(), name)


@pytest.mark.parametrize("names", [None, [], ["rows"], ("signs", "y")])
@pytest.mark.parametrize("more", [{}, {"bias": floats(96) + 1}, {"ids": [0, 2, 63]}])
def test_a_run_gives_the_named_outputs(sessions, names, more):
    assert_same(*(session.run(output_names=names, input_feed=FEEDS | more) for session in sessions))


@pytest.mark.parametrize(
    ("model", "feeds"),
    [
        (reduction(), [{"x": floats(2, 3), "axes": np.int64([axis])} for axis in (0, 1)]),
        (model_of("(float[] x) => (float[] y) { y = Neg(x) }"), [{"x": floats(2)}, {"x": floats(2, 3)}]),
        (
            model_of("(seq(float[2]) s, float[2] x) => (seq(float[2]) t) { t = SequenceInsert(s, x) }"),
            [{"s": [floats(2)], "x": floats(2) + 1}],
        ),
        (
            model_of("(float[n, 64] x, float[64, 96] w) => (float[n, 96] y) { y = MatMul(x, w) }", w=WEIGHT),
            [{"x": floats(1, 64)}, {"x": floats(1, 64), "w": -WEIGHT}],
        ),
        (model_of("(string[n] a) => (string[n] b) { b = Identity(a) }"), [{"a": np.array(["é", ""], object)}]),
    ],
    ids=["axes as an input", "unknown rank", "sequences", "a large default", "strings"],
)
def test_what_compiled_code_cannot_take_works_too(model, feeds):
    ours, theirs = both(model)
    assert described(ours.get_inputs()) == described(theirs.get_inputs())
    assert [y.type for y in ours.get_outputs()] == [y.type for y in theirs.get_outputs()]
    for each in feeds:
        assert_same(ours.run(None, each), theirs.run(None, each))
    assert_same(pickle.loads(pickle.dumps(ours)).run(None, feeds[-1]), theirs.run(None, feeds[-1]))


def test_a_classifier_gives_a_dict_for_each_row():
    model = model_of("(float[n, 3] x) => (int64[n] label) { p = Softmax(x) label = ArgMax<axis = 1, keepdims = 0>(p) }")
    helper, kind = onnx.helper, onnx.helper.make_tensor_type_proto(onnx.TensorProto.FLOAT, [])
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 1))
    model.graph.node.append(
        helper.make_node("ZipMap", ["p"], ["odds"], domain="ai.onnx.ml", classlabels_strings=[*"abc"])
    )
    kind = helper.make_sequence_type_proto(helper.make_map_type_proto(onnx.TensorProto.STRING, kind))
    model.graph.output.append(helper.make_value_info("odds", kind))
    for _ in range(2):  # the second time from the cache
        ours, theirs = both(model)
        assert described(ours.get_outputs()) == described(theirs.get_outputs())
        [rows], [expected] = (session.run(["odds"], {"x": floats(2, 3)}) for session in (ours, theirs))
        assert rows == [pytest.approx(row) for row in expected]


def test_the_file_is_not_needed_afterwards(tmp_path):
    onnx.save(reduction(), path := tmp_path / "sum.onnx")
    session = ge.InferenceSession(path)
    path.unlink()
    assert_same(session.run(None, {"x": floats(2, 3), "axes": [1]}), [floats(2, 3).sum(1)])


def test_options_are_honoured(tmp_path):
    onnx.save(dense(), path := tmp_path / "dense.onnx", save_as_external_data=True)
    options = ge.SessionOptions()
    options.intra_op_num_threads, options.optimized_model_filepath = 3, str(tmp_path / "optimised.onnx")
    options.graph_optimization_level = ge.GraphOptimizationLevel.ORT_ENABLE_ALL
    options.add_free_dimension_override_by_name("batch", 3)
    with warnings.catch_warnings(action="error"):
        session = ge.InferenceSession(path, options, providers=ge.get_available_providers())
    again = ge.InferenceSession(options.optimized_model_filepath)
    assert session.model.threads == 3
    for each in (session, again):
        assert described(each.get_inputs()) == [("x", "tensor(float)", [3, 64])]
        assert_same(each.run(["y"], {"x": FEEDS["x"]}), [np.maximum(FEEDS["x"] @ WEIGHT, 0)])
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1


def test_options_without_effect_are_reported_unless_warnings_are_off():
    options, data = ge.SessionOptions(), dense().SerializeToString()
    options.enable_cpu_mem_arena = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    with pytest.warns(UserWarning) as caught:
        assert ge.InferenceSession(data, options, providers).get_providers() == ["CPUExecutionProvider"]
    assert {warning.filename for warning in caught} == {__file__}
    for warning, word in zip(caught, ["enable_cpu_mem_arena", "CUDA", "allow_spinning"], strict=True):
        assert word in str(warning.message)
    options.log_severity_level = 3
    with warnings.catch_warnings(action="error"):
        ge.InferenceSession(data, options, providers)


def test_bindings_and_values(sessions):
    def program(ort, session):
        binding, y, rows = session.io_binding(), np.zeros((3, 96), np.float32), np.zeros((2, 96), np.float32)
        binding.bind_input("x", "cpu", 0, np.float32, [3, 64], FEEDS["x"].ctypes.data)
        binding.bind_cpu_input("ids", FEEDS["ids"])
        binding.bind_output("signs")
        binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
        binding.bind_ortvalue_output("rows", ort.OrtValue.ortvalue_from_numpy(rows))
        session.run_with_iobinding(binding)
        values = {name: ort.OrtValue.ortvalue_from_numpy(array) for name, array in FEEDS.items()}
        [value] = session.run_with_ort_values(["rows"], values)
        facts = np.array([value.data_type(), value.device_name(), *value.shape()])
        return [y, rows, *binding.copy_outputs_to_cpu(), value.numpy(), facts, *session.run(["y"], values)]

    assert_same(program(ge, sessions[0]), program(onnxruntime, sessions[1]))


def test_a_callback_gets_the_outputs_or_the_message(sessions):
    heard, done = {}, threading.Semaphore(0)

    def callback(outputs, tag, message):
        heard[tag] = outputs, message
        done.release()

    for tag, feeds in (("good", FEEDS), ("bad", {})):
        sessions[0].run_async(["y"], feeds, callback, tag)
        done.acquire()
    assert_same(heard["good"][0], sessions[1].run(["y"], FEEDS))
    assert heard["good"][1] == "" and "missing inputs" in heard["bad"][1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda session: session.run(["row"], FEEDS), "no output 'row': did you mean 'rows'"),
        (lambda session: session.run("y", FEEDS), "a list of the outputs' names"),
        (lambda session: session.run(session.get_outputs(), FEEDS), "a list of the outputs' names"),
        (lambda session: session.run(None, FEEDS, 5), "must be a ge.RunOptions"),
        (lambda session: session.run(None, {"x": FEEDS["x"]}), "missing input: 'ids'"),
        (lambda session: session.run(None, FEEDS, ge.RunOptions(terminate=True)), "terminate"),
        (lambda session: session.io_binding().bind_output("y", "cuda"), "device 'cuda'"),
        (lambda session: session.set_providers("CPUExecutionProvider"), "must be a list"),
        (lambda _: ge.InferenceSession("absent.onnx"), "does not exist"),
        (lambda _: ge.InferenceSession(b"", ["CPUExecutionProvider"]), "must be a ge.SessionOptions"),
        (lambda _: ge.InferenceSession(3), "cannot compile a int"),
    ],
)
def test_mistakes_are_named(sessions, call, message):
    with pytest.raises(ge.GeError, match=message):
        call(sessions[0])
