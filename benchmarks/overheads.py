"""What sinking and streams do for models of small operators, and what a loaded model costs while idle."""

import tempfile
import time
from functools import partial

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper, parser
from timing import median_seconds

import ge

THREADS = 2
HEADER = '<ir_version: 9, opset_import: ["" : 18]>'


def model_of(text: str, size: int = 1, weights: int = 0) -> onnx.ModelProto:
    """A model in ONNX's text form, with orthogonal matrices w0, w1, ..., which keep a long product in range."""
    model, rng = parser.parse_model(HEADER + text), np.random.default_rng(0)
    for number in range(weights):
        matrix = np.linalg.qr(rng.standard_normal((size, size)))[0].astype(np.float32)
        model.graph.initializer.append(numpy_helper.from_array(matrix, f"w{number}"))
    return model


def one_add() -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    return model_of("g (float[16] x) => (float[16] y) { y = Add(x, x) }"), {"x": np.ones(16, np.float32)}


def chain(length: int = 1000, size: int = 8) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    nodes = " ".join(f"x{i + 1} = MatMul(x{i}, w{i})" for i in range(length))
    text = f"g (float[{size}, {size}] x0) => (float[{size}, {size}] x{length}) {{ {nodes} }}"
    return model_of(text, size, length), {"x0": np.ones((size, size), np.float32)}


def two_loops(rows: int, size: int, turns: int = 500) -> tuple[onnx.ModelProto, dict[str, np.ndarray]]:
    matrix = f"float[{rows}, {size}]"
    loops = " ".join(
        f"""y{n} = Loop(turns, "", x) <body = turn{n} (int64 i, bool go, {matrix} h) => (bool on, {matrix} next) {{
            on = Identity(go)  product = MatMul(h, w{n})  next = Tanh(product) }}>"""
        for n in range(2)
    )
    text = f"g ({matrix} x) => ({matrix} y0, {matrix} y1) <int64 turns = {{{turns}}}> {{ {loops} }}"
    return model_of(text, size, 2), {"x": np.ones((rows, size), np.float32)}


def loaded(model: onnx.ModelProto, folder: str, **options: object) -> ge.Model:
    ge.compile(model, cache=False, **options).save(path := f"{folder}/model.om")
    return ge.load(path, THREADS)


def against_onnxruntime(label: str, model: onnx.ModelProto, feeds: dict[str, np.ndarray], folder: str) -> None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    options.add_session_config_entry("session.force_spinning_stop", "1")  # or its threads spin through our turns
    theirs = partial(onnxruntime.InferenceSession(model.SerializeToString(), options).run, None, feeds)
    ours = partial(loaded(model, folder).run, feeds)
    np.testing.assert_allclose(ours()[0], theirs()[0], atol=1e-3)
    a, b = median_seconds({"ge": ours, "onnxruntime": theirs}).values()
    print(f"{label}: {a * 1e6:.3g} us, against onnxruntime's {b * 1e6:.3g} us ({a / b:.2f} of it)")


def against_one_stream(rows: int, size: int, folder: str) -> None:
    model, feeds = two_loops(rows, size)
    many, one = median_seconds(
        {str(n): partial(loaded(model, folder, streams=n).run, feeds) for n in (None, 1)}
    ).values()
    label = f"two loops of {rows}x{size}x{size} products"
    print(f"{label}: {many * 1e6:.0f} us, against {one * 1e6:.0f} us on one stream ({one / many:.2f} times as fast)")


def idle(folder: str) -> None:
    model, feeds = two_loops(16, 64)
    kept = loaded(model, folder)
    kept.run(feeds)
    before = time.process_time()
    time.sleep(2)
    print(f"idle after a run: {(time.process_time() - before) / 2:.2%} of a core")


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        idle(folder)
        against_onnxruntime("one small Add", *one_add(), folder)
        against_onnxruntime("1,000 products of 8x8", *chain(), folder)
        for rows, size in ((1, 32), (16, 32), (16, 64), (64, 64)):
            against_one_stream(rows, size, folder)


if __name__ == "__main__":
    main()
