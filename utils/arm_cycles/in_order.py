"""Prices a block on a Cortex-A53 or A55, by issue rules and a scoreboard. Every load hits L1.

LLVM's models of these cores beat the silicon's peak. The pairing rules here are those of gemmlowp's
A53 kernel and of ncnn's `arm-a53-a55-dual-issue.md`. The latencies are unverified, and the totals
are well below published times, so use them for ratios.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

_ITERATIONS = 6
_A53_FMLA_LATENCY = 8  # But for a sum that the next `fmla` adds to.
_REGISTER = re.compile(r"\b(?:([vqdshb])|[xw])(\d+)\b")
_WHOLE_VECTOR = re.compile(r"\.(16b|8h|4s|2d)")
_BRANCH = re.compile(r"b|bl|br|blr|ret|b\.\w+|[ct]bn?z")
_READS_TARGET = re.compile(
    r"fml[as]|[su]ml[as]l|[su]dot|ml[as]$|[su]adalp|[su]r?sra|ins|b(sl|it|if)|movk"
    r"|.*(xtn|xtun|shrn|cvtn)2"
)
_HALF_RATE = re.compile(r"[su]adalp|[su]aba|[su]r?sra|r(add|sub)hn|[su]q?rshl")
_HALF_RATE_IN_WORDS = re.compile(r"mul|ml[as]|sqr?dmulh")
_LONG_LATENCY = re.compile(r"^f|cvt|mul|ml[as]|dot|^[su]q|adalp")
_MEMORY, _BOTH_HALVES = {"memory", "vector load", "vector store"}, {"fmla", "wide"}


@dataclass(frozen=True)
class _Instruction:
    kind: str
    sources: list[str]
    latencies: dict[str, int] = field(default_factory=dict)  # Of the registers that it writes.
    cycles: int = 1  # For which it holds up the next.
    sums: list[str] = field(default_factory=list)  # Sources that it needs only as it ends.


def price(lines: Sequence[str], core: str) -> float:
    """The cycles of one pass through a block that runs in a loop, on cortex-a53 or cortex-a55."""
    code, is_a53 = [_parse(line) for line in lines], core == "cortex-a53"
    ready: dict[str, int] = {}
    forwarded: dict[str, int] = {}
    multiplied: set[int] = set()
    now, alone, ends = (
        0,
        "",
        [],
    )  # `alone` is the kind that has a free slot beside it.
    for _ in range(_ITERATIONS):
        for each in code:
            waits = [ready.get(r, 0) for r in each.sources] + [
                forwarded.get(r, 0) for r in each.sums
            ]
            pairs = alone and each.cycles == 1 and _can_pair(alone, each.kind, is_a53=is_a53)
            start = max([now if pairs else now + 1, *waits])
            # No vector load issues on the fourth cycle after an fmla.
            while is_a53 and each.kind == "vector load" and start - 4 in multiplied:
                start += 1
            alone = each.kind if start > now and each.cycles == 1 else ""
            now, is_fmla = start + each.cycles - 1, each.kind == "fmla"
            if is_fmla:
                multiplied.add(start)
            for register, latency in each.latencies.items():
                ready[register] = start + (_A53_FMLA_LATENCY if is_fmla and is_a53 else latency)
                forwarded[register] = start + (
                    each.cycles if each.sums and not is_fmla else latency
                )
        ends.append(now)
    return (ends[-1] - ends[1]) / (_ITERATIONS - 2)


def _can_pair(first: str, second: str, *, is_a53: bool) -> bool:
    both = {first, second}
    if first == "branch" or both <= _MEMORY:
        return False
    if not both & _BOTH_HALVES:
        return True
    if both <= _BOTH_HALVES | {"narrow", "vector store"}:
        return False
    return not (is_a53 and both & {"vector load", "insert"})


def _registers(text: str) -> list[str]:
    return [("v" if kind else "x") + number for kind, number in _REGISTER.findall(text)]


def _parse(line: str) -> _Instruction:
    name, _, operands = line.lower().partition(" ")
    registers = _registers(operands)
    if name.startswith(("ld", "st", "prf")):
        return _transfer(name, operands)
    if _BRANCH.fullmatch(name):
        return _Instruction("branch", registers)
    if name in ("cmp", "cmn", "tst", "ccmp", "nop", "fcmp") or not registers:
        return _Instruction("integer", registers)
    target, *sources = registers
    if all(register[0] == "x" for register in registers):
        return _Instruction("integer", sources, {target: 3 if re.search("mul|madd", name) else 1})
    if name in ("ins", "mov") and re.match(r"v\d+\.\w\[", operands):
        return _Instruction("insert", sources, {target: 2})
    return _arithmetic(name, operands, target, sources)


def _arithmetic(name: str, operands: str, target: str, sources: list[str]) -> _Instruction:
    kind, cycles = "narrow", 1
    if _WHOLE_VECTOR.search(operands):
        kind = "fmla" if name in ("fmla", "fmls") else "wide"
        if _HALF_RATE.match(name) or (_HALF_RATE_IN_WORDS.match(name) and ".4s" in operands):
            cycles = 2
    if name in ("fdiv", "fsqrt"):
        cycles = 10
    latency = 3 + cycles if _LONG_LATENCY.search(name) else 2
    sums = [target] if _READS_TARGET.match(name) else []
    return _Instruction(kind, sources, {target: latency}, cycles, sums)


def _transfer(name: str, operands: str) -> _Instruction:
    """A load moves 8 bytes a cycle, and a store 16."""
    data, _, address = operands.replace("}[", "}(").rpartition("[")
    moved, bases = _registers(data), _registers(address)
    size = {"q": 16, "d": 8, "x": 8}.get(data.strip()[:1], 4)
    if "{" in data:
        is_one_lane = "}(" in data or name.endswith("r")
        size = 4 if is_one_lane else 16 if _WHOLE_VECTOR.search(data) else 8
    stores, is_vector = name.startswith("st"), any(register[0] == "v" for register in moved)
    cycles = max(-(-size * len(moved) // (16 if stores else 8)), 1)
    updated = dict.fromkeys(bases[:1] if re.search(r"\](!|,)", address) else [], 1)
    if stores:
        return _Instruction(
            "vector store" if is_vector else "memory", bases + moved, updated, cycles
        )
    latencies = updated | dict.fromkeys(moved, 2 + cycles)
    return _Instruction("vector load" if is_vector else "memory", bases, latencies, cycles)
