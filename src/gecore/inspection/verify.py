"""Holding a compiled model against the reference interpreter, and finding what is to blame for a difference."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from gecore.errors import GeError
from gecore.inspection import comparing
from gecore.inspection.blame import Cause, Inquiry
from gecore.inspection.compilation import Arrays, Compilation, Compile
from gecore.inspection.non_finite import NonFinite, NonFiniteFinder
from gecore.ir.dtypes import Array
from gecore.ir.graph import Graph, Value
from gecore.ir.symbolic import Symbol
from gecore.ops import primitives as p
from gecore.ops.expansion import expand
from gecore.runtime.model import Model

_MARGIN = 4  # over what rounding alone was seen to do


@dataclass(frozen=True)
class OutputCheck:
    """`error` is the largest difference over the largest expected magnitude; for integers, the share that differ."""

    name: str
    error: float
    tolerance: float
    note: str = ""

    @property
    def ok(self) -> bool:
        return self.error <= self.tolerance


@dataclass(frozen=True)
class Verification:
    """It is true if all outputs agree."""

    against: str  # what the model was compared with
    outputs: list[OutputCheck]
    first_nan: NonFinite | None
    first_infinity: NonFinite | None
    cause: Cause | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return all(output.ok for output in self.outputs)

    def __bool__(self) -> bool:
        return self.ok

    def save(self, folder: str | os.PathLike[str]) -> list[str]:
        """Writes the small graph that shows the difference, if there is one, and gives the paths of its files."""
        return self.cause.save(folder) if self.cause else []

    def as_json(self) -> dict[str, Any]:
        """An infinite error, for which JSON has no number, is None."""

        def check(output: OutputCheck) -> dict[str, Any]:
            numbers = {
                name: x if math.isfinite(x := getattr(output, name)) else None for name in ("error", "tolerance")
            }
            return dataclasses.asdict(output) | numbers | {"ok": output.ok}

        return {
            "ok": self.ok,
            "against": self.against,
            "outputs": list(map(check, self.outputs)),
            "first_nan": self.first_nan and dataclasses.asdict(self.first_nan),
            "first_infinity": self.first_infinity and dataclasses.asdict(self.first_infinity),
            "cause": self.cause and self.cause.as_json(),
            "notes": self.notes,
        }


def verify(
    model: Model,
    feeds: Arrays,
    compilation: Compilation,
    compile_: Compile,
    tolerance: float | None = None,
    least_tolerance: float = 0.0,
) -> Verification:
    """Compare the first run of a model with the reference on the source of `compilation`."""
    gear = compilation.gear_for(feeds, model)
    primitives, all_feeds, finder = expand(gear.source), gear.all_feeds(feeds), NonFiniteFinder(gear.source)
    found, failure = _attempt(lambda: first_run(model, feeds))
    reference, reference_failure = _attempt(lambda: comparing.outputs_of(primitives, all_feeds, finder))
    if reference_failure:
        raise failure or GeError(
            f"the compiled model runs on these inputs, but the reference fails: {reference_failure}"
        )
    if unknown := [spec.name for spec in model.outputs if spec.name not in reference]:
        raise GeError(f"the source has no output '{unknown[0]}': give the source and the options of this very model")
    random = _random_outputs(model, feeds, primitives, found)
    expected = {spec.name: reference[spec.name] for spec in model.outputs if spec.name not in random}
    errors = {name: comparing.error_of(found[name], y) if found else math.inf for name, y in expected.items()}

    usual = max(comparing.usual_tolerance(primitives), least_tolerance) if tolerance is None else tolerance
    checks = {
        name: OutputCheck(name, errors[name], 0.0 if comparing.is_exact(y) and tolerance is None else usual)
        for name, y in expected.items()
    }
    cause = None
    if not all(check.ok for check in checks.values()):
        rounding = comparing.rounding_errors(primitives, all_feeds, expected)
        for name, moved in rounding.items() if tolerance is None else ():
            if _MARGIN * moved > checks[name].tolerance:
                note = f"rounding alone moves it by {moved:.2g}"
                checks[name] = replace(checks[name], tolerance=_MARGIN * moved, note=note)
        if not all(check.ok for check in checks.values()):
            limits = {name: _search_limit(check, _MARGIN * rounding[name]) for name, check in checks.items()}
            cause = Inquiry(gear, compile_, all_feeds, expected, limits, usual).cause()
    checks |= {name: OutputCheck(name, 0.0, math.inf, "random, and so not compared") for name in random}
    return Verification(
        "the reference interpreter on the unoptimised graph",
        [checks[spec.name] for spec in model.outputs],
        finder.nan,
        finder.infinity,
        cause,
        [f"the compiled model fails: {failure}"] if failure else [],
    )


def verify_alone(model: Model, on_one_thread: Model, feeds: Arrays) -> Verification:
    """What can be checked without the source: that threads change no bit, and which outputs are not finite."""
    expected, again = first_run(on_one_thread, feeds), first_run(on_one_thread, feeds)
    found, finder, checks = first_run(model, feeds), NonFiniteFinder(), []
    for name, array in feeds.items():
        finder.look_at(name, array, None, "an input")
    for name, array in expected.items():
        finder.look_at(name, array, None, "an output")
        if comparing.error_of(again[name], array):
            checks.append(OutputCheck(name, 0.0, math.inf, "it changes from run to run, and so is not compared"))
        else:
            checks.append(OutputCheck(name, comparing.error_of(found[name], array), 0.0))
    note = "an .om holds no graph, so its results were not compared with the reference: that needs its source"
    return Verification("itself on one thread", checks, finder.nan, finder.infinity, notes=[note])


def first_run(model: Model, feeds: Mapping[str, Array]) -> Arrays:
    """The outputs by name, from the state that the model has after loading."""
    model.reset()
    return dict(zip((spec.name for spec in model.outputs), model.run(feeds), strict=True))


def _attempt(run: Callable[[], Arrays]) -> tuple[Arrays, GeError | None]:
    try:
        return run(), None
    except GeError as error:
        return {}, error


def _search_limit(check: OutputCheck, rounding: float) -> float:
    """Lower than the tolerance where rounding allows, so that of many small wrong steps the first is found."""
    return check.tolerance if check.ok else min(check.tolerance, max(check.tolerance / 10, rounding))


def _random_outputs(model: Model, feeds: Arrays, primitives: Graph, found: Arrays) -> set[str]:
    """Those that depend on a random operator, and do change: a model may scale its noise by zero."""
    suspects = set(_seeded_outputs(primitives)) & found.keys()
    runs = [first_run(model, feeds) for _ in range(3 if suspects else 0)]
    return {name for name in suspects if any(comparing.error_of(again[name], found[name]) for again in runs)}


def _seeded_outputs(graph: Graph) -> Iterator[str]:
    seeded: set[Value] = set()
    symbols: set[Symbol] = set()
    for node in graph:
        inside = [node, *(each for subgraph in node.subgraphs for each in comparing.all_nodes(subgraph))]
        draws = any(each.op == p.seed.key for each in inside)
        if draws or not seeded.isdisjoint(node.operands) or (symbols and symbols & node.needed_symbols):
            seeded.update(node.outputs)
            symbols |= set(node.bound_symbols)
    return (name for name, y in zip(graph.output_names, graph.outputs, strict=True) if y in seeded)
