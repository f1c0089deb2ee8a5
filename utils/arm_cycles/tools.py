"""The outside programs that the estimator runs, and the cores that they can stand for."""

import os
import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from graph_examples.support.errors import GraphExamplesError

PACKAGES = {
    "gcc": "gcc",
    "qemu-aarch64": "qemu-user",  # qemu-user-static cannot load plugins.
    "ld.lld-22": "lld-22",
    **dict.fromkeys(["llvm-mc-22", "llvm-mca-22", "llvm-nm-22"], "llvm-22"),
}
LLVM_FEATURES = "-mattr=+v8.6a,+fullfp16,+fp16fml,+dotprod,+i8mm,+bf16"


@dataclass(frozen=True)
class Core:
    name: str
    qemu_cpu: str
    mca_model: str | None  # None for a core that `in_order` prices.


# LLVM's own A76 model is an A57's, so the N1, which has the same pipelines, stands in. qemu has no
# A55, whose instructions are the A76's.
CORES = {
    core.name: core
    for core in (
        Core("cortex-a53", "cortex-a53", None),
        Core("cortex-a55", "cortex-a76", None),
        Core("cortex-a72", "cortex-a72", "cortex-a72"),
        Core("cortex-a76", "cortex-a76", "neoverse-n1"),
        Core("neoverse-n2", "max,sve=off,sme=off,pauth=off", "neoverse-n2"),
    )
}


class EstimateError(GraphExamplesError):
    """A program is missing or failed, or the network cannot be counted."""


def missing_programs() -> list[str]:
    return [program for program in PACKAGES if not shutil.which(program)]


def require_programs() -> None:
    if missing := missing_programs():
        packages = " ".join(dict.fromkeys(PACKAGES[program] for program in missing))
        raise EstimateError(f"There is no {missing[0]}. Run: sudo apt install {packages}")


def run(*command: str | Path, text: str = "", environment: Mapping[str, str] | None = None) -> str:
    """Give a program `text`, and return what it prints."""
    done = subprocess.run(
        command,
        input=text,
        env={**os.environ, **(environment or {})},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        name, said = Path(command[0]).name, done.stderr.strip()[-1000:]
        raise EstimateError(f"{name} ended with status {done.returncode}: {said}")
    return done.stdout
