"""Prices blocks with llvm-mca or `in_order`, each as if it ran in a loop of its own."""

import re
import sqlite3
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from graph_examples.support.digest import digest
from utils.arm_cycles import in_order, tools
from utils.arm_cycles.tools import LLVM_FEATURES, Core, EstimateError
from utils.arm_cycles.tracing import INSTRUCTION_BYTES, Block
from utils.peer_models import kept_folder

PRICED_SHARE = 0.99  # The coldest instructions cost what the others do on average.
_ITERATIONS = 50
_SEPARATOR_CODE, _SEPARATOR_LINE = bytes.fromhex("e0dd57d4"), "hlt #0xbeef"
_CALL = re.compile(r"^bl(r?)\b", re.MULTILINE)
_TOTAL = re.compile(r"Code Region - (\d+)\s.*?Total Cycles:\s+(\d+)", re.DOTALL)


@dataclass(frozen=True)
class Estimate:
    blocks: Sequence[Block]
    prices: dict[bytes, float]  # The cycles of one pass through each hot block.
    cycles_per_instruction: float

    def cycles_of(self, block: Block) -> float:
        if block.code in self.prices:
            return block.count * self.prices[block.code]
        return block.instructions * self.cycles_per_instruction

    @property
    def instructions(self) -> int:
        return sum(block.instructions for block in self.blocks)

    @property
    def cycles(self) -> float:
        return sum(map(self.cycles_of, self.blocks))


def estimate(blocks: Sequence[Block], core: Core) -> Estimate:
    """Price the blocks that hold nearly all of the instructions that ran."""
    executed = Counter[bytes]()
    for block in blocks:
        executed[block.code] += block.instructions
    if not executed:
        raise EstimateError("No instruction ran between the markers, so there is nothing to price.")
    hot, covered, wanted = [], 0, PRICED_SHARE * executed.total()
    for code, instructions in executed.most_common():
        if covered >= wanted:
            break
        hot.append(code)
        covered += instructions
    prices = _kept_prices(hot, core)
    cycles = sum(prices[code] * executed[code] * INSTRUCTION_BYTES / len(code) for code in hot)
    return Estimate(blocks, prices, cycles / covered)


def disassemble(codes: Iterable[bytes]) -> list[str]:
    """The assembly of each block, from one run of llvm-mc."""
    joined = b"".join(code + _SEPARATOR_CODE for code in codes)
    octets = "".join(f"{octet:#x} " for octet in joined)
    text = tools.run("llvm-mc-22", "--disassemble", "-triple=aarch64", LLVM_FEATURES, text=octets)
    lines = (" ".join(line.split("//")[0].split()) for line in text.splitlines())
    listing = "".join(f"{line}\n" for line in lines if line and line != ".text")
    return listing.split(f"{_SEPARATOR_LINE}\n")[:-1]


def price(codes: Sequence[bytes], core: Core) -> list[float]:
    """The cycles of one pass through each block, from at most one run of llvm-mca."""
    if core.mca_model is None:
        return [in_order.price(text.splitlines(), core.name) for text in disassemble(codes)]
    # llvm-mca charges 100 cycles for a call, so calls become branches.
    regions = "".join(
        f"// LLVM-MCA-BEGIN {number}\n{_CALL.sub(_as_branch, assembly)}// LLVM-MCA-END\n"
        for number, assembly in enumerate(disassemble(codes))
    )
    report = tools.run(
        *("llvm-mca-22", "-mtriple=aarch64", f"-mcpu={core.mca_model}", LLVM_FEATURES),
        *(f"-iterations={_ITERATIONS}", "-all-views=0", "-summary-view"),
        "-skip-unsupported-instructions=any",
        text=regions,
    )
    totals = {int(number): int(cycles) for number, cycles in _TOTAL.findall(report)}
    if len(totals) != len(codes):
        raise EstimateError(f"llvm-mca priced only {len(totals)} of {len(codes)} blocks.")
    return [totals[number] / _ITERATIONS for number in range(len(codes))]


def _as_branch(call: re.Match[str]) -> str:
    return f"b{call[1]}"


def _kept_prices(codes: Sequence[bytes], core: Core) -> dict[bytes, float]:
    """Price the blocks that no earlier run has."""
    model = core.mca_model or core.name + Path(in_order.__file__).read_text()
    method = digest(tools.run("llvm-mca-22", "--version"), model, str(_ITERATIONS))
    keys = {code: digest(method, code) for code in codes}
    with closing(sqlite3.connect(kept_folder() / "prices.sqlite", timeout=60)) as table:
        table.execute("CREATE TABLE IF NOT EXISTS prices (key TEXT PRIMARY KEY, cycles REAL)")
        prices = {
            code: cycles
            for code, key in keys.items()
            for (cycles,) in table.execute("SELECT cycles FROM prices WHERE key = ?", (key,))
        }
        if new := [code for code in codes if code not in prices]:
            prices.update(zip(new, price(new, core), strict=True))
            with table:
                rows = [(keys[code], prices[code]) for code in new]
                table.executemany("INSERT OR REPLACE INTO prices VALUES (?, ?)", rows)
    return prices
