"""Run PyTorch's own OpInfo samples through `torch.compile(backend="ge")` in strict mode, beside eager mode.

    python torch_opinfo.py [--samples N] [--dtype float32] [--dynamic] [--backward] [--log FILE] [ENTRY ...]

Each result goes to the log, and a later run skips the entries that have passed there.
"""

import argparse
import json
import sys
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from torch_frontend import opinfo


def fault_of(op: object, samples: list, args: argparse.Namespace) -> str:
    try:
        opinfo.check(op, samples, dynamic=args.dynamic, backward=args.backward)
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
    return ""


def sweep(args: argparse.Namespace) -> dict[str, dict]:
    dtype = getattr(torch, args.dtype)
    lines = args.log.read_text().splitlines() if args.log and args.log.exists() else []
    results = {result["name"]: result for result in map(json.loads, lines)}
    for name, op in opinfo.entries(dtype).items():
        if (args.entries and name not in args.entries) or (args.backward and not op.supports_autograd):
            continue
        result = results.setdefault(name, {"name": name, "fault": "not run", "core": None})
        needs_class = result["core"] is None and not args.skip_core
        if not result["fault"] and not needs_class:
            continue
        samples = opinfo.samples_of(op, args.samples, dtype, args.backward)
        if needs_class:
            result["core"] = opinfo.decomposes_to_core(op, samples)
        if result["fault"]:
            result["fault"] = fault_of(op, samples, args)
        if args.log:
            with args.log.open("a") as log:
                print(json.dumps(result), file=log)
    return {name: result for name, result in results.items() if not args.entries or name in args.entries}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("entries", nargs="*")
    parser.add_argument("--samples", type=int, default=4, help="for each entry")
    parser.add_argument("--dtype", default="float32")
    parser.add_argument("--dynamic", action="store_true", help="leave all sizes open")
    parser.add_argument("--backward", action="store_true", help="compare the gradients too")
    parser.add_argument("--skip-core", action="store_true", help="do not find out what decomposes to Core ATen")
    parser.add_argument("--log", type=Path)
    results = list(sweep(parser.parse_args()).values())
    for title, is_core in (("Entries that decompose to Core ATen", True), ("Other entries", False)):
        chosen = [result for result in results if bool(result["core"]) == is_core]
        failed = [result for result in chosen if result["fault"]]
        print(f"{title}: {len(chosen) - len(failed)} of {len(chosen)} match")
        for result in failed:
            print(f"  {result['name']}: {result['fault']}")


if __name__ == "__main__":
    main()
