"""Fuzzes the readers of models and options. Each file must give an answer or a GeError, within 2 GB and 20 s.

    python tools/fuzzing guided [KIND ...] [--seconds 60]   # under atheris, which keeps files that reach new code
    python tools/fuzzing sweep [KIND ...] [--count 10000]   # mutated files, all the way to a run
    python tools/fuzzing replay KIND FILE ...

The seeds, what atheris keeps and one file for each kind of fault go into --folder. The status is 1 if there is a fault.
"""

import argparse
import collections
import contextlib
import faulthandler
import hashlib
import importlib
import multiprocessing
import os
import random
import re
import resource
import signal
import sys
import time
import traceback
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from pathlib import Path

MEMORY_CAP, SECONDS_CAP = 2 << 30, 20
# With all that they import, these are the code whose coverage counts.
GUIDING = [
    f"gecore.frontends.{name}"
    for name in ("onnx.source", "tensorflow.files", "air.reader", "built.source", "aipp", "gears")
]
GUIDING += ["gecore.ir.text"]
FORK = multiprocessing.get_context("fork")


class Fuzzer:
    def __init__(self, name: str, folder: Path) -> None:
        from kinds import KINDS

        self.name, self.kind, self.folder = name, KINDS[name], folder / name
        for part in ("seeds", "corpus", "faults"):
            (self.folder / part).mkdir(parents=True, exist_ok=True)
        if not any((self.folder / "seeds").iterdir()):
            writing = FORK.Process(target=self._write_seeds)  # so that what it loads does not count against the cap
            writing.start()
            writing.join()
        self.seeds = [path.read_bytes() for path in sorted((self.folder / "seeds").iterdir())]
        self.faults: collections.Counter[str] = collections.Counter()

    def _write_seeds(self) -> None:
        for data in list(self.kind.seeds()):
            (self.folder / "seeds" / hashlib.sha1(data).hexdigest()).write_bytes(data)

    def mutated(self, data: bytes, rng: random.Random) -> bytes:
        from mutation import change_bytes, change_message, change_text

        for _ in range(rng.choice((1, 1, 2, 3))):
            if rng.random() < 0.2:
                data = change_bytes(data, rng)
            elif self.kind.message is None:
                data = change_text(data, rng.choice(self.seeds), rng)
            else:
                data = change_message(self.kind.message, data, rng.choice(self.seeds), rng)
        return data

    def report(self, fault: str, data: bytes) -> None:
        """Keep and print the first file of each kind of fault."""
        place = fault.partition(": ")[0]
        self.faults[place] += 1
        if self.faults[place] == 1:
            path = self.folder / "faults" / re.sub(r"\W+", "-", place)
            path.write_bytes(data)
            print(f"{self.name}: {fault[:200]} ({path.name})", flush=True)

    def sweep(self, first: int, count: int) -> None:
        def file(number: int) -> bytes:
            rng = random.Random(number)
            return self.mutated(rng.choice(self.seeds), rng)

        def work(start: int, pipe: Connection) -> None:
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
            for number in range(start, min(start + 500, first + count)):
                data, began = file(number), time.process_time()
                signal.setitimer(signal.ITIMER_PROF, SECONDS_CAP)  # processor time, whatever else the machine does
                pipe.send((outcome(self.kind.use, data), time.process_time() - began))
            os._exit(0)

        tally, number, longest = collections.Counter[str](), first, 0.0
        outcome(self.kind.use, self.seeds[0])  # imports all that the workers need
        while number < first + count:
            receiver, sender = FORK.Pipe(duplex=False)
            worker = FORK.Process(target=work, args=(number, sender))
            worker.start()
            sender.close()
            with contextlib.suppress(EOFError):
                while True:
                    result, seconds = receiver.recv()
                    if result not in ("answered", "refused"):
                        self.report(result, file(number))
                    tally[result] += 1
                    number, longest = number + 1, max(longest, seconds)
            worker.join()
            if worker.exitcode:
                cause = f"over {SECONDS_CAP} s" if worker.exitcode == -signal.SIGPROF else f"status {worker.exitcode}"
                self.report(f"file {number} {cause}", file(number))
                number += 1
        print(
            f"{self.name}: {count} files, {tally['answered']} answered, {tally['refused']} refused, "
            f"{self.faults.total()} faults; the slowest took {longest:.1f} s",
            flush=True,
        )

    def guided(self, seconds: int) -> None:
        """Does not return. libFuzzer itself reports a crash or too much memory, and any other fault is in `faults`."""
        import atheris

        def too_slow(*_: object) -> None:
            raise RuntimeError(f"over {SECONDS_CAP} s")

        signal.signal(signal.SIGPROF, too_slow)  # libFuzzer's own limit counts time that the machine spends elsewhere

        def attempt(data: bytes) -> None:
            signal.setitimer(signal.ITIMER_PROF, SECONDS_CAP)
            if (result := outcome(self.kind.read, data)) not in ("answered", "refused"):
                self.report(result, data)

        def mutate(data: bytes, max_size: int, seed: int) -> bytes:
            rng = random.Random(seed)
            return (atheris.Mutate(data, max_size) if rng.random() < 0.1 else self.mutated(data, rng))[:max_size]

        flags = [
            f"-max_total_time={seconds}",
            "-timeout=600",
            "-report_slow_units=600",
            f"-rss_limit_mb={MEMORY_CAP >> 20}",
        ]
        flags += ["-max_len=16384", "-verbosity=0", "-print_final_stats=1", f"-artifact_prefix={self.folder}/faults/"]
        atheris.Setup(
            [sys.argv[0], *flags, f"{self.folder}/corpus", f"{self.folder}/seeds"], attempt, custom_mutator=mutate
        )
        atheris.Fuzz()


def outcome(use: Callable[[bytes], object], data: bytes) -> str:
    """ "answered", "refused", or the exception and the product's innermost line."""
    from gecore.errors import GeError

    try:
        use(data)
    except Exception as error:
        if isinstance(error, GeError):
            if not str(error).startswith("the rule") or isinstance(error.__cause__, GeError | MemoryError | None):
                return "refused"
            error = error.__cause__  # the rewrite engine reports a rule's own bug as a GeError
        frames = traceback.extract_tb(error.__traceback__)
        frame = next((x for x in reversed(frames) if re.search("/ge(core)?/", x.filename)), frames[-1])
        return f"{type(error).__name__} in {'/'.join(Path(frame.filename).parts[-2:])} {frame.lineno}: {error!s:.150}"
    return "answered"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=["guided", "sweep", "replay"])
    parser.add_argument("names", nargs="*", metavar="KIND")
    parser.add_argument("--folder", type=Path, default=Path("build/fuzz"))
    parser.add_argument("--seconds", type=int, default=60)
    parser.add_argument("--count", type=int, default=10_000)
    parser.add_argument("--first", type=int, default=0, help="the number of the sweep's first file")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    faulthandler.enable()
    if options.mode == "guided":
        import atheris

        with atheris.instrument_imports(include=["ge", "gecore"]):
            for name in GUIDING:
                importlib.import_module(name)
    import kinds

    if options.mode == "replay":
        for path in options.names[1:]:
            print(path, outcome(kinds.KINDS[options.names[0]].use, Path(path).read_bytes()))
        return 0
    if unknown := set(options.names) - kinds.KINDS.keys():
        parser.error(f"unknown: {', '.join(sorted(unknown))}. The kinds are {', '.join(kinds.KINDS)}")
    failed = False
    for name in options.names or kinds.KINDS:
        fuzzer = Fuzzer(name, options.folder)
        before = {path: path.stat().st_mtime_ns for path in (fuzzer.folder / "faults").iterdir()}
        if options.mode == "sweep":
            fuzzer.sweep(options.first, options.count)
        else:
            print(f"{name}:", flush=True)
            process = FORK.Process(target=fuzzer.guided, args=(options.seconds,))
            process.start()
            process.join()
            failed |= process.exitcode != 0
        failed |= any(before.get(path) != path.stat().st_mtime_ns for path in (fuzzer.folder / "faults").iterdir())
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
