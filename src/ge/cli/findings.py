"""What `ge verify` and `ge bench --compare` have found, as text."""

from __future__ import annotations

import math
import shlex
from collections.abc import Sequence

from ge._race import Result
from ge.cli.display import count_of, plain, table
from gecore.inspection.verify import OutputCheck, Verification

_SHOWN_OUTPUTS = 12


def verification_report(found: Verification, files: Sequence[str]) -> str:
    """Of many outputs, the worst are listed."""
    outputs = found.outputs
    if len(outputs) > _SHOWN_OUTPUTS:
        outputs = sorted(outputs, key=lambda output: (output.ok, -output.error))[:_SHOWN_OUTPUTS]
    lines = [table([("output", output.name, *_verdict(output), output.note) for output in outputs])]
    if hidden := len(found.outputs) - len(outputs):
        lines.append(f"and {count_of(hidden, 'more output')} (--json lists all)")
    facts = [f"first {name}: {x}" for name, x in (("NaN", found.first_nan), ("infinity", found.first_infinity)) if x]
    facts = [*(facts or ["no NaN or infinity found"]), *found.notes]
    compared = [output for output in found.outputs if math.isfinite(output.tolerance)]
    if not found.ok:
        facts.append(f"DIFFERENT from {found.against}")
    else:
        facts.append(f"OK: the model agrees with {found.against}" if compared else "no output could be compared")
    if found.cause:
        facts.append(f"cause: {found.cause}")
    if found.cause and found.cause.piece and files:
        nodes = count_of(sum(bool(node.inputs) for node in found.cause.piece.graph), "node")
        shows = "shows it" if found.cause.reproduced else "holds the place, but does not go wrong by itself"
        facts.append(f"a graph of {nodes} {shows}: {shlex.join(['ge', 'verify', files[0], '--inputs', files[1]])}")
        facts.append(f"to read: {', '.join(path for path in files if path.endswith('.txt'))}")
    return "\n".join([*lines, "", *map(plain, facts)])


def _verdict(output: OutputCheck) -> tuple[str, str]:
    if not math.isfinite(output.tolerance):
        return "", ""
    if not math.isfinite(output.error):
        return "DIFFERS", "in its shape, or in its NaNs and infinities, or it failed"
    return "agrees" if output.ok else "DIFFERS", f"error {output.error:.2g}, tolerance {output.tolerance:.2g}"


def race_report(results: Sequence[Result], threads: int) -> str:
    """Ours is the first."""
    rows = [("engine", "median", "time over ours", "error against ours", "first answer", "peak memory")]
    for each in (each for each in results if each.failure is None):
        against = ("", "") if each is results[0] else (f"{each.ratio:.2f}", f"{each.error:.2g}")
        costs = f"{each.first_answer_s:.3g} s", f"{each.peak_mb:.0f} MB"
        rows.append((f"{each.engine} {each.version}", f"{each.median_ms:.4g} ms", *against, *costs))
    failures = [plain(f"{each.engine}: {each.failure}") for each in results if each.failure is not None]
    starts = "ge starts from the compiled model, the others from its source"
    return "\n".join([table(rows), *failures, f"Each on {count_of(threads, 'thread')}, taking turns; {starts}."])
