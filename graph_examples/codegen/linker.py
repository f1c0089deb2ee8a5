"""Links LLVM's ELF objects into this process, so that a warm start need not load LLVM itself."""

import ctypes
import mmap
import os
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from graph_examples.support.rounding import round_up

_SYMTAB, _RELA = 2, 4  # Types of section.
_WRITE, _ALLOC = 1, 2  # Their flags.
_GLOBAL = 1
_AARCH64 = 183
_LINE_BYTES = 64
# A jump to the address in the next eight bytes, which reaches the C library from anywhere.
_ARM_STUB = bytes.fromhex("50000058 00021fd6")  # ldr x16, 8; br x16
_X86_STUB = bytes.fromhex("ff2502000000 cccc")  # jmp *2(%rip)
_STUB_BYTES = 16

# Relocations. The two architectures' numbers do not meet.
_RELATIVE_32 = (2, 4, 261)  # R_X86_64_PC32, R_X86_64_PLT32, R_AARCH64_PREL32
_ABSOLUTE_64 = (1, 257)  # R_X86_64_64, R_AARCH64_ABS64
_PAGE = 275  # R_AARCH64_ADR_PREL_PG_HI21
_BRANCHES = (282, 283)  # R_AARCH64_JUMP26, R_AARCH64_CALL26
_LOW_12_SHIFTS = {277: 0, 278: 0, 284: 1, 285: 2, 286: 3, 299: 4}  # R_AARCH64_*_ABS_LO12_NC
_MOVE_SHIFTS = {264: 0, 266: 16, 268: 32, 269: 48}  # R_AARCH64_MOVW_UABS_G*


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class _Object:
    """One relocatable file. `starts` has the place in the image of each section that is loaded."""

    def __init__(self, content: bytes, start: int) -> None:
        self.content = content
        machine, table, count, names = struct.unpack_from("<18xH20xQ12xHH", content)
        headers = struct.iter_unpack("<IIQQQQIIQQ", content[table : table + 64 * count])
        self.sections = [*map(_Section._make, headers)]
        self.stub = _ARM_STUB if machine == _AARCH64 else _X86_STUB
        (symbols,) = (section for section in self.sections if section.type == _SYMTAB)
        self.symbols = [
            (self._text(symbols.link, name), info >> 4 == _GLOBAL, section, value)
            for name, info, section, value in struct.iter_unpack("<IBxHQ8x", self.data(symbols))
        ]
        self.starts: dict[int, int] = {}
        for number, section in enumerate(self.sections):
            if section.flags & _ALLOC and self._text(names, section.name) != ".eh_frame":
                if section.flags & _WRITE:
                    raise RuntimeError("a routine has writable data")
                self.starts[number] = round_up(start, max(section.alignment, _LINE_BYTES))
                start = self.starts[number] + section.size
        self.end = start

    def data(self, section: _Section) -> bytes:
        return self.content[section.offset : section.offset + section.size]

    def relocations(self) -> Iterator[tuple[int, int, int, int]]:
        """Yield each one's place in the image, its type, its symbol's number and its addend."""
        for section in self.sections:
            if section.type == _RELA and section.info in self.starts:
                for offset, kind, symbol, addend in struct.iter_unpack("<QIIq", self.data(section)):
                    yield self.starts[section.info] + offset, kind, symbol, addend

    def _text(self, table: int, offset: int) -> str:
        start = self.sections[table].offset + offset
        return self.content[start : self.content.index(0, start)].decode()


class LoadedCode:
    """Object code in this process, which stays mapped for as long as this object lives."""

    def __init__(self, objects: Sequence[bytes]) -> None:
        files: list[_Object] = []
        for content in objects:
            files.append(_Object(content, files[-1].end if files else 0))
        symbols = [(file, *each) for file in files for each in file.symbols if each[1]]
        self._places: dict[str, int] = {
            name: f.starts[at] + value for f, name, _, at, value in symbols if at
        }
        imported = sorted({name for _, name, *_ in symbols} - self._places.keys())
        stubs = round_up(files[-1].end, _STUB_BYTES)
        self._image = mmap.mmap(-1, stubs + _STUB_BYTES * len(imported), mmap.MAP_PRIVATE)
        self._base = ctypes.addressof(ctypes.c_char.from_buffer(self._image))
        libc = ctypes.CDLL(None, use_errno=True)
        for index, name in enumerate(imported):
            self._places[name] = stubs + _STUB_BYTES * index
            function = ctypes.cast(libc[name], ctypes.c_void_p).value
            struct.pack_into("<8sQ", self._image, self._places[name], files[0].stub, function)
        for file in files:
            self._load(file)
        # Linux brings Arm's instruction cache up to date when a page first becomes executable.
        start, size = ctypes.c_void_p(self._base), ctypes.c_size_t(len(self._image))
        if libc.mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC):
            raise OSError(f"cannot make code executable: {os.strerror(ctypes.get_errno())}")

    def address(self, name: str) -> int:
        return self._base + self._places[name]

    def _load(self, file: _Object) -> None:
        for number, start in file.starts.items():
            section = file.sections[number]
            self._image[start : start + section.size] = file.data(section)
        for place, kind, symbol, addend in file.relocations():
            name, _, at, value = file.symbols[symbol]
            target = self._base + (file.starts[at] + value if at else self._places[name]) + addend
            if kind in _RELATIVE_32:
                struct.pack_into("<i", self._image, place, target - self._base - place)
            elif kind in _ABSOLUTE_64:
                struct.pack_into("<Q", self._image, place, target)
            else:
                (word,) = struct.unpack_from("<I", self._image, place)
                fields = _arm_fields(kind, target, self._base + place)
                struct.pack_into("<I", self._image, place, word | fields)


def _arm_fields(kind: int, target: int, place: int) -> int:
    """Return the bits that make an instruction at `place` refer to `target`."""
    if kind == _PAGE:
        pages = (target >> 12) - (place >> 12)
        return (pages & 3) << 29 | (pages >> 2 & 0x7FFFF) << 5
    if kind in _LOW_12_SHIFTS:
        return (target & 0xFFF) >> _LOW_12_SHIFTS[kind] << 10
    if kind in _MOVE_SHIFTS:
        return (target >> _MOVE_SHIFTS[kind] & 0xFFFF) << 5
    if kind in _BRANCHES:
        return (target - place) >> 2 & 0x3FFFFFF
    raise RuntimeError(f"a routine has an ELF relocation of the unknown type {kind}")
