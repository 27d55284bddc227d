"""Compiling and running C and C++ programs."""

import functools
import os
import platform
import shlex
import shutil
import subprocess
from argparse import Namespace
from pathlib import Path

from ge.cli.config import config

ROOT = Path(__file__).parents[2]
PROGRAMS = Path(__file__).parent / "programs"
STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic"]


def configured(*flags):
    return shlex.split(config(Namespace(wanted=flags)))


def installed(flag):
    """One of the folders."""
    return Path(config(Namespace(wanted=[flag])))


def call(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, errors="replace", **options)
    assert result.returncode == 0, f"{result.stdout[-2000:]}\n{result.stderr[:6000]}"
    return result.stdout


def run(program, *arguments, cwd, **variables):
    """With nothing on the PATH, and no other variable than these."""
    return call(*_fixed_addresses(), program, *arguments, cwd=cwd, env={"PATH": str(cwd), **_inherited(), **variables})


def symbols(*arguments):
    return {line.split()[-1] for line in call("nm", *arguments).splitlines() if " " in line}


def _inherited():
    return {name: os.environ[name] for name in ("GE_CACHE_DIR", "LD_LIBRARY_PATH") if name in os.environ}


@functools.cache
def _fixed_addresses():
    """Older sanitizers cannot cope with the address randomisation of newer kernels."""
    command = [shutil.which("setarch"), platform.machine(), "-R"]
    return command if command[0] and subprocess.run([*command, "true"]).returncode == 0 else []
