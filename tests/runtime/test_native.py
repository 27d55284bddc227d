"""Builds and runs the C tests of the runtime under the sanitizers."""

import shutil
import subprocess
from pathlib import Path
from platform import machine

import pytest

NATIVE = Path(__file__).parents[2] / "native"


@pytest.mark.parametrize("sanitizers", ["thread", "address,undefined"])
def test_the_c_tests_pass(sanitizers, tmp_path):
    program = tmp_path / "runtime_test"
    flags = ["-std=c11", "-D_GNU_SOURCE", "-O1", "-g", "-Wall", "-Wextra", "-Werror", "-pthread"]
    flags += [
        f"-fsanitize={sanitizers}",
        "-fno-sanitize-recover=all",
        "-I",
        NATIVE / "include",
        "-I",
        NATIVE / "runtime",
    ]
    sources = [NATIVE / "tests" / "runtime_test.c", *sorted((NATIVE / "runtime").glob("*.c"))]
    subprocess.run(["cc", *flags, *sources, "-o", program], check=True)
    # Older sanitizers cannot cope with the address randomisation of newer kernels.
    fixed_addresses = ["setarch", machine(), "-R"]
    usable = shutil.which("setarch") and subprocess.run([*fixed_addresses, "true"]).returncode == 0
    command = [*fixed_addresses, program] if usable else [program]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
