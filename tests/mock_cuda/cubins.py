"""What the driver learns from a cubin, read from its ELF sections."""

import ctypes
import io
import struct
from dataclasses import dataclass

from elftools.elf.elffile import ELFFile

from gecore.runtime.image import DeviceKernel

_PARAMETER, _REQUIRED_THREADS, _SIZED_VALUE = 0x17, 0x10, 4  # the first two are attributes in .nv.info
_UNCOMPILED = b"uncompiled "


@dataclass(frozen=True)
class Facts:
    name: str
    threads: int | None = None
    parameter_sizes: tuple[int, ...] | None = None


def uncompiled(source):
    """A kernel with a note in place of its cubin, for tests that need only the interpreter."""
    return DeviceKernel(source.name, _UNCOMPILED + source.name.encode(), 32 * source.warps, 0, len(source.parameters))


def facts_at(address):
    """The image is a string of the .om, so its length stands before it."""
    return facts_of(ctypes.string_at(address, ctypes.c_int64.from_address(address - 8).value))


def facts_of(cubin):
    if cubin.startswith(_UNCOMPILED):
        return Facts(cubin.removeprefix(_UNCOMPILED).decode())
    [section] = [each for each in ELFFile(io.BytesIO(cubin)).iter_sections() if each.name.startswith(".nv.info.")]
    data, at, sizes, threads = section.data(), 0, {}, None
    while at < len(data):
        form, attribute, length = struct.unpack_from("<BBH", data, at)
        if attribute == _PARAMETER:
            _, place, _, flags = struct.unpack_from("<IHHI", data, at + 4)
            sizes[place] = flags >> 18
        if attribute == _REQUIRED_THREADS:
            threads = struct.unpack_from("<I", data, at + 4)[0]
        at += 4 + (length if form == _SIZED_VALUE else 0)
    return Facts(section.name.removeprefix(".nv.info."), threads, tuple(sizes[place] for place in range(len(sizes))))
