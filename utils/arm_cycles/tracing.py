"""Runs a command under qemu with `blocks.c`, and reads back what ran."""

import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from graph_examples.support.digest import digest
from utils.arm_cycles import tools
from utils.peer_models import kept_folder

INSTRUCTION_BYTES = 4


@dataclass(frozen=True)
class Block:
    """Instructions that ran straight through, `count` times in one span between two markers."""

    span: int
    count: int
    address: int
    code: bytes

    @property
    def instructions(self) -> int:
        return self.count * len(self.code) // INSTRUCTION_BYTES


def trace(
    command: Sequence[str | Path], environment: Mapping[str, str] | None = None
) -> list[Block]:
    """Run a command that starts qemu-aarch64 once."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "blocks")
        file.touch()
        counter = plugin(Path(__file__).with_name("blocks.c"))
        settings = {"QEMU_PLUGIN": str(counter), "BLOCKS": str(file), **(environment or {})}
        tools.run(*command, environment=settings)
        return parse_blocks(file.read_text())


def parse_blocks(text: str) -> list[Block]:
    return [
        Block(int(span), int(count), int(address), bytes.fromhex(code))
        for span, count, address, code in map(str.split, text.splitlines())
    ]


def format_blocks(blocks: Sequence[Block]) -> str:
    return "".join(f"{b.span} {b.count} {b.address} {b.code.hex()}\n" for b in blocks)


def plugin(source: Path) -> Path:
    """Build a plugin for qemu, unless that is done."""
    built = kept_folder() / f"{source.stem}-{digest(source.read_bytes())}.so"
    if not built.exists():
        partial = built.with_suffix(f".{os.getpid()}")
        tools.run("gcc", "-O2", "-shared", "-fPIC", "-o", partial, source)
        partial.replace(built)
    return built
