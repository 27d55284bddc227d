"""What a user of a model for "cuda" sees, on either kind of GPU."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import ge
from compiling import compiled, traced
from gecore.ops.host import call_host
from gecore.runtime import host

pytestmark = pytest.mark.usefixtures("gpu")


def model_of(text, **options):
    source = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {text}')
    return ge.compile(source, target="cuda", **options)


LOOKUP = "g (float[n, 3] x, int64[m] i) => (float[m, 3] y) { t = Tanh(x)  [pick] y = Gather(t, i) }"
X = np.arange(12, dtype=np.float32).reshape(4, 3) / 8


def test_a_saved_model_runs_at_any_shape(tmp_path):
    model_of(LOOKUP).save(tmp_path / "m.om")
    for model in (loaded := ge.load(tmp_path / "m.om"), pickle.loads(pickle.dumps(loaded))):
        assert model.device == "cuda" and model.info["target"].startswith("cuda:sm_")
        for places in ([1, -1], [], [0] * 200):
            [y] = model.run({"x": X, "i": np.array(places, np.int64)})
            np.testing.assert_allclose(y, np.tanh(X)[places], rtol=1e-6)


def test_a_bad_index_names_its_node_and_leaves_the_model_usable():
    model = model_of(LOOKUP)
    for stream in (None, 0):
        with pytest.raises(ge.GeError, match="node 'pick': index -7 is out of range for an axis of size 4"):
            model.run([X, np.array([0, -7])], stream=stream)
    np.testing.assert_allclose(model.run([X, np.array([2])])[0], np.tanh(X)[[2]], rtol=1e-6)


def test_outputs_stay_on_the_gpu_and_feed_the_next_run():
    model = model_of(LOOKUP)
    [first] = model.run([X, np.array([3, 1])], stream=0)
    [second] = model.run([first, [1]])
    [third] = model.run([first, [0]], out=[second])
    assert third is second and (first.shape, first.dtype) == ((2, 3), np.float32)
    np.testing.assert_allclose(second.numpy(), np.tanh(np.tanh(X[[3]])), rtol=1e-6)
    with pytest.raises(ge.GeError, match="has shape"):
        model.run([first, [0, 1]], out=[second])
    with pytest.raises(ge.GeError, match="must be int64, not float32"):
        model.run([first, first])
    with pytest.raises(ge.GeError, match="must lie on the GPU too"):
        model.run([first, [0]], out=[np.empty((1, 3), np.float32)])
    with pytest.raises(ge.GeError, match="stream must be a CUDA stream"):
        model.run([first, [0]], stream="default")


def test_an_output_may_be_written_over_an_input():
    model = model_of("g (float[3, 3] x) => (float[3, 3] y) { y = Transpose(x) }")
    [y] = model.run([X[:3]], stream=0)
    np.testing.assert_array_equal(model.run([y], out=[y])[0].numpy(), X[:3])


def test_a_cpu_model_refuses_what_lies_on_a_gpu():
    [y] = model_of("g (float[4, 3] x) => (float[4, 3] y) { y = Neg(x) }").run([X], stream=0)
    model = compiled(traced(lambda x: -x, x=(4, 3)))
    with pytest.raises(ge.GeError, match="compile for a GPU"):
        model.run([y])
    with pytest.raises(ge.GeError, match="runs on the CPU"):
        model.run([X], stream=0)


def test_a_state_grows_on_the_gpu():
    text = "g (float[2, 1] x, float[2, n] past) => (float[2, 1] y, float[2, m] now) <int64[1] last = {1}>"
    model = model_of(text + "{ now = Concat<axis = 1>(past, x)  y = ReduceSum(now, last) }", state={"now": "past"})
    for _ in range(2):
        sums = [model.run([np.float32([[step], [1]])])[0].ravel().tolist() for step in range(6)]
        assert sums == [[step * (step + 1) / 2, step + 1] for step in range(6)]
        model.reset()


def test_sizes_that_depend_on_data():
    model = model_of("g (float[n] x) => (int64[1, m] y) { y = NonZero(x) }")
    for x in ([0, 2, 0, 3], [0, 0]):
        np.testing.assert_array_equal(model.run([np.float32(x)])[0], np.nonzero(x))


def test_random_numbers_are_fresh_in_each_run():
    model = model_of("g (float[64] x) => (float[64] y) { y = RandomUniformLike(x) }")
    first, second = (model.run([np.zeros(64, np.float32)])[0] for _ in range(2))
    assert (first != second).any() and 0.3 < first.mean() < 0.7


def test_gears_share_one_model():
    model = model_of(
        "g (float[n, 3] x) => (float[n, 3] y) { y = Abs(x) }", input_shape="x:-1,3", dynamic_batch_size="1,4"
    )
    for rows in (1, 4):
        np.testing.assert_array_equal(model.run([-X[:rows]])[0], X[:rows])


def test_a_host_operator_gets_copies(gpu):
    host.register("cuda_test:large", lambda x: x[x > 2])
    graph = traced(lambda x: call_host("cuda_test:large", [x * 2], [(x.dtype, [None])])[0] + 1, x=(4, 3))
    np.testing.assert_array_equal(compiled(graph, gpu).run([X])[0], 2 * X[X > 1] + 1)


def test_the_tools_for_cpu_code_refuse():
    model = model_of("g (float[2] x) => (float[2] y) { y = Neg(x) }")
    for tool in (ge.profile, ge.verify):
        with pytest.raises(ge.GeError, match=r"[CG]PU"):
            tool(model)


def test_threads_share_a_model():
    model = model_of(LOOKUP)
    with ThreadPoolExecutor(3) as threads:
        rows = list(threads.map(lambda row: model.run([X, [row % 4]])[0][0], range(8)))
    np.testing.assert_allclose(rows, np.tanh(X)[np.arange(8) % 4], rtol=1e-6)


def test_the_wrong_architecture_is_refused(gpu, tmp_path):
    other = "cuda:sm_100" if gpu.capability != 100 else "cuda:sm_90"
    source = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {LOOKUP}')
    model = ge.compile(source, target=other)
    model.save(tmp_path / "m.om")
    for attempt in (lambda: model.run([X, [0]]), lambda: ge.load(tmp_path / "m.om")):
        with pytest.raises(ge.GeError, match=f"compiled for {other[5:]}, but GPU 0 is sm_{gpu.capability}"):
            attempt()


def test_no_memory_is_an_error_and_leaves_the_model_usable():
    model = model_of("g (float[1] x, int64[2] size) => (float[n, m] y) { y = Expand(x, size) }")
    with pytest.raises(ge.GeError, match=r"cannot allocate \d+ bytes of GPU memory"):
        model.run([[1], [1 << 20, 1 << 20]], stream=0)
    assert model.run([[1], [1, 2]])[0].tolist() == [[1, 1]]
