"""All that a report shows, as data for JSON."""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from gecore.inspection.compilation import Arrays, Gear, Stage, input_sizes
from gecore.inspection.onnx_view import describe
from gecore.inspection.profile import Profile, show_sizes
from gecore.ir import symbolic
from gecore.ir.graph import Graph, Value
from gecore.ir.symbolic import Dim
from gecore.planning.buffers import Buffer, Home
from gecore.planning.memory import measure, typical
from gecore.planning.plan import Branch, Callback, Fork, Launch, Repeat, Reserve, all_steps, touched
from gecore.planning.work import work_of
from gecore.runtime.model import Model

Json = dict[str, Any]
_MOST_SPANS, _LONGEST_ATTRIBUTE = 50_000, 200


def facts_of(model: Model, feeds: Arrays, gear: Gear | None, profile: Profile | None) -> Json:
    """What needs the source, or a run, is None without it."""
    planned = _Planned(gear, feeds) if gear else None
    timeline = profile.timeline[:_MOST_SPANS] if profile else []
    return {
        "summary": dataclasses.asdict(model.summary) | {"target": model.info.get("target")},
        "inputs": [[spec.name, _fed_type(spec.name, feeds) or str(spec.dtype)] for spec in model.inputs],
        "outputs": [[spec.name, f"{spec.dtype}[{', '.join(map(str, spec.shape))}]"] for spec in model.outputs],
        "source": gear and _source_nodes(gear.source),
        "kernels": planned and planned.nodes(),
        "arena": planned and planned.arena(),
        "stages": gear and list(map(_stage, gear.stages)),
        "profile": profile and profile.as_json() | {"calls": len(profile.timeline)},
        "timeline": [[span.kernel, span.stream, round(span.start, 3), round(span.duration, 3)] for span in timeline],
    }


def _fed_type(name: str, feeds: Arrays) -> str:
    return f"{feeds[name].dtype}{list(feeds[name].shape)}" if name in feeds else ""


def _tensor(value: Value) -> list[str]:
    return [value.name, str(value.type)]


def _source_nodes(source: Graph) -> list[Json]:
    """Each with the places of those that it reads `from`. The nodes of a subgraph come before the one that holds it."""
    nodes: list[Json] = []
    makers: dict[Value, int] = {}

    def add(op: str, name: str, reads: Iterable[Value], results: Sequence[Value], **more: Any) -> None:
        before = list(dict.fromkeys(makers[x] for x in reads if x in makers))
        makers.update(dict.fromkeys(results, len(nodes)))
        nodes.append({"op": op, "name": name, "from": before, "results": list(map(_tensor, results)), **more})

    def add_graph(graph: Graph, inside: str | None) -> None:
        for node in (node for node in graph if node.inputs or not all(y.known is not None for y in node.outputs)):
            for inner in node.subgraphs:
                pairs = zip(reversed(inner.inputs), reversed(node.operands))
                makers.update({x: makers[operand] for x, operand in pairs if operand in makers})
                add_graph(inner, node.name)
            reads = [*node.operands, *(y for inner in node.subgraphs for y in inner.outputs)]
            attrs = [[name, describe(item)[:_LONGEST_ATTRIBUTE]] for name, item in node.attrs.items()]
            operands = [[*_tensor(x), x.constant is not None] for x in node.operands]
            op = node.op.rpartition("::")[2]
            add(op, node.name, reads, node.outputs, operands=operands, attrs=attrs, inside=inside)

    for x in source.inputs:
        add("input", x.name, [], [x], boundary=True)
    add_graph(source, None)
    for name, y in zip(source.output_names, source.outputs, strict=True):
        add("output", name, [y], [], operands=[[name, str(y.type), False]], boundary=True)
    return nodes


def _stage(stage: Stage) -> Json:
    groups: dict[tuple[str, str | None], list[str]] = defaultdict(list)
    for attempt in stage.attempts:
        groups[attempt.rule, attempt.declined].append(attempt.node)
    attempts = [
        {"rule": rule, "declined": declined, "count": len(nodes), "nodes": list(filter(None, dict.fromkeys(nodes)))}
        for (rule, declined), nodes in groups.items()
    ]
    return {"name": stage.name, "nodes": stage.nodes, "attempts": attempts}


class _Planned:
    """A plan at the sizes of some inputs."""

    def __init__(self, gear: Gear, feeds: Arrays) -> None:
        self.plan, self.sizes = gear.plan, input_sizes(gear.source, gear.all_feeds(feeds))
        listed = gear.library.catalogue.launches
        self.numbers = {id(step): number for number, (step, *_) in enumerate(listed)}
        self.names = {id(step): names for step, names, _ in listed}
        self.steps = list(all_steps(self.plan.steps))
        self.values: dict[Buffer, list[Value]] = defaultdict(list)
        for value, storage in self.plan.storages.items():
            self.values[storage.buffer].append(value)
        self.guessed = False  # whether a size depends on data

    def size(self, dim: Dim) -> int:
        known = symbolic.substitute(dim, self.sizes)
        self.guessed |= not isinstance(known, int)
        return typical(known)

    def nodes(self) -> list[Json]:
        """The kernels, between the inputs and the outputs."""
        nodes: list[Json] = []
        makers: dict[Buffer, list[int]] = defaultdict(list)
        handed_on = self._handed_on()
        segments = (segment for step in self.steps if isinstance(step, Fork) for segment in step.segments)
        streams = {id(step): segment.stream for segment in segments for step in all_steps(segment.steps)}

        def makers_of(buffer: Buffer, seen: frozenset[Buffer] = frozenset()) -> list[int]:
            inner = (x for x in handed_on.get(buffer, ()) if x not in seen)
            return [*makers[buffer], *(place for x in inner for place in makers_of(x, seen | {buffer}))]

        def add(node: Json, reads: Iterable[Buffer], written: Iterable[Buffer]) -> None:
            before = list(dict.fromkeys(place for buffer in reads for place in makers_of(buffer)))
            for buffer in written:
                makers[buffer].append(len(nodes))
            nodes.append(node | {"from": before})

        for x, buffer in self.plan.inputs.items():
            add({"op": "input", "name": x.name, "boundary": True}, [], [buffer])
        for step in self.steps:
            node: Json
            if isinstance(step, Launch):
                work = work_of(step.kernel)
                shape = show_sizes((label, map(self.size, dims)) for label, dims in work.sizes)
                node, reads, written = {"op": work.kind, "name": shape, "steps": work.steps}, step.read, step.written
            elif isinstance(step, Callback):
                node = {"op": "host operator", "name": step.call.operator, "steps": []}
                reads, written = [x.buffer for x, _ in step.operands], [buffer for buffer, _ in step.results]
            else:
                continue
            node |= {
                "number": self.numbers[id(step)],
                "nodes": self.names[id(step)],
                "stream": streams.get(id(step), 0),
            }
            add(node | {"results": self._results(written, self.names[id(step)])}, reads, written)
        for (name, _), y in zip(self.plan.outputs, self.plan.graph.outputs):
            add({"op": "output", "name": name, "boundary": True}, [self.plan.storages[y].buffer], [])
        return nodes

    def _handed_on(self) -> dict[Buffer, list[Buffer]]:
        """For each result of a branch or a loop, the buffers inside that become it."""
        sources: dict[Buffer, list[Buffer]] = defaultdict(list)
        for step in self.steps:
            if isinstance(step, Branch | Repeat):
                outer = step.results if isinstance(step, Branch) else (*step.state, *step.stacks)
                for block in step.blocks if isinstance(step, Branch) else [step.body]:
                    for outside, inside in zip(outer, block.results):
                        sources[outside].append(inside)
        return sources

    def _results(self, written: Iterable[Buffer], names: Sequence[str]) -> list[list[str]]:
        """The tensors that leave a kernel, each with why it was not fused into its reader."""
        values = (
            x for buffer in dict.fromkeys(written) if buffer.home is not Home.SCRATCH for x in self.values[buffer]
        )
        own = [x for x in values if x in self.plan.unfused and x.producer and x.producer.name in (*names, "")]
        return [[*_tensor(x), self.plan.unfused[x]] for x in own]

    def arena(self) -> Json:
        """Each buffer with its place, and the kernels between which it lives. Regions lie one above the other."""
        users: dict[Buffer, set[int]] = defaultdict(set)
        for step in self.steps:
            if isinstance(step, Launch | Callback | Branch | Repeat):
                inside = [self.numbers[id(each)] for each in all_steps([step]) if id(each) in self.numbers]
                for buffer in touched(step):
                    users[buffer].update(inside[:1] + inside[-1:])
        tenants: dict[Buffer, list[Value]] = defaultdict(list)
        for buffer, values in self.values.items():
            tenants[buffer.memory] += values
        buffers, base, self.guessed = [], 0, False
        for region in (step for step in self.steps if isinstance(step, Reserve)):
            extent = measure(region, self.size, max)
            for buffer, start in extent.starts.items():
                tensors = [[x.name or (x.producer.name if x.producer else ""), str(x.type)] for x in tenants[buffer]]
                place = {"start": base + start, "bytes": self.size(buffer.bytes)}
                buffers += [place | {"users": sorted(users[buffer]), "tensors": tensors}] * bool(users[buffer])
            base += extent.arena
        return {"bytes": base, "buffers": buffers, "guessed": self.guessed}
