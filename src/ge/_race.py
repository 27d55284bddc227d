"""Racing a model against the other engines that are installed.

Each engine has a process of its own, so that no thread pool disturbs another, and the same threads and inputs. They
take short turns, so that the machine's noise falls on all alike. A turn's figure is its median, and an engine's is
its best turn.
"""

from __future__ import annotations

import contextlib
import importlib.util
import os
import pickle
import subprocess
import sys
import tempfile
from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

from ge._race_worker import PEERS, Entry
from ge._sources import read_source
from gecore.errors import GeError
from gecore.inspection.comparing import error_of
from gecore.inspection.compilation import Arrays
from gecore.runtime.model import Model

_TURNS = 5


@dataclass(frozen=True)
class Result:
    """Without figures, `failure` says why."""

    engine: str
    version: str | None = None
    median_ms: float | None = None
    ratio: float | None = None  # its time over ours
    error: float | None = None  # of its outputs against ours, as `ge verify` measures it
    first_answer_s: float | None = None  # from the start of loading; we load an .om, and they the source
    peak_mb: float | None = None
    failure: str | None = None


def race(model: Model, source: str, feeds: Arrays, seconds: float, precision: str | None = None) -> list[Result]:
    """Ours comes first. `source` is the file that `model` was compiled from, and each engine runs for `seconds`."""
    if not any(map(importlib.util.find_spec, PEERS)):
        raise GeError(f"there is no other engine to compare with: pip install {' '.join(PEERS)}")
    # What we have been told of the shapes, the others are told too.
    shapes = {spec.name: [size if isinstance(size, int) else -1 for size in spec.shape] for spec in model.inputs}
    entry = Entry(
        "ge",
        source,
        feeds,
        shapes,
        _named_sizes(source, shapes),
        [spec.name for spec in model.outputs],
        model.threads,
        precision,
    )
    with contextlib.ExitStack() as stack:
        saved = os.path.join(stack.enter_context(tempfile.TemporaryDirectory(prefix="ge-")), "model.om")
        try:
            model.save(saved)
            ours = replace(entry, model=saved)
        except GeError:  # one with strings has no .om
            ours = replace(entry, model=model)
        entries = [ours, *(replace(entry, engine=name) for name in PEERS if importlib.util.find_spec(name))]
        runners = [stack.enter_context(contextlib.closing(_Runner(each))) for each in entries]
        for _ in range(_TURNS):
            for runner in runners:
                runner.turn(seconds / _TURNS)
    if runners[0].failure:
        raise GeError(f"the model failed in the race: {runners[0].failure}")
    absent = [Result(name, failure="not installed") for name in PEERS if not importlib.util.find_spec(name)]
    return [runner.result(runners[0]) for runner in runners] + absent


def _named_sizes(source: str, shapes: dict[str, list[int]]) -> dict[str, int]:
    declared = read_source(source).declared_inputs()
    pairs = {pair for name, shape in shapes.items() for pair in zip(declared.get(name) or (), shape)}
    counts = Counter(name for name, _ in pairs)
    return {name: size for name, size in pairs if isinstance(name, str) and size >= 0 and counts[name] == 1}


class _Runner:
    def __init__(self, entry: Entry) -> None:
        self.engine = entry.engine
        self.failure: str | None = None
        self.seconds: list[float] = []
        self.peak_mb = 0.0
        command, pipe = [sys.executable, "-P", "-m", "ge._race_worker"], subprocess.PIPE
        self.process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL)
        try:
            if not isinstance(answer := self._ask(entry), str):
                self.version, self.first_answer_s, self.outputs = answer
        except BaseException:
            self.close()
            raise

    def _ask(self, request: object) -> Any:
        assert self.process.stdin and self.process.stdout
        try:
            pickle.dump(request, self.process.stdin)
            self.process.stdin.flush()
            answer = pickle.load(self.process.stdout)
        except (OSError, EOFError, pickle.UnpicklingError):
            answer = f"its process ended with status {self.process.wait()}"
        self.failure = answer if isinstance(answer, str) else None
        return answer

    def turn(self, seconds: float) -> None:
        if self.failure is None and not isinstance(answer := self._ask(seconds), str):
            self.seconds.append(answer[0])
            self.peak_mb = answer[1]

    def result(self, ours: _Runner) -> Result:
        if self.failure is not None:
            return Result(self.engine, failure=self.failure)
        pairs = zip(self.outputs, ours.outputs, strict=True)
        errors = (float((a != b).any()) if b.dtype == object else error_of(a, b) for a, b in pairs)
        best = min(self.seconds)
        figures = best * 1e3, best / min(ours.seconds), max(errors), self.first_answer_s, self.peak_mb
        return Result(self.engine, self.version, *figures)

    def close(self) -> None:
        self.process.kill()
        with contextlib.suppress(OSError), self.process:
            pass
