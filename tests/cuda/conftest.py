"""The GPU of these tests is the mock of tests/mock_cuda or, with GE_TEST_GPU=1, this machine's own."""

import ctypes.util
import gc
import importlib.util
import os

import pytest

from gecore.backends.cuda import toolchain
from gecore.backends.cuda.target import resolve_cuda_target
from gecore.runtime import _native

ON_A_GPU = os.environ.get("GE_TEST_GPU") == "1"
ALWAYS_COMPILES = os.environ.get("GE_TEST_CUBINS") == "1"


@pytest.fixture(scope="session")
def triton(tmp_path_factory):
    if importlib.util.find_spec("triton") is None:
        pytest.skip("Triton is not installed")
    with pytest.MonkeyPatch.context() as patch:
        if "TRITON_CACHE_DIR" not in os.environ:
            patch.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
        yield


@pytest.fixture(scope="session")
def _mock_driver(triton, tmp_path_factory):
    if ON_A_GPU or ctypes.util.find_library("cuda"):
        pytest.skip("the mock driver cannot stand beside a real one: make test-gpu uses that")
    from mock_cuda.driver import Driver

    return Driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture
def driver(_mock_driver, monkeypatch, request, tmp_path):
    """The mock. Kernels are compiled only for a test that is marked `cubins`, since the interpreter takes source."""
    from mock_cuda.cubins import uncompiled

    build, compiles = toolchain.build, ALWAYS_COMPILES or request.node.get_closest_marker("cubins")

    def build_and_note(sources, target, progress=None):
        kernels = build(sources, target, progress) if compiles else list(map(uncompiled, sources))
        _mock_driver.sources |= {source.name: (source, kernel) for source, kernel in zip(sources, kernels)}
        return kernels

    monkeypatch.setattr(toolchain, "build", build_and_note)
    monkeypatch.setenv("GE_CACHE_DIR", str(tmp_path / "cache"))
    _mock_driver.reset()
    yield _mock_driver
    gc.collect(1)
    _mock_driver.memory.freed.clear()
    assert not _mock_driver.breaches, "\n".join(_mock_driver.breaches[:2])
    assert not _mock_driver._contexts, "a context was left current"


@pytest.fixture
def real_gpu(triton):
    if not ON_A_GPU:
        pytest.skip("this needs a GPU: run make test-gpu")
    if _native.cuda_capability(0) is None:
        pytest.skip("this machine has no NVIDIA driver, or no GPU")


@pytest.fixture
def gpu(request):
    """The target of whichever GPU there is."""
    request.getfixturevalue("real_gpu" if ON_A_GPU else "driver")
    return resolve_cuda_target("cuda")
