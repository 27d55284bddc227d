"""Race eager mode and Inductor under `torch.compile`, both compilers freezing the weights.

    python torch_race.py [WORKLOAD ...] [--engines eager,inductor,ge] [--turns 10] [--unfrozen]

Each engine has a process of its own, with an empty cache for its first call, and they take short turns.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time
from multiprocessing.connection import Connection

WORKLOADS = ("resnet50", "bert_base", "ranker")


def module_and_inputs(workload: str) -> tuple:
    import torch
    from make_models import FirstOutput, Ranker, pretrained

    torch.manual_seed(0)
    if workload == "ranker":
        return Ranker().eval(), (torch.randint(0, 1000, (4, 26)), torch.randn(4, 13))
    if workload == "resnet50":
        model = pretrained("AutoModelForImageClassification", "microsoft/resnet-50")
        return FirstOutput(model).eval(), (torch.randn(1, 3, 224, 224),)
    model = pretrained("AutoModel", "google-bert/bert-base-uncased")
    return FirstOutput(model).eval(), (torch.randint(1000, 20000, (1, 128)),)


def serve(engine: str, workload: str, freeze: bool, cache: str, pipe: Connection) -> None:
    os.environ.update(GE_CACHE_DIR=cache, TORCHINDUCTOR_CACHE_DIR=cache)
    os.environ["TORCHINDUCTOR_FREEZING"] = str(int(freeze and engine == "inductor"))  # Dynamo reads it too
    os.environ["TMPDIR"] = cache  # where Inductor keeps its precompiled headers
    tempfile.tempdir = None
    import torch

    torch.set_grad_enabled(False)
    module, inputs = module_and_inputs(workload)
    expected = module(*inputs)
    start = time.perf_counter()
    if engine != "eager":
        options = {"freeze": freeze, "strict": True} if engine == "ge" else None
        module = torch.compile(module, backend=engine, options=options)
    actual = module(*inputs)
    pipe.send((time.perf_counter() - start, float((actual - expected).abs().max() / expected.abs().max())))
    while seconds := pipe.recv():
        times, end = [], time.perf_counter() + seconds
        while (start := time.perf_counter()) < end or len(times) < 3:
            module(*inputs)
            times.append(time.perf_counter() - start)
        pipe.send(statistics.median(times))


def race(workload: str, args: argparse.Namespace) -> None:
    context, pipes, firsts, processes = multiprocessing.get_context("spawn"), {}, {}, []
    with tempfile.TemporaryDirectory() as folder:
        for engine in args.engines.split(","):
            os.mkdir(cache := os.path.join(folder, engine))
            pipes[engine], theirs = context.Pipe()
            processes.append(context.Process(target=serve, args=(engine, workload, not args.unfrozen, cache, theirs)))
            processes[-1].start()
            theirs.close()
            firsts[engine] = pipes[engine].recv()
        best = dict.fromkeys(pipes, float("inf"))
        for _ in range(args.turns):
            for engine, pipe in pipes.items():
                time.sleep(0.1)  # until the last engine's threads have stopped spinning
                pipe.send(args.seconds)
                best[engine] = min(best[engine], pipe.recv())
        for pipe, process in zip(pipes.values(), processes):
            pipe.send(0)
            process.join()
    for engine, (first, error) in firsts.items():
        print(f"| {workload} | {engine} | {best[engine] * 1e3:.3g} | {first:.1f} | {error:.0e} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("workloads", nargs="*", default=WORKLOADS)
    parser.add_argument("--engines", default="eager,inductor,ge")
    parser.add_argument("--turns", type=int, default=10)
    parser.add_argument("--seconds", type=float, default=0.25, help="of one turn")
    parser.add_argument("--unfrozen", action="store_true", help="leave the weights as run-time inputs")
    args = parser.parse_args()
    if unknown := set(args.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {', '.join(unknown)}: choose from {', '.join(WORKLOADS)}")
    print("| Workload | Engine | Time, ms | First call, s | Error |\n|---|---|---|---|---|")
    for workload in args.workloads:
        race(workload, args)


if __name__ == "__main__":
    main()
