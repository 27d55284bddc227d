"""Time Keras' image models at batch 1: compiled from the frozen graph, and on TensorFlow with and without XLA.

    python race_tensorflow.py FOLDER [NAME ...] [--threads 2]

FOLDER is filled by keras_models.py. TensorFlow runs both the SavedModel and the frozen graph, whose weights it can
fold, and the faster counts. The engines take turns; a turn's figure is its median, and an engine's its best turn.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
from keras_models import IMAGE_MODELS, TOLERANCE, error_of, tf

import ge

TURNS, TURN_SECONDS = 3, 0.3


def compiled(folder, name, threads):
    """Ours, for the shape of one image."""
    path, source = folder / f"{name}.om", folder / f"{name}.pb"
    if not path.exists():
        ge.compile(source, {"x": np.load(folder / f"{name}.npz")["x1"].shape}).save(path)
    return ge.load(path, threads=threads)


def rivals(folder, name, shape):
    saved, graph_def = tf.saved_model.load(str(folder / name)), tf.compat.v1.GraphDef()
    graph_def.ParseFromString((folder / f"{name}.pb").read_bytes())
    forms = {
        "saved": lambda x: saved.serve(x),
        "frozen": lambda x: tf.graph_util.import_graph_def(graph_def, {"x": x}, ["Identity:0"])[0],
    }
    for engine, has_xla in (("TensorFlow", False), ("XLA", True)):
        for form, call in forms.items():
            function = tf.function(call, jit_compile=has_xla, autograph=False).get_concrete_function(
                tf.TensorSpec(shape)
            )
            yield (engine, form), lambda x, function=function: function(tf.constant(x)).numpy()


def turn(run, x):
    times, deadline = [], time.perf_counter() + TURN_SECONDS
    while len(times) < 3 or time.perf_counter() < deadline:
        start = time.perf_counter()
        run(x)
        times.append(time.perf_counter() - start)
    time.sleep(0.05)  # lets spinning worker threads fall asleep before the next engine's turn
    return statistics.median(times) * 1e3


def race(folder, name, threads):
    """The milliseconds of each engine."""
    arrays, model = dict(np.load(folder / f"{name}.npz")), compiled(folder, name, threads)
    runs = {("ge", "frozen"): lambda x: model.run([x])[0], **dict(rivals(folder, name, arrays["x1"].shape))}
    for key, run in runs.items():
        if not (error := error_of(run, arrays, [1])) <= TOLERANCE:
            raise SystemExit(f"{name} on {key} is wrong by {error:.1e}")
    best = {}
    for _ in range(TURNS):
        for (engine, _), run in runs.items():
            best[engine] = min(best.get(engine, np.inf), turn(run, arrays["x1"]))
    return best


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=IMAGE_MODELS, metavar="NAME")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--compiled", action="store_true", help="keep the .om files of an earlier race")
    arguments = parser.parse_args()
    tf.config.threading.set_intra_op_parallelism_threads(arguments.threads)
    tf.config.threading.set_inter_op_parallelism_threads(arguments.threads)
    print("| Model | graph-engine | TensorFlow | with XLA | Ahead of the faster |\n|---|---|---|---|---|")
    for name in arguments.names:
        if not arguments.compiled:
            (arguments.folder / f"{name}.om").unlink(missing_ok=True)
        ours, plain, xla = race(arguments.folder, name, arguments.threads).values()
        print(f"| {name} | {ours:.1f} ms | {plain:.1f} ms | {xla:.1f} ms | {min(plain, xla) / ours:.2f} |", flush=True)


if __name__ == "__main__":
    main()
