"""From a source and options to a model, by way of the cache."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from itertools import count

from ge._hosted import with_strings
from ge._options import Options
from ge._progress import terminal_progress
from ge._sources import read_source
from gecore import cache
from gecore.compiler import Progress, compile_graphs
from gecore.errors import GeError
from gecore.frontends.gears import map_gears
from gecore.frontends.onnx.source import OnnxSource
from gecore.frontends.onnx.strings import without_strings
from gecore.frontends.source import Source, TypedGraph
from gecore.ir.types import Shape
from gecore.runtime.image import Image
from gecore.runtime.model import Model


def compile_source(given: object, options: Options, use_cache: bool) -> Model:
    """What `ge.compile` does, once its options are checked."""
    try:
        with terminal_progress() as progress:
            source = given if isinstance(given, Source) else read_source(given, for_cache=use_cache)
            digest = source.digest() if use_cache else None
            if isinstance(source, OnnxSource) and (rewritten := without_strings(source.model, options.outputs)):
                make_image = partial(_compile, OnnxSource(rewritten[0]), options, progress)
                return with_strings(_through_cache(make_image, digest, options), rewritten[1])
            return _through_cache(partial(_compile, source, options, progress), digest, options)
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


def _compile(source: Source, options: Options, progress: Progress) -> Image:
    done = count()

    def type_gear(shapes: Mapping[str, Shape]) -> TypedGraph:
        progress("reading the model", next(done), len(options.gears))
        return source.typed(shapes, options.constants, options.outputs)

    gears = map_gears(type_gear, options.gears, source.declared_inputs())
    return compile_graphs(
        [typed.graph for typed in gears],
        options.target,
        reuse_memory=options.reuse_memory,
        streams=options.streams,
        stream_labels=gears[0].stream_labels,
        state={**gears[0].state, **options.state},
        debug=options.debug,
        progress=progress,
    )
