"""Finds the sentences that are closest in meaning to a query, with all-MiniLM-L6-v2.

    python examples/sentence_search.py "what do cats eat?" [--file SENTENCES.txt]

The model is compiled once, with its batch and length left open. Needs huggingface_hub and tokenizers, which
`make examples` installs. The first run downloads 90 MB.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import ge

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
BATCH, LONGEST = 32, 256
SENTENCES = [
    "Kittens need meat, since they cannot digest plants well.",
    "The central bank raised interest rates again.",
    "A compiler turns source code into machine instructions.",
    "Knead the dough, and let it rise for an hour.",
    "The night train to Vienna leaves from platform four.",
    "Jupiter is the largest planet of the solar system.",
    "She scored twice in the second half.",
    "Heavy rain is expected along the coast tomorrow.",
]


class Encoder:
    def __init__(self) -> None:
        self.tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
        self.tokenizer.enable_truncation(LONGEST)
        self.tokenizer.enable_padding()
        # The other two inputs name the same dimensions, so these ranges hold for them too.
        shapes = {"input_ids": [(1, BATCH), (1, LONGEST)]}
        self.model = ge.compile(hf_hub_download(REPOSITORY, "onnx/model.onnx"), input_shape=shapes)

    def embed(self, sentences: list[str]) -> np.ndarray:
        """A vector of length 1 for each sentence."""
        return np.concatenate([self._embed_batch(sentences[i : i + BATCH]) for i in range(0, len(sentences), BATCH)])

    def _embed_batch(self, sentences: list[str]) -> np.ndarray:
        encodings = self.tokenizer.encode_batch(sentences)
        ids = np.array([encoding.ids for encoding in encodings])
        mask = np.array([encoding.attention_mask for encoding in encodings])
        [states] = self.model.run({"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
        sums = (states * mask[:, :, None]).sum(axis=1)
        return sums / np.linalg.norm(sums, axis=1, keepdims=True)


def read_sentences(path: Path) -> list[str]:
    data = path.read_bytes()
    text = data.decode("utf-16" if data[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig")
    return [line.strip() for line in text.splitlines() if line.strip()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "queries", nargs="*", metavar="QUERY", default=["What do cats eat?", "Will I need an umbrella?"]
    )
    parser.add_argument("--file", type=Path, help="UTF-8 text, one sentence a line (default: a few built-in ones)")
    parser.add_argument("--top", type=int, default=3, help="how many sentences to show (default: 3)")
    arguments = parser.parse_args()
    if arguments.top < 1:
        parser.error("--top must be at least 1")
    try:
        sentences = read_sentences(arguments.file) if arguments.file else SENTENCES
    except (OSError, UnicodeError) as error:
        sys.exit(f"cannot read {arguments.file} as UTF-8 text: {error}")
    if not sentences:
        sys.exit(f"{arguments.file} holds no sentences")

    encoder = Encoder()
    similarities = encoder.embed(arguments.queries) @ encoder.embed(sentences).T
    for query, scores in zip(arguments.queries, similarities):
        print(query)
        for index in np.argsort(-scores)[: arguments.top]:
            print(f"  {scores[index]:5.2f}  {sentences[index]}")


if __name__ == "__main__":
    main()
