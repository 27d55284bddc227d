"""Looking inside TensorFlow's models."""

import numpy as np

import ge
from tensorflow_frontend.harness import tf


def test_the_tensors_of_a_chosen_signature_are_dumped(tmp_path):
    module, x = tf.Module(), np.float32([-1, 2])
    module.f = tf.function(lambda x: tf.nn.relu(x, name="kept") * 3, input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(module, str(tmp_path / "saved"), {"other": module.f})
    paths = ge.dump(tmp_path / "saved", tmp_path, [x], tensors="*kept*", signature="other")
    assert [np.load(path).tolist() for path in paths if path.endswith(".npy")] == [[0, 2]]
