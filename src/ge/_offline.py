"""From a source and GE's options to an .om: what `atc` and `ge.offline_compile` share."""

from __future__ import annotations

import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from ge._ge_options import GeOptions
from ge._user_passes import UserPasses
from gecore.compiler import Progress
from gecore.errors import GeError
from gecore.frontends.built import translation
from gecore.frontends.built.source import BuiltSource
from gecore.frontends.built.translation import Translation
from gecore.frontends.gears import map_gears
from gecore.frontends.source import Source
from gecore.ir.ge_enums import Format
from gecore.ir.graph import Graph
from gecore.ir.types import Shape, TensorType
from gecore.ops.onnx.host import PREFIX as ONNX_HOST_PREFIX
from gecore.runtime.files import make_folder
from gecore.runtime.image import Image


@dataclass
class Typed:
    """A source under its options, ready to compile."""

    options: GeOptions
    gears: list[Graph] = field(default_factory=list)  # just one, without gears
    image_inputs: list[str] = field(default_factory=list)  # those that AIPP has made NHWC
    translations: list[Translation] = field(default_factory=list)  # of a graph as built: one for each gear
    state: dict[str, str] = field(default_factory=dict)


def type_source(source: Source, options: GeOptions) -> Typed:
    if isinstance(source, BuiltSource):
        return type_built(source.graph, options)
    typed, outputs = Typed(options), source.offline_outputs(options.out_nodes)
    passes = UserPasses(options.debug, options.given)

    def type_gear(shapes: Mapping[str, Shape]) -> Graph:
        result = passes.typed(source, shapes, {}, list(outputs) or None)
        if outputs:
            result.graph.output_names[: len(outputs)] = outputs.values()
        typed.state = dict(result.state)
        typed.image_inputs = options.adapt(result.graph, len(result.graph.outputs) - len(result.state))
        return result.graph

    typed.gears = map_gears(type_gear, options.gears, source.declared_inputs())
    return typed


def type_built(built: Graph, options: GeOptions, variable_types: Mapping[str, TensorType] | None = None) -> Typed:
    """Variables are still inputs and outputs: keep them inside, or share them."""
    typed, passes = Typed(options), UserPasses(options.debug, options.given)

    def type_gear(shapes: Mapping[str, Shape]) -> Translation:
        def typed_as(graph: Graph, outputs: Sequence[str] | None) -> Translation:
            return translation.translate(graph, shapes, None, outputs, overridden=shapes, variable_types=variable_types)

        result = passes.translated(built, options.out_nodes or None, typed_as)
        if not result.graph.outputs:
            raise GeError(f"the graph '{built.name}' has no outputs")
        typed.image_inputs = options.adapt(result.graph, len(result.output_formats))
        return result

    typed.translations = map_gears(type_gear, options.gears, translation.declared_inputs(built))
    typed.gears = [result.graph for result in typed.translations]
    return typed


def keep_variables_inside(typed: Typed) -> Typed:
    for result in typed.translations:
        typed.state = result.keep_variables_inside()
    return typed


def compile_typed(typed: Typed, progress: Progress) -> Image:
    options = typed.options
    labels = typed.translations[0].stream_labels if typed.translations else {}
    image = options.compile(typed.gears, labels, typed.state, progress)
    if names := sorted({call.operator for call in image.host_calls if call.function.startswith(ONNX_HOST_PREFIX)}):
        raise GeError(
            f"an .om for acl cannot hold {', '.join(names)}, which needs Python: cut that off, or use ge.compile"
        )
    layouts = [
        "NHWC"
        if x.name in typed.image_inputs
        else options.input_format
        if _fits(options.input_format, x.shape)
        else "ND"
        for x in image.inputs
    ]
    return replace(image, gear_labels=options.gear_labels, input_formats=[Format[f"FORMAT_{x}"] for x in layouts])


def host_tag(image: Image) -> str:
    """What GE adds to the file name of a model whose shapes are not all known beforehand."""
    if image.gears:
        is_dynamic = any(-1 in sizes for sizes in image.gears)
    else:
        is_dynamic = any(isinstance(size, str) for x in (*image.inputs, *image.outputs) for size in x.shape)
    return f"_{platform.system().lower()}_{image.architecture}" if is_dynamic else ""


def output_path(output: str, tag: str) -> str:
    """The file for a name without its suffix. Missing folders are made."""
    folder, name = os.path.split(output)
    if name in ("", ".", "..") or "\0" in output:
        raise GeError(f"the output must be a file's name without .om, such as out/model, not {output!r}")
    make_folder(folder)
    return os.path.join(folder, f"{name}.om".replace(".om", f"{tag}.om", 1))


def _fits(layout: str, shape: Sequence[object]) -> bool:
    return len(layout) == len(shape)
