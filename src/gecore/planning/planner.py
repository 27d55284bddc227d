"""Planning a graph: layouts, fusion, storage, order and memory, one after another."""

from __future__ import annotations

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from gecore.ir import symbolic
from gecore.ir.graph import Graph, Node, Requirement, Value
from gecore.ir.symbolic import Dim, Symbol
from gecore.ops import primitives as p
from gecore.ops.declaration import primitive_of
from gecore.ops.primitives.host import host_call_of
from gecore.planning import rows
from gecore.planning.axes import simplify_loops
from gecore.planning.buffers import Buffer, Home, Order, Storage, dense_strides
from gecore.planning.chains import form_chains
from gecore.planning.checker import check_plan
from gecore.planning.deaths import with_poison, write_in_place
from gecore.planning.dependencies import predecessors
from gecore.planning.elements import Element, Load, Read
from gecore.planning.fusion import fuse
from gecore.planning.handwritten import handwritten_kernel
from gecore.planning.kernels import Contraction, Kernel, Loops, Nest, Sort, Stage, Window, Winograd
from gecore.planning.layout import choose_layouts, row_major
from gecore.planning.lowering import lower
from gecore.planning.memory import place_buffers
from gecore.planning.options import PlanOptions
from gecore.planning.ordering import reorder
from gecore.planning.plan import (
    Allocate,
    Bind,
    Block,
    Branch,
    Callback,
    Launch,
    Plan,
    Repeat,
    Seed,
    Step,
    bound_by,
    touched,
)
from gecore.planning.preparation import prepare
from gecore.planning.states import keep_states
from gecore.planning.streams import assign_streams
from gecore.planning.tandems import form_tandems
from gecore.planning.waves import form_waves


def plan(graph: Graph, options: PlanOptions) -> Plan:
    """Plan a call, and prove the plan safe. This changes the graph, which must hold only primitives."""
    prepare(graph, options)
    outputs = [
        (name, y) for name, y in zip(graph.output_names, graph.outputs, strict=True) if name not in options.state
    ]
    kept = keep_states(graph, options.state)
    inputs = {x: _dense(Home.INPUT, x) for x in graph.inputs if x not in kept.storages}
    planner = _Planner(
        graph, {**inputs, **kept.storages}, {x: row_major(x) for x in graph.inputs}, options, kept.appends
    )
    for number, value in enumerate(graph.outputs[: len(outputs)]):
        planner.allocated(value, Home.OUTPUT, number)
    replaced = iter(graph.outputs[len(outputs) :])
    states = [
        state if state.capacity else replace(state, successor=planner.allocated(next(replaced), Home.RESULT))
        for state in kept.states
    ]
    buffers = {x: storage.buffer for x, storage in inputs.items()}
    result = Plan(graph, buffers, outputs, states, planner.steps(), planner.storages, planner.fusion.reasons)
    check_plan(result)
    return result


def _dense(home: Home, value: Value, number: int = 0, order: Order | None = None) -> Storage:
    buffer = Buffer(home, value.dtype, value.type.size, number)
    return Storage(buffer, dense_strides(value.shape, row_major(value) if order is None else order))


@dataclass
class _Task:
    """A node that the plan runs itself, or the nests of one kernel."""

    node: Node | None = None
    nests: list[Nest] = field(default_factory=list)
    shared: int = 0  # how many outer loops the nests share


class _Planner:
    def __init__(
        self,
        graph: Graph,
        storages: dict[Value, Storage],
        orders: Mapping[Value, Order],
        options: PlanOptions,
        appends: Collection[Node] = (),
        turns: Iterator[int] | None = None,
    ) -> None:
        self.graph, self.storages, self.options = graph, storages, options
        with_gaps = {x for x in graph.inputs if storages[x].strides != dense_strides(x.shape, orders[x])}
        self.orders = choose_layouts(graph, orders, appends, with_gaps)
        self.fusion = fuse(graph, self.orders, options.fusion)
        self.buffers: set[Buffer] = set()  # those that this graph places in the arena
        self.unallocated: dict[Buffer, Allocate] = {}
        self.turns = turns or itertools.count()  # numbers the calls with effects, across all blocks

    def allocated(self, value: Value, home: Home, number: int = 0) -> Buffer:
        """Give a value memory of its own, outside the arena."""
        self.storages[value] = storage = _dense(home, value, number)
        self.unallocated[storage.buffer] = Allocate(storage.buffer, value.shape)
        return storage.buffer

    def steps(self) -> list[Step]:
        options = self.options
        self._place_parts()
        tasks = self._tasks()
        readers = Counter(value for task in tasks for value in _values_read(task))
        steps = [step for task in tasks if (step := self._step(task, readers)) is not None]
        if options.fusion:
            steps = form_tandems(form_chains(steps, self.buffers, options.machine), self.buffers, options.machine)
        checked = {symbol for need in self.graph.requirements.values() for symbol in need.symbols}
        steps = reorder(steps, predecessors(steps, checked))
        if options.reuse_memory:
            write_in_place(steps, self.buffers)
        if options.poison:
            steps = with_poison(steps, self.buffers)
        if options.machine.joins_launches and options.streams is None and not options.stream_labels:
            steps = form_waves(steps, checked, options.machine)
        elif options.streams != 1:
            steps = assign_streams(steps, checked, options)
        return place_buffers(self._with_checks(steps), self.buffers, options.reuse_memory)

    def storage(self, value: Value) -> Storage:
        if value not in self.storages:
            if value.producer is not None and value.producer.op == p.const.key:
                self.storages[value] = _weight(value, self.orders[value])
            else:
                self.storages[value] = _dense(Home.ARENA, value, order=self.orders[value])
                self.buffers.add(self.storages[value].buffer)
        return self.storages[value]

    def _place_parts(self) -> None:
        """Put the parts of each concatenation inside it, and the first state of each loop where the loop keeps it."""
        for node in reversed(self.graph):
            for value in node.operands[: node.attrs.get("carried", 0)]:
                self.allocated(value, Home.RESULT)
            if node.op == p.concat.key:
                whole, axis = self.storage(node.output), node.attrs["axis"]
                offset = whole.offset
                for part in node.operands:
                    self.storages[part] = Storage(whole.buffer, whole.strides, offset)
                    offset = offset + part.shape[axis] * whole.strides[axis]

    def _tasks(self) -> list[_Task]:
        """The work in running order, with each stage in the kernel of its latest operand where it fits there.

        Failing that, it joins a reduction of the same operands, as a maximum does a minimum.
        """
        tasks: list[_Task] = []
        finished: dict[Value, int] = {}  # after which task
        reducing: dict[Hashable, int] = {}  # the task that last reduced these values, under these stream labels
        barrier = -1  # no stage moves before a task that binds symbols
        for node in self.graph:
            if node.op == p.concat.key:
                # Rows do not reach across parts, so an empty task stands for the whole.
                tasks.append(_Task())
            elif node.subgraphs or primitive_of(node) in (p.bind, p.seed, p.host, p.kernel):
                tasks.append(_Task(node))
                barrier = len(tasks) - 1 if node.bound_symbols else barrier
            elif node.output not in self.fusion.roots:
                continue
            elif 0 not in node.output.shape:
                for nest in lower(node.output, self.fusion, self.orders, self.options):
                    reads = frozenset(read.value for read in nest.inputs if isinstance(read, Read))
                    latest = max(barrier, *(finished.get(value, -1) for value in reads), -1)
                    twins = reads, frozenset(map(self.options.stream_labels.get, nest.names))
                    homes = sorted({latest, max(reducing.get(twins, -1), latest)} - {-1})
                    homes = homes if self.options.fusion and node.op != p.scatter.key else []
                    home = next((home for home in homes if _joins(tasks[home], nest)), len(tasks))
                    if home == len(tasks):
                        tasks.append(_Task(nests=[nest], shared=len(nest.axes) if isinstance(nest, Stage) else 0))
                    if isinstance(nest, Stage) and nest.term is not None:
                        reducing[twins] = home
                    finished[node.output] = home
                continue
            finished.update(dict.fromkeys(node.outputs, len(tasks) - 1))
        return tasks

    def _step(self, task: _Task, readers: Counter[Value]) -> Step | None:
        if (node := task.node) is not None:
            if node.op == p.bind.key:
                return Bind(node.bound_symbols, self.storage(node.operands[0]), node.name)
            if node.op == p.seed.key:
                return Seed(self.storage(node.output))
            if node.op == p.kernel.key:
                return Launch(handwritten_kernel(node, self.storage))
            if node.op == p.host.key:
                return self._callback(node)
            return self._branch(node) if "branches" in node.attrs else self._repeat(node)
        if not task.nests:
            return None
        kernel: Kernel
        if isinstance(first := task.nests[0], Contraction | Winograd | Window | Sort):
            if isinstance(first, Window) and isinstance(first.weight, Read) and first.weight.value.constant is not None:
                weights = first.weight.value
                self.orders[weights] = (*range(1, weights.rank), 0)  # vectors run along the channels
            kernel = first.changed(self._addressed)
        else:
            stages = [nest for nest in task.nests if isinstance(nest, Stage)]
            inside = _values_read(task)
            for stage in stages:
                value = rows.written(stage)
                if len(stages) > 1 and value in inside and readers[value] == 1 and value not in self.storages:
                    self.storages[value] = _row_storage(value, stage, task.shared)
            joined = rows.join(stages, task.shared)
            kernel = Loops(joined.outer, tuple(stage.changed(self._addressed) for stage in joined.stages))
        return Launch(simplify_loops(kernel))

    def _addressed(self, element: Element) -> Element:
        if not isinstance(element, Read):
            return element
        storage = self.storage(element.value)
        return Load(element.dtype, dims=(storage.at(element.dims),), buffer=storage.buffer)

    def _block(self, graph: Graph, inputs: Sequence[tuple[Storage, Order]], node: Node) -> Block:
        prepare(graph, self.options)
        storages = {x: storage for x, (storage, _) in zip(graph.inputs, inputs, strict=True)}
        orders = {x: order for x, (_, order) in zip(graph.inputs, inputs, strict=True)}
        inner = _Planner(graph, storages, orders, replace(self.options, streams=1), turns=self.turns)
        results = tuple(inner.allocated(value, Home.RESULT) for value in graph.outputs)
        sizes: dict[Symbol, Dim] = {}
        for outside, inside in zip(node.outputs, graph.outputs, strict=True):
            # A stack has one more axis, in front.
            for general, size in zip(reversed(outside.shape), reversed(inside.shape), strict=False):
                if (symbol := symbolic.as_symbol(general)) in node.bound_symbols:
                    sizes[symbol] = size
        steps = inner.steps()
        self.fusion.reasons |= inner.fusion.reasons
        self.storages |= inner.storages
        return Block(steps, results, tuple(sizes.items()))

    def _captured(self, values: Sequence[Value]) -> tuple[list[tuple[Storage, Order]], tuple[Buffer, ...]]:
        return [(self.storage(x), self.orders[x]) for x in values], tuple(self.storage(x).buffer for x in values)

    def _results(self, values: Sequence[Value]) -> tuple[Buffer, ...]:
        self.storages.update({value: _dense(Home.RESULT, value) for value in values})
        return tuple(self.storages[value].buffer for value in values)

    def _callback(self, node: Node) -> Callback:
        self._results([y for y in node.outputs if not y.type.symbols.isdisjoint(node.bound_symbols)])
        operands = tuple((self.storage(x), x.shape) for x in node.operands)
        results = tuple((self.storage(y).buffer, y.shape) for y in node.outputs)
        turn = next(self.turns) if node.has_effects else None
        return Callback(host_call_of(node), operands, results, node.bound_symbols, turn)

    def _branch(self, node: Node) -> Branch:
        inputs, captured = self._captured(node.operands[1:])
        blocks = tuple(self._block(graph, inputs, node) for graph in node.subgraphs)
        return Branch(self.storage(node.operands[0]), blocks, self._results(node.outputs), captured, node.name)

    def _repeat(self, node: Node) -> Repeat:
        carried, (body,) = node.attrs["carried"], node.subgraphs
        state = tuple(self.storages[value].buffer for value in node.operands[:carried])
        sizes: dict[Symbol, Dim] = {}
        for buffer, first, last in zip(state, node.operands, node.outputs, strict=False):
            self.storages[last] = Storage(buffer, dense_strides(last.shape, row_major(last)))
            for size, general in zip(first.shape, last.shape, strict=True):
                if (symbol := symbolic.as_symbol(general)) in node.bound_symbols:
                    sizes[symbol] = size
        captures, captured = self._captured(node.operands[carried:])
        inputs = [(self.storages[value], row_major(value)) for value in node.outputs[:carried]] + captures
        block = self._block(body, inputs, node)
        sizes.update({symbol: 0 for symbol, _ in block.sizes if symbol not in sizes})
        stacks, count = self._results(node.outputs[carried:]), node.bound_symbols[0]
        return Repeat(state, tuple(sizes.items()), block, stacks, count, captured, node.name)

    def _with_checks(self, work: list[Step]) -> list[Step]:
        """Add each requirement as soon as its symbols have values, and each allocation just before it is needed."""
        ready = {symbol: time + 1 for time, step in enumerate(work) for symbol in bound_by(step)}
        due: dict[int, list[Requirement]] = defaultdict(list)
        for requirement in self.graph.requirements.values():
            due[max((ready.get(symbol, 0) for symbol in requirement.symbols), default=0)].append(requirement)
        steps: list[Step] = [*due[0]]
        for time, step in enumerate(work):
            steps += [self.unallocated.pop(buffer) for buffer in touched(step) if buffer in self.unallocated]
            steps += [step, *due[time + 1]]
        return [*steps, *self.unallocated.values()]


def _values_read(task: _Task) -> set[Value]:
    if task.node is not None:
        return set(task.node.operands)
    return {read.value for nest in task.nests for read in nest.inputs if isinstance(read, Read)}


def _joins(task: _Task, nest: Nest) -> bool:
    """Add a nest to a task, if they can finish one row at a time together."""
    stages = [stage for stage in task.nests if isinstance(stage, Stage)]
    shared = rows.shared_loops(stages, task.shared, nest) if stages and isinstance(nest, Stage) else None
    if shared is not None:
        task.nests.append(nest)
        task.shared = shared
    return shared is not None


def _row_storage(value: Value, stage: Stage, shared: int) -> Storage:
    """Room for one row of a tensor that only its own kernel reads."""
    inner = tuple(stage.target.dims.index(axis.dim) for axis in stage.axes[shared:])
    size = symbolic.product(value.shape[axis] for axis in inner)
    return Storage(Buffer(Home.SCRATCH, value.dtype, size), dense_strides(value.shape, inner))


def _weight(value: Value, order: Order) -> Storage:
    """A constant in the model's file. Along an axis where it only repeats, one element is kept."""
    array = value.constant
    assert array is not None
    kept = tuple(axis for axis in order if array.strides[axis] or not array.size)
    once = array[(..., *(slice(None) if axis in kept else slice(1) for axis in range(array.ndim)))]
    buffer = Buffer(Home.WEIGHT, value.dtype, once.size, content=np.transpose(once, order))
    return Storage(buffer, dense_strides(value.shape, kept))
