"""One MiniLM .om on 200 different batches and lengths, in a process without the compiler.

    python many_shapes.py MINILM.onnx

Prints the largest error against ONNX Runtime, and the resident memory after the largest shape and after all.
"""

import multiprocessing
import sys
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np

import ge

PAIRS, LARGEST = 200, (8, 128)


def resident_megabytes() -> float:
    line = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmRSS"))
    return int(line.split()[1]) / 1024


def serve(om: Path, pipe: Connection) -> None:
    model = ge.load(om)
    while feeds := pipe.recv():
        [answer] = model.run(feeds)
        pipe.send((resident_megabytes(), "llvmlite" in sys.modules))
        pipe.send_bytes(answer.ravel())  # pickling would copy it, and that would count as the model's memory
        del answer


def main() -> None:
    import onnxruntime

    rng, session = np.random.default_rng(0), onnxruntime.InferenceSession(sys.argv[1])
    places = rng.choice(LARGEST[0] * LARGEST[1] - 1, PAIRS - 1, replace=False)
    shapes = [LARGEST, *((place // LARGEST[1] + 1, place % LARGEST[1] + 1) for place in places)]
    context, errors, memory = multiprocessing.get_context("spawn"), [], []
    with tempfile.TemporaryDirectory() as folder:
        ge.compile(sys.argv[1]).save(om := Path(folder, "minilm.om"))
        ours, theirs = context.Pipe()
        context.Process(target=serve, args=(om, theirs), daemon=True).start()
        for shape in shapes:
            ids = rng.integers(1000, 30000, shape)
            mask = np.arange(shape[1]) < rng.integers(1, shape[1] + 1, (shape[0], 1))
            feeds = {"input_ids": ids, "attention_mask": mask.astype(np.int64), "token_type_ids": ids % 2}
            ours.send(feeds)
            megabytes, has_compiler = ours.recv()
            assert not has_compiler
            expected = session.run(None, feeds)[0]
            answer = np.frombuffer(ours.recv_bytes(), np.float32).reshape(expected.shape)
            errors.append(np.abs(answer - expected).max() / np.abs(expected).max())
            memory.append(megabytes)
        ours.send(None)
    print(f"{len(set(shapes))} shapes, largest error {max(errors):.1e}")
    print(f"resident: {memory[0]:.1f} MB after the largest, then at most {max(memory[1:]):.1f}, last {memory[-1]:.1f}")


if __name__ == "__main__":
    main()
