"""From a source and options to a model, by way of the cache."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import count

from onnx import ModelProto

from ge._files import is_compiled
from ge._hosted import HostedModel
from ge._options import Options
from ge._progress import terminal_progress
from ge.graph import Graph as GraphHandle
from gecore import cache
from gecore.compiler import Progress, compile_graphs
from gecore.errors import GeError
from gecore.frontends import onnx
from gecore.frontends.air import reader as air_reader
from gecore.frontends.air import writer as air_writer
from gecore.frontends.built.translation import Translation, declared_inputs, translate
from gecore.frontends.gears import map_gears
from gecore.frontends.onnx.digest import read_with_digest
from gecore.frontends.onnx.files import Source
from gecore.frontends.onnx.host_split import split_off_host
from gecore.ir.graph import Graph
from gecore.ir.types import Shape
from gecore.runtime.image import MAGIC, Image
from gecore.runtime.model import Model, open_for_inspection


def compile_source(source: object, options: Options, use_cache: bool) -> Model:
    """What `ge.compile` does, once its options are checked."""
    try:
        with terminal_progress() as progress:
            if (built := built_graph_in(source)) is not None:
                digest = air_writer.digest(built) if use_cache else None
                make_image = partial(_compile_built, built, options, progress)
            else:
                source = check_source(source)
                model, digest = read_with_digest(source) if use_cache else (onnx.read_model(source), None)
                if (parts := split_off_host(model, options.outputs)) is not None:
                    if parts.native is None:
                        return HostedModel(parts, None)
                    make_image = partial(_compile, parts.native, replace(options, outputs=None), progress)
                    return HostedModel(parts, _through_cache(make_image, digest, options))
                make_image = partial(_compile, model, options, progress)
            return _through_cache(make_image, digest, options)
    except MemoryError:
        raise GeError("there is not enough memory to compile the model") from None


def _through_cache(make_image: Callable[[], Image], digest: str | None, options: Options) -> Model:
    def compile_afresh() -> Model:
        return Model.from_image(replace(make_image(), gear_labels=options.gear_labels))

    if digest is None:
        return compile_afresh()
    key = cache.key_of(digest, options.identity())
    if (compiled := cache.fetch(key)) is None:
        compiled = compile_afresh()
        cache.store(key, compiled)
    return compiled


def built_graph_in(source: object) -> Graph | None:
    """The graph as built, if the source is a ge.graph.Graph or an .air."""
    if isinstance(source, str | os.PathLike) and air_reader.is_air(os.fsdecode(source)):
        return air_reader.read_file(os.fsdecode(source))
    if isinstance(source, bytes | bytearray | memoryview) and air_reader.is_air(bytes(source)):
        return air_reader.read_bytes(bytes(source))
    return source._graph if isinstance(source, GraphHandle) else None


def check_source(source: object) -> Source:
    """Refuse what no front end reads."""
    if isinstance(source, str | os.PathLike):
        source = os.fsdecode(source)
        if "\0" in source:
            raise GeError(f"cannot open {source!r}: a path cannot hold a null character")
        if is_compiled(source):
            open_for_inspection(source)  # if the file only claims to be one, this says what is wrong with it
            raise GeError(f"'{source}' is already compiled (an .om): load it with ge.load")
    elif isinstance(source, bytes | bytearray | memoryview):
        if bytes(source[: len(MAGIC)]) == MAGIC:
            raise GeError("the data is already compiled (an .om): load it with ge.load")
    elif not isinstance(source, ModelProto):
        kind = f"{type(source).__module__}.{type(source).__qualname__}".removeprefix("builtins.")
        raise GeError(
            f"cannot compile a {kind}: give an ONNX model or an .air, as a path or bytes, "
            "an onnx.ModelProto or a ge.graph.Graph"
        )
    return source


def _compile(model: onnx.Model, options: Options, progress: Progress) -> Image:
    done = count()

    def type_gear(shapes: Mapping[str, Shape]) -> Graph:
        progress("reading the model", next(done), len(options.gears))
        return onnx.to_graph(model, shapes, options.constants, options.outputs)

    return compile_graphs(
        map_gears(type_gear, options.gears, onnx.declared_inputs(model)),
        options.target,
        reuse_memory=options.reuse_memory,
        streams=options.streams,
        state=options.state,
        debug=options.debug,
        progress=progress,
    )


def _compile_built(built: Graph, options: Options, progress: Progress) -> Image:
    """Variables that the graph writes become the model's state, and the others constants."""
    done, state = count(), {}

    def type_gear(shapes: Mapping[str, Shape]) -> Translation:
        progress("reading the model", next(done), len(options.gears))
        typed = translate(built, shapes, options.constants, options.outputs, overridden=shapes)
        state.update(typed.keep_variables_inside())
        return typed

    gears = map_gears(type_gear, options.gears, declared_inputs(built))
    if not gears[0].graph.outputs:
        raise GeError(f"the graph '{built.name}' has no outputs")
    return compile_graphs(
        [typed.graph for typed in gears],
        options.target,
        reuse_memory=options.reuse_memory,
        streams=options.streams,
        stream_labels=gears[0].stream_labels,
        state=state | options.state,
        debug=options.debug,
        progress=progress,
    )
