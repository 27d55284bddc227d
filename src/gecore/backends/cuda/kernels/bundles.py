"""Independent kernels in one launch, which costs more than a small kernel does. Each has a range of the programs."""

from __future__ import annotations

from collections.abc import Sequence

from gecore.backends.cuda.kernels.program import PROGRAM_NUMBER, Program, Scratch, function_text
from gecore.ir.dtypes import DType

_MOST_ARGUMENTS = 400  # of the 500 that the runtime takes
_USUAL_WARPS = 4  # a kernel that asks for fewer loses nothing by this many


def bundled(programs: Sequence[Program], scratch: Scratch) -> list[Program]:
    """Programs with fixed grids, with those joined that agree on their threads and their pipelines."""
    groups: list[list[Program]] = []
    for program in programs:
        if group := next((group for group in groups if _fits(program, group)), None):
            group.append(program)
        else:
            groups.append([program])
    return [group[0] if len(group) == 1 else _joined(group, scratch) for group in groups]


def _fits(program: Program, group: list[Program]) -> bool:
    kinds = {(max(each.warps, _USUAL_WARPS), each.stages) for each in (program, group[0])}
    return len(kinds) == 1 and sum(len(each.arguments) for each in (program, *group)) <= _MOST_ARGUMENTS


def _joined(parts: list[Program], scratch: Scratch) -> Program:
    whole, names, end = Program(scratch), dict[str, str](), 0
    whole.warps, whole.stages = max(part.warps for part in parts), parts[0].stages
    number = whole.define(PROGRAM_NUMBER, DType.I32)
    for part in parts:
        assert isinstance(part.grid, int)
        body, start, end = part.finish().body.replace(PROGRAM_NUMBER, "program"), end, end + part.grid
        if body not in names:
            names[body] = f"part{len(names)}"
            whole.functions += function_text(names[body], ["program", *(p.name for p in part.arguments.values())], body)
        arguments = [whole.parameter(argument, each.type, each.divisor) for argument, each in part.arguments.items()]
        with whole.block(f"if ({number} >= {start}) & ({number} < {end})"):
            whole.write(f"{names[body]}({', '.join([f'{number} - {start}', *arguments])})")
    whole.grid = end
    return whole
