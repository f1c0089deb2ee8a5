"""Finds in aarch64 machine code what a Cortex-A53 may get wrong, by the encodings themselves."""

import struct
from itertools import pairwise


def instructions(elf):
    """The address and the word of each instruction in an ELF file."""
    (table,), (size, count) = struct.unpack_from("<Q", elf, 40), struct.unpack_from("<HH", elf, 58)
    found = []
    for number in range(count):
        _, _, flags, address, offset, length = struct.unpack_from(
            "<IIQQQQ", elf, table + number * size
        )
        if flags & 4:
            words = struct.unpack_from(f"<{length // 4}I", elf, offset)
            found += [(address + 4 * index, word) for index, word in enumerate(words)]
    return found


def is_adrp(word):
    return word & 0x9F000000 == 0x90000000


def multiply_adds_after_memory(elf):
    """Erratum 835769: the addresses of 64-bit multiply-adds that follow a load or a store."""

    def is_multiply_add(word):
        return word >> 24 == 0x9B and word >> 21 & 7 in (0, 1, 5) and word >> 10 & 31 != 31

    return [
        address
        for (_, before), (address, word) in pairwise(instructions(elf))
        if before & 0x0A000000 == 0x08000000 and is_multiply_add(word)
    ]


def adrps_at_page_ends(elf):
    """Erratum 843419 needs one of these."""
    return [at for at, word in instructions(elf) if is_adrp(word) and at % 4096 >= 0xFF8]
