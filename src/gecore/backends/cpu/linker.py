"""Links LLVM's ELF objects into one flat block that runs at any page-aligned address."""

from __future__ import annotations

import dataclasses
import struct
from collections.abc import Callable, Sequence
from typing import NamedTuple

_SECTION_HEADER = struct.Struct("<IIQQQQIIQQ")
_SYMBOL = struct.Struct("<IBBHQQ")
_RELOCATION = struct.Struct("<QIIq")
_SHT_SYMTAB, _SHT_RELA = 2, 4
_SHF_WRITE, _SHF_ALLOC = 1, 2
_SHN_UNDEF = 0
_STB_GLOBAL = 1
# Every section starts a cache line, so how a loop lies in the cache does not depend on earlier objects.
_SECTION_ALIGNMENT = 64


@dataclasses.dataclass(frozen=True)
class Block:
    """Code and constants, which are never written to. On AArch64 they must be mapped at a multiple of 4 KiB."""

    code: bytes
    offsets: dict[str, int]  # of each function


class LinkError(RuntimeError):
    """Generated code needs something that a block cannot hold. This is a fault of the compiler."""


class _Section(NamedTuple):
    name: int
    kind: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class _Symbol(NamedTuple):
    name: str
    is_global: bool
    section: int
    value: int


class _Object:
    """The few parts of a 64-bit little-endian relocatable file that linking needs."""

    def __init__(self, image: bytes) -> None:
        self._image = image
        (table,) = struct.unpack_from("<Q", image, 0x28)
        (count,) = struct.unpack_from("<H", image, 0x3C)
        headers = image[table : table + count * _SECTION_HEADER.size]
        self.sections = [_Section(*fields) for fields in _SECTION_HEADER.iter_unpack(headers)]
        symbols = next(section for section in self.sections if section.kind == _SHT_SYMTAB)
        names = self.contents(self.sections[symbols.link])
        self.symbols = [
            _Symbol(names[name : names.index(0, name)].decode(), info >> 4 == _STB_GLOBAL, section, value)
            for name, info, _, section, value, _ in _SYMBOL.iter_unpack(self.contents(symbols))
        ]
        self.placed: dict[int, int] = {}  # section number -> offset in the block

    def contents(self, section: _Section) -> bytes:
        return self._image[section.offset : section.offset + section.size]


def link(objects: Sequence[bytes], architecture: str) -> Block:
    """Lays the objects' sections end to end and resolves the references between them."""
    code = bytearray()
    offsets: dict[str, int] = {}
    files = [_Object(image) for image in objects]
    for file in files:
        _place(file, code)
        for symbol in file.symbols:
            if symbol.is_global and symbol.section != _SHN_UNDEF:
                offsets[symbol.name] = file.placed[symbol.section] + symbol.value

    undefined = {symbol.name for file in files for symbol in file.symbols if symbol.is_global} - offsets.keys()
    if undefined:
        raise LinkError(f"generated code refers to {', '.join(sorted(undefined))}, which the block does not define")
    for file in files:
        _relocate(file, code, offsets, _PATCHERS[architecture])
    return Block(bytes(code), offsets)


def _place(file: _Object, code: bytearray) -> None:
    for number, section in enumerate(file.sections):
        if not section.flags & _SHF_ALLOC:
            continue
        if section.flags & _SHF_WRITE:
            raise LinkError("generated code has writable data")
        code += bytes(-len(code) % max(section.alignment, _SECTION_ALIGNMENT))
        file.placed[number] = len(code)
        code += file.contents(section)


def _relocate(
    file: _Object, code: bytearray, offsets: dict[str, int], patch: Callable[[int, int, int, int], int]
) -> None:
    for section in file.sections:
        if section.kind != _SHT_RELA or section.info not in file.placed:
            continue
        for offset, kind, number, addend in _RELOCATION.iter_unpack(file.contents(section)):
            symbol = file.symbols[number]
            base = offsets[symbol.name] if symbol.is_global else file.placed[symbol.section] + symbol.value
            place = file.placed[section.info] + offset
            (word,) = struct.unpack_from("<I", code, place)
            struct.pack_into("<I", code, place, patch(kind, word, place, base + addend))


def _signed_field(value: int, bits: int) -> int:
    if not -(1 << (bits - 1)) <= value < 1 << (bits - 1):
        raise LinkError("the generated code is too large for its relative addresses")
    return value & ((1 << bits) - 1)


_X86_PC32, _X86_PLT32 = 2, 4


def _patch_x86_64(kind: int, word: int, place: int, destination: int) -> int:
    if kind not in (_X86_PC32, _X86_PLT32):
        raise LinkError(f"x86-64 relocation {kind} is not supported")
    return _signed_field(destination - place, 32)


_ARM_PREL32, _ARM_ADR_PREL_PG_HI21, _ARM_JUMP26, _ARM_CALL26 = 261, 275, 282, 283
# ADD_ABS_LO12_NC and LDST{8,16,32,64,128}_ABS_LO12_NC, with the log2 of the unit that their offsets count in.
_ARM_PAGE_OFFSET_SHIFTS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}


def _patch_aarch64(kind: int, word: int, place: int, destination: int) -> int:
    if kind == _ARM_PREL32:
        return _signed_field(destination - place, 32)
    if kind in (_ARM_JUMP26, _ARM_CALL26):
        return word | _signed_field((destination - place) >> 2, 26)
    if kind == _ARM_ADR_PREL_PG_HI21:
        pages = _signed_field((destination >> 12) - (place >> 12), 21)
        return word | (pages & 3) << 29 | (pages >> 2) << 5
    if kind in _ARM_PAGE_OFFSET_SHIFTS:
        return word | ((destination & 0xFFF) >> _ARM_PAGE_OFFSET_SHIFTS[kind]) << 10
    raise LinkError(f"AArch64 relocation {kind} is not supported")


_PATCHERS = {"x86_64": _patch_x86_64, "aarch64": _patch_aarch64}
