"""The TensorFlow front end. Only `checkpoints` and `live` import TensorFlow, and only when they are used."""
