"""Compiles OpenCL files with Mesa's Mali compiler (Rusticl on Panfrost), and counts what it makes.

The compiler is Debian's arm64 build, under qemu, on a mock GPU. It runs no kernel: these are counts
of instructions and never times, and Arm's own compiler may differ.
"""

import os
import re
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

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
    loop: tuple[str, ...]  # The innermost loop with the most multiplies.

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
    parts = dict(part.split("\n", 1) for part in _listing(gpu, files).split("\n## FILE ")[1:])
    return {f: _read(parts.get(str(f), "an earlier file stopped the compiler")) for f in files}


def _listing(gpu: str, files: Sequence[Path]) -> str:
    subprocess.run([_HERE / "unpack", _HOME], stdout=sys.stderr, check=True)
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


def _read(text: str) -> Build:
    last_variant = text.rpartition("shader: MESA_SHADER_KERNEL")[2]
    code = re.findall(r"^   ([A-Z][A-Z0-9_]+[. ].*)", last_variant, re.MULTILINE)
    jumps = ((end, re.search(r"^BRANCH.*offset:(-\d+)", line)) for end, line in enumerate(code))
    loops = [(end + 1 + int(jump[1]), end + 1) for end, jump in jumps if jump]
    inner = [code[a:b] for a, b in loops if not any(a <= c and d < b for c, d in loops)]
    loop = max(inner, key=lambda lines: _count(lines, "FMA.", "IDPADD."), default=[])
    spills = [int(count) for count in re.findall(r"(\d+):\d+ spills:fills", text)]
    built = "\n## BUILT" in text and bool(spills)
    return Build(built, text.strip()[-400:], max(spills, default=0), tuple(loop))


def _count(lines: Sequence[str], *prefixes: str) -> int:
    return sum(line.startswith(prefixes) for line in lines)
