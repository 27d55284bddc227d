"""Save Keras models as frozen graphs and as SavedModels, and compare what we make of each with TensorFlow.

    python keras_models.py FOLDER [NAME ...]

The weights are random. Batch norms get the statistics of a batch, and the models give logits: with Keras' own initial
values the signal would die out, and any engine would agree on the answer. Each model is compiled once with an open
batch, and run at two sizes. The error is the largest difference, as a share of the largest result.
"""

import argparse
import os
import sys
from pathlib import Path

import numpy as np

import ge

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
import keras
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

IMAGE_MODELS = ("ResNet50", "MobileNetV2", "EfficientNetB0", "InceptionV3")
TOLERANCE = 1e-4


def lstm_classifier():
    tokens = keras.Input((80,), dtype="int32")
    x = keras.layers.Embedding(1000, 64, mask_zero=True, embeddings_initializer="random_normal")(tokens)
    x = keras.layers.Bidirectional(keras.layers.LSTM(64, return_sequences=True))(x)
    return keras.Model(tokens, keras.layers.Dense(5)(keras.layers.LSTM(64)(x)))


def transformer_block():
    x = keras.Input((64, 256))
    attended = keras.layers.MultiHeadAttention(4, 64, dropout=0.1)(x, x, use_causal_mask=True)
    y = keras.layers.LayerNormalization()(x + keras.layers.Dropout(0.1)(attended))
    widened = keras.layers.Dense(1024, activation="gelu")(y)
    return keras.Model(x, keras.layers.LayerNormalization()(y + keras.layers.Dense(256)(widened)))


def image_model(name):
    model = getattr(keras.applications, name)(weights=None, classifier_activation=None)
    rng = np.random.default_rng(0)
    for layer in model.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
            layer.beta.assign(rng.uniform(0, 1, layer.beta.shape))
            if layer.scale:
                layer.gamma.assign(rng.uniform(0.5, 1, layer.gamma.shape))
    model(random_batch(model.input_shape, np.float32, 4), training=True)
    return model


BUILDERS = {name: lambda name=name: image_model(name) for name in IMAGE_MODELS}
BUILDERS |= {"lstm_classifier": lstm_classifier, "transformer_block": transformer_block}


def random_batch(shape, dtype, size):
    rng, shape = np.random.default_rng(size), (size, *shape[1:])
    if np.dtype(dtype).kind == "i":
        return (rng.integers(1, 1000, shape) * (np.arange(shape[1]) < rng.integers(9, 80, (size, 1)))).astype(dtype)
    return rng.uniform(0, 255, shape).astype(dtype) if len(shape) == 4 else rng.standard_normal(shape).astype(dtype)


def save(name, folder):
    """NAME/, NAME.pb, and in NAME.npz two batches with TensorFlow's answers."""
    keras.utils.set_random_seed(0)
    model = BUILDERS[name]()
    spec = tf.TensorSpec(model.input_shape, model.inputs[0].dtype, "x")
    model.export(folder / name, verbose=False, input_signature=[spec])
    function = tf.function(lambda x: model(x, training=False)).get_concrete_function(spec)
    frozen = convert_variables_to_constants_v2(function).graph.as_graph_def()
    (folder / f"{name}.pb").write_bytes(frozen.SerializeToString())
    batches = {f"x{size}": random_batch(model.input_shape, spec.dtype.as_numpy_dtype, size) for size in (1, 3)}
    answers = {key.replace("x", "y"): function(tf.constant(x)).numpy() for key, x in batches.items()}
    np.savez(folder / f"{name}.npz", **batches, **answers)


def error_of(run, arrays, sizes=(1, 3)):
    pairs = ((run(arrays[f"x{size}"]), arrays[f"y{size}"]) for size in sizes)
    return float(np.max([np.abs(ours - theirs).max() / np.abs(theirs).max() for ours, theirs in pairs]))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(BUILDERS), metavar="NAME", help=", ".join(BUILDERS))
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    errors = []
    for name in arguments.names:
        if not (arguments.folder / f"{name}.npz").exists():
            save(name, arguments.folder)
        arrays = np.load(arguments.folder / f"{name}.npz")
        for kind, path in (("frozen", f"{name}.pb"), ("SavedModel", name)):
            model = ge.compile(arguments.folder / path)
            errors.append(error_of(lambda x, model=model: model.run([x])[0], arrays))
            print(f"{name:<18} {kind:<11} {model.summary.kernels:>4} kernels   error {errors[-1]:.1e}", flush=True)
    return int(not all(error <= TOLERANCE for error in errors))


if __name__ == "__main__":
    sys.exit(main())
