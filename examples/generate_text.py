"""Answers a prompt with SmolLM2-135M-Instruct. One .om reads the prompt and takes every later step.

    python examples/generate_text.py "Why is the sky blue?" [--check]

The first run downloads the model, exports it to ONNX, and keeps the compiled file. That, and --check, need torch,
transformers and onnxscript: pip install -e '.[bench]'. Later runs need only tokenizers and huggingface_hub.
"""

import argparse
import itertools
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import ge

REPOSITORY = "HuggingFaceTB/SmolLM2-135M-Instruct"
END_OF_TURN = "<|im_end|>"
CHAT = (
    "<|im_start|>system\nYou are a helpful AI assistant named SmolLM, trained by Hugging Face<|im_end|>\n"
    "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
)
LONGEST_PROMPT, LONGEST_PAST = 2048, 4096
CHECKED_TOKENS = 64


def generate(model: ge.Model, prompt: list[int]) -> Iterator[int]:
    """The likeliest next token, again and again. The keys and values of earlier tokens stay inside the model."""
    model.reset()
    tokens = prompt
    while True:
        [logits] = model.run([np.array([tokens])])
        tokens = [int(logits[0, -1].argmax())]
        yield tokens[0]


def pretrained():
    import torch
    import transformers

    return transformers.AutoModelForCausalLM.from_pretrained(REPOSITORY, dtype=torch.float32).eval()


def export(path: Path) -> None:
    """Writes one step as ONNX, with the numbers of new and of past tokens left open."""
    import torch
    from transformers import DynamicCache

    class Step(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = pretrained()

        def forward(self, ids, *past):
            cache = DynamicCache(zip(past[::2], past[1::2], strict=True))
            logits = self.model(ids, past_key_values=cache, use_cache=True).logits
            return logits, *(tensor for layer in cache.layers for tensor in (layer.keys, layer.values))

    step = Step().eval()
    config = step.model.config
    names = [f"past_{kind}_{layer}" for layer in range(config.num_hidden_layers) for kind in ("key", "value")]
    # The exporter would take an example size of 0 or 1 for a constant.
    past = [torch.zeros(1, config.num_key_value_heads, 8, config.head_dim) for _ in names]
    new_length, past_length = torch.export.Dim("new", max=LONGEST_PROMPT), torch.export.Dim("past", max=LONGEST_PAST)
    with torch.no_grad():
        torch.onnx.export(
            step,
            (torch.tensor([[1, 2]]), *past),
            path,
            input_names=["input_ids", *names],
            dynamic_shapes=({1: new_length}, ({2: past_length},) * len(names)),
            opset_version=18,
            verbose=False,
        )


def caches(exported: Path) -> dict[str, str]:
    """Each output after the logits is the next value of the input at its place."""
    import onnx

    graph = onnx.load(exported, load_external_data=False).graph
    return {longer.name: past.name for longer, past in zip(graph.output[1:], graph.input[1:], strict=True)}


def load_or_compile(om: Path, exported: Path | None) -> ge.Model:
    if not om.exists():
        print(f"Making {om}. This takes a few minutes, once.", file=sys.stderr)
        with tempfile.TemporaryDirectory() as folder:
            if exported is None:
                export(exported := Path(folder, "step.onnx"))
            ge.compile(exported, state=caches(exported), cache=False).save(om)
    return ge.load(om)


def check(model: ge.Model, prompt: list[int]) -> None:
    """Exits with an error unless transformers picks the same tokens. Neither side stops at the end of the turn."""
    import torch

    ids = torch.tensor([prompt])
    options = {"max_new_tokens": CHECKED_TOKENS, "do_sample": False, "eos_token_id": None}
    expected = pretrained().generate(ids, attention_mask=torch.ones_like(ids), **options)[0, len(prompt) :].tolist()
    found = list(itertools.islice(generate(model, prompt), CHECKED_TOKENS))
    if found != expected:
        sys.exit(f"The tokens differ from transformers' greedy output:\n  {found}\n  {expected}")
    print(f"All {CHECKED_TOKENS} tokens equal transformers' greedy output.")


def answer(model: ge.Model, tokenizer: Tokenizer, prompt: list[int], most_tokens: int) -> None:
    stream, start, count = DecodeStream(skip_special_tokens=True), time.perf_counter(), 0
    for token in itertools.islice(generate(model, prompt), most_tokens):
        count += 1
        if token == tokenizer.token_to_id(END_OF_TURN):
            break
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print(flush=True)
    print(f"[{count} tokens after a prompt of {len(prompt)}, in {time.perf_counter() - start:.1f} s]", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("prompt", nargs="?", default="Why is the sky blue?")
    parser.add_argument("--tokens", type=int, default=128, help="the most tokens to generate (default: 128)")
    parser.add_argument(
        "--om", type=Path, default=Path("smollm2-135m.om"), help="made if absent (default: %(default)s)"
    )
    parser.add_argument("--onnx", type=Path, help="an export to make it from, such as the benchmarks' smollm_decode")
    parser.add_argument("--check", action="store_true", help=f"compare {CHECKED_TOKENS} tokens with transformers'")
    arguments = parser.parse_args()

    tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
    prompt = tokenizer.encode(CHAT.format(arguments.prompt)).ids
    if len(prompt) > LONGEST_PROMPT:
        parser.error(f"the prompt has {len(prompt)} tokens, but may have at most {LONGEST_PROMPT}")
    if not 1 <= arguments.tokens <= LONGEST_PAST - len(prompt):
        parser.error(f"--tokens must be from 1 to {LONGEST_PAST - len(prompt)}")
    try:
        model = load_or_compile(arguments.om, arguments.onnx)
        answer(model, tokenizer, prompt, arguments.tokens)
        if arguments.check:
            check(model, prompt)
    except ge.GeError as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"error: exporting and --check need {error.name}: pip install -e '.[bench]'")


if __name__ == "__main__":
    main()
