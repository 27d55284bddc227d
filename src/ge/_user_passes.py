"""Typing a source with the users' passes in between."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ge import _extensions
from gecore.errors import GeError
from gecore.frontends.air import writer
from gecore.frontends.built import editing, exact
from gecore.frontends.built.lifting import to_built
from gecore.frontends.built.source import BuiltSource, kept_inside
from gecore.frontends.built.translation import Translation, named_value, output_names, translate
from gecore.frontends.source import Source, TypedGraph
from gecore.ir.dtypes import Array
from gecore.ir.graph import Graph
from gecore.ir.types import Shape
from gecore.ops.custom import uses_custom_operators
from gecore.passes import DebugOptions
from gecore.passes.runner import Runner

Outputs = Sequence[str] | None


class UserPasses:
    """Those of one compilation. A graph that none of them changes is typed just as if there were none."""

    def __init__(self, debug: DebugOptions | None, options: Mapping[str, str] | None = None) -> None:
        self._debug, self._options = debug or DebugOptions(), options or {}
        self._passes = [each for each in _extensions.registered_passes() if each.pass_name not in self._debug.disabled]
        self._rewrites, self._has_shown_source = 0, False
        self._edited: list[Graph | None] = []  # for each gear

    def typed(
        self, source: Source, shapes: Mapping[str, Shape], constants: Mapping[str, Array], outputs: Outputs
    ) -> TypedGraph:
        """As `source.typed`."""
        if not self._passes:
            return source.typed(shapes, constants, outputs)
        if isinstance(source, BuiltSource):

            def for_gear(graph: Graph, names: Outputs) -> Translation:
                return translate(graph, shapes, constants, names, overridden=shapes)

            return kept_inside(self.translated(source.graph, outputs, for_gear))
        typed = source.typed(shapes, constants, outputs)
        if (edited := self._run(to_built(typed.graph, typed.stream_labels), translate)) is None:
            return typed
        result = kept_inside(edited)
        return replace(
            typed, graph=result.graph, state={**typed.state, **result.state}, stream_labels=result.stream_labels
        )

    def translated(
        self, built: Graph, outputs: Outputs, translate: Callable[[Graph, Outputs], Translation]
    ) -> Translation:
        """As `translate(built, outputs)`. The user's graph stays as it is."""
        if not self._passes:
            return translate(built, outputs)
        copy = editing.copy_graph(built)
        # Outputs go by the names of nodes, which a pass may replace.
        if outputs:
            editing.set_outputs(copy, [named_value(copy, name) for name in outputs])
        if names := tuple(outputs or output_names(copy)):
            editing.ensure_net_output(copy).attrs[exact.OUTPUT_NAMES] = names
        return self._run(copy, lambda graph: translate(graph, None)) or translate(built, outputs)

    def _run(self, graph: Graph, translate: Callable[[Graph], Translation]) -> Translation | None:
        from ge.passes._stages import run_stages, show_typed

        runner = Runner(self._debug)
        self._has_shown_source = show_typed("source", graph, translate, runner)
        result = run_stages(graph, self._passes, translate, runner, self._options)
        self._rewrites = max(self._rewrites, runner.rewrites)
        self._edited.append(graph if result else None)
        return result

    @property
    def debug(self) -> DebugOptions:
        """The options for the rest of the compilation, which goes on where these passes have left off."""
        debug = self._debug
        if debug.max_rewrites is not None:
            debug = replace(debug, max_rewrites=max(debug.max_rewrites - self._rewrites, 0))
        if self._has_shown_source:
            debug = replace(
                debug, dump=lambda stage, graph: None if stage == "source" else self._debug.show(stage, graph)
            )
        return debug

    def digest(self, source: str, gears: Sequence[TypedGraph]) -> str | None:
        """The source's digest, with what the passes have made of it: no key could cover their code and all it reads.

        None for a model with custom operators, whose code runs later.
        """
        if any(uses_custom_operators(typed.graph) for typed in gears):
            return None
        try:
            digests = [writer.digest(graph) if graph else "" for graph in self._edited]
        except GeError:  # a graph that compiles, though no file could hold it
            return None
        return None if None in digests else f"{source}+{digests}" if any(digests) else source
