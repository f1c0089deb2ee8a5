"""Compiles OpenCL files with Mesa's Mali compiler (Rusticl on Panfrost), and counts what it makes.

The compiler is Debian's arm64 build, under qemu, on a mock GPU. It runs no kernel: these are counts
of instructions and never times, and Arm's own compiler may differ.
"""

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from graph_examples.support.digest import digest
from graph_examples.support.files import write_bytes
from utils.mali_compiler.units import MESA_RATES, Loop, mesa_counts

GPU_IDS = {"mali-g610": "a867", "mali-g57": "9093", "mali-g52": "7212", "mali-t860": "860"}
_VALHALL = ("mali-g610", "mali-g57")
_HERE = Path(__file__).resolve().parent
_HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mali-compiler")
_PACKED = ("FMA.v2f16", "IDPADD.")


@dataclass(frozen=True)
class Build:
    """One kernel's result. Only Valhall's listing is read, so `loop` is empty for older GPUs."""

    built: bool
    log: str
    spills: int  # Registers that the whole kernel saves to memory.
    code: tuple[str, ...]
    statistics: dict[str, float]  # Mesa's cycles of each unit, with every instruction run once.

    @property
    def loop(self) -> tuple[str, ...]:
        """The innermost loop with the most multiplies."""
        loops = (loop.own for loop in Loop.of(self.code).innermost())
        return max(loops, key=lambda lines: _count(lines, "FMA.", "IDPADD."), default=())

    @property
    def agrees_with_mesa(self) -> bool:
        """Whether we give each unit as many instructions as Mesa does."""
        ours = mesa_counts(self.code)
        return all(ours[unit] == round(self.statistics[unit] * n) for unit, n in MESA_RATES.items())

    def count(self, *prefixes: str) -> int:
        return _count(self.loop, *prefixes)

    @property
    def multiplies(self) -> int:
        """Dot products or packed halves if the loop has any, and otherwise plain floats."""
        return self.count(*_PACKED) or self.count("FMA.f32")

    @property
    def share(self) -> float:
        return self.multiplies / max(len(self.loop), 1)


def build(gpu: str, files: Sequence[Path]) -> dict[Path, Build]:
    """Each file holds one kernel. The first call downloads the compiler."""
    builds = build_sources(gpu, {str(file): file.read_text() for file in files})
    return {file: builds[str(file)] for file in files}


def build_sources(gpu: str, sources: Mapping[str, str]) -> dict[str, Build]:
    """Build named programs of one kernel each. Listings are kept beside the compiler."""
    subprocess.run([_HERE / "unpack", _HOME], stdout=sys.stderr, check=True)
    (listings := _HOME / "listings").mkdir(exist_ok=True)
    keys = {name: digest(gpu, source) for name, source in sources.items()}
    texts = {
        key: (listings / key).read_text() for key in keys.values() if (listings / key).exists()
    }
    with tempfile.TemporaryDirectory() as folder:
        missing = {Path(folder, key): sources[n] for n, key in keys.items() if key not in texts}
        for file, source in missing.items():
            file.write_text(source)
        for part in _listing(gpu, list(missing)).split("\n## FILE ")[1:] if missing else ():
            path, text = part.split("\n", 1)
            texts[key := Path(path).name] = text = _last_variant(text)
            if "\n## BUILT" in text:
                write_bytes(listings / key, text.encode())
    stopped = "an earlier file stopped the compiler"
    return {name: _read(texts.get(key, stopped)) for name, key in keys.items()}


def _listing(gpu: str, files: Sequence[Path]) -> str:
    root = _HOME / "root"
    settings = {
        "LD_PRELOAD": "libpanfrost_noop_drm_shim.so",
        "PAN_GPU_ID": GPU_IDS[gpu],
        "RUSTICL_ENABLE": "panfrost",
        "OCL_ICD_VENDORS": root / "etc/OpenCL/vendors",
        "MESA_SHADER_CACHE_DISABLE": "true",
        "PYTHONHOME": root / "usr",
    }
    command: list[str | Path] = ["qemu-aarch64-static", "-cpu", "cortex-a76", "-L", root]
    command += [word for name, value in settings.items() for word in ("-E", f"{name}={value}")]
    command += [root / "usr/bin/python3", _HERE / "build.py", "-cl-std=CL1.2 -w", *files]
    # qemu's -E cannot pass a comma.
    wanted = "shaders,shaderdb" if gpu in _VALHALL else "shaderdb"
    environ = os.environ | {"BIFROST_MESA_DEBUG": wanted, "MIDGARD_MESA_DEBUG": "shaderdb"}
    return subprocess.run(
        command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, env=environ
    ).stdout


def _last_variant(text: str) -> str:
    """Mesa also builds a variant for launches with an offset, which only slices have."""
    return text.rpartition("shader: MESA_SHADER_KERNEL")[2]


def _read(text: str) -> Build:
    # The disassembler leaves an arithmetic shift's line blank.
    lines = re.findall(r"^   ([A-Z][A-Z0-9_]+(?:[. ].*)?|)$", text, re.MULTILINE)
    code = [line or "ARSHIFT" for line in lines]
    spills = [int(count) for count in re.findall(r"(\d+):\d+ spills:fills", text)]
    statistics = {unit: float(n) for n, unit in re.findall(r"(\d+\.\d+) (\w+),", text)}
    built = "\n## BUILT" in text and bool(spills)
    return Build(built, text.strip()[-400:], max(spills, default=0), tuple(code), statistics)


def _count(lines: Sequence[str], *prefixes: str) -> int:
    return sum(line.startswith(prefixes) for line in lines)
