"""Which front end reads what a user gives."""

from __future__ import annotations

import importlib.util
import os
import sys

from onnx import ModelProto

from ge._files import is_compiled
from ge.graph import Graph as GraphHandle
from gecore.errors import GeError
from gecore.frontends import onnx
from gecore.frontends.air import reader as air_reader
from gecore.frontends.built.source import BuiltSource
from gecore.frontends.onnx import files as onnx_files
from gecore.frontends.onnx.digest import read_with_digest
from gecore.frontends.onnx.source import OnnxSource
from gecore.frontends.source import Source
from gecore.frontends.tensorflow import signs
from gecore.frontends.torch.archives import is_from_pytorch
from gecore.runtime.image import MAGIC
from gecore.runtime.model import open_for_inspection


def read_source(given: object, *, for_cache: bool = False) -> Source:
    """Recognises a model by its type or its content, never by its name. `for_cache` says that a digest is wanted."""
    if isinstance(given, GraphHandle):
        return BuiltSource(given._graph)
    if (source := _read_tensorflow(given)) is not None:
        return source
    if is_from_pytorch(given):
        return _read_pytorch(given)
    if isinstance(given, str | os.PathLike) and air_reader.is_air(os.fsdecode(given)):
        return BuiltSource(air_reader.read_file(os.fsdecode(given)))
    if isinstance(given, bytes | bytearray | memoryview) and air_reader.is_air(bytes(given)):
        return BuiltSource(air_reader.read_bytes(bytes(given)))
    given = check_source(given)
    return OnnxSource(*read_with_digest(given)) if for_cache else OnnxSource(onnx.read_model(given))


def read_signature(given: object, signature: object) -> Source:
    """A SavedModel, under one of its signatures."""
    if not isinstance(signature, str):
        raise GeError(f"signature must be a name, such as 'serving_default', not {signature!r}")
    if (source := _read_tensorflow(given, signature.strip())) is None:
        read_source(given)  # if it is no model at all, that matters more
        raise GeError("only a SavedModel has signatures to choose from")
    return source


def _read_tensorflow(given: object, signature: str | None = None) -> Source | None:
    if (module := sys.modules.get("ge.tensorflow")) is not None and isinstance(given, module.Function):
        given = given.tf_function
    if isinstance(given, os.PathLike):
        given = os.fsdecode(given)
    if isinstance(given, bytearray | memoryview):
        given = bytes(given) if signs.may_be_graph(bytes(given[: signs.HEAD_BYTES])) else None
    if isinstance(given, str | bytes) and signs.may_be_graph(given):
        from gecore.frontends.tensorflow.files import read_graph

        return read_graph(given, signature)
    if signs.may_be_live(given):
        from gecore.frontends.tensorflow.live import read_live

        return read_live(given, signature)
    return None


def _read_pytorch(given: object) -> Source:
    if "torch" not in sys.modules and importlib.util.find_spec("torch") is None:
        raise GeError("a .pt2 file is read with PyTorch, which is not installed: install graph-engine[torch]")
    from gecore.frontends.torch.exported import read_program

    return read_program(given)


def read_framework(path: str, framework: str) -> Source:
    """A file of the kind that atc's --framework names. ONNX files are often named .pb too, so 3 takes them."""
    if framework == "3":
        if (source := _read_tensorflow(path)) is not None:
            return source
        try:
            return OnnxSource(onnx.read_model(path))
        except GeError as error:
            raise GeError(str(error).replace("not an ONNX model", "not a TensorFlow graph")) from None
    return OnnxSource(onnx.read_model(path)) if framework == "5" else BuiltSource(air_reader.read_file(path))


def check_source(source: object) -> onnx_files.Source:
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
            f"cannot compile a {kind}: give an ONNX model, a .pb, a .pt2 or an .air, as a path or bytes, "
            "a SavedModel's folder, a Keras model, an onnx.ModelProto, a torch.export.ExportedProgram or a "
            "ge.graph.Graph"
        )
    return source
