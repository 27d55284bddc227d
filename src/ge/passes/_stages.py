"""Taking one graph as built through the users' passes, stage by stage."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence

from ge.passes._running import PassRun
from ge.passes.base import PassStage
from ge.passes.registry import PassDescriptor
from gecore.errors import GeError
from gecore.frontends.built import editing
from gecore.frontends.built.inference import describe_ports
from gecore.frontends.built.nodes import needed_nodes, results_of
from gecore.frontends.built.prototypes import INPUT_OPERATORS
from gecore.frontends.built.translation import Translation
from gecore.ir.graph import Graph
from gecore.ops.declaration import NeedsConstant
from gecore.passes.runner import Runner

Translate = Callable[[Graph], Translation]
Outcome = Translation | GeError


def run_stages(
    graph: Graph, passes: Sequence[PassDescriptor], translate: Translate, runner: Runner, options: Mapping[str, str]
) -> Translation | None:
    """Edit the graph in place, and give what it is typed as then; None if no pass has changed it.

    A graph may be broken between passes, since a later one may replace the very node that nothing supports.
    """
    stages, original = list(PassStage), editing.copy_graph(graph)
    history: list[tuple[str, Outcome]] = []  # after each pass that has changed the graph
    is_described = False
    _sort(graph)
    for descriptor in sorted(passes, key=lambda each: (stages.index(each.stage), each.pass_name)):
        if runner.stopped:
            break
        if descriptor.stage is not PassStage.BEFORE_INFER_SHAPE and not is_described:
            _describe(graph, history[-1][1] if history else _attempt(translate, graph))
            is_described = True
        runner.stage = descriptor.pass_name
        if PassRun(descriptor, runner, options).changes(graph):
            _sort(graph)
            history.append((descriptor.pass_name, _attempt(translate, graph)))
            is_described = False
            show_typed(descriptor.pass_name, graph, translate, runner)
    if not history:
        return None
    if isinstance(outcome := history[-1][1], GeError):
        raise _blamed(outcome, [("", _attempt(translate, original)), *history])
    return outcome


def show_typed(stage: str, graph: Graph, translate: Translate, runner: Runner) -> bool:
    """Hand the graph to the debug options' `dump`, and say whether that was wanted and possible."""
    if not runner.debug.dump or isinstance(outcome := _attempt(translate, graph), GeError):
        return False
    outcome.keep_variables_inside()
    runner.debug.show(stage, outcome.graph)
    return True


def _attempt(translate: Translate, graph: Graph) -> Outcome:
    try:
        return translate(graph)
    except GeError as error:
        return error


def _blamed(error: GeError, history: Sequence[tuple[str, Outcome]]) -> GeError:
    """The culprit is the pass since which typing has failed in just this way."""
    if isinstance(error, NeedsConstant):  # a session answers this one by compiling again
        return error
    for (_, before), (name, _) in reversed(list(itertools.pairwise(history))):
        if not isinstance(before, GeError) or str(before) != str(error):
            return GeError(f"the pass '{name}' has left a broken graph: {error}", context={"pass": name})
    return error


def _sort(root: Graph) -> None:
    for graph in (root, *editing.all_subgraphs(root)):
        with contextlib.suppress(GeError):  # typing reports a cycle
            graph.reorder(editing.running_order(list(graph)))


def _describe(root: Graph, outcome: Outcome) -> None:
    """Nodes that nothing needs have no types, so they go."""
    if isinstance(outcome, NeedsConstant):
        raise outcome
    if isinstance(outcome, GeError):
        return
    for graph in (root, *editing.all_subgraphs(root)):
        with contextlib.suppress(GeError):  # from a subgraph that is not needed either
            needed = set(needed_nodes(graph, results_of(graph)))
            for node in list(graph):
                if node not in needed and node.op not in (*INPUT_OPERATORS, "Variable", "NetOutput"):
                    editing.remove_node(node)
        describe_ports(graph, graph, outcome.findings)
