"""Mends a linked aarch64 program for the Cortex-A53's erratum 843419, as zig's linker does not.

An `adrp` in the last two words of a page can give a later load or store a wrong address. An `adr`
of the same page cannot, and reaches a megabyte either way.
"""

import struct
from collections.abc import Iterator

_PAGE = 4096
_ADRP_MASK, _ADRP, _ADR = 0x9F000000, 0x90000000, 0x10000000
_ADR_REACH = 1 << 20
_EXECUTABLE = 4  # SHF_EXECINSTR


def without_adrp_at_page_ends(program: bytes) -> bytes:
    """Turn each such `adrp` of an ELF file into an `adr`, where that reaches."""
    mended = bytearray(program)
    for offset, address in _page_ends(program):
        (word,) = struct.unpack_from("<I", program, offset)
        pages = (word >> 5 & 0x7FFFF) << 2 | word >> 29 & 3
        distance = (pages - (pages >> 20 << 21)) * _PAGE - address % _PAGE
        if word & _ADRP_MASK == _ADRP and -_ADR_REACH <= distance < _ADR_REACH:
            fields = (distance & 3) << 29 | (distance >> 2 & 0x7FFFF) << 5 | word & 31
            struct.pack_into("<I", mended, offset, _ADR | fields)
    return bytes(mended)


def _page_ends(program: bytes) -> Iterator[tuple[int, int]]:
    """The file offset and the address of the last two instructions of each page."""
    table, entry_bytes, sections = struct.unpack_from("<40xQ10xHH", program)
    for entry in range(table, table + sections * entry_bytes, entry_bytes):
        flags, start, offset, size = struct.unpack_from("<8x4Q", program, entry)
        if flags & _EXECUTABLE:
            for place in (_PAGE - 8, _PAGE - 4):
                for at in range((place - start) % _PAGE, size, _PAGE):
                    yield offset + at, start + at
