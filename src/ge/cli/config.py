"""`ge config`: what a compiler needs to build a C or C++ program against the installed libraries."""

from __future__ import annotations

import argparse
import importlib.util
import shlex
from collections.abc import Callable
from pathlib import Path

from gecore.errors import GeError


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.set_defaults(command=config, wanted=None)
    for flag, (about, _) in _ANSWERS.items():
        parser.add_argument(flag, action="append_const", const=flag, dest="wanted", help=about)


def config(arguments: argparse.Namespace) -> str:
    """The answers in the order of the questions, on one line. Without any, the flags for compiling and linking."""
    # In an editable install, built files lie beside the extension and not beside this file.
    extension = importlib.util.find_spec("gecore.runtime._native")
    root = Path(extension.origin).parent if extension and extension.origin else None
    if root is None or not (root / "include/graph").is_dir():
        raise GeError("the C and C++ libraries are not built: install graph-engine again, with pip")
    return " ".join(_ANSWERS[flag][1](root) for flag in arguments.wanted or ("--cflags", "--libs"))


def _cflags(root: Path) -> str:
    """Programs for GE include many headers without their folders."""
    return shlex.join(f"-I{root / 'include' / folder}" for folder in ("", "ge", "graph", "parser"))


def _libs(root: Path) -> str:
    """The last three are for the static library."""
    names = ["eager_style_graph_builder_base", "es_all", "graph", "graph_base", "ge_compiler", "ge_runner"]
    names += ["fmk_onnx_parser", "fmk_parser", "ascendcl", "c_sec", "stdc++", "m", "pthread"]
    return shlex.join([f"-L{root / 'lib'}", f"-Wl,-rpath,{root / 'lib'}", *(f"-l{name}" for name in names)])


_ANSWERS: dict[str, tuple[str, Callable[[Path], str]]] = {
    "--cflags": ("the flags for compiling", _cflags),
    "--libs": ("the flags for linking, with the run-time search path", _libs),
    "--cmake-dir": ("the folder for find_package(ge), as ge_DIR", lambda root: str(root / "lib/cmake/ge")),
    "--include-dir": ("the folder of the headers", lambda root: str(root / "include")),
    "--lib-dir": ("the folder of the libraries", lambda root: str(root / "lib")),
}
