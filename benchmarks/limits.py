"""How near each workload comes to this machine's limits, and how well its plan would split over many threads.

    python limits.py FOLDER [NAME ...] [--many 64]

The limits are those of `ge profile`. The balance is the share of many threads' time that would go into kernels, if
each chunk took its kernel's time on one thread divided by its chunks, and waiting and memory cost nothing more.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import ge


def balance(path: Path, feeds: dict[str, np.ndarray], threads: int) -> float:
    alone, shared = (ge.profile(ge.load(path, threads=count), feeds, seconds=0.3).kernels for count in (1, threads))
    rounds = [-(-kernel.chunks // threads) / max(kernel.chunks, 1) for kernel in shared]
    longest = sum(kernel.ms * share for kernel, share in zip(alone, rounds, strict=True))
    return sum(kernel.ms for kernel in alone) / threads / longest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--many", type=int, default=64)
    args = parser.parse_args()
    print(f"| Workload | Share of the limit | Time in kernels at 90% of it | Balance on {args.many} threads |")
    print("|---|---|---|---|")
    for name in args.names or sorted(path.stem for path in args.folder.glob("*.npz")):
        feeds = dict(np.load(args.folder / f"{name}.npz"))
        shapes = {key: array.shape for key, array in feeds.items()}
        with tempfile.TemporaryDirectory() as scratch:
            ge.compile(args.folder / f"{name}.onnx", shapes, streams=1, cache=False).save(path := Path(scratch, "m.om"))
            profile = ge.profile(ge.load(path), feeds, seconds=2)
            shares = profile.limit_share, profile.share_near_limit, balance(path, feeds, args.many)
        print(f"| {name} | {' | '.join(f'{share:.0%}' for share in shares)} |", flush=True)


if __name__ == "__main__":
    main()
