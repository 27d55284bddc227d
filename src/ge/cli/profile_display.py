"""A profile as text."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence

from ge.cli.display import count_of, table
from gecore.inspection.profile import NEAR_LIMIT, KernelProfile, Profile, joined_names

_WIDEST_NAMES, _WIDEST_STEPS = 70, 28
_IMPOSSIBLE_SHARE = 1.1


def profile_report(profile: Profile, top: int, grouped: bool) -> str:
    """The `top` slowest kernels, or all for 0. `grouped` gives one row to kernels that do the same work."""
    rows = _groups(profile, lambda k: (k.kind, k.shape, tuple(k.steps)) if grouped else k.number)
    shown, hidden = (rows[:top], rows[top:]) if top else (rows, [])
    figures = ["ms", "share", "GFLOP/s", "GB/s", "of limit", ""]
    kernels = [["kernels" if grouped else "kernel", *figures, "kind", "shape", "with", "nodes"]]
    for group in shown:
        first = group[0]
        kind = first.kind + (f" x{first.calls}" if first.calls > 1 else "")
        facts = [kind, first.shape, _cut(",".join(first.steps), _WIDEST_STEPS)]
        label = str(len(group) if grouped else first.number)
        kernels.append([label, *_figures(profile, group), *facts, _cut(joined_names(first.nodes), _WIDEST_NAMES)])
    text = table(kernels, right=6)
    if rest := [kernel for group in hidden for kernel in group]:
        text += f"\n{count_of(len(rest), 'more kernel')}, {sum(k.ms for k in rest):.4g} ms (--top 0 lists all)"
    kinds = [[str(len(g)), *_figures(profile, g), g[0].kind] for g in _groups(profile, lambda kernel: kernel.kind)]
    text = "\n\n".join([text, table([["kernels", *figures, "kind"], *kinds], right=6), table(_totals(profile))])
    if any(kernel.bound == "arithmetic" and kernel.limit_share > _IMPOSSIBLE_SHARE for kernel in profile.kernels):
        text += "\nA kernel beat the limit, so other work must have slowed its measurement: repeat on a quiet machine."
    return text


def _groups(profile: Profile, key: Callable[[KernelProfile], Hashable]) -> list[list[KernelProfile]]:
    groups = defaultdict(list)
    for kernel in profile.kernels:
        groups[key(kernel)].append(kernel)
    return sorted(groups.values(), key=lambda group: -sum(kernel.ms for kernel in group))


def _figures(profile: Profile, group: Sequence[KernelProfile]) -> list[str]:
    ms = max(sum(kernel.ms for kernel in group), 1e-9)
    bound = max(group, key=lambda kernel: kernel.ms).bound
    return [
        f"{ms:.{3 if profile.run_ms >= 1 else 5}f}",
        f"{ms / max(profile.kernels_ms, ms):.1%}",
        f"{sum(kernel.flops for kernel in group) / 1e6 / ms:.1f}",
        f"{sum(kernel.bytes for kernel in group) / 1e6 / ms:.1f}",
        f"{sum(kernel.limit_ms for kernel in group) / ms:.0%}" if bound else "",
        bound,
    ]


def _totals(profile: Profile) -> list[tuple[str, str]]:
    peaks = ", ".join(f"{rate:.0f} GFLOP/s in {name}" for name, rate in profile.peak_gflops.items())
    weights = f"weights at {profile.weight_gbps:.0f} GB/s"
    near = f"{profile.share_near_limit:.0%} of the time is in kernels at {NEAR_LIMIT:.0%} of theirs or more"
    runs = f"medians of {profile.runs} runs on {count_of(profile.threads, 'thread')}"
    return [
        ("kernels", f"{profile.kernels_ms:.4g} ms, {profile.kernels_ms / profile.run_ms:.1%} of a run"),
        ("a run", f"{profile.run_ms:.4g} ms, and {profile.traced_run_ms:.4g} ms with the trace ({runs})"),
        ("limit", f"{profile.limit_ms:.4g} ms: the model is at {profile.limit_share:.0%} of it; {near}"),
        ("machine", ", ".join(filter(None, [peaks, weights]))),
    ]


def _cut(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."
