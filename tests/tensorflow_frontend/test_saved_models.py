"""SavedModels of both generations, and Keras models."""

import collections
import shutil

import numpy as np
import pytest

import ge
from ge import _compilation
from ge.cli import main
from tensorflow_frontend.harness import assert_close, built, tf, v1
from tensorflow_frontend.variable_cases import VARIABLE_CASES

keras = tf.keras
X = np.random.default_rng(0).standard_normal((3, 4)).astype(np.float32)


class Scaler(tf.Module):
    def __init__(self, factor):
        self.factor, self.calls, self.offset = tf.Variable([factor] * 4), tf.Variable(7), tf.constant(X[0])

    @tf.function(input_signature=[tf.TensorSpec([None, 4], name="rows")])
    def scale(self, rows):
        return {"scaled": rows * self.factor + self.offset, "count": tf.shape(rows)[0]}

    @tf.function(input_signature=[tf.TensorSpec([], tf.int32, name="step")])
    def count(self, step):
        self.calls.assign_add(step)
        return self.calls * 1

    def save(self, folder):
        tf.saved_model.save(self, str(folder), {"scale": self.scale, "count": self.count})
        return folder


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    return Scaler(2.0).save(tmp_path_factory.mktemp("saved"))


def test_a_signature_is_chosen_by_name(saved):
    for source in (saved, saved / "saved_model.pb", tf.saved_model.load(str(saved))):
        model = ge.compile(source, signature="scale")
        assert [x.name for x in (*model.inputs, *model.outputs)] == ["rows", "count", "scaled"]
        assert_close(model.run({"rows": X})[1], X * 2 + X[0])
    assert [y.name for y in ge.compile(saved, outputs=["scaled"], signature="scale").outputs] == ["scaled"]
    assert main(["run", str(saved), "--signature", "scale"]) == 0
    with pytest.raises(ge.GeError, match="signatures 'count', 'scale': choose one"):
        ge.compile(saved)
    with pytest.raises(ge.GeError, match="did you mean 'scale'"):
        ge.compile(saved, signature="Scale")


def test_a_variable_that_is_written_is_the_models_state(saved):
    model = ge.compile(saved, signature="count")
    assert [int(model.run([step])[0]) for step in (1, 5)] == [8, 13]
    model.reset()
    assert model.run([0]) == [7]


def test_the_cache_sees_new_variables(saved, tmp_path):
    folder = shutil.copytree(saved, tmp_path / "copy")
    ge.compile(folder, signature="scale")
    shutil.copytree(Scaler(5.0).save(tmp_path / "other") / "variables", folder / "variables", dirs_exist_ok=True)
    assert_close(ge.compile(folder, signature="scale").run([X])[1], X * 5 + X[0])


def test_variables_that_are_replaced_during_a_compile_are_not_cached(saved, tmp_path, monkeypatch):
    def replace_and_type(*arguments):
        shutil.copytree(other / "variables", folder / "variables", dirs_exist_ok=True)
        return type_gears(*arguments)

    monkeypatch.setenv("GE_CACHE_DIR", str(tmp_path / "cache"))
    folder, other = shutil.copytree(saved, tmp_path / "copy"), Scaler(5.0).save(tmp_path / "other")
    type_gears = _compilation._type_gears
    with monkeypatch.context() as patch:
        patch.setattr(_compilation, "_type_gears", replace_and_type)
        ge.compile(folder, signature="scale")
    assert not list((tmp_path / "cache").rglob("*.om"))
    ge.compile(folder, signature="scale")
    assert list((tmp_path / "cache").rglob("*.om"))


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("variables/variables.index", None, "variables.index' is missing"),
        ("variables/variables.data-00000-of-00001", b"\1" * 9999, "cannot read .* from the checkpoint"),
        ("saved_model.pb", b"", "is empty"),
    ],
    ids=["no index", "other data", "empty"],
)
def test_a_damaged_folder_is_refused(saved, tmp_path, file, content, message):
    folder = shutil.copytree(saved, tmp_path / "copy")
    (folder / file).unlink() if content is None else (folder / file).write_bytes(content)
    with pytest.raises(ge.GeError, match=message):
        ge.compile(folder, signature="scale")


def partitioned(feed):
    table = v1.get_variable("table", [5, 2], partitioner=v1.fixed_size_partitioner(2))
    return tf.nn.embedding_lookup(table, feed([4, 0, 3]))


@pytest.mark.parametrize("build", [*VARIABLE_CASES.values(), partitioned], ids=[*VARIABLE_CASES, "partitioned"])
def test_a_saved_model_of_tensorflow_1(tmp_path, build):
    graph, feeds, pairs = built(build)
    inputs = {name: graph.get_tensor_by_name(f"{name}:0") for name in feeds}
    outputs = {f"y{place}": pair.ours for place, pair in enumerate(pairs)}
    with v1.Session(graph=graph) as session:
        session.run(v1.global_variables_initializer())
        v1.saved_model.simple_save(session, str(tmp_path / "model"), inputs, outputs)
        model = ge.compile(tmp_path / "model")
        for _ in range(2):
            expected = session.run(list(outputs.values()), {inputs[name]: x for name, x in feeds.items()})
            for ours, theirs in zip(model.run(feeds), expected, strict=True):
                assert_close(ours, theirs)


def small_network():
    layers, image, tokens = (
        keras.layers,
        keras.Input((9, 9, 3), name="image"),
        keras.Input((None,), dtype="int32", name="tokens"),
    )
    x = layers.BatchNormalization(moving_mean_initializer="random_normal")(layers.Conv2D(8, 3, 2, "same")(image))
    x = layers.GlobalAveragePooling2D()(layers.DepthwiseConv2D(3, activation="swish")(layers.ZeroPadding2D()(x)))
    y = layers.LSTM(8, return_sequences=True, dropout=0.5)(layers.Embedding(20, 8, mask_zero=True)(tokens))
    y = layers.GRU(8)(layers.LayerNormalization()(layers.MultiHeadAttention(2, 4)(y, y)))
    return keras.Model({"tokens": tokens, "image": image}, {"logits": layers.Dense(3)(layers.Dropout(0.5)(x + y))})


@pytest.mark.filterwarnings("ignore:Layer .* mask")
def test_a_keras_model_and_its_export(tmp_path):
    keras.utils.set_random_seed(0)
    network = small_network()
    feeds = {"image": np.resize(X, (2, 9, 9, 3)), "tokens": np.array([[3, 19, 7, 0], [5, 0, 0, 0]], np.int32)}
    network.export(tmp_path, verbose=False)
    for source in (network, tmp_path):
        model = ge.compile(source)
        assert [y.name for y in model.outputs] == ["logits"]
        assert_close(model.run(feeds)[0], network(feeds)["logits"])


def test_the_inputs_of_an_ordered_dict_keep_their_own_shapes():
    inputs = collections.OrderedDict(z=tf.keras.Input((3,), name="z"), a=tf.keras.Input((1,), name="a"))
    model = ge.compile(tf.keras.Model(inputs, inputs["z"] - inputs["a"]))
    assert model.run({"z": np.float32([[1, 2, 3]]), "a": np.float32([[1]])})[0].tolist() == [[0, 1, 2]]


def test_a_keras_file(tmp_path):
    network = keras.Sequential([keras.Input((4,)), keras.layers.Dense(2, "softmax")])
    network.save(tmp_path / "model.keras")
    assert_close(ge.compile(tmp_path / "model.keras").run([X])[0], network(X))


def test_a_model_that_declares_no_inputs_takes_them_from_input_shape():
    for source in (keras.layers.Dense(2), tf.function(lambda x: x * x)):
        with pytest.raises(ge.GeError, match="input_shape="):
            ge.compile(source)
        assert_close(ge.compile(source, "rows:-1,4").run({"rows": X})[0], source(X))
    with pytest.raises(ge.GeError, match="cannot trace"):
        ge.compile(source, "a:1;b:1")
