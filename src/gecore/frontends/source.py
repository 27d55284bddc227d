"""What a front end gives: a model that has been read, and can be typed for any input shapes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from google.protobuf.message import Message

from gecore.frontends.input_shapes import DeclaredShapes
from gecore.ir.dtypes import Array
from gecore.ir.graph import Graph
from gecore.ir.types import Shape


@dataclass
class TypedGraph:
    """A typed graph of operators, and what its source asks of the planner."""

    graph: Graph
    state: Mapping[str, str] = field(default_factory=dict)  # {output: the input that it becomes in the next run}
    stream_labels: Mapping[str, str] = field(default_factory=dict)  # by node


class SourceNode(NamedTuple):
    name: str
    kind: str
    is_supported: bool


class Source(ABC):
    """`ge.compile` and the commands need the first three methods, and atc the others too."""

    @abstractmethod
    def declared_inputs(self) -> DeclaredShapes:
        """The inputs in order, each with its declared shape, if it has one."""

    @abstractmethod
    def typed(
        self, shapes: Mapping[str, Shape], constants: Mapping[str, Array], outputs: Sequence[str] | None
    ) -> TypedGraph:
        """A new graph at each call. `constants` fixes inputs, and `outputs` replaces the model's own."""

    def digest(self) -> str | None:
        """A hash of all that the model holds. Without one, it is never cached."""
        return None

    def files_beside(self) -> Sequence[str] | None:
        """The other files that the model is read from, relative to its own file's folder; None if that is unknown.

        With these, a repeated compile finds its result in the cache without reading the model.
        """
        return None

    def offline_outputs(self, out_nodes: Sequence[str]) -> dict[str, str]:
        """The tensors that GE's `out_nodes` asks for, each with its name in the .om. Empty for the model's own."""
        return {name: name for name in out_nodes}

    def nodes(self) -> list[SourceNode]:
        """For atc's report on each node."""
        return []

    def without_weights(self) -> Message | None:
        """The model's own protobuf, for atc to write as JSON. The source may be of no use afterwards."""
        return None
