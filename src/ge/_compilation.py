"""From a source and options to a model, by way of the cache."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import count

from ge import _extensions
from ge._hosted import with_strings
from ge._options import Options
from ge._progress import terminal_progress
from ge._repeats import Request
from ge._sources import read_source
from ge._user_passes import UserPasses
from gecore import cache
from gecore.backends.weights import WeightPool
from gecore.compiler import Progress, compile_graphs
from gecore.errors import GeError
from gecore.frontends.gears import map_gears
from gecore.frontends.onnx.source import OnnxSource
from gecore.frontends.onnx.strings import without_strings
from gecore.frontends.source import Source, TypedGraph
from gecore.ir.types import Shape
from gecore.passes import DebugOptions
from gecore.runtime.image import Image
from gecore.runtime.model import Model


def compile_source(given: object, options: Options, use_cache: bool, request: Request | None = None) -> Model:
    """What `ge.compile` does, once its options are checked."""
    try:
        with terminal_progress() as progress:
            source = given if isinstance(given, Source) else read_source(given, for_cache=use_cache)
            digest = source.digest() if use_cache else None
            has_changed = partial(_has_changed, given, source, digest, request)
            if isinstance(source, OnnxSource) and (rewritten := without_strings(source.model, options.outputs)):
                model = _through_cache(OnnxSource(rewritten[0]), digest, has_changed, options, progress)
                return with_strings(model, rewritten[1])
            return _through_cache(source, digest, has_changed, options, progress, request)
    except MemoryError:
        raise GeError("there is not enough memory to compile the model") from None


def _has_changed(given: object, source: Source, digest: str | None, request: Request | None) -> bool:
    """Whether weights that are read from their files late may differ from those that were hashed."""
    if not isinstance(given, str | os.PathLike | Source):
        return False
    if (beside := source.files_beside()) is None:
        return source.digest() != digest
    if request:
        return request.has_seen_a_change(beside)
    try:
        return not isinstance(given, Source) and read_source(given, for_cache=True).digest() != digest
    except GeError:
        return True


def _through_cache(
    source: Source,
    digest: str | None,
    has_changed: Callable[[], bool],
    options: Options,
    progress: Progress,
    request: Request | None = None,
) -> Model:
    passes, gears = UserPasses(options.debug), []
    if digest is not None and _extensions.any_in_use():
        gears = _type_gears(source, passes, options, progress)
        digest = passes.digest(digest, gears)
    key = None if digest is None else cache.key_of(digest, options.identity())
    beside = source.files_beside() if request else None
    if key is None or (model := cache.fetch(key, options.threads)) is None:
        image = _compile(gears or _type_gears(source, passes, options, progress), options, passes.debug, progress)
        model = Model.from_image(image, options.threads)
        if key is None or has_changed():
            return model
        cache.store(key, model)
    if request and beside is not None:
        request.remember(key, beside)
    return model


def _type_gears(source: Source, passes: UserPasses, options: Options, progress: Progress) -> list[TypedGraph]:
    done = count()

    def type_gear(shapes: Mapping[str, Shape]) -> TypedGraph:
        progress("reading the model", next(done), len(options.gears))
        return passes.typed(source, shapes, options.constants, options.outputs)

    return map_gears(type_gear, options.gears, source.declared_inputs())


def _compile(gears: Sequence[TypedGraph], options: Options, debug: DebugOptions, progress: Progress) -> Image:
    """One image with the code for each target."""
    weights = WeightPool(across_targets=len(options.targets) > 1)
    compile_for = partial(
        compile_graphs,
        [typed.graph for typed in gears],
        precision=options.precision,
        reuse_memory=options.reuse_memory,
        streams=options.streams,
        stream_labels=gears[0].stream_labels,
        state={**gears[0].state, **options.state},
        debug=debug,
        progress=progress,
        weights=weights,
    )
    listing = {"targets": [target.name for target in options.targets]}
    images = map(compile_for, options.targets)
    best, *others = (replace(image, gear_labels=options.gear_labels, info=image.info | listing) for image in images)
    return replace(best, weights=weights.weights, weight_bytes=weights.size, fallbacks=others)
