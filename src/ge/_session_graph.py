"""A graph in a session: what it has been compiled to, for the inputs that it has met."""

from __future__ import annotations

from collections import ChainMap, OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass

from ge._ge_options import GeOptions
from ge._user_passes import UserPasses
from gecore.errors import GeError
from gecore.frontends.built.editing import copy_graph
from gecore.frontends.built.translation import Translation, declared_inputs, translate
from gecore.frontends.built.variables import initial_value, variables_in
from gecore.frontends.gears import map_gears
from gecore.frontends.onnx.inputs import GivenShapes
from gecore.ir.built import TensorData
from gecore.ir.dtypes import Array, DType
from gecore.ir.ge_enums import Format
from gecore.ir.graph import Graph
from gecore.ir.types import TensorType
from gecore.ops.declaration import NeedsConstant
from gecore.runtime.model import Model

_MOST_VARIANTS = 64

Sizes = tuple[int | None, ...]  # None is an open size
Variables = dict[str, Array]


@dataclass(frozen=True)
class Variant:
    """One compilation. A graph that neither gives nor writes anything needs no model."""

    model: Model | None
    output_formats: Sequence[Format]
    updates: Mapping[str, str]  # {output: the variable or RefData that it overwrites}
    has_variables: bool
    guessed_open_sizes: bool  # whether it leaves sizes open that the user did not declare so

    def run(self, feeds: Mapping[str, Array], variables: Variables) -> list[TensorData]:
        if self.model is None:
            return []
        arrays = {spec.name: feeds.get(spec.name, variables.get(spec.name)) for spec in self.model.inputs}
        out = {output: feeds[name] if name in feeds else variables[name] for output, name in self.updates.items()}
        results = self.model.run({name: array for name, array in arrays.items() if array is not None}, out=out or None)
        return list(map(TensorData.of, results, self.output_formats))


class SessionGraph:
    """Compiles for the first shapes that it is given, and leaves a size open once that has changed.

    Ranks, element types, and inputs that decide a rank or an axis are fixed in code, so each has its own variant.
    """

    def __init__(self, built: Graph, options: GeOptions) -> None:
        self._built, self._options = copy_graph(built), options
        self._declared = declared_inputs(built)
        values = {node.name: initial_value(node) for node in variables_in([built])}
        self._initial_values = {name: value for name, value in values.items() if value is not None}
        self._patterns: dict[Hashable, dict[str, Sizes]] = {}  # for each set of ranks and types
        self._fixed_values: set[str] = set()
        self._variants: OrderedDict[Hashable, Variant] = OrderedDict()

    def name_feeds(self, inputs: Sequence[Array]) -> dict[str, Array]:
        if len(inputs) != len(self._declared):
            names = list(self._declared)
            raise GeError(f"the graph '{self._built.name}' takes {len(names)} inputs, {names}, but got {len(inputs)}")
        return dict(zip(self._declared, inputs))

    def variant_for(self, feeds: Mapping[str, Array], variables: Variables, *, fix_sizes: bool = False) -> Variant:
        """Compiles if it must, and then adds the variables that are new. `fix_sizes` asks for these very shapes."""
        kinds = tuple((array.dtype, array.ndim) for array in feeds.values())
        exact: dict[str, Sizes] = {name: array.shape for name, array in feeds.items()}
        while True:
            arrays = ChainMap(dict(feeds), variables, self._initial_values)
            fixed = {name: arrays[name] for name in sorted(self._fixed_values) if name in arrays}
            values = tuple((name, array.shape, array.tobytes()) for name, array in fixed.items())
            pattern = exact if fix_sizes else self._widened(kinds, exact)
            keys = [(kinds, values, tuple(shapes.values())) for shapes in (exact, pattern)]
            for key in keys:
                if key in self._variants:
                    self._variants.move_to_end(key)
                    return self._variants[key]
            try:
                try:
                    key, variant = keys[1], self._compile(pattern, feeds, fixed, variables)
                except GeError:
                    if pattern == exact or len(self._options.gears) > 1:
                        raise
                    # Some operators need fixed sizes, as a convolution does for its window.
                    key, variant = keys[0], self._compile(exact, feeds, fixed, variables)
            except NeedsConstant as need:
                if not (names := {value.name for value in need.values if value.name} - self._fixed_values):
                    raise
                self._fixed_values |= names
                continue
            self._variants[key] = variant
            if not fix_sizes:
                self._patterns[kinds] = pattern
            if len(self._variants) > _MOST_VARIANTS:
                self._variants.popitem(last=False)
            return variant

    def _widened(self, kinds: Hashable, exact: Mapping[str, Sizes]) -> dict[str, Sizes]:
        """What these shapes have in common with the earlier ones. A declared shape stands as it is."""
        earlier, pattern = self._patterns.get(kinds, exact), {}
        for name, shape in exact.items():
            if len(self._options.gears) > 1:
                pattern[name] = (None,) * len(shape) if self._has_gears(name) else shape
            elif (declared := self._declared[name]) is not None:
                pattern[name] = tuple(size if isinstance(size, int) else None for size in declared)
            else:
                pattern[name] = tuple(new if new == old else None for old, new in zip(earlier[name], shape))
        return pattern

    def _has_gears(self, name: str) -> bool:
        return not {name, list(self._declared).index(name)}.isdisjoint(self._options.gears[0])

    def _compile(
        self, pattern: Mapping[str, Sizes], feeds: Mapping[str, Array], fixed: Mapping[str, Array], variables: Variables
    ) -> Variant:
        options = self._options
        # Of a declared shape, only fixed sizes say anything new, and passing it on would hide its ranges.
        shapes: GivenShapes = {n: s for n, s in pattern.items() if self._declared[n] is None or None not in s}
        dtypes = {name: DType.of(array.dtype) for name, array in feeds.items()}
        types = {name: TensorType(DType.of(array.dtype), array.shape) for name, array in variables.items()}
        constants = {name: array.copy() for name, array in fixed.items()}
        passes = UserPasses(options.debug, options.given)

        def type_gear(gear: GivenShapes) -> Translation:
            def typed_as(graph: Graph, outputs: Sequence[str] | None) -> Translation:
                sizes = {**shapes, **gear}
                return translate(
                    graph, sizes, constants, outputs, overridden=gear, input_dtypes=dtypes, variable_types=types
                )

            return passes.translated(self._built, options.out_nodes or None, typed_as)

        typed = map_gears(type_gear, options.gears if options.gears[1:] else [{}], self._declared)
        first, model = typed[0], None
        if first.graph.outputs:
            for each in typed:
                options.adapt(each.graph, len(each.output_formats))
            model = Model.from_image(options.compile([each.graph for each in typed], first.stream_labels))
        for name, initial in first.variables.items():
            if name not in variables:
                variables[name] = initial.copy()
        guessed = not options.gears[1:] and any(None in shape for shape in shapes.values())
        return Variant(model, first.output_formats, first.updates, bool(first.variables), guessed)
