"""Programs that are built as a user builds them: against what is installed, with the flags of `ge config`."""

import ctypes
import re
import shutil
import sys

import numpy as np
import pytest

import ge
from c_api.toolchain import PROGRAMS, ROOT, STRICT, call, configured, installed, run
from ge.graph import Graph

LIBRARIES = "graph graph_base ge_compiler ge_runner ge_runner_v2 fmk_onnx_parser fmk_parser es_all es_math es_nn"
STATIC = "libeager_style_graph_builder_base_static.a"


def needed(binary):
    return set(re.findall(r"NEEDED.*\[lib(.+?)\.so", call("readelf", "-d", binary)))


def test_shape_ranges_from_cpp11_with_the_old_abi(tmp_path):
    """It finds Python by itself. The other standard and ABI link and run under the sanitizers."""
    (tmp_path / "all.cpp").write_text(
        "".join(f'#include "{PROGRAMS / name}"\n' for name in ("main.cpp", "offline.cpp"))
    )
    flags = call(sys.executable, "-m", "ge", "config", "--cflags", "--libs")
    command = f"c++ -std=c++11 -D_GLIBCXX_USE_CXX11_ABI=0 {' '.join(STRICT)} all.cpp {flags.strip()} -o program"
    call("sh", "-c", command, cwd=tmp_path)
    run(tmp_path / "program", "shape_ranges", cwd=tmp_path)


@pytest.mark.parametrize(("standard", "abi"), [("c++11", 1), ("c++20", 0)])
def test_all_headers_and_cases_compile(tmp_path, standard, abi):
    root = installed("--include-dir")
    headers = [*root.glob("*_ops*.h"), *root.glob("*/*.h"), root / "securec.h", *PROGRAMS.glob("*.cpp")]
    (tmp_path / "all.cpp").write_text(
        "".join(f'#include "{each}"\n' for each in sorted(headers) if "cases" not in each.name)
    )
    flags = [f"-std={standard}", f"-D_GLIBCXX_USE_CXX11_ABI={abi}", *STRICT, *configured("--cflags")]
    call("c++", *flags, "-fsyntax-only", tmp_path / "all.cpp")


@pytest.mark.parametrize("linking", ["dynamic", "static"])
def test_c99_builds_a_graph_with_symbolic_shapes(tmp_path, linking):
    libraries = (
        [installed("--lib-dir") / STATIC, "-lstdc++", "-pthread"] if linking == "static" else configured("--libs")
    )
    call(
        "cc",
        "-std=c99",
        *STRICT,
        PROGRAMS / "builder.c",
        *configured("--cflags"),
        *libraries,
        "-o",
        tmp_path / "program",
    )
    assert ("eager_style_graph_builder_base" in needed(tmp_path / "program")) == (linking == "dynamic")
    run(tmp_path / "program", cwd=tmp_path)

    model, x = ge.compile(tmp_path / "symbolic.air"), np.float32([[1, 2], [3, 4], [5, 6]])
    column, *constants = model.run([x, x])
    assert column.tolist() == [[24], [28], [32]]
    assert [(y.dtype, y.tolist()) for y in constants] == [
        (dtype, [1, 2, 12]) for dtype in ("i8", "i4", "u8", "u4", "f4")
    ]
    with pytest.raises(ge.GeError, match="input_1"):
        model.run([x, x[:1]])  # which would broadcast, were the two sizes not one symbol
    graph = Graph()
    graph.load_from_air(tmp_path / "symbolic.air")
    node = graph.find_node_by_name("input_0")
    attributes = [(graph.get_attr(key), node.get_attr(key), node.get_output_attr(key, 0)) for key in "isb"]
    assert attributes == [(1, 2, 3), ("g", "n", "t"), (True, False, True)]


def test_the_examples(tmp_path):
    """One compiles a model, and the other runs that with the C library alone."""
    call("c++", "-O2", *STRICT, ROOT / "examples/build_and_run.cpp", *configured(), "-o", tmp_path / "build_and_run")
    assert run(tmp_path / "build_and_run", cwd=tmp_path) == "12 0\n"
    np.float32([-1, 0]).tofile(tmp_path / "x.bin")
    folder = installed("--lib-dir")
    flags = [*configured("--cflags"), f"-L{folder}", f"-Wl,-rpath,{folder}", "-lacl_rt", "-lacl_mdl"]
    call("cc", *STRICT, ROOT / "examples/run_model.c", *flags, "-o", tmp_path / "run_model")
    run(tmp_path / "run_model", "layer.om", 3, "y.bin", "x.bin", cwd=tmp_path)
    assert np.fromfile(tmp_path / "y.bin", np.float32).tolist() == [0, 2]
    assert needed(folder / "libascendcl.so") <= {"c", "m", "dl", "pthread"}


def test_all_names_of_a_library_share_its_state():
    folder = installed("--lib-dir")
    first, *others = (ctypes.CDLL(str(folder / f"lib{name}.so")) for name in LIBRARIES.split())
    first.GeFail(b"shared")
    for library in others:
        library.GeLastError.restype = ctypes.c_char_p
        assert library.GeLastError() == b"shared"


@pytest.mark.skipif(not shutil.which("cmake"), reason="needs cmake")
def test_find_package(tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(f"""
        cmake_minimum_required(VERSION 3.16)
        project(user C)
        find_package(ge REQUIRED)
        add_executable(shared "{PROGRAMS}/builder.c")
        target_link_libraries(shared ge::ge)
        add_executable(static "{PROGRAMS}/builder.c")
        target_link_libraries(static ge::eager_style_graph_builder_base_static)""")
    call("cmake", "-S", tmp_path, "-B", tmp_path / "build", f"-Dge_DIR={installed('--cmake-dir')}")
    call("cmake", "--build", tmp_path / "build")
    for name in ("shared", "static"):
        run(tmp_path / "build" / name, cwd=tmp_path)
