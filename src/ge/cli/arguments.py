"""The command line."""

from __future__ import annotations

import argparse
import math
import re
from collections.abc import Callable, Sequence
from typing import NoReturn

import ge
from ge.cli import batch, commands, config, inspecting

_SHAPE_FLAGS = ("--input-shape", "--input_shape")


class UsageError(Exception):
    """A command line that makes no sense."""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message} (see `{self.prog} --help`)")


def parse_arguments(argv: Sequence[str]) -> argparse.Namespace:
    """The options, with the function to call on them as `command`."""
    words: list[str] = []
    for word in argv:
        if words and words[-1] in _SHAPE_FLAGS and re.match(r"-\d", word):  # argparse would take "-1,3" for a flag
            words[-1] += f"={word}"
        else:
            words.append(word)
    return _parser().parse_args(words)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="ge", description="Compile a model to native code, and run it.", allow_abbrev=False)
    parser.add_argument("--version", action="version", version=f"graph-engine {ge.__version__}")
    subparsers = parser.add_subparsers(metavar="COMMAND", required=True)

    def add_command(name: str, command: Callable[[argparse.Namespace], str], purpose: str) -> argparse.ArgumentParser:
        subparser = subparsers.add_parser(
            name, help=purpose, description=f"{purpose.capitalize()}.", allow_abbrev=False
        )
        subparser.set_defaults(command=command)
        sources = "an ONNX file, a .pb, a SavedModel, a .keras, a .pt2 or an .air"
        subparser.add_argument("model", metavar="MODEL", help=sources + ", or else an .om" * (name != "compile"))
        _add_compile_options(subparser)
        return subparser

    run = add_command("run", commands.run, "run a model once, on random inputs if none are given")
    run.add_argument("-o", "--output", metavar="OUT.npz", help="write the outputs here")
    _add_run_options(run)

    compile_ = add_command("compile", commands.compile_, "compile a model to an .om file")
    compile_.add_argument("-o", "--output", metavar="MODEL.om", required=True, help="the file to write")

    inspect = add_command("inspect", commands.inspect, "show a model's inputs, outputs, kernels and memory")
    inspect.add_argument("--json", action="store_true", help="print JSON")

    bench = add_command("bench", commands.bench, "time a model, on random inputs if none are given")
    bench.add_argument("--seconds", type=_duration, default=2.0, help="how long to keep running (default: 2)")
    bench.add_argument("--json", action="store_true", help="print JSON")
    bench.add_argument("--compare", action="store_true", help="race ONNX Runtime and OpenVINO, if installed")
    _add_run_options(bench)

    _add_inspecting_commands(add_command)
    batch.add_options(add_command("batch", commands.batch, "run a model over the rows of a table"), _whole_number(1))
    purpose = "print the flags for a C or C++ program"
    config.add_options(
        subparsers.add_parser("config", help=purpose, description=f"P{purpose[1:]}.", allow_abbrev=False)
    )
    return parser


def _add_inspecting_commands(add_command: Callable[..., argparse.ArgumentParser]) -> None:
    verify = add_command("verify", inspecting.verify, "compare a model with the reference, and trace any difference")
    verify.add_argument("--source", metavar="FILE", help="for an .om: what it was compiled from, with these options")
    verify.add_argument("--tolerance", type=_tolerance, metavar="ERROR", help="default: by the model's types")
    where = "for a small graph that shows a difference (default: ge-difference)"
    verify.add_argument("-o", "--output", metavar="FOLDER", default="ge-difference", help=where)
    verify.add_argument("--json", action="store_true", help="print JSON")
    _add_run_options(verify)

    profile = add_command("profile", inspecting.profile, "time each kernel, and hold it against this machine's limits")
    profile.add_argument("--seconds", type=_duration, default=1.0, help="how long to keep running (default: 1)")
    profile.add_argument("--top", type=_whole_number(0), default=30, metavar="N", help="rows to show, or 0 for all")
    profile.add_argument("--group", action="store_true", help="one row for all kernels that do the same work")
    profile.add_argument("--trace", metavar="TRACE.json", help="write the streams' timeline, for Perfetto")
    profile.add_argument("--json", action="store_true", help="print JSON, with all kernels")
    _add_run_options(profile)

    report = add_command("report", inspecting.report, "write one page with the graphs, profile, arena and passes")
    report.add_argument("-o", "--output", metavar="PAGE.html", default="report.html", help="default: report.html")
    report.add_argument("--seconds", type=_duration, default=1.0, help="how long to keep running (default: 1)")
    report.add_argument("--no-run", action="store_true", help="leave out the profile and the timeline")
    _add_run_options(report)

    dump = add_command("dump", inspecting.dump, "write graphs, kernels or tensors; by default all graphs and kernels")
    dump.add_argument("-o", "--output", metavar="FOLDER", required=True, help="where to write")
    dump.add_argument("--graphs", action="store_true", help="the graph after each stage, as text and as ONNX")
    code = "LLVM IR and assembly of the kernels of these numbers or source nodes; of all, if none follows"
    dump.add_argument("--kernels", action="extend", nargs="*", metavar="NAME", help=code)
    arrays = "tensors or nodes' results, as .npy; a name may hold * and ?"
    dump.add_argument("--tensors", action="extend", nargs="+", metavar="NAME", help=arrays)
    _add_run_options(dump)


def _add_run_options(parser: argparse.ArgumentParser) -> None:
    files = parser.add_mutually_exclusive_group()
    files.add_argument("--input", action="append", type=_assignment, metavar="NAME=FILE.npy", help="one input")
    files.add_argument("--inputs", metavar="FILE.npz", help="all inputs, by name")
    parser.add_argument("--seed", type=_whole_number(0), default=0, metavar="N", help="of random inputs (default: 0)")
    parser.add_argument("--threads", type=_whole_number(1), metavar="N", help="default: all that the process may use")


def _add_compile_options(parser: argparse.ArgumentParser) -> None:
    """Each is None unless given. The underscored spellings are atc's."""
    group = parser.add_argument_group("compile options")
    group.add_argument(
        *_SHAPE_FLAGS, metavar="SHAPES", help='as in "x:1~8,3,-1;y:4"; for an .om, the shapes of the random inputs'
    )
    gears = group.add_mutually_exclusive_group()
    gears.add_argument("--dynamic-dims", "--dynamic_dims", metavar="GEARS", help='a number for each -1: "1,16;8,128"')
    gears.add_argument("--dynamic-batch-size", "--dynamic_batch_size", metavar="GEARS", help='as in "1,4,8"')
    gears.add_argument("--dynamic-image-size", "--dynamic_image_size", metavar="GEARS", help='as in "224,224;448,448"')
    group.add_argument("--signature", metavar="NAME", help="which of a SavedModel's signatures to compile")
    group.add_argument("--outputs", action="extend", nargs="+", metavar="NAME", help="the tensors to return")
    group.add_argument(
        "--constant", action="append", type=_assignment, metavar="NAME=FILE.npy", help="fix an input at compile time"
    )
    group.add_argument("--target", help="native (the default), x86-64-v2, x86-64-v3, x86-64-v4, aarch64 or cuda")
    group.add_argument("--precision", choices=["bf16", "int8-weights", "int4-weights"], help="trade accuracy for speed")
    group.add_argument("--streams", type=_whole_number(1), metavar="N", help="the most streams to run side by side")
    group.add_argument("--no-reuse-memory", action="store_true", default=None, help="give each tensor its own bytes")
    group.add_argument("--no-cache", action="store_true", help="neither read nor write the cache of compiled models")


def _assignment(text: str) -> str:
    if "=" not in text:
        raise argparse.ArgumentTypeError(f"expected NAME=FILE.npy, but found {text!r}")
    return text


def _whole_number(lowest: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if not text.strip().isdecimal() or int(text) < lowest:
            raise argparse.ArgumentTypeError(f"expected a whole number from {lowest}, but found {text!r}")
        return int(text)

    return whole_number


def _number(meaning: str) -> Callable[[str], float]:
    def number(text: str) -> float:
        try:
            if 0 <= float(text) < math.inf:
                return float(text)
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {meaning}, but found {text!r}")

    return number


_duration, _tolerance = _number("a number of seconds"), _number("a number from 0, such as 1e-3")
