"""The three kinds of pass, their stages, and the context that `run` gets."""

from __future__ import annotations

import enum
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

from ge._arguments import checked
from ge.graph import Graph, Node
from ge.passes.expressions import adopt_expressions
from ge.passes.patterns import MatchResult, Pattern, PatternMatcherConfig
from gecore.errors import GeError


class PassStage(str, enum.Enum):  # noqa: UP042  (a StrEnum prints otherwise than GE's)
    """In running order. From the second on, every port is described."""

    BEFORE_INFER_SHAPE = "BeforeInferShape"
    AFTER_INFER_SHAPE = "AfterInferShape"
    AFTER_BUILTIN_FUSION_PASS = "AfterBuiltinFusionPass"
    AFTER_ORIGIN_GRAPH_OPTIMIZE = "AfterOriginGraphOptimize"


class PassContext:
    """The pass's name, the options of the compilation, and a place to say why the pass failed."""

    def __init__(self, name: str = "", options: Mapping[str, str] | None = None) -> None:
        self._name, self._options, self._message = name, options or {}, ""

    def get_pass_name(self) -> str:
        return self._name

    def set_pass_name(self, name: str, /) -> None:
        self._name = checked(name, str, "name")

    def get_error_message(self) -> str:
        return self._message

    def set_error_message(self, message: str, /) -> None:
        """It becomes part of the error, if the pass fails."""
        self._message = checked(message, str, "message")

    def get_option_value(self, key: str, /) -> str:
        """As it was given; empty for one of GE's options that was not."""
        from ge._ge_options import OPTIONS  # which asks for the names of the passes

        if checked(key, str, "key") not in self._options and key not in OPTIONS:
            raise GeError(f"there is no option '{key}'")
        return self._options.get(key, "")


class FusionBasePass:
    """A pass that edits the graph as it likes."""

    def run(self, graph: Graph, context: PassContext) -> bool | int | None:
        """Called for the root graph and then for each subgraph. None, True and 0 are success; all else fails."""
        raise NotImplementedError(f"{type(self).__name__} must define run")


class PatternFusionPass(FusionBasePass):
    """Replaces each part of the graph that looks like one of its patterns."""

    _matcher_config: PatternMatcherConfig | None = None

    def __init__(self, matcher_config: PatternMatcherConfig | None = None) -> None:
        if matcher_config is not None:
            self._matcher_config = checked(matcher_config, PatternMatcherConfig, "matcher_config")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _refuse_run(cls, "patterns, meet_requirements and replacement")
        adopt_expressions(cls)

    @property
    def matcher_config(self) -> PatternMatcherConfig | None:
        return self._matcher_config

    def patterns(self) -> Iterable[Pattern | Graph] | None:
        """Or mark methods with `@pattern` instead."""
        raise NotImplementedError(f"{type(self).__name__} must define patterns, or mark a method with @pattern")

    def meet_requirements(self, match_result: MatchResult) -> bool:
        return True

    def replacement(self, *args: Any, **kwargs: Any) -> Any:
        """`(self, match_result)` gives a Graph. `(self, inputs)` and `(self, inputs, match_result)` give tensors."""
        raise NotImplementedError(f"{type(self).__name__} must define replacement")


class DecomposePass(FusionBasePass):
    """Replaces each node of its `op_types`."""

    op_types: ClassVar[Sequence[str] | None] = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        _refuse_run(cls, "meet_requirements and replacement")

    def meet_requirements(self, node: Node) -> bool:
        return True

    def replacement(self, node: Node) -> Graph:
        """A graph with an input for each distinct tensor that the node reads, and with all its outputs."""
        raise NotImplementedError(f"{type(self).__name__} must define replacement")


def _refuse_run(cls: type, hooks: str) -> None:
    if "run" in vars(cls):
        raise TypeError(f"{cls.__name__} must not define run, which is never called: define {hooks}")
