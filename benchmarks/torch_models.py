"""Check published models from transformers against eager mode, through `torch.compile` in strict mode.

python torch_models.py [NAME ...] [--freeze]
"""

import argparse
import sys
import time

import torch
import transformers
from make_models import pretrained
from torch._dynamo.utils import counters

CLASSIFIER, LANGUAGE_MODEL = "AutoModelForImageClassification", "AutoModelForCausalLM"
MODELS = {
    "resnet50": (CLASSIFIER, "microsoft/resnet-50"),
    "bert": ("AutoModel", "google-bert/bert-base-uncased"),
    "vit": (CLASSIFIER, "google/vit-base-patch16-224"),
    "whisper": ("AutoModelForSpeechSeq2Seq", "openai/whisper-tiny"),
    "gpt2": (LANGUAGE_MODEL, "openai-community/gpt2"),
    "smollm2": (LANGUAGE_MODEL, "HuggingFaceTB/SmolLM2-135M-Instruct"),
}
TOLERANCE, MOST_COMPILES = 1e-4, 3


def inputs_of(name: str) -> dict[str, torch.Tensor]:
    if name == "bert":
        mask = (torch.arange(128) < torch.tensor([[128], [77]])).long()
        return {"input_ids": torch.randint(1000, 20000, (2, 128)), "attention_mask": mask}
    if name == "whisper":
        return {"input_features": torch.randn(1, 80, 3000), "decoder_input_ids": torch.randint(50000, (1, 8))}
    return {"pixel_values": torch.randn(1, 3, 224, 224)}


def check_outputs(name: str, model: torch.nn.Module, options: dict) -> tuple[bool, str]:
    inputs = inputs_of(name)
    expected, actual = model(**inputs)[0], torch.compile(model, backend="ge", options=options)(**inputs)[0]
    error = float((actual - expected).abs().max() / expected.abs().max())
    return error < TOLERANCE, f"error {error:.0e} of the largest output"


def check_tokens(name: str, model: torch.nn.Module, options: dict) -> tuple[bool, str]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODELS[name][1])
    prompt = tokenizer("The three laws of motion that Newton wrote down are", return_tensors="pt")
    settings = {"min_new_tokens": 32, "max_new_tokens": 32, "do_sample": False, "pad_token_id": tokenizer.eos_token_id}
    expected = model.generate(**prompt, **settings)
    model.forward = torch.compile(model.forward, backend="ge", options=options)
    same = torch.equal(model.generate(**prompt, **settings), expected)
    return same and counters["stats"]["unique_graphs"] <= MOST_COMPILES, f"{'the same' if same else 'other'} 32 tokens"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", default=list(MODELS), help=", ".join(MODELS))
    parser.add_argument("--freeze", action="store_true")
    args = parser.parse_args()
    if unknown := set(args.names) - set(MODELS):
        parser.error(f"there is no model {', '.join(unknown)}: choose from {', '.join(MODELS)}")
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    failures = 0
    for name in args.names:
        torch.manual_seed(0)
        torch.compiler.reset()
        counters.clear()
        model, start = pretrained(*MODELS[name]).eval(), time.perf_counter()
        check = check_tokens if MODELS[name][0] == LANGUAGE_MODEL else check_outputs
        passed, finding = check(name, model, {"strict": True, "freeze": args.freeze, "cache": False})
        graphs, seconds = counters["stats"]["unique_graphs"], time.perf_counter() - start
        print(f"{name}: {'ok' if passed else 'FAILED'}, {finding}, {graphs} compiled, {seconds:.0f} s", flush=True)
        failures += not passed
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
