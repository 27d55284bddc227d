"""What only a process of its own shows: imports, signals, pipes and terminals."""

import os
import pty
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest

import ge
from api.samples import dense, floats

ROOT = Path(__file__).parents[2]
SCRIPTS = Path(sys.executable).parent


def python(code, **options):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True, **options).stdout


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(dense(), "dense.onnx")
    ge.compile(dense()).save("dense.om")
    np.save("x.npy", floats(2, 64))


@pytest.mark.parametrize(
    "use",
    [
        "import ge, numpy; assert ge.load('dense.om').run([numpy.load('x.npy')])[0].shape == (2, 96)",
        "from ge.cli import main; assert main(['run', 'dense.om', '--input', 'x=x.npy', '-o', 'y.npz']) == 0",
        "from ge.cli import main; assert main(['run', 'dense.om', '--input-shape', 'x:2,64']) == 0",
        "from ge.cli import main; assert main(['inspect', 'dense.om']) == 0",
    ],
)
def test_using_an_om_imports_no_compiler(use):
    modules = python(f"{use}; import sys; print(*sys.modules)").splitlines()[-1].split()
    assert "gecore.runtime" in modules
    assert not {"llvmlite", "onnx", "google.protobuf", "rich", "gecore.compiler", "gecore.ops"} & set(modules)


def test_the_onnx_backend_is_an_attribute():
    assert python("import ge; print(ge.onnx_backend.supports_device('CPU'), hasattr(ge, 'other'))") == "True False\n"


@pytest.mark.parametrize("command", [[SCRIPTS / "ge"], [sys.executable, "-m", "ge"]])
def test_the_command_gives_its_status(command):
    for words, status in ((["run", "dense.om"], 0), (["--help"], 0), (["run", "absent.om"], 1), (["run"], 2)):
        assert subprocess.run([*command, *words], capture_output=True).returncode == status


def test_a_broken_pipe_is_one_message():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        result = subprocess.run([SCRIPTS / "ge", "inspect", "dense.om"], stdout=pipe, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (1, "ge: error: cannot write to standard output: Broken pipe\n")


def test_ctrl_c_is_one_message():
    os.mkfifo("pipe.npy")
    # A shell starts its background jobs with SIGINT ignored, and their children inherit that.
    code = "import signal, sys, ge.cli; signal.signal(2, signal.default_int_handler); sys.exit(ge.cli.main())"
    command = [sys.executable, "-c", code, "bench", "dense.om", "--input", "x=pipe.npy", "--seconds", "60"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        Path("pipe.npy").write_bytes(Path("x.npy").read_bytes())  # waits until the command is under way
        process.send_signal(signal.SIGINT)
        assert (*process.communicate(), process.returncode) == ("", "ge: error: interrupted\n", 1)


@pytest.mark.parametrize(("quiet_seconds", "is_shown"), [(0, True), (3600, False)])
def test_progress_shows_on_a_terminal_once_a_compile_is_long(quiet_seconds, is_shown):
    code = f"import ge._progress; ge._progress.QUIET_SECONDS = {quiet_seconds}; ge.compile('dense.onnx', cache=False)"
    screen, terminal = pty.openpty()
    environment = os.environ | {"TERM": "xterm", "TTY_COMPATIBLE": "1", "TTY_INTERACTIVE": "1"}
    with subprocess.Popen(
        [sys.executable, "-c", code], stdout=subprocess.PIPE, stderr=terminal, env=environment
    ) as job:
        os.close(terminal)
        shown = b""
        with suppress(OSError):  # reading fails once the other end is closed
            while piece := os.read(screen, 4096):
                shown += piece
        os.close(screen)
        assert (job.stdout.read(), job.wait()) == (b"", 0)
    assert b"compiling kernels" in shown if is_shown else shown == b""


def test_the_demo_checks_its_answer():
    result = subprocess.run([sys.executable, ROOT / "examples" / "demo.py"], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "matches the reference" in " ".join(result.stdout.split())


def test_imports_point_down():
    result = subprocess.run([SCRIPTS / "lint-imports", "--no-cache"], cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
