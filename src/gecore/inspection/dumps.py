"""Files that show what the compiler has made: graphs, kernels and tensors."""

from __future__ import annotations

import fnmatch
import itertools
import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from google.protobuf import text_format
from onnx import ModelProto

from gecore.backends.cpu import toolchain
from gecore.backends.cpu.library import Library
from gecore.errors import GeError, nearest
from gecore.frontends.built import dumps as built_dumps
from gecore.frontends.built.lifting import UniqueNames
from gecore.inspection.compilation import Arrays
from gecore.inspection.dump_files import write_dump
from gecore.inspection.onnx_view import SHOWN_ELEMENTS, as_onnx
from gecore.inspection.profile import show_sizes
from gecore.ir.graph import Graph, Level, Value
from gecore.ir.text import show
from gecore.passes.debug import DebugOptions
from gecore.planning.plan import Launch
from gecore.planning.work import work_of
from gecore.runtime.archives import write_array
from gecore.runtime.files import make_folder, replace_atomically, write_text

_LONGEST_NAME = 120
_sources_dumped = 0


def dumping_graphs(debug: DebugOptions) -> DebugOptions:
    """The options, with each stage's graph written where GE writes its dumps, and named as those are."""

    def dump(stage: str, graph: Graph) -> None:
        global _sources_dumped
        _sources_dumped += stage == "source"
        (text, model), number = _views(graph), _sources_dumped - 1
        write_dump(text, "text", number, _file_name(stage))
        write_dump(text_format.MessageToString(model), "onnx", number, _file_name(stage))
        debug.show(stage, graph)

    return replace(debug, dump=dump)


def graph_writer(folder: Path, paths: list[str]) -> Callable[[str, Graph], None]:
    """For `DebugOptions.dump`. It adds the files that it writes to `paths`."""
    numbers = itertools.count()

    def dump(stage: str, graph: Graph) -> None:
        (text, model), stem = _views(graph), f"{make_folder(folder)}/{next(numbers):02}_{_file_name(stage)}"
        write_text(f"{stem}.txt", text)
        with replace_atomically(f"{stem}.onnx") as file:
            file.write(model.SerializeToString())
        paths.extend([f"{stem}.txt", f"{stem}.onnx"])

    return dump


def _views(graph: Graph) -> tuple[str, ModelProto]:
    if graph.level is Level.BUILT:
        return built_dumps.readable(graph), built_dumps.as_onnx(graph)
    return show(graph, SHOWN_ELEMENTS), as_onnx(graph)


def choose_kernels(library: Library, wanted: Sequence[str]) -> list[int]:
    """The kernels of these numbers, and those that compute nodes of these names or patterns."""
    launches = enumerate(library.catalogue.launches)
    kernels = {number: names for number, (step, names, _) in launches if isinstance(step, Launch)}
    known, chosen = [name for names in kernels.values() for name in names], set[int]()
    for each in wanted:
        nodes = set(_matching(each, known))
        found = {number for number, names in kernels.items() if each in ("*", str(number)) or nodes & set(names)}
        if not found and each != "*":
            raise GeError(f"no kernel has the number '{each}', or computes a node of that name{nearest(each, known)}")
        chosen |= found
    return sorted(chosen)


def write_kernels(folder: Path, library: Library, numbers: Sequence[int]) -> list[str]:
    """Each distinct function's LLVM IR and assembly, and an index from kernels to those."""
    make_folder(folder)
    index, functions, works = [], dict[str, None](), library.catalogue.works()
    for number in numbers:
        step, names, place = library.catalogue.launches[number]
        assert isinstance(step, Launch)
        name, work = works[place]["function"], work_of(step.kernel)
        index.append(f"{number}\t{name}\t{work.kind}\t{show_sizes(work.sizes)}\t{', '.join(map(ascii, names))}\n")
        functions[name] = None
    paths, codes = [], {name: code for code, name in library.names.items()}
    for name in functions:
        for suffix, text_of in (".ll", toolchain.llvm_ir), (".s", toolchain.assembly):
            paths.append(str(folder / f"{name}{suffix}"))
            write_text(paths[-1], text_of(codes[name], library.target))
    write_text(folder / "index.tsv", "".join(["kernel\tfunction\tkind\tshape\tnodes\n", *index]))
    return [str(folder / "index.tsv"), *paths]


def choose_tensors(source: Graph, wanted: Sequence[str]) -> dict[str, Value]:
    """The tensors of these names or patterns, and the results of the nodes of such names."""
    results = [y for node in source for y in node.outputs if y.name]
    tensors = {x.name: x for x in (*source.inputs, *results)} | dict(zip(source.output_names, source.outputs))
    chosen: dict[str, Value] = {}
    for each in wanted:
        found = {name: tensors[name] for name in _matching(each, tensors)}
        if each not in found:  # a pattern leaves the weights out
            found = {name: x for name, x in found.items() if x.producer is None or x.producer.inputs}
            nodes = set(_matching(each, (node.name for node in source if node.inputs)))
            found |= {y.name: y for y in results if y.producer and y.producer.inputs and y.producer.name in nodes}
        if not found:
            hint = nearest(each, [*tensors, *(node.name for node in source)])
            raise GeError(f"outside its branches and loops, the model computes no tensor or node '{each}'{hint}")
        chosen |= found
    return chosen


def write_tensors(folder: Path, arrays: Arrays) -> list[str]:
    """An .npy for each, and an index from names to files."""
    make_folder(folder)
    unique = UniqueNames()
    files = {name: f"{unique.take(_file_name(name))}.npy" for name in arrays}
    for name, array in arrays.items():
        write_array(folder / files[name], array)
    rows = [f"{files[name]}\t{array.dtype}{list(array.shape)}\t{name!a}\n" for name, array in arrays.items()]
    write_text(folder / "index.tsv", "".join(["file\ttype\ttensor\n", *rows]))
    return [os.path.join(folder, name) for name in ("index.tsv", *files.values())]


def _matching(pattern: str, names: Iterable[str]) -> list[str]:
    """A name that exists means itself, whatever characters it has."""
    names = list(names)
    return [pattern] if pattern in names else [name for name in names if fnmatch.fnmatchcase(name, pattern)]


def _file_name(name: str) -> str:
    """A name from a model, made safe: it cannot leave its folder, hide, or pass for an option."""
    return re.sub(r"[^A-Za-z0-9_.-]+", "_", name)[-_LONGEST_NAME:].lstrip("._-") or "_"
