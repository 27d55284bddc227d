"""From a bag of nodes to a body: pruned, in order, and with the control flow of TensorFlow 1 as Case and While.

In TensorFlow 1 a Switch sends a tensor one of two ways, and a Merge takes whichever arrives. So each tensor has
*guards*: the sides of predicates, and the frames of loops, on which its existence depends. A branch or a loop is
all that lies under one guard.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from gecore import limits
from gecore.errors import GeError
from gecore.frontends.tensorflow.nodes import FORWARD, Body, Node, Ref, bodies_of


class Side(NamedTuple):
    predicate: Ref
    port: int


Guard = Side | str  # or the name of a frame
Guards = frozenset[Guard]

# The second has a port for each branch of a Case.
SWITCHES = ("Switch", "_SwitchN")
_ARITIES = {"Switch": 2, "_SwitchN": 2, "Enter": 1, "Exit": 1, "NextIteration": 1, "LoopCond": 1}
# The operators that are made into others here.
STRUCTURAL = (*_ARITIES, "Merge")


class Structure:
    """The nodes on which some roots depend. What lies before a tensor that is `fed` is left out."""

    def __init__(self, nodes: dict[str, Node], roots: Iterable[str], fed: Collection[Ref] = ()) -> None:
        self._nodes, self._fed = dict(nodes), fed
        for node in nodes.values():
            if _ARITIES.get(node.op, len(node.inputs)) != len(node.inputs):
                raise GeError(
                    f"node '{node.name}' ({node.op}) takes {_ARITIES[node.op]} inputs, not {len(node.inputs)}"
                )
        self._merges: dict[str, list[Node]] = {}  # of each frame: one for each value of the loop
        for node in nodes.values():
            if (frame := self._frame_of(node)) is not None:
                self._merges.setdefault(frame, []).append(node)
        self.order = self._sorted(roots)
        self._places: dict[str, float] = {node.name: place for place, node in enumerate(self.order)}
        self._guards: dict[str, Guards] = {}
        for node in self.order:
            self._guards[node.name] = self._guards_from_inputs(node)
        self._has_writes = any(node.writes for node in self.order)
        self._built: dict[str, Node] = {}

    def guards(self, ref: Ref) -> Guards:
        """Those of a tensor."""
        if ref in self._fed or ref.node not in self._guards:
            return frozenset()
        guards, node = self._guards[ref.node], self._nodes[ref.node]
        if node.op in SWITCHES and ref.port >= 0 and not self._is_loop_switch(node):
            return guards | {Side(self._origin(node.inputs[1]), ref.port)}
        return guards

    def body(self, name: str, results: Sequence[Ref], effects: Sequence[Ref] = ()) -> Body:
        """What the results need, and the writes that come before them or the effects. It takes what is fed and read."""
        for ref in results:
            if any(isinstance(guard, str) for guard in self.guards(ref)):
                raise GeError(f"'{ref}' lies inside a loop, and so has a value for each turn: name the loop's Exit")
        return self._cut(name, results, effects, lambda ref: ref in self._fed, ())[0]

    def _origin(self, ref: Ref) -> Ref:
        """The tensor of which this one is a copy."""
        for _ in self._nodes:  # a damaged graph may go in a circle
            node = self._nodes.get(ref.node)
            if node is None or ref in self._fed or node.op != "Identity" or not node.inputs:
                break
            ref = node.inputs[0]
        return ref

    def _source(self, node: Node, op: str) -> Node | None:
        """The first node of this kind that a node reads."""
        sources = (self._nodes.get(self._origin(ref).node) for ref in node.inputs)
        return next((source for source in sources if source is not None and source.op == op), None)

    def _is_loop_switch(self, switch: Node) -> bool:
        return self._source(switch, "LoopCond") is not None

    def _frame_of(self, merge: Node | None) -> str | None:
        """The frame, if this is the Merge of a loop."""
        if merge is None or merge.op != "Merge" or self._source(merge, "NextIteration") is None:
            return None
        enter = self._source(merge, "Enter")
        return None if enter is None else str(enter.attribute("frame_name", ""))

    def _ends(self, merge: Node) -> list[Ref]:
        """The Enter and the NextIteration of a loop's Merge."""
        return [Ref(end.name) for op in ("Enter", "NextIteration") if (end := self._source(merge, op))]

    def _left_by(self, exit: Node) -> tuple[str, Node, Node]:
        """The frame that an Exit leaves, its Merge and its LoopCond."""
        switch = self._source(exit, "Switch")
        merge, condition = switch and self._source(switch, "Merge"), switch and self._source(switch, "LoopCond")
        if merge is None or condition is None or (frame := self._frame_of(merge)) is None:
            raise GeError(f"node '{exit.name}' (Exit) does not follow the Switch and the Merge of a loop")
        return frame, merge, condition

    def _earlier(self, node: Node) -> Iterator[str]:
        """What must come before a node. A loop's back edges are cut, and the whole loop comes before any Exit."""
        refs = [*(node.inputs if self._frame_of(node) is None else self._ends(node)[:1]), *node.controls]
        if node.op == "Exit":
            refs += [ref for merge in self._merges[self._left_by(node)[0]] for ref in self._ends(merge)]
        return (ref.node for ref in refs if ref.node in self._nodes and ref not in self._fed)

    def _sorted(self, roots: Iterable[str]) -> list[Node]:
        """In the order of the file, as far as the edges allow."""
        reached, pending = set[str](), [name for name in roots if name in self._nodes]
        while pending:
            if (name := pending.pop()) not in reached:
                reached.add(name)
                pending += self._earlier(self._nodes[name])
        done: dict[str, Node] = {}
        for root in (name for name in self._nodes if name in reached and name not in done):
            path = {root: self._earlier(self._nodes[root])}  # a stack that can be searched
            while path:
                last = next(reversed(path))
                source = next((source for source in path[last] if source not in done), None)
                if source is None:
                    done[last] = self._nodes[path.popitem()[0]]
                elif source in path:
                    raise GeError(f"the graph has a cycle through the nodes '{source}' and '{last}' that is no loop")
                else:
                    path[source] = self._earlier(self._nodes[source])
        return list(done.values())

    def _guards_from_inputs(self, node: Node) -> Guards:
        if self._frame_of(node) is not None:
            return self.guards(self._ends(node)[0])
        if node.op == "Merge" and node.inputs:
            return frozenset.intersection(*map(self.guards, node.inputs))
        guards = frozenset[Guard]().union(*map(self.guards, (*node.inputs, *node.controls)))
        if node.op == "Enter":
            guards |= {str(node.attribute("frame_name", ""))}
        if node.op == "Exit":
            guards -= {self._left_by(node)[0]}
        limits.check_nesting(len(guards))
        return guards

    def _cut(
        self,
        name: str,
        results: Sequence[Ref],
        effects: Sequence[Ref],
        is_outside: Callable[[Ref], bool],
        within: tuple[Guard, ...],
    ) -> tuple[Body, list[Ref]]:
        """A body whose parameters are what it reads from outside, and what else it must come after.

        Control edges are followed only in search of writes. That is what prunes asserts, summaries and prints.
        """
        limits.check_nesting(len(within))
        needed: dict[str, Node] = {}
        searched, outside = set[str](), dict[tuple[Ref, bool], None]()
        pending = [*((ref, True, name) for ref in results), *((ref, False, name) for ref in effects)]
        while pending:
            ref, is_read, reader = pending.pop()
            if not is_read and (not self._has_writes or ref.node in searched or ref.node not in self._places):
                continue
            if is_outside(ref):
                outside[ref, is_read] = None
            elif ref.node not in self._places:
                raise GeError(f"'{reader}' reads '{ref}', which the graph does not have")
            elif ref.node not in needed:
                node = self._structured(self._nodes[ref.node], within)
                searched.add(node.name)
                if is_read := is_read or node.writes:
                    needed[node.name] = node
                pending += [(source, is_read, node.name) for source in node.inputs]
                pending += [(source, False, node.name) for source in node.controls]
        nodes = sorted(needed.values(), key=lambda node: self._places[node.name])
        parameters = [ref for ref, is_read in outside if is_read]
        return Body(name, parameters, nodes, list(results)), [ref for ref, is_read in outside if not is_read]

    def _structured(self, node: Node, within: tuple[Guard, ...]) -> Node:
        """What stands for a node under these guards."""
        if node.op in SWITCHES:
            decided = {guard.predicate for guard in within if isinstance(guard, Side)}
            if not self._is_loop_switch(node) and self._origin(node.inputs[1]) not in decided:
                return node
        elif node.op == "Exit":
            frame, merge, condition = self._left_by(node)
            loop = self._built.get(frame) or self._loop(frame, condition, within)
            return replace(node, op=FORWARD, inputs=[Ref(loop.name, self._merges[frame].index(merge))])
        elif node.op == "Merge" and self._predicate_of(node) is not None:
            merges = self._group_of(node)
            choice = self._built.get(merges[0].name) or self._choice(merges, within)
            return replace(node, inputs=[Ref(choice.name, merges.index(node))])
        elif node.op not in ("Enter", "NextIteration", "LoopCond"):
            return node
        return replace(node, op=FORWARD, inputs=node.inputs[:1])

    def _predicate_of(self, merge: Node) -> Ref | None:
        """The predicate on each of whose sides one input of a Merge lies."""
        if merge.op != "Merge" or len(merge.inputs) < 2:
            return None
        guards = list(map(self.guards, merge.inputs))

        def splits(predicate: Ref) -> bool:
            return all(sum(Side(predicate, port) in each for each in guards) == 1 for port in range(len(guards)))

        return min(filter(splits, (each.predicate for each in guards[0] if isinstance(each, Side))), default=None)

    def _group_of(self, merge: Node) -> list[Node]:
        """The Merges of one `cond`, which were made one after another."""

        def belongs(place: int) -> bool:
            if not 0 <= place < len(self.order):
                return False
            other = self.order[place]
            is_alike = (self._guards[other.name], len(other.inputs)) == (self._guards[merge.name], len(merge.inputs))
            return is_alike and self._predicate_of(other) == self._predicate_of(merge)

        first = last = int(self._places[merge.name])
        while belongs(first - 1):
            first -= 1
        while belongs(last + 1):
            last += 1
        return self.order[first : last + 1]

    def _choice(self, merges: Sequence[Node], within: tuple[Guard, ...]) -> Node:
        predicate = self._predicate_of(merges[0])
        assert predicate is not None

        def branch(side: Side) -> tuple[Body, list[Ref]]:
            results = [next(ref for ref in merge.inputs if side in self.guards(ref)) for merge in merges]
            return self._cut(merges[0].name, results, (), lambda ref: side not in self.guards(ref), (*within, side))

        cuts = [branch(Side(predicate, port)) for port in range(len(merges[0].inputs))]
        captured = list(dict.fromkeys(ref for body, _ in cuts for ref in body.parameters))
        bodies = {"branches": tuple(replace(body, parameters=captured) for body, _ in cuts)}
        after = [ref for _, refs in cuts for ref in refs]
        self._built[merges[0].name] = node = self._add(merges[0], "Case", [predicate, *captured], after, bodies)
        return node

    def _loop(self, frame: str, condition: Node, within: tuple[Guard, ...]) -> Node:
        carried = [Ref(merge.name) for merge in self._merges[frame]]
        enters, following = zip(*map(self._ends, self._merges[frame]))
        names = {ref.node for ref in carried}

        def is_outside(ref: Ref) -> bool:
            return ref.node in names or frame not in self.guards(ref)

        cond, after_cond = self._cut("cond", condition.inputs, (), is_outside, (*within, frame))
        body, after_body = self._cut("body", following, (), is_outside, (*within, frame))
        captured = [ref for ref in dict.fromkeys(cond.parameters + body.parameters) if ref.node not in names]
        bodies = {
            "cond": replace(cond, parameters=carried + captured),
            "body": replace(body, parameters=carried + captured, results=body.results + captured),
        }
        starts = [self._nodes[ref.node] for ref in enters]
        after = [ref for ref in after_cond + after_body if ref.node not in names]
        after += [ref for enter in starts for ref in enter.controls]
        first = next(node for node in self.order if node.op == "Exit" and self._left_by(node)[0] == frame)
        inputs = [enter.inputs[0] for enter in starts] + captured
        self._built[frame] = node = self._add(first, "While", inputs, after, bodies)
        return node

    def _add(self, first: Node, op: str, inputs: list[Ref], after: list[Ref], bodies: dict[str, Any]) -> Node:
        """A new node, just before the first that reads it."""
        name = f"{first.name.rpartition('/')[0] or first.name}/{op}"
        while name in self._nodes:
            name += "_"
        node = self._nodes[name] = Node(name, op, inputs, after, bodies)
        node.writes = any(body.writes for body in bodies_of(node))
        self._places[name], self._guards[name] = self._places[first.name] - 0.5, self._guards[first.name]
        return node
