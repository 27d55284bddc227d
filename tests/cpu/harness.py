"""Runs functions of the vector language on this machine, or under qemu-user for AArch64."""

import ctypes
import dataclasses
import mmap
import shutil
import struct
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from gecore.backends.cpu.language.vector import Emitter, Ptr
from gecore.backends.cpu.target import resolve_target
from gecore.backends.cpu.toolchain import build

HOST = resolve_target("native")
TARGETS = {name: resolve_target(name) for name in ("native", "x86-64-v2", "x86-64-v3", "x86-64-v4", "aarch64")}
# AVX-512's shapes and masks on AVX2's instructions: LLVM splits the vectors.
TARGETS["wide"] = dataclasses.replace(TARGETS["x86-64-v3"], vector_bytes=64, registers=32, has_masks=True)
on_every_target = pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS.keys())

_PAGE = 1 << 16  # the largest that Linux uses


def run(target, body, *arrays, others=None, optimise=True):
    """Builds `body(e, *pointers)` and runs it on the arrays, in place. Each array ends at a page that faults.

    For a target that cannot run here, the test is skipped once the code has compiled and linked.
    """
    e = Emitter(target, [Ptr] * len(arrays), None)
    body(e, *e.parameters)
    block = build({**(others or {}), "main": e.finish(optimise)}, target)
    if set(target.features) <= set(HOST.features):
        results = _run_here(block, arrays)
    elif target.architecture == "aarch64" and shutil.which("qemu-aarch64"):
        results = _run_under_qemu(block, arrays)
    else:
        needs = "qemu-aarch64" if target.architecture == "aarch64" else f"an {target.name} processor"
        pytest.skip(f"compiled and linked, but running takes {needs}")
    for array, result in zip(arrays, results):
        array[...] = np.frombuffer(result, array.dtype).reshape(array.shape)


def assert_same(actual, expected, what=""):
    """Equal values, NaN beside NaN, and zeros of the same sign."""
    assert actual.dtype == expected.dtype, what
    if actual.dtype.kind not in "biu":
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
        zeros = (expected == 0) & (actual == 0)
        np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]), f"zeros of {what}")
    np.testing.assert_array_equal(actual, expected, what)


def _whole_pages(size):
    return size + -size % _PAGE


def _address_of(memory):
    return ctypes.addressof(ctypes.c_char.from_buffer(memory))


def _protect(address, size, protection):
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(address), ctypes.c_size_t(size), protection) == 0


def _run_here(block, arrays):
    code = mmap.mmap(-1, len(block.code))
    code.write(block.code)
    _protect(_address_of(code), len(code), mmap.PROT_READ | mmap.PROT_EXEC)
    views, addresses = [], []
    for array in arrays:
        end = _whole_pages(array.nbytes)
        memory = mmap.mmap(-1, end + _PAGE)
        _protect(_address_of(memory) + end, _PAGE, 0)
        views.append(memoryview(memory)[end - array.nbytes : end])
        views[-1][:] = array.tobytes()
        addresses.append(_address_of(memory) + end - array.nbytes)
    ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * len(arrays))(_address_of(code) + block.offsets["main"])(*addresses)
    return views


def _run_under_qemu(block, arrays):
    """Wraps the block in a static executable that calls it and then writes the arrays to standard output."""
    segments, addresses = [(_PAGE * 64, block.code)], []
    for array in arrays:
        start = segments[-1][0] + _whole_pages(len(segments[-1][1])) + _PAGE
        padding = bytes(-array.nbytes % _PAGE)
        segments.append((start, padding + array.tobytes()))
        addresses.append(start + len(padding))

    def load(register, value):  # movz, movk
        return [0xD2800000 | (value & 0xFFFF) << 5 | register, 0xF2A00000 | (value >> 16) << 5 | register]

    def arguments(*values):
        return [word for register, value in enumerate(values) for word in load(register, value)]

    blr_x8, svc, write, exit_ = 0xD63F0100, 0xD4000001, 64, 93
    words = [*arguments(*addresses), *load(8, segments[0][0] + block.offsets["main"]), blr_x8]
    for address, array in zip(addresses, arrays):
        words += [*arguments(1, address, array.nbytes), *load(8, write), svc]
    words += [*arguments(0), *load(8, exit_), svc]
    segments.insert(0, (_PAGE * 32, struct.pack(f"<{len(words)}I", *words)))

    with tempfile.TemporaryDirectory() as folder:
        program = Path(folder, "program")
        program.write_bytes(_aarch64_executable(segments))
        program.chmod(0o700)
        output = subprocess.run(["qemu-aarch64", program], check=True, capture_output=True, cwd=folder).stdout
    ends = np.cumsum([array.nbytes for array in arrays])
    return [output[end - array.nbytes : end] for end, array in zip(ends, arrays)]


def _aarch64_executable(segments):
    """An ELF file that maps each (address, contents), and starts at the first."""
    entry = segments[0][0]
    headers = struct.pack("<16sHHIQQQI6H", b"\x7fELF\2\1\1", 2, 183, 1, entry, 64, 0, 0, 64, 56, len(segments), 0, 0, 0)
    contents = b""
    for address, data in segments:
        headers += struct.pack("<II6Q", 1, 7, _PAGE + len(contents), address, address, len(data), len(data), _PAGE)
        contents += data.ljust(_whole_pages(len(data)), b"\0")
    return headers.ljust(_PAGE, b"\0") + contents
