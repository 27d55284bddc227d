import subprocess
import sys
import textwrap
from dataclasses import replace
from pathlib import Path
from platform import machine

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

from gecore.runtime.image import Image, TensorSpec, Weight
from gecore.runtime.model import Model

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def make_image(tmp_path_factory):
    """Makes an image around a function of entries.c. By default it takes int64[4] and returns a uint8 matrix."""
    library = tmp_path_factory.mktemp("entries") / "entries.so"
    flags = ["-O1", "-shared", "-fPIC", "-nostdlib", "-ffreestanding", "-fno-stack-protector", "-Wl,-z,defs"]
    include = HERE.parents[1] / "native" / "include"
    subprocess.run(["cc", *flags, "-I", include, HERE / "entries.c", "-o", library], check=True)
    with library.open("rb") as file:
        entries = {
            symbol.name: symbol["st_value"] for symbol in ELFFile(file).get_section_by_name(".dynsym").iter_symbols()
        }
    base = Image(
        architecture=machine(),
        features=(),
        code=library.read_bytes(),  # the linker gives code and constants the addresses of their file offsets
        entry=0,
        inputs=[TensorSpec("x", np.dtype(np.int64), (4,), ((4, 4),))],
        outputs=[TensorSpec("y", np.dtype(np.uint8), ("rows", "columns"), ((0, None), (0, None)))],
        faults=(),
        weights=[],
        weight_bytes=0,
        info={},
    )
    return lambda entry, **changes: replace(base, entry=entries[entry], **changes)


@pytest.fixture(scope="session")
def add_image(make_image):
    """y = pixels + bias, where the bias defaults to [1, 2, 3, 4]."""
    float32, ranges = np.dtype(np.float32), ((0, 100_000), (4, 4))
    return make_image(
        "add",
        inputs=[TensorSpec("pixels", float32, ("n", 4), ranges), TensorSpec("bias", float32, (4,), ((4, 4),), True)],
        outputs=[TensorSpec("y", float32, ("n", 4), ranges)],
        weights=[Weight(0, lambda: np.float32([1, 2, 3, 4]))],
        weight_bytes=16,
        info={"operators": 3, "kernels": 1, "streams": 1, "events": 0, "host_operators": [], "memory": None},
    )


@pytest.fixture(scope="session")
def run_script():
    """Runs Python code in a new process, which must end cleanly, and returns what it printed."""

    def run(script, *arguments, env=None):
        command = [sys.executable, "-c", textwrap.dedent(script), *arguments]
        result = subprocess.run(command, capture_output=True, text=True, timeout=120, env=env)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout.strip()

    return run


@pytest.fixture
def add(add_image):
    return Model.from_image(add_image, threads=2)
