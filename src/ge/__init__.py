"""Compiles a machine-learning model to one file of native code, and runs it.

    model = ge.compile("model.onnx", input_shape="image:1~8,3,224,224")
    [logits] = model.run({"image": images})
    model.save("model.om")
    model = ge.load("model.om")

Importing this package, loading a model and running it leave the compiler, LLVM and onnx unimported.
"""

from __future__ import annotations

import importlib
import os
import warnings
from typing import TYPE_CHECKING

from gecore.errors import GeError
from gecore.runtime.image import TensorSpec
from gecore.runtime.model import Model, Summary, load
from gecore.runtime.model import thread_count as _thread_count

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from typing import SupportsIndex

    import numpy.typing as npt
    import onnx

    from ge import allocator as allocator
    from ge import batch as batch
    from ge import custom_op as custom_op
    from ge import distributed as distributed
    from ge import error as error
    from ge import es as es
    from ge import ge_global as ge_global
    from ge import graph as graph
    from ge import onnx_backend as onnx_backend
    from ge import passes as passes
    from ge import runtime as runtime
    from ge import session as session
    from ge import targets as targets
    from ge import tensorflow as tensorflow
    from ge import torch as torch
    from ge import utils as utils
    from ge._inspection import Profile as Profile
    from ge._inspection import Verification as Verification
    from ge._inspection import dump as dump
    from ge._inspection import profile as profile
    from ge._inspection import report as report
    from ge._inspection import verify as verify
    from ge._ort import *  # noqa: F403
    from gecore.passes import DebugOptions as DebugOptions

    _Size = SupportsIndex | str | Sequence[SupportsIndex | None] | None

__version__ = "0.1.0"
__all__ = ["GeError", "Model", "Summary", "TensorSpec", "__version__", "compile", "load"]
_SUBMODULES = (
    "allocator",
    "batch",
    "custom_op",
    "distributed",
    "error",
    "es",
    "ge_global",
    "graph",
    "offline_compile",
    "onnx_backend",
    "passes",
    "runtime",
    "session",
    "targets",
    "tensorflow",
    "torch",
    "utils",
)
_ONNX_RUNTIME = (
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "set_default_logger_severity",
)
_INSPECTION = ("Profile", "Verification", "dump", "profile", "report", "verify")


def compile(
    source: str | os.PathLike[str] | bytes | onnx.ModelProto | graph.Graph | object,
    input_shape: str | Mapping[str, Sequence[_Size]] | None = None,
    dynamic_dims: str | Sequence[Sequence[int]] | None = None,
    outputs: Sequence[str] | None = None,
    constants: Mapping[str, npt.ArrayLike] | None = None,
    precision: str | None = None,
    target: str | Sequence[str] = "native",
    streams: int | None = None,
    reuse_memory: bool = True,
    cache: bool = True,
    *,
    dynamic_batch_size: str | Sequence[int] | None = None,
    dynamic_image_size: str | Sequence[Sequence[int]] | None = None,
    state: Mapping[str, str] | None = None,
    debug: DebugOptions | None = None,
    threads: int | None = None,
    signature: str | None = None,
) -> Model:
    """Compiles an ONNX model or a GE graph to native code. Raises GeError for any fault in the model or the options.

    Args:
        source: the path or the bytes of an .onnx, .pb, .air or .pt2 file, a SavedModel's folder, a ModelProto, an
            ExportedProgram, a Keras model, a `tf.function` or a `ge.graph.Graph`.
        input_shape: as in "x:8~20,3,5,-1;y:4" or {"x": ((8, 20), 3, 5, -1), "y": (4,)}. A range includes both ends,
            and -1 is any size. Inputs that are not listed keep the shapes that the model declares.
        dynamic_dims: 2 to 100 gears, as in "1,16;8,128", each with one number for every -1 of `input_shape`.
            The model then takes only these shapes, and has code specialised for each.
        outputs: the names of the tensors to return, in place of the model's outputs.
        constants: inputs that are fixed at compile time.
        precision: None computes in the model's own types. "bf16" rounds the operands of products to bfloat16, and
            sums in float32. "int8-weights" and "int4-weights" store the weights of matrix products in so many bits.
            On a GPU, "fp16" and "tf32" round the operands likewise.
        target: "native", "x86-64-v2", "x86-64-v3", "x86-64-v4" or "aarch64". With a list of them the model holds
            code for each, and loading chooses the best that the machine can run. Extensions for dot products may
            follow a name, as in "x86-64-v4+vnni+bf16+amx", "x86-64-v3+vnni" and "aarch64+dotprod+bf16".
            "cuda" is this machine's NVIDIA GPU, and "cuda:sm_90" names one.
        streams: the most streams that may run side by side. None lets the scheduler choose.
        reuse_memory: whether tensors that are never alive together share their bytes.
        cache: whether to look for the result on disk, and to keep it there.
        dynamic_batch_size: gears for axis 0, as in "1,4,8".
        dynamic_image_size: gears for height and width, as in "224,224;448,448".
        state: outputs that become inputs of the next run, as in {"present": "past"}. Both then stay inside the
            model, starting as zeros with each open size at its least, until `Model.reset`.
        debug: a `ge.DebugOptions`, to look inside the compiler or switch parts of it off. It bypasses the cache.
        threads: how many run the model, as in `ge.load`.
        signature: which of a SavedModel's signatures to compile. By default "serving_default", or the only one.
    """
    arguments = {name: value for name, value in locals().items() if name not in ("source", "threads")}
    from ge._repeats import Request

    _thread_count(threads)
    dumping = os.environ.get("DUMP_GE_GRAPH", "").strip() not in ("", "0")
    is_repeatable = cache is True and not dumping and "cuda" not in str(target).lower()  # its key knows no GPU
    request = Request.of(source, arguments) if is_repeatable else None
    if request and (model := request.recall(threads)):
        return _with_warnings(model) if precision else model

    from ge import _compilation, _options, _sources
    from gecore.frontends.gears import gear_labels, shapes_of_gears
    from gecore.frontends.input_shapes import read_input_shapes

    if dumping:
        debug = _options.with_dumps(_options.read_debug(debug))
    options = _options.Options(
        gears=shapes_of_gears(read_input_shapes(input_shape), dynamic_dims, dynamic_batch_size, dynamic_image_size),
        targets=_options.read_targets(target),
        precision=_options.read_precision(precision),
        outputs=_options.read_outputs(outputs),
        constants=_options.read_constants(constants),
        reuse_memory=_options.read_switch("reuse_memory", reuse_memory),
        streams=_options.read_streams(streams),
        state=_options.read_state(state),
        debug=_options.read_debug(debug),
        gear_labels=gear_labels(dynamic_batch_size, dynamic_image_size),
        threads=threads,
    )
    use_cache = _options.read_switch("cache", cache) and debug is None
    given = source if signature is None else _sources.read_signature(source, signature)
    return _with_warnings(_compilation.compile_source(given, options, use_cache, request))


def _with_warnings(model: Model) -> Model:
    """The model keeps what the compiler had to say of its options, so that one from the cache says it too."""
    for message in model.info.get("warnings", ()):
        warnings.warn(message, stacklevel=3)
    return model


if not TYPE_CHECKING:  # or else type checkers would accept any name in this module

    def __getattr__(name: str) -> object:
        if name in _SUBMODULES:
            return importlib.import_module(f"ge.{name}")
        if name in _INSPECTION:
            return getattr(importlib.import_module("ge._inspection"), name)
        if name == "DebugOptions":
            return importlib.import_module("gecore.passes").DebugOptions
        if name in _ONNX_RUNTIME:
            return getattr(importlib.import_module("ge._ort"), name)
        raise AttributeError(f"module 'ge' has no attribute {name!r}")
