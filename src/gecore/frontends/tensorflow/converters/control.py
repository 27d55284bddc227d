"""Converters of calls, branches and loops, and of the operators that only pass items on."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from gecore import limits
from gecore.errors import GeError
from gecore.frontends.tensorflow.forms import Forms, once_settled
from gecore.frontends.tensorflow.items import Item, Unsupported, Variable
from gecore.frontends.tensorflow.nodes import FORWARD, Body
from gecore.frontends.tensorflow.registry import Site, constant, converts
from gecore.ir.dtypes import DType
from gecore.ir.graph import Graph, Level, Value
from gecore.ir.types import TensorType
from gecore.ops.arithmetic import Cast, Greater
from gecore.ops.control import Case, If
from gecore.ops.onnx.control import Loop
from gecore.ops.shapes import Size
from gecore.ops.subgraphs import trace_body, trace_branches
from gecore.ops.tensorflow.arrays import Live
from gecore.ops.tensorflow.lists import ListWrite

_UNTAKEN = "an output on the side of a Switch that is never taken"


@converts(FORWARD)
def _forward(x: Item, *, site: Site) -> list[Item | None]:
    return _by_port(site, [x] * len(site.wanted))


def _read(x: Item, site: Site) -> Item:
    return site.scope.read(x) if isinstance(x, Variable) and x.reference else x


@converts("Identity", "StopGradient", "PreventGradient", "Snapshot", "CheckNumerics", "CheckNumericsV2", "DeepCopy")
@converts("GuaranteeConst", "DebugIdentityV2", "PlaceholderWithDefault")
def _identity(x: Item, *, site: Site) -> Item:
    return _read(x, site)


@converts("IdentityN")
def _identity_n(*items: Item, site: Site) -> list[Item]:
    return [_read(x, site) for x in items]


@converts("Print", "RefIdentity")
def _first(x: Item, *shown: Item) -> Item:
    return x


@converts("Switch", outputs="output_false output_true")
def _switch(data: Item, pred: Value, *, site: Site) -> list[Item]:
    """One that `Structure` has not made a part of a Case, as tools that fold constants leave behind."""
    if pred.dtype is not DType.BOOL or pred.rank:
        raise GeError(f"the predicate must be one bool, not {pred.type}")
    if pred.constant is not None:
        return [data if side == pred.constant else Unsupported(_UNTAKEN, node=site.node.name) for side in (False, True)]
    x = site.scope.as_kind(data, Value)
    return [Live(x, pred, when=bool(port)) if port in site.wanted else x for port in range(2)]


@converts("Merge", outputs="output value_index")
def _merge(*inputs: Item) -> list[Item]:
    """As for Switch. The Merge of a Case has just that one's output as its input."""
    live = [x for x in inputs if not (isinstance(x, Unsupported) and _UNTAKEN in x.causes())] or inputs[:1]
    if len(live) != 1:
        raise GeError("its inputs do not lie on the two sides of one Switch")
    return [live[0], Unsupported("the value_index of a Merge")]


def _by_port(site: Site, items: Sequence[Item]) -> list[Item | None]:
    """The outputs of a node, from those of them that are read."""
    found = dict(zip(sorted(site.wanted), items))
    limits.check_nodes(max(found, default=0))
    return [found.get(port) for port in range(max(found, default=-1) + 1)]


@converts("PartitionedCall", "StatefulPartitionedCall")
def _call(*arguments: Item, f: Body, site: Site) -> list[Item | None]:
    return _by_port(site, site.scope.run(f, arguments, sorted(site.wanted)))


def _truth(x: Value) -> Value:
    """A scalar is true when it is not zero, and any other tensor when it has elements."""
    if x.rank:
        return Greater(Size(x), constant(0))
    return x if x.dtype is DType.BOOL else Cast(x, dst_type=DType.BOOL)


def _changed_by(site: Site) -> list[str]:
    """The variables that must go through a node along with its own values."""
    return list(site.scope.variables) if site.node.writes else []


def _branches(
    site: Site,
    bodies: Mapping[str, Body],
    arguments: Sequence[Item],
    emit: Callable[[list[Graph], list[Value]], Sequence[Value]],
) -> list[Item | None]:
    scope, places, changed = site.scope, sorted(site.wanted), _changed_by(site)
    forms, before = Forms([*scope.inputs, *arguments]), dict(scope.variables)

    def branch(body: Body) -> list[Value]:
        scope.variables.update(before)
        results = [_read(x, site) for x in scope.run(body, arguments, places)]
        return forms.tensors([*results, *(scope.variables[name] for name in changed)])

    functions = {name: partial(branch, body) for name, body in bodies.items()}
    graphs, captured = once_settled(lambda: trace_branches(functions, Level.TYPED))
    results = forms.items(emit(graphs, captured) if graphs[0].outputs else ())
    scope.variables.update(zip(changed, results[len(places) :]))
    return _by_port(site, results)


@converts("If", "StatelessIf")
def _if(cond: Value, *arguments: Item, then_branch: Body, else_branch: Body, site: Site) -> list[Item | None]:
    if (holds := _truth(cond)).constant is not None:
        return _call(*arguments, f=then_branch if holds.constant else else_branch, site=site)
    bodies = {"then_branch": then_branch, "else_branch": else_branch}
    return _branches(site, bodies, arguments, lambda g, inputs: If(holds, inputs, then_branch=g[0], else_branch=g[1]))


@converts("Case", "StatelessCase")
def _case(index: Value, *arguments: Item, branches: Sequence[Body], site: Site) -> list[Item | None]:
    """One that is made of Switches and Merges has a bool as its index."""
    if index.dtype is DType.BOOL and len(branches) == 2:
        return _if(index, *arguments, then_branch=branches[1], else_branch=branches[0], site=site)
    if index.constant is not None:
        number = int(index.constant.item())
        return _call(*arguments, f=branches[number if 0 <= number < len(branches) else -1], site=site)
    bodies = {f"branch {number}": body for number, body in enumerate(branches)}
    return _branches(site, bodies, arguments, lambda graphs, inputs: Case(index, inputs, branches=graphs))


def _carried(cond: Body, body: Body, inputs: Sequence[Item], site: Site) -> list[int]:
    """The values that are needed, and that a turn may change. The others, such as weights, stay what they are."""
    if not len(inputs) == len(cond.parameters) == len(body.parameters) == len(body.results) or len(cond.results) != 1:
        raise GeError(f"its condition and its body do not fit its {len(inputs)} values")
    needed = {*site.wanted, *cond.parameters_read([0])}
    while not (more := body.parameters_read(sorted(needed))) <= needed:
        needed |= more
    return [place for place in sorted(needed) if not (body.passes_on(place) or isinstance(inputs[place], Variable))]


@converts("While", "StatelessWhile")
def _while(*inputs: Item, cond: Body, body: Body, site: Site) -> list[Item]:
    scope, changed = site.scope, _changed_by(site)
    inputs = tuple(x if body.passes_on(place) else _read(x, site) for place, x in enumerate(inputs))
    places = _carried(cond, body, inputs, site)

    def restored(state: Sequence[Item]) -> list[Item]:
        scope.variables.update(zip(changed, state[len(places) :]))
        new = dict(zip(places, state))
        return [new.get(place, x) for place, x in enumerate(inputs)]

    def tested(values: Sequence[Item]) -> tuple[Value, list[Item]]:
        """Whether the loop goes on with these values, and the state that it then has."""
        holds = _truth(scope.as_kind(scope.run(cond, values, [0])[0], Value))
        return holds, [*(values[place] for place in places), *(scope.variables[name] for name in changed)]

    def turn(number: Value, goes_on: Value, *tensors: Value) -> list[Value]:
        new = dict(zip(places, scope.run(body, restored(forms.items(tensors)), places)))
        holds, state = tested([_read(new[place], site) if place in new else x for place, x in enumerate(inputs)])
        return [holds, *forms.tensors(state)]

    def trace() -> tuple[list[Value], Graph, list[Value]]:
        first = forms.tensors(start)
        types = [TensorType(DType.I64, ()), TensorType(DType.BOOL, ()), *(x.type for x in first)]
        return first, *trace_body(turn, types, {place + 2: place + 1 for place in range(len(first))}, Level.TYPED)

    starts, start = tested(inputs)
    if starts.constant is not None and not starts.constant:
        return list(inputs)
    forms = Forms([*scope.inputs, *inputs], start)
    return restored(forms.items(_loop(starts, *once_settled(trace))))


def _loop(starts: Value, first: list[Value], body: Graph, captured: list[Value]) -> list[Value]:
    """Add a loop, and give its last state.

    State is copied on each turn. So where a turn only puts one item into a list, the loop stacks the items and their
    indices instead, and they are all put in afterwards.
    """
    holds, *following = body.outputs
    writes = {}
    for place, (old, new) in enumerate(zip(body.inputs[2:], following)):
        node = new.producer
        if node is None or node.op != ListWrite.key or list(old.uses) != [(node, 0)] or len(new.uses) > 1:
            continue
        if not node.operands[1].rank and node.operands[1].constant is None:
            writes[place] = node
    kept = [place for place in range(len(first)) if place not in writes]
    stacked = [x for node in writes.values() for x in node.operands[1:]]
    body.set_outputs([(x.name, x) for x in (holds, *(following[place] for place in kept), *stacked)])
    body.inputs = [x for place, x in enumerate(body.inputs, -2) if place not in writes]
    for node in writes.values():
        body.remove(node)
    results = iter(Loop(None, starts, [*(first[place] for place in kept), *captured], body=body, carried=len(kept)))
    last = {place: next(results) for place in kept}
    for place, node in writes.items():
        last[place] = ListWrite(first[place], next(results), next(results), **node.attrs)
    return [last[place] for place in range(len(first))]
