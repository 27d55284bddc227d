"""The rewrite engine: applies rules in place, from a worklist, until none fires."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cache

from gecore.errors import GeError
from gecore.ir.dtypes import Array
from gecore.ir.graph import Graph, Level, Node, Value
from gecore.ir.symbolic import Symbol, symbols_of
from gecore.ops.declaration import OPERATORS, Builder
from gecore.ops.inference import infer, unused_serials
from gecore.passes.arrays import same_content
from gecore.passes.patterns import Captures, Declined, Pattern, Rule
from gecore.passes.runner import Pass, Runner

# Rules that are still firing after this many rewrites for each node are taken to undo one another.
REWRITES_PER_NODE = 100


def rewriting(name: str, rules: Sequence[Rule]) -> Pass:
    """A pass that applies these rules. Where several fit a node, the first that does not decline wins."""
    return Pass(name, lambda graph, runner: _Rewriter(graph, rules, runner).run())


class _Rewriter:
    def __init__(self, graph: Graph, rules: Sequence[Rule], runner: Runner) -> None:
        self.graph, self.runner = graph, runner
        self.builder = Builder(graph, expanding=graph.level is Level.PRIMITIVE, serials=unused_serials(graph))
        # A stack with the first node on top, so that a node's operands have settled when its turn comes.
        self.pending = dict.fromkeys(reversed(graph))
        self.stale: set[Node] = set()  # nodes whose operands' known contents have changed
        self.budget = REWRITES_PER_NODE * (len(self.pending) + 10)

        @cache
        def candidates(key: str) -> list[tuple[Rule, Pattern]]:
            enabled = [rule for rule in rules if rule.name not in runner.debug.disabled]
            return [(r, pattern) for r in enabled for pattern in r.patterns if not pattern.keys or key in pattern.keys]

        self.candidates = candidates

    def run(self) -> None:
        with self.builder.active():
            while self.pending:
                node, _ = self.pending.popitem()
                if node.graph is not self.graph or node is self.graph.end:
                    continue
                if node in self.stale:
                    self._refresh_known(node)
                if not self.runner.stopped:
                    self._visit(node)

    def _visit(self, node: Node) -> None:
        for rule, pattern in self.candidates(node.op):
            for captures in pattern.matches(node, {}):
                if self._apply(rule, node, captures):
                    return

    def _apply(self, rule: Rule, node: Node, captures: Captures) -> bool:
        """Call a rule, and put in what it built. Whether it fired."""
        last_old, requirement_count = node.previous, len(self.graph.requirements)
        self.builder.before, self.builder.name = node, node.name
        self.builder.bound.clear()  # a bind of an earlier rewrite may be gone, or stand after this node
        try:
            result = rule.replace(node, **captures)
        except Exception as error:
            raise GeError(f"{_blame(rule, node)} failed: {type(error).__name__}: {error}") from error
        built: list[Node] = []  # last first
        while (previous := (built[-1] if built else node).previous) is not last_old:
            built.append(previous)

        if isinstance(result, Declined):
            for new in built:
                self.graph.remove(new)
            while len(self.graph.requirements) > requirement_count:
                self.graph.requirements.popitem()
            self.runner.record(rule.name, node, result.reason)
            return False

        values = [result] if isinstance(result, Value) else result
        self._check(rule, node, values, built)
        self.runner.record(rule.name, node)
        for old, value in zip(node.outputs, values, strict=True):
            self._redirect(old, value)
        self.pending.update(dict.fromkeys(built))
        self._remove_unread([node, *(new for new in built if new.outputs)])
        return True

    def _check(self, rule: Rule, node: Node, values: object, built: Sequence[Node]) -> None:
        blame = _blame(rule, node)
        self.budget -= 1
        if self.budget < 0:
            raise GeError(f"{blame} keeps firing: it undoes another rule, or its result fits its own pattern")
        if not isinstance(values, Sequence) or not all(isinstance(value, Value) for value in values):
            raise GeError(f"{blame} gave {values!r}, and neither values nor Declined")
        if len(values) != len(node.outputs):
            raise GeError(f"{blame} gave {len(values)} values for {len(node.outputs)} outputs")
        for old, new in zip(node.outputs, values, strict=True):
            if new is old or any(old in reader.inputs for reader in built):
                raise GeError(f"{blame} used the value that it replaces")
            if old.declared and new.declared and old.declared != new.declared:
                if self.graph.level is Level.PRIMITIVE or not _renames_sizes(old, new, built):
                    raise GeError(f"{blame} changed the type from {old.type} to {new.type}")
                new.declared = old.declared

    def _redirect(self, old: Value, new: Value) -> None:
        readers = [reader for reader, _ in old.uses]
        if not same_content(old.known, new.known):
            self.stale.update(readers)
        if new.producer is not None:
            new.name = new.name or old.name
        old.replace_with(new)
        self._revisit(readers)

    def _revisit(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            self.pending.setdefault(node)

    def _remove_unread(self, nodes: list[Node]) -> None:
        """Remove those of the nodes that nobody reads, and then whatever only they read."""
        while nodes:
            node = nodes.pop()
            if (
                node.graph is None
                or node.bound_symbols
                or any(value.uses for value in node.outputs)
                or node.has_effects
            ):
                continue
            operands = node.operands
            self.graph.remove(node)
            for value in operands:
                if len(value.uses) == 1:  # some rules wait for a value to have a single reader
                    self._revisit(reader for reader, _ in value.uses)
                elif not value.uses and value.producer is not None:
                    nodes.append(value.producer)

    def _refresh_known(self, node: Node) -> None:
        self.stale.remove(node)
        contents: list[Array | None] = [None] * len(node.outputs)
        hopeless = node.is_primitive and any(value.known is None for value in node.operands)
        if self.graph.level >= Level.TYPED and node.op in OPERATORS and not hopeless:
            outputs, requirements = infer(node, self.graph)
            contents = [new.known if new.type == old.type else None for old, new in zip(node.outputs, outputs)]
            for requirement in requirements:
                self.graph.require(requirement)
        for value, known in zip(node.outputs, contents):
            if not same_content(value.known, known):
                value.known = known
                self.stale.update(reader for reader, _ in value.uses)
                self._revisit(reader for reader, _ in value.uses)


def _blame(rule: Rule, node: Node) -> str:
    return f"the rule '{rule.name}' at node '{node.name}' ({node.op})"


def _renames_sizes(old: Value, new: Value, built: Sequence[Node]) -> bool:
    """Whether the types differ only in data-dependent sizes, which an operator names afresh each time it is added."""
    if new.producer not in built or (old.dtype, old.rank) != (new.dtype, new.rank):
        return False
    read = [value for node in built for value in node.operands if value.declared and value.producer not in built]
    given: set[Symbol] = set().union(*(value.type.symbols for value in read))
    return all(a == b or (symbols_of(a) and symbols_of(b) - given) for a, b in zip(old.shape, new.shape))
