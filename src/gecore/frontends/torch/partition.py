"""Sharing the nodes of a graph out between compiled segments and PyTorch.

Nodes go into stages, which run in order. PyTorch runs the even ones, and each odd one is a segment. A graph that
converts completely has one segment. Three kinds of nodes stay with PyTorch although they could be converted:

- Arithmetic on sizes that are known before the segment runs.
- Random tensors, so that `torch.manual_seed` gives the numbers of eager mode.
- Views that a segment would return, where a copy would break their aliasing or their strides.
"""

from __future__ import annotations

import collections
import operator
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx
from torch._guards import detect_fake_mode

from gecore.frontends.torch.tensors import expression, is_dense, memory_order
from gecore.frontends.torch.translation import is_scalar_arithmetic, meta_of

# These draw random numbers and read no data: a tensor among their arguments gives only a shape and a type.
_DRAWS = frozenset(
    """
        bernoulli.p cauchy.default exponential.default geometric.default log_normal.default normal.float_float
        normal_functional.default rand.default rand_like.default randint.default randint.low randint_like.default
        randint_like.low_dtype randn.default randn_like.default random.default random.from random.to randperm.default
        uniform.default
    """.split()  # noqa: SIM905
)


@dataclass
class Segment:
    """Nodes that are compiled together, what they read from outside, and those of them that others read."""

    nodes: list[fx.Node]
    inputs: list[fx.Node]
    outputs: list[fx.Node]


def is_draw(node: fx.Node) -> bool:
    """Under activation checkpointing, a draw is wrapped to save or restore the generator's state."""
    wrapped = {"run_and_save_rng_state": 0, "run_with_rng_state": 1}.get(str(node.target))
    return str(node.target if wrapped is None else node.args[wrapped]).removeprefix("aten.") in _DRAWS


def _viewed(node: fx.Node) -> fx.Node | None:
    """The node whose memory this one shares."""
    source = node.args[0] if node.target is operator.getitem else node
    return node.args[0] if getattr(source.target, "is_view", False) and "lift_fresh" not in str(source.target) else None


def _root(node: fx.Node) -> fx.Node:
    while (source := _viewed(node)) is not None:
        node = source
    return node


def detach_draws(graph: fx.Graph) -> None:
    """A draw that waited for the tensor whose shape it takes would cut a segment in two. It gets a blank one."""
    sizes: dict[Any, fx.Node] = {}
    for node in list(graph.nodes):
        if isinstance(meta := meta_of(node), torch.SymInt):
            sizes.setdefault(expression(meta), node)
        elif is_draw(node):
            if str(node.target) == "run_with_rng_state" and meta is None:  # PyTorch leaves it untyped
                _, op, *args = fx.map_arg(node.args, meta_of)
                with detect_fake_mode([meta_of(each) for each in graph.find_nodes(op="placeholder")]):
                    node.meta["val"] = op(*args, **node.kwargs)
            for like in node.all_input_nodes[str(node.target) == "run_with_rng_state" :]:
                if isinstance(meta_of(like), torch.Tensor):
                    _draw_into_blank(node, like, sizes)


def _draw_into_blank(node: fx.Node, like: fx.Node, sizes: Mapping[Any, fx.Node]) -> None:
    meta = meta_of(like)
    if not is_dense(meta):
        return
    shape = [int(size) if size.is_Integer else sizes.get(size) for size in map(expression, meta.shape)]
    if None not in shape:
        with node.graph.inserting_before(node):
            options = {"dtype": meta.dtype, "device": meta.device}
            blank = node.graph.call_function(torch.empty_permuted, (shape, memory_order(meta)), options)
        blank.meta["val"] = meta
        node.replace_input_with(like, blank)


def rebase_strided_views(graph: fx.Graph) -> None:
    """`as_strided` of a view reads the storage of its base, which the view's own elements may not cover."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.aten.as_strided.default):
        source, root, start = node.args[0], _root(node), expression(meta_of(node).storage_offset())
        if root is not source and start.is_Integer and not node.kwargs and meta_of(root).dtype == meta_of(node).dtype:
            is_relative = len(node.args) < 4 or node.args[3] is None
            if not (is_relative and root.op == "placeholder"):  # whose own offset may differ from call to call
                node.args = (root, *node.args[1:3], int(start))


def stays_outside(node: fx.Node) -> bool:
    """Whether PyTorch runs a node by design."""
    return is_draw(node) or (node.target is torch.empty_permuted)


def _stages(graph: fx.Graph, in_pytorch: Collection[fx.Node]) -> dict[fx.Node, int]:
    stages: dict[fx.Node, int] = {}
    last_draw = 0
    for node in graph.nodes:
        latest = max((stages[each] for each in node.all_input_nodes), default=0)
        is_size = is_scalar_arithmetic(node) or str(node.target).startswith("aten.sym_")
        if node.op != "call_function" or node.target is operator.getitem or (is_size and node not in in_pytorch):
            stages[node] = latest
        elif node in in_pytorch or stays_outside(node):
            stages[node] = latest + latest % 2
            if is_draw(node) or torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ()):  # one generator
                stages[node] = last_draw = max(stages[node], last_draw)
        else:
            stages[node] = latest | 1
    # Then each compiled node goes as late as it can, so that work on weights stays with what uses them.
    for node in reversed(graph.nodes):
        if stages[node] % 2 and node.op == "call_function" and node.target is not operator.getitem:
            parts = [user for user in node.users if user.target is operator.getitem]
            readers = [user for each in (node, *parts) for user in each.users if user not in parts]
            first = min((stages[reader] for reader in readers), default=stages[node])
            stages.update(dict.fromkeys((node, *parts), first - 1 + first % 2))
    return stages


def _segment(nodes: list[fx.Node]) -> tuple[Segment, list[fx.Node]]:
    """The segment of one stage, and the views that PyTorch makes of its results."""
    inside = set(nodes)
    wanted = {node for node in nodes if not inside.issuperset(node.users)}
    sharing = collections.Counter(map(_root, wanted))
    replayed: set[fx.Node] = set()
    for node in reversed(nodes):
        if node in wanted and _viewed(node) is not None:
            root, meta = _root(node), meta_of(node)
            is_plain = isinstance(meta, torch.Tensor) and is_dense(meta)
            if root not in inside or sharing[root] > 1 or not is_plain or not replayed.isdisjoint(node.users):
                replayed.add(node)
                wanted.update(node.all_input_nodes)
    outputs = [node for node in nodes if node in wanted and node not in replayed]
    needed = {*outputs, *(node for node in nodes if "assert" in str(node.target) and meta_of(node) is None)}
    for node in reversed(nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    kept = [node for node in nodes if node in needed]
    sources = dict.fromkeys(each for node in kept for each in node.all_input_nodes if each not in inside)
    constants = [node for node in sources if node.op == "get_attr"]
    segment = Segment([*constants, *kept], [node for node in sources if node.op != "get_attr"], outputs)
    return segment, [node for node in nodes if node in replayed]


def partition(graph: fx.Graph, in_pytorch: Collection[fx.Node]) -> list[fx.Node | Segment]:
    """The steps of a graph, in running order."""
    by_stage: dict[int, list[fx.Node]] = collections.defaultdict(list)
    for node, stage in _stages(graph, in_pytorch).items():
        if node.op != "output":
            by_stage[stage].append(node)
    steps: list[fx.Node | Segment] = []
    for stage, nodes in sorted(by_stage.items()):
        if stage % 2:
            segment, nodes = _segment(nodes)
            steps += [segment] if segment.nodes else []
        steps += nodes
    return [*steps, graph.output_node()]
