"""Says where an estimate's cycles go."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from graph_examples.support.files import write_bytes
from graph_examples.support.tables import printable
from utils.arm_cycles.ours import OurRun
from utils.arm_cycles.pricing import Estimate, disassemble
from utils.arm_cycles.tracing import INSTRUCTION_BYTES, Block

Namer = Callable[[Block], str]


def write_ours(stem: Path, run: OurRun, estimate: Estimate) -> None:
    """Write STEM.md, with totals by routine and by layer, and STEM.s, with the hot blocks."""
    routine = function_namer(run.functions)

    def kind(block: Block) -> str:
        name = routine(block)
        return name.rpartition("_")[0] if name in run.routines else "driver"

    tables = [
        totals(estimate, "Kind of routine", kind),
        totals(estimate, "Layers", lambda block: run.step_layers[block.span]),
        totals(estimate, "Routine", routine),
    ]
    _write(Path(f"{stem}.md"), "\n".join(tables))
    _write(Path(f"{stem}.s"), hot_blocks(estimate, routine))


def write_peer(stem: Path, estimate: Estimate) -> None:
    _write(Path(f"{stem}.s"), hot_blocks(estimate))


def markdown(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    return "".join(map(markdown_line, (headers, ["---"] * len(headers), *rows)))


def markdown_line(cells: Sequence[str]) -> str:
    return "| " + " | ".join(printable(cell).replace("|", "\\|") for cell in cells) + " |\n"


def millions(count: float) -> str:
    return f"{count / 1e6:.{1 if count >= 1e8 else 2 if count >= 1e7 else 3}f}"


def function_namer(functions: Mapping[str, range]) -> Namer:
    names = sorted(functions, key=lambda name: functions[name].start)
    starts = [functions[name].start for name in names]
    return lambda block: names[bisect_right(starts, block.address) - 1]


def totals(estimate: Estimate, title: str, name_of: Namer) -> str:
    """A table of the cycles of the blocks that share a name, the most first."""
    cycles: dict[str, float] = defaultdict(float)
    instructions = Counter[str]()
    for block in estimate.blocks:
        cycles[name_of(block)] += estimate.cycles_of(block)
        instructions[name_of(block)] += block.instructions
    whole = estimate.cycles
    rows = (
        [f"{spent / whole:.1%}", millions(spent), millions(instructions[name]), name]
        for name, spent in sorted(cycles.items(), key=lambda item: -item[1])
    )
    return markdown(["Share", "M cycles", "M instructions", title], rows)


def hot_blocks(estimate: Estimate, name_of: Namer | None = None) -> str:
    """The assembly of each priced block, the dearest first. Equal blocks are listed once."""
    copies: dict[bytes, list[Block]] = defaultdict(list)
    for block in estimate.blocks:
        if block.code in estimate.prices:
            copies[block.code].append(block)
    passes = {code: sum(block.count for block in blocks) for code, blocks in copies.items()}
    codes = sorted(copies, key=lambda code: -passes[code] * estimate.prices[code])
    whole, parts = estimate.cycles, []
    for code, assembly in zip(codes, disassemble(codes), strict=True):
        each = estimate.prices[code]
        mix = Counter(line.split()[0] for line in assembly.splitlines()).most_common(6)
        head = (
            f"// {passes[code] * each / whole:.1%}: {passes[code]} passes of {each:g} cycles and "
            f"{len(code) // INSTRUCTION_BYTES} instructions "
            f"({', '.join(f'{count} {mnemonic}' for mnemonic, count in mix)})"
        )
        if name_of:
            head += f" in {name_of(max(copies[code], key=lambda block: block.count))}"
        parts.append(f"{head}\n{assembly}")
    return "\n".join(parts)


def _write(file: Path, text: str) -> None:
    with suppress(OSError):  # The write then fails, and says why.
        file.parent.mkdir(parents=True, exist_ok=True)
    write_bytes(file, text.encode())
