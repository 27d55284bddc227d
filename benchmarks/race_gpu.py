"""Race PyTorch on a GPU at batch 1, with random weights and at equal precision.

    python race_gpu.py [NAME ...] [--types float32 float16] [--seconds 2]

A time is that of one call on tensors of the GPU and of the wait for its results. Each model and type runs in a
process of its own, and prints its row as soon as it has one.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Callable

import torch
import transformers
from make_models import DecodeStep, FirstOutput, Ranker
from timing import median_seconds
from torch import nn

import ge

Case = tuple[nn.Module, tuple[torch.Tensor, ...]]
# Of the norm of the difference from eager mode in float32, over the norm of that result.
TOLERANCES = {"float32": 1e-4, "float16": 3e-2}
RUNNERS = ("ours", "one stream", "no graph", "eager", "reduce-overhead")
GOALS = {"eager": 2, "reduce-overhead": 1}  # how many times as fast as each we mean to be


def resnet50() -> Case:
    """With batch-norm statistics fitted, so that activations stay within float16."""
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(num_labels=1000))
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = 1.0
    model.train()(torch.randn(4, 3, 224, 224))
    return FirstOutput(model), (torch.randn(1, 3, 224, 224),)


def bert_base() -> Case:
    return FirstOutput(transformers.BertModel(transformers.BertConfig())), (torch.randint(1000, 20000, (1, 128)),)


def ranker() -> Case:
    return Ranker(), (torch.randint(0, 1000, (1, 26)), torch.randn(1, 13))


def decoder_step() -> Case:
    """The shape of SmolLM2-135M: one new token after 128."""
    sizes = {"hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3}
    config = transformers.LlamaConfig(vocab_size=49152, num_hidden_layers=30, tie_word_embeddings=True, **sizes)
    past = (torch.randn(1, 3, 128, 64) for _ in range(2 * config.num_hidden_layers))
    return DecodeStep(transformers.LlamaForCausalLM(config)), (torch.randint(1000, 20000, (1, 1)), *past)


CASES = {make.__name__: make for make in (ranker, resnet50, bert_base, decoder_step)}


def converted(case: Case, dtype: torch.dtype, device: str) -> Case:
    module, inputs = case
    return module.to(device, dtype).eval(), tuple(
        x.to(device, dtype if x.is_floating_point() else None) for x in inputs
    )


def our_models(case: Case) -> dict[str, ge.Model]:
    program = torch.export.export(*case)
    model = ge.compile(program, target="cuda", cache=False)
    content = memoryview(model._native)
    single = ge.compile(program, target="cuda", streams=1, cache=False) if model.summary.streams > 1 else model
    return {"ours": model, "one stream": single, "no graph": ge.load(content)}


def first(result: object) -> torch.Tensor:
    return torch.from_dlpack(result[0] if isinstance(result, list | tuple) else result).float()


@torch.no_grad()
def race(name: str, type_name: str, seconds: float) -> str:
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False  # we sum in float32 too
    torch.backends.cudnn.benchmark = True
    torch.manual_seed(0)
    module, inputs = converted(CASES[name](), torch.float32, "cuda")
    expected, dtype = first(module(*inputs)), getattr(torch, type_name)
    models = our_models(converted((module, inputs), dtype, "cpu"))
    module, inputs = converted((module, inputs), dtype, "cuda")
    graphed, stream = torch.compile(module, mode="reduce-overhead"), torch.cuda.current_stream()
    calls = {runner: lambda model=model: model.run(inputs, stream=stream) for runner, model in models.items()}
    calls |= {"eager": lambda: module(*inputs), "reduce-overhead": lambda: graphed(*inputs)}

    errors = {}
    for runner, call in calls.items():
        os.environ["GE_CUDA_GRAPHS"] = str(int(runner != "no graph"))  # a model reads it in its first run
        for _ in range(4):
            errors[runner] = float((first(call()) - expected).norm() / expected.norm())
    # A deep network of random weights can lose more in float16 than the tolerance, whoever runs it.
    if wrong := [runner for runner in models if not errors[runner] <= max(TOLERANCES[type_name], 2 * errors["eager"])]:
        raise SystemExit(f"{name} in {type_name}: the results of {wrong} are wrong: {errors}")

    def waited_for(call: Callable[[], object]) -> Callable[[], object]:
        return lambda: (call(), stream.synchronize())

    times = median_seconds({runner: waited_for(call) for runner, call in calls.items()}, seconds)
    ratios = {rival: times[rival] / times["ours"] for rival in GOALS}
    cells = [*(f"{times[runner] * 1e6:.0f}" for runner in RUNNERS), *(f"{ratio:.2f}" for ratio in ratios.values())]
    is_met = all(ratios[rival] >= least for rival, least in GOALS.items())
    return row(name, type_name, *cells, f"{errors['ours']:.1e}", "met" if is_met else "missed")


def row(*cells: str) -> str:
    return "".join(f"{cell:>16}" for cell in cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(CASES)}")
    parser.add_argument("--types", nargs="+", choices=TOLERANCES, default=list(TOLERANCES))
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--here", action="store_true", help="in this process, and without a heading")
    options = parser.parse_args()
    if unknown := set(options.names) - CASES.keys():
        parser.error(f"there is no model {unknown.pop()}")
    if not torch.cuda.is_available():
        return print("skipped: this PyTorch finds no GPU")
    races = [(name, type_name) for type_name in options.types for name in options.names or CASES]
    if options.here:
        return print(*(race(*each, options.seconds) for each in races), sep="\n")
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, median microseconds")
    print(row("model", "type", *RUNNERS, "eager / ours", "r.-o. / ours", "our error", "goals"), flush=True)
    command = [sys.executable, __file__, "--here", f"--seconds={options.seconds}"]
    sys.exit(max(abs(subprocess.run([*command, name, "--types", kind]).returncode) for name, kind in races))


if __name__ == "__main__":
    main()
