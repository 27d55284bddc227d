"""Compiling graphs to .om files, one at a time or as a bundle, for `acl` to run."""

from __future__ import annotations

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from ge import _extensions, _offline
from ge._arguments import Uncopyable, checked, list_of, path
from ge._ge_options import GeOptions, interpret, strings
from ge._progress import terminal_progress
from ge.error import GeError, reported_as
from ge.graph import Graph
from gecore.frontends.built.bundles import share_variables
from gecore.ir.dtypes import DType
from gecore.ir.types import TensorType
from gecore.runtime.files import replace_atomically, write_in_huge_pages
from gecore.runtime.writer import bundle_of, write_image

__all__ = [
    "GraphWithOptions", "ModelBuffer", "build_finalize", "build_initialize", "build_model", "bundle_build_model",
    "bundle_save_model", "save_model",
]  # fmt: skip

_global_options: dict[str, str] = {}


class ModelBuffer(Uncopyable):
    """The contents of an .om file."""

    _data: bytes
    _host_tag: str
    _is_bundle: bool

    def __init__(self) -> None:
        raise RuntimeError("a ModelBuffer comes from build_model or bundle_build_model")

    @classmethod
    def _of(cls, data: bytes, host_tag: str = "", *, is_bundle: bool = False) -> ModelBuffer:
        buffer = cls.__new__(cls)
        buffer._data, buffer._host_tag, buffer._is_bundle = data, host_tag, is_bundle
        return buffer

    @property
    def length(self) -> int:
        """In bytes."""
        return len(self._data)

    def get_length(self) -> int:
        return self.length


@dataclass
class GraphWithOptions:
    """A member of a bundle."""

    graph: Graph
    build_options: Mapping[str, str] | None = field(default_factory=dict)

    def __post_init__(self) -> None:
        checked(self.graph, Graph, "graph")
        self.build_options = strings(self.build_options)


def build_initialize(global_options: Mapping[str, str] | None = None) -> None:
    """Sets the options of all later builds. Building works without it too."""
    options = strings(global_options)
    with reported_as("BuildInitialize"):
        interpret(options)
        _extensions.initialise("offline")
    _global_options.clear()
    _global_options.update(options)


def build_finalize() -> None:
    """Forgets the global options."""
    _global_options.clear()
    _extensions.finalise("offline")


def build_model(graph: Graph, build_options: Mapping[str, str] | None = None) -> ModelBuffer:
    """Compiles a graph, whose variables become the model's state. Its options override the global ones."""
    member = GraphWithOptions(graph, build_options)
    with reported_as("BuildModel"):
        return _compile(_offline.keep_variables_inside(_offline.type_built(graph._graph, _options_of(member))))


def bundle_build_model(graph_with_options: Sequence[GraphWithOptions]) -> ModelBuffer:
    """Compiles two or more graphs into one file. Loaded together, they share the variables that have one name."""
    members = list_of(graph_with_options, GraphWithOptions, "graph_with_options")
    if len(members) < 2:
        raise ValueError(f"a bundle needs at least 2 graphs, not {len(members)}")
    with reported_as("BundleBuildModel", graph_count=len(members)):
        typed, variables = list[_offline.Typed](), dict[str, TensorType]()
        for member in members:
            typed.append(_offline.type_built(member.graph._graph, _options_of(member), variables))
            for name, array in typed[-1].translations[0].variables.items():
                variables[name] = TensorType(DType.of(array.dtype), array.shape)
        share_variables([gear for each in typed for gear in each.translations])
        return ModelBuffer._of(bundle_of([_compile(each)._data for each in typed]), is_bundle=True)


def save_model(output_file: str, model: ModelBuffer) -> None:
    """Writes `<output_file>.om` or, if the model's shapes are open, a name like `<output_file>_linux_x86_64.om`."""
    _save("SaveModel", output_file, model, is_bundle=False)


def bundle_save_model(output_file: str, model: ModelBuffer) -> None:
    """Writes `<output_file>.om`."""
    _save("BundleSaveModel", output_file, model, is_bundle=True)


def _options_of(member: GraphWithOptions) -> GeOptions:
    return interpret(member.build_options, inherited=_global_options)


def _compile(typed: _offline.Typed) -> ModelBuffer:
    with terminal_progress() as progress:
        image = _offline.compile_typed(typed, progress)
    write_image(image, file := io.BytesIO())
    return ModelBuffer._of(file.getvalue(), _offline.host_tag(image))


def _save(api_name: str, output_file: str, model: ModelBuffer, is_bundle: bool) -> None:
    checked(model, ModelBuffer, "model")
    with reported_as(api_name, output_file=output_file):
        output = path(output_file, "output_file")
        if model._is_bundle != is_bundle:
            raise GeError("it is no bundle: use save_model" if is_bundle else "it is a bundle: use bundle_save_model")
        with replace_atomically(_offline.output_path(output, model._host_tag)) as file:
            write_in_huge_pages(memoryview(model._data), file)
