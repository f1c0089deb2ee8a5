"""Reads a Valhall listing as loops, and prices their instructions on a G610's units."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

# Instructions of one work-item in a core's cycle, as Mesa's statistics rate a G610.
MESA_RATES = {"fma": 64, "cvt": 64, "sfu": 16, "ls": 1, "t": 8}
# Two departures from those, both unverified. Four neighbouring work-items share an access of the
# load unit, and a texel of 128 bits takes the texture unit twice as long as one of 64.
RATES = MESA_RATES | {"ls": 4}
_UNITS = {
    "ls": "LOAD|STORE|LD_|LEA_",
    "t": "TEX",
    "sfu": "(L|R|AR)SHIFT|IMUL|FRCP|FRSQ|FEXP|FLOG|F?SIN|F?COS|CLPER|POPCOUNT|BITREV|MUX",
    "fma": "FMA[._]|FADD|IDP",
    "": "BARRIER",
}


def unit_of(instruction: str) -> str:
    return next((unit for unit, names in _UNITS.items() if re.match(names, instruction)), "cvt")


def mesa_counts(code: Iterable[str]) -> Counter[str]:
    """Count instructions by unit as Mesa does, where arithmetic counts for each word it writes."""
    counts: Counter[str] = Counter()
    for line in code:
        if unit := unit_of(line):
            counts[unit] += 1 if unit in ("ls", "t") else _words_written(line)
    return counts


def cycles(code: Sequence[str]) -> dict[str, float]:
    """Price one work-item's pass through the code, on each unit."""
    counts = mesa_counts(code)
    counts["t"] += sum(bool(re.match(r"TEX\S*\.32\.", line)) for line in code)
    return {unit: counts[unit] / rate for unit, rate in RATES.items()}


def _words_written(line: str) -> int:
    return 2 if re.match(r"\S*\.[su]64", line) else 1


@dataclass(frozen=True)
class Loop:
    """A loop or a whole kernel: the instructions that are in no inner loop, and those loops."""

    own: tuple[str, ...]
    inner: tuple["Loop", ...]

    @staticmethod
    def of(code: Sequence[str]) -> "Loop":
        jumps = ((at, re.search(r"^BRANCH.*offset:(-\d+)", line)) for at, line in enumerate(code))
        # A `continue` jumps back too, so the last jump to a start ends its loop.
        ends = {at + 1 + int(jump[1]): at + 1 for at, jump in jumps if jump}

        def read(at: int, end: int) -> Loop:
            own, inner = [], []
            while at < end:
                if stop := ends.pop(at, None):
                    inner.append(read(at, stop))
                    at = stop
                else:
                    own.append(code[at])
                    at += 1
            return Loop(tuple(own), tuple(inner))

        return read(0, len(code))

    def innermost(self) -> list["Loop"]:
        return [leaf for loop in self.inner for leaf in loop.innermost() or [loop]]
