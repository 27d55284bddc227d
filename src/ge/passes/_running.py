"""Running one user's pass on a graph as built and its subgraphs."""

from __future__ import annotations

import logging
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ge.graph import Graph, Node
from ge.passes._watchdog import LIMIT_VARIABLE, Overdue, Watchdog
from ge.passes.base import DecomposePass, FusionBasePass, PassContext, PatternFusionPass
from ge.passes.patterns import MatchResult, Pattern
from ge.passes.registry import PassDescriptor
from gecore.errors import GeError, place_in_users_code
from gecore.frontends.built import editing, exact, replacing
from gecore.frontends.built.matching import Match, Matcher
from gecore.frontends.built.replacing import Region
from gecore.ir import graph as ir
from gecore.passes.runner import Runner

# A pattern that is still firing after so many rewrites is taken to fit its own replacement.
_REWRITES_PER_NODE, _SPARE_REWRITES = 4, 1000

_log = logging.getLogger("ge.passes")


class _Failed(Exception):
    """What the pass did wrong, as it follows the pass's name in a message."""


class PassRun:
    def __init__(self, descriptor: PassDescriptor, runner: Runner, options: Mapping[str, str]) -> None:
        self._descriptor, self._name, self._runner = descriptor, descriptor.pass_name, runner
        self._context, self._watchdog = PassContext(self._name, options), Watchdog()
        self._has_logged = False

    def changes(self, root: ir.Graph) -> bool:
        """Run the pass, and say whether the graph is another now. Whatever goes wrong is a GeError that names it."""
        before, rewrites = _contents(root), self._runner.rewrites
        try:
            self._watchdog.watch(lambda: self._run(root))
        except Overdue as error:
            seconds, place = self._watchdog.seconds, place_in_users_code(error)
            raise GeError(
                f"the pass '{self._name}' has not returned after {seconds:g} seconds{place}: "
                f"if it needs longer, raise {LIMIT_VARIABLE}"
            ) from None
        except _Failed as failure:
            raise GeError(f"the pass '{self._name}' {failure}") from failure.__cause__
        if self._runner.rewrites > rewrites:
            return True
        if (after := _contents(root)) == before:
            return False
        edited = [node for node in (*before, *after) if before.get(node) != after.get(node)]
        self._record(next((node for node in edited if node.op not in ("Data", "NetOutput")), root.end))
        return True

    def _run(self, root: ir.Graph) -> None:
        instance = self._call("its constructor", self._descriptor.cls)
        self._names = replacing.names_in(root)
        self._run_on(instance, root)
        for graph in editing.all_subgraphs(root):
            self._run_on(instance, graph)

    def _run_on(self, instance: FusionBasePass, graph: ir.Graph) -> None:
        if isinstance(instance, PatternFusionPass):
            for pattern in self._patterns(instance):
                self._fuse(instance, pattern, graph)
        elif isinstance(instance, DecomposePass):
            kinds = self._descriptor.op_types or instance.op_types or ()
            for node in [node for node in graph if node.op in kinds]:
                if node.graph is graph and not self._runner.stopped:
                    self._rewrite(instance, Region.around(node), lambda hook, node=node: hook(Node._of(node)))  # type: ignore[misc]
        else:
            status = self._call("run", lambda: instance.run(Graph._of(graph), self._context))
            is_number = isinstance(status, int | np.integer) and not isinstance(status, bool)
            if not (status is None or status is True or status is np.True_ or (is_number and status == 0)):
                hint = "only None, True and 0 are success, whether or not it has changed the graph"
                raise _Failed(f"failed: run returned {status!r}: {self._context.get_error_message() or hint}")

    def _patterns(self, instance: PatternFusionPass) -> list[Pattern]:
        def listed() -> list[Pattern]:
            given = instance.patterns()
            items = [given] if isinstance(given, Pattern | Graph) else given or ()
            return [each if isinstance(each, Pattern) else Pattern(each) for each in items]

        try:
            return list(self._call("patterns", listed))
        except _Failed as failure:
            self._log(f"does nothing, since it {failure}")
            return []

    def _fuse(self, instance: PatternFusionPass, pattern: Pattern, graph: ir.Graph) -> None:
        config = instance.matcher_config
        try:
            flags = {"constants": config._constants, "attributes": config._attributes} if config else {}
            matcher = Matcher(pattern._graph, **flags)
        except GeError as error:
            _log.warning("a pattern of the pass '%s' matches nothing: %s", self._name, error)
            return
        places = {node: place for place, node in enumerate(graph)}
        budget = _REWRITES_PER_NODE * len(places) + _SPARE_REWRITES
        matcher.offer(graph)
        for match, region in matcher.matches():
            if self._runner.stopped:
                return
            region.nodes = editing.running_order(sorted(region.nodes, key=lambda node: places.get(node, 0)))
            added = self._rewrite(instance, region, _with_match(pattern, match, region))
            if added is None:
                continue
            if (budget := budget - 1) < 0:
                raise _Failed(f"keeps firing at node '{_name(region)}': its replacement fits its own pattern")
            places |= dict.fromkeys(added, places.get(region.root, 0))
            matcher.offer(added)

    def _rewrite(
        self, instance: PatternFusionPass | DecomposePass, region: Region, ask: Callable[[Any], object]
    ) -> list[ir.Node] | None:
        """The new nodes, or None if the pass declines. `ask` calls a hook with its argument."""
        root, where = region.root, f"at node '{_name(region)}' ({region.root.op})"
        try:
            agrees = self._call("meet_requirements", lambda: bool(ask(instance.meet_requirements)), where)
            declined = None if agrees else "meet_requirements gave False"
        except _Failed as failure:
            self._log(declined := str(failure))
        if declined is None and replacing.would_form_cycle(region.nodes):
            declined = "merging the nodes would form a cycle"
        if declined is not None:
            self._record(root, declined)
            return None
        replacement = self._call("replacement", lambda: ask(instance.replacement), where)
        if not isinstance(replacement, Graph):
            raise _Failed(f"failed {where}: replacement must return a Graph, not {replacement!r}")
        try:
            if any(node.graph is None for node in region.nodes):
                raise GeError("a hook has removed the nodes that were to be replaced")
            added = replacing.replace(region, replacement._graph, self._names)
        except GeError as error:
            raise _Failed(f"failed {where}: {error}") from None
        replacing.mark_made_by(self._name, region.nodes, added)
        self._record(root)
        return added

    def _call(self, hook: str, call: Callable[[], Any], where: str = "") -> Any:
        self._watchdog.reset()
        try:
            return call()
        except (Exception, SystemExit) as error:
            said = f"{type(error).__name__}: {error}{place_in_users_code(error)}"
            raise _Failed(f"failed{f' {where}' * bool(where)}: {hook} raised {said}") from error

    def _record(self, node: ir.Node, declined: str | None = None) -> None:
        self._runner.record(self._name, ir.Node(node.op, [], name=exact.source_name(node)), declined)

    def _log(self, what: str) -> None:
        if not self._has_logged:  # a faulty hook fails alike at each match
            _log.warning("the pass '%s' %s", self._name, what)
        self._has_logged = True


def _name(region: Region) -> str:
    return exact.source_name(region.root)


def _with_match(pattern: Pattern, match: Match, region: Region) -> Callable[[Any], object]:
    def ask(hook: Callable[[MatchResult], object]) -> object:
        result = MatchResult._of(pattern, match, region.nodes)
        try:
            return hook(result)
        finally:
            result._found = None

    return ask


def _contents(root: ir.Graph) -> dict[ir.Node, object]:
    """All that a pass can edit, in a form that compares. No tensor is edited in place, so those count by identity."""
    contents: dict[ir.Node, object] = {}
    for graph in (root, *editing.all_subgraphs(root)):
        contents[graph.end] = dict(graph.notes.attrs)
        for node in graph:
            ports = [port.descriptor.copy() for port in (*node.notes.inputs, *node.notes.outputs)]
            contents[node] = list(node.inputs), dict(node.attrs), ports, list(node.notes.after)
    return contents
